/* The shape of every launch, which the host and the kernels share. */
#ifndef RWI_CUDA_BLOCK_H
#define RWI_CUDA_BLOCK_H

#define RWI_BLOCK_THREADS 256u

#endif
