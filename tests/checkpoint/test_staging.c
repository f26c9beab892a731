/* Saving from, and reading to, memory that the CPU cannot address. */
#include "device.h"

#include "base/file.h"

/* A row is larger than the staging buffer, and no size is a multiple of it. */
static const int64_t shape[] = {5, 7, 10007};
#define TENSOR_BYTES ((size_t)5 * 7 * 10007 * 8)

static rw_tensor cut(int rank, int size, rw_placement placement, uint64_t salt)
{
    rw_mesh *mesh;
    rw_shard *shard;
    if (rw_mesh_create(&(rw_mesh_axis){"a", size}, 1, &mesh) != RW_OK ||
        rw_shard_create(mesh, rank, shape, 3, &placement, 1, &shard) != RW_OK)
        abort();
    rw_mesh_destroy(mesh);
    return make_tensor("model/w", RW_INT64, shard, salt);
}

typedef struct scene {
    const char *run_dir;
    rw_placement placement;
    uint64_t step;
    bool on_host;
    fake_device devices[3];
} scene;

static rw_status save_tied_pair(rw_comm *comm, void *context)
{
    scene *setting = context;
    rw_tensor host = cut(rw_comm_rank(comm), rw_comm_size(comm), setting->placement, 0);
    rw_tensor tensors[] = {host, host};
    tensors[1].name = "model/tied";
    if (!setting->on_host)
        tensors[0].data = tensors[1].data = across(host.data);
    rw_staging staging = staging_for(&setting->devices[rw_comm_rank(comm)]);
    rw_checkpoint_info info = RW_CHECKPOINT_INFO_INIT;
    info.step = setting->step;
    rw_store *store;
    rw_status status = rw_store_open(comm, setting->run_dir, NULL, &store);
    if (status == RW_OK)
        status = rw_store_save_staged(store, &info, tensors, 2, &staging);
    rw_store_close(store);
    drop_tensor(host);
    return status;
}

static char *manifest_of(const char *name)
{
    char *text;
    assert_ok(rwi_read_file(testing_path(name), 1 << 20, &text, NULL));
    return text;
}

/* A manifest holds each header's checksum, and a header each block's. */
TEST(the_files_are_the_same_as_from_the_host)
{
    scene device = {.run_dir = testing_path("device"), .placement = RW_SHARD(2)}, host = device;
    host.run_dir = testing_path("host");
    host.on_host = true;
    assert_ok(testing_run_ranks(3, save_tied_pair, &device, NULL));
    assert_ok(testing_run_ranks(3, save_tied_pair, &host, NULL));
    char *one = manifest_of("device/checkpoints/step-000000000/manifest.json");
    char *other = manifest_of("host/checkpoints/step-000000000/manifest.json");
    assert_string_equal(one, other);
    free(one);
    free(other);
    assert_int_equal(device.devices[0].bytes + device.devices[1].bytes + device.devices[2].bytes,
                     TENSOR_BYTES);
    assert_int_equal(device.devices[0].longest, RW_STAGING_MIN_BYTES);
    assert_int_equal(host.devices[0].copies, 0);
}

TEST(any_layout_is_read_in_a_few_long_copies)
{
    const rw_placement cuts[] = {RW_REPLICATE, RW_SHARD(0), RW_ZIGZAG_SHARD(1), RW_STRIDED_SHARD(2, 3),
                                 RW_FLAT_SHARD};
    for (size_t saved = 0; saved < RWI_COUNT(cuts); saved++) {
        scene setting = {.run_dir = testing_path("layouts"), .placement = cuts[saved], .step = saved};
        assert_ok(testing_run_ranks(3, save_tied_pair, &setting, NULL));
        rw_checkpoint *checkpoint;
        assert_ok(rw_checkpoint_open(setting.run_dir, saved, &checkpoint));
        for (size_t read = 0; read < RWI_COUNT(cuts); read++) {
            rw_tensor expected = cut(1, 2, cuts[read], 0);
            fake_device device = {0};
            assert_ok(read_to_device_and_compare(checkpoint, &expected, 1, &device));
            assert_int_equal(device.bytes, bytes_of(&expected));
            assert_in_range(device.longest, 1, RW_STAGING_MIN_BYTES);
            assert_in_range(device.copies, 1, 2 * device.bytes / RW_STAGING_MIN_BYTES + 1);
            drop_tensor(expected);
        }
        rw_checkpoint_close(checkpoint);
    }
}

#define LARGE 1100003

