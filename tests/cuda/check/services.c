/* Digests, checkpoints, scratch buffers and timers on a GPU. */
#include "check.h"

static size_t bytes_of(const rw_tensor *tensor)
{
    return (size_t)rw_shard_local_count(tensor->shard) * rw_dtype_size(tensor->dtype);
}

static void check_one_digest(const gpu *on, uint64_t *seed, const rw_shard *shard, rw_dtype dtype)
{
    rw_tensor tensor = {"t", dtype, shard, NULL};
    size_t skip = next_random(seed) % 5 * rw_dtype_size(dtype);
    unsigned char *host = random_bytes(seed, skip + bytes_of(&tensor)),
                  *device = upload(on, host, skip + bytes_of(&tensor));
    uint64_t expected, found = 7, *sum = upload(on, &found, sizeof found);
    OK(rw_digest_shard(shard, dtype, host + skip, &expected));
    OK(rw_cuda_digest_add(on->stream, shard, dtype, device + skip, sum));
    OK(rw_cuda_to_host(on->stream, sum, &found, sizeof found));
    CHECK(found == expected + 7);
    tensor.data = device + skip;
    OK(rw_cuda_digest_shards(on->stream, &tensor, 1, &found));
    CHECK(found == expected);
    release(on, sum);
    release(on, device);
    free(host);
}

void check_digests(const gpu *on)
{
    uint64_t seed = 1;
    for (int round = 0; round < (on->quick ? 300 : 3000); round++) {
        snprintf(check_case, sizeof check_case, "round %d", round);
        rw_shard *shard = random_shard(&seed);
        check_one_digest(on, &seed, shard, (rw_dtype)(RW_FLOAT32 + round % RW_FLOAT8_E5M2));
        rw_shard_destroy(shard);
    }
    rw_shard *large;
    OK(rw_shard_create_whole((int64_t[]){on->quick ? 50001 : 100000001}, 1, NULL, &large));
    check_one_digest(on, &seed, large, RW_FLOAT32);
    rw_shard_destroy(large);
}

/* Each tensor is saved from one kind of memory and read into the other. */
void check_checkpoints(const gpu *on)
{
    const char *directory = make_directory();
    uint64_t seed = 2;
    rw_shard *shard;
    OK(rw_shard_create_whole((int64_t[]){301, 707}, 2, NULL, &shard));
    size_t bytes = (size_t)301 * 707 * 4;
    unsigned char *first = random_bytes(&seed, bytes), *second = random_bytes(&seed, bytes);
    unsigned char *host = random_bytes(&seed, bytes), *device = upload(on, first, bytes);

    rw_comm *comm;
    rw_store *store;
    rw_staging *staging;
    rw_checkpoint *checkpoint;
    rw_tensor saved[] = {{"model/a", RW_FLOAT32, shard, device}, {"model/b", RW_INT32, shard, second}};
    rw_tensor read[] = {{"model/a", RW_FLOAT32, shard, host}, {"model/b", RW_INT32, shard, device}};
    OK(rw_comm_create_single(&comm));
    OK(rw_cuda_staging_create(on->stream, RW_STAGING_MIN_BYTES, &staging));
    OK(rw_store_open(comm, directory, NULL, &store));
    OK(rw_store_save_staged(store, &(rw_checkpoint_info){sizeof(rw_checkpoint_info), .step = 1}, saved, 2,
                            staging));
    OK(rw_checkpoint_open(directory, 1, &checkpoint));
    OK(rw_checkpoint_read_staged(checkpoint, read, 2, staging));
    CHECK(memcmp(host, first, bytes) == 0);
    OK(rw_cuda_to_host(on->stream, device, host, bytes));
    CHECK(memcmp(host, second, bytes) == 0);

    rw_checkpoint_close(checkpoint);
    rw_store_close(store);
    rw_cuda_staging_destroy(staging);
    rw_comm_destroy(comm);
    rw_shard_destroy(shard);
    release(on, device);
    free(host);
    free(second);
    free(first);
    remove_directory(directory);
}

static rw_status queue_bits(const rw_cuda_stream *stream, void *out, size_t bytes)
{
    rw_random_options options = {sizeof options, .cuda = stream};
    return rw_random_bits(rw_key_from_seed(1), NULL, RW_UINT8, out, bytes, &options);
}

