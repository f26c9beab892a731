/* SentencePiece's BPE, which merges characters and falls back on tokens such as <0x0A>. */
#ifndef RWI_TEXT_SENTENCEPIECE_H
#define RWI_TEXT_SENTENCEPIECE_H

#include "text/bpe.h"

typedef struct rwi_sentencepiece {
    rwi_model model;
    const rwi_bpe *bpe;
    bool splits_at_spaces;
    int32_t space_id, fallback_ids[256];
    /* By the last byte of one character and the first of the next: whether some merge joins the two. */
    uint64_t joins[256][4];
} rwi_sentencepiece;

/* Tells of each merge, before rwi_sentencepiece_init(). */
RW_NODISCARD rw_status rwi_sentencepiece_note_merge(rwi_sentencepiece *model, const char *left,
                                                    size_t left_bytes, const char *right, size_t right_bytes);

/* Completes a model whose `splits_at_spaces` is set. */
RW_NODISCARD rw_status rwi_sentencepiece_init(rwi_sentencepiece *model, const rwi_bpe *bpe);

/* Whether a text, which is not empty, encodes the same whether or not a space and more follow it. */
bool rwi_sentencepiece_ends_before_space(const rwi_sentencepiece *model, const uint8_t *text, size_t bytes);

/* The byte that a token such as <0x0A> stands for, or -1. */
int rwi_fallback_byte(const char *token, size_t bytes);

#endif
