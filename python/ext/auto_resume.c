/* Auto-resume, filled by a Python function that takes the name of a hook. */
#include "run.h"

static rw_status call_hook(PyObject *function, const char *name, bool *answer)
{
    py_callback callback = py_enter();
    PyObject *result = PyObject_CallFunction(function, "s", name);
    if (answer)
        *answer = result == Py_True;
    Py_XDECREF(result);
    return py_leave(callback, NULL);
}

static rw_status init(void *function)
{
    return call_hook(function, "init", NULL);
}

static rw_status termination_requested(void *function, bool *requested)
{
    py_callback outer = py_enter();
    rw_status status = call_hook(function, "termination_requested", requested);
    PyErr_Clear(); /* The library logs it and goes on, so it must not pass for a later failure. */
    py_leave(outer, NULL);
    return status;
}

static rw_status request_resume(void *function)
{
    return call_hook(function, "request_resume", NULL);
}

rw_auto_resume py_auto_resume(PyObject *function)
{
    return (rw_auto_resume){sizeof(rw_auto_resume), function, init, termination_requested, request_resume};
}
