#include "tensors.h"

#include <stdio.h>

static int to_shard(PyObject *capsule, void *out)
{
    return (*(rw_shard **)out = py_unwrap_handle(capsule, "rw_shard")) != NULL;
}

static bool add_tensor(py_tensors *self, PyObject *fields, bool writable)
{
    rw_tensor *tensor = &self->tensors[self->count];
    Py_buffer *view = &self->views[self->count];
    if (!PyArg_ParseTuple(fields, writable ? "sO&O&w*" : "sO&O&y*", &tensor->name, py_to_dtype,
                          &tensor->dtype, to_shard, &tensor->shard, view))
        return false;
    self->count++;
    tensor->data = view->buf;
    Py_ssize_t size = (Py_ssize_t)rw_dtype_size(tensor->dtype);
    long long elements = rw_shard_local_count(tensor->shard);
    if (view->len % size == 0 && view->len / size == elements)
        return true;
    char message[512];
    snprintf(message, sizeof message, "the tensor \"%.300s\" has %zd bytes, but its shard is %lld of %s",
             tensor->name, view->len, elements, rw_dtype_name(tensor->dtype));
    py_raise(rw_set_error(RW_ERR_INVALID, message));
    return false;
}

bool py_tensors_take(py_tensors *self, PyObject *tuple, bool writable)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 0)
        return false;
    *self = (py_tensors){Py_NewRef(tuple), PyMem_Calloc((size_t)count + 1, sizeof(rw_tensor)),
                         PyMem_Calloc((size_t)count + 1, sizeof(Py_buffer)), 0};
    bool ready = self->tensors && self->views;
    if (!ready)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count && ready; i++)
        ready = add_tensor(self, PyTuple_GetItem(tuple, i), writable);
    return ready;
}

void py_tensors_release(py_tensors *self)
{
    for (size_t i = 0; i < self->count; i++)
        PyBuffer_Release(&self->views[i]);
    Py_XDECREF(self->source);
    PyMem_Free(self->tensors);
    PyMem_Free(self->views);
    *self = (py_tensors){NULL, NULL, NULL, 0};
}
