/* What the modules of the extension share. Each modules/NAME.c defines `PyMethodDef py_NAME_methods[]`, which
 * becomes the module rankwise._core.NAME. The classes that users see are Python, over these functions. */
#ifndef PY_BINDING_H
#define PY_BINDING_H

#include <Python.h>

#include <rankwise/base.h>

/* Raises the exception for `status` with the library's message, and returns NULL. An exception that a
 * Python callback has already raised is kept instead. */
PyObject *py_raise(rw_status status);

/* The same for a failure of the extension's own. The format is PyUnicode_FromFormat()'s. */
PyObject *py_fail(rw_status status, const char *format, ...);

/* None for RW_OK, otherwise py_raise(). */
PyObject *py_none_or_raise(rw_status status);

/* The bridge for Python code that the library calls. py_enter() takes the GIL, and sets aside any exception
 * that is on its way up. py_leave() undoes both, and turns what the code raised into a status and a message,
 * so that it can reach every rank. One of the library's own errors is then dropped, since it comes back with
 * more to say. Any other stays raised, with its traceback, for py_raise() to find. */
typedef struct py_callback {
    PyGILState_STATE gil;
    PyObject *type, *value, *traceback;
} py_callback;

py_callback py_enter(void);

/* The message goes to `message`, or to rw_set_error() if that is NULL. */
#define PY_MESSAGE_BYTES 1024
rw_status py_leave(py_callback callback, char message[PY_MESSAGE_BYTES]);

/* Drops what a callback raised, if the library's call has succeeded in spite of it. */
void py_forget_if_ok(rw_status status);

/* Runs `call` without the GIL, and stores its result. */
#define PY_WITHOUT_GIL(result, call)                                                                         \
    do {                                                                                                     \
        PyThreadState *py_saved_thread = PyEval_SaveThread();                                                \
        (result) = (call);                                                                                   \
        PyEval_RestoreThread(py_saved_thread);                                                               \
    } while (0)

/* A library handle crosses as a capsule named after its C type, such as "rw_shard". The capsule owns it;
 * it is destroyed here if the capsule cannot be made. */
PyObject *py_wrap_handle(void *handle, const char *type_name, void (*destroy)(void *handle));

/* The handle of a capsule, or of an object that holds one as `_handle`; or NULL with an exception. */
void *py_unwrap_handle(PyObject *object, const char *type_name);

/* For the type rw_NAME, defines py_to_NAME(), a converter for "O&", and py_own_NAME(), which gives the
 * capsule of a handle that a call has just made, or raises that call's failure. */
#define PY_HANDLE(name)                                                                                      \
    static inline int py_to_##name(PyObject *object, void *out)                                              \
    {                                                                                                        \
        return (*(rw_##name **)out = py_unwrap_handle(object, "rw_" #name)) != NULL;                         \
    }                                                                                                        \
    static inline void py_destroy_##name(void *handle)                                                       \
    {                                                                                                        \
        rw_##name##_destroy(handle);                                                                         \
    }                                                                                                        \
    static inline PyObject *py_own_##name(rw_status status, rw_##name *handle)                               \
    {                                                                                                        \
        return status == RW_OK ? py_wrap_handle(handle, "rw_" #name, py_destroy_##name) : py_raise(status);  \
    }

/* A new reference to an attribute, or NULL with no exception. `*interned` keeps the name between calls. */
PyObject *py_attribute(PyObject *object, const char *name, PyObject **interned);

/* Converters for "O&". */
int py_to_uint64(PyObject *object, void *out); /* uint64_t, from any integer in range */
int py_to_dtype(PyObject *object, void *out);  /* rw_dtype, from its name */

/* A str, or None for NULL. Bytes that are not UTF-8 survive as surrogates, as in os.environ. */
PyObject *py_from_text(const char *text);

#endif
