#include "testing.h"

#include "mesh/cursor.h"

enum {
    MAX_NDIM = 4,
    MAX_LENGTH = 9,
    MAX_COUNT = 9 * 9 * 9 * 9
};

static int64_t below(uint64_t *seed, int64_t bound)
{
    return (int64_t)(testing_random(seed) % (uint64_t)bound);
}

static rw_shard *place(const char *mesh_text, const char *text, int rank, const int64_t *shape, int ndim)
{
    rw_mesh *mesh;
    rw_placement placements[4];
    rw_shard *shard;
    assert_ok(rw_mesh_parse(mesh_text, &mesh));
    assert_ok(rw_placements_parse(mesh, text, placements));
    assert_ok(rw_shard_create(mesh, rank, shape, ndim, placements, rw_mesh_axis_count(mesh), &shard));
    rw_mesh_destroy(mesh);
    return shard;
}

/* `expected` has a word for each rank, with a digit for each index that it holds, or "-". */
static void assert_cut(const char *mesh, const char *placements, int64_t length, const char *expected)
{
    for (int rank = 0; *expected; rank++) {
        rw_shard *shard = place(mesh, placements, rank, &length, 1);
        int64_t indices[10], count = rw_shard_local_count(shard);
        assert_int_equal(count, strspn(expected, "0123456789"));
        assert_ok(rw_shard_indices(shard, 0, indices, (size_t)count));
        for (int i = 0; i < count; i++)
            assert_int_equal(indices[i], expected[i] - '0');
        expected += strcspn(expected, " ");
        expected += strspn(expected, " ");
        rw_shard_destroy(shard);
    }
}

TEST(each_placement_cuts_as_documented)
{
    assert_cut("a=4", "S0", 10, "012 345 678 9");
    assert_cut("a=4", "S-1", 5, "01 23 4 -");
    assert_cut("a=2,b=2", "S0,S0", 10, "012 34 567 89");
    assert_cut("dp=2,tp=2", "Strided(0,2),S0", 8, "01 45 23 67");
    assert_cut("dp=3,tp=2", "Strided(0,2),S0", 7, "01 4 23 5 6 -");
    assert_cut("cp=2", "Z0", 8, "0167 2345");
    assert_cut("cp=2", "Z0", 5, "01 234");
    assert_cut("cp=2,tp=2", "Z0,S0", 8, "01 67 23 45");
    assert_cut("a=2,b=2", "F,R", 5, "012 012 34 34");
    assert_cut("a=2", "S0", 0, "- -");
}

TEST(replicas_count_over_the_replicated_axes_alone)
{
    rw_shard *shard = place("a=2,b=3,c=2,d=4", "R,S0,P,R", 24 + 8 + 4 + 3, (int64_t[]){6}, 1);
    assert_int_equal(rw_shard_replica_index(shard), 7);
    assert_int_equal(rw_shard_replica_count(shard), 8);
    assert_true(rw_shard_is_partial(shard));
    rw_shard_destroy(shard);

    shard = place("a=1", "P", 0, NULL, 0);
    assert_false(rw_shard_is_partial(shard));
    rw_shard_destroy(shard);
}

