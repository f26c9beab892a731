/* BERT's WordPiece. */
#ifndef RWI_TEXT_WORDPIECE_H
#define RWI_TEXT_WORDPIECE_H

#include "text/bert_text.h"
#include "text/vocab.h"
#include "text/window.h"

#define RWI_MAX_WORD_CHARS 1000
#define RWI_MAX_PREFIX_BYTES 15

typedef struct rwi_wordpiece {
    rwi_model model;
    const rwi_vocab *vocab;
    rwi_bert_rules rules;
    size_t max_word_chars;                 /* A longer word is unknown. */
    char prefix[RWI_MAX_PREFIX_BYTES + 1]; /* Marks a token that continues a word. */
    int32_t unknown_id;
    uint8_t plain_ascii[128]; /* What a character that only joins its word becomes; 0 for the others. */
} rwi_wordpiece;

/* Completes a model whose fields from `vocab` to `unknown_id` are set. */
void rwi_wordpiece_init(rwi_wordpiece *wordpiece);

#endif
