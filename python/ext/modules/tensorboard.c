#include "comm.h"
#include "integers.h"
#include "services.h"

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_tensorboard_options options = RW_TENSORBOARD_OPTIONS_INIT;
    const char *directory;
    if (!PyArg_ParseTuple(args, "yO&O&O&O&", &directory, py_to_int, &options.writer_rank, py_to_int,
                          &options.queue_size, py_to_int64, &options.flush_interval_ms, py_to_optional_comm,
                          &options.comm))
        return NULL;
    rw_tensorboard *board;
    rw_status status = rw_tensorboard_create(directory, &options, &board);
    return py_own_service(PY_TENSORBOARD, status, board);
}

static PyObject *path(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const py_service *service = py_unwrap_service(PY_TENSORBOARD, capsule);
    return service ? py_from_text(rw_tensorboard_path(service->handle)) : NULL;
}

/* Here and below the handle is unwrapped last, because converting an argument can run Python code. */
static PyObject *scalar(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    const char *tag;
    double value, wall_time_s;
    uint64_t step;
    if (!PyArg_ParseTuple(args, "OsdO&d", &capsule, &tag, &value, py_to_position, &step, &wall_time_s))
        return NULL;
    py_service *service = py_unwrap_service(PY_TENSORBOARD, capsule);
    if (!service)
        return NULL;
    rw_tensorboard *board = service->handle;
    rw_status status;
    /* Giving up the GIL can cost milliseconds, so it is kept unless the call must wait. */
    if (rw_tensorboard_is_full(board))
        PY_SERVICE_WITHOUT_GIL(service, status,
                               rw_tensorboard_scalar_at(board, tag, value, step, wall_time_s));
    else
        status = rw_tensorboard_scalar_at(board, tag, value, step, wall_time_s);
    return py_none_or_raise(status);
}

static PyObject *histogram(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    const char *tag;
    rw_dtype dtype;
    int bins;
    uint64_t step;
    Py_buffer values;
    if (!PyArg_ParseTuple(args, "OsO&O&O&y*", &capsule, &tag, py_to_dtype, &dtype, py_to_int, &bins,
                          py_to_position, &step, &values))
        return NULL;
    py_service *service = py_unwrap_service(PY_TENSORBOARD, capsule);
    rw_status status = RW_ERR_STATE;
    if (service) {
        rw_tensorboard *board = service->handle;
        size_t count = (size_t)values.len / rw_dtype_size(dtype);
        PY_SERVICE_WITHOUT_GIL(service, status,
                               rw_tensorboard_histogram(board, tag, dtype, values.buf, count, bins, step));
    }
    PyBuffer_Release(&values);
    return py_none_or_raise(status);
}

static PyObject *text(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    const char *tag, *markdown;
    uint64_t step;
    if (!PyArg_ParseTuple(args, "OssO&", &capsule, &tag, &markdown, py_to_position, &step))
        return NULL;
    py_service *service = py_unwrap_service(PY_TENSORBOARD, capsule);
    if (!service)
        return NULL;
    rw_tensorboard *board = service->handle;
    rw_status status;
    PY_SERVICE_WITHOUT_GIL(service, status, rw_tensorboard_text(board, tag, markdown, step));
    return py_none_or_raise(status);
}

static PyObject *rewind_board(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    uint64_t step;
    if (!PyArg_ParseTuple(args, "OO&", &capsule, py_to_position, &step))
        return NULL;
    py_service *service = py_unwrap_service(PY_TENSORBOARD, capsule);
    if (!service)
        return NULL;
    rw_tensorboard *board = service->handle;
    rw_status status;
    PY_SERVICE_WITHOUT_GIL(service, status, rw_tensorboard_rewind(board, step));
    return py_none_or_raise(status);
}

static PyObject *wait_for(PyObject *capsule, rw_status (*call)(rw_tensorboard *))
{
    py_service *service = py_unwrap_service(PY_TENSORBOARD, capsule);
    if (!service)
        return NULL;
    rw_tensorboard *board = service->handle;
    rw_status status;
    PY_SERVICE_WITHOUT_GIL(service, status, call(board));
    return py_none_or_raise(status);
}

static PyObject *flush(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return wait_for(capsule, rw_tensorboard_flush);
}

static PyObject *sync_board(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    return wait_for(capsule, rw_tensorboard_sync);
}

static rw_status close_and_succeed(rw_tensorboard *board)
{
    rw_tensorboard_close(board);
    return RW_OK;
}

/* A run closes its own writer, so that one is only flushed. */
static PyObject *close_board(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const py_service *service = py_unwrap_handle(capsule, "rw_tensorboard");
    if (!service)
        return NULL;
    if (!service->handle)
        Py_RETURN_NONE;
    return wait_for(capsule, service->is_lent ? rw_tensorboard_flush : close_and_succeed);
}

static PyObject *statistics(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const py_service *service = py_unwrap_service(PY_TENSORBOARD, capsule);
    if (!service)
        return NULL;
    rw_tensorboard_stats stats = rw_tensorboard_statistics(service->handle);
    return Py_BuildValue("KK", (unsigned long long)stats.written, (unsigned long long)stats.dropped);
}

PyMethodDef py_tensorboard_methods[] = {
    {"create", create, METH_VARARGS, NULL},
    {"path", path, METH_O, NULL},
    {"scalar", scalar, METH_VARARGS, NULL},
    {"histogram", histogram, METH_VARARGS, NULL},
    {"text", text, METH_VARARGS, NULL},
    {"rewind", rewind_board, METH_VARARGS, NULL},
    {"flush", flush, METH_O, NULL},
    {"sync", sync_board, METH_O, NULL},
    {"close", close_board, METH_O, NULL},
    {"statistics", statistics, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
