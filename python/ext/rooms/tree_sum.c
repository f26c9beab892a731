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

/* A tree sum, and the buffer that it is working in. */
typedef struct summer {
    rw_tree_sum *sum;
    size_t bytes;
    Py_buffer result;
} summer;

static void destroy_summer(void *handle)
{
    summer *self = handle;
    rw_tree_sum_destroy(self->sum);
    PyBuffer_Release(&self->result);
    PyMem_Free(self);
}

static int to_summer(PyObject *capsule, void *out)
{
    return (*(summer **)out = py_unwrap_handle(capsule, "rw_tree_sum")) != NULL;
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_comm *comm;
    rw_dtype dtype;
    uint64_t elements;
    if (!PyArg_ParseTuple(args, "O&O&O&", py_to_comm, &comm, py_to_dtype, &dtype, py_to_position, &elements))
        return NULL;
    summer *self = PyMem_Calloc(1, sizeof *self);
    if (!self)
        return PyErr_NoMemory();
    rw_status status = rw_tree_sum_create(comm, dtype, elements, &self->sum);
    self->bytes = elements * rw_dtype_size(dtype);
    if (status == RW_OK)
        return py_wrap_handle(self, "rw_tree_sum", destroy_summer);
    PyMem_Free(self);
    return py_raise(status);
}

static PyObject *begin(PyObject *Py_UNUSED(module), PyObject *args)
{
    summer *self;
    rw_leaf_range leaves;
    Py_buffer result;
    if (!PyArg_ParseTuple(args, "O&O&O&O&w*", to_summer, &self, py_to_int64, &leaves.total, py_to_int64,
                          &leaves.first, py_to_int64, &leaves.count, &result))
        return NULL;
    PyBuffer_Release(&self->result);
    self->result = result;
    void *memory = (size_t)result.len == self->bytes ? result.buf : NULL;
    return py_none_or_raise(rw_tree_sum_begin(self->sum, leaves, memory));
}

/* Each piece is (offset, dtype, buffer). */
static PyObject *add(PyObject *Py_UNUSED(module), PyObject *args)
{
    summer *self;
    PyObject *list;
    if (!PyArg_ParseTuple(args, "O&O!", to_summer, &self, &PyList_Type, &list))
        return NULL;
    size_t count = (size_t)PyList_Size(list), taken = 0;
    rw_leaf_piece *pieces = PyMem_Calloc(count + 1, sizeof *pieces);
    Py_buffer *views = PyMem_Calloc(count + 1, sizeof *views);
    PyObject *result = pieces && views ? NULL : PyErr_NoMemory();
    for (; pieces && views && taken < count; taken++) {
        rw_leaf_piece *piece = &pieces[taken];
        if (!PyArg_ParseTuple(PyList_GetItem(list, (Py_ssize_t)taken), "O&O&y*", py_to_position,
                              &piece->offset, py_to_dtype, &piece->dtype, &views[taken]))
            break;
        piece->data = views[taken].buf;
        piece->elements = (size_t)views[taken].len / rw_dtype_size(piece->dtype);
    }
    if (!PyErr_Occurred()) {
        rw_status status;
        PY_WITHOUT_GIL(status, rw_tree_sum_add_pieces(self->sum, pieces, count));
        result = py_none_or_raise(status);
    }
    while (taken > 0)
        PyBuffer_Release(&views[--taken]);
    PyMem_Free(pieces);
    PyMem_Free(views);
    return result;
}

static PyObject *finish(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    summer *self;
    if (!to_summer(capsule, &self))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_tree_sum_finish(self->sum));
    PyBuffer_Release(&self->result);
    return py_none_or_raise(status);
}

PyMethodDef py_tree_sum_methods[] = {
    {"plan", plan, METH_O, NULL},         {"create", create, METH_VARARGS, NULL},
    {"begin", begin, METH_VARARGS, NULL}, {"add", add, METH_VARARGS, NULL},
    {"finish", finish, METH_O, NULL},     {NULL, NULL, 0, NULL},
};
