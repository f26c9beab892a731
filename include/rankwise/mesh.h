/** @file
 *  Meshes of ranks, placements, and the shard of a tensor that one rank holds.
 *
 *  Meshes and shards never change once made, so any number of threads may read one. Nothing here is
 *  collective. Arrays that a getter returns belong to its handle. */
#ifndef RANKWISE_MESH_H
#define RANKWISE_MESH_H

#include <rankwise/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A grid of ranks with named axes, in row-major order: the last axis runs fastest. */
typedef struct rw_mesh rw_mesh;

typedef struct rw_mesh_axis {
    const char *name; /**< Not empty, and unique in its mesh. */
    int size;         /**< At least 1. */
} rw_mesh_axis;

/** A mesh of the ranks 0, 1, 2 and so on. With no axes it holds rank 0 alone. */
RW_API RW_NODISCARD rw_status rw_mesh_create(const rw_mesh_axis *axes, int axis_count, rw_mesh **out);

/** A mesh of the given process ids, in row-major order. They are distinct and not negative. */
RW_API RW_NODISCARD rw_status rw_mesh_create_with_ranks(const rw_mesh_axis *axes, int axis_count,
                                                        const int *ranks, int rank_count, rw_mesh **out);

/** Reads a mesh from text such as "dp=2,tp=4". */
RW_API RW_NODISCARD rw_status rw_mesh_parse(const char *text, rw_mesh **out);

typedef struct rw_megatron_options {
    size_t struct_size;
    int tp, cp, ep, dp, pp;
    const char *order; /**< Fastest axis first; NULL is "tp-cp-ep-dp-pp". Axes of size 1 may be left out. */
    int rank_offset;   /**< The first rank. */
} rw_megatron_options;
#define RW_MEGATRON_OPTIONS_INIT                                                                             \
    RW_INIT_WITH(rw_megatron_options,                                                                        \
                 RW_DEFAULT(tp, 1) RW_DEFAULT(cp, 1) RW_DEFAULT(ep, 1) RW_DEFAULT(dp, 1) RW_DEFAULT(pp, 1))

/** The mesh whose rw_mesh_groups() are Megatron-LM's rank groups. Its five axes are `order` reversed. */
RW_API RW_NODISCARD rw_status rw_mesh_create_megatron(const rw_megatron_options *options, rw_mesh **out);

/** The mesh over the named axes, in the order given, that passes through `rank`. It keeps the ranks' ids. */
RW_API RW_NODISCARD rw_status rw_mesh_create_submesh(const rw_mesh *mesh, const char *const *names,
                                                     int name_count, int rank, rw_mesh **out);

RW_API void rw_mesh_destroy(rw_mesh *mesh);

/** How many ranks the mesh holds. */
RW_API int rw_mesh_size(const rw_mesh *mesh);
RW_API int rw_mesh_axis_count(const rw_mesh *mesh);
RW_API const rw_mesh_axis *rw_mesh_axes(const rw_mesh *mesh);
RW_API RW_NODISCARD rw_status rw_mesh_find_axis(const rw_mesh *mesh, const char *name, int *axis);

/** The rank at a row-major index, or -1 if `index` is not below rw_mesh_size(). */
RW_API int rw_mesh_rank_at(const rw_mesh *mesh, int index);

/** The row-major index of `rank`, or -1 if the mesh does not hold it. */
RW_API int rw_mesh_index_of(const rw_mesh *mesh, int rank);

/** Writes `rank`'s coordinate on each of the rw_mesh_axis_count() axes. */
RW_API RW_NODISCARD rw_status rw_mesh_coordinates(const rw_mesh *mesh, int rank, int *coordinates);

/** The inverse of rw_mesh_coordinates(). */
RW_API RW_NODISCARD rw_status rw_mesh_rank_of(const rw_mesh *mesh, const int *coordinates, int count,
                                              int *rank);

/** Fails with RW_ERR_MISMATCH unless the mesh holds exactly the ranks 0 to `world_size` - 1. */
RW_API RW_NODISCARD rw_status rw_mesh_check_world(const rw_mesh *mesh, int world_size);

/** How many ranks a group along the named axes holds. */
RW_API RW_NODISCARD rw_status rw_mesh_group_size(const rw_mesh *mesh, const char *const *names,
                                                 int name_count, int *size);

/** Writes the ranks that differ from `rank` only on the named axes, itself included. They come in the mesh's
 *  order, whatever the order of `names`. `capacity` is at least rw_mesh_group_size(). */
