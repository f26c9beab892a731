#include "device.h"

#include "base/file.h"

#define TENSORS 40

typedef struct scene {
    const char *run_dir;
    uint64_t seed;
} scene;

static const rw_dtype dtypes[] = {RW_UINT8, RW_BFLOAT16, RW_FLOAT32, RW_INT64};

static int below(uint64_t *seed, int limit)
{
    return (int)(testing_random(seed) % (uint64_t)limit);
}

/* Deals the indices of one dimension to the ranks in a shuffled order. */
static rw_status deal_by_hand(const int64_t *shape, int ndim, rw_comm *comm, uint64_t *seed, rw_shard **out)
{
    int dim = below(seed, ndim);
    rw_range mine[128];
    rw_dim_ranges dims[RW_MAX_DIMS] = {0};
    dims[dim].ranges = mine;
    for (int64_t i = 0; i < shape[dim]; i++) {
        size_t place = testing_random(seed) % (dims[dim].count + 1);
        if (below(seed, rw_comm_size(comm)) != rw_comm_rank(comm))
            continue;
        memmove(mine + place + 1, mine + place, (dims[dim].count++ - place) * sizeof *mine);
        mine[place] = (rw_range){i, i + 1};
    }
    return rw_shard_create_ranges(shape, ndim, dims, NULL, out);
}

static rw_status cut_on_a_mesh(const int64_t *shape, int ndim, rw_comm *comm, uint64_t *seed, rw_shard **out)
{
    int size = rw_comm_size(comm), inner = size % 2 == 0 ? 2 : 1;
    rw_mesh *mesh;
    RWI_TRY(rw_mesh_create((rw_mesh_axis[]){{"a", size / inner}, {"b", inner}}, 2, &mesh));
    bool flat = ndim == 0 || below(seed, 4) == 0;
    rw_placement placements[2];
    for (int axis = 0; axis < 2; axis++) {
        int dim = flat ? 0 : below(seed, ndim);
        rw_placement cuts[] = {RW_SHARD(dim), RW_STRIDED_SHARD(dim, 3), RW_ZIGZAG_SHARD(dim), RW_FLAT_SHARD};
        placements[axis] = below(seed, 4) == 0 ? (rw_placement)RW_REPLICATE : cuts[flat ? 3 : below(seed, 3)];
    }
    rw_status status = rw_shard_create(mesh, rw_comm_rank(comm), shape, ndim, placements, 2, out);
    rw_mesh_destroy(mesh);
    return status;
}

/* The tensors depend on the seed alone, and their layouts on the world's size too. */
static rw_status make_scene(rw_comm *comm, uint64_t seed, char names[][24], rw_tensor *tensors)
{
    uint64_t layout_seed = seed * 100 + (uint64_t)rw_comm_size(comm);
    for (int i = 0; i < TENSORS; i++) {
        int ndim = i == 0 ? 3 : below(&seed, 5);
        int64_t shape[4];
        for (int d = 0; d < ndim; d++)
            shape[d] = i == 0 ? 40 + below(&seed, 30) : below(&seed, 11);
        rw_shard *shard;
        bool by_hand = ndim > 0 && below(&layout_seed, 4) == 0;
        RWI_TRY((by_hand ? deal_by_hand : cut_on_a_mesh)(shape, ndim, comm, &layout_seed, &shard));
        snprintf(names[i], sizeof names[i], "model/%d", i);
        tensors[i] = make_tensor(names[i], i == 0 ? RW_INT64 : dtypes[below(&seed, 4)], shard, (uint64_t)i);
    }
    return RW_OK;
}

static rw_status compare_all(void *context, rw_checkpoint *checkpoint)
{
    for (int i = 0; i < TENSORS; i++)
        RWI_TRY(read_and_compare(checkpoint, ((const rw_tensor *)context)[i]));
    fake_device device = {0};
    return read_to_device_and_compare(checkpoint, context, TENSORS, &device);
}

