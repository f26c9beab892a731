/* Queueing a draw on a GPU. */
#ifndef RWI_RANDOM_CUDA_FILL_H
#define RWI_RANDOM_CUDA_FILL_H

#include <rankwise/random.h>

#include "random/draw.h"
#include "random/view.h"

typedef struct rwi_cuda_buffer {
    const unsigned char *first; /* The first element, which need not be the lowest. */
    const rwi_view *view;
} rwi_cuda_buffer;

/* For a draw of `count` elements, not 0, that has passed the checks that the CPU's make. */
RW_NODISCARD rw_status rwi_fill_cuda(const rwi_draw *draw, rw_key key, const rw_shard *shard, int64_t count,
                                     rwi_cuda_buffer in, rwi_cuda_buffer out,
                                     const rw_random_options *options);

#endif
