/** @file
 *  Reusable buffers for temporary tensors, so that a warm step allocates nothing.
 *
 *  A set holds one flat, uninitialised, grow-only buffer for each name and element type, and a request views
 *  the start of it. So all views of one buffer share their memory. A view lives until a larger request for
 *  the same name and type, rw_scratch_clear() or rw_scratch_destroy(), unless its block is retained. Growth
 *  copies nothing.
 *
 *  The library never touches the memory, so an allocator may hand out a device's. A set is for one thread at
 *  a time. Nothing here is collective. */
#ifndef RANKWISE_SCRATCH_H
#define RANKWISE_SCRATCH_H

#include <rankwise/base.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RW_SCRATCH_MAX_DIMS 16

typedef struct rw_scratch rw_scratch;

/** One allocation of a buffer. */
typedef struct rw_scratch_block rw_scratch_block;

typedef struct rw_scratch_options {
    size_t struct_size;
    const rw_allocator *allocator; /**< Copied. NULL is the C heap. */
    size_t alignment;              /**< A power of two; 0 selects 64. */
} rw_scratch_options;
#define RW_SCRATCH_OPTIONS_INIT RW_INIT(rw_scratch_options)

/** A contiguous row-major tensor. */
typedef struct rw_scratch_view {
    void *data; /**< Aligned, and not NULL even for an empty shape. */
    rw_dtype dtype;
    int ndim;
    int64_t count; /**< Elements. */
    size_t bytes;
    int64_t shape[RW_SCRATCH_MAX_DIMS];
    int64_t strides[RW_SCRATCH_MAX_DIMS]; /**< In elements. */
    rw_scratch_block *block;
} rw_scratch_view;

typedef struct rw_scratch_stats {
    size_t buffers;
    size_t bytes;      /**< Held now, without blocks that only a caller retains. */
    size_t peak_bytes; /**< The most held at once; during growth that is the old buffer and the new. */
    uint64_t requests;
    uint64_t allocations; /**< Stops rising once the set is warm. */
} rw_scratch_stats;

typedef struct rw_scratch_buffer {
    const char *name; /**< Lasts until the set is cleared. */
    rw_dtype dtype;
    size_t bytes;
    uint64_t requests, allocations;
} rw_scratch_buffer;

/** `options` may be NULL. */
RW_API RW_NODISCARD rw_status rw_scratch_create(const rw_scratch_options *options, rw_scratch **out);
RW_API void rw_scratch_destroy(rw_scratch *scratch);

/** Views the buffer as `shape`, growing it if need be. If that fails, the buffer and its views remain. */
RW_API RW_NODISCARD rw_status rw_scratch_get(rw_scratch *scratch, const char *name, rw_dtype dtype,
                                             const int64_t *shape, int ndim, rw_scratch_view *out);

/** The same for `count` elements in a row. */
RW_API RW_NODISCARD rw_status rw_scratch_get_flat(rw_scratch *scratch, const char *name, rw_dtype dtype,
                                                  int64_t count, void **data);

/** Keeps a view's memory, past growth and even past the set's end, until a matching release. The last release
 *  runs the allocator's, on the calling thread. Any thread may call these. */
RW_API void rw_scratch_block_retain(rw_scratch_block *block);
RW_API void rw_scratch_block_release(rw_scratch_block *block);

/** Releases every buffer. The totals of requests and allocations, and the peak, remain. */
RW_API void rw_scratch_clear(rw_scratch *scratch);

RW_API rw_scratch_stats rw_scratch_statistics(const rw_scratch *scratch);

/** The buffers in order of first use, then NULL. Valid until the next request. */
RW_API const rw_scratch_buffer *rw_scratch_at(const rw_scratch *scratch, size_t index);

#ifdef __cplusplus
}
#endif

#endif
