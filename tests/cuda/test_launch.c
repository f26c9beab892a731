/* Contexts, streams and pointers on the way to a launch. check/ compares the values themselves. */
#include "fixture.h"

#include <pthread.h>
#include <sys/mman.h>

#define BYTES ((size_t)40000)

static bool holds_the_draw(rw_cuda_stream stream, const void *device)
{
    unsigned char expected[BYTES], found[BYTES];
    return rw_random_uniform(rw_key_from_seed(1), NULL, 0, 1, RW_FLOAT32, expected, BYTES, NULL) == RW_OK &&
           rw_cuda_to_host(stream, device, found, BYTES) == RW_OK && memcmp(expected, found, BYTES) == 0;
}

static void assert_thread_is_as_it_was(rwi_cu_context expected)
{
    rwi_cu_context current;
    rwi_cu_enum mode = EXTRA_CAPTURE_GLOBAL;
    assert_int_equal(cuCtxGetCurrent(&current), 0);
    assert_ptr_equal(current, expected);
    assert_int_equal(cuThreadExchangeStreamCaptureMode(&mode), 0);
    assert_int_equal(mode, EXTRA_CAPTURE_GLOBAL);
}

TEST(the_first_draw_may_be_captured)
{
    need_kernels();
    rw_cuda_stream stream = new_stream(0);
    void *out = device_memory(0, BYTES);
    extra_graph graph;
    capture(stream, NULL);
    assert_ok(queue_uniform(stream, out, BYTES));
    assert_fails(rw_cuda_to_host(stream, out, &graph, 1), RW_ERR_STATE, "captured");
    capture(stream, &graph);
    assert_int_equal(cuda_double.loads, 1);
    cuGraphDestroy(graph);
}

TEST(a_draw_only_queues_vector_stores_on_its_stream)
{
    need_kernels();
    rw_cuda_stream stream = new_stream(0);
    void *out = device_memory(0, BYTES);
    struct double_state before = cuda_double;
    assert_ok(queue_uniform(stream, out, BYTES));
    assert_int_equal(cuda_double.waits, before.waits);
    assert_int_equal(cuda_double.allocations, before.allocations);
    assert_int_equal(cuda_double.loads, before.loads);
    assert_false(holds_the_draw(gpu0, out));
    assert_true(holds_the_draw(stream, out));
    assert_int_equal(cuda_double.vector_accesses - before.vector_accesses, BYTES / 16);
    assert_int_equal(cuda_double.scalar_accesses, before.scalar_accesses);
    assert_thread_is_as_it_was(NULL);
}

TEST(threads_stride_over_a_small_grid)
{
    need_kernels();
    uint64_t expected, found;
    unsigned char host[BYTES];
    rw_shard *shard;
    assert_ok(rw_shard_create_whole((int64_t[]){BYTES / 4}, 1, NULL, &shard));
    rw_tensor tensor = {"t", RW_FLOAT32, shard, device_memory(0, BYTES)};
    cuda_double.max_blocks = 3;
    assert_ok(queue_uniform(gpu0, tensor.data, BYTES));
    assert_ok(rw_cuda_digest_shards(gpu0, &tensor, 1, &found));
    cuda_double.max_blocks = 0;
    assert_true(holds_the_draw(gpu0, tensor.data));
    assert_ok(rw_cuda_to_host(gpu0, tensor.data, host, BYTES));
    assert_ok(rw_digest_array(RW_FLOAT32, host, BYTES / 4, &expected));
    assert_int_equal(found, expected);
    rw_shard_destroy(shard);
}

TEST(offsets_in_memory_pass_32_bits)
{
    need_kernels();
    const int64_t stride = (INT64_C(1) << 32) + 5;
    size_t bytes = (size_t)stride + 40;
    unsigned char expected[2][40];
    unsigned char *sparse =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(sparse != MAP_FAILED);
    rw_shard *shard;
    assert_ok(rw_shard_create_whole((int64_t[]){2, 40}, 2, NULL, &shard));
    rw_random_options options = {sizeof options, .strides = (int64_t[]){stride, 1}, .cuda = &gpu0};
    double_adopt(sparse, bytes);
    assert_ok(rw_random_bits(rw_key_from_seed(1), shard, RW_UINT8, sparse, bytes, &options));
    double_disown(sparse);
    cuda_double.eager = false;
    assert_ok(rw_random_bits(rw_key_from_seed(1), shard, RW_UINT8, expected, sizeof expected, NULL));
    assert_memory_equal(sparse, expected[0], 40);
    assert_memory_equal(sparse + stride, expected[1], 40);
    rw_shard_destroy(shard);
    munmap(sparse, bytes);
}

