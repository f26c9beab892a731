/* Digests across ranks of tensors on GPUs. Only each shard's digest leaves its device. */
#include <rankwise/cuda_digest.h>

#include "base/memory.h"
#include "comm/digest_ranks.h"

#include <stdlib.h>

rw_status rw_cuda_digest_tensors(rw_comm *comm, rw_cuda_stream stream, const rw_tensor *tensors, size_t count,
                                 uint64_t *each, uint64_t *total)
{
    RWI_REQUIRE(comm);
    uint64_t *known = rwi_calloc(count, sizeof *known);
    rw_status local = known ? rw_cuda_digest_shards(stream, tensors, count, known) : RW_ERR_NOMEM;
    rw_status status = rwi_digest_tensors(comm, local, tensors, known, count, each, total);
    free(known);
    return status;
}
