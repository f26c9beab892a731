/* A run, which rankwise.run holds as the capsule `_handle`. */
#ifndef PY_RUN_H
#define PY_RUN_H

#include "services.h"
#include "tensors.h"

typedef struct py_run {
    rw_run *run;        /* NULL once closed. */
    PyObject *comm;     /* It must outlive the run. */
    PyObject *services; /* See py_lend_services(). */
    PyObject *hooks;    /* See py_auto_resume(). */
    PyObject *state;    /* The functions (list, load) for the attached objects. */
    PyObject *listing;  /* What `state` listed last, and the memory of that. */
    py_tensors listed;
    bool busy; /* In a call that has released the GIL. */
} py_run;

/* Converters for "O&" to a py_run * that is open; and one that is also in no other call. */
int py_to_open_run(PyObject *capsule, void *out);
int py_to_idle_run(PyObject *capsule, void *out);

void py_run_drop_listing(py_run *self);

/* Borrows the function. */
rw_auto_resume py_auto_resume(PyObject *function);

/* PY_WITHOUT_GIL for a call on the run, which may call the state's functions. */
#define PY_RUN_WITHOUT_GIL(self, status, call)                                                               \
    do {                                                                                                     \
        (self)->busy = true;                                                                                 \
        PY_WITHOUT_GIL(status, call);                                                                        \
        (self)->busy = false;                                                                                \
        py_forget_if_ok(status);                                                                             \
        py_run_drop_listing(self);                                                                           \
    } while (0)

#endif