TEST(first_replicas_cover_the_tensor_exactly_once)
{
    uint64_t seed = 1;
    for (int trial = 0; trial < 2000; trial++) {
        int ndim = 1 + (int)below(&seed, 3);
        int64_t shape[3], total = 1, indices[MAX_COUNT];
        for (int dim = 0; dim < ndim; dim++)
            total *= shape[dim] = below(&seed, 14);
        rw_mesh_axis axes[] = {{"a", 0}, {"b", 0}, {"c", 0}};
        rw_placement placements[3];
        for (int axis = 0; axis < 3; axis++) {
            const rw_placement_kind cuts[] = {RW_PLACEMENT_SHARD, RW_PLACEMENT_STRIDED, RW_PLACEMENT_ZIGZAG};
            rw_placement_kind kind = trial % 8 ? cuts[below(&seed, 3)] : RW_PLACEMENT_FLAT;
            axes[axis].size = 1 + (int)below(&seed, 4);
            placements[axis] = (rw_placement){below(&seed, 4) ? kind : RW_PLACEMENT_REPLICATE,
                                              (int)below(&seed, ndim), 1 + below(&seed, 5)};
        }
        rw_mesh *mesh;
        int holders[MAX_COUNT] = {0};
        assert_ok(rw_mesh_create(axes, 3, &mesh));
        for (int rank = 0; rank < rw_mesh_size(mesh); rank++) {
            rw_shard *shard;
            assert_ok(rw_shard_create(mesh, rank, shape, ndim, placements, 3, &shard));
            assert_ok(rw_shard_indices(shard, 0, indices, (size_t)rw_shard_local_count(shard)));
            for (int i = 0; i < rw_shard_local_count(shard); i++)
                holders[indices[i]] += rw_shard_replica_index(shard) == 0;
            rw_shard_destroy(shard);
        }
        for (int i = 0; i < total; i++)
            assert_int_equal(holders[i], 1);
        rw_mesh_destroy(mesh);
    }
}

/* Ranges with gaps between them or none, sometimes out of order. */
static size_t random_ranges(uint64_t *seed, int64_t length, rw_range *ranges)
{
    size_t count = 0;
    int64_t longest = 1 + below(seed, 4);
    for (int64_t at = below(seed, 2); at < length; at += below(seed, 3)) {
        int64_t stop = at + 1 + below(seed, longest);
        ranges[count] = (rw_range){at, stop < length ? stop : length};
        at = ranges[count++].stop;
    }
    if (count > 1 && below(seed, 3) == 0) {
        size_t other = (size_t)below(seed, (int64_t)count);
        rw_range first = ranges[0];
        ranges[0] = ranges[other];
        ranges[other] = first;
    }
    return count;
}

/* Lists the global indices one dimension at a time, with no merging or seeking. */
static int64_t expand(const int64_t *shape, int ndim, const rw_dim_ranges *dims, int64_t *indices)
{
    int64_t count = 1, outer[MAX_COUNT];
    indices[0] = 0;
    for (int dim = 0; dim < ndim; dim++) {
        int64_t outer_count = count;
        memcpy(outer, indices, (size_t)count * sizeof *outer);
        count = 0;
        for (int64_t i = 0; i < outer_count; i++)
            for (size_t r = 0; r < dims[dim].count; r++)
                for (int64_t at = dims[dim].ranges[r].start; at < dims[dim].ranges[r].stop; at++)
                    indices[count++] = outer[i] * shape[dim] + at;
    }
    return count;
}

static void assert_walk(const rw_shard *shard, const int64_t *expected, int64_t begin, int64_t end)
{
    rwi_cursor cursor;
    rwi_runs runs;
    int64_t offset = begin, previous_end = -1;
    rwi_cursor_start(&cursor, shard, begin, end);
    while (rwi_cursor_next(&cursor, &runs)) {
        assert_int_equal(runs.offset, offset);
        assert_true(runs.length > 0 && runs.count > 0 && offset + runs.length * runs.count <= end);
        assert_true(runs.count == 1 || runs.stride > runs.length);
        for (int64_t run = 0; run < runs.count; run++) {
            int64_t first = runs.first + run * runs.stride;
            assert_int_not_equal(first, previous_end);
            previous_end = first + runs.length;
            for (int64_t i = 0; i < runs.length; i++)
                assert_int_equal(first + i, expected[offset++]);
        }
    }
    assert_int_equal(offset, end);
}

