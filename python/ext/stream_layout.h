/* A mesh, a rank and a layout as one argument: the tuple that rankwise.key._locate() makes. */
#ifndef PY_STREAM_LAYOUT_H
#define PY_STREAM_LAYOUT_H

#include "mesh.h"

#include <rankwise/random.h>

typedef struct py_location {
    const rw_mesh *mesh;
    int rank;
    rw_stream_layout layout;
} py_location;

/* Leaves `*items` NULL for None. */
static inline int py_read_form(PyObject *tuple, int (*convert)(PyObject *, void *), size_t size, void **items,
                               int *count)
{
    if (tuple == Py_None)
        return 1;
    *count = (int)PyTuple_Size(tuple);
    if (*count < 0)
        return 0;
    *items = PyMem_Calloc((size_t)*count, size);
    if (!*items) {
        PyErr_NoMemory();
        return 0;
    }
    for (int i = 0; i < *count; i++)
        if (!convert(PyTuple_GetItem(tuple, i), (char *)*items + (size_t)i * size))
            return 0;
    return 1;
}

static inline void py_release_location(py_location *location)
{
    PyMem_Free((void *)location->layout.placements);
    PyMem_Free((void *)location->layout.dims_mapping);
}

/* Converter for "O&", as the last argument. On success, release the result. */
static inline int py_to_location(PyObject *fields, void *out)
{
    py_location *location = out;
    *location = (py_location){0};
    PyObject *placements, *dims_mapping;
    void *first = NULL, *second = NULL;
    int read = PyArg_ParseTuple(fields, "O&O&OO", py_to_mesh, &location->mesh, py_to_int, &location->rank,
                                &placements, &dims_mapping) &&
               py_read_form(placements, py_to_placement, sizeof(rw_placement), &first,
                            &location->layout.placement_count) &&
               py_read_form(dims_mapping, py_to_int, sizeof(int), &second, &location->layout.ndim);
    location->layout.placements = first;
    location->layout.dims_mapping = second;
    if (!read)
        py_release_location(location);
    return read;
}

#endif