static long launches_for(const rw_range *ranges, size_t count)
{
    rw_shard *shard;
    assert_ok(rw_shard_create_ranges((int64_t[]){3, 64, 8}, 3, (rw_dim_ranges[]){{0}, {ranges, count}, {0}},
                                     NULL, &shard));
    rw_random_options options = {sizeof options, .cuda = &gpu0};
    long before = cuda_double.launches;
    assert_ok(rw_random_bits(rw_key_from_seed(1), shard, RW_UINT8, device_memory(0, BYTES), BYTES, &options));
    rw_shard_destroy(shard);
    return cuda_double.launches - before;
}

TEST(strided_and_zigzag_shards_take_one_launch)
{
    need_kernels();
    assert_int_equal(launches_for((rw_range[]){{2, 4}, {10, 12}, {18, 20}, {26, 28}}, 4), 1);
    assert_int_equal(launches_for((rw_range[]){{48, 56}, {8, 16}}, 2), 1);
    assert_int_equal(launches_for((rw_range[]){{0, 1}, {2, 4}, {5, 8}}, 3), 3);
    assert_int_equal(launches_for((rw_range[]){{5, 5}}, 1), 0);
}

TEST(the_callers_context_is_used_and_kept)
{
    need_kernels();
    rw_cuda_stream current = {RW_CUDA_CURRENT_DEVICE, NULL}, gpu1 = {1, NULL};
    assert_fails(rw_cuda_synchronize(current), RW_ERR_STATE, "no current CUDA context");
    static rwi_cu_context own;
    own = double_new_context(1);
    assert_int_equal(cuCtxPushCurrent_v2(own), 0);
    assert_int_equal(cuStreamCreate((rwi_cu_stream *)&current.handle, EXTRA_NON_BLOCKING), 0);
    void *out = device_memory(1, BYTES);
    assert_ok(queue_uniform(current, out, BYTES));
    assert_true(holds_the_draw((rw_cuda_stream){1, current.handle}, out));
    assert_ok(queue_uniform(gpu0, device_memory(0, BYTES), BYTES));
    assert_thread_is_as_it_was(own);

    long loads = cuda_double.loads;
    double_renew_context(own);
    assert_ok(queue_uniform(gpu1, out, BYTES));
    assert_int_equal(cuda_double.loads, loads + 1);
    assert_int_equal(cuCtxPopCurrent_v2(&own), 0);
    assert_fails(queue_uniform((rw_cuda_stream){1, current.handle}, out, BYTES), RW_ERR_INVALID,
                 "belongs to the device");
}

