#include "testing.h"

#include <rankwise/mesh.h>

#include <stdio.h>

static rw_mesh *parse(const char *text)
{
    rw_mesh *mesh;
    assert_ok(rw_mesh_parse(text, &mesh));
    return mesh;
}

TEST(ranks_run_row_major)
{
    rw_mesh *mesh = parse("pp=2,dp=3,tp=4");
    int coordinates[3], rank;
    assert_int_equal(rw_mesh_size(mesh), 24);
    assert_ok(rw_mesh_coordinates(mesh, 21, coordinates));
    assert_memory_equal(coordinates, ((int[]){1, 2, 1}), sizeof coordinates);
    assert_ok(rw_mesh_rank_of(mesh, coordinates, 3, &rank));
    assert_int_equal(rank, 21);
    assert_int_equal(rw_mesh_rank_at(mesh, 24), -1);
    assert_fails(rw_mesh_coordinates(mesh, 24, coordinates), RW_ERR_INVALID, "rank 24 is outside");
    assert_fails(rw_mesh_coordinates(mesh, -1, coordinates), RW_ERR_INVALID, "rank -1 is outside");
    assert_fails(rw_mesh_rank_of(mesh, (int[]){0, 3, 0}, 3, &rank), RW_ERR_INVALID, "\"dp\"");
    assert_fails(rw_mesh_rank_of(mesh, coordinates, 2, &rank), RW_ERR_INVALID, "3 coordinates");
    assert_ok(rw_mesh_check_world(mesh, 24));
    assert_fails(rw_mesh_check_world(mesh, 8), RW_ERR_MISMATCH, "world has 8");
    rw_mesh_destroy(mesh);
}

TEST(process_ids_survive_groups_and_submeshes)
{
    const rw_mesh_axis axes[] = {{"a", 2}, {"b", 2}, {"c", 2}};
    rw_mesh *mesh, *part;
    int ranks[8];
    assert_ok(rw_mesh_create_with_ranks(axes, 3, (int[]){70, 3, 12, 9, 0, 41, 5, 8}, 8, &mesh));
    assert_int_equal(rw_mesh_index_of(mesh, 41), 5);
    assert_int_equal(rw_mesh_index_of(mesh, 1), -1);
    assert_fails(rw_mesh_check_world(mesh, 8), RW_ERR_MISMATCH, "rank 70");

    const char *names[] = {"c", "a"};
    assert_ok(rw_mesh_group(mesh, names, 2, 9, ranks, 4));
    assert_memory_equal(ranks, ((int[]){12, 9, 5, 8}), 4 * sizeof *ranks);
    assert_ok(rw_mesh_groups(mesh, names, 1, ranks, 8));
    assert_memory_equal(ranks, ((int[]){70, 3, 12, 9, 0, 41, 5, 8}), sizeof ranks);

    assert_ok(rw_mesh_create_submesh(mesh, names, 2, 9, &part));
    assert_string_equal(rw_mesh_axes(part)[0].name, "c");
    for (int index = 0; index < 4; index++)
        assert_int_equal(rw_mesh_rank_at(part, index), ((int[]){12, 5, 9, 8})[index]);
    rw_mesh_destroy(part);

    ranks[0] = -7;
    assert_fails(rw_mesh_group(mesh, names, 2, 9, ranks, 3), RW_ERR_INVALID, "needs 4");
    assert_fails(rw_mesh_groups(mesh, names, 2, ranks, 7), RW_ERR_INVALID, "needs 8");
    assert_fails(rw_mesh_group(mesh, (const char *[]){"x"}, 1, 9, ranks, 8), RW_ERR_INVALID, "a=2,b=2,c=2");
    assert_fails(rw_mesh_group(mesh, (const char *[]){"a", "a"}, 2, 9, ranks, 8), RW_ERR_INVALID, "twice");
    assert_int_equal(ranks[0], -7);
    rw_mesh_destroy(mesh);
}

TEST(a_mesh_may_have_many_axes_or_none)
{
    enum {
        AXES = 100
    };
    char names[AXES][16];
    rw_mesh_axis axes[AXES];
    for (int axis = 0; axis < AXES; axis++) {
        snprintf(names[axis], sizeof names[axis], "a%d", axis);
        axes[axis] = (rw_mesh_axis){names[axis], axis % 10 == 0 ? 2 : 1};
    }
    rw_mesh *mesh;
    int ranks[4];
    assert_ok(rw_mesh_create(axes, AXES, &mesh));
    assert_ok(rw_mesh_group(mesh, (const char *[]){"a90", "a7", "a0"}, 3, 2, ranks, 4));
    assert_memory_equal(ranks, ((int[]){2, 3, 514, 515}), sizeof ranks);
    rw_mesh_destroy(mesh);

    assert_ok(rw_mesh_create(NULL, 0, &mesh));
    assert_ok(rw_mesh_check_world(mesh, 1));
    rw_mesh_destroy(mesh);
}

