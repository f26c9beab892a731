#include "random/view.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>

static bool add_dimension(rwi_view *view, int64_t size, int64_t stride, ptrdiff_t element_bytes)
{
    ptrdiff_t step, reach, continued;
    if (!rwi_mul_fits(stride, element_bytes, &step) || !rwi_mul_fits(step, size - 1, &reach) ||
        reach == PTRDIFF_MIN || !rwi_add_fits(view->span, labs(reach), &view->span) ||
        view->span > PTRDIFF_MAX)
        return false;
    view->lowest += RWI_MIN(reach, 0);
    if (view->ndim > 0 && rwi_add_fits(reach, step, &continued) && view->steps[view->ndim - 1] == continued)
        view->shape[view->ndim - 1] *= size;
    else
        view->shape[view->ndim++] = size;
    view->steps[view->ndim - 1] = step;
    return true;
}

rw_status rwi_view_describe(const char *role, const int64_t *shape, int ndim, const int64_t *strides,
                            rw_dtype dtype, size_t bytes, rwi_view *out)
{
    ptrdiff_t element_bytes = (ptrdiff_t)rw_dtype_size(dtype);
    out->ndim = 0;
    out->lowest = 0;
    out->span = (size_t)element_bytes;
    int64_t count = 1;
    bool fits = true;
    for (int dim = 0; dim < ndim; dim++) {
        count *= shape[dim];
        if (strides && shape[dim] > 1)
            fits = fits && add_dimension(out, shape[dim], strides[dim], element_bytes);
    }
    if (!fits || (out->ndim == 0 && !add_dimension(out, count, 1, element_bytes)))
        return rwi_fail(RW_ERR_OVERFLOW,
                        "the %s's %" PRId64
                        " elements span more bytes than an address has; check its shape and strides",
                        role, count);
    if (bytes < out->span)
        return rwi_fail(RW_ERR_INVALID,
                        "the %s has %zu bytes, but the shard's %" PRId64
                        " %s elements need %zu; pass a larger buffer",
                        role, bytes, count, rw_dtype_name(dtype), out->span);
    return RW_OK;
}

bool rwi_view_is_writable(const rwi_view *view, size_t element_bytes)
{
    /* Each step must clear all that the steps no longer than it can reach. */
    for (int dim = 0; dim < view->ndim; dim++) {
        ptrdiff_t reach = (ptrdiff_t)element_bytes;
        for (int other = 0; other < view->ndim; other++)
            if (other != dim && labs(view->steps[other]) <= labs(view->steps[dim]))
                reach += labs(view->steps[other]) * (view->shape[other] - 1);
        if (labs(view->steps[dim]) < reach)
            return false;
    }
    return true;
}

bool rwi_view_equal(const rwi_view *a, const rwi_view *b)
{
    bool equal = a->ndim == b->ndim;
    for (int dim = 0; equal && dim < a->ndim; dim++)
        equal = a->shape[dim] == b->shape[dim] && a->steps[dim] == b->steps[dim];
    return equal;
}
