/* Meshes, placements and shards as arguments. A rankwise.mesh.Mesh or TensorShard holds its capsule as
 * `_handle`, and rankwise.mesh._encode() turns placements into a tuple for py_to_placement(). */
#ifndef PY_MESH_H
#define PY_MESH_H

#include "integers.h"

#include <rankwise/mesh.h>

/* Converters for "O&". */
static inline int py_to_mesh(PyObject *capsule, void *out)
{
    *(const rw_mesh **)out = py_unwrap_handle(capsule, "rw_mesh");
    return *(const rw_mesh **)out != NULL;
}

static inline int py_to_placement(PyObject *fields, void *out)
{
    rw_placement *placement = out;
    if (!PyTuple_Check(fields)) {
        PyErr_SetString(PyExc_TypeError, "placements are objects, not classes; write Replicate(), say");
        return 0;
    }
    int kind;
    if (!PyArg_ParseTuple(fields, "iO&O&", &kind, py_to_int, &placement->dim, py_to_int64,
                          &placement->split_factor))
        return 0;
    placement->kind = (rw_placement_kind)kind;
    return 1;
}

#endif
