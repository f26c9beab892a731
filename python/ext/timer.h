/* A timer as a Python object. It is written in C, because a Python method costs more than the timing. */
#ifndef PY_TIMER_H
#define PY_TIMER_H

#include "services.h"

/* The class, borrowed, or NULL with an exception. */
PyObject *py_timer_type(void);

/* `timer` belongs to the set in `capsule`. */
PyObject *py_wrap_timer(PyObject *capsule, rw_timer *timer);

#endif
