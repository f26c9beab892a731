#include "integers.h"
#include "key.h"
#include "tensors.h"

/* The order of rankwise.random's constants. */
typedef enum distribution {
    BITS,
    UNIFORM,
    NORMAL,
    TRUNCATED,
    BERNOULLI,
    INTEGERS,
    DROPOUT
} distribution;

/* Below this many elements, giving up the GIL costs more than the draw. */
#define QUICK_ELEMENTS 2048

typedef struct tensor {
    Py_buffer buffer; /* Its `obj` is NULL for raw memory. */
    void *data;
    size_t bytes;
    int ndim;
    int64_t shape[RW_MAX_DIMS], strides[RW_MAX_DIMS];
    bool contiguous, on_gpu;
    rw_cuda_stream stream;
} tensor;

typedef struct request {
    distribution kind;
    rw_key key;
    const rw_shard *shard;
    rw_dtype dtype;
    double reals[4];
    uint64_t integers[2];
    rw_random_options options;
} request;

static int invalid(const char *message)
{
    py_raise(rw_set_error(RW_ERR_INVALID, message));
    return 0;
}

/* A RawTensor's `_fields` are (address, bytes, shape, strides), which it has checked, and on a GPU a stream.
 */
static int read_raw(PyObject *fields, tensor *out)
{
    PyObject *shape, *strides;
    if (!PyArg_ParseTuple(fields, "O&O&O!O!|O&", py_to_address, &out->data, py_to_uint64, &out->bytes,
                          &PyTuple_Type, &shape, &PyTuple_Type, &strides, py_to_cuda_stream, &out->stream))
        return 0;
    out->ndim = (int)PyTuple_Size(shape);
    out->contiguous = false;
    for (int dim = 0; dim < out->ndim && dim < RW_MAX_DIMS; dim++) {
        PyObject *stride = PyTuple_GetItem(strides, dim);
        out->strides[dim] = stride ? PyLong_AsLongLong(stride) : 0;
        out->shape[dim] = PyLong_AsLongLong(PyTuple_GetItem(shape, dim));
    }
    return !PyErr_Occurred();
}

static int read_buffer(PyObject *array, int flags, rw_dtype dtype, tensor *out)
{
    Py_buffer *buffer = &out->buffer;
    if (PyObject_GetBuffer(array, buffer, PyBUF_STRIDES) < 0)
        return 0;
    if ((flags & PyBUF_WRITABLE) && buffer->readonly)
        return invalid("out is read-only; give an array that can be written");
    if ((size_t)buffer->itemsize != rw_dtype_size(dtype))
        return invalid("the array's elements are not the size of the dtype; give matching ones");
    out->data = buffer->buf;
    out->ndim = buffer->ndim;
    out->contiguous = PyBuffer_IsContiguous(buffer, 'C');
    /* An exporter vouches for all that its strides reach. */
    out->bytes = out->contiguous ? (size_t)buffer->len : SIZE_MAX;
    for (int dim = 0; dim < out->ndim && dim < RW_MAX_DIMS; dim++) {
        out->shape[dim] = buffer->shape[dim];
        if (out->contiguous)
            continue;
        if (buffer->shape[dim] > 1 && buffer->strides[dim] % buffer->itemsize)
            return invalid("the array's strides are not whole elements; use a copy of it");
        out->strides[dim] = buffer->strides[dim] / buffer->itemsize;
    }
    return 1;
}

static int read_tensor(PyObject *object, int flags, rw_dtype dtype, tensor *out)
{
    static PyObject *name;
    PyObject *fields = PyObject_CheckBuffer(object) ? NULL : py_attribute(object, "_fields", &name);
    out->on_gpu = fields && PyTuple_Size(fields) > 4;
    int read = fields ? read_raw(fields, out) : read_buffer(object, flags, dtype, out);
    Py_XDECREF(fields);
    if (!read)
        return 0;
    return out->ndim <= RW_MAX_DIMS || invalid("the array has more than 16 dimensions; reshape it");
}

static int read_parameters(PyObject *values, request *call)
{
    Py_ssize_t count = PyTuple_Size(values);
    for (Py_ssize_t i = 0; i < count && i < (call->kind == INTEGERS ? 2 : 4); i++) {
        if (call->kind == INTEGERS)
            call->integers[i] = PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(values, i));
        else
            call->reals[i] = PyFloat_AsDouble(PyTuple_GetItem(values, i));
        if (PyErr_Occurred())
            return 0;
    }
    return count >= 0;
}

