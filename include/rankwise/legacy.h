/** @file
 *  Other libraries' seed formulas, faults included, only for reproducing a run that used them.
 *  Both add numbers together, so different ranks and epochs often share a seed. Thread-safe; not collective.
 */
#ifndef RANKWISE_LEGACY_H
#define RANKWISE_LEGACY_H

#include <rankwise/random.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rw_legacy_worker {
    int64_t seed, epoch;
    int world_size, rank; /**< The process group's: 1 and 0 without one. */
    int env_rank;         /**< The RANK variable, which VGGT reads as well; -1 stands for unset, an error. */
    int num_workers, worker_id;
} rw_legacy_worker;

/** VGGT's seed for a loader worker. Like the original, it fails outside 0 to 2^32 - 1. */
RW_API RW_NODISCARD rw_status rw_legacy_vggt_worker_seed(const rw_legacy_worker *worker, uint32_t *seed);

/** The seed and the state name of Paddle's determinate_rng(), for a mesh of up to 4 axes. Paddle numbers
 *  meshes from 1 in the order that a process builds them, which gives `mesh_id`. `label` and `name` may be
 *  NULL; release `*name` with rw_free(). Like the original, it ignores axes that the mesh lacks, and a rank
 *  outside the mesh if nothing is sharded. */
RW_API RW_NODISCARD rw_status rw_legacy_paddle_seed(int64_t base_seed, const char *label, int mesh_id,
                                                    const rw_mesh *mesh, int rank,
                                                    const rw_stream_layout *layout, int64_t *seed,
                                                    char **name);

#ifdef __cplusplus
}
#endif

/** ### The formulas
 *
 *  VGGT's seed is `seed + rank * workers + worker + world size + 12345 * epoch + 1042 * RANK`.
 *
 *  Paddle's is `seed + 173 * (mesh id + 1)`, plus `(11, 23, 37, 73)[axis] * (coordinate + 1)` for each
 *  axis, where the coordinate is -1 on an axis that is not sharded. Seeds must fit a signed 64-bit
 *  integer.
 *
 *  Both match the results recorded from the originals in `tests/vectors/worker_seed.tsv` and
 *  `tests/vectors/mesh_seed.tsv`.
 */

#endif
