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
    rw_stream_layout *layout = &location->layout;
    int read = PyArg_ParseTuple(fields, "O&O&OO", py_to_mesh, &location->mesh, py_to_int, &location->rank,
                                &placements, &dims_mapping);
    if (read && placements != Py_None)
        layout->placements =
            py_to_array(placements, sizeof(rw_placement), py_to_placement, &layout->placement_count);
    if (read && !PyErr_Occurred() && dims_mapping != Py_None)
        layout->dims_mapping = py_to_array(dims_mapping, sizeof(int), py_to_int, &layout->ndim);
    read = !PyErr_Occurred();
    if (!read)
        py_release_location(location);
    return read;
}

#endif
