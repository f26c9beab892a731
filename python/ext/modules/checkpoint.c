#include "comm.h"
#include "integers.h"
#include "services.h"
#include "tensors.h"

#include <rankwise/checkpoint.h>

/* The converted arguments of a save or a read. They are made in a call of their own, so that a rank with bad
 * ones can tell the others before any has entered the collective. */
typedef struct request {
    PyObject *arguments; /* Keeps the texts alive. */
    rw_checkpoint_info info;
    py_tensors listed;
    PyObject *copy; /* For device tensors, which have no view: copy(index, offset, bytes). */
    Py_buffer stage;
} request;

static void destroy_request(void *handle)
{
    request *self = handle;
    py_tensors_release(&self->listed);
    PyBuffer_Release(&self->stage);
    Py_XDECREF(self->copy);
    Py_XDECREF(self->arguments);
    PyMem_Free(self);
}

static int to_request(PyObject *capsule, void *out)
{
    return (*(request **)out = py_unwrap_handle(capsule, "request")) != NULL;
}

static int to_checkpoint(PyObject *capsule, void *out)
{
    return (*(rw_checkpoint **)out = py_unwrap_handle(capsule, "rw_checkpoint")) != NULL;
}

static int to_store(PyObject *capsule, void *out)
{
    return (*(rw_store **)out = py_unwrap_handle(capsule, "rw_store")) != NULL;
}

static PyObject *prepare(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *tensors;
    int writable;
    rw_checkpoint_info info = RW_CHECKPOINT_INFO_INIT;
    if (!PyArg_ParseTuple(args, "O!p|O&O&O&ss", &PyTuple_Type, &tensors, &writable, py_to_position,
                          &info.step, py_to_position, &info.samples, py_to_uint64, &info.seed, &info.schedule,
                          &info.metadata))
        return NULL;
    request *self = PyMem_Malloc(sizeof *self);
    if (!self)
        return PyErr_NoMemory();
    *self = (request){.arguments = Py_NewRef(args), .info = info};
    if (py_tensors_take(&self->listed, tensors, PY_TENSORS_STAGED | (writable ? PY_TENSORS_WRITABLE : 0)))
        return py_wrap_handle(self, "request", destroy_request);
    destroy_request(self);
    return NULL;
}

/* A request that has device tensors needs this before it is used. */
static PyObject *stage(PyObject *Py_UNUSED(module), PyObject *args)
{
    request *self;
    PyObject *copy;
    Py_buffer buffer;
    if (!PyArg_ParseTuple(args, "O&Ow*", to_request, &self, &copy, &buffer))
        return NULL;
    PyBuffer_Release(&self->stage);
    Py_XDECREF(self->copy);
    self->stage = buffer;
    self->copy = Py_NewRef(copy);
    return Py_NewRef(Py_None);
}

static bool on_device(void *context, const rw_tensor *tensor)
{
    const request *self = context;
    return self->listed.views[tensor - self->listed.tensors].obj == NULL;
}

static rw_status from_host(void *context, const rw_tensor *tensor, size_t offset, const void *Py_UNUSED(host),
                           size_t bytes)
{
    const request *self = context;
    py_callback callback = py_enter();
    Py_XDECREF(PyObject_CallFunction(self->copy, "nnn", (Py_ssize_t)(tensor - self->listed.tensors),
                                     (Py_ssize_t)offset, (Py_ssize_t)bytes));
    return py_leave(callback, NULL);
}

/* The Python function knows the direction, and owns the buffer. */
static rw_status to_host(void *context, const rw_tensor *tensor, size_t offset, void *host, size_t bytes)
{
    return from_host(context, tensor, offset, host, bytes);
}

static const rw_staging *staging_of(request *self, rw_staging *room)
{
    *room = (rw_staging){sizeof *room,           self, on_device, to_host, from_host, self->stage.buf,
                         (size_t)self->stage.len};
    return self->copy ? room : NULL;
}

static PyObject *list_steps(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *run_dir;
    if (!PyArg_ParseTuple(args, "y", &run_dir))
        return NULL;
    uint64_t *steps;
    size_t count;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_checkpoint_list(run_dir, &steps, &count));
    PyObject *result =
        status == RW_OK ? py_from_array(steps, count, sizeof *steps, py_from_uint64) : py_raise(status);
    rw_free(steps);
    return result;
}

static void close_checkpoint(void *checkpoint)
{
    rw_checkpoint_close(checkpoint);
}

static PyObject *wrap_checkpoint(rw_status status, rw_checkpoint *checkpoint)
{
    return checkpoint ? py_wrap_handle(checkpoint, "rw_checkpoint", close_checkpoint)
                      : py_none_or_raise(status);
}

static PyObject *open_checkpoint(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *path;
    uint64_t step = RW_NEWEST_STEP;
    if (!PyArg_ParseTuple(args, "y|O&", &path, py_to_position, &step))
        return NULL;
    rw_checkpoint *checkpoint;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_checkpoint_open(path, step, &checkpoint));
    return wrap_checkpoint(status, checkpoint);
}

static PyObject *open_tagged(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *run_dir, *tag;
    if (!PyArg_ParseTuple(args, "ys", &run_dir, &tag))
        return NULL;
    rw_checkpoint *checkpoint;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_checkpoint_open_tagged(run_dir, tag, &checkpoint));
    return wrap_checkpoint(status, checkpoint);
}

static PyObject *frozen(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    rw_checkpoint *checkpoint;
    if (!to_checkpoint(capsule, &checkpoint))
        return NULL;
    char *json;
    rw_status status = rw_checkpoint_frozen(checkpoint, &json);
    return py_take_text(status, json);
}

