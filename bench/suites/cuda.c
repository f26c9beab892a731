/* The GPU's kernels beside the driver's own fill and copy, and cuRAND. Both are loaded at run time. */
#include "bench.h"

#include <rankwise/cuda_digest.h>
#include <rankwise/random.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define ELEMENTS ((size_t)1 << 28)
#define BYTES (ELEMENTS * sizeof(float))
#define LAUNCHES 8 /* For each wait, so that waiting is a small part of the time. */
#define CURAND_PHILOX4_32_10 161

typedef unsigned long long address;

static struct {
    unsigned (*retain_context)(void **context, int device);
    unsigned (*set_context)(void *context);
    unsigned (*fill)(address to, unsigned value, size_t words, void *stream);
    unsigned (*copy)(address to, address from, size_t bytes, void *stream);
    unsigned (*create_generator)(void **generator, unsigned kind);
    unsigned (*destroy_generator)(void *generator);
    unsigned (*uniform)(void *generator, float *out, size_t count);
    unsigned (*normal)(void *generator, float *out, size_t count, float mean, float std);
} peers;

static const rw_cuda_stream stream = {0, NULL};
static const rw_random_options on_gpu = {sizeof on_gpu, .cuda = &stream};
static void *in, *out, *generator;
static rw_shard *whole;

typedef enum work {
    UNIFORM,
    NORMAL,
    DROPOUT,
    DIGEST,
    FILL,
    COPY,
    CURAND_UNIFORM,
    CURAND_NORMAL
} work;

static rw_status check(unsigned result)
{
    return result ? rw_set_error(RW_ERR_SYSTEM, "a call to the driver or to cuRAND failed") : RW_OK;
}

static rw_status queue(work what)
{
    rw_key key = rw_key_from_seed(1);
    switch (what) {
    case UNIFORM:
        return rw_random_uniform(key, whole, 0, 1, RW_FLOAT32, out, BYTES, &on_gpu);
    case NORMAL:
        return rw_random_normal(key, whole, 0, 1, RW_FLOAT32, out, BYTES, &on_gpu);
    case DROPOUT:
        return rw_random_dropout(key, whole, 0.1, RW_FLOAT32, in, BYTES, out, BYTES, &on_gpu);
    case DIGEST:
        return rw_cuda_digest_add(stream, whole, RW_FLOAT32, in, out);
    case FILL:
        return check(peers.fill((uintptr_t)out, 0x3F9D70A4, ELEMENTS, NULL));
    case COPY:
        return check(peers.copy((uintptr_t)out, (uintptr_t)in, BYTES, NULL));
    case CURAND_UNIFORM:
        return check(peers.uniform(generator, out, ELEMENTS));
    default:
        return check(peers.normal(generator, out, ELEMENTS, 0, 1));
    }
}

static rw_status run_side(void *what)
{
    rw_status status = RW_OK;
    for (int i = 0; i < LAUNCHES && status == RW_OK; i++)
        status = queue(*(work *)what);
    return status == RW_OK ? rw_cuda_synchronize(stream) : status;
}

static bool find(void *library, const char *name, void *slot)
{
    return library && (*(void **)slot = dlsym(library, name));
}

static bool find_driver(void)
{
    const char *path = getenv("RANKWISE_CUDA_DRIVER");
    void *driver = dlopen(path && *path ? path : "libcuda.so.1", RTLD_NOW), *context;
    return find(driver, "cuDevicePrimaryCtxRetain", &peers.retain_context) &&
           find(driver, "cuCtxSetCurrent", &peers.set_context) &&
           find(driver, "cuMemsetD32Async", &peers.fill) &&
           find(driver, "cuMemcpyDtoDAsync_v2", &peers.copy) && peers.retain_context(&context, 0) == 0 &&
           peers.set_context(context) == 0;
}

static bool find_curand(void)
{
    void *curand = dlopen("libcurand.so.10", RTLD_NOW);
    return find(curand, "curandCreateGenerator", &peers.create_generator) &&
           find(curand, "curandDestroyGenerator", &peers.destroy_generator) &&
           find(curand, "curandGenerateUniform", &peers.uniform) &&
           find(curand, "curandGenerateNormal", &peers.normal) &&
           peers.create_generator(&generator, CURAND_PHILOX4_32_10) == 0;
}

static rw_status compare_all(void)
{
    static struct {
        const char *title, *peer_name;
        work ours, peer;
    } cases[] = {
        {"uniform, 2^28 float32", "device fill", UNIFORM, FILL},
        {"dropout, 2^28 float32", "device copy", DROPOUT, COPY},
        {"digest, 2^28 float32", "device copy", DIGEST, COPY},
        {"uniform, 2^28 float32", "cuRAND Philox", UNIFORM, CURAND_UNIFORM},
        {"normal, 2^28 float32", "cuRAND Philox", NORMAL, CURAND_NORMAL},
    };
    rw_status status = rw_random_normal(rw_key_from_seed(2), whole, 0, 1, RW_FLOAT32, in, BYTES, &on_gpu);
    for (size_t i = 0; i < sizeof cases / sizeof cases[0] && status == RW_OK; i++) {
        if (cases[i].peer >= CURAND_UNIFORM && !generator && !find_curand()) {
            puts("  cuRAND is left out: put a libcurand.so.10 that suits the driver on LD_LIBRARY_PATH");
            break;
        }
        status = bench_compare(&(bench_case){.title = cases[i].title,
                                             .ours = {"rankwise", run_side, &cases[i].ours},
                                             .peer = {cases[i].peer_name, run_side, &cases[i].peer},
                                             .work = LAUNCHES * (double)BYTES / 1e9,
                                             .unit = "GB/s"});
    }
    if (generator)
        peers.destroy_generator(generator);
    return status;
}

static rw_status run(void)
{
    rw_allocator memory;
    rw_status status = rw_cuda_allocator(0, &memory);
    if (status == RW_ERR_UNSUPPORTED) {
        printf("  skipped: %s\n", rw_last_error());
        return RW_OK;
    }
    if (status == RW_OK)
        status = check(!find_driver());
    if (status == RW_OK)
        status = rw_shard_create_whole((int64_t[]){ELEMENTS}, 1, NULL, &whole);
    if (status != RW_OK)
        return status;
    in = memory.allocate(memory.context, BYTES, 256);
    out = in ? memory.allocate(memory.context, BYTES, 256) : NULL;
    status = out ? compare_all() : RW_ERR_NOMEM;
    if (out)
        memory.release(memory.context, out, BYTES);
    if (in)
        memory.release(memory.context, in, BYTES);
    rw_shard_destroy(whole);
    return status;
}

const bench_suite bench_cuda = {"GPU draws beside a device fill, a device copy and cuRAND", run};
