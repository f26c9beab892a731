#include "comm.h"

#include "integers.h"

#include <stdio.h>
#include <stdlib.h>

/* A transport whose functions are the methods of a Python object. */
typedef struct python_transport {
    PyObject *object;
    char name[32];
    char error[PY_MESSAGE_BYTES];
} python_transport;

static PyObject *from_message(const void *item)
{
    const rw_message *message = item;
    PyObject *view = PyMemoryView_FromMemory(message->data, (Py_ssize_t)message->bytes, PyBUF_WRITE);
    return Py_BuildValue("iN", message->peer, view);
}

static rw_status call_exchange(void *context, const rw_message *sends, size_t send_count,
                               const rw_message *receives, size_t receive_count, int64_t timeout_ms,
                               const char **error)
{
    python_transport *self = context;
    py_callback callback = py_enter();
    Py_XDECREF(PyObject_CallMethod(
        self->object, "exchange", "NNd", py_from_array(sends, send_count, sizeof *sends, from_message),
        py_from_array(receives, receive_count, sizeof *receives, from_message), (double)timeout_ms / 1000));
    *error = self->error;
    return py_leave(callback, self->error);
}

/* Passes `reason`, or `flag` if that is NULL. */
static void notify(python_transport *self, const char *method, const char *reason, bool flag)
{
    py_callback callback = py_enter();
    PyObject *result =
        PyObject_CallMethod(self->object, method, "N", reason ? py_from_text(reason) : PyBool_FromLong(flag));
    if (!result)
        PyErr_WriteUnraisable(self->object);
    Py_XDECREF(result);
    if (!reason)
        Py_CLEAR(self->object);
    py_leave(callback, NULL);
}

static void call_abandon(void *context, const char *reason)
{
    notify(context, "abandon", reason, false);
}

static void call_close(void *context, bool together)
{
    notify(context, "close", NULL, together);
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_comm_options options = RW_COMM_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "L", &options.timeout_ms))
        return NULL;
    rw_comm *comm;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_comm_create(&options, &comm));
    return py_own_comm(status, comm);
}

static PyObject *create_single(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    rw_comm *comm;
    rw_status status = rw_comm_create_single(&comm);
    return py_own_comm(status, comm);
}

/* Returns the communicator, and a handle to the transport's memory, which must outlive it. */
static PyObject *create_over(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_comm_options options = RW_COMM_OPTIONS_INIT;
    rw_transport transport = {.struct_size = sizeof transport,
                              .exchange = call_exchange,
                              .abandon = call_abandon,
                              .close = call_close};
    PyObject *object;
    const char *name;
    if (!PyArg_ParseTuple(args, "LOsiiO&", &options.timeout_ms, &object, &name, &transport.rank,
                          &transport.size, py_to_uint64, &transport.slice_bytes))
        return NULL;
    python_transport *self = calloc(1, sizeof *self);
    PyObject *owner = self ? py_wrap_handle(self, "transport", free) : PyErr_NoMemory();
    if (!self || !owner)
        return NULL;
    self->object = Py_NewRef(object);
    snprintf(self->name, sizeof self->name, "%s", name);
    transport.name = self->name;
    transport.context = self;
    options.transport = &transport;
    rw_comm *comm;
    rw_status status = rw_comm_create(&options, &comm);
    return Py_BuildValue("NN", py_own_comm(status, comm), owner);
}

static PyObject *create_group(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_comm *parent, *group;
    Py_buffer ranks;
    if (!PyArg_ParseTuple(args, "O&y*", py_to_comm, &parent, &ranks))
        return NULL;
    rw_status status = rw_comm_create_group(parent, ranks.buf, (int)(ranks.len / sizeof(int)), &group);
    PyBuffer_Release(&ranks);
    return py_own_comm(status, group);
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    rw_comm *comm;
    if (!py_to_comm(capsule, &comm))
        return NULL;
    return Py_BuildValue("iisL", rw_comm_rank(comm), rw_comm_size(comm), rw_comm_name(comm),
                         (long long)rw_comm_timeout_ms(comm));
}

static PyObject *set_timeout(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_comm *comm;
    long long timeout_ms;
    if (!PyArg_ParseTuple(args, "O&L", py_to_comm, &comm, &timeout_ms))
        return NULL;
    return py_none_or_raise(rw_comm_set_timeout_ms(comm, timeout_ms));
}

