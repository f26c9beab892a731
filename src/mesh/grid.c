#include "mesh/grid.h"

#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static rw_status check_axes(const rw_mesh_axis *axes, int axis_count, int *size)
{
    if (axis_count < 0 || (axis_count > 0 && !axes))
        return rwi_fail(RW_ERR_INVALID, "a mesh cannot have %d axes%s", axis_count, axes ? "" : " at NULL");
    *size = 1;
    for (int axis = 0; axis < axis_count; axis++) {
        const char *name = axes[axis].name;
        if (!name || !*name)
            return rwi_fail(RW_ERR_INVALID, "mesh axis %d has no name; give it one, such as \"dp\"", axis);
        for (int earlier = 0; earlier < axis; earlier++)
            if (strcmp(axes[earlier].name, name) == 0)
                return rwi_fail(RW_ERR_INVALID, "the mesh names axis \"%s\" twice; name each once", name);
        if (axes[axis].size < 1)
            return rwi_fail(RW_ERR_INVALID, "mesh axis \"%s\" has size %d; it must be at least 1", name,
                            axes[axis].size);
        if (!rwi_mul_fits(*size, axes[axis].size, size))
            return rwi_fail(RW_ERR_OVERFLOW,
                            "mesh axis \"%s\", of size %d, takes the mesh past 2^31 - 1 ranks; use a "
                            "smaller mesh",
                            name, axes[axis].size);
    }
    return RW_OK;
}

static char *describe(const rw_mesh_axis *axes, int axis_count)
{
    size_t capacity = 1, used = 0;
    for (int axis = 0; axis < axis_count; axis++)
        capacity += strlen(axes[axis].name) + sizeof ",=2147483647";
    char *text = rwi_calloc(capacity, 1);
    for (int axis = 0; text && axis < axis_count; axis++)
        used += (size_t)snprintf(text + used, capacity - used, "%s%s=%d", axis ? "," : "", axes[axis].name,
                                 axes[axis].size);
    return text;
}

static rw_status copy_axes(rw_mesh *mesh, const rw_mesh_axis *axes, int axis_count)
{
    mesh->axes = rwi_calloc((size_t)axis_count, sizeof *mesh->axes);
    mesh->strides = rwi_calloc((size_t)axis_count, sizeof *mesh->strides);
    mesh->description = describe(axes, axis_count);
    if (!mesh->axes || !mesh->strides || !mesh->description)
        return RW_ERR_NOMEM;
    mesh->axis_count = axis_count;
    for (int axis = 0, stride = mesh->size; axis < axis_count; axis++) {
        stride /= axes[axis].size;
        mesh->strides[axis] = stride;
        mesh->axes[axis] = (rw_mesh_axis){rwi_strdup(axes[axis].name), axes[axis].size};
        if (!mesh->axes[axis].name)
            return RW_ERR_NOMEM;
    }
    return RW_OK;
}

static int compare_members(const void *left, const void *right)
{
    int a = ((const rwi_member *)left)->rank, b = ((const rwi_member *)right)->rank;
    return (a > b) - (a < b);
}

static rw_status copy_ranks(rw_mesh *mesh, const int *ranks, int rank_count)
{
    if (rank_count != mesh->size)
        return rwi_fail(RW_ERR_INVALID, "the mesh (%s) needs %d process ids, not %d", mesh->description,
                        mesh->size, rank_count);
    bool identity = true;
    for (int index = 0; index < rank_count; index++) {
        if (ranks[index] < 0)
            return rwi_fail(RW_ERR_INVALID, "process id %d is negative; ids start at 0", ranks[index]);
        identity &= ranks[index] == index;
    }
    if (identity)
        return RW_OK;

    mesh->ranks = rwi_calloc((size_t)rank_count, sizeof *mesh->ranks);
    mesh->by_rank = rwi_calloc((size_t)rank_count, sizeof *mesh->by_rank);
    if (!mesh->ranks || !mesh->by_rank)
        return RW_ERR_NOMEM;
    for (int index = 0; index < rank_count; index++) {
        mesh->ranks[index] = ranks[index];
        mesh->by_rank[index] = (rwi_member){ranks[index], index};
    }
    qsort(mesh->by_rank, (size_t)rank_count, sizeof *mesh->by_rank, compare_members);
    for (int i = 1; i < rank_count; i++)
        if (mesh->by_rank[i].rank == mesh->by_rank[i - 1].rank)
            return rwi_fail(RW_ERR_INVALID, "process id %d is repeated in the mesh (%s); list each once",
                            mesh->by_rank[i].rank, mesh->description);
    return RW_OK;
}

static rw_status create(const rw_mesh_axis *axes, int axis_count, const int *ranks, int rank_count,
                        rw_mesh **out)
{
    *out = NULL;
    int size;
    RWI_TRY(check_axes(axes, axis_count, &size));
    rw_mesh *mesh = rwi_calloc(1, sizeof *mesh);
    if (!mesh)
        return RW_ERR_NOMEM;
    mesh->size = size;
    rw_status status = copy_axes(mesh, axes, axis_count);
    if (status == RW_OK && ranks)
        status = copy_ranks(mesh, ranks, rank_count);
    if (status == RW_OK)
        *out = mesh;
    else
        rw_mesh_destroy(mesh);
    return status;
}