RW_API RW_NODISCARD rw_status rw_mesh_group(const rw_mesh *mesh, const char *const *names, int name_count,
                                            int rank, int *ranks, int capacity);

/** Writes every such group, one after another. `capacity` is at least rw_mesh_size(). */
RW_API RW_NODISCARD rw_status rw_mesh_groups(const rw_mesh *mesh, const char *const *names, int name_count,
                                             int *ranks, int capacity);

/** What one mesh axis of k ranks does to a tensor. To cut n items into k pieces is to give each piece
 *  ceil(n / k) while they last, as torch.chunk does, so the last pieces may be short or empty. */
typedef enum rw_placement_kind {
    RW_PLACEMENT_REPLICATE = 0,
    RW_PLACEMENT_SHARD = 1,   /**< Cuts `dim` into k pieces. */
    RW_PLACEMENT_PARTIAL = 2, /**< Each rank holds a term of every element, not yet reduced. */
    RW_PLACEMENT_STRIDED = 3, /**< FSDP2: cuts `dim` into `split_factor` pieces, and each of those into k. */
    RW_PLACEMENT_ZIGZAG = 4,  /**< Cuts `dim` into 2k pieces; rank r holds r and 2k - 1 - r. */
    RW_PLACEMENT_FLAT = 5,    /**< ZeRO: cuts the flattened tensor. No other axis may cut a dimension. */
} rw_placement_kind;

typedef struct rw_placement {
    rw_placement_kind kind;
    int dim;              /**< Negative counts from the end. */
    int64_t split_factor; /**< Only for RW_PLACEMENT_STRIDED. */
} rw_placement;

/* Initialisers: `rw_placement rows[] = {RW_REPLICATE, RW_SHARD(0)};` */
/* clang-format off */
#define RW_REPLICATE {RW_PLACEMENT_REPLICATE, 0, 0}
#define RW_PARTIAL {RW_PLACEMENT_PARTIAL, 0, 0}
#define RW_SHARD(dim) {RW_PLACEMENT_SHARD, (dim), 0}
#define RW_STRIDED_SHARD(dim, split_factor) {RW_PLACEMENT_STRIDED, (dim), (split_factor)}
#define RW_ZIGZAG_SHARD(dim) {RW_PLACEMENT_ZIGZAG, (dim), 0}
#define RW_FLAT_SHARD {RW_PLACEMENT_FLAT, 0, 0}
/* clang-format on */

/** Whether ranks along the axis hold different elements: true for all but Replicate and Partial. */
RW_API bool rw_placement_is_sharded(rw_placement placement);

/** Reads one placement for each axis of `mesh` from text such as "Replicate, Shard(1)" or "R,S1". */
RW_API RW_NODISCARD rw_status rw_placements_parse(const rw_mesh *mesh, const char *text,
                                                  rw_placement *placements);

/** Writes one placement for each axis of `mesh` from Paddle's form: for each dimension of the tensor, the
 *  mesh axis that cuts it, or -1. */
RW_API RW_NODISCARD rw_status rw_placements_from_dims_mapping(const rw_mesh *mesh, const int *dims_mapping,
                                                              int ndim, rw_placement *placements);

/** What one rank holds of a global tensor. Its local tensor is row-major, with each dimension's ranges
 *  laid end to end. A tensor has at most RW_MAX_DIMS dimensions and fewer than 2^63 elements. */
typedef struct rw_shard rw_shard;

#define RW_MAX_DIMS 16

/** The indices from `start` up to, but not including, `stop`. */
typedef struct rw_range {
    int64_t start, stop;
} rw_range;

/** One dimension of a hand-written shard. The ranges may come in any order, but may not overlap. */
typedef struct rw_dim_ranges {
    const rw_range *ranges; /**< NULL, with a count of 0, is the whole dimension. */
    size_t count;
} rw_dim_ranges;

typedef struct rw_shard_options {
    size_t struct_size;
    int replica_index; /**< Which of the ranks that hold these same elements this one is. */
    int replica_count;
    bool partial; /**< The values are terms of a reduction that has not happened yet. */
} rw_shard_options;
#define RW_SHARD_OPTIONS_INIT RW_INIT_WITH(rw_shard_options, RW_DEFAULT(replica_count, 1))

/** What `rank` holds under one placement for each axis. Axes that cut the same dimension cut it in turn,
 *  the first axis first. Replicas are numbered row-major over the replicated axes. */
RW_API RW_NODISCARD rw_status rw_shard_create(const rw_mesh *mesh, int rank, const int64_t *shape, int ndim,
                                              const rw_placement *placements, int placement_count,
                                              rw_shard **out);

