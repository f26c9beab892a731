#include "mesh.h"

#include "run.h"

static int to_name(PyObject *object, void *out)
{
    if (PyUnicode_Check(object))
        return PyArg_Parse(object, "s", out);
    PyErr_Format(PyExc_TypeError, "the name of a mesh axis is a str, not %R", object);
    return 0;
}

static int to_axis(PyObject *pair, void *out)
{
    rw_mesh_axis *axis = out;
    return PyArg_ParseTuple(pair, "O&O&", to_name, &axis->name, py_to_int, &axis->size);
}

static PyObject *from_axis(const void *item)
{
    const rw_mesh_axis *axis = item;
    return Py_BuildValue("si", axis->name, axis->size);
}

static PyObject *from_placement(const void *item)
{
    const rw_placement *placement = item;
    return Py_BuildValue("iiL", (int)placement->kind, placement->dim, (long long)placement->split_factor);
}

/* Takes over `items`. */
static PyObject *ints_or_raise(rw_status status, int *items, int count)
{
    PyObject *result =
        status == RW_OK ? py_from_array(items, (size_t)count, sizeof *items, py_from_int) : py_raise(status);
    PyMem_Free(items);
    return result;
}

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *pairs, *ids, *result = NULL;
    if (!PyArg_ParseTuple(args, "OO", &pairs, &ids))
        return NULL;
    int axis_count = 0, rank_count = 0;
    rw_mesh_axis *axes = py_to_array(pairs, sizeof *axes, to_axis, &axis_count);
    int *ranks = axes && ids != Py_None ? py_to_array(ids, sizeof *ranks, py_to_int, &rank_count) : NULL;
    if (axes && (ranks || ids == Py_None)) {
        rw_mesh *mesh;
        rw_status status = ranks ? rw_mesh_create_with_ranks(axes, axis_count, ranks, rank_count, &mesh)
                                 : rw_mesh_create(axes, axis_count, &mesh);
        result = py_own_mesh(status, mesh);
    }
    PyMem_Free(axes);
    PyMem_Free(ranks);
    return result;
}

static PyObject *parse(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *text;
    if (!PyArg_ParseTuple(args, "s", &text))
        return NULL;
    rw_mesh *mesh;
    rw_status status = rw_mesh_parse(text, &mesh);
    return py_own_mesh(status, mesh);
}

static PyObject *megatron(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_megatron_options options = RW_MEGATRON_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&sO&", py_to_int, &options.tp, py_to_int, &options.cp, py_to_int,
                          &options.ep, py_to_int, &options.dp, py_to_int, &options.pp, &options.order,
                          py_to_int, &options.rank_offset))
        return NULL;
    rw_mesh *mesh;
    rw_status status = rw_mesh_create_megatron(&options, &mesh);
    return py_own_mesh(status, mesh);
}

static PyObject *submesh(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_mesh *mesh;
    PyObject *tuple;
    int rank, count;
    if (!PyArg_ParseTuple(args, "O&OO&", py_to_mesh, &mesh, &tuple, py_to_int, &rank))
        return NULL;
    const char **names = py_to_array(tuple, sizeof *names, to_name, &count);
    if (!names)
        return NULL;
    rw_mesh *part;
    rw_status status = rw_mesh_create_submesh(mesh, names, count, rank, &part);
    PyMem_Free(names);
    return py_own_mesh(status, part);
}

static PyObject *axes_of(const rw_mesh *mesh)
{
    return py_from_array(rw_mesh_axes(mesh), (size_t)rw_mesh_axis_count(mesh), sizeof(rw_mesh_axis),
                         from_axis);
}

static PyObject *list_axes(PyObject *Py_UNUSED(module), PyObject *object)
{
    const rw_mesh *mesh;
    return py_to_mesh(object, &mesh) ? axes_of(mesh) : NULL;
}

static PyObject *axes_of_run(PyObject *Py_UNUSED(module), PyObject *object)
{
    py_run *self;
    return py_to_open_run(object, &self) ? axes_of(rw_run_mesh(self->run)) : NULL;
}

static PyObject *index_of(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_mesh *mesh;
    int rank;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_mesh, &mesh, py_to_int, &rank))
        return NULL;
    return PyLong_FromLong(rw_mesh_index_of(mesh, rank));
}

