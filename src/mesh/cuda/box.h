/* A shard as boxes: regular pieces, in which any thread finds its elements by arithmetic alone. So a launch
 * needs no table in device memory. Ranges of one length and spacing share a box; others get their own. */
#ifndef RWI_MESH_CUDA_BOX_H
#define RWI_MESH_CUDA_BOX_H

#include <rankwise/mesh.h>

/* The numbers that move together along a box's axes. */
enum {
    RWI_GLOBAL_INDEX,
    RWI_OUT_OFFSET, /* In elements, as is the next. */
    RWI_IN_OFFSET,
    RWI_ROW_NUMBER,
    RWI_TRACKS,
};

/* Division as a multiplication and a shift (Granlund and Montgomery, 1994), of numbers below 2^63. */
typedef struct rwi_divisor {
    uint64_t value, multiplier;
    int shift;
} rwi_divisor;

typedef struct rwi_axis {
    rwi_divisor size;
    int64_t steps[RWI_TRACKS];
} rwi_axis;

/* Rows of consecutive global indices. `lanes` neighbouring threads share each row. */
typedef struct rwi_box {
    uint64_t threads;
    rwi_divisor lanes;
    int64_t origin[RWI_TRACKS];
    int64_t row_length, out_step, in_step;
    int axis_count;
    rwi_axis axes[2 * RW_MAX_DIMS]; /* They number the rows, innermost first. */
} rwi_box;

typedef struct rwi_box_request {
    const rw_shard *shard; /* Not empty. NULL is a whole vector of `count`. */
    int64_t count;
    const int64_t *out_strides, *in_strides; /* NULL is row-major. */
    int row_dims; /* These leading dimensions move the row number instead of the global index. */
    int chunk;    /* Elements that a thread takes at a time. */
} rwi_box_request;

/* Writes each box to `*box` in turn, and calls `visit`. Stops at the first failure. Allocates nothing. */
RW_NODISCARD rw_status rwi_for_each_box(const rwi_box_request *request, rwi_box *box,
                                        rw_status (*visit)(void *context), void *context);

#endif
