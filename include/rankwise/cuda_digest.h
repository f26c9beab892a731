/** @file
 *  The digests of digest.h, for tensors in a GPU's memory. They equal the CPU's. */
#ifndef RANKWISE_CUDA_DIGEST_H
#define RANKWISE_CUDA_DIGEST_H

#include <rankwise/cuda.h>
#include <rankwise/digest.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Queues the addition of rw_digest_shard() to `*sum`, and returns. `data` and `sum` are device memory. */
RW_API RW_NODISCARD rw_status rw_cuda_digest_add(rw_cuda_stream stream, const rw_shard *shard, rw_dtype dtype,
                                                 const void *data, uint64_t *sum);

/** The rw_digest_shard() of each tensor, into host memory, after the stream's earlier work. Each tensor may
 *  be on the stream's device or on the host. Waits once for every 512 of them. Names may be NULL. */
RW_API RW_NODISCARD rw_status rw_cuda_digest_shards(rw_cuda_stream stream, const rw_tensor *tensors,
                                                    size_t count, uint64_t *digests);

/** rw_digest_tensors() where any tensor may be on the stream's device, and stays there. Collective. */
RW_API RW_NODISCARD rw_status rw_cuda_digest_tensors(rw_comm *comm, rw_cuda_stream stream,
                                                     const rw_tensor *tensors, size_t count, uint64_t *each,
                                                     uint64_t *total);

#ifdef __cplusplus
}
#endif

#endif
