/* What the host and the digest's kernels agree on. */
#ifndef RWI_COMM_CUDA_JOBS_H
#define RWI_COMM_CUDA_JOBS_H

#include "mesh/cuda/box.h"

/* X(kernel, bytes of an element), in ascending order. */
#define RWI_DIGEST_KERNELS(X) X(rwi_digest_8, 1) X(rwi_digest_16, 2) X(rwi_digest_32, 4) X(rwi_digest_64, 8)

#define RWI_DIGEST_CHUNK_BYTES 16

typedef struct rwi_digest_job {
    uint64_t data, sum; /* Device addresses. */
    rwi_box box;
} rwi_digest_job;

#endif