static rw_status save_or_load(rw_comm *comm, void *context)
{
    const scene *setting = context;
    char names[TENSORS][24];
    rw_tensor tensors[TENSORS];
    rw_store *store;
    rw_checkpoint *checkpoint;
    RWI_TRY(make_scene(comm, setting->seed, names, tensors));
    RWI_TRY(rw_store_open(comm, setting->run_dir, NULL, &store));
    RWI_TRY(rw_store_resume(store, compare_all, tensors, &checkpoint));
    RWI_TRY(checkpoint ? rw_checkpoint_verify(checkpoint) : save_step(store, 1, tensors, TENSORS));
    rw_checkpoint_close(checkpoint);
    rw_store_close(store);
    for (int i = 0; i < TENSORS; i++)
        drop_tensor(tensors[i]);
    return RW_OK;
}

TEST(any_layout_loads_on_any_other)
{
    for (uint64_t seed = 1; seed <= 32; seed++) {
        char name[32];
        snprintf(name, sizeof name, "any-%d", (int)seed);
        scene setting = {testing_path(name), seed};
        int savers = 1 + (int)(seed % 8);
        assert_ok(testing_run_ranks(savers, save_or_load, &setting, NULL));
        assert_string_equal(steps_in(setting.run_dir), "1");
        assert_ok(testing_run_ranks(1 + (savers + (int)(seed / 8)) % 8, save_or_load, &setting, NULL));
        assert_ok(testing_run_ranks(1, save_or_load, &setting, NULL));
    }
}

#define LARGE 2000003

static rw_status save_replicated(rw_comm *comm, void *run_dir)
{
    rw_tensor tensor = make_tensor("model/large", RW_INT64, flat_shard(LARGE, 0, LARGE), 0);
    rw_status status = open_and_save(comm, run_dir, 1, &tensor, 1);
    drop_tensor(tensor);
    return status;
}

static long bytes_read_so_far(void)
{
    char *text;
    if (rwi_read_file("/proc/self/io", 4096, &text, NULL) != RW_OK) {
        printf("skipped: this kernel does not count a process's reads\n");
        return -1;
    }
    long bytes = strtol(text + strlen("rchar:"), NULL, 10);
    free(text);
    return bytes;
}

TEST(replicas_split_one_large_tensor_and_a_reader_takes_only_its_blocks)
{
    const char *run_dir = testing_path("large");
    assert_ok(testing_run_ranks(3, save_replicated, (void *)run_dir, NULL));
    assert_true(exists("large/checkpoints/step-000000001/rank-00002.safetensors"));
    rw_checkpoint *checkpoint;
    assert_ok(rw_checkpoint_open(run_dir, 1, &checkpoint));
    assert_in_range(rw_checkpoint_bytes(checkpoint), 8 * LARGE, 8 * LARGE + 4096);
    rw_tensor whole = make_tensor("model/large", RW_INT64, flat_shard(LARGE, 0, LARGE), 0);
    rw_tensor across_parts = make_tensor("model/large", RW_INT64, flat_shard(LARGE, 600000, 700000), 0);
    assert_ok(read_and_compare(checkpoint, whole));

    long before = bytes_read_so_far();
    assert_ok(read_and_compare(checkpoint, across_parts));
    if (before >= 0)
        assert_in_range(bytes_read_so_far() - before, 800000, 800000 + 2 * (256 << 10));
    rw_checkpoint_close(checkpoint);
    drop_tensor(whole);
    drop_tensor(across_parts);
}

/* "tied" shares its memory on every rank that has any of it, and "half" only on rank 0. */
static rw_status save_tied(rw_comm *comm, void *run_dir)
{
    int64_t rank = rw_comm_rank(comm), start = RWI_MIN(rank * 5000, 10000),
            stop = RWI_MIN(start + 5000, 10000);
    rw_tensor first = make_tensor("model/first", RW_FLOAT32, flat_shard(10000, start, stop), 0);
    rw_tensor own = make_tensor("model/half", RW_FLOAT32, flat_shard(10000, start, stop), 7);
    rw_tensor tensors[] = {first, first, rank == 0 ? first : own};
    tensors[1].name = "model/tied";
    tensors[2].name = "model/half";
    rw_status status = open_and_save(comm, run_dir, 1, tensors, 3);
    drop_tensor(first);
    drop_tensor(own);
    return status;
}