static PyObject *describe_tensors(const rw_checkpoint *checkpoint)
{
    size_t count = rw_checkpoint_tensor_count(checkpoint);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        const rw_saved_tensor *tensor = rw_checkpoint_tensor_at(checkpoint, i);
        PyObject *shape = py_from_array(tensor->shape, (size_t)tensor->ndim, sizeof(int64_t), py_from_int64);
        PyObject *item =
            Py_BuildValue("ssNz", tensor->name, rw_dtype_name(tensor->dtype), shape, tensor->same_as);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) != 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    rw_checkpoint *checkpoint;
    if (!to_checkpoint(capsule, &checkpoint))
        return NULL;
    const rw_checkpoint_info *info = rw_checkpoint_get_info(checkpoint);
    return Py_BuildValue("yKKKssiKN", rw_checkpoint_path(checkpoint), (unsigned long long)info->step,
                         (unsigned long long)info->samples, (unsigned long long)info->seed, info->schedule,
                         info->metadata, rw_checkpoint_world_size(checkpoint),
                         (unsigned long long)rw_checkpoint_bytes(checkpoint), describe_tensors(checkpoint));
}

static PyObject *read_tensors(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_checkpoint *checkpoint;
    request *wanted;
    if (!PyArg_ParseTuple(args, "O&O&", to_checkpoint, &checkpoint, to_request, &wanted))
        return NULL;
    rw_status status;
    rw_staging staging;
    PY_WITHOUT_GIL(status, rw_checkpoint_read_staged(checkpoint, wanted->listed.tensors, wanted->listed.count,
                                                     staging_of(wanted, &staging)));
    return py_none_or_raise(status);
}

static PyObject *verify(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    rw_checkpoint *checkpoint;
    if (!to_checkpoint(capsule, &checkpoint))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_checkpoint_verify(checkpoint));
    return py_none_or_raise(status);
}

static PyObject *export(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_checkpoint *checkpoint;
    const char *path;
    int untie, trainable;
    rw_export_options options = RW_EXPORT_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&ysppzO&", to_checkpoint, &checkpoint, &path, &options.object, &untie,
                          &trainable, &options.adapter, py_to_position, &options.max_shard_bytes))
        return NULL;
    options.untie = untie;
    options.trainable = trainable;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_checkpoint_export(checkpoint, path, &options));
    return py_none_or_raise(status);
}

static void close_store(void *store)
{
    rw_store_close(store);
}

static PyObject *open_store(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_comm *comm;
    const char *run_dir;
    rw_store_options options = RW_STORE_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&yO&O&O&", py_to_comm, &comm, &run_dir, py_to_position, &options.keep_last,
                          py_to_position, &options.keep_every, py_to_int64, &options.lease_ms))
        return NULL;
    rw_store *store;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_store_open(comm, run_dir, &options, &store));
    return status == RW_OK ? py_wrap_handle(store, "rw_store", close_store) : py_raise(status);
}

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_store *store;
    request *given;
    if (!PyArg_ParseTuple(args, "O&O&", to_store, &store, to_request, &given))
        return NULL;
    rw_status status;
    rw_staging staging;
    PY_WITHOUT_GIL(status, rw_store_save_staged(store, &given->info, given->listed.tensors,
                                                given->listed.count, staging_of(given, &staging)));
    return py_none_or_raise(status);
}

/* The function gets a capsule that does not own its checkpoint. */
static rw_status call_loader(void *function, rw_checkpoint *checkpoint)
{
    py_callback callback = py_enter();
    Py_XDECREF(PyObject_CallFunction(function, "N", PyCapsule_New(checkpoint, "rw_checkpoint", NULL)));
    return py_leave(callback, NULL);
}

static PyObject *resume(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_store *store;
    PyObject *function;
    if (!PyArg_ParseTuple(args, "O&O", to_store, &store, &function))
        return NULL;
    rw_checkpoint *checkpoint;
    rw_status status;
    PY_WITHOUT_GIL(status,
                   rw_store_resume(store, function == Py_None ? NULL : call_loader, function, &checkpoint));
    py_forget_if_ok(status);
    return wrap_checkpoint(status, checkpoint);
}

static PyObject *newest_step(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    rw_store *store;
    uint64_t step;
    if (!to_store(capsule, &store))
        return NULL;
    return rw_store_newest_step(store, &step) ? py_from_uint64(&step) : Py_NewRef(Py_None);
}

static PyObject *holder(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *run_dir;
    if (!PyArg_ParseTuple(args, "y", &run_dir))
        return NULL;
    rw_lease_holder found;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_store_holder(run_dir, &found));
    if (status != RW_OK || !found.held)
        return py_none_or_raise(status);
    return Py_BuildValue("NL", py_from_text(found.host), (long long)found.pid);
}

PyMethodDef py_checkpoint_methods[] = {
    {"prepare", prepare, METH_VARARGS, NULL},
    {"stage", stage, METH_VARARGS, NULL},
    {"list_steps", list_steps, METH_VARARGS, NULL},
    {"open_checkpoint", open_checkpoint, METH_VARARGS, NULL},
    {"open_tagged", open_tagged, METH_VARARGS, NULL},
    {"frozen", frozen, METH_O, NULL},
    {"describe", describe, METH_O, NULL},
    {"read", read_tensors, METH_VARARGS, NULL},
    {"verify", verify, METH_O, NULL},
    {"export", export, METH_VARARGS, NULL},
    {"open_store", open_store, METH_VARARGS, NULL},
    {"save", save, METH_VARARGS, NULL},
    {"resume", resume, METH_VARARGS, NULL},
    {"newest_step", newest_step, METH_O, NULL},
    {"holder", holder, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
