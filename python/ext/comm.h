/* A rankwise.comm.Comm as an argument. */
#ifndef PY_COMM_H
#define PY_COMM_H

#include "binding.h"

#include <rankwise/comm.h>

PY_HANDLE(comm)

static inline int py_to_optional_comm(PyObject *object, void *out)
{
    return object == Py_None || py_to_comm(object, out);
}

#endif
