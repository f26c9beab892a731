#include "cli.h"
#include "layout_page.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define MAX_RANKS (1 << 20)

typedef struct request {
    const char *mesh, *shape, *placements, *dims_mapping, *ranks;
    bool json;
} request;

/* Reads numbers that commas, spaces or "x" separate, in brackets or not. Returns how many, or -1. */
static int parse_list(const char *option, const char *text, int64_t limit, int64_t *items, int capacity)
{
    static const char separators[] = ", x()[]";
    int count = 0;
    for (const char *at = text + strspn(text, separators); *at; at += strspn(at, separators)) {
        char *end;
        errno = 0;
        int64_t item = strtoll(at, &end, 10);
        if (end == at || !strchr(separators, *end) || errno != 0 || item > limit || item < -limit) {
            cli_usage("cannot read \"%.*s\" in %s; give whole numbers up to %" PRId64 ", with commas between",
                      (int)strcspn(at, separators), at, option, limit);
            return -1;
        }
        if (count == capacity) {
            cli_usage("%s has too many numbers; give at most %d", option, capacity);
            return -1;
        }
        items[count++] = item;
        at = end;
    }
    return count;
}

/* parse_list() into an array for free(), or NULL. */
static int *parse_ints(const char *option, const char *text, int capacity, int *count)
{
    int64_t *wide = calloc((size_t)capacity + 1, sizeof *wide);
    int *items = calloc((size_t)capacity + 1, sizeof *items);
    *count = wide && items ? parse_list(option, text, INT_MAX, wide, capacity) : -cli_fail("out of memory");
    for (int i = 0; wide && items && i < *count; i++)
        items[i] = (int)wide[i];
    free(wide);
    if (*count >= 0)
        return items;
    free(items);
    return NULL;
}

static int read_mesh(const request *asked, layout *plan)
{
    if (rw_mesh_parse(asked->mesh, &plan->mesh) != RW_OK)
        return cli_fail_library();
    if (rw_mesh_size(plan->mesh) > MAX_RANKS)
        return cli_fail("the mesh has %d ranks; this command lists at most %d", rw_mesh_size(plan->mesh),
                        MAX_RANKS);
    if (!asked->ranks)
        return CLI_OK;
    int count;
    int *ranks = parse_ints("--ranks", asked->ranks, MAX_RANKS, &count);
    if (!ranks)
        return CLI_USAGE;
    rw_mesh *numbered = plan->mesh;
    rw_status status = rw_mesh_create_with_ranks(rw_mesh_axes(numbered), rw_mesh_axis_count(numbered), ranks,
                                                 count, &plan->mesh);
    rw_mesh_destroy(numbered);
    free(ranks);
    return status == RW_OK ? CLI_OK : cli_fail_library();
}

static int read_placements(const request *asked, layout *plan)
{
    plan->placements = calloc((size_t)rw_mesh_axis_count(plan->mesh), sizeof *plan->placements);
    if (!plan->placements)
        return cli_fail("out of memory");
    if (asked->placements)
        return rw_placements_parse(plan->mesh, asked->placements, plan->placements) == RW_OK
                   ? CLI_OK
                   : cli_fail_library();
    int count;
    int *mapping = parse_ints("--dims-mapping", asked->dims_mapping, RW_MAX_DIMS, &count);
    if (!mapping)
        return CLI_USAGE;
    rw_status status = rw_placements_from_dims_mapping(plan->mesh, mapping, count, plan->placements);
    free(mapping);
    if (count != plan->ndim)
        return cli_usage("--dims-mapping has %d entries, but the shape needs %d", count, plan->ndim);
    return status == RW_OK ? CLI_OK : cli_fail_library();
}

static rw_status create_shard(const layout *plan, int rank, rw_shard **out)
{
    return rw_shard_create(plan->mesh, rank, plan->shape, plan->ndim, plan->placements,
                           rw_mesh_axis_count(plan->mesh), out);
}

static int find_pieces(layout *plan)
{
    int size = rw_mesh_size(plan->mesh), axis_count = rw_mesh_axis_count(plan->mesh), count = 0;
    const char **unsharded = calloc((size_t)axis_count, sizeof *unsharded);
    plan->holders = calloc((size_t)size, sizeof *plan->holders);
    plan->pieces = calloc((size_t)size, sizeof(rw_shard *));
    if (!unsharded || !plan->holders || !plan->pieces) {
        free(unsharded);
        return cli_fail("out of memory");
    }
    for (int axis = 0; axis < axis_count; axis++)
        if (!rw_placement_is_sharded(plan->placements[axis]))
            unsharded[count++] = rw_mesh_axes(plan->mesh)[axis].name;
    rw_status status = rw_mesh_group_size(plan->mesh, unsharded, count, &plan->holder_count);
    if (status == RW_OK)
        status = rw_mesh_groups(plan->mesh, unsharded, count, plan->holders, size);
    free(unsharded);
    for (; status == RW_OK && plan->piece_count < size / plan->holder_count; plan->piece_count++)
        status = create_shard(plan, *holders_of(plan, plan->piece_count), &plan->pieces[plan->piece_count]);
    return status == RW_OK ? CLI_OK : cli_fail_library();
}

