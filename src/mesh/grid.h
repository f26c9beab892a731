/* The inside of a mesh, for this module alone. */
#ifndef RWI_MESH_GRID_H
#define RWI_MESH_GRID_H

#include <rankwise/mesh.h>

typedef struct rwi_member {
    int rank, index;
} rwi_member;

struct rw_mesh {
    int size, axis_count;
    rw_mesh_axis *axes;
    int *strides;
    /* Both are NULL where every rank equals its index. */
    int *ranks;
    rwi_member *by_rank;
    char *description; /* Such as "dp=2,tp=4", for messages. */
};

/* rw_mesh_index_of(), failing for a rank outside the mesh. */
RW_NODISCARD rw_status rwi_mesh_locate(const rw_mesh *mesh, int rank, int *index);

RW_NODISCARD rw_status rwi_check_placement_count(const rw_mesh *mesh, int count);

static inline int rwi_mesh_coordinate(const rw_mesh *mesh, int index, int axis)
{
    return index / mesh->strides[axis] % mesh->axes[axis].size;
}

#endif
