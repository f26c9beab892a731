/* From a mesh and placements to the ranges that one rank holds. */
#include "base/memory.h"
#include "mesh/grid.h"
#include "mesh/shard.h"

#include <inttypes.h>
#include <stdlib.h>

/* Each piece costs a range, so this bounds a shard's memory. */
#define MAX_SPLIT_FACTOR (INT64_C(1) << 24)

typedef struct range_list {
    rw_range *ranges;
    size_t count, capacity;
    int64_t extent;
} range_list;

/* Copies ascending windows of one list's local indices to another list, in one pass. */
typedef struct selection {
    const range_list *from;
    size_t range;
    int64_t passed; /* The local indices ahead of `range`. */
    range_list to;
} selection;

static rw_status append(range_list *list, rw_range range)
{
    RWI_TRY(rwi_reserve(&list->ranges, &list->capacity, list->count + 1, sizeof range));
    list->ranges[list->count++] = range;
    list->extent += range.stop - range.start;
    return RW_OK;
}

static rw_status select_window(selection *chosen, rw_range window)
{
    while (window.start < window.stop) {
        rw_range range = chosen->from->ranges[chosen->range];
        int64_t end = chosen->passed + (range.stop - range.start);
        if (window.start >= end) {
            chosen->passed = end;
            chosen->range++;
            continue;
        }
        int64_t stop = RWI_MIN(window.stop, end), shift = range.start - chosen->passed;
        RWI_TRY(append(&chosen->to, (rw_range){window.start + shift, stop + shift}));
        window.start = stop;
    }
    return RW_OK;
}

/* Piece `index` of `count`, as torch.chunk cuts. */
static rw_range piece(rw_range whole, int64_t count, int64_t index)
{
    int64_t length = whole.stop - whole.start, size = length / count + (length % count != 0), skipped;
    if (!rwi_mul_fits(size, index, &skipped) || skipped > length)
        skipped = length;
    return (rw_range){whole.start + skipped, whole.start + skipped + RWI_MIN(size, length - skipped)};
}

static rw_status select_pieces(selection *chosen, rw_placement placement, int64_t size, int64_t coordinate)
{
    rw_range held = {0, chosen->from->extent};
    if (placement.kind == RW_PLACEMENT_ZIGZAG) {
        RWI_TRY(select_window(chosen, piece(held, 2 * size, coordinate)));
        return select_window(chosen, piece(held, 2 * size, 2 * size - 1 - coordinate));
    }
    int64_t stripes = placement.kind == RW_PLACEMENT_STRIDED ? placement.split_factor : 1;
    for (int64_t stripe = 0; stripe < RWI_MIN(stripes, held.stop); stripe++)
        RWI_TRY(select_window(chosen, piece(piece(held, stripes, stripe), size, coordinate)));
    return RW_OK;
}

static rw_status cut(range_list *list, rw_placement placement, int size, int coordinate)
{
    selection chosen = {.from = list};
    /* Never NULL, which would stand for the whole dimension. */
    rw_status status = rwi_reserve(&chosen.to.ranges, &chosen.to.capacity, 1, sizeof(rw_range));
    if (status == RW_OK)
        status = select_pieces(&chosen, placement, size, coordinate);
    free(list->ranges);
    *list = chosen.to;
    return status;
}

bool rw_placement_is_sharded(rw_placement placement)
{
    return placement.kind != RW_PLACEMENT_REPLICATE && placement.kind != RW_PLACEMENT_PARTIAL;
}

static bool cuts_a_dimension(rw_placement placement)
{
    return rw_placement_is_sharded(placement) && placement.kind != RW_PLACEMENT_FLAT;
}

static rw_status check_placement(rw_placement placement, const char *axis, int ndim)
{
    if ((unsigned)placement.kind > RW_PLACEMENT_FLAT)
        return rwi_fail(RW_ERR_INVALID, "axis \"%s\" has the unknown placement kind %d", axis,
                        (int)placement.kind);
    if (cuts_a_dimension(placement) && (placement.dim < -ndim || placement.dim >= ndim))
        return rwi_fail(RW_ERR_INVALID,
                        "axis \"%s\" shards dimension %d, but the tensor has %d dimension%s; shard one that "
                        "exists (they count from 0), or replicate",
                        axis, placement.dim, ndim, ndim == 1 ? "" : "s");
    if (placement.kind == RW_PLACEMENT_STRIDED &&
        (placement.split_factor < 1 || placement.split_factor > MAX_SPLIT_FACTOR))
        return rwi_fail(RW_ERR_INVALID, "axis \"%s\" has split factor %" PRId64 "; it must be from 1 to 2^24",
                        axis, placement.split_factor);
    return RW_OK;
}

rw_status rwi_check_placement_count(const rw_mesh *mesh, int count)
{
    if (count != mesh->axis_count)
        return rwi_fail(RW_ERR_INVALID, "the mesh (%s) needs %d placement%s, one for each axis, not %d",
                        mesh->description, mesh->axis_count, mesh->axis_count == 1 ? "" : "s", count);
    return RW_OK;
}

