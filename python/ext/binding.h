/* What the rooms of the extension share. Each rooms/NAME.c defines `PyMethodDef py_NAME_methods[]`, which
 * becomes the module rankwise._core.NAME. The classes that users see are Python, over these functions. */
#ifndef PY_BINDING_H
#define PY_BINDING_H

#include <Python.h>

#include <rankwise/base.h>

/* Raises the exception for `status` with the library's message, and returns NULL. An exception that a
 * Python callback has already raised is kept instead. */
PyObject *py_raise(rw_status status);

/* None for RW_OK, otherwise py_raise(). */
PyObject *py_none_or_raise(rw_status status);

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

/* The capsule's handle, or NULL with an exception. */
void *py_unwrap_handle(PyObject *capsule, const char *type_name);

/* Converters for "O&". */
int py_to_uint64(PyObject *object, void *out); /* uint64_t, from any integer in range */
int py_to_dtype(PyObject *object, void *out);  /* rw_dtype, from its name */

/* A str, or None for NULL. Bytes that are not UTF-8 survive as surrogates, as in os.environ. */
PyObject *py_from_text(const char *text);

#endif