TEST(the_cursor_gives_whole_runs_from_any_offset)
{
    uint64_t seed = 2;
    for (int trial = 0; trial < 20000; trial++) {
        int ndim = (int)below(&seed, MAX_NDIM + 1);
        int64_t shape[MAX_NDIM] = {0}, expected[MAX_COUNT] = {0};
        rw_range ranges[MAX_NDIM][MAX_LENGTH];
        rw_dim_ranges dims[MAX_NDIM] = {0};
        for (int dim = 0; dim < ndim; dim++) {
            shape[dim] = 1 + below(&seed, MAX_LENGTH);
            ranges[dim][0] = (rw_range){0, shape[dim]};
            dims[dim] = (rw_dim_ranges){ranges[dim], 1};
            if (below(&seed, 3))
                dims[dim].count = random_ranges(&seed, shape[dim], ranges[dim]);
        }
        rw_shard *made, *shard;
        assert_ok(rw_shard_create_ranges(shape, ndim, dims, NULL, &made));
        assert_ok(rw_shard_copy(made, &shard));
        rw_shard_destroy(made);

        int64_t count = expand(shape, ndim, dims, expected);
        assert_int_equal(rw_shard_local_count(shard), count);
        assert_walk(shard, expected, 0, count);
        for (int window = 0; window < 3; window++) {
            int64_t begin = below(&seed, count + 1);
            assert_walk(shard, expected, begin, begin + below(&seed, count - begin + 1));
        }
        rw_shard_destroy(shard);
    }
}

static void assert_one_batch(rw_shard *shard, rwi_runs expected)
{
    rwi_cursor cursor;
    rwi_runs runs;
    rwi_cursor_start(&cursor, shard, 0, rw_shard_local_count(shard));
    assert_true(rwi_cursor_next(&cursor, &runs));
    assert_memory_equal(&runs, &expected, sizeof runs);
    assert_false(rwi_cursor_next(&cursor, &runs));
    rw_shard_destroy(shard);
}

TEST(regular_shards_are_one_batch_at_any_size)
{
    const int64_t big = INT64_C(1) << 20, shape[] = {big, big, 4096};
    assert_one_batch(place("tp=64", "S2", 3, shape, 3), (rwi_runs){192, 64, 4096, big * big, 0});
    assert_one_batch(place("tp=4", "S1", 1, shape, 3),
                     (rwi_runs){big * 1024, big * 1024, big * 4096, big, 0});
    int64_t half = big * big * 2048;
    assert_one_batch(place("dp=2", "S0", 1, shape, 3), (rwi_runs){half, half, half, 1, 0});
    assert_one_batch(place("dp=2", "F", 1, shape, 3), (rwi_runs){half, half, half, 1, 0});
}

TEST(seeking_reaches_the_largest_index)
{
    int64_t last[2];
    rw_shard *shard = place("a=3", "Z0", 0, (int64_t[]){INT64_MAX}, 1);
    assert_ok(rw_shard_indices(shard, rw_shard_local_count(shard) - 2, last, 2));
    assert_int_equal(last[1], INT64_MAX - 1);
    assert_fails(rw_shard_indices(shard, rw_shard_local_count(shard) - 1, last, 2), RW_ERR_INVALID, "holds");
    rw_shard_destroy(shard);

    shard = place("a=2,b=2", "S0,S1", 3, (int64_t[]){3000000000, 3000000000}, 2);
    assert_ok(rw_shard_indices(shard, rw_shard_local_count(shard) - 1500000001, last, 2));
    assert_int_equal(last[0], INT64_C(8999999996999999999));
    assert_int_equal(last[1], INT64_C(8999999998500000000));
    rw_shard_destroy(shard);
}

TEST(take_and_put_move_only_the_shard)
{
    rw_shard *shard = place("a=2", "Z1", 0, (int64_t[]){2, 4}, 2);
    char local[] = "....", whole[] = "........";
    assert_fails(rw_shard_take(shard, 1, "abcdefgh", 8, local, 3), RW_ERR_INVALID, "3 bytes");
    assert_fails(rw_shard_put(shard, 1, "abcd", 4, whole, 7), RW_ERR_INVALID, "7 bytes");
    assert_string_equal(local, "....");
    assert_ok(rw_shard_take(shard, 1, "abcdefgh", 8, local, 4));
    assert_string_equal(local, "adeh");
    assert_ok(rw_shard_put(shard, 1, local, 4, whole, 8));
    assert_string_equal(whole, "a..de..h");
    rw_shard_destroy(shard);
}

