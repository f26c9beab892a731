/* Plans for very large jobs, which need no ranks to run. Each prints its sizes and times. */
#include "fixture.h"

#include "base/clock.h"
#include "checkpoint/inventory.h"
#include "checkpoint/plan.h"
#include "checkpoint/read_plan.h"

#define RANKS 16384
#define TENSORS 300
#define SHAPES 6
#define MIB ((size_t)1 << 20)

static const int64_t shapes[SHAPES][2] = {{131072, 16384}, {16384, 16384}, {65536, 16384},
                                          {16384, 65536},  {49152, 16384}, {16384, 1}};

/* What one rank gives to a save or a read. */
typedef struct holding {
    rw_shard *shards[TENSORS];
    rw_tensor tensors[TENSORS];
    char names[TENSORS][48];
    size_t shard_count, count;
} holding;

typedef void (*layout_rule)(int rank, holding *out);

/* Planning never reads the data, so any distinct addresses serve. */
static void hold(holding *out, int number, const rw_shard *shard)
{
    static char common[TENSORS][48];
    char *name = number < TENSORS ? common[number] : out->names[out->count];
    if (number >= TENSORS || !*name)
        snprintf(name, sizeof *common, "model/layers.%d.weight", number);
    out->tensors[out->count++] = (rw_tensor){name, RW_FLOAT32, shard, name};
}

static void on_a_mesh(int rank, rw_placement outer, int tensors, holding *out)
{
    static rw_mesh *mesh;
    if (!mesh)
        assert_ok(rw_mesh_parse("a=2048,b=8", &mesh));
    for (int i = 0; i < SHAPES; i++)
        assert_ok(rw_shard_create(mesh, rank, shapes[i], 2, (rw_placement[]){outer, RW_SHARD(0)}, 2,
                                  &out->shards[out->shard_count++]));
    for (int i = 0; i < tensors; i++)
        hold(out, i, out->shards[i % SHAPES]);
}

static void by_rows(int rank, holding *out)
{
    on_a_mesh(rank, (rw_placement)RW_SHARD(0), 30, out);
}

static void by_rows_and_columns(int rank, holding *out)
{
    on_a_mesh(rank, (rw_placement)RW_SHARD(1), 30, out);
}

static void replicated(int rank, holding *out)
{
    on_a_mesh(rank, (rw_placement)RW_REPLICATE, TENSORS, out);
}

/* As ZeRO does: all the tensors end to end are cut evenly, so that most ranks have a part of just one. */
static void as_one_buffer(int rank, holding *out)
{
    int64_t size = shapes[1][0] * shapes[1][1], each = TENSORS * size / RANKS, start = rank * each;
    for (int64_t i = start / size; i * size < start + each; i++) {
        rw_range range = {RWI_MAX(start - i * size, 0), RWI_MIN(start + each - i * size, size)};
        assert_ok(rw_shard_create_flat(shapes[1], 2, range, NULL, &out->shards[out->shard_count]));
        hold(out, (int)i, out->shards[out->shard_count++]);
    }
}

/* Each rank has tensors that no other knows of. */
static void as_experts(int rank, holding *out)
{
    assert_ok(rw_shard_create_whole(shapes[1], 2, NULL, &out->shards[out->shard_count++]));
    for (int i = 0; i < 3; i++)
        hold(out, 3 * rank + i, out->shards[0]);
}

/* Valid until the next call. */
static const holding *become(layout_rule rule, int rank)
{
    static holding held;
    while (held.shard_count > 0)
        rw_shard_destroy(held.shards[--held.shard_count]);
    held.count = 0;
    rule(rank, &held);
    return &held;
}

typedef struct job {
    layout_rule rule;
    uint64_t hashes[RANKS];
    rwi_manifest planned, parsed;
    rwi_orders orders;
    int64_t verified[RANKS]; /* Elements, by the rank whose file has them. */
    int file, file_changes;
} job;

static double ms_since(int64_t start_ns)
{
    return (double)(rwi_monotonic_ns() - start_ns) / 1e6;
}

static void plan_the_save(job *world)
{
    static rw_blob blobs[RANKS];
    size_t gathered = 0;
    for (int rank = 0; rank < RANKS; rank++) {
        const holding *held = become(world->rule, rank);
        rwi_inventory mine;
        assert_ok(rwi_inventory_take(held->tensors, held->count, &(rwi_stage){0}, &mine));
        world->hashes[rank] = mine.catalogue_hash;
        size_t bytes = rwi_catalogue_sender(world->hashes, rank) == rank ? mine.bytes : mine.catalogue_offset;
        blobs[rank] = (rw_blob){realloc(mine.message, bytes), bytes};
        gathered += bytes;
    }
    int64_t start_ns = rwi_monotonic_ns();
    assert_ok(rwi_plan_make(blobs, world->hashes, RANKS, &world->planned, &world->orders));
    size_t broadcast = world->orders.count * sizeof(rwi_order);
    printf("save: %zu bytes gathered, %zu broadcast, planned in %.0f ms\n", gathered, broadcast,
           ms_since(start_ns));
    assert_in_range(gathered, 1, 12 * MIB);
    assert_in_range(broadcast, 1, 2 * MIB);
    for (int rank = 0; rank < RANKS; rank++)
        free((void *)blobs[rank].data);
}