static rw_status draw(const request *call, const tensor *in, const tensor *out)
{
    const double *x = call->reals;
    const rw_random_options *options = &call->options;
    rw_dtype dtype = call->dtype;
    switch (call->kind) {
    case BITS:
        return rw_random_bits(call->key, call->shard, dtype, out->data, out->bytes, options);
    case UNIFORM:
        return rw_random_uniform(call->key, call->shard, x[0], x[1], dtype, out->data, out->bytes, options);
    case NORMAL:
        return rw_random_normal(call->key, call->shard, x[0], x[1], dtype, out->data, out->bytes, options);
    case TRUNCATED:
        return rw_random_truncated_normal(call->key, call->shard, x[0], x[1], x[2], x[3], dtype, out->data,
                                          out->bytes, options);
    case BERNOULLI:
        return rw_random_bernoulli(call->key, call->shard, x[0], dtype, out->data, out->bytes, options);
    case INTEGERS:
        return rw_random_integers_inclusive(call->key, call->shard, call->integers[0], call->integers[1],
                                            dtype, out->data, out->bytes, options);
    default:
        return rw_random_dropout(call->key, call->shard, x[0], dtype, in->data, in->bytes, out->data,
                                 out->bytes, options);
    }
}

static PyObject *run(request *call, const tensor *in, const tensor *out)
{
    call->options.cuda = out->on_gpu ? &out->stream : NULL;
    call->options.strides = out->contiguous ? NULL : out->strides;
    call->options.input_strides = in->contiguous ? NULL : in->strides;
    rw_shard *whole = NULL;
    rw_status status = RW_OK;
    if (!call->shard && !(in->contiguous && out->contiguous && !call->options.row_ids)) {
        status = rw_shard_create_whole(out->shape, out->ndim, NULL, &whole);
        call->shard = whole;
    }
    if (status == RW_OK && !out->on_gpu && out->bytes < QUICK_ELEMENTS * rw_dtype_size(call->dtype))
        status = draw(call, in, out);
    else if (status == RW_OK)
        PY_WITHOUT_GIL(status, draw(call, in, out));
    rw_shard_destroy(whole);
    return py_none_or_raise(status);
}

/* On a GPU the ids are (address, count, dimensions). */
static int read_rows(PyObject *ids, bool on_gpu, Py_buffer *buffer, rw_random_options *options)
{
    if (ids == Py_None)
        return 1;
    if (PyTuple_Check(ids) != on_gpu)
        return invalid("only one of out and row_ids is on a GPU; give both as DeviceArray, or neither");
    if (on_gpu)
        return PyArg_ParseTuple(ids, "O&ni", py_to_address, &options->row_ids, &options->row_count,
                                &options->row_dims);
    if (PyObject_GetBuffer(ids, buffer, PyBUF_C_CONTIGUOUS) < 0)
        return 0;
    options->row_ids = buffer->buf;
    options->row_count = (size_t)buffer->len / sizeof(uint64_t);
    options->row_dims = buffer->ndim;
    return 1;
}

/* A key on a GPU is its address. */
static int read_key(PyObject *key, request *call)
{
    if (!PyLong_Check(key))
        return py_to_key(key, &call->key);
    return py_to_address(key, &call->options.device_key) &&
           (call->options.device_key || invalid("the key's address is 0; give device memory"));
}

static int check_sides(const request *call, const tensor *in, const tensor *out)
{
    if (in->on_gpu != out->on_gpu)
        return invalid("only one of x and out is on a GPU; give both as DeviceArray, or neither");
    return out->on_gpu || !call->options.device_key ||
           invalid("the key is on a GPU; give a DeviceArray as out");
}

static int read_request(PyObject *const *args, request *call)
{
    call->kind = (distribution)PyLong_AsLong(args[0]);
    if (!read_parameters(args[1], call) || !read_key(args[2], call) || !py_to_dtype(args[4], &call->dtype))
        return 0;
    if (args[3] != Py_None && !(call->shard = py_unwrap_handle(args[3], "rw_shard")))
        return 0;
    return py_to_int(args[8], &call->options.threads);
}

/* fill(kind, parameters, key, shard, dtype, input, output, row_ids, threads). The caller has matched the
 * arrays' shapes to the shard's. */
static PyObject *fill(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    if (count != 9)
        return PyErr_Format(PyExc_TypeError, "fill takes 9 arguments, not %zd", count);
    request call = {.options = RW_RANDOM_OPTIONS_INIT};
    tensor in, out;
    Py_buffer rows;
    in.buffer.obj = out.buffer.obj = rows.obj = NULL;
    PyObject *result = NULL;
    bool has_input = args[5] != Py_None;
    if (read_request(args, &call) && read_tensor(args[6], PyBUF_WRITABLE, call.dtype, &out) &&
        (!has_input || read_tensor(args[5], 0, call.dtype, &in)) &&
        check_sides(&call, has_input ? &in : &out, &out) &&
        read_rows(args[7], out.on_gpu, &rows, &call.options))
        result = run(&call, has_input ? &in : &out, &out);
    PyBuffer_Release(&in.buffer);
    PyBuffer_Release(&out.buffer);
    PyBuffer_Release(&rows);
    return result;
}

PyMethodDef py_random_methods[] = {
    {"fill", (PyCFunction)(void (*)(void))fill, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};
