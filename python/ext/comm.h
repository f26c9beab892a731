/* A rankwise.comm.Comm holds its capsule as `_handle`. */
#ifndef PY_COMM_H
#define PY_COMM_H

#include "binding.h"

#include <rankwise/comm.h>

/* Converter for "O&". */
static inline int py_to_comm(PyObject *capsule, void *out)
{
    return (*(rw_comm **)out = py_unwrap_handle(capsule, "rw_comm")) != NULL;
}

#endif