/** The whole tensor. NULL options stand for replica 0 of 1, here and below. */
RW_API RW_NODISCARD rw_status rw_shard_create_whole(const int64_t *shape, int ndim,
                                                    const rw_shard_options *options, rw_shard **out);

/** A hand-written shard: `dims` has an entry for each dimension. */
RW_API RW_NODISCARD rw_status rw_shard_create_ranges(const int64_t *shape, int ndim,
                                                     const rw_dim_ranges *dims,
                                                     const rw_shard_options *options, rw_shard **out);

/** One range of the flattened tensor. Its local tensor has one dimension. */
RW_API RW_NODISCARD rw_status rw_shard_create_flat(const int64_t *shape, int ndim, rw_range range,
                                                   const rw_shard_options *options, rw_shard **out);

RW_API RW_NODISCARD rw_status rw_shard_copy(const rw_shard *shard, rw_shard **out);
RW_API void rw_shard_destroy(rw_shard *shard);

RW_API int rw_shard_global_ndim(const rw_shard *shard);
RW_API const int64_t *rw_shard_global_shape(const rw_shard *shard);
RW_API int64_t rw_shard_global_count(const rw_shard *shard);

/** The same as the global number, but 1 for a flat shard. */
RW_API int rw_shard_local_ndim(const rw_shard *shard);
RW_API const int64_t *rw_shard_local_shape(const rw_shard *shard);
RW_API int64_t rw_shard_local_count(const rw_shard *shard);

/** The ranges of local dimension `dim`, in local order, with empty ones left out and touching ones joined.
 *  A flat shard has its range of the flattened tensor at dimension 0. NULL if there is no such dimension. */
RW_API const rw_range *rw_shard_ranges(const rw_shard *shard, int dim, size_t *count);

RW_API bool rw_shard_is_flat(const rw_shard *shard);
RW_API bool rw_shard_is_partial(const rw_shard *shard);
RW_API int rw_shard_replica_index(const rw_shard *shard);
RW_API int rw_shard_replica_count(const rw_shard *shard);

/** Writes the global row-major index of `count` local elements, from local offset `first`. */
RW_API RW_NODISCARD rw_status rw_shard_indices(const rw_shard *shard, int64_t first, int64_t *indices,
                                               size_t count);

/** Copies the shard's elements out of a whole, contiguous tensor. The sizes must be exact. */
RW_API RW_NODISCARD rw_status rw_shard_take(const rw_shard *shard, size_t element_bytes, const void *whole,
                                            size_t whole_bytes, void *local, size_t local_bytes);

/** The reverse: copies the shard's elements to their places in a whole tensor. */
RW_API RW_NODISCARD rw_status rw_shard_put(const rw_shard *shard, size_t element_bytes, const void *local,
                                           size_t local_bytes, void *whole, size_t whole_bytes);

/** What one rank holds of a global tensor, to be saved, filled or digested. */
typedef struct rw_tensor {
    const char *name; /**< "OBJECT/NAME" in UTF-8, such as "model/layers.0.weight". */
    rw_dtype dtype;
    const rw_shard *shard;
    void *data; /**< The shard's elements, contiguous. A save only reads them. NULL for an empty shard. */
} rw_tensor;

#ifdef __cplusplus
}
#endif

/** ### Placements in detail
 *
 *  On 2 ranks, 8 items are cut as follows: a shard gives `0123` and `4567`, a strided shard with a factor
 *  of 2 gives `0145` and `2367`, and a zig-zag gives `0167` and `2345`.
 *
 *  FSDP2 over tensor parallelism is `{RW_STRIDED_SHARD(0, tp), RW_SHARD(0)}` on a (dp, tp) mesh. That
 *  equals cutting by tp and then by dp whenever tp divides the length. Otherwise the two can differ (7
 *  rows, dp 3, tp 2), and rankwise follows DTensor's `_StridedShard`. The tests compare every rank's
 *  elements with PyTorch's `distribute_tensor` on random uneven layouts, and with a layer under
 *  `fully_shard` and `ColwiseParallel`.
 *
 *  A partial axis adds no replicas, and marks the shard partial if it has more than one rank. Digests and
 *  checkpoints refuse partial shards. In Megatron's mesh, an axis above size 1 must be in the order, and
 *  `cp` and `ep` cannot both be above 1.
 *
 *  A shard's memory follows its number of ranges, at 16 bytes each. A mesh's does not grow with its ranks,
 *  unless their ids are not 0, 1, 2 and so on, which takes 12 bytes a rank.
 */

#endif
