#include "comm.h"
#include "integers.h"
#include "tensors.h"

#include <rankwise/cuda_digest.h>

static PyObject *of_shards(PyObject *Py_UNUSED(module), PyObject *tuple)
{
    py_tensors given = {NULL};
    uint64_t *each = py_tensors_take(&given, tuple, 0) ? py_tensors_digests(&given) : NULL;
    PyObject *result = each ? py_from_array(each, given.count, sizeof *each, py_from_uint64) : NULL;
    PyMem_Free(each);
    py_tensors_release(&given);
    return result;
}

static PyObject *named(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    uint64_t digest;
    if (!PyArg_ParseTuple(args, "sO&", &name, py_to_uint64, &digest))
        return NULL;
    return PyLong_FromUnsignedLongLong(rw_digest_named(name, digest));
}

static PyObject *of_tensors(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_comm *comm;
    PyObject *tuple, *result = NULL;
    if (!PyArg_ParseTuple(args, "O&O", py_to_comm, &comm, &tuple))
        return NULL;
    py_tensors given = {NULL};
    if (py_tensors_take(&given, tuple, 0)) {
        uint64_t total;
        rw_status status;
        PY_WITHOUT_GIL(
            status, given.on_gpu
                        ? rw_cuda_digest_tensors(comm, given.stream, given.tensors, given.count, NULL, &total)
                        : rw_digest_tensors(comm, given.tensors, given.count, NULL, &total));
        result = status == RW_OK ? PyLong_FromUnsignedLongLong(total) : py_raise(status);
    } else {
        rw_comm_abandon(comm, "it could not list its tensors for a digest");
    }
    py_tensors_release(&given);
    return result;
}

PyMethodDef py_digest_methods[] = {
    {"of_shards", of_shards, METH_O, NULL},
    {"named", named, METH_VARARGS, NULL},
    {"of_tensors", of_tensors, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
