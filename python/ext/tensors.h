/* Named tensors as an argument: a tuple of (name, dtype, shard, buffer), as rankwise.checkpoint makes it. */
#ifndef PY_TENSORS_H
#define PY_TENSORS_H

#include "binding.h"

#include <rankwise/mesh.h>

typedef struct py_tensors {
    PyObject *source; /* Keeps the names and shards alive. */
    rw_tensor *tensors;
    Py_buffer *views;
    size_t count;
} py_tensors;

/* Fills a zeroed `self`, or returns false with an exception. Releasing is due either way. */
bool py_tensors_take(py_tensors *self, PyObject *tuple, bool writable);
void py_tensors_release(py_tensors *self);

#endif
