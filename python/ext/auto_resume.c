/* Auto-resume, filled by a Python function. It takes the name of a hook, and returns (status, message,
 * value). */
#include "run.h"

static rw_status call_hook(PyObject *function, const char *name, bool *answer)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *type, *raised, *traceback;
    PyErr_Fetch(&type, &raised, &traceback);
    PyObject *result = PyObject_CallFunction(function, "s", name), *value;
    rw_status status = py_run_outcome(result, &value);
    if (answer)
        *answer = status == RW_OK && value == Py_True;
    Py_XDECREF(result);
    PyErr_Restore(type, raised, traceback);
    PyGILState_Release(gil);
    return status;
}

static rw_status init(void *function)
{
    return call_hook(function, "init", NULL);
}

static rw_status termination_requested(void *function, bool *requested)
{
    return call_hook(function, "termination_requested", requested);
}

static rw_status request_resume(void *function)
{
    return call_hook(function, "request_resume", NULL);
}

rw_auto_resume py_auto_resume(PyObject *function)
{
    return (rw_auto_resume){sizeof(rw_auto_resume), function, init, termination_requested, request_resume};
}