TEST(bad_memory_is_named_and_nothing_is_launched)
{
    need_kernels();
    long launches = cuda_double.launches;
    char *device = device_memory(0, 64);
    uint64_t host[8];
    rw_key key = rw_key_from_seed(1);
    assert_fails(queue_uniform(gpu0, host, 64), RW_ERR_INVALID, "is not device memory");
    assert_fails(queue_uniform(gpu0, device, 68), RW_ERR_INVALID, "past the end");
    assert_fails(queue_uniform(gpu0, device + 2, 16), RW_ERR_INVALID, "a multiple of 4 bytes");
    assert_fails(queue_uniform((rw_cuda_stream){1, NULL}, device, 64), RW_ERR_INVALID, "is on device 0");
    assert_fails(queue_uniform((rw_cuda_stream){2, NULL}, device, 64), RW_ERR_INVALID, "no CUDA device 2");
    assert_fails(rw_cuda_key_fold(gpu0, &key, 1, (rw_key *)device), RW_ERR_INVALID, "the key,");
    assert_fails(rw_cuda_key_fold(gpu0, (rw_key *)device, 1, NULL), RW_ERR_INVALID, "the folded key,");
    assert_fails(rw_cuda_to_host(gpu0, host, device, 8), RW_ERR_INVALID, "not host memory");

    rw_shard *shard, *partial;
    assert_ok(rw_shard_create_whole((int64_t[]){2, 4}, 2, NULL, &shard));
    rw_random_options options = {sizeof options, .cuda = &gpu0};
    assert_fails(rw_random_dropout(key, shard, 0.5, RW_FLOAT32, host, 64, device, 64, &options),
                 RW_ERR_INVALID, "the input,");
    options.device_key = &key;
    assert_fails(rw_random_bits(key, shard, RW_UINT8, device, 64, &options), RW_ERR_INVALID,
                 "the device key,");
    options =
        (rw_random_options){sizeof options, .row_ids = host, .row_count = 2, .row_dims = 1, .cuda = &gpu0};
    assert_fails(rw_random_bits(key, shard, RW_UINT8, device, 64, &options), RW_ERR_INVALID, "row ids,");
    options = (rw_random_options){sizeof options, .device_key = (rw_key *)device};
    assert_fails(rw_random_bits(key, shard, RW_UINT8, host, 64, &options), RW_ERR_INVALID,
                 "set the option cuda");

    uint64_t *sum = (uint64_t *)device;
    assert_ok(rw_shard_create_whole(
        NULL, 0, &(rw_shard_options){sizeof(rw_shard_options), .replica_count = 1, .partial = true},
        &partial));
    assert_fails(rw_cuda_digest_add(gpu0, shard, RW_UINT8, host, sum), RW_ERR_INVALID, "the tensor,");
    assert_fails(rw_cuda_digest_add(gpu0, shard, RW_UINT8, device, host), RW_ERR_INVALID, "sum,");
    assert_fails(rw_cuda_digest_add(gpu0, shard, (rw_dtype)99, device, sum), RW_ERR_INVALID, "type 99");
    assert_fails(rw_cuda_digest_add(gpu0, partial, RW_UINT8, device, sum), RW_ERR_INVALID, "partial");
    assert_int_equal(cuda_double.launches, launches);
    assert_thread_is_as_it_was(NULL);
    rw_shard_destroy(partial);
    rw_shard_destroy(shard);
}

TEST(a_failure_of_any_driver_call_is_reported_and_passes)
{
    need_kernels();
    rw_shard *shard;
    assert_ok(rw_shard_create_whole((int64_t[]){16}, 1, NULL, &shard));
    rw_cuda_stream stream = new_stream(1);
    rw_tensor tensor = {"t", RW_FLOAT32, shard, device_memory(1, 64)};
    static uint64_t digest;
    long call = 0;
    for (bool failed = true; failed;) {
        cuda_double.fail_call = ++call;
        rw_status status = queue_uniform(stream, tensor.data, 64);
        if (status == RW_OK)
            status = rw_cuda_digest_shards(stream, &tensor, 1, &digest);
        failed = cuda_double.fail_call == 0;
        cuda_double.fail_call = 0;
        /* A load that fails is tried again with the next image. */
        assert_true(status == RW_OK || (failed && strstr(rw_last_error(), "a planted failure")));
        assert_thread_is_as_it_was(NULL);
    }
    assert_true(call > 20);
    rw_shard_destroy(shard);
}

static void *draw_on_own_stream(void *stream)
{
    void *out = device_memory(0, BYTES);
    rw_cuda_stream own = *(rw_cuda_stream *)stream;
    return queue_uniform(own, out, BYTES) == RW_OK && holds_the_draw(own, out) ? stream : NULL;
}

TEST(threads_without_a_context_draw_side_by_side)
{
    need_kernels();
    pthread_t threads[4];
    rw_cuda_stream streams[4];
    for (int i = 0; i < 4; i++)
        streams[i] = new_stream(0);
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, draw_on_own_stream, &streams[i]), 0);
    for (int i = 0; i < 4; i++) {
        void *result;
        assert_int_equal(pthread_join(threads[i], &result), 0);
        assert_non_null(result);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_draw_may_be_captured),
        cmocka_unit_test(a_draw_only_queues_vector_stores_on_its_stream),
        cmocka_unit_test(threads_stride_over_a_small_grid),
        cmocka_unit_test(offsets_in_memory_pass_32_bits),
        cmocka_unit_test(strided_and_zigzag_shards_take_one_launch),
        cmocka_unit_test(the_callers_context_is_used_and_kept),
        cmocka_unit_test(bad_memory_is_named_and_nothing_is_launched),
        cmocka_unit_test(a_failure_of_any_driver_call_is_reported_and_passes),
        cmocka_unit_test(threads_without_a_context_draw_side_by_side),
    };
    unsetenv("RANKWISE_CUDA_DRIVER");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
