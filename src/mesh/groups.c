/* Groups and sub-meshes: the ranks that lie along some of a mesh's axes. */
#include "base/memory.h"
#include "mesh/grid.h"

#include <stdlib.h>
#include <string.h>

/* Sizes multiply to less than 2^31, so no more axes than this are longer than 1. */
#define MAX_LONG_AXES 31

/* Axes longer than 1, slowest first. The others add nothing to an index. */
typedef struct axis_set {
    int axes[MAX_LONG_AXES];
    int count;
    int size;
} axis_set;

static void add_axis(const rw_mesh *mesh, axis_set *set, int axis)
{
    if (mesh->axes[axis].size > 1) {
        set->axes[set->count++] = axis;
        set->size *= mesh->axes[axis].size;
    }
}

static bool has_axis(const axis_set *set, int axis)
{
    for (int i = 0; i < set->count; i++)
        if (set->axes[i] == axis)
            return true;
    return false;
}

/* The named axes, in the order of their names. */
static rw_status find_axes(const rw_mesh *mesh, const char *const *names, int name_count, axis_set *named)
{
    *named = (axis_set){.size = 1};
    if (name_count < 0 || (name_count > 0 && !names))
        return rwi_fail(RW_ERR_INVALID, "cannot read %d axis names%s", name_count, names ? "" : " at NULL");
    for (int i = 0; i < name_count; i++) {
        int axis;
        RWI_TRY(rw_mesh_find_axis(mesh, names[i], &axis));
        for (int earlier = 0; earlier < i; earlier++)
            if (strcmp(names[earlier], names[i]) == 0)
                return rwi_fail(RW_ERR_INVALID, "axis \"%s\" is named twice; name each once", names[i]);
        add_axis(mesh, named, axis);
    }
    return RW_OK;
}

/* The named axes and the rest, both in the mesh's order. */
static rw_status split_axes(const rw_mesh *mesh, const char *const *names, int name_count, axis_set *along,
                            axis_set *across)
{
    axis_set named;
    RWI_TRY(find_axes(mesh, names, name_count, &named));
    *along = *across = (axis_set){.size = 1};
    for (int axis = 0; axis < mesh->axis_count; axis++)
        add_axis(mesh, has_axis(&named, axis) ? along : across, axis);
    return RW_OK;
}

/* What the `number`th point of the set's own grid adds to a mesh index. */
static int offset_of(const rw_mesh *mesh, const axis_set *set, int number)
{
    int offset = 0;
    for (int i = set->count - 1; i >= 0; i--) {
        int size = mesh->axes[set->axes[i]].size;
        offset += number % size * mesh->strides[set->axes[i]];
        number /= size;
    }
    return offset;
}

static void list_ranks_through(const rw_mesh *mesh, const axis_set *along, int index, int *ranks)
{
    int origin = index;
    for (int i = 0; i < along->count; i++)
        origin -= rwi_mesh_coordinate(mesh, index, along->axes[i]) * mesh->strides[along->axes[i]];
    for (int member = 0; member < along->size; member++)
        ranks[member] = rw_mesh_rank_at(mesh, origin + offset_of(mesh, along, member));
}

static rw_status check_capacity(int capacity, int needed)
{
    if (capacity < needed)
        return rwi_fail(RW_ERR_INVALID, "the buffer has room for %d ranks, but needs %d", capacity, needed);
    return RW_OK;
}

rw_status rw_mesh_group_size(const rw_mesh *mesh, const char *const *names, int name_count, int *size)
{
    RWI_REQUIRE(mesh);
    RWI_REQUIRE(size);
    axis_set named;
    RWI_TRY(find_axes(mesh, names, name_count, &named));
    *size = named.size;
    return RW_OK;
}

rw_status rw_mesh_group(const rw_mesh *mesh, const char *const *names, int name_count, int rank, int *ranks,
                        int capacity)
{
    RWI_REQUIRE(mesh);
    RWI_REQUIRE(ranks);
    axis_set along, across;
    int index;
    RWI_TRY(split_axes(mesh, names, name_count, &along, &across));
    RWI_TRY(rwi_mesh_locate(mesh, rank, &index));
    RWI_TRY(check_capacity(capacity, along.size));
    list_ranks_through(mesh, &along, index, ranks);
    return RW_OK;
}

rw_status rw_mesh_groups(const rw_mesh *mesh, const char *const *names, int name_count, int *ranks,
                         int capacity)
{
    RWI_REQUIRE(mesh);
    RWI_REQUIRE(ranks);
    axis_set along, across;
    RWI_TRY(split_axes(mesh, names, name_count, &along, &across));
    RWI_TRY(check_capacity(capacity, mesh->size));
    for (int group = 0; group < across.size; group++)
        list_ranks_through(mesh, &along, offset_of(mesh, &across, group), ranks + group * along.size);
    return RW_OK;
}

rw_status rw_mesh_create_submesh(const rw_mesh *mesh, const char *const *names, int name_count, int rank,
                                 rw_mesh **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(mesh);
    axis_set named;
    int index;
    RWI_TRY(find_axes(mesh, names, name_count, &named));
    RWI_TRY(rwi_mesh_locate(mesh, rank, &index));

    rw_mesh_axis *axes = rwi_calloc((size_t)name_count, sizeof *axes);
    int *ranks = rwi_calloc((size_t)named.size, sizeof *ranks);
    rw_status status = axes && ranks ? RW_OK : RW_ERR_NOMEM;
    for (int i = 0; status == RW_OK && i < name_count; i++) {
        int axis = 0;
        status = rw_mesh_find_axis(mesh, names[i], &axis);
        axes[i] = mesh->axes[axis];
    }
    if (status == RW_OK) {
        list_ranks_through(mesh, &named, index, ranks);
        status = rw_mesh_create_with_ranks(axes, name_count, ranks, named.size, out);
    }
    free(axes);
    free(ranks);
    return status;
}