static void write_and_parse_the_manifest(job *world)
{
    rwi_manifest *manifest = &world->planned;
    assert_ok(rwi_manifest_set_info(manifest, &(rw_checkpoint_info)RW_CHECKPOINT_INFO_INIT));
    manifest->files = calloc(RANKS, sizeof *manifest->files);
    assert_non_null(manifest->files);
    for (int rank = 0; rank < RANKS; rank++)
        manifest->files[manifest->file_count++] = (rwi_listed_file){rank, 1 << 30, 0};
    char *text;
    size_t bytes;
    assert_ok(rwi_manifest_format(manifest, &text, &bytes));
    int64_t start_ns = rwi_monotonic_ns();
    assert_ok(rwi_manifest_parse(".", text, bytes, &world->parsed));
    printf("manifest: %zu bytes, parsed in %.0f ms\n", bytes, ms_since(start_ns));
    assert_in_range(bytes, 1, 8 * MIB);
    free(text);
}

static rw_status count_part(void *context, size_t number, const rwi_piece *piece, int part)
{
    job *world = context;
    const rwi_listed_tensor *tensor = &world->parsed.tensors[number];
    int file = rwi_part_writer(piece, tensor, part);
    rw_range range = rwi_part_range(piece->region->elements, tensor->parts, part);
    world->verified[file] += range.stop - range.start;
    world->file_changes += file != world->file;
    world->file = file;
    return RW_OK;
}

/* Returns the elements in all. */
static int64_t plan_the_verifying(job *world)
{
    world->file = -1;
    assert_ok(rwi_visit_parts(&world->parsed, 0, 1, count_part, world));
    assert_in_range(world->file_changes, 1, RANKS);
    int64_t total = 0, verified = 0;
    for (size_t i = 0; i < world->parsed.tensor_count; i++)
        total += world->parsed.layouts[world->parsed.tensors[i].layout].elements;
    for (int rank = 0; rank < RANKS; rank++)
        verified += world->verified[rank];
    assert_int_equal(verified, total);
    return total;
}

/* A rank writes a fair share, just where a reader will look, and on the same layout reads one piece of each.
 */
static void check_rank(const job *world, int rank, int64_t fair)
{
    const holding *held = become(world->rule, rank);
    rw_range shares[TENSORS] = {0};
    assert_ok(rwi_plan_shares(&world->orders, rank, rwi_catalogue_sender(world->hashes, rank), held->tensors,
                              shares));
    int64_t written = 0;
    for (size_t i = 0; i < held->count; i++)
        written += shares[i].stop - shares[i].start;
    assert_in_range(written, fair * 8 / 10, fair * 12 / 10);
    assert_int_equal(written, world->verified[rank]);

    rwi_read_plan plan;
    int64_t start_ns = rwi_monotonic_ns();
    assert_ok(rwi_read_plan_make(&world->parsed, held->tensors, held->count, &plan));
    if (rank == 0)
        printf("read: planned in %.1f ms\n", ms_since(start_ns));
    assert_in_range(plan.group_count, 1, SHAPES);
    for (size_t i = 0; i < plan.group_count; i++)
        assert_in_range(plan.groups[i].piece_count, plan.groups[i].region->elements > 0, 1);
    rwi_read_plan_clear(&plan);
}

static void check_job(layout_rule rule)
{
    job *world = calloc(1, sizeof *world);
    assert_non_null(world);
    world->rule = rule;
    plan_the_save(world);
    write_and_parse_the_manifest(world);
    int64_t total = plan_the_verifying(world);
    for (int rank = 0; rank < RANKS; rank += 1489)
        check_rank(world, rank, total / RANKS);
    rwi_manifest_clear(&world->planned);
    rwi_manifest_clear(&world->parsed);
    free(world->orders.list);
    free(world);
}

TEST(ranks_that_shard_every_row)
{
    check_job(by_rows);
}

TEST(ranks_that_shard_rows_and_columns)
{
    check_job(by_rows_and_columns);
}

TEST(ranks_that_are_mostly_replicas)
{
    check_job(replicated);
}

TEST(ranks_that_cut_one_flat_buffer)
{
    check_job(as_one_buffer);
}

TEST(ranks_that_each_have_experts_of_their_own)
{
    check_job(as_experts);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_that_shard_every_row),
        cmocka_unit_test(ranks_that_shard_rows_and_columns),
        cmocka_unit_test(ranks_that_are_mostly_replicas),
        cmocka_unit_test(ranks_that_cut_one_flat_buffer),
        cmocka_unit_test(ranks_that_each_have_experts_of_their_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
