/* The kernels' own source, compiled for the host and run one thread at a time. */
#include "inside.h"

#include "base/half.h"

#define WARP 32
#define MAX_SHUFFLES 8

typedef struct {
    _Alignas(16) unsigned x;
    unsigned y, z, w;
} uint4;

static struct {
    unsigned x;
} threadIdx, blockIdx, gridDim;

static unsigned long long shuffled[MAX_SHUFFLES][WARP];
static unsigned shuffles;

static void *checked(uint64_t address, size_t bytes)
{
    void *backing = backing_of(address, bytes);
    if (!backing || address % bytes != 0)
        undefined(backing ? "a kernel made a misaligned access" : "a kernel reached outside device memory");
    ++*(bytes == sizeof(uint4) ? &cuda_double.vector_accesses : &cuda_double.scalar_accesses);
    return backing;
}

/* Threads run from the last to the first, so the lane that is read has passed this shuffle already. */
static unsigned long long __shfl_down_sync(unsigned mask, unsigned long long value, unsigned distance)
{
    unsigned lane = threadIdx.x % WARP;
    if (mask != UINT32_MAX || shuffles == MAX_SHUFFLES)
        undefined("a shuffle that the simulator does not model");
    shuffled[shuffles][lane] = value;
    return shuffled[shuffles++][lane + distance < WARP ? lane + distance : lane];
}

static void atomicAdd(unsigned long long *sum, unsigned long long value)
{
    *sum += value;
}

static uint64_t __umul64hi(uint64_t a, uint64_t b)
{
    return (uint64_t)((unsigned __int128)a * b >> 64);
}

#define __ldca(pointer) (*(pointer))
#define __stwb(pointer, value) (*(pointer) = (value))
#define __float_as_uint rwi_float_bits
#define RWI_DEVICE static inline
#define RWI_KERNEL(name, job_type) static void name(const job_type job)
#define RWI_UNROLLED
#define RWI_KEEP_LOOP
#define RWI_AT(type, address)                                                                                \
    (*(type *)checked(address, sizeof(type))) /* NOLINT(bugprone-macro-parentheses) */

#include "comm/cuda/kernels.cu"
#undef DEFINE_KERNEL
#include "random/cuda/kernels.cu"

#define ALL_KERNELS RWI_DRAW_KERNELS(DRAW) RWI_DIGEST_KERNELS(DIGEST) KERNEL(rwi_fold_key, rwi_fold_job)
#define DRAW(name, ...) KERNEL(name, rwi_draw_job)
#define DIGEST(name, ...) KERNEL(name, rwi_digest_job)

#define KERNEL(name, job_type)                                                                               \
    static void run_##name(const void *job)                                                                  \
    {                                                                                                        \
        name(*(const job_type *)job);                                                                        \
    }
ALL_KERNELS
#undef KERNEL

const simulated_kernel *find_simulated_kernel(const char *name)
{
#define KERNEL(name, job_type) {#name, sizeof(job_type), run_##name},
    static const simulated_kernel kernels[] = {ALL_KERNELS};
    for (size_t i = 0; i < sizeof kernels / sizeof kernels[0]; i++)
        if (strcmp(kernels[i].name, name) == 0)
            return &kernels[i];
    return NULL;
}

void simulate(const simulated_kernel *kernel, unsigned blocks, const void *job)
{
    gridDim.x = blocks;
    for (blockIdx.x = blocks; blockIdx.x-- > 0;) {
        unsigned warps_shuffles = 0;
        for (threadIdx.x = RWI_BLOCK_THREADS; threadIdx.x-- > 0; warps_shuffles = shuffles) {
            shuffles = 0;
            kernel->run_thread(job);
            if (threadIdx.x % WARP != WARP - 1 && shuffles != warps_shuffles)
                undefined("some lanes of a warp missed a shuffle");
        }
    }
}
