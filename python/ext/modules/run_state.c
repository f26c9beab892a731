/* A run's state: attaching, saving and digesting it. */
#include "integers.h"
#include "run.h"

void py_run_drop_listing(py_run *self)
{
    py_tensors_release(&self->listed);
    Py_CLEAR(self->listing);
}

/* The function gives (tensors, JSON, a byte for each tensor that tells whether it is untrained). */
static rw_status call_list(void *context, rw_state_listing *out)
{
    py_run *self = context;
    py_callback callback = py_enter();
    py_run_drop_listing(self);
    PyObject *tensors, *frozen;
    self->listing = PyObject_CallNoArgs(PyTuple_GetItem(self->state, 0));
    if (self->listing && PyArg_ParseTuple(self->listing, "OsS", &tensors, &out->json, &frozen)) {
        out->frozen = (const bool *)PyBytes_AsString(frozen);
        py_tensors_take(&self->listed, tensors, 0);
    }
    out->tensors = self->listed.tensors;
    out->count = self->listed.count;
    out->cuda = self->listed.on_gpu ? &self->listed.stream : NULL;
    return py_leave(callback, NULL);
}

/* The function gets a capsule that does not own its checkpoint, and the JSON. */
static rw_status call_load(void *context, rw_checkpoint *checkpoint, const char *json)
{
    const py_run *self = context;
    py_callback callback = py_enter();
    Py_XDECREF(PyObject_CallFunction(PyTuple_GetItem(self->state, 1), "Ns",
                                     PyCapsule_New(checkpoint, "rw_checkpoint", NULL), json));
    return py_leave(callback, NULL);
}

static PyObject *attach(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    PyObject *object;
    if (!PyArg_ParseTuple(args, "O&O!", py_to_idle_run, &self, &PyTuple_Type, &object))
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

static PyObject *stored_options(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    py_run *self;
    return py_to_idle_run(capsule, &self) ? py_from_text(rw_run_stored_options(self->run)) : NULL;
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

static PyObject *save_tagged(PyObject *Py_UNUSED(module), PyObject *args)
{
    py_run *self;
    const char *tag;
    if (!PyArg_ParseTuple(args, "O&s", py_to_idle_run, &self, &tag))
        return NULL;
    rw_status status;
    PY_RUN_WITHOUT_GIL(self, status, rw_run_save_tagged(self->run, tag));
    return py_none_or_raise(status);
}

/* Whether the present step is saved, or on its way. */
static PyObject *is_sealed(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    py_run *self;
    if (!py_to_open_run(capsule, &self))
        return NULL;
    const rw_progress *now = rw_run_progress(self->run);
    uint64_t step;
    return PyBool_FromLong(now->saved || (rw_run_is_saving(self->run, &step) && step == now->step));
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
    {"stored_options", stored_options, METH_O, NULL},
    {"digest", digest, METH_VARARGS, NULL},
    {"save_tagged", save_tagged, METH_VARARGS, NULL},
    {"is_sealed", is_sealed, METH_O, NULL},
    {"export_progress", export_progress, METH_O, NULL},
    {"import_progress", import_progress, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