static PyObject *close_comm(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    rw_comm *comm;
    if (!py_to_comm(capsule, &comm))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    rw_comm_close(comm);
    PyEval_RestoreThread(thread);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* With `unless_shared`, a failure that every rank has been told of leaves the communicator usable. */
static PyObject *abandon(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_comm *comm;
    const char *reason;
    int unless_shared;
    if (!PyArg_ParseTuple(args, "O&sp", py_to_comm, &comm, &reason, &unless_shared))
        return NULL;
    if (unless_shared) {
        rw_set_error(RW_ERR_COMM, reason);
        rw_comm_give_up(comm);
    } else {
        rw_comm_abandon(comm, reason);
    }
    Py_RETURN_NONE;
}

static PyObject *agree(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_comm *comm;
    const char *what, *message;
    int local;
    if (!PyArg_ParseTuple(args, "O&sis", py_to_comm, &comm, &what, &local, &message))
        return NULL;
    rw_status status = local ? rw_set_error((rw_status)local, message) : RW_OK;
    PY_WITHOUT_GIL(status, rw_comm_agree(comm, what, status));
    return py_none_or_raise(status);
}

static PyObject *any(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_comm *comm;
    const char *what;
    uint8_t flags;
    if (!PyArg_ParseTuple(args, "O&sb", py_to_comm, &comm, &what, &flags))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_comm_any(comm, what, &flags));
    return status == RW_OK ? PyLong_FromLong(flags) : py_raise(status);
}

static PyObject *broadcast(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_comm *comm;
    const char *what;
    int root;
    Py_buffer data;
    if (!PyArg_ParseTuple(args, "O&siw*", py_to_comm, &comm, &what, &root, &data))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_comm_broadcast(comm, what, root, data.buf, (size_t)data.len));
    PyBuffer_Release(&data);
    return py_none_or_raise(status);
}

static PyObject *allgather(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_comm *comm;
    const char *what;
    Py_buffer mine;
    if (!PyArg_ParseTuple(args, "O&sy*", py_to_comm, &comm, &what, &mine))
        return NULL;
    PyObject *all = PyByteArray_FromStringAndSize(NULL, mine.len * rw_comm_size(comm));
    void *memory = all ? PyByteArray_AsString(all) : NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_comm_allgather(comm, what, mine.buf, (size_t)mine.len, memory));
    PyBuffer_Release(&mine);
    if (status == RW_OK)
        return all;
    Py_XDECREF(all);
    return py_raise(status);
}

static PyObject *gather(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_comm *comm;
    const char *what;
    int root;
    Py_buffer mine;
    if (!PyArg_ParseTuple(args, "O&siy*", py_to_comm, &comm, &what, &root, &mine))
        return NULL;
    rw_blob *blobs;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_comm_gather(comm, what, root, mine.buf, (size_t)mine.len, &blobs));
    PyBuffer_Release(&mine);
    if (status != RW_OK)
        return py_raise(status);
    PyObject *list = PyList_New(blobs ? rw_comm_size(comm) : 0);
    for (int rank = 0; list && blobs && rank < rw_comm_size(comm); rank++) {
        PyObject *item = PyBytes_FromStringAndSize(blobs[rank].data, (Py_ssize_t)blobs[rank].bytes);
        if (!item || PyList_SetItem(list, rank, item) < 0)
            Py_CLEAR(list);
    }
    rw_free(blobs);
    return list;
}

PyMethodDef py_comm_methods[] = {
    {"create", create, METH_VARARGS, NULL},
    {"create_single", create_single, METH_NOARGS, NULL},
    {"create_over", create_over, METH_VARARGS, NULL},
    {"create_group", create_group, METH_VARARGS, NULL},
    {"describe", describe, METH_O, NULL},
    {"set_timeout", set_timeout, METH_VARARGS, NULL},
    {"close", close_comm, METH_O, NULL},
    {"abandon", abandon, METH_VARARGS, NULL},
    {"agree", agree, METH_VARARGS, NULL},
    {"any", any, METH_VARARGS, NULL},
    {"broadcast", broadcast, METH_VARARGS, NULL},
    {"allgather", allgather, METH_VARARGS, NULL},
    {"gather", gather, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
