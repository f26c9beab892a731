#include "comm.h"

#include <rankwise/inspect.h>

static PyObject *examine(PyObject *Py_UNUSED(module), PyObject *args)
{
    rw_doctor_options options = RW_DOCTOR_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&", py_to_optional_comm, &options.comm))
        return NULL;
    options.local_only = !options.comm;
    rw_doctor_report *report;
    rw_status status;
    PY_WITHOUT_GIL(status, rw_doctor_examine(&options, &report));
    /* A transport written in Python may have been interrupted, which must not pass for a finding. */
    PyObject *result = status == RW_OK && !PyErr_Occurred()
                           ? Py_BuildValue("Ns", py_from_text(report->page), report->json)
                           : py_raise(status);
    rw_doctor_report_destroy(report);
    return result;
}

PyMethodDef py_inspect_methods[] = {
    {"examine", examine, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