TEST(shared_memory_is_stored_once)
{
    const char *run_dir = testing_path("tied");
    assert_ok(testing_run_ranks(3, save_tied, (void *)run_dir, NULL));
    rw_checkpoint *checkpoint;
    assert_ok(rw_checkpoint_open(run_dir, RW_NEWEST_STEP, &checkpoint));
    assert_string_equal(rw_checkpoint_find_tensor(checkpoint, "model/tied")->same_as, "model/first");
    assert_null(rw_checkpoint_find_tensor(checkpoint, "model/half")->same_as);
    assert_in_range(rw_checkpoint_bytes(checkpoint), 80000, 81000);
    rw_tensor tied = make_tensor("model/tied", RW_FLOAT32, flat_shard(10000, 0, 10000), 0);
    rw_tensor half = make_tensor("model/half", RW_FLOAT32, flat_shard(10000, 5000, 10000), 7);
    assert_ok(read_and_compare(checkpoint, tied));
    assert_ok(read_and_compare(checkpoint, half));
    rw_checkpoint_close(checkpoint);
    drop_tensor(tied);
    drop_tensor(half);
}

/* Like pipeline stages: each rank has a tensor of its own, but the last has none. */
static rw_status save_stages(rw_comm *comm, void *run_dir)
{
    int rank = rw_comm_rank(comm);
    char name[32];
    snprintf(name, sizeof name, "model/stage%d", rank);
    rw_tensor tensor = make_tensor(name, RW_INT16, flat_shard(9, 0, 9), (uint64_t)rank);
    rw_status status = open_and_save(comm, run_dir, 1, &tensor, rank + 1 < rw_comm_size(comm));
    drop_tensor(tensor);
    return status;
}

TEST(ranks_may_hold_different_tensors)
{
    const char *run_dir = testing_path("stages");
    assert_ok(testing_run_ranks(41, save_stages, (void *)run_dir, NULL));
    rw_checkpoint *checkpoint;
    assert_ok(rw_checkpoint_open(run_dir, 1, &checkpoint));
    assert_int_equal(rw_checkpoint_tensor_count(checkpoint), 40);
    assert_ok(rw_checkpoint_verify(checkpoint));
    for (size_t i = 0; i < 40; i++) {
        rw_tensor tensor =
            make_tensor(rw_checkpoint_tensor_at(checkpoint, i)->name, RW_INT16, flat_shard(9, 0, 9), i);
        assert_ok(read_and_compare(checkpoint, tensor));
        drop_tensor(tensor);
    }
    assert_null(rw_checkpoint_tensor_at(checkpoint, 40));
    rw_checkpoint_close(checkpoint);
}

/* Rank 0 saves elements 0 to 5 of 10, as float32 at step 1, and rank 1 saves this. */
typedef struct second_rank {
    int64_t length, start, stop;
    rw_dtype dtype;
    uint64_t step;
    const char *name;
    rw_status status;
    const char *message;
} second_rank;

static rw_status save_in_disagreement(rw_comm *comm, void *context)
{
    second_rank mine = {10, 0, 5, RW_FLOAT32, 1, "model/w", RW_OK, ""};
    if (rw_comm_rank(comm) == 1)
        mine = *(const second_rank *)context;
    rw_tensor tensor = make_tensor(mine.name, mine.dtype, flat_shard(mine.length, mine.start, mine.stop), 0);
    rw_status status = open_and_save(comm, "disagreement", mine.step, &tensor, 1);
    drop_tensor(tensor);
    return status;
}