static rw_status check_placements(const rw_mesh *mesh, const rw_placement *placements, int count, int ndim,
                                  bool *flat)
{
    RWI_TRY(rwi_check_placement_count(mesh, count));
    const char *flattening = NULL, *cutting = NULL;
    for (int axis = 0; axis < count; axis++) {
        RWI_TRY(check_placement(placements[axis], mesh->axes[axis].name, ndim));
        if (placements[axis].kind == RW_PLACEMENT_FLAT)
            flattening = mesh->axes[axis].name;
        if (cuts_a_dimension(placements[axis]))
            cutting = mesh->axes[axis].name;
    }
    if (flattening && cutting)
        return rwi_fail(RW_ERR_INVALID,
                        "axis \"%s\" shards the flattened tensor and axis \"%s\" one of its dimensions; use "
                        "one kind for a tensor",
                        flattening, cutting);
    *flat = flattening != NULL;
    return RW_OK;
}

static rw_shard_options find_replica(const rw_mesh *mesh, int index, const rw_placement *placements)
{
    rw_shard_options options = RW_SHARD_OPTIONS_INIT;
    for (int axis = 0; axis < mesh->axis_count; axis++) {
        int size = mesh->axes[axis].size;
        if (placements[axis].kind == RW_PLACEMENT_REPLICATE) {
            options.replica_index = options.replica_index * size + rwi_mesh_coordinate(mesh, index, axis);
            options.replica_count *= size;
        }
        /* Over one rank, the only term is the result. */
        options.partial |= placements[axis].kind == RW_PLACEMENT_PARTIAL && size > 1;
    }
    return options;
}

/* A list that no axis cuts is left with NULL ranges. */
static rw_status cut_all(const rw_mesh *mesh, int index, const rw_placement *placements,
                         const int64_t *lengths, int ndim, range_list *lists)
{
    for (int axis = 0; axis < mesh->axis_count; axis++) {
        rw_placement placement = placements[axis];
        if (!rw_placement_is_sharded(placement))
            continue;
        int dim = !cuts_a_dimension(placement) ? 0 : placement.dim + (placement.dim < 0 ? ndim : 0);
        if (!lists[dim].ranges)
            RWI_TRY(append(&lists[dim], (rw_range){0, lengths[dim]}));
        RWI_TRY(cut(&lists[dim], placement, mesh->axes[axis].size, rwi_mesh_coordinate(mesh, index, axis)));
    }
    return RW_OK;
}

rw_status rw_shard_create(const rw_mesh *mesh, int rank, const int64_t *shape, int ndim,
                          const rw_placement *placements, int placement_count, rw_shard **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(mesh);
    if (placement_count > 0)
        RWI_REQUIRE(placements);
    int64_t global_count;
    int index;
    bool flat;
    RWI_TRY(rwi_check_shape(shape, ndim, &global_count));
    RWI_TRY(check_placements(mesh, placements, placement_count, ndim, &flat));
    RWI_TRY(rwi_mesh_locate(mesh, rank, &index));

    range_list lists[RW_MAX_DIMS] = {0};
    rw_dim_ranges dims[RW_MAX_DIMS];
    rw_shard_options options = find_replica(mesh, index, placements);
    rw_status status = cut_all(mesh, index, placements, flat ? &global_count : shape, ndim, lists);
    for (int dim = 0; dim < RW_MAX_DIMS; dim++)
        dims[dim] = (rw_dim_ranges){lists[dim].ranges, lists[dim].count};
    if (status == RW_OK && flat)
        status = rw_shard_create_flat(shape, ndim, dims[0].count ? dims[0].ranges[0] : (rw_range){0, 0},
                                      &options, out);
    else if (status == RW_OK)
        status = rw_shard_create_ranges(shape, ndim, dims, &options, out);
    for (int dim = 0; dim < RW_MAX_DIMS; dim++)
        free(lists[dim].ranges);
    return status;
}

static rw_status check_dims_mapping(const rw_mesh *mesh, const int *dims_mapping, int ndim)
{
    for (int dim = 0; dim < ndim; dim++) {
        int axis = dims_mapping[dim];
        if (axis < -1 || axis >= mesh->axis_count)
            return rwi_fail(RW_ERR_INVALID,
                            "the dims mapping gives dimension %d to axis %d, which the mesh (%s) lacks; axes "
                            "count from 0, and -1 is none",
                            dim, axis, mesh->description);
        for (int earlier = 0; axis >= 0 && earlier < dim; earlier++)
            if (dims_mapping[earlier] == axis)
                return rwi_fail(RW_ERR_INVALID,
                                "the dims mapping gives dimensions %d and %d to axis %d; an axis can cut "
                                "only one",
                                earlier, dim, axis);
    }
    return RW_OK;
}

rw_status rw_placements_from_dims_mapping(const rw_mesh *mesh, const int *dims_mapping, int ndim,
                                          rw_placement *placements)
{
    RWI_REQUIRE(mesh);
    RWI_REQUIRE(placements);
    if (ndim < 0 || (ndim > 0 && !dims_mapping))
        return rwi_fail(RW_ERR_INVALID, "cannot read a dims mapping of %d entries%s", ndim,
                        dims_mapping ? "" : " at NULL");
    RWI_TRY(check_dims_mapping(mesh, dims_mapping, ndim));
    for (int axis = 0; axis < mesh->axis_count; axis++)
        placements[axis] = (rw_placement)RW_REPLICATE;
    for (int dim = 0; dim < ndim; dim++)
        if (dims_mapping[dim] >= 0)
            placements[dims_mapping[dim]] = (rw_placement)RW_SHARD(dim);
    return RW_OK;
}
