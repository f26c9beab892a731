/* Running a draw over a shard: checking the buffers, and sharing the elements among threads. */
#ifndef RWI_RANDOM_FILL_H
#define RWI_RANDOM_FILL_H

#include "random/kernel.h"

typedef struct rwi_buffers {
    const void *in; /* Only dropout has one. */
    size_t in_bytes;
    void *out;
    size_t out_bytes;
} rwi_buffers;

RW_NODISCARD rw_status rwi_fill(const rwi_kernel *kernel, const rwi_draw *draw, rw_key key,
                                const rw_shard *shard, rwi_buffers buffers, const rw_random_options *options);

#endif
