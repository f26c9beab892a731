#include "tensors.h"

#include "mesh.h"

#include <rankwise/cuda_digest.h>

#include <stdio.h>

int py_to_address(PyObject *object, void *out)
{
    uint64_t address;
    if (!py_to_uint64(object, &address))
        return 0;
    *(void **)out = (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    return 1;
}

int py_to_cuda_stream(PyObject *object, void *out)
{
    rw_cuda_stream *stream = out;
    if (PyTuple_Check(object))
        return PyArg_ParseTuple(object, "iO&", &stream->device, py_to_address, &stream->handle);
    PyErr_Format(PyExc_TypeError, "%R is not a stream; give a rankwise.cuda.Stream", object);
    return 0;
}

static bool refuse(const rw_tensor *tensor, const char *why)
{
    char message[512];
    snprintf(message, sizeof message, "the tensor \"%.300s\" %s", tensor->name, why);
    py_raise(rw_set_error(RW_ERR_INVALID, message));
    return false;
}

static bool place_on_device(py_tensors *self, rw_tensor *tensor, PyObject *memory, unsigned mode)
{
    PyObject *fields, *owner;
    if (!PyArg_ParseTuple(memory, "O&OO", py_to_address, &tensor->data, &fields, &owner))
        return false;
    if (mode & PY_TENSORS_STAGED)
        return true;
    if (fields == Py_None)
        return refuse(tensor, "is on a device that rankwise cannot read; use DeviceArray.as_tensor()");
    rw_cuda_stream stream;
    if (!py_to_cuda_stream(fields, &stream))
        return false;
    if (self->on_gpu && (stream.device != self->stream.device || stream.handle != self->stream.handle))
        return refuse(tensor, "has another stream than those before it; give them all one");
    self->on_gpu = true;
    self->stream = stream;
    return true;
}

static bool add_tensor(py_tensors *self, PyObject *fields, unsigned mode)
{
    rw_tensor *tensor = &self->tensors[self->count];
    Py_buffer *view = &self->views[self->count];
    PyObject *memory;
    if (!PyArg_ParseTuple(fields, "sO&O&O", &tensor->name, py_to_dtype, &tensor->dtype, py_to_shard,
                          &tensor->shard, &memory))
        return false;
    self->count++; /* Releasing a view that is still zero does nothing. */
    if (PyTuple_Check(memory))
        return place_on_device(self, tensor, memory, mode);
    if (!PyArg_Parse(memory, mode & PY_TENSORS_WRITABLE ? "w*" : "y*", view))
        return false;
    tensor->data = view->buf;
    Py_ssize_t size = (Py_ssize_t)rw_dtype_size(tensor->dtype);
    long long elements = rw_shard_local_count(tensor->shard);
    if (view->len % size == 0 && view->len / size == elements)
        return true;
    char why[128];
    snprintf(why, sizeof why, "has %zd bytes, but its shard is %lld of %s", view->len, elements,
             rw_dtype_name(tensor->dtype));
    return refuse(tensor, why);
}

bool py_tensors_take(py_tensors *self, PyObject *tuple, unsigned mode)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 0)
        return false;
    *self = (py_tensors){.source = Py_NewRef(tuple),
                         .tensors = PyMem_Calloc((size_t)count + 1, sizeof(rw_tensor)),
                         .views = PyMem_Calloc((size_t)count + 1, sizeof(Py_buffer))};
    bool ready = self->tensors && self->views;
    if (!ready)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count && ready; i++)
        ready = add_tensor(self, PyTuple_GetItem(tuple, i), mode);
    return ready;
}

void py_tensors_release(py_tensors *self)
{
    for (size_t i = 0; i < self->count; i++)
        PyBuffer_Release(&self->views[i]);
    Py_XDECREF(self->source);
    PyMem_Free(self->tensors);
    PyMem_Free(self->views);
    *self = (py_tensors){NULL};
}

static rw_status digest_each(const py_tensors *self, uint64_t *each)
{
    if (self->on_gpu)
        return rw_cuda_digest_shards(self->stream, self->tensors, self->count, each);
    rw_status status = RW_OK;
    for (size_t i = 0; i < self->count && status == RW_OK; i++)
        status =
            rw_digest_shard(self->tensors[i].shard, self->tensors[i].dtype, self->tensors[i].data, &each[i]);
    return status;
}

uint64_t *py_tensors_digests(const py_tensors *self)
{
    uint64_t *each = PyMem_Calloc(self->count + 1, sizeof *each);
    if (!each) {
        PyErr_NoMemory();
        return NULL;
    }
    rw_status status;
    PY_WITHOUT_GIL(status, digest_each(self, each));
    if (status == RW_OK)
        return each;
    PyMem_Free(each);
    py_raise(status);
    return NULL;
}
