#include "integers.h"
#include "key.h"

#include <rankwise/data.h>

static size_t count_items(const Py_buffer *buffer)
{
    return (size_t)buffer->len / sizeof(uint64_t);
}

static PyObject *number_or_raise(rw_status status, const uint64_t *number)
{
    return status == RW_OK ? PyLong_FromUnsignedLongLong(*number) : py_raise(status);
}

static PyObject *check_count(PyObject *Py_UNUSED(module), PyObject *object)
{
    uint64_t count;
    return py_to_position(object, &count) ? PyLong_FromUnsignedLongLong(count) : NULL;
}

static PyObject *permutation_at(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_key key;
    uint64_t size, value;
    if (!PyArg_ParseTuple(args, "O&O&O&", py_to_key, &key, py_to_position, &size, py_to_position, &value))
        return NULL;
    return number_or_raise(rw_permutation_apply(key, size, &value, 1), &value);
}

static PyObject *permutation_find(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_key key;
    uint64_t size, value, entry;
    if (!PyArg_ParseTuple(args, "O&O&O&", py_to_key, &key, py_to_position, &size, py_to_position, &value))
        return NULL;
    return number_or_raise(rw_permutation_find(key, size, value, &entry), &entry);
}

static PyObject *permutation_apply(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_key key;
    uint64_t size;
    Py_buffer values;
    if (!PyArg_ParseTuple(args, "O&O&w*", py_to_key, &key, py_to_position, &size, &values))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_permutation_apply(key, size, values.buf, count_items(&values)));
    PyBuffer_Release(&values);
    return py_none_or_raise(status);
}

static PyObject *read_from(PyObject *args, rw_status (*read)(rw_key, uint64_t, uint64_t, uint64_t *, size_t))
{
    rw_key key;
    uint64_t size, first;
    Py_buffer out;
    if (!PyArg_ParseTuple(args, "O&O&O&w*", py_to_key, &key, py_to_position, &size, py_to_position, &first,
                          &out))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, read(key, size, first, out.buf, count_items(&out)));
    PyBuffer_Release(&out);
    return py_none_or_raise(status);
}

static PyObject *permutation_read(PyObject *Py_UNUSED(module), PyObject *args)
{
    return read_from(args, rw_permutation_read);
}

static PyObject *sample_indices(PyObject *Py_UNUSED(module), PyObject *args)
{
    return read_from(args, rw_sample_indices);
}

static PyObject *derive_key(PyObject *args, rw_key (*derive)(rw_key, uint64_t))
{
    rw_key key;
    uint64_t number;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_key, &key, py_to_position, &number))
        return NULL;
    return py_from_key(derive(key, number));
}

static PyObject *epoch_key(PyObject *Py_UNUSED(module), PyObject *args)
{
    return derive_key(args, rw_epoch_key);
}

static PyObject *sample_key(PyObject *Py_UNUSED(module), PyObject *args)
{
    return derive_key(args, rw_sample_key);
}

static PyObject *microbatch_key(PyObject *Py_UNUSED(module), PyObject *args)
{
    return derive_key(args, rw_microbatch_key);
}

static PyObject *worker_key(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_key key;
    uint64_t epoch;
    int rank, worker;
    if (!PyArg_ParseTuple(args, "O&O&O&O&", py_to_key, &key, py_to_position, &epoch, py_to_int, &rank,
                          py_to_int, &worker))
        return NULL;
    rw_status status = rw_worker_key(key, epoch, rank, worker, &key);
    return status == RW_OK ? py_from_key(key) : py_raise(status);
}

static void destroy_sampler(void *sampler)
{
    rw_sampler_destroy(sampler);
}

/* The caller keeps the schedule alive. */
static PyObject *sampler_create(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    int shuffle, round_robin;
    rw_sampler_options options = RW_SAMPLER_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "OO&O&O&O&ppO&O&", &capsule, py_to_key, &options.key, py_to_position,
                          &options.size, py_to_int, &options.dp_rank, py_to_int, &options.dp_size, &shuffle,
                          &round_robin, py_to_position, &options.start, py_to_position, &options.stop))
        return NULL;
    options.shuffle = shuffle;
    options.round_robin = round_robin;
    const rw_schedule *schedule = py_unwrap_handle(capsule, "rw_schedule");
    if (!schedule)
        return NULL;
    rw_sampler *sampler;
    rw_status status = rw_sampler_create(schedule, &options, &sampler);
    if (status != RW_OK)
        return py_raise(status);
    unsigned long long remaining = rw_sampler_remaining(sampler);
    return Py_BuildValue("NK", py_wrap_handle(sampler, "rw_sampler", destroy_sampler), remaining);
}

static PyObject *sampler_read(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    Py_buffer indices, positions = {0};
    if (!PyArg_ParseTuple(args, "Ow*|w*", &capsule, &indices, &positions))
        return NULL;
    rw_sampler *sampler = py_unwrap_handle(capsule, "rw_sampler");
    size_t count,
        capacity = count_items(positions.obj && positions.len < indices.len ? &positions : &indices);
    rw_status status = RW_ERR_INVALID;
    if (sampler)
        PY_WITHOUT_GIL(status, rw_sampler_read(sampler, indices.buf, positions.buf, capacity, &count));
    PyBuffer_Release(&indices);
    PyBuffer_Release(&positions);
    return py_none_or_raise(status);
}

PyMethodDef py_data_methods[] = {
    {"check_count", check_count, METH_O, NULL},
    {"permutation_at", permutation_at, METH_VARARGS, NULL},
    {"permutation_find", permutation_find, METH_VARARGS, NULL},
    {"permutation_apply", permutation_apply, METH_VARARGS, NULL},
    {"permutation_read", permutation_read, METH_VARARGS, NULL},
    {"sample_indices", sample_indices, METH_VARARGS, NULL},
    {"epoch_key", epoch_key, METH_VARARGS, NULL},
    {"sample_key", sample_key, METH_VARARGS, NULL},
    {"microbatch_key", microbatch_key, METH_VARARGS, NULL},
    {"worker_key", worker_key, METH_VARARGS, NULL},
    {"sampler_create", sampler_create, METH_VARARGS, NULL},
    {"sampler_read", sampler_read, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
