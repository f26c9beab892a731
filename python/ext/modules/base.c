#include "binding.h"

static PyObject *version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    return py_from_text(rw_version());
}

static PyObject *kernel(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    const char *name;
    rw_status status = rw_kernel_current(&name);
    return status == RW_OK ? py_from_text(name) : py_raise(status);
}

static PyObject *select_kernel(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    return PyArg_ParseTuple(args, "z", &name) ? py_none_or_raise(rw_kernel_select(name)) : NULL;
}

static PyObject *cpu_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    return PyLong_FromLong(rw_cpu_count());
}

static PyObject *cpu_quota(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    return PyFloat_FromDouble(rw_cpu_quota());
}

static PyObject *printable(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *text;
    if (!PyArg_ParseTuple(args, "y", &text))
        return NULL;
    size_t capacity = rw_printable(text, NULL, 0) + 1;
    char *shown = PyMem_Malloc(capacity);
    if (!shown)
        return PyErr_NoMemory();
    rw_printable(text, shown, capacity);
    PyObject *result = py_from_text(shown);
    PyMem_Free(shown);
    return result;
}

/* The library may log from a thread of its own, and while an exception is on its way up. */
static void call_sink(void *sink, rw_log_level level, const char *message)
{
    if (!Py_IsInitialized())
        return;
    py_callback callback = py_enter();
    PyObject *result = PyObject_CallFunction(sink, "iN", (int)level, py_from_text(message));
    if (!result)
        PyErr_WriteUnraisable(sink);
    Py_XDECREF(result);
    py_leave(callback, NULL);
}

static PyObject *set_log_sink(PyObject *Py_UNUSED(module), PyObject *sink)
{
    /* Never released: a library thread could still be calling it. */
    Py_INCREF(sink);
    rw_log_set_sink(RW_LOG_WARNING, call_sink, sink);
    Py_RETURN_NONE;
}

PyMethodDef py_base_methods[] = {
    {"version", version, METH_NOARGS, NULL},
    {"kernel", kernel, METH_NOARGS, NULL},
    {"select_kernel", select_kernel, METH_VARARGS, NULL},
    {"cpu_count", cpu_count, METH_NOARGS, NULL},
    {"cpu_quota", cpu_quota, METH_NOARGS, NULL},
    {"printable", printable, METH_VARARGS, NULL},
    {"set_log_sink", set_log_sink, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
