/* A stream crosses as (device, handle), and device memory as an address. */
#include "integers.h"
#include "services.h"
#include "tensors.h"

#include <rankwise/random.h>

#define MEMORY_TYPE "rw_cuda_memory"

typedef struct memory {
    rw_allocator allocator;
    void *address;
    size_t bytes;
} memory;

static PyObject *kernels(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    return py_from_text(rw_cuda_kernels());
}

static PyObject *device_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    int count;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_cuda_device_count(&count));
    return status == RW_OK ? PyLong_FromLong(count) : py_raise(status);
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *ordinal)
{
    int device;
    if (!py_to_int(ordinal, &device))
        return NULL;
    rw_cuda_device about;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_cuda_describe(device, &about));
    return status == RW_OK ? Py_BuildValue("sii", about.name, about.capability, about.driver_version)
                           : py_raise(status);
}

static PyObject *synchronize(PyObject *Py_UNUSED(module), PyObject *fields)
{
    rw_cuda_stream stream;
    if (!py_to_cuda_stream(fields, &stream))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_cuda_synchronize(stream));
    return py_none_or_raise(status);
}

static PyObject *copy(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_cuda_stream stream;
    void *address;
    Py_buffer host;
    PyObject *buffer;
    int to_host;
    if (!PyArg_ParseTuple(args, "O&O&Op", py_to_cuda_stream, &stream, py_to_address, &address, &buffer,
                          &to_host) ||
        !PyArg_Parse(buffer, to_host ? "w*" : "y*", &host))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, to_host ? rw_cuda_to_host(stream, address, host.buf, (size_t)host.len)
                                   : rw_cuda_to_device(stream, host.buf, address, (size_t)host.len));
    PyBuffer_Release(&host);
    return py_none_or_raise(status);
}

static void release(void *handle)
{
    memory *held = handle;
    held->allocator.release(held->allocator.context, held->address, held->bytes);
    PyMem_Free(held);
}

static rw_status fill_memory(int device, memory *held)
{
    rw_status status = rw_cuda_allocator(device, &held->allocator);
    if (status != RW_OK)
        return status;
    held->address = held->allocator.allocate(held->allocator.context, held->bytes, 256);
    return held->address ? RW_OK : RW_ERR_NOMEM;
}

/* Gives (owner, address). */
static PyObject *allocate(PyObject *Py_UNUSED(module), PyObject *args)
{
    int device;
    uint64_t bytes;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_int, &device, py_to_position, &bytes))
        return NULL;
    memory *held = PyMem_Malloc(sizeof *held);
    if (!held)
        return PyErr_NoMemory();
    held->bytes = bytes ? bytes : 1;
    rw_status status;
    PY_WITHOUT_GIL(status, fill_memory(device, held));
    if (status != RW_OK) {
        PyMem_Free(held);
        return py_raise(status);
    }
    unsigned long long address = (uintptr_t)held->address;
    return Py_BuildValue("NK", py_wrap_handle(held, MEMORY_TYPE, release), address);
}

static PyObject *fold_key(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_cuda_stream stream;
    void *key, *out;
    uint64_t number;
    if (!PyArg_ParseTuple(args, "O&O&O&O&", py_to_cuda_stream, &stream, py_to_address, &key, py_to_uint64,
                          &number, py_to_address, &out))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_cuda_key_fold(stream, key, number, out));
    return py_none_or_raise(status);
}

static PyObject *use_for_timers(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    rw_cuda_stream stream;
    int synchronizes;
    if (!PyArg_ParseTuple(args, "OO&p", &capsule, py_to_cuda_stream, &stream, &synchronizes))
        return NULL;
    const py_service *set = py_unwrap_idle_service(PY_TIMERS, capsule);
    if (!set)
        return NULL;
    return py_none_or_raise(
        rw_timers_use_cuda(set->handle, stream, synchronizes ? RW_CUDA_SYNCHRONIZE : RW_CUDA_EVENTS));
}

PyMethodDef py_cuda_methods[] = {
    {"kernels", kernels, METH_NOARGS, NULL},
    {"device_count", device_count, METH_NOARGS, NULL},
    {"describe", describe, METH_O, NULL},
    {"synchronize", synchronize, METH_O, NULL},
    {"copy", copy, METH_VARARGS, NULL},
    {"allocate", allocate, METH_VARARGS, NULL},
    {"fold_key", fold_key, METH_VARARGS, NULL},
    {"use_for_timers", use_for_timers, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
