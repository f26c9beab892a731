/* Gathers runs of a key's stream into batches for a kernel, so that narrow runs share one pass. */
#ifndef RWI_RANDOM_BATCH_H
#define RWI_RANDOM_BATCH_H

#include "random/kernel.h"

/* A whole number of every kernel's Philox steps. */
#define RWI_BATCH_BLOCKS 288

/* Where elements are read and written. A draw with no input has the output there too. */
typedef struct rwi_place {
    const unsigned char *in;
    unsigned char *out;
} rwi_place;

/* About 32 KiB; it lives on a worker's stack. */
typedef struct rwi_batch {
    const rwi_kernel *kernel;
    const rwi_draw *draw;
    rw_key key;
    ptrdiff_t in_step, out_step; /* Bytes from one element of a run to the next. */
    unsigned block_shift;        /* A block holds 2^block_shift elements. */
    uint32_t high;               /* The high word of every block number in the batch. */
    size_t block_count, piece_count;
    size_t ragged_count; /* Pieces that end in the middle of a step. */
    bool splits_pair;    /* A piece begins with the second normal of a pair. */
    rwi_piece pieces[RWI_BATCH_BLOCKS];
    _Alignas(64) uint32_t low[RWI_BATCH_BLOCKS + RWI_SPARE_BLOCKS];
    _Alignas(64) unsigned char stream[(RWI_BATCH_BLOCKS + RWI_SPARE_BLOCKS) * sizeof(rwi_block)];
    _Alignas(64) unsigned char staged[RWI_BATCH_BLOCKS * 8 * sizeof(double)];
} rwi_batch;

void rwi_batch_start(rwi_batch *batch, const rwi_kernel *kernel, const rwi_draw *draw, rw_key key,
                     ptrdiff_t in_step, ptrdiff_t out_step);

/* Adds `length` elements, from element `first` of the stream on. */
void rwi_batch_add(rwi_batch *batch, uint64_t first, uint64_t length, rwi_place place);

/* Adds `count` such runs, `stride` elements apart in the stream. In memory they are contiguous, end to end.
 */
void rwi_batch_add_runs(rwi_batch *batch, uint64_t first, uint64_t length, uint64_t stride, uint64_t count,
                        rwi_place place);

/* Writes all that has been added. The key may then change. */
void rwi_batch_flush(rwi_batch *batch);

#endif
