/* What the tokenizer's and the token files' bindings share. */
#ifndef PY_TEXT_H
#define PY_TEXT_H

#include "binding.h"

#include <rankwise/text.h>

/* A converter for "O&": const rw_tokenizer *, from its capsule. */
static inline int py_to_tokenizer(PyObject *object, void *out)
{
    *(const rw_tokenizer **)out = py_unwrap_handle(object, "rw_tokenizer");
    return *(const rw_tokenizer **)out != NULL;
}

#endif
