/* What a step holds and where, as in manifest.json. <rankwise/checkpoint.h> defines each field. */
#ifndef RWI_CHECKPOINT_MANIFEST_H
#define RWI_CHECKPOINT_MANIFEST_H

#include <rankwise/checkpoint.h>

#include "checkpoint/directory.h"
#include "checkpoint/nonfinite.h"
#include "checkpoint/region.h"
#include "checkpoint/table.h"

#include <jansson.h>

#define RWI_MANIFEST_MAX_BYTES ((size_t)1 << 30)
#define RWI_BLOCK_BYTES ((size_t)256 << 10)

/* The manifest's last line is these two around the checksum of all that comes before that line. */
#define RWI_SEAL_OPENING "\"checksum\": \""
#define RWI_SEAL_CLOSING "\"}\n"

/* A distinct shard that is not empty, and the ranks that held it. */
typedef struct rwi_piece {
    rwi_region *region;
    int *ranks;
    size_t rank_count, rank_capacity;
} rwi_piece;

/* One way to cut one shape. Tensors share these, so a manifest grows with tensors plus ranks and not with
 * their product. */
typedef struct rwi_layout {
    int ndim;
    int64_t shape[RW_MAX_DIMS];
    int64_t elements;
    rwi_piece *pieces;
    size_t piece_count, piece_capacity;
} rwi_layout;

typedef struct rwi_listed_tensor {
    rw_saved_tensor view;
    size_t stored; /* The tensor under whose name its bytes are: itself, unless view.same_as. */
    size_t layout;
    int turn, parts;
    rwi_nonfinite nonfinite, expected; /* See divergence.h. */
    uint64_t last_finite_step;         /* RWI_NO_STEP unless it has diverged since a step that was saved. */
} rwi_listed_tensor;

typedef struct rwi_listed_file {
    int64_t rank;
    uint64_t bytes, header_checksum;
} rwi_listed_file;

/* A zeroed manifest is empty. It owns everything that it points to. */
typedef struct rwi_manifest {
    rw_checkpoint_info info;
    int world_size;
    size_t block_bytes;
    bool has_counts;        /* Whether the tensors' NaNs and infinities are known. */
    rwi_listed_file *files; /* By ascending rank. */
    size_t file_count;
    rwi_layout *layouts;
    size_t layout_count;
    rwi_listed_tensor *tensors;
    size_t tensor_count;
    rwi_table names; /* Numbered like the tensors. */
    /* The digests, by name, of the tensors that training has left alone. Those that `tensors` lacks were not
     * written. NULL if the save did not say. */
    json_t *frozen;
} rwi_manifest;

void rwi_manifest_clear(rwi_manifest *manifest);

/* Copies `info`, filling in for its NULL strings. */
RW_NODISCARD rw_status rwi_manifest_set_info(rwi_manifest *manifest, const rw_checkpoint_info *info);

/* Fills in a tensor that has bytes of its own, or one that shares those of an earlier tensor. */
void rwi_manifest_set_stored(rwi_manifest *manifest, size_t tensor, rw_dtype dtype, size_t layout);
void rwi_manifest_set_shared(rwi_manifest *manifest, size_t tensor, size_t stored);

/* Whether the pieces hold each element exactly once. `held` counts them, as far as it can. */
bool rwi_layout_is_exact(const rwi_layout *layout, int64_t *held);

/* The local offsets that part `part` of `parts` covers in a piece of `elements`. It may be empty. */
rw_range rwi_part_range(int64_t elements, int parts, int part);

static inline int rwi_part_writer(const rwi_piece *piece, const rwi_listed_tensor *tensor, int part)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): every piece has a rank. */
    return piece->ranks[((size_t)tensor->turn + (size_t)part) % piece->rank_count];
}

/* The inverse: the part that falls to number `place` of a piece's ranks. It is none if it is past the last.
 */
static inline int rwi_part_of_place(size_t place, size_t rank_count, int turn)
{
    return (int)((place + rank_count - (size_t)turn % rank_count) % rank_count);
}

/* free() `*text`. */
RW_NODISCARD rw_status rwi_manifest_format(const rwi_manifest *manifest, char **text, size_t *bytes);

/* Reads the text of a step's manifest. free() `*text`, whatever the result. */
RW_NODISCARD rw_status rwi_manifest_load(const char *step_dir, char **text, size_t *bytes);

/* RW_ERR_FORMAT for damage, and RW_ERR_UNSUPPORTED for a newer format. Clear `out` whatever the result. */
RW_NODISCARD rw_status rwi_manifest_parse(const char *step_dir, const char *text, size_t bytes,
                                          rwi_manifest *out);

#endif
