/* A rankwise.comm.Comm as an argument. */
#ifndef PY_COMM_H
#define PY_COMM_H

#include "binding.h"

#include <rankwise/comm.h>

/* Converters for "O&". */
static inline int py_to_comm(PyObject *object, void *out)
{
    return (*(rw_comm **)out = py_unwrap_handle(object, "rw_comm")) != NULL;
}

static inline int py_to_optional_comm(PyObject *object, void *out)
{
    return object == Py_None || py_to_comm(object, out);
}

#endif
