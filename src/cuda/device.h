/* What kernel sources are written in. They keep to C, so that tests can build them for the host, where
 * tests/cuda/double/simulator.c supplies the names that nvcc does here. */
#ifndef RWI_CUDA_DEVICE_H
#define RWI_CUDA_DEVICE_H

#include "base/half.h"
#include "cuda/block.h"

#include <stdbool.h>
#include <stddef.h>

#ifdef __CUDACC__
#define RWI_DEVICE static __device__ __forceinline__
#define RWI_KERNEL(name, job_type)                                                                           \
    extern "C" __global__ void __launch_bounds__(RWI_BLOCK_THREADS) name(const job_type job)
#define RWI_UNROLLED _Pragma("unroll")
#define RWI_KEEP_LOOP _Pragma("unroll 1")
/* Every access to device memory goes through this, so that the simulator can check it. */
#define RWI_AT(type, address) (*(type *)(address))
#endif

#define RWI_WARP_THREADS 32u

RWI_DEVICE uint64_t rwi_first_thread(void)
{
    return (uint64_t)blockIdx.x * RWI_BLOCK_THREADS + threadIdx.x;
}

RWI_DEVICE uint64_t rwi_grid_threads(void)
{
    return (uint64_t)gridDim.x * RWI_BLOCK_THREADS;
}

/* The conversion instructions round as base/half.h does, and keep subnormals. Only NaN payloads differ. */
RWI_DEVICE uint16_t rwi_device_to_float16(float value)
{
#ifdef __CUDA_ARCH__
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    return rwi_float_to_float16(value);
#endif
}

RWI_DEVICE float rwi_device_from_float16(uint16_t bits)
{
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    return rwi_float16_to_float(bits);
#endif
}

RWI_DEVICE uint16_t rwi_device_to_bfloat16(float value)
{
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    uint16_t bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    uint32_t bits = __float_as_uint(value);
    return value != value ? 0x7FFF : (uint16_t)((bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16);
#endif
}

#endif
