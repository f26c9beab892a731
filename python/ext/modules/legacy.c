#include "stream_layout.h"

#include <rankwise/legacy.h>

static PyObject *vggt_worker_seed(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_legacy_worker worker;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&O&O&", py_to_int64, &worker.seed, py_to_int64, &worker.epoch,
                          py_to_int, &worker.world_size, py_to_int, &worker.rank, py_to_int, &worker.env_rank,
                          py_to_int, &worker.num_workers, py_to_int, &worker.worker_id))
        return NULL;
    uint32_t seed;
    rw_status status = rw_legacy_vggt_worker_seed(&worker, &seed);
    return status == RW_OK ? PyLong_FromUnsignedLong(seed) : py_raise(status);
}

static PyObject *paddle_seed(PyObject *Py_UNUSED(module), PyObject *args)
{
    int64_t base_seed, seed;
    const char *label;
    int mesh_id;
    py_location at;
    if (!PyArg_ParseTuple(args, "O&sO&O&", py_to_int64, &base_seed, &label, py_to_int, &mesh_id,
                          py_to_location, &at))
        return NULL;
    char *name;
    rw_status status =
        rw_legacy_paddle_seed(base_seed, label, mesh_id, at.mesh, at.rank, &at.layout, &seed, &name);
    py_release_location(&at);
    PyObject *result = status == RW_OK ? Py_BuildValue("sL", name, (long long)seed) : py_raise(status);
    rw_free(name);
    return result;
}

PyMethodDef py_legacy_methods[] = {
    {"vggt_worker_seed", vggt_worker_seed, METH_VARARGS, NULL},
    {"paddle_seed", paddle_seed, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
