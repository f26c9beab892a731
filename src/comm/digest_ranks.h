/* What ranks tell each other about their tensors, to digest them together. */
#ifndef RWI_COMM_DIGEST_RANKS_H
#define RWI_COMM_DIGEST_RANKS_H

#include "comm/comm.h"

#include <rankwise/digest.h>

#define RWI_DIGEST_WHAT "comparing digests"

/* One shard of a tensor, or the sum of several. */
typedef struct rwi_term {
    uint64_t name_hash;
    int64_t first; /* The first element's global index, which tells a tensor's shards apart; -1 if empty. */
    uint64_t form; /* A hash of the type and the global shape. */
    uint64_t count, global_count;
    uint64_t digest;
    int32_t holder; /* The lowest rank that has it. */
    int32_t is_faulty;
} rwi_term;

/* The term in rw_digest_shard() of the local elements `range`, the first of which is at `data`. */
RW_NODISCARD rw_status rwi_digest_range(const rw_shard *shard, rw_dtype dtype, rw_range range,
                                        const void *data, uint64_t *digest);

/* rw_digest_tensors() after local work, which may have made the shards' digests `known`. Collective. */
RW_NODISCARD rw_status rwi_digest_tensors(rw_comm *comm, rw_status local, const rw_tensor *tensors,
                                          const uint64_t *known, size_t count, uint64_t *each,
                                          uint64_t *total);

/* For qsort(): by name, then shard, then holder. */
int rwi_compare_terms(const void *left, const void *right);

/* Fails on every rank, saying what is wrong with one tensor, of which this rank has `count` terms.
 * `name` is read on rank `holder`. Collective. */
RW_NODISCARD rw_status rwi_digest_explain(rw_comm *comm, int holder, const char *name, const rwi_term *terms,
                                          size_t count);

#endif
