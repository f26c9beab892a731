#include "random/shard_key.h"

#include "base/memory.h"

#include <stdlib.h>

rw_status rwi_sharded_coordinates(const rw_mesh *mesh, int rank, const rw_placement *placements,
                                  int placement_count, int **out)
{
    *out = NULL;
    RWI_REQUIRE(mesh);
    int axis_count = rw_mesh_axis_count(mesh);
    if (placement_count != axis_count || (axis_count > 0 && !placements))
        return rwi_fail(RW_ERR_INVALID,
                        "there are %d placements for a mesh of %d axes; give one for each axis",
                        placements ? placement_count : 0, axis_count);
    for (int axis = 0; axis < axis_count; axis++)
        if ((unsigned)placements[axis].kind > RW_PLACEMENT_FLAT)
            return rwi_fail(RW_ERR_INVALID, "placement %d has the unknown kind %d; use an rw_placement_kind",
                            axis, (int)placements[axis].kind);

    int *coordinates = rwi_calloc((size_t)axis_count, sizeof *coordinates);
    if (!coordinates)
        return RW_ERR_NOMEM;
    rw_status status = rw_mesh_coordinates(mesh, rank, coordinates);
    if (status != RW_OK) {
        free(coordinates);
        return status;
    }
    for (int axis = 0; axis < axis_count; axis++)
        if (!rw_placement_is_sharded(placements[axis]))
            coordinates[axis] = -1;
    *out = coordinates;
    return RW_OK;
}

rw_status rw_key_for_shard(rw_key key, const rw_mesh *mesh, int rank, const rw_placement *placements,
                           int placement_count, rw_key *out)
{
    RWI_REQUIRE(out);
    int *coordinates;
    RWI_TRY(rwi_sharded_coordinates(mesh, rank, placements, placement_count, &coordinates));
    /* The tag keeps these keys from the caller's own folds. The axis keeps (1, replicated) from
     * (replicated, 1). */
    key = rw_key_fold_name(key, "rankwise.shard");
    for (int axis = 0; axis < placement_count; axis++)
        if (coordinates[axis] >= 0)
            key = rw_key_fold(key, (uint64_t)axis << 32 | (uint64_t)coordinates[axis]);
    free(coordinates);
    *out = key;
    return RW_OK;
}

rw_status rwi_check_layout_form(const rw_stream_layout *layout)
{
    RWI_REQUIRE(layout);
    if (!layout->placements == !layout->dims_mapping)
        return rwi_fail(RW_ERR_INVALID, "got %s; give exactly one of them",
                        layout->placements ? "both placements and a dims_mapping"
                                           : "neither placements nor a dims_mapping");
    return RW_OK;
}
