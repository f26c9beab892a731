/* The picture and the table of `rankwise layout`. */
#ifndef CLI_LAYOUT_PAGE_H
#define CLI_LAYOUT_PAGE_H

#include <rankwise/mesh.h>

/* A piece is a shard and the ranks that hold it. They are the ranks that share randomness. */
typedef struct layout {
    rw_mesh *mesh;
    int64_t shape[RW_MAX_DIMS];
    int ndim;
    rw_placement *placements;
    int piece_count, holder_count;
    int *holders; /* `holder_count` for each piece. */
    rw_shard **pieces;
} layout;

static inline const int *holders_of(const layout *plan, int piece)
{
    return plan->holders + piece * plan->holder_count;
}

void layout_print_page(const layout *plan);

#endif
