#include "integers.h"

#include <rankwise/signals.h>

static PyObject *parse(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *name;
    int number;
    if (!PyArg_ParseTuple(args, "s", &name))
        return NULL;
    rw_status status = rw_signal_parse(name, &number);
    return status == RW_OK ? PyLong_FromLong(number) : py_raise(status);
}

PY_HANDLE(signals)

static PyObject *create(PyObject *Py_UNUSED(module), PyObject *tuple)
{
    int count;
    int *numbers = py_to_array(tuple, sizeof *numbers, py_to_int, &count);
    if (!numbers)
        return NULL;
    rw_signals *signals;
    rw_status status = rw_signals_create(numbers, (size_t)count, &signals);
    PyMem_Free(numbers);
    return py_own_signals(status, signals);
}

static PyObject *received(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const rw_signals *signals;
    return py_to_signals(capsule, &signals) ? PyLong_FromLong(rw_signals_received(signals)) : NULL;
}

PyMethodDef py_signals_methods[] = {
    {"parse", parse, METH_VARARGS, NULL},
    {"create", create, METH_O, NULL},
    {"received", received, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
