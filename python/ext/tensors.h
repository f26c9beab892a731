/* Named tensors as an argument: a tuple of (name, dtype, shard, buffer), as rankwise.checkpoint makes it.
 * In place of a buffer there may be a device's memory: (address, CUDA stream or None, what keeps it alive).
 */
#ifndef PY_TENSORS_H
#define PY_TENSORS_H

#include "binding.h"

#include <rankwise/cuda.h>
#include <rankwise/mesh.h>

typedef struct py_tensors {
    PyObject *source; /* Keeps the names and shards alive. */
    rw_tensor *tensors;
    Py_buffer *views;
    size_t count;
    bool on_gpu; /* Whether any tensor is. They then share this stream. */
    rw_cuda_stream stream;
} py_tensors;

enum {
    PY_TENSORS_WRITABLE = 1,
    PY_TENSORS_STAGED = 2, /* The caller copies, so an address may be on any device. */
};

/* Fills a zeroed `self`, or returns false with an exception. Releasing is due either way. */
bool py_tensors_take(py_tensors *self, PyObject *tuple, unsigned mode);
void py_tensors_release(py_tensors *self);

/* The rw_digest_shard() of each, wherever it lies, for PyMem_Free(); or NULL with an exception. */
uint64_t *py_tensors_digests(const py_tensors *self);

/* Converters for "O&". */
int py_to_address(PyObject *object, void *out);     /* void *, from an integer */
int py_to_cuda_stream(PyObject *object, void *out); /* rw_cuda_stream, from (device, handle) */

#endif
