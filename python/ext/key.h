/* A rankwise.key.Key as an argument and as a result. Its 16 bytes, `_raw`, also do as an argument. */
#ifndef PY_KEY_H
#define PY_KEY_H

#include "binding.h"

#include <rankwise/random.h>

int py_to_key(PyObject *object, void *out); /* Converter for "O&" to rw_key. */
PyObject *py_from_key(rw_key key);

#endif
