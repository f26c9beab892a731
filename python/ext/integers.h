/* Integers and sequences of them. One that does not fit raises the library's own exception. */
#ifndef PY_INTEGERS_H
#define PY_INTEGERS_H

#include "binding.h"

#include <limits.h>

static inline int py_to_bounded(PyObject *object, int64_t min, int64_t max, int64_t *out)
{
    int overflow;
    *out = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (*out == -1 && PyErr_Occurred())
        return 0;
    if (!overflow && *out >= min && *out <= max)
        return 1;
    bool low = overflow < 0 || (!overflow && *out < min);
    py_fail(low ? RW_ERR_INVALID : RW_ERR_OVERFLOW, "%S is out of range; give a whole number of at %s %lld",
            object, low ? "least" : "most", (long long)(low ? min : max));
    return 0;
}

/* Converters for "O&". */
static inline int py_to_int64(PyObject *object, void *out)
{
    return py_to_bounded(object, INT64_MIN, INT64_MAX, out);
}

/* A uint64_t below 2^63: a position, or a number of samples or steps. */
static inline int py_to_position(PyObject *object, void *out)
{
    return py_to_bounded(object, 0, INT64_MAX, out);
}

static inline int py_to_int(PyObject *object, void *out)
{
    int64_t wide;
    if (!py_to_bounded(object, INT_MIN, INT_MAX, &wide))
        return 0;
    *(int *)out = (int)wide;
    return 1;
}

/* A const char *, borrowed from bytes. */
static inline int py_to_bytes(PyObject *object, void *out)
{
    return PyArg_Parse(object, "y", out);
}

/* Converts each item of a tuple, which must outlive any pointer taken from it. Gives an array for
 * PyMem_Free(), which has a zeroed item after the last, or NULL with an exception. */
static inline void *py_to_array(PyObject *tuple, size_t item_size, int (*convert)(PyObject *, void *),
                                int *count)
{
    *count = 0;
    if (!PyTuple_Check(tuple) || PyTuple_Size(tuple) > INT_MAX) {
        PyErr_Format(PyExc_TypeError, "expected a tuple, not %R", tuple);
        return NULL;
    }
    *count = (int)PyTuple_Size(tuple);
    char *items = PyMem_Calloc((size_t)*count + 1, item_size);
    if (!items)
        return PyErr_NoMemory();
    for (int i = 0; i < *count; i++) {
        if (!convert(PyTuple_GetItem(tuple, i), items + (size_t)i * item_size)) {
            PyMem_Free(items);
            return NULL;
        }
    }
    return items;
}

/* Converters for py_from_array(). */
static inline PyObject *py_from_int(const void *item)
{
    return PyLong_FromLong(*(const int *)item);
}

static inline PyObject *py_from_string(const void *item)
{
    return py_from_text(*(const char *const *)item);
}

static inline PyObject *py_from_int64(const void *item)
{
    return PyLong_FromLongLong(*(const int64_t *)item);
}

static inline PyObject *py_from_uint64(const void *item)
{
    return PyLong_FromUnsignedLongLong(*(const uint64_t *)item);
}

/* A tuple of what `convert` makes of each item. */
static inline PyObject *py_from_array(const void *items, size_t count, size_t item_size,
                                      PyObject *(*convert)(const void *))
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *item = convert((const char *)items + i * item_size);
        if (!item || PyTuple_SetItem(tuple, (Py_ssize_t)i, item) != 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

#endif
