/* The meshes, shards and placements of rankwise.mesh as arguments. */
#ifndef PY_MESH_H
#define PY_MESH_H

#include "integers.h"

#include <rankwise/mesh.h>

PY_HANDLE(mesh)
PY_HANDLE(shard)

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
