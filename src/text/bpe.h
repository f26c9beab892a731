/* BPE: over bytes, as in GPT-2, or over characters, as in SentencePiece. */
#ifndef RWI_TEXT_BPE_H
#define RWI_TEXT_BPE_H

#include "text/huge_pages.h"
#include "text/split.h"
#include "text/vocab.h"

/* What becomes of a byte that has no token. */
typedef enum rwi_missing_byte {
    RWI_MISSING_FAILS,
    RWI_MISSING_VANISHES,
    RWI_MISSING_IS_UNKNOWN,
    RWI_MISSING_RUN_IS_UNKNOWN,
} rwi_missing_byte;

#define RWI_UNMERGED_BITS 15

typedef struct rwi_bpe {
    rwi_splitter splitter;
    const rwi_vocab *vocab;
    bool ignore_merges; /* A piece that is a token is that token. */
    rwi_missing_byte missing_byte;
    int32_t unknown_id;

    int32_t byte_ids[256];
    uint64_t *pairs;      /* A hash table; each slot packs two ids and their merge's rank. */
    uint8_t *pair_filter; /* Eight bits for each slot; one is set for each pair. */
    int pair_bits;
    uint32_t *byte_pair_ranks; /* The first round of merges, by two bytes. */
    int32_t *merged_ids;       /* By rank. */
    uint32_t merge_count;
    rwi_huge_pages pages; /* Holds the four tables. */

    /* A filter of the tokens that merges do not reach. They are few, so it spares most searches for a whole
     * piece. */
    bool knows_unmerged;
    uint8_t unmerged[(1 << RWI_UNMERGED_BITS) / 8];
} rwi_bpe;

/* Prepares for at most `max_merges` merges, which rank below that. The splitter is set apart. */
RW_NODISCARD rw_status rwi_bpe_init(rwi_bpe *bpe, const rwi_vocab *vocab, size_t max_merges);

void rwi_bpe_add_merge(rwi_bpe *bpe, uint32_t rank, int32_t left, int32_t right, int32_t merged);

/* Does rwi_bpe_init() and finds the merges, for a vocabulary whose ids are ranks and that holds every byte.
 */
RW_NODISCARD rw_status rwi_bpe_init_from_ranks(rwi_bpe *bpe, const rwi_vocab *vocab);

/* Forgets the merges that never happen, which are most of those in a file that was converted from ranks. */
RW_NODISCARD rw_status rwi_bpe_prune(rwi_bpe *bpe);

RW_NODISCARD rw_status rwi_bpe_check_piece(size_t bytes);

/* Merges ids in place, and updates their count. */
RW_NODISCARD rw_status rwi_bpe_merge(const rwi_bpe *bpe, int32_t *ids, size_t *count);

void rwi_bpe_clear(rwi_bpe *bpe);

#endif
