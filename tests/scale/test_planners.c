/* Meshes, micro-batches and the small collectives, for every rank of a large job. */
#include "scale.h"

#include <rankwise/data.h>
#include <rankwise/mesh.h>

#include <malloc.h>

#define TP 8
#define PP 4
#define DP (RANKS / TP / PP)

static size_t heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

static void check_groups(const rw_mesh *mesh, int rank, const int *all_groups)
{
    int group[DP], coordinates[3];
    assert_ok(rw_mesh_coordinates(mesh, rank, coordinates));
    assert_ok(rw_mesh_group(mesh, (const char *[]){"dp"}, 1, rank, group, DP));
    assert_int_equal(group[coordinates[1]], rank);
    assert_true(memcmp(group, all_groups + (ptrdiff_t)(coordinates[0] * TP + coordinates[2]) * DP,
                       sizeof group) == 0);
}

TEST(a_mesh_and_a_shard_take_the_same_memory_on_any_job)
{
    static int all_groups[RANKS];
    const int64_t shape[] = {1000003, 4099};
    const rw_placement placements[] = {RW_ZIGZAG_SHARD(1), RW_STRIDED_SHARD(0, TP), RW_SHARD(0)};
    size_t before = heap_bytes();
    rw_mesh *mesh;
    assert_ok(rw_mesh_create((rw_mesh_axis[]){{"pp", PP}, {"dp", DP}, {"tp", TP}}, 3, &mesh));
    assert_ok(rw_mesh_groups(mesh, (const char *[]){"dp"}, 1, all_groups, RANKS));
    int64_t covered = 0;
    size_t most = 0;
    for (int rank = 0; rank < RANKS; rank++) {
        rw_shard *shard;
        assert_ok(rw_shard_create(mesh, rank, shape, 2, placements, 3, &shard));
        covered += rw_shard_local_count(shard);
        if (rank % 1000 == 0)
            most = RWI_MAX(most, heap_bytes() - before);
        rw_shard_destroy(shard);
        check_groups(mesh, rank, all_groups);
    }
    assert_int_equal(covered, shape[0] * shape[1]);
    assert_true(most < 16 * KIB);
    rw_mesh_destroy(mesh);
}

TEST(each_ranks_sampler_reads_its_own_part_of_a_step_far_into_a_run)
{
    const int64_t batch_size = 5 * RANKS + 6;
    rw_batch_options batches = RW_BATCH_OPTIONS_INIT;
    batches.micro_batch_size = 2;
    batches.global_batch_size = batch_size;
    rw_schedule *schedule;
    assert_ok(rw_schedule_create(&batches, &schedule));
    rw_sampler_options options = RW_SAMPLER_OPTIONS_INIT;
    options.size = 1000000000000;
    options.dp_size = RANKS;
    assert_ok(rw_schedule_advance(schedule, 0, 1000000000, &options.start));
    options.stop = options.start + 1;

    uint64_t next = options.start;
    for (options.dp_rank = 0; options.dp_rank < RANKS; options.dp_rank++) {
        rw_sampler *sampler;
        uint64_t indices[8], positions[8], expected[8];
        size_t count;
        assert_ok(rw_sampler_create(schedule, &options, &sampler));
        assert_ok(rw_sampler_read(sampler, indices, positions, 8, &count));
        assert_true((count == 4 || count == 6) && positions[0] == next);
        assert_ok(rw_sample_indices(options.key, options.size, next, expected, count));
        assert_memory_equal(indices, expected, count * sizeof *indices);
        next += count;
        rw_sampler_destroy(sampler);
    }
    assert_int_equal(next - options.start, batch_size);
    rw_schedule_destroy(schedule);
}

static rw_status decide_and_broadcast(rw_comm *comm, void *unused)
{
    (void)unused;
    uint8_t flags = rw_comm_rank(comm) == RANKS - 3 ? 4 : 0;
    int64_t news = rw_comm_rank(comm);
    RWI_TRY(rw_comm_any(comm, "stopping", &flags));
    RWI_TRY(rw_comm_broadcast(comm, "news", 77, &news, sizeof news));
    rank_expect(flags == 4 && news == 77);
    return RW_OK;
}

TEST(a_decision_and_a_broadcast_take_a_logarithm_of_messages)
{
    traffic most;
    assert_ok(simulation_run((simulation){RANKS, decide_and_broadcast, NULL, false}, &most));
    print_traffic("a decision and a broadcast", RANKS, most);
    assert_int_equal(most.sent_messages, 3 * LOG_RANKS);
    assert_int_equal(most.sent_bytes, 3 * LOG_RANKS * 8);
    assert_int_equal(most.peers, LOG_RANKS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mesh_and_a_shard_take_the_same_memory_on_any_job),
        cmocka_unit_test(each_ranks_sampler_reads_its_own_part_of_a_step_far_into_a_run),
        cmocka_unit_test(a_decision_and_a_broadcast_take_a_logarithm_of_messages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