static PyObject *coordinates(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_mesh *mesh;
    int rank;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_mesh, &mesh, py_to_int, &rank))
        return NULL;
    int *found = PyMem_Calloc((size_t)rw_mesh_axis_count(mesh), sizeof *found);
    if (!found)
        return PyErr_NoMemory();
    return ints_or_raise(rw_mesh_coordinates(mesh, rank, found), found, rw_mesh_axis_count(mesh));
}

static PyObject *rank_of(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_mesh *mesh;
    PyObject *tuple;
    int count, rank;
    if (!PyArg_ParseTuple(args, "O&O", py_to_mesh, &mesh, &tuple))
        return NULL;
    int *point = py_to_array(tuple, sizeof *point, py_to_int, &count);
    if (!point)
        return NULL;
    rw_status status = rw_mesh_rank_of(mesh, point, count, &rank);
    PyMem_Free(point);
    return status == RW_OK ? PyLong_FromLong(rank) : py_raise(status);
}

static PyObject *check_world(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_mesh *mesh;
    int world_size;
    if (!PyArg_ParseTuple(args, "O&O&", py_to_mesh, &mesh, py_to_int, &world_size))
        return NULL;
    return py_none_or_raise(rw_mesh_check_world(mesh, world_size));
}

/* The group through `*rank`, or every group for NULL, with the size of one. */
static PyObject *list_groups(const rw_mesh *mesh, const char *const *names, int count, const int *rank)
{
    int size;
    rw_status status = rw_mesh_group_size(mesh, names, count, &size);
    if (status != RW_OK)
        return py_raise(status);
    int capacity = rank ? size : rw_mesh_size(mesh);
    int *ranks = PyMem_Calloc((size_t)capacity, sizeof *ranks);
    if (!ranks)
        return PyErr_NoMemory();
    status = rank ? rw_mesh_group(mesh, names, count, *rank, ranks, capacity)
                  : rw_mesh_groups(mesh, names, count, ranks, capacity);
    return Py_BuildValue("Ni", ints_or_raise(status, ranks, capacity), size);
}

static PyObject *groups(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_mesh *mesh;
    PyObject *tuple;
    int rank = 0, count;
    if (!PyArg_ParseTuple(args, "O&O|O&", py_to_mesh, &mesh, &tuple, py_to_int, &rank))
        return NULL;
    const char **names = py_to_array(tuple, sizeof *names, to_name, &count);
    if (!names)
        return NULL;
    PyObject *result = list_groups(mesh, names, count, PyTuple_Size(args) > 2 ? &rank : NULL);
    PyMem_Free(names);
    return result;
}

static PyObject *from_dims_mapping(PyObject *Py_UNUSED(module), PyObject *args)
{
    const rw_mesh *mesh;
    PyObject *tuple;
    int ndim;
    if (!PyArg_ParseTuple(args, "O&O", py_to_mesh, &mesh, &tuple))
        return NULL;
    int *mapping = py_to_array(tuple, sizeof *mapping, py_to_int, &ndim);
    if (!mapping)
        return NULL;
    size_t count = (size_t)rw_mesh_axis_count(mesh);
    rw_placement *placements = PyMem_Calloc(count, sizeof *placements);
    rw_status status = placements ? rw_placements_from_dims_mapping(mesh, mapping, ndim, placements)
                                  : rw_set_error(RW_ERR_NOMEM, "cannot allocate the placements");
    PyObject *result = placements && status == RW_OK
                           ? py_from_array(placements, count, sizeof *placements, from_placement)
                           : py_raise(status);
    PyMem_Free(mapping);
    PyMem_Free(placements);
    return result;
}

PyMethodDef py_mesh_methods[] = {
    {"create", create, METH_VARARGS, NULL},
    {"parse", parse, METH_VARARGS, NULL},
    {"megatron", megatron, METH_VARARGS, NULL},
    {"submesh", submesh, METH_VARARGS, NULL},
    {"axes", list_axes, METH_O, NULL},
    {"axes_of_run", axes_of_run, METH_O, NULL},
    {"index_of", index_of, METH_VARARGS, NULL},
    {"coordinates", coordinates, METH_VARARGS, NULL},
    {"rank_of", rank_of, METH_VARARGS, NULL},
    {"check_world", check_world, METH_VARARGS, NULL},
    {"groups", groups, METH_VARARGS, NULL},
    {"from_dims_mapping", from_dims_mapping, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
