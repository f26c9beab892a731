/* GPT-2's byte-level BPE. */
#ifndef RWI_TEXT_BPE_H
#define RWI_TEXT_BPE_H

#include "text/pieces.h"
#include "text/vocab.h"

typedef struct rwi_bpe {
    rwi_model model;
    int32_t byte_ids[256];
    uint64_t *pairs;      /* A hash table; each slot packs two ids and their merge's rank. */
    uint8_t *pair_filter; /* Eight bits for each slot; one is set for each pair. */
    int pair_bits;
    uint32_t *byte_pair_ranks; /* The first round of merges, by two bytes. */
    int32_t *merged_ids;       /* By rank. */
    uint32_t merge_count;
} rwi_bpe;

/* Prepares for at most `max_merges` calls of rwi_bpe_add_merge(). */
RW_NODISCARD rw_status rwi_bpe_init(rwi_bpe *bpe, const rwi_vocab *vocab, size_t max_merges);

/* The merge ranks after all earlier ones. */
void rwi_bpe_add_merge(rwi_bpe *bpe, const rwi_vocab *vocab, int32_t left, int32_t right, int32_t merged);

void rwi_bpe_clear(rwi_bpe *bpe);

/* Gives the model GPT-2's pattern as its splitter. */
void rwi_bpe_init_splitter(rwi_model *model);

#endif