rw_status rw_mesh_create(const rw_mesh_axis *axes, int axis_count, rw_mesh **out)
{
    RWI_REQUIRE(out);
    return create(axes, axis_count, NULL, 0, out);
}

rw_status rw_mesh_create_with_ranks(const rw_mesh_axis *axes, int axis_count, const int *ranks,
                                    int rank_count, rw_mesh **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(ranks);
    return create(axes, axis_count, ranks, rank_count, out);
}

void rw_mesh_destroy(rw_mesh *mesh)
{
    if (!mesh)
        return;
    for (int axis = 0; axis < mesh->axis_count; axis++)
        free((void *)mesh->axes[axis].name);
    free(mesh->axes);
    free(mesh->strides);
    free(mesh->ranks);
    free(mesh->by_rank);
    free(mesh->description);
    free(mesh);
}

int rw_mesh_size(const rw_mesh *mesh)
{
    return mesh->size;
}

int rw_mesh_axis_count(const rw_mesh *mesh)
{
    return mesh->axis_count;
}

const rw_mesh_axis *rw_mesh_axes(const rw_mesh *mesh)
{
    return mesh->axes;
}

rw_status rw_mesh_find_axis(const rw_mesh *mesh, const char *name, int *axis)
{
    RWI_REQUIRE(mesh);
    RWI_REQUIRE(name);
    RWI_REQUIRE(axis);
    for (int found = 0; found < mesh->axis_count; found++) {
        if (strcmp(mesh->axes[found].name, name) == 0) {
            *axis = found;
            return RW_OK;
        }
    }
    return rwi_fail(RW_ERR_INVALID, "the mesh has no axis \"%s\"; choose from (%s)", name, mesh->description);
}

int rw_mesh_rank_at(const rw_mesh *mesh, int index)
{
    if (index < 0 || index >= mesh->size)
        return -1;
    return mesh->ranks ? mesh->ranks[index] : index;
}

int rw_mesh_index_of(const rw_mesh *mesh, int rank)
{
    if (!mesh->by_rank)
        return rank >= 0 && rank < mesh->size ? rank : -1;
    rwi_member wanted = {.rank = rank};
    const rwi_member *found =
        bsearch(&wanted, mesh->by_rank, (size_t)mesh->size, sizeof wanted, compare_members);
    return found ? found->index : -1;
}

static int highest_rank(const rw_mesh *mesh)
{
    return mesh->by_rank ? mesh->by_rank[mesh->size - 1].rank : mesh->size - 1;
}

rw_status rwi_mesh_locate(const rw_mesh *mesh, int rank, int *index)
{
    *index = rw_mesh_index_of(mesh, rank);
    if (*index >= 0)
        return RW_OK;
    return rwi_fail(RW_ERR_INVALID, "rank %d is outside the mesh (%s), whose %d ranks lie from %d to %d",
                    rank, mesh->description, mesh->size, mesh->by_rank ? mesh->by_rank[0].rank : 0,
                    highest_rank(mesh));
}

rw_status rw_mesh_coordinates(const rw_mesh *mesh, int rank, int *coordinates)
{
    RWI_REQUIRE(mesh);
    if (mesh->axis_count > 0)
        RWI_REQUIRE(coordinates);
    int index;
    RWI_TRY(rwi_mesh_locate(mesh, rank, &index));
    for (int axis = 0; axis < mesh->axis_count; axis++)
        coordinates[axis] = rwi_mesh_coordinate(mesh, index, axis);
    return RW_OK;
}

rw_status rw_mesh_rank_of(const rw_mesh *mesh, const int *coordinates, int count, int *rank)
{
    RWI_REQUIRE(mesh);
    RWI_REQUIRE(rank);
    if (count != mesh->axis_count)
        return rwi_fail(RW_ERR_INVALID, "the mesh (%s) needs %d coordinates, not %d", mesh->description,
                        mesh->axis_count, count);
    if (count > 0)
        RWI_REQUIRE(coordinates);
    int index = 0;
    for (int axis = 0; axis < count; axis++) {
        if (coordinates[axis] < 0 || coordinates[axis] >= mesh->axes[axis].size)
            return rwi_fail(RW_ERR_INVALID, "coordinate %d is outside axis \"%s\", which runs from 0 to %d",
                            coordinates[axis], mesh->axes[axis].name, mesh->axes[axis].size - 1);
        index += coordinates[axis] * mesh->strides[axis];
    }
    *rank = rw_mesh_rank_at(mesh, index);
    return RW_OK;
}

rw_status rw_mesh_check_world(const rw_mesh *mesh, int world_size)
{
    RWI_REQUIRE(mesh);
    if (mesh->size != world_size)
        return rwi_fail(RW_ERR_MISMATCH,
                        "the mesh (%s) holds %d ranks, but the world has %d; start %d ranks, or choose "
                        "sizes whose product is %d",
                        mesh->description, mesh->size, world_size, mesh->size, world_size);
    if (highest_rank(mesh) >= world_size)
        return rwi_fail(RW_ERR_MISMATCH, "the mesh (%s) holds rank %d, but the world's ranks end at %d",
                        mesh->description, highest_rank(mesh), world_size - 1);
    return RW_OK;
}
