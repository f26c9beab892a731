/* Digests on a GPU. The sum wraps, so the order in which warps add to it cannot change it. */
#include "comm/cuda/jobs.h"
#include "comm/kernels/hash.h"
#include "cuda/chunk.h"
#include "mesh/cuda/locate.h"

RWI_DEVICE void digest_box(const rwi_digest_job *job, int bytes)
{
    const rwi_box *box = &job->box;
    const int chunk = RWI_DIGEST_CHUNK_BYTES / bytes;
    unsigned long long sum = 0;
    for (uint64_t thread = rwi_first_thread(); thread < box->threads; thread += rwi_grid_threads()) {
        rwi_box_place place = rwi_box_locate(box, thread);
        const rwi_row row = {job->data + (uint64_t)(place.at[RWI_IN_OFFSET] * bytes), box->in_step * bytes,
                             box->row_length};
        /* Chunks are aligned on the address, so that all but a row's first and last are one load. */
        const int64_t skew = (int64_t)(row.address % RWI_DIGEST_CHUNK_BYTES) / bytes;
        for (int64_t first = (int64_t)place.lane * chunk - skew; first < row.length;
             first += (int64_t)box->lanes.value * chunk) {
            uint64_t elements[RWI_MAX_CHUNK], index = (uint64_t)place.at[RWI_GLOBAL_INDEX] + (uint64_t)first;
            rwi_load_chunk(row, first, chunk, bytes, elements);
            RWI_UNROLLED
            for (int i = 0; i < chunk; i++)
                sum += rwi_row_has(row, first + i) ? rwi_hash_element(index + (uint64_t)i, elements[i]) : 0;
        }
    }
    RWI_UNROLLED
    for (unsigned distance = RWI_WARP_THREADS / 2; distance > 0; distance /= 2)
        sum += __shfl_down_sync(0xFFFFFFFFu, sum, distance);
    if (threadIdx.x % RWI_WARP_THREADS == 0)
        atomicAdd(&RWI_AT(unsigned long long, job->sum), sum);
}

#define DEFINE_KERNEL(name, bytes)                                                                           \
    RWI_KERNEL(name, rwi_digest_job)                                                                         \
    {                                                                                                        \
        digest_box(&job, bytes);                                                                             \
    }
RWI_DIGEST_KERNELS(DEFINE_KERNEL)
