/* Timers, memory and digests across ranks, where the double shows what a real GPU cannot. */
#include "fixture.h"
#include "ranks.h"

#define KERNEL_S (DOUBLE_KERNEL_MS / 1e3)

typedef struct timed {
    rw_cuda_stream stream;
    void *memory;
    rw_timers *timers;
    rw_timer *timer;
} timed;

static timed new_timed(rw_cuda_timing timing)
{
    need_kernels();
    timed made = {new_stream(0), device_memory(0, 64), NULL, NULL};
    assert_ok(rw_timers_create(NULL, &made.timers));
    assert_ok(rw_timers_use_cuda(made.timers, made.stream, timing));
    assert_ok(rw_timers_get(made.timers, "work", 0, &made.timer));
    return made;
}

/* Queues one kernel inside the timer, and one after it. */
static void time_a_kernel(const timed *t)
{
    assert_ok(rw_timer_start(t->timer));
    assert_ok(queue_uniform(t->stream, t->memory, 64));
    assert_ok(rw_timer_stop(t->timer));
    assert_ok(queue_uniform(t->stream, t->memory, 64));
}

static void assert_reads(const timed *t, int kernels)
{
    double seconds;
    assert_ok(rw_timer_elapsed(t->timer, true, &seconds));
    assert_float_equal(seconds, kernels * KERNEL_S, 1e-7);
}

TEST(event_timers_wait_only_when_read)
{
    timed t = new_timed(RW_CUDA_EVENTS);
    long waits = cuda_double.waits;
    for (int i = 0; i < 100; i++)
        time_a_kernel(&t);
    assert_int_equal(cuda_double.waits, waits);
    const char *line;
    assert_ok(rw_timers_line(t.timers, NULL, &line));
    assert_string_equal(line, "time (ms) | work: 200.00");
    rw_timers_destroy(t.timers);
    assert_int_equal(cuda_double.live_events, 0);
}

TEST(finished_events_are_used_again_without_a_read)
{
    timed t = new_timed(RW_CUDA_EVENTS);
    for (int i = 0; i < 50; i++) {
        time_a_kernel(&t);
        assert_ok(rw_cuda_synchronize(t.stream));
    }
    assert_int_equal(cuda_double.live_events, 2);
    assert_reads(&t, 50);
    rw_timers_destroy(t.timers);
}

TEST(a_running_timer_is_read_and_a_reset_drops_what_is_queued)
{
    timed t = new_timed(RW_CUDA_EVENTS);
    time_a_kernel(&t);
    assert_ok(rw_timer_start(t.timer));
    assert_ok(queue_uniform(t.stream, t.memory, 64));
    assert_reads(&t, 2);
    assert_ok(queue_uniform(t.stream, t.memory, 64));
    assert_ok(rw_timer_stop(t.timer));
    assert_reads(&t, 1);

    time_a_kernel(&t);
    rw_timer_reset(t.timer);
    time_a_kernel(&t);
    assert_reads(&t, 1);
    assert_float_equal(rw_timer_describe(t.timer).active_s, 5 * KERNEL_S, 1e-7);
    rw_timers_destroy(t.timers);
}

TEST(timers_leave_a_capture_on_any_stream_alone)
{
    for (rw_cuda_timing timing = RW_CUDA_EVENTS; timing <= RW_CUDA_SYNCHRONIZE; timing++) {
        timed t = new_timed(timing);
        extra_graph graph;
        capture(t.stream, NULL);
        time_a_kernel(&t);
        assert_reads(&t, 0);
        capture(t.stream, &graph);
        cuGraphDestroy(graph);

        rw_cuda_stream side = new_stream(0);
        double seconds;
        capture(side, NULL);
        time_a_kernel(&t);
        assert_ok(rw_timer_elapsed(t.timer, true, &seconds));
        assert_true(seconds > 0);
        capture(side, &graph);
        cuGraphDestroy(graph);
        rw_timers_destroy(t.timers);
    }
}

TEST(the_synchronising_mode_waits_at_each_start_and_stop)
{
    timed t = new_timed(RW_CUDA_SYNCHRONIZE);
    long waits = cuda_double.waits;
    time_a_kernel(&t);
    assert_int_equal(cuda_double.waits, waits + 2);
    assert_int_equal(cuda_double.live_events, 0);
    assert_true(rw_timer_describe(t.timer).active_s > 0);
    assert_fails(rw_timers_use_cuda(t.timers, t.stream, RW_CUDA_EVENTS), RW_ERR_STATE, "make a new set");
    assert_fails(rw_timers_use_cuda(t.timers, t.stream, (rw_cuda_timing)7), RW_ERR_INVALID, "is 7");
    assert_ok(rw_timers_use_cuda(t.timers, gpu0, RW_CUDA_SYNCHRONIZE));
    rw_timers_destroy(t.timers);

    assert_ok(rw_timers_create(NULL, &t.timers));
    assert_ok(rw_timers_start(t.timers, "early"));
    assert_fails(rw_timers_use_cuda(t.timers, gpu0, RW_CUDA_EVENTS), RW_ERR_STATE, "\"early\" is running");
    rw_timers_destroy(t.timers);
}

