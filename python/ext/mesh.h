/* The meshes, shards and placements of rankwise.mesh as arguments. */
#ifndef PY_MESH_H
#define PY_MESH_H

#include "integers.h"

#include <rankwise/mesh.h>

/* Converters for "O&". */
static inline int py_to_mesh(PyObject *object, void *out)
{
    return (*(const rw_mesh **)out = py_unwrap_handle(object, "rw_mesh")) != NULL;
}

static inline int py_to_shard(PyObject *object, void *out)
{
    return (*(const rw_shard **)out = py_unwrap_handle(object, "rw_shard")) != NULL;
}

static inline int py_to_placement(PyObject *object, void *out)
{
    static PyObject *name;
    rw_placement *placement = out;
    PyObject *fields = py_attribute(object, "_fields", &name);
    int kind = 0;
    int parsed = fields && PyArg_ParseTuple(fields, "iO&O&", &kind, py_to_int, &placement->dim, py_to_int64,
                                            &placement->split_factor);
    if (!fields)
        PyErr_Format(PyExc_TypeError, "%R is no kind of placement; write Replicate(), say", object);
    Py_XDECREF(fields);
    placement->kind = (rw_placement_kind)kind;
    return parsed;
}

#endif
