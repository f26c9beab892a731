/* Plans for very large jobs, which need no ranks to run. */
#include "fixture.h"

#include "base/clock.h"
#include "base/file.h"
#include "checkpoint/inventory.h"
#include "checkpoint/plan.h"

#define TENSORS 300
#define SHAPES 6

typedef struct job {
    rw_mesh *mesh;
    rw_placement placements[2];
    rw_shard *shards[SHAPES];
    rw_tensor tensors[TENSORS];
    char names[TENSORS][48];
    rwi_manifest manifest;
    rwi_orders orders;
    size_t gathered_bytes;
} job;

static void become(job *world, int rank)
{
    static const int64_t shapes[SHAPES][2] = {{131072, 16384}, {16384, 16384}, {65536, 16384},
                                              {16384, 65536},  {49152, 16384}, {16384, 1}};
    for (int i = 0; i < SHAPES; i++) {
        rw_shard_destroy(world->shards[i]);
        assert_ok(rw_shard_create(world->mesh, rank, shapes[i], 2, world->placements, 2, &world->shards[i]));
    }
    /* Planning never reads the data, so any distinct addresses serve. */
    for (int i = 0; i < TENSORS; i++)
        world->tensors[i] =
            (rw_tensor){world->names[i], RW_FLOAT32, world->shards[i % SHAPES], world->names[i]};
}

static void make_plan(job *world)
{
    int size = rw_mesh_size(world->mesh);
    rw_blob *blobs = calloc((size_t)size, sizeof *blobs);
    uint64_t *hashes = calloc((size_t)size, sizeof *hashes);
    assert_true(blobs && hashes);
    for (int i = 0; i < TENSORS; i++)
        snprintf(world->names[i], sizeof world->names[i], "model/layers.%d.weight", i);
    for (int rank = 0; rank < size; rank++) {
        become(world, rank);
        rwi_inventory inventory;
        assert_ok(rwi_inventory_take(world->tensors, TENSORS, &(rwi_stage){0}, &inventory));
        hashes[rank] = inventory.catalogue_hash;
        size_t bytes =
            rwi_catalogue_sender(hashes, rank) == rank ? inventory.bytes : inventory.catalogue_offset;
        blobs[rank] = (rw_blob){realloc(inventory.message, bytes), bytes};
        world->gathered_bytes += bytes;
    }
    int64_t start_ns = rwi_monotonic_ns();
    assert_ok(rwi_plan_make(blobs, hashes, size, &world->manifest, &world->orders));
    printf("planned in %.3f s\n", (double)(rwi_monotonic_ns() - start_ns) / 1e9);
    for (int rank = 0; rank < size; rank++)
        free((void *)blobs[rank].data);
    free(blobs);
    free(hashes);
}

static size_t write_and_read_manifest(rwi_manifest *manifest)
{
    assert_ok(rwi_manifest_set_info(manifest, &(rw_checkpoint_info)RW_CHECKPOINT_INFO_INIT));
    manifest->files = calloc((size_t)manifest->world_size, sizeof *manifest->files);
    assert_non_null(manifest->files);
    for (int rank = 0; rank < manifest->world_size; rank++)
        manifest->files[manifest->file_count++] = (rwi_listed_file){rank, 1 << 30, 0};
    char *text;
    size_t bytes;
    assert_ok(rwi_manifest_format(manifest, &text, &bytes));
    rwi_manifest read = {0};
    int64_t start_ns = rwi_monotonic_ns();
    assert_ok(rwi_manifest_parse(".", text, bytes, &read));
    free(text);
    printf("read %zu bytes in %.3f s\n", bytes, (double)(rwi_monotonic_ns() - start_ns) / 1e9);
    assert_int_equal(read.layout_count, SHAPES);
    rwi_manifest_clear(&read);
    return bytes;
}

static void check_job(const char *mesh, rw_placement outer)
{
    job *world = calloc(1, sizeof *world);
    assert_non_null(world);
    assert_ok(rw_mesh_parse(mesh, &world->mesh));
    world->placements[0] = outer;
    world->placements[1] = (rw_placement)RW_SHARD(0);
    make_plan(world);
    printf("gathered %zu bytes, broadcast %zu\n", world->gathered_bytes,
           world->orders.count * sizeof(rwi_order));
    assert_in_range(world->gathered_bytes, 1, 12 << 20);
    assert_in_range(world->orders.count * sizeof(rwi_order), 1, 2 << 20);
    assert_in_range(write_and_read_manifest(&world->manifest), 1, 8 << 20);

    int64_t total = 0;
    for (int i = 0; i < TENSORS; i++)
        total += rw_shard_global_count(world->tensors[i].shard);
    int64_t fair = total / rw_mesh_size(world->mesh);
    for (int rank = 0; rank < rw_mesh_size(world->mesh); rank += 127) {
        rw_range shares[TENSORS] = {0};
        become(world, rank);
        assert_ok(rwi_plan_shares(&world->orders, rank, 0, world->tensors, shares));
        int64_t written = 0;
        for (int i = 0; i < TENSORS; i++)
            written += shares[i].stop - shares[i].start;
        assert_in_range(written, fair * 8 / 10, fair * 12 / 10);
    }
    for (int i = 0; i < SHAPES; i++)
        rw_shard_destroy(world->shards[i]);
    rwi_manifest_clear(&world->manifest);
    free(world->orders.list);
    rw_mesh_destroy(world->mesh);
    free(world);
}

TEST(a_fully_sharded_job_of_16384_ranks_has_a_small_plan)
{
    check_job("a=2048,b=8", (rw_placement)RW_SHARD(0));
}

TEST(replicas_among_16384_ranks_share_the_writing_evenly)
{
    check_job("a=2048,b=8", (rw_placement)RW_REPLICATE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fully_sharded_job_of_16384_ranks_has_a_small_plan),
        cmocka_unit_test(replicas_among_16384_ranks_share_the_writing_evenly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
