/* What a step hands to the trace. */
#include "integers.h"
#include "run.h"

static PyObject *samples(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    uint64_t position, digest;
    if (!PyArg_ParseTuple(args, "O&O&O&", py_to_idle_run, &self, py_to_position, &position, py_to_uint64,
                          &digest))
        return NULL;
    return py_none_or_raise(rw_run_trace_sample_digest(self->run, position, digest));
}

static PyObject *loss(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    double value;
    if (!PyArg_ParseTuple(args, "O&d", py_to_idle_run, &self, &value))
        return NULL;
    return py_none_or_raise(rw_run_trace_loss(self->run, RW_WHOLE_STEP, value));
}

static PyObject *hyperparameter(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    const char *name;
    double value;
    if (!PyArg_ParseTuple(args, "O&sd", py_to_idle_run, &self, &name, &value))
        return NULL;
    return py_none_or_raise(rw_run_trace_hyperparameter(self->run, name, value));
}

static PyObject *set_platform(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    const char *name, *value;
    if (!PyArg_ParseTuple(args, "O&ss", py_to_idle_run, &self, &name, &value))
        return NULL;
    return py_none_or_raise(rw_run_set_platform(self->run, name, value));
}

static PyObject *gradients_on_gpu(py_run *self, const py_tensors *given)
{
    self->busy = true;
    uint64_t *each = py_tensors_digests(given);
    self->busy = false;
    if (!each)
        return NULL;
    rw_status status = RW_OK;
    for (size_t i = 0; i < given->count && status == RW_OK; i++)
        status =
            rw_run_trace_gradient_digest(self->run, given->tensors[i].name, given->tensors[i].shard, each[i]);
    PyMem_Free(each);
    return py_none_or_raise(status);
}

static PyObject *gradients(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    PyObject *tuple, *result = NULL;
    if (!PyArg_ParseTuple(args, "O&O", py_to_idle_run, &self, &tuple))
        return NULL;
    py_tensors given = {NULL};
    bool taken = py_tensors_take(&given, tuple, 0);
    if (taken && given.on_gpu) {
        result = gradients_on_gpu(self, &given);
    } else if (taken) {
        rw_status status;
        PY_RUN_WITHOUT_GIL(self, status, rw_run_trace_gradients(self->run, given.tensors, given.count));
        result = py_none_or_raise(status);
    }
    py_tensors_release(&given);
    return result;
}

static PyObject *gradient_term(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    const char *name;
    uint64_t term;
    if (!PyArg_ParseTuple(args, "O&sO&", py_to_idle_run, &self, &name, py_to_uint64, &term))
        return NULL;
    return py_none_or_raise(rw_run_trace_gradient_term(self->run, name, term));
}

PyMethodDef py_run_trace_methods[] = {
    {"samples", samples, METH_VARARGS, NULL},
    {"loss", loss, METH_VARARGS, NULL},
    {"hyperparameter", hyperparameter, METH_VARARGS, NULL},
    {"set_platform", set_platform, METH_VARARGS, NULL},
    {"gradients", gradients, METH_VARARGS, NULL},
    {"gradient_term", gradient_term, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
