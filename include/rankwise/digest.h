/** @file
 *  64-bit fingerprints of tensors that are the same on every layout.
 *
 *  A digest is the wrapping sum of hash(global index, element bits) over a tensor, so its shards' digests add
 *  up to it. It finds accidents, not forgeries. docs/formats.md defines the hash, which never changes. */
#ifndef RANKWISE_DIGEST_H
#define RANKWISE_DIGEST_H

#include <rankwise/comm.h>
#include <rankwise/mesh.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The digest of a whole, contiguous tensor. */
RW_API RW_NODISCARD rw_status rw_digest_array(rw_dtype dtype, const void *data, size_t elements,
                                              uint64_t *digest);

/** One shard's term of its tensor's digest. `data` is contiguous. Partial values are refused. */
RW_API RW_NODISCARD rw_status rw_digest_shard(const rw_shard *shard, rw_dtype dtype, const void *data,
                                              uint64_t *digest);

/** A named tensor's term in the digest of a set of tensors, which is the wrapping sum of such terms. */
RW_API uint64_t rw_digest_named(const char *name, uint64_t digest);

/** Digests a set of sharded tensors, and checks that every replica of every shard agrees; where they do not,
 *  RW_ERR_MISMATCH names the tensor and the ranks. Ranks may hold different tensors, as pipeline stages do.
 *  `each` is NULL, or gets the whole digest of each of this rank's tensors. Collective. */
RW_API RW_NODISCARD rw_status rw_digest_tensors(rw_comm *comm, const rw_tensor *tensors, size_t count,
                                                uint64_t *each, uint64_t *total);

#ifdef __cplusplus
}
#endif

/** ### The replica check in a large job
 *
 *  A hash of each shard picks a rank where its replicas' digests meet. The distinct shards then add up on
 *  their way to rank 0, which broadcasts 56 bytes for each tensor of the job. Terms merge at each hop, so
 *  a rank that has T tensors holds about T of them besides those totals, whether tensors are replicated or
 *  cut across every rank.
 *
 *  That gives these counts, which are the most on any rank. They come from simulation, and
 *  `build/tests/bin/scale_digest` prints them.
 *
 *  | 16 tensors | Ranks | Peers | Messages sent | Bytes received |
 *  |---|---|---|---|---|
 *  | each cut across every rank | 16,384 | 15 | 112 | 20,336 |
 *  | each cut in 8, and replicated | 2,048 | 12 | 85 | 5,656 |
 */

#endif