/* A buffer grows while another stream has yet to write and read it. */
void check_scratch(const gpu *on)
{
    size_t bytes = on->quick ? 1 << 12 : 1 << 26;
    uint64_t expected, found = 0, *sum = upload(on, &found, sizeof found);
    rw_scratch *scratch;
    rw_shard *shard;
    void *old, *grown, *host = malloc(bytes);
    OK(queue_bits(NULL, host, bytes));
    OK(rw_digest_array(RW_UINT8, host, bytes, &expected));
    OK(rw_shard_create_whole((int64_t[]){(int64_t)bytes}, 1, NULL, &shard));
    OK(rw_scratch_create(&(rw_scratch_options){sizeof(rw_scratch_options), .allocator = &on->allocator},
                         &scratch));
    OK(rw_scratch_get_flat(scratch, "buffer", RW_UINT8, (int64_t)bytes, &old));
    OK(queue_bits(&on->other_stream, old, bytes));
    OK(rw_cuda_digest_add(on->other_stream, shard, RW_UINT8, old, sum));
    OK(rw_scratch_get_flat(scratch, "buffer", RW_UINT8, 2 * (int64_t)bytes, &grown));
    OK(rw_cuda_to_host(on->other_stream, sum, &found, sizeof found));
    CHECK(found == expected);

    CHECK(rw_scratch_get_flat(scratch, "buffer", RW_UINT8, INT64_C(1) << 46, &old) == RW_ERR_NOMEM);
    OK(queue_bits(&on->stream, grown, 2 * bytes));
    rw_scratch_destroy(scratch);
    rw_shard_destroy(shard);
    release(on, sum);
    free(host);
}

/* Ending the capture fails if the timers have spoiled it. */
static void time_beside_a_capture(rw_timers *timers, rw_cuda_stream captured, unsigned char *device)
{
    extra_graph graph;
    double seconds;
    OK(driver.cuStreamBeginCapture_v2(captured.handle, EXTRA_CAPTURE_GLOBAL));
    OK(rw_timers_start(timers, "outer"));
    OK(queue_bits(&captured, device, 1 << 16));
    OK(rw_timer_elapsed(rw_timers_at(timers, 0), true, &seconds));
    OK(rw_timers_stop(timers, "outer"));
    OK(driver.cuStreamEndCapture(captured.handle, &graph));
    OK(driver.cuGraphDestroy(graph));
}

void check_timers(const gpu *on)
{
    uint64_t seed = 3;
    rw_cuda_stream blocking = {on->stream.device, NULL};
    OK(driver.cuStreamCreate((rwi_cu_stream *)&blocking.handle, EXTRA_BLOCKING));
    unsigned char *host = random_bytes(&seed, 1 << 16), *device = upload(on, host, 1 << 16);
    for (rw_cuda_timing timing = RW_CUDA_EVENTS; timing <= RW_CUDA_SYNCHRONIZE; timing++) {
        rw_timers *timers;
        double outer, inner;
        OK(rw_timers_create(NULL, &timers));
        OK(rw_timers_use_cuda(timers, on->stream, timing));
        OK(rw_timers_start(timers, "outer"));
        for (int i = 0; i < 5; i++) {
            OK(queue_bits(&on->stream, device, 1 << 16));
            OK(rw_timers_start(timers, "inner"));
            OK(queue_bits(&on->stream, device, 1 << 16));
            OK(rw_timers_stop(timers, "inner"));
        }
        OK(rw_timers_stop(timers, "outer"));
        OK(rw_timer_elapsed(rw_timers_at(timers, 0), true, &outer));
        OK(rw_timer_elapsed(rw_timers_at(timers, 1), true, &inner));
        CHECK(inner > 0 && outer > inner);
        time_beside_a_capture(timers, on->stream, device);
        time_beside_a_capture(timers, on->other_stream, device);
        OK(rw_timers_use_cuda(timers, (rw_cuda_stream){on->stream.device, NULL}, timing));
        time_beside_a_capture(timers, on->stream, device);
        time_beside_a_capture(timers, blocking, device);
        rw_timers_destroy(timers);
    }
    release(on, device);
    free(host);
}

void check_host_pointers(const gpu *on)
{
    char on_stack[64];
    void *pinned;
    OK(driver.cuMemAllocHost_v2(&pinned, 64));
    CHECK(queue_bits(&on->stream, on_stack, 64) == RW_ERR_INVALID &&
          strstr(rw_last_error(), "not device memory"));
    CHECK(queue_bits(&on->stream, pinned, 64) == RW_ERR_INVALID &&
          strstr(rw_last_error(), "not device memory"));
    OK(driver.cuMemFreeHost(pinned));
    OK(rw_cuda_synchronize(on->stream));
}
