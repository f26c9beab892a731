#include "mesh.h"

typedef struct tensor_shape {
    int64_t lengths[RW_MAX_DIMS];
    int ndim;
} tensor_shape;

/* Too many dimensions are left for the library to refuse, which it does before it reads any. */
static int to_shape(PyObject *tuple, void *out)
{
    tensor_shape *shape = out;
    Py_ssize_t ndim = PyTuple_Size(tuple);
    shape->ndim = ndim < INT_MAX ? (int)ndim : INT_MAX;
    for (int dim = 0; dim < shape->ndim && dim < RW_MAX_DIMS; dim++)
        if (!py_to_int64(PyTuple_GetItem(tuple, dim), &shape->lengths[dim]))
            return 0;
    return ndim >= 0;
}

static int to_range(PyObject *pair, void *out)
{
    rw_range *range = out;
    return PyArg_ParseTuple(pair, "O&O&", py_to_int64, &range->start, py_to_int64, &range->stop);
}

static int to_options(PyObject *fields, void *out)
{
    rw_shard_options *options = out;
    int partial;
    *options = (rw_shard_options)RW_SHARD_OPTIONS_INIT;
    if (!PyArg_ParseTuple(fields, "O&O&p", py_to_int, &options->replica_index, py_to_int,
                          &options->replica_count, &partial))
        return 0;
    options->partial = partial;
    return 1;
}

static PyObject *from_range(const void *item)
{
    const rw_range *range = item;
    return Py_BuildValue("LL", (long long)range->start, (long long)range->stop);
}

/* The capsule, the global shape and the local shape. */
static PyObject *wrap_shard(rw_status status, rw_shard *shard)
{
    PyObject *capsule = py_own_shard(status, shard);
    if (!capsule)
        return NULL;
    size_t global_ndim = (size_t)rw_shard_global_ndim(shard), local_ndim = (size_t)rw_shard_local_ndim(shard);
    return Py_BuildValue(
        "NNN", capsule,
        py_from_array(rw_shard_global_shape(shard), global_ndim, sizeof(int64_t), py_from_int64),
        py_from_array(rw_shard_local_shape(shard), local_ndim, sizeof(int64_t), py_from_int64));
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_mesh *mesh;
    tensor_shape shape;
    PyObject *tuple;
    int rank, count;
    if (!PyArg_ParseTuple(args, "O&O&O&O", py_to_mesh, &mesh, py_to_int, &rank, to_shape, &shape, &tuple))
        return NULL;
    rw_placement *placements = py_to_array(tuple, sizeof *placements, py_to_placement, &count);
    if (!placements)
        return NULL;
    rw_shard *shard;
    rw_status status = rw_shard_create(mesh, rank, shape.lengths, shape.ndim, placements, count, &shard);
    PyMem_Free(placements);
    return wrap_shard(status, shard);
}

static bool read_dims(PyObject *tuple, int ndim, rw_dim_ranges *dims)
{
    for (int dim = 0; dim < ndim && dim < RW_MAX_DIMS; dim++) {
        PyObject *pairs = PyTuple_GetItem(tuple, dim);
        int count = 0;
        if (pairs && pairs != Py_None)
            dims[dim].ranges = py_to_array(pairs, sizeof(rw_range), to_range, &count);
        dims[dim].count = (size_t)count;
        if (PyErr_Occurred())
            return false;
    }
    return true;
}

static PyObject *create_ranges(PyObject *Py_UNUSED(module), PyObject *args)
{
    tensor_shape shape;
    PyObject *tuple, *result = NULL;
    rw_shard_options options;
    if (!PyArg_ParseTuple(args, "O&O!O&", to_shape, &shape, &PyTuple_Type, &tuple, to_options, &options))
        return NULL;
    rw_dim_ranges dims[RW_MAX_DIMS] = {0};
    if (read_dims(tuple, shape.ndim, dims)) {
        rw_shard *shard;
        rw_status status = rw_shard_create_ranges(shape.lengths, shape.ndim, dims, &options, &shard);
        result = wrap_shard(status, shard);
    }
    for (int dim = 0; dim < RW_MAX_DIMS; dim++)
        PyMem_Free((void *)dims[dim].ranges);
    return result;
}

static PyObject *create_flat(PyObject *Py_UNUSED(module), PyObject *args)
{
    tensor_shape shape;
    rw_range range;
    rw_shard_options options;
    if (!PyArg_ParseTuple(args, "O&O&O&", to_shape, &shape, to_range, &range, to_options, &options))
        return NULL;
    rw_shard *shard;
    rw_status status = rw_shard_create_flat(shape.lengths, shape.ndim, range, &options, &shard);
    return wrap_shard(status, shard);
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const rw_shard *shard;
    if (!py_to_shard(capsule, &shard))
        return NULL;
    return Py_BuildValue("iiNN", rw_shard_replica_index(shard), rw_shard_replica_count(shard),
                         PyBool_FromLong(rw_shard_is_partial(shard)),
                         PyBool_FromLong(rw_shard_is_flat(shard)));
}

static PyObject *list_ranges(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_shard *shard;
    int dim;
    if (!PyArg_ParseTuple(args, "O&i", py_to_shard, &shard, &dim))
        return NULL;
    size_t count;
    const rw_range *ranges = rw_shard_ranges(shard, dim, &count);
    return py_from_array(ranges, count, sizeof *ranges, from_range);
}

static PyObject *indices(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_shard *shard;
    Py_buffer out;
    if (!PyArg_ParseTuple(args, "O&w*", py_to_shard, &shard, &out))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_shard_indices(shard, 0, out.buf, (size_t)out.len / sizeof(int64_t)));
    PyBuffer_Release(&out);
    return py_none_or_raise(status);
}

static PyObject *copy(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_shard *shard;
    Py_ssize_t element_bytes;
    Py_buffer from, to;
    int to_whole;
    if (!PyArg_ParseTuple(args, "O&ny*w*p", py_to_shard, &shard, &element_bytes, &from, &to, &to_whole))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status,
                   (to_whole ? rw_shard_put : rw_shard_take)(shard, (size_t)element_bytes, from.buf,
                                                             (size_t)from.len, to.buf, (size_t)to.len));
    PyBuffer_Release(&from);
    PyBuffer_Release(&to);
    return py_none_or_raise(status);
}

PyMethodDef py_mesh_shard_methods[] = {
    {"create", create, METH_VARARGS, NULL},
    {"create_ranges", create_ranges, METH_VARARGS, NULL},
    {"create_flat", create_flat, METH_VARARGS, NULL},
    {"describe", describe, METH_O, NULL},
    {"ranges", list_ranges, METH_VARARGS, NULL},
    {"indices", indices, METH_VARARGS, NULL},
    {"copy", copy, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
