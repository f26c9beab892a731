#include <rankwise/legacy.h>

#include "base/memory.h"
#include "random/shard_key.h"

#include <inttypes.h>
#include <stdio.h>

#define PADDLE_AXES 4

rw_status rw_legacy_vggt_worker_seed(const rw_legacy_worker *worker, uint32_t *seed)
{
    RWI_REQUIRE(worker);
    RWI_REQUIRE(seed);
    if (worker->env_rank < 0)
        return rwi_fail(RW_ERR_INVALID,
                        "VGGT's worker seed needs the RANK variable; give its value as env_rank");
    int64_t total, place = (int64_t)worker->rank * worker->num_workers + worker->worker_id +
                           worker->world_size + INT64_C(1042) * worker->env_rank;
    if (!rwi_mul_fits(worker->epoch, 12345, &total) || !rwi_add_fits(total, worker->seed, &total) ||
        !rwi_add_fits(total, place, &total) || total < 0 || total > UINT32_MAX)
        return rwi_fail(
            RW_ERR_OVERFLOW,
            "VGGT's worker seed for seed %" PRId64 " and epoch %" PRId64
            " is outside 0 to 2^32 - 1, where the original crashed; use rankwise's own worker seeds",
            worker->seed, worker->epoch);
    *seed = (uint32_t)total;
    return RW_OK;
}

static bool paddle_shards_axis(const rw_stream_layout *layout, int axis)
{
    if (layout->placements)
        return rw_placement_is_sharded(layout->placements[axis]);
    for (int dim = 0; dim < layout->ndim; dim++)
        if (layout->dims_mapping[dim] == axis)
            return true;
    return false;
}

rw_status rw_legacy_paddle_seed(int64_t base_seed, const char *label, int mesh_id, const rw_mesh *mesh,
                                int rank, const rw_stream_layout *layout, int64_t *seed, char **name)
{
    if (name)
        *name = NULL;
    RWI_REQUIRE(mesh);
    RWI_REQUIRE(seed);
    RWI_TRY(rwi_check_layout_form(layout));
    int axis_count = rw_mesh_axis_count(mesh);
    if (axis_count > PADDLE_AXES)
        return rwi_fail(RW_ERR_UNSUPPORTED,
                        "Paddle's seed has at most %d mesh axes, not %d; use named streams", PADDLE_AXES,
                        axis_count);
    if (layout->placements && layout->placement_count < axis_count)
        return rwi_fail(RW_ERR_INVALID,
                        "there are %d placements for a mesh of %d axes; give one for each axis",
                        layout->placement_count, axis_count);

    static const int64_t weights[PADDLE_AXES] = {11, 23, 37, 73};
    int64_t offset = 173 * ((int64_t)mesh_id + 1);
    char dims[PADDLE_AXES * sizeof "_dim0:2147483647"] = "";
    for (int axis = 0, used = 0; axis < axis_count; axis++) {
        int coordinates[PADDLE_AXES] = {-1, -1, -1, -1};
        if (paddle_shards_axis(layout, axis))
            RWI_TRY(rw_mesh_coordinates(mesh, rank, coordinates));
        offset += weights[axis] * (coordinates[axis] + 1);
        used += snprintf(dims + used, sizeof dims - (size_t)used, "_dim%d:%d", axis, coordinates[axis]);
    }
    int64_t total;
    if (!rwi_add_fits(base_seed, offset, &total))
        return rwi_fail(RW_ERR_OVERFLOW, "Paddle's seed for %" PRId64 " passes 2^63; give a smaller one",
                        base_seed);
    if (name) {
        *name = rwi_format("%s%smesh:%d%s", label ? label : "", label && *label ? "_" : "", mesh_id, dims);
        if (!*name)
            return RW_ERR_NOMEM;
    }
    *seed = total;
    return RW_OK;
}