TEST(exhausted_memory_is_an_error)
{
    need_kernels();
    rw_shard *shard;
    rw_staging *staging;
    uint64_t digest;
    assert_ok(rw_shard_create_whole(NULL, 0, NULL, &shard));
    rw_tensor tensor = {"t", RW_INT8, shard, device_memory(1, 1)};
    size_t memory_bytes = cuda_double.memory_bytes;
    cuda_double.memory_bytes = 0;
    assert_null(device_memory(0, 1));
    assert_fails(rw_cuda_staging_create(gpu0, 0, &staging), RW_ERR_NOMEM, "out of memory");
    assert_null(staging);
    assert_fails(rw_cuda_digest_shards((rw_cuda_stream){1, NULL}, &tensor, 1, &digest), RW_ERR_NOMEM,
                 "out of memory");
    cuda_double.memory_bytes = memory_bytes;
    assert_ok(rw_cuda_digest_shards((rw_cuda_stream){1, NULL}, &tensor, 1, &digest));
    assert_fails(rw_cuda_staging_create(gpu0, 5, &staging), RW_ERR_INVALID, "5 bytes");
    rw_shard_destroy(shard);
}

TEST(many_digests_wait_once_a_batch)
{
    need_kernels();
    enum {
        TENSORS = 513
    };
    static rw_tensor tensors[TENSORS];
    uint64_t seed = 1, host[TENSORS], digests[TENSORS], expected, *device = device_memory(0, sizeof host);
    rw_shard *shard;
    assert_ok(rw_shard_create_whole(NULL, 0, NULL, &shard));
    for (int i = 0; i < TENSORS; i++) {
        host[i] = testing_random(&seed);
        tensors[i] = (rw_tensor){NULL, RW_UINT64, shard, i % 3 ? device + i : host + i};
    }
    assert_ok(rw_cuda_to_device(gpu0, host, device, sizeof host));
    long waits = cuda_double.waits;
    assert_ok(rw_cuda_digest_shards(gpu0, tensors, TENSORS, digests));
    assert_int_equal(cuda_double.waits, waits + 2);
    for (int i = 0; i < TENSORS; i++) {
        assert_ok(rw_digest_array(RW_UINT64, &host[i], 1, &expected));
        assert_int_equal(digests[i], expected);
    }
    rw_shard_destroy(shard);
}

/* A replicated tensor, which rank 1 keeps on the host, and a sharded one. */
static rw_status digest_on_a_rank(rw_comm *comm, void *drifts)
{
    int rank = rw_comm_rank(comm);
    int32_t values[6] = {1, 2, 3, 4, 5, drifts && rank == 2 ? 0 : 6},
            *device = device_memory(0, sizeof values);
    rw_shard *whole = NULL, *part = NULL;
    uint64_t each[2], total, expected_each[2], expected_total;
    rw_status status = rw_cuda_to_device(gpu0, values, device, sizeof values);
    if (status == RW_OK)
        status = rw_shard_create_whole((int64_t[]){6}, 1, NULL, &whole);
    if (status == RW_OK)
        status = rw_shard_create_flat((int64_t[]){6}, 1, (rw_range){2 * rank, 2 * rank + 2}, NULL, &part);
    rw_tensor on_host[] = {{"whole", RW_INT32, whole, values}, {"part", RW_INT32, part, values + rank}};
    rw_tensor on_device[] = {{"whole", RW_INT32, whole, rank == 1 ? values : device},
                             {"part", RW_INT32, part, device + rank}};
    if (status == RW_OK)
        status = rw_cuda_digest_tensors(comm, gpu0, on_device, 2, each, &total);
    if (status == RW_OK)
        status = rw_digest_tensors(comm, on_host, 2, expected_each, &expected_total);
    rw_shard_destroy(whole);
    rw_shard_destroy(part);
    rank_expect(drifts || status != RW_OK ||
                (total == expected_total && memcmp(each, expected_each, sizeof each) == 0));
    return status;
}

TEST(digests_across_ranks_equal_the_cpus_and_name_a_drift)
{
    need_kernels();
    assert_ok(testing_run_ranks(3, digest_on_a_rank, NULL, NULL));
    assert_fails(testing_run_ranks(3, digest_on_a_rank, "drifts", NULL), RW_ERR_MISMATCH,
                 "replicas of \"whole\" differ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(event_timers_wait_only_when_read),
        cmocka_unit_test(finished_events_are_used_again_without_a_read),
        cmocka_unit_test(a_running_timer_is_read_and_a_reset_drops_what_is_queued),
        cmocka_unit_test(timers_leave_a_capture_on_any_stream_alone),
        cmocka_unit_test(the_synchronising_mode_waits_at_each_start_and_stop),
        cmocka_unit_test(exhausted_memory_is_an_error),
        cmocka_unit_test(many_digests_wait_once_a_batch),
        cmocka_unit_test(digests_across_ranks_equal_the_cpus_and_name_a_drift),
    };
    unsetenv("RANKWISE_CUDA_DRIVER");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