TEST(bad_placements_are_refused)
{
    static const struct {
        rw_placement placements[2];
        const char *message;
    } cases[] = {
        {{RW_REPLICATE, RW_SHARD(2)}, "\"tp\" shards dimension 2"},
        {{RW_ZIGZAG_SHARD(-3), RW_PARTIAL}, "\"dp\" shards dimension -3"},
        {{RW_STRIDED_SHARD(0, 0), RW_SHARD(0)}, "split factor 0"},
        {{RW_FLAT_SHARD, RW_SHARD(0)}, "flattened"},
        {{{(rw_placement_kind)9, 0, 0}, RW_SHARD(0)}, "kind 9"},
    };
    const int64_t shape[] = {4, 4};
    const rw_placement fine[] = {RW_SHARD(0), RW_SHARD(1)};
    rw_mesh *mesh;
    rw_shard *shard;
    assert_ok(rw_mesh_parse("dp=2,tp=2", &mesh));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_fails(rw_shard_create(mesh, 0, shape, 2, cases[i].placements, 2, &shard), RW_ERR_INVALID,
                     cases[i].message);
    assert_fails(rw_shard_create(mesh, 4, shape, 2, fine, 2, &shard), RW_ERR_INVALID, "rank 4 is outside");
    assert_fails(rw_shard_create(mesh, 0, shape, 2, fine, 1, &shard), RW_ERR_INVALID, "needs 2 placements");
    assert_null(shard);
    rw_mesh_destroy(mesh);
}

static rw_status write_by_hand(rw_range first, rw_range second)
{
    rw_shard *shard;
    const rw_dim_ranges dims[] = {{0}, {(rw_range[]){first, second}, 2}};
    rw_status status = rw_shard_create_ranges((int64_t[]){3, 10}, 2, dims, NULL, &shard);
    rw_shard_destroy(shard);
    return status;
}

TEST(bad_shapes_and_ranges_are_refused)
{
    assert_ok(write_by_hand((rw_range){5, 10}, (rw_range){0, 5}));
    assert_fails(write_by_hand((rw_range){4, 9}, (rw_range){0, 5}), RW_ERR_INVALID, "overlap at index 4");
    assert_fails(write_by_hand((rw_range){0, 1}, (rw_range){5, 11}), RW_ERR_INVALID, "[5, 11)");
    assert_fails(write_by_hand((rw_range){3, 2}, (rw_range){5, 6}), RW_ERR_INVALID, "[3, 2)");
    assert_fails(write_by_hand((rw_range){-1, 2}, (rw_range){5, 6}), RW_ERR_INVALID, "[-1, 2)");

    rw_shard *shard;
    const int64_t huge[] = {0, INT64_C(1) << 32, INT64_C(1) << 31};
    assert_fails(rw_shard_create_whole(huge + 1, 2, NULL, &shard), RW_ERR_OVERFLOW, "2^63");
    assert_fails(rw_shard_create_whole((int64_t[]){-2}, 1, NULL, &shard), RW_ERR_INVALID, "length -2");
    assert_fails(rw_shard_create_whole(huge, RW_MAX_DIMS + 1, NULL, &shard), RW_ERR_INVALID, "not 17");
    assert_fails(rw_shard_create_flat((int64_t[]){2, 3}, 2, (rw_range){0, 7}, NULL, &shard), RW_ERR_INVALID,
                 "<= 6");
    rw_shard_options options = RW_SHARD_OPTIONS_INIT;
    options.replica_index = 1;
    assert_fails(rw_shard_create_whole(NULL, 0, &options, &shard), RW_ERR_INVALID, "replica 1 of 1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_placement_cuts_as_documented),
        cmocka_unit_test(replicas_count_over_the_replicated_axes_alone),
        cmocka_unit_test(first_replicas_cover_the_tensor_exactly_once),
        cmocka_unit_test(the_cursor_gives_whole_runs_from_any_offset),
        cmocka_unit_test(regular_shards_are_one_batch_at_any_size),
        cmocka_unit_test(seeking_reaches_the_largest_index),
        cmocka_unit_test(take_and_put_move_only_the_shard),
        cmocka_unit_test(bad_placements_are_refused),
        cmocka_unit_test(bad_shapes_and_ranges_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
