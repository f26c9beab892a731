/** @file
 *  Several data sets, read by weight. Each source has its own shuffled epochs, and no index is built: what a
 *  position reads is computed from the position. The order is frozen.
 *
 *  A stage is a stretch of positions with one set of weights. It records where it begins and how far each
 *  source had been read, so a change of weights or sources repeats and skips nothing. A plain data set is a
 *  blend of one source without a name, and has the order of rw_sample_indices().
 *
 *  A blend never changes, so threads may share one. Nothing here is collective. */
#ifndef RANKWISE_BLEND_H
#define RANKWISE_BLEND_H

#include <rankwise/data.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RW_MAX_SOURCES 1000000

typedef struct rw_source {
    /** UTF-8. It decides the source's order, and finds it again at a resume. NULL or "" is a plain data set,
     *  which must be the only source. */
    const char *name;
    uint64_t size;        /**< Its samples. */
    uint64_t fingerprint; /**< Stands for its content. 0 is unknown. */
    /** Optional UTF-8 text that says where the samples lie, as a token data set's origin does. It is stored
     *  for `rankwise samples`, and never compared. */
    const char *origin;
    bool in_order; /**< Its epochs are not shuffled. */
    /** For a program that has changed how it makes fingerprints: what its earlier method gives, or 0. */
    bool has_former;
    uint64_t former;
} rw_source;

typedef struct rw_blend_stage {
    uint64_t start; /**< Its first position: 0 for the first stage, and ascending. */
    /** One for each source. Only their ratios count. A source with 0 rests, and no other weight is rounded to
     *  0. NULL weighs the sources by their sizes. */
    const double *weights;
} rw_blend_stage;

typedef struct rw_blend rw_blend;

/** Copies its inputs. No stages stand for one that weighs by size. The order does not depend on how the
 *  sources are listed. Release `*out` with rw_blend_destroy(); it is NULL on failure. */
RW_API RW_NODISCARD rw_status rw_blend_create(const rw_source *sources, size_t source_count,
                                              const rw_blend_stage *stages, size_t stage_count,
                                              rw_blend **out);
RW_API void rw_blend_destroy(rw_blend *blend);

/** The blend that reads as `past` before `position`, and by the sources and weights of `wanted` from there
 * on. Each source goes on from where it stood, however long it has been left out, and a new one starts at the
 *  beginning of its order. The sources keep the numbers that they have in `wanted`; the others follow them.
 *
 *  A source is found by its name, or else by its size and fingerprint, so it may be renamed. A plain data set
 *  that replaces one of the same size keeps the position.
 *
 *  Without `allow_change`, any difference from `past` is RW_ERR_MISMATCH. So, always, is a named source that
 *  has been read and now has another size or fingerprint. */
RW_API RW_NODISCARD rw_status rw_blend_continue(const rw_blend *past, uint64_t position,
                                                const rw_blend *wanted, bool allow_change, rw_blend **out);

/** What one position reads. */
typedef struct rw_pick {
    uint64_t source; /**< Its number in the blend. */
    uint64_t index;  /**< The sample, in that source. */
    uint64_t epoch;  /**< That source's own. */
} rw_pick;

/** Writes what `count` positions from `position` on read under the run's key. One position takes time in the
 *  logarithm of the number of sources, wherever it lies, and many at once take much less each. */
RW_API RW_NODISCARD rw_status rw_blend_read(const rw_blend *blend, rw_key key, uint64_t position,
                                            rw_pick *picks, size_t count);

/** Likewise for any positions, such as those of rw_sampler_read(). */
RW_API RW_NODISCARD rw_status rw_blend_look_up(const rw_blend *blend, rw_key key, const uint64_t *positions,
                                               rw_pick *picks, size_t count);

RW_API size_t rw_blend_source_count(const rw_blend *blend);

/** It belongs to the blend, and its name is never NULL. NULL if there is no such source. */
RW_API const rw_source *rw_blend_source(const rw_blend *blend, size_t number);

typedef struct rw_source_use {
    uint64_t samples; /**< How far its order has been read. Divide by its size for epochs. */
    double share;     /**< Its part of the weights in force, from 0 to 1. */
} rw_source_use;

/** How each source stands after `consumed` samples. `uses` has room for rw_blend_source_count(). */
RW_API RW_NODISCARD rw_status rw_blend_usage(const rw_blend *blend, uint64_t consumed, rw_source_use *uses);

/** The whole blend as JSON for rw_free(), and back. RW_ERR_FORMAT if the text is not such. */
RW_API RW_NODISCARD rw_status rw_blend_to_json(const rw_blend *blend, char **json);
RW_API RW_NODISCARD rw_status rw_blend_parse(const char *json, rw_blend **out);

#ifdef __cplusplus
}
#endif

#endif
