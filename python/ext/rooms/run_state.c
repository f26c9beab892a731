/* A run's state: attaching, saving and digesting it. */
#include "integers.h"
#include "run.h"

void py_run_drop_listing(py_run *self)
{
    py_tensors_release(&self->listed);
    Py_CLEAR(self->listing);
}

rw_status py_run_outcome(PyObject *answer, PyObject **value)
{
    int status;
    const char *message;
    *value = NULL;
    if (!answer || !PyArg_ParseTuple(answer, "isO", &status, &message, value))
        return rw_set_error(RW_ERR_STATE, "a call into Python was interrupted");
    return status ? rw_set_error((rw_status)status, message) : RW_OK;
}

/* The method's value is (tensors, JSON). */
static rw_status call_list(void *context, rw_state_listing *out)
{
    py_run *self = context;
    PyGILState_STATE gil = PyGILState_Ensure();
    py_run_drop_listing(self);
    self->listing = PyErr_Occurred() ? NULL : PyObject_CallMethod(self->state, "list", NULL);
    PyObject *value, *tensors;
    rw_status status = py_run_outcome(self->listing, &value);
    if (status == RW_OK &&
        !(PyArg_ParseTuple(value, "Os", &tensors, &out->json) && py_tensors_take(&self->listed, tensors, 0)))
        status = rw_set_error(RW_ERR_INVALID, "the state's tensors cannot be listed");
    out->tensors = self->listed.tensors;
    out->count = self->listed.count;
    out->cuda = self->listed.on_gpu ? &self->listed.stream : NULL;
    PyGILState_Release(gil);
    return status;
}

/* The method gets a capsule that does not own its checkpoint. */
static rw_status call_load(void *context, rw_checkpoint *checkpoint, const char *json)
{
    py_run *self = context;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *answer = NULL, *value;
    if (!PyErr_Occurred())
        answer = PyObject_CallMethod(self->state, "load", "Ns",
                                     PyCapsule_New(checkpoint, "rw_checkpoint", NULL), json);
    rw_status status = py_run_outcome(answer, &value);
    Py_XDECREF(answer);
    PyGILState_Release(gil);
    return status;
}

static PyObject *attach(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    PyObject *object;
    if (!PyArg_ParseTuple(args, "O&O", py_to_idle_run, &self, &object))
        return NULL;
    PyObject *earlier = self->state;
    self->state = Py_NewRef(object);
    rw_run_state state = {.struct_size = sizeof state, .context = self, .list = call_list, .load = call_load};
    rw_status status;
    PY_RUN_WITHOUT_GIL(self, status, rw_run_attach_state(self->run, &state));
    Py_XDECREF(status == RW_OK ? earlier : object);
    if (status != RW_OK)
        self->state = earlier;
    return py_none_or_raise(status);
}

static PyObject *set_dataset(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    uint64_t size, fingerprint;
    if (!PyArg_ParseTuple(args, "O&O&O&", py_to_idle_run, &self, py_to_position, &size, py_to_uint64,
                          &fingerprint))
        return NULL;
    rw_status status;
    PY_RUN_WITHOUT_GIL(self, status, rw_run_set_dataset(self->run, size, fingerprint));
    return py_none_or_raise(status);
}

static PyObject *digest(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    const char *prefix;
    if (!PyArg_ParseTuple(args, "O&s", py_to_idle_run, &self, &prefix))
        return NULL;
    uint64_t value;
    rw_status status;
    PY_RUN_WITHOUT_GIL(self, status, rw_run_digest(self->run, prefix, &value));
    return status == RW_OK ? PyLong_FromUnsignedLongLong(value) : py_raise(status);
}

static PyObject *export_progress(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    py_run *self;
    if (!py_to_open_run(capsule, &self))
        return NULL;
    char *json;
    rw_status status = rw_run_export_progress(self->run, &json);
    return py_take_text(status, json);
}

static PyObject *import_progress(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    const char *json;
    if (!PyArg_ParseTuple(args, "O&s", py_to_idle_run, &self, &json))
        return NULL;
    return py_none_or_raise(rw_run_import_progress(self->run, json));
}

PyMethodDef py_run_state_methods[] = {
    {"attach", attach, METH_VARARGS, NULL},
    {"set_dataset", set_dataset, METH_VARARGS, NULL},
    {"digest", digest, METH_VARARGS, NULL},
    {"export_progress", export_progress, METH_O, NULL},
    {"import_progress", import_progress, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