static rw_status save_replicated(rw_comm *comm, void *context)
{
    scene *setting = context;
    rw_tensor host = make_tensor("model/w", RW_INT64, flat_shard(LARGE, 0, LARGE), 0), tensor = host;
    tensor.data = across(host.data);
    rw_staging staging = staging_for(&setting->devices[rw_comm_rank(comm)]);
    rw_store *store;
    rw_checkpoint *checkpoint;
    RWI_TRY(rw_store_open(comm, setting->run_dir, NULL, &store));
    RWI_TRY(rw_store_save_staged(store, &(rw_checkpoint_info)RW_CHECKPOINT_INFO_INIT, &tensor, 1, &staging));
    RWI_TRY(rw_checkpoint_open(setting->run_dir, 0, &checkpoint));
    RWI_TRY(read_and_compare(checkpoint, host));
    rw_checkpoint_close(checkpoint);
    rw_store_close(store);
    drop_tensor(host);
    return RW_OK;
}

TEST(a_replica_copies_only_the_part_that_it_writes)
{
    scene setting = {.run_dir = testing_path("replicas")};
    assert_ok(testing_run_ranks(2, save_replicated, &setting, NULL));
    assert_in_range(setting.devices[0].bytes, 4 * LARGE - 4, 4 * LARGE + 4);
    assert_int_equal(setting.devices[0].bytes + setting.devices[1].bytes, 8 * LARGE);
}

TEST(a_failed_copy_on_one_rank_fails_the_save_on_all)
{
    scene setting = {.run_dir = testing_path("failing"), .placement = RW_SHARD(2), .step = 1};
    assert_ok(testing_run_ranks(3, save_tied_pair, &setting, NULL));
    setting.step = 2;
    setting.devices[2] = (fake_device){.failing_copy = 3, .failure = RW_ERR_SYSTEM};
    testing_outcome outcomes[3];
    assert_fails(testing_run_ranks(3, save_tied_pair, &setting, outcomes), RW_ERR_SYSTEM,
                 "\"model/w\" from its device: it fell off the bus");
    for (int rank = 0; rank < 3; rank++)
        assert_int_equal(outcomes[rank].status, RW_ERR_SYSTEM);
    assert_string_equal(steps_in(setting.run_dir), "1");
    assert_false(exists("failing/checkpoints/step-000000002"));
}

static rw_status load_with_a_bad_device(void *expected, rw_checkpoint *checkpoint)
{
    fake_device device = {.failing_copy = 2, .failure = RW_ERR_FORMAT};
    return read_to_device_and_compare(checkpoint, expected, 1, &device);
}

TEST(a_devices_failure_is_never_taken_for_damage)
{
    scene setting = {.run_dir = testing_path("blameless"), .placement = RW_REPLICATE};
    for (setting.step = 1; setting.step <= 2; setting.step++)
        assert_ok(testing_run_ranks(1, save_tied_pair, &setting, NULL));
    rw_tensor expected = cut(0, 1, setting.placement, 0);
    rw_store *store;
    rw_checkpoint *checkpoint;
    assert_ok(rw_store_open(NULL, setting.run_dir, NULL, &store));
    assert_fails(rw_store_resume(store, load_with_a_bad_device, &expected, &checkpoint), RW_ERR_FORMAT,
                 "to its device");
    assert_null(strstr(rw_last_error(), "damaged"));
    assert_string_equal(steps_in(setting.run_dir), "1 2");
    rw_store_close(store);
    drop_tensor(expected);
}

TEST(a_bad_staging_is_named)
{
    rw_store *store;
    rw_checkpoint *checkpoint;
    rw_checkpoint_info info = RW_CHECKPOINT_INFO_INIT;
    rw_staging staging = RW_STAGING_INIT;
    assert_ok(rw_store_open(NULL, testing_path("bad"), NULL, &store));
    assert_fails(rw_store_save_staged(store, &info, NULL, 0, &staging), RW_ERR_INVALID, "no to_host");
    staging.to_host = copy_to_host;
    staging.buffer_bytes = RW_STAGING_MIN_BYTES - 1;
    assert_fails(rw_store_save_staged(store, &info, NULL, 0, &staging), RW_ERR_INVALID, "262143 bytes");
    staging.buffer_bytes = 0;
    assert_ok(rw_store_save_staged(store, &info, NULL, 0, &staging));
    assert_ok(rw_checkpoint_open(testing_path("bad"), 0, &checkpoint));
    assert_fails(rw_checkpoint_read_staged(checkpoint, NULL, 0, &staging), RW_ERR_INVALID, "no from_host");
    rw_checkpoint_close(checkpoint);
    rw_store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_files_are_the_same_as_from_the_host),
        cmocka_unit_test(any_layout_is_read_in_a_few_long_copies),
        cmocka_unit_test(a_replica_copies_only_the_part_that_it_writes),
        cmocka_unit_test(a_failed_copy_on_one_rank_fails_the_save_on_all),
        cmocka_unit_test(a_devices_failure_is_never_taken_for_damage),
        cmocka_unit_test(a_bad_staging_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
