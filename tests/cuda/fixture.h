/* What the tests that run on the driver's double share. */
#ifndef TESTS_CUDA_FIXTURE_H
#define TESTS_CUDA_FIXTURE_H

#include <rankwise/rankwise.h>

#include "double/double.h"
#include "testing.h"

static const rw_cuda_stream gpu0 = {0, NULL};

static inline void need_kernels(void)
{
    if (!rw_cuda_kernels()) {
        print_message("skipped: this build has no GPU kernels; it needs nvcc\n");
        skip();
    }
}

/* NULL on failure. */
static inline void *device_memory(int device, size_t bytes)
{
    rw_allocator allocator;
    return rw_cuda_allocator(device, &allocator) == RW_OK ? allocator.allocate(allocator.context, bytes, 16)
                                                          : NULL;
}

static inline rw_status queue_uniform(rw_cuda_stream stream, void *out, size_t bytes)
{
    rw_random_options options = {sizeof options, .cuda = &stream};
    return rw_random_uniform(rw_key_from_seed(1), NULL, 0, 1, RW_FLOAT32, out, bytes, &options);
}

static inline rw_cuda_stream new_stream(int device)
{
    rwi_cu_context context;
    rwi_cu_stream stream;
    assert_int_equal(cuInit(0), 0);
    assert_int_equal(cuDevicePrimaryCtxRetain(&context, device), 0);
    assert_int_equal(cuCtxPushCurrent_v2(context), 0);
    assert_int_equal(cuStreamCreate(&stream, EXTRA_NON_BLOCKING), 0);
    assert_int_equal(cuCtxPopCurrent_v2(&context), 0);
    return (rw_cuda_stream){device, stream};
}

/* Begins a capture if `graph` is NULL, and otherwise ends it, which fails if anything has spoiled it. */
static inline void capture(rw_cuda_stream stream, extra_graph *graph)
{
    rwi_cu_context context;
    assert_int_equal(cuDevicePrimaryCtxRetain(&context, stream.device), 0);
    assert_int_equal(cuCtxPushCurrent_v2(context), 0);
    assert_int_equal(graph ? cuStreamEndCapture(stream.handle, graph)
                           : cuStreamBeginCapture_v2(stream.handle, EXTRA_CAPTURE_GLOBAL),
                     0);
    assert_int_equal(cuCtxPopCurrent_v2(&context), 0);
}

#endif