TEST(bad_meshes_are_refused)
{
    const rw_mesh_axis pair[] = {{"dp", 2}};
    rw_mesh *mesh;
    assert_fails(rw_mesh_create_with_ranks(pair, 1, (int[]){4, 4}, 2, &mesh), RW_ERR_INVALID,
                 "4 is repeated");
    assert_null(mesh);
    assert_fails(rw_mesh_create_with_ranks(pair, 1, (int[]){4, -1}, 2, &mesh), RW_ERR_INVALID, "-1");
    assert_fails(rw_mesh_create_with_ranks(pair, 1, (int[]){4}, 1, &mesh), RW_ERR_INVALID, "needs 2");
    assert_fails(rw_mesh_parse("dp=0", &mesh), RW_ERR_INVALID, "size 0");
    assert_fails(rw_mesh_parse("dp=2,dp=2", &mesh), RW_ERR_INVALID, "twice");
    assert_fails(rw_mesh_parse("=2", &mesh), RW_ERR_INVALID, "no name");
    assert_fails(rw_mesh_parse("a=65536,b=65536", &mesh), RW_ERR_OVERFLOW, "\"b\"");
    const char *unreadable[] = {"",       ",",   "dp",         "dp=",           "dp=2x",
                                "dp=2.5", "2,4", "dp=2,,tp=2", "dp=99999999999"};
    for (size_t i = 0; i < sizeof unreadable / sizeof *unreadable; i++)
        assert_fails(rw_mesh_parse(unreadable[i], &mesh), RW_ERR_INVALID, "cannot read the mesh");
}

TEST(placements_are_read_as_people_type_them)
{
    rw_mesh *mesh = parse(" a = 2 b:2, c=2,");
    const rw_placement expected[] = {RW_REPLICATE, RW_SHARD(-1), RW_STRIDED_SHARD(0, 4)};
    const char *spellings[] = {"R,S-1,Strided0,4", "r s(-1) strided(0, 4)",
                               "[Replicate(), Shard(-1), StridedShard(0, split_factor=4)]",
                               "(Replicate(), Shard(dim=-1), _StridedShard(dim=0, sf=4),)"};
    rw_placement found[3];
    for (size_t i = 0; i < sizeof spellings / sizeof *spellings; i++) {
        assert_ok(rw_placements_parse(mesh, spellings[i], found));
        assert_memory_equal(found, expected, sizeof found);
    }
    assert_fails(rw_placements_parse(mesh, "P,Partial(),Partial(sum),P", found), RW_ERR_INVALID, "not 4");
    assert_fails(rw_placements_parse(mesh, "P,Shrad(0),P", found), RW_ERR_INVALID, "Shrad");
    assert_fails(rw_placements_parse(mesh, "P,S,P", found), RW_ERR_INVALID, "\"S,P\"");
    assert_fails(rw_placements_parse(mesh, "[P,P,P] P", found), RW_ERR_INVALID, "follows");
    assert_fails(rw_placements_from_dims_mapping(mesh, (int[]){1, 1}, 2, found), RW_ERR_INVALID, "only one");
    assert_fails(rw_placements_from_dims_mapping(mesh, (int[]){3}, 1, found), RW_ERR_INVALID, "axis 3");
    assert_memory_equal(found, expected, sizeof found);

    assert_ok(rw_placements_from_dims_mapping(mesh, (int[]){2, -1, 0}, 3, found));
    assert_memory_equal(found, ((rw_placement[]){RW_SHARD(2), RW_REPLICATE, RW_SHARD(0)}), sizeof found);
    rw_mesh_destroy(mesh);
}

/* tests/python/test_mesh.py checks every recorded group. */
TEST(megatron_runs_its_first_axis_fastest)
{
    rw_megatron_options options = RW_MEGATRON_OPTIONS_INIT;
    options.tp = options.dp = options.pp = 2;
    options.rank_offset = 10;
    rw_mesh *mesh;
    int ranks[8];
    assert_ok(rw_mesh_create_megatron(&options, &mesh));
    assert_ok(rw_mesh_groups(mesh, (const char *[]){"dp"}, 1, ranks, 8));
    assert_memory_equal(ranks, ((int[]){10, 12, 11, 13, 14, 16, 15, 17}), sizeof ranks);
    rw_mesh_destroy(mesh);

    options.rank_offset = INT32_MAX - 6;
    assert_fails(rw_mesh_create_megatron(&options, &mesh), RW_ERR_INVALID, "rank offset");
    options.order = "tp-dp";
    assert_fails(rw_mesh_create_megatron(&options, &mesh), RW_ERR_INVALID, "pp is 2");
    options.order = "tp-dp-pp-tp";
    assert_fails(rw_mesh_create_megatron(&options, &mesh), RW_ERR_INVALID, "second axis \"tp\"");
    options.order = "tp-dp-pp-";
    assert_fails(rw_mesh_create_megatron(&options, &mesh), RW_ERR_INVALID, "unknown axis \"\"");
    assert_null(mesh);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_run_row_major),
        cmocka_unit_test(process_ids_survive_groups_and_submeshes),
        cmocka_unit_test(a_mesh_may_have_many_axes_or_none),
        cmocka_unit_test(bad_meshes_are_refused),
        cmocka_unit_test(placements_are_read_as_people_type_them),
        cmocka_unit_test(megatron_runs_its_first_axis_fastest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
