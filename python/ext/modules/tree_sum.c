#include "comm.h"
#include "integers.h"

#include <rankwise/tree_sum.h>

static PyObject *from_subtree(const void *item)
{
    const rw_subtree *subtree = item;
    return Py_BuildValue("LLii", (long long)subtree->first, (long long)subtree->count, subtree->rank,
                         subtree->additions);
}

static PyObject *plan(PyObject *Py_UNUSED(module), PyObject *counts)
{
    int ranks;
    int64_t *leaves = py_to_array(counts, sizeof *leaves, py_to_int64, &ranks);
    if (!leaves)
        return NULL;
    rw_tree_plan *made;
    rw_status status = rw_tree_plan_create(leaves, ranks, &made);
    PyMem_Free(leaves);
    if (status != RW_OK)
        return py_raise(status);
    PyObject *subtrees = py_from_array(made->subtrees, made->subtree_count, sizeof(rw_subtree), from_subtree);
    PyObject *result = Py_BuildValue("Nid", subtrees, made->most_subtrees, made->traffic);
    rw_free(made);
    return result;
}

/* Memory crosses as addresses, since a device's is no buffer. The caller keeps it alive. */
static int to_address(PyObject *object, void *out)
{
    *(void **)out = PyLong_AsVoidPtr(object);
    return !PyErr_Occurred();
}

/* A tree sum, and the Python object whose methods are its device, if it has one. */
typedef struct summer {
    rw_tree_sum *sum;
    PyObject *device;
} summer;

static void *call_allocate(void *device, size_t bytes, size_t Py_UNUSED(alignment))
{
    py_callback callback = py_enter();
    PyObject *address = PyObject_CallMethod(device, "allocate", "n", (Py_ssize_t)bytes);
    void *memory = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    py_leave(callback, NULL);
    return memory;
}

static void call_release(void *device, void *memory, size_t Py_UNUSED(bytes))
{
    py_callback callback = py_enter();
    Py_XDECREF(PyObject_CallMethod(device, "release", "N", PyLong_FromVoidPtr(memory)));
    PyErr_Clear(); /* Only a device that is being collected together with its sum can fail here. */
    py_leave(callback, NULL);
}

static PyObject *from_piece(const void *item)
{
    const rw_leaf_piece *piece = item;
    return Py_BuildValue("nNn", (Py_ssize_t)piece->offset, PyLong_FromVoidPtr((void *)piece->data),
                         (Py_ssize_t)piece->elements);
}

static rw_status call_add(void *device, void *out, const void *left, const rw_leaf_piece *pieces,
                          size_t piece_count, size_t elements)
{
    py_callback callback = py_enter();
    Py_XDECREF(PyObject_CallMethod(
        device, "add", "NNNn", PyLong_FromVoidPtr(out), PyLong_FromVoidPtr((void *)left),
        py_from_array(pieces, piece_count, sizeof *pieces, from_piece), (Py_ssize_t)elements));
    return py_leave(callback, NULL);
}

static PyObject *from_message(const void *item)
{
    const rw_message *message = item;
    return Py_BuildValue("iNn", message->peer, PyLong_FromVoidPtr(message->data), (Py_ssize_t)message->bytes);
}

static rw_status call_exchange(void *device, const rw_message *sends, size_t send_count,
                               const rw_message *receives, size_t receive_count)
{
    py_callback callback = py_enter();
    Py_XDECREF(PyObject_CallMethod(device, "exchange", "NN",
                                   py_from_array(sends, send_count, sizeof *sends, from_message),
                                   py_from_array(receives, receive_count, sizeof *receives, from_message)));
    return py_leave(callback, NULL);
}

static void destroy_summer(void *handle)
{
    summer *self = handle;
    rw_tree_sum_destroy(self->sum);
    Py_XDECREF(self->device);
    PyMem_Free(self);
}