static void release(layout *plan)
{
    for (int piece = 0; piece < plan->piece_count; piece++)
        rw_shard_destroy(plan->pieces[piece]);
    free(plan->pieces);
    free(plan->holders);
    free(plan->placements);
    rw_mesh_destroy(plan->mesh);
}

static json_t *json_piece(const layout *plan, int piece)
{
    const rw_shard *shard = plan->pieces[piece];
    json_t *dims = json_array();
    for (int dim = 0; dim < rw_shard_local_ndim(shard); dim++) {
        size_t count;
        const rw_range *ranges = rw_shard_ranges(shard, dim, &count);
        json_t *pairs = json_array();
        for (size_t i = 0; i < count; i++)
            json_array_append_new(pairs,
                                  json_pack("[II]", (json_int_t)ranges[i].start, (json_int_t)ranges[i].stop));
        json_array_append_new(dims, pairs);
    }
    return json_pack("{so so so}", "ranks", cli_json_numbers(holders_of(plan, piece), plan->holder_count),
                     "local_shape", cli_json_shape(rw_shard_local_shape(shard), rw_shard_local_ndim(shard)),
                     "ranges", dims);
}

static int print_json(const layout *plan)
{
    json_t *axes = json_array(), *pieces = json_array();
    for (int axis = 0; axis < rw_mesh_axis_count(plan->mesh); axis++) {
        rw_mesh_axis named = rw_mesh_axes(plan->mesh)[axis];
        json_array_append_new(axes, json_pack("{ss si}", "name", named.name, "size", named.size));
    }
    for (int piece = 0; piece < plan->piece_count; piece++)
        json_array_append_new(pieces, json_piece(plan, piece));
    return cli_print_json(json_pack("{so so sb sb so}", "mesh", axes, "shape",
                                    cli_json_shape(plan->shape, plan->ndim), "flat",
                                    rw_shard_is_flat(plan->pieces[0]), "partial",
                                    rw_shard_is_partial(plan->pieces[0]), "pieces", pieces));
}

static int run(int argc, char **argv)
{
    request asked = {0};
    const cli_flag flags[] = {{"mesh", .text = &asked.mesh},
                              {"shape", .text = &asked.shape},
                              {"placements", .text = &asked.placements},
                              {"dims-mapping", .text = &asked.dims_mapping},
                              {"ranks", .text = &asked.ranks},
                              {"json", .on = &asked.json},
                              {0}};
    if (!cli_parse(argc, argv, flags, false))
        return CLI_USAGE;
    if (!asked.mesh || !asked.shape)
        return cli_usage("%s is missing", asked.mesh ? "--shape" : "--mesh");
    if (!asked.placements == !asked.dims_mapping)
        return cli_usage("give exactly one of --placements and --dims-mapping");

    layout plan = {0};
    plan.ndim = parse_list("--shape", asked.shape, INT64_MAX, plan.shape, RW_MAX_DIMS);
    int exit_code = plan.ndim < 0 ? CLI_USAGE : read_mesh(&asked, &plan);
    if (exit_code == CLI_OK)
        exit_code = read_placements(&asked, &plan);
    if (exit_code == CLI_OK)
        exit_code = find_pieces(&plan);
    if (exit_code == CLI_OK && asked.json)
        exit_code = print_json(&plan);
    else if (exit_code == CLI_OK)
        layout_print_page(&plan);
    release(&plan);
    return exit_code;
}

const cli_command cli_layout = {
    .summary = "draw which rank holds what of a tensor, and which ranks share randomness",
    .help = "usage: rankwise layout --mesh AXES --shape LENGTHS (--placements LIST | --dims-mapping AXES)\n"
            "                       [--ranks IDS] [--json]\n"
            "\n"
            "Draws which rank holds what of a tensor, and which ranks share randomness.\n"
            "\n"
            "  --mesh AXES           such as dp=2,tp=4; the last axis runs fastest\n"
            "  --shape LENGTHS       the global shape, such as 1000,512\n"
            "  --placements LIST     one for each axis, such as R,S1 or 'Replicate(), Shard(1)':\n"
            "                          R  Replicate    S0  Shard(DIM)          F  FlatShard\n"
            "                          P  Partial      Z0  ZigZagShard(DIM)    StridedShard(DIM,FACTOR)\n"
            "  --dims-mapping AXES   for each dimension, the number of the axis that cuts it, or -1\n"
            "  --ranks IDS           the mesh's process ids, in row-major order (default 0, 1, 2...)\n"
            "  --json                print one JSON object, with every rank and range\n",
    .run = run,
};