TEST(ranks_that_disagree_all_fail_and_save_nothing)
{
    second_rank cases[] = {
        {10, 6, 10, RW_FLOAT32, 1, "model/w", RW_ERR_MISMATCH, "only 9 of the 10 elements of \"model/w\""},
        {10, 4, 10, RW_FLOAT32, 1, "model/w", RW_ERR_MISMATCH, "overlap"},
        {10, 4, 9, RW_FLOAT32, 1, "model/w", RW_ERR_MISMATCH, "overlap"},
        {11, 5, 11, RW_FLOAT32, 1, "model/w", RW_ERR_MISMATCH, "[10] on rank 0 but [11] on rank 1"},
        {10, 5, 10, RW_INT32, 1, "model/w", RW_ERR_MISMATCH, "float32 on rank 0 but int32 on rank 1"},
        {10, 5, 10, RW_FLOAT32, 2, "model/w", RW_ERR_MISMATCH, "the step is 2 here but 1 on rank 0"},
        {10, 5, 10, RW_FLOAT32, 1, "", RW_ERR_INVALID, "has no name"},
        {10, 5, 10, RW_FLOAT32, 1, "\xff", RW_ERR_INVALID, "not UTF-8"},
        {10, 5, 10, RW_FLOAT32, 1, "__metadata__", RW_ERR_INVALID, "reserves"},
    };
    assert_int_equal(chdir(testing_path(".")), 0);
    for (size_t i = 0; i < RWI_COUNT(cases); i++) {
        testing_outcome outcomes[2];
        assert_fails(testing_run_ranks(2, save_in_disagreement, &cases[i], outcomes), cases[i].status,
                     cases[i].message);
        assert_string_equal(outcomes[0].error, outcomes[1].error);
        assert_false(exists("disagreement/checkpoints/step-000000001"));
    }
}

TEST(bad_tensors_are_refused_by_name)
{
    const char *run_dir = testing_path("bad");
    rw_tensor good = make_tensor("model/w", RW_FLOAT32, flat_shard(4, 0, 4), 0), bad = good;
    assert_fails(open_and_save(NULL, run_dir, 1, (rw_tensor[]){good, good}, 2), RW_ERR_INVALID, "twice");
    bad.data = NULL;
    assert_fails(open_and_save(NULL, run_dir, 1, &bad, 1), RW_ERR_INVALID, "\"model/w\" has no data");

    rw_shard_options options = RW_SHARD_OPTIONS_INIT;
    options.partial = true;
    rw_shard *partial, *longer = flat_shard(5, 0, 4);
    assert_ok(rw_shard_create_whole((int64_t[]){4}, 1, &options, &partial));
    bad = (rw_tensor){"model/w", RW_FLOAT32, partial, good.data};
    assert_fails(open_and_save(NULL, run_dir, 1, &bad, 1), RW_ERR_INVALID, "partial");
    assert_ok(open_and_save(NULL, run_dir, 1, &good, 1));

    rw_checkpoint *checkpoint;
    assert_ok(rw_checkpoint_open(run_dir, 1, &checkpoint));
    float untouched[4] = {0};
    rw_tensor wanted[] = {{"model/w", RW_FLOAT32, good.shard, untouched},
                          {"model/x", RW_FLOAT32, longer, good.data}};
    assert_fails(rw_checkpoint_read(checkpoint, wanted, 2), RW_ERR_NOT_FOUND, "\"model/x\"");
    wanted[1].name = "model/w";
    assert_fails(rw_checkpoint_read(checkpoint, wanted, 2), RW_ERR_MISMATCH, "but float32 [5] here");
    wanted[1] = (rw_tensor){"model/w", RW_INT32, good.shard, good.data};
    assert_fails(rw_checkpoint_read(checkpoint, wanted, 2), RW_ERR_MISMATCH, "but int32 [4] here");
    assert_memory_equal(untouched, (float[4]){0}, sizeof untouched);
    rw_checkpoint_close(checkpoint);
    rw_shard_destroy(partial);
    rw_shard_destroy(longer);
    drop_tensor(good);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_layout_loads_on_any_other),
        cmocka_unit_test(replicas_split_one_large_tensor_and_a_reader_takes_only_its_blocks),
        cmocka_unit_test(shared_memory_is_stored_once),
        cmocka_unit_test(ranks_may_hold_different_tensors),
        cmocka_unit_test(ranks_that_disagree_all_fail_and_save_nothing),
        cmocka_unit_test(bad_tensors_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