static int to_sum(PyObject *capsule, void *out)
{
    summer *self = py_unwrap_handle(capsule, "rw_tree_sum");
    *(rw_tree_sum **)out = self ? self->sum : NULL;
    return self != NULL;
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_comm *comm;
    rw_tree_sum_options options = RW_TREE_SUM_OPTIONS_INIT;
    int is_serial, round_robin, scatters, repeatable, frees_buffers, is_unchecked;
    PyObject *object;
    if (!PyArg_ParseTuple(args, "O&O&O&ppppppO", py_to_comm, &comm, py_to_dtype, &options.dtype,
                          py_to_position, &options.elements, &is_serial, &round_robin, &scatters, &repeatable,
                          &frees_buffers, &is_unchecked, &object))
        return NULL;
    rw_sum_device device = {sizeof device, {object, call_allocate, call_release}, call_add, call_exchange};
    options.order = is_serial ? RW_SUM_SERIAL : RW_SUM_TREE;
    options.round_robin = round_robin;
    options.scatters = scatters;
    options.repeatable = repeatable;
    options.frees_buffers = frees_buffers;
    options.is_unchecked = is_unchecked;
    options.device = object == Py_None ? NULL : &device;
    summer *self = PyMem_Calloc(1, sizeof *self);
    if (!self)
        return PyErr_NoMemory();
    self->device = Py_NewRef(object);
    rw_status status = rw_tree_sum_create_with(comm, &options, &self->sum);
    if (status == RW_OK)
        return py_wrap_handle(self, "rw_tree_sum", destroy_summer);
    destroy_summer(self);
    return py_raise(status);
}

static PyObject *begin(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_tree_sum *sum;
    rw_leaf_range leaves;
    void *result;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&", to_sum, &sum, py_to_int64, &leaves.total, py_to_int64,
                          &leaves.first, py_to_int64, &leaves.count, to_address, &result))
        return NULL;
    return py_none_or_raise(rw_tree_sum_begin(sum, leaves, result));
}

/* From (offset, dtype, address, bytes). */
static int to_piece(PyObject *tuple, void *out)
{
    rw_leaf_piece *piece = out;
    if (!PyArg_ParseTuple(tuple, "O&O&O&O&", py_to_position, &piece->offset, py_to_dtype, &piece->dtype,
                          to_address, &piece->data, py_to_position, &piece->elements))
        return 0;
    piece->elements /= rw_dtype_size(piece->dtype);
    return 1;
}

static PyObject *with_pieces(PyObject *args, rw_status (*call)(rw_tree_sum *, const rw_leaf_piece *, size_t))
{
    rw_tree_sum *sum;
    PyObject *tuple;
    int count;
    if (!PyArg_ParseTuple(args, "O&O", to_sum, &sum, &tuple))
        return NULL;
    rw_leaf_piece *pieces = py_to_array(tuple, sizeof *pieces, to_piece, &count);
    if (!pieces)
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, call(sum, pieces, (size_t)count));
    PyMem_Free(pieces);
    return py_none_or_raise(status);
}

static PyObject *add(PyObject *Py_UNUSED(module), PyObject *args)
{
    return with_pieces(args, rw_tree_sum_add_pieces);
}

static PyObject *finish_with(PyObject *Py_UNUSED(module), PyObject *args)
{
    return with_pieces(args, rw_tree_sum_finish_with);
}

static PyObject *finish(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    rw_tree_sum *sum;
    if (!to_sum(capsule, &sum))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_tree_sum_finish(sum));
    return py_none_or_raise(status);
}

static PyObject *gather(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_tree_sum *sum;
    void *slice, *whole;
    if (!PyArg_ParseTuple(args, "O&O&O&", to_sum, &sum, to_address, &slice, to_address, &whole))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_tree_sum_gather(sum, slice, whole));
    return py_none_or_raise(status);
}

PyMethodDef py_tree_sum_methods[] = {
    {"plan", plan, METH_O, NULL},
    {"create", create, METH_VARARGS, NULL},
    {"begin", begin, METH_VARARGS, NULL},
    {"add", add, METH_VARARGS, NULL},
    {"finish_with", finish_with, METH_VARARGS, NULL},
    {"finish", finish, METH_O, NULL},
    {"gather", gather, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
