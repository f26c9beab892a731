#include "binding.h"
#include "integers.h"

#include <rankwise/diff.h>
#include <rankwise/job.h>

static PyObject *diff_runs(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *one, *other;
    if (!PyArg_ParseTuple(args, "yy", &one, &other))
        return NULL;
    rw_diff *diff;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_diff_runs(one, other, &diff));
    PyObject *result =
        status == RW_OK ? Py_BuildValue("Ns", py_from_text(diff->page), diff->json) : py_raise(status);
    rw_diff_destroy(diff);
    return result;
}

static PyObject *rewind_trace(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *directory;
    uint64_t step;
    if (!PyArg_ParseTuple(args, "yO&", &directory, py_to_uint64, &step))
        return NULL;
    bool is_empty = false;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_trace_rewind(directory, step, &is_empty));
    return status == RW_OK ? PyBool_FromLong(is_empty) : py_raise(status);
}

static PyObject *append_trace(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *directory, *json;
    int durably;
    if (!PyArg_ParseTuple(args, "ysp", &directory, &json, &durably))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_trace_append(directory, json, durably));
    return py_none_or_raise(status);
}

static PyObject *read_status(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *run_dir;
    if (!PyArg_ParseTuple(args, "y", &run_dir))
        return NULL;
    rw_job_status *found;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_job_status_read(run_dir, &found));
    PyObject *result =
        status == RW_OK ? Py_BuildValue("Ns", py_from_text(found->page), found->json) : py_raise(status);
    rw_job_status_destroy(found);
    return result;
}

static PyObject *read_samples(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *run_dir;
    uint64_t step;
    PyObject *given;
    if (!PyArg_ParseTuple(args, "yO&O", &run_dir, py_to_position, &step, &given))
        return NULL;
    const rw_tokenizer *tokenizer = NULL;
    if (given != Py_None && !(tokenizer = py_unwrap_handle(given, "rw_tokenizer")))
        return NULL;
    rw_job_samples *found;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_job_samples_read(run_dir, step, tokenizer, &found));
    PyObject *result =
        status == RW_OK ? Py_BuildValue("Ns", py_from_text(found->page), found->json) : py_raise(status);
    rw_job_samples_destroy(found);
    return result;
}

static PyObject *request_stop(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *run_dir;
    if (!PyArg_ParseTuple(args, "y", &run_dir))
        return NULL;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_job_request_stop(run_dir));
    return py_none_or_raise(status);
}

PyMethodDef py_job_methods[] = {
    {"diff_runs", diff_runs, METH_VARARGS, NULL},
    {"rewind_trace", rewind_trace, METH_VARARGS, NULL},
    {"append_trace", append_trace, METH_VARARGS, NULL},
    {"read_status", read_status, METH_VARARGS, NULL},
    {"read_samples", read_samples, METH_VARARGS, NULL},
    {"request_stop", request_stop, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
