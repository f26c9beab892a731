/* Where a local tensor's elements lie in the caller's memory. */
#ifndef RWI_RANDOM_VIEW_H
#define RWI_RANDOM_VIEW_H

#include <rankwise/mesh.h>

typedef struct rwi_view {
    int ndim; /* At least 1. Dimensions of size 1 are left out, and those that continue each other joined. */
    int64_t shape[RW_MAX_DIMS];
    ptrdiff_t steps[RW_MAX_DIMS]; /* In bytes. */
    ptrdiff_t lowest;             /* The offset from the first element to the lowest one; 0 or less. */
    size_t span;                  /* Bytes from the lowest element to the end of the highest. */
} rwi_view;

/* Describes a tensor that is not empty, and checks that `bytes` hold it. NULL strides are row-major.
 * `role` is "output" or "input". */
RW_NODISCARD rw_status rwi_view_describe(const char *role, const int64_t *shape, int ndim,
                                         const int64_t *strides, rw_dtype dtype, size_t bytes, rwi_view *out);

/* False if two elements may share an address. */
bool rwi_view_is_writable(const rwi_view *view, size_t element_bytes);

bool rwi_view_equal(const rwi_view *a, const rwi_view *b);

static inline ptrdiff_t rwi_view_inner_step(const rwi_view *view)
{
    return view->steps[view->ndim - 1];
}

/* The byte offset of the element at row-major `index`. Lowers `*length` to the end of its innermost row. */
static inline ptrdiff_t rwi_view_locate(const rwi_view *view, int64_t index, int64_t *length)
{
    ptrdiff_t offset = 0;
    for (int dim = view->ndim - 1; dim > 0; dim--) {
        int64_t position = index % view->shape[dim];
        if (dim == view->ndim - 1 && *length > view->shape[dim] - position)
            *length = view->shape[dim] - position;
        offset += position * view->steps[dim];
        index /= view->shape[dim];
    }
    return offset + index * view->steps[0];
}

#endif
