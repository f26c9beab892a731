/* Options, timers, TensorBoard writers and scratch sets, which Python either owns or borrows from a run.
 *
 * Each crosses as a capsule named after its C type, which its Python class holds as `_handle`. All of this
 * needs the GIL. */
#ifndef PY_SERVICES_H
#define PY_SERVICES_H

#include "binding.h"

#include <rankwise/run.h>

/* For a run's binding. */

/* Converter for "O&" to a const rw_options *. It lasts until Python code next runs, so copy it before
 * releasing the GIL. */
int py_to_options(PyObject *capsule, void *out);

/* A new tuple of the handles of the run's options, timers, TensorBoard writer (or None) and scratch set.
 * Make one for each run, and keep it until the run is closed: the timers' hook lives in it. */
PyObject *py_lend_services(const rw_run *run);

/* Call it after rw_run_set_options(), which moves the options. */
void py_relend_options(PyObject *services, const rw_run *run);

/* Makes every later use of the handles a StateError. Call it before rw_run_close(). It waits for calls on
 * other threads; if they do not end it returns -1 with an exception, and the run must stay open. */
int py_recall_services(PyObject *services);

/* For the services' own bindings. */

typedef enum py_service_kind {
    PY_OPTIONS,
    PY_TIMERS,
    PY_TENSORBOARD,
    PY_SCRATCH,
    PY_SERVICE_KINDS
} py_service_kind;

typedef struct py_service {
    void *handle; /* NULL once recalled. */
    py_service_kind kind;
    bool is_lent;   /* It is a run's. */
    int calls;      /* In progress: those that release the GIL or call Python count themselves. */
    PyObject *kept; /* What the handle's callbacks need. */
} py_service;

/* A capsule that owns the handle that a call has just made, or that call's failure. */
PyObject *py_own_service(py_service_kind kind, rw_status status, void *handle);

/* The capsule's service, or NULL with an exception if it is of another kind or was recalled. */
py_service *py_unwrap_service(py_service_kind kind, PyObject *capsule);

/* The same, for a call that must not overlap one that has released the GIL or is calling Python. */
py_service *py_unwrap_idle_service(py_service_kind kind, PyObject *capsule);

/* Raises the error for a recalled service, and returns NULL. */
PyObject *py_raise_recalled(const py_service *service);

/* PY_WITHOUT_GIL for a call that uses the service's handle. */
#define PY_SERVICE_WITHOUT_GIL(service, result, call)                                                        \
    do {                                                                                                     \
        (service)->calls++;                                                                                  \
        PY_WITHOUT_GIL(result, call);                                                                        \
        (service)->calls--;                                                                                  \
    } while (0)

/* The UTF-8 of each str in a tuple, which must outlive them. For PyMem_Free(), or NULL with an exception. */
const char **py_to_texts(PyObject *tuple, size_t *count);

/* A str of `text`, which this frees, or the exception for `status`. */
PyObject *py_take_text(rw_status status, char *text);

#endif
