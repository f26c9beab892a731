/* A key crosses as 16 bytes, which rankwise.key.Key holds as `_raw` and wraps with Key._from_raw(). */
#ifndef PY_KEY_H
#define PY_KEY_H

#include "binding.h"

#include <rankwise/random.h>

#include <string.h>

/* Converter for "O&" to rw_key. */
static inline int py_to_key(PyObject *object, void *out)
{
    if (!PyBytes_Check(object) || PyBytes_Size(object) != sizeof(rw_key)) {
        PyErr_Format(PyExc_TypeError, "expected the 16 bytes of a key, not %R", object);
        return 0;
    }
    memcpy(out, PyBytes_AsString(object), sizeof(rw_key));
    return 1;
}

static inline PyObject *py_from_key(rw_key key)
{
    return PyBytes_FromStringAndSize((const char *)&key, sizeof key);
}

#endif
