/* Compiled ahead of each of the extension's files, so that a wheel that any Python builds runs on 3.11. */
#ifndef PY_STABLE_ABI_H
#define PY_STABLE_ABI_H

#include <Python.h>

/* The headers of 3.12 and 3.13 take these objects to be immortal whatever Py_LIMITED_API says, and return
 * them without a reference. Python 3.11 would free None after some thousands of calls. */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#define Py_RETURN_NONE return Py_NewRef(Py_None)
#define Py_RETURN_TRUE return Py_NewRef(Py_True)
#define Py_RETURN_FALSE return Py_NewRef(Py_False)
#define Py_RETURN_NOTIMPLEMENTED return Py_NewRef(Py_NotImplemented)

#endif
