/* What a tokenizer does to a text before it splits it. */
#ifndef RWI_TEXT_NORMALIZE_H
#define RWI_TEXT_NORMALIZE_H

#include "text/bert_text.h"

/* SentencePiece's sign for a space, U+2581. Here a space stands for both. */
#define RWI_SPACE_SIGN "\xE2\x96\x81"
#define RWI_SPACE_SIGN_BYTES 3
#define RWI_SPACE_SIGN_CODE 0x2581

/* NFC makes a text at most this many times as long. */
#define RWI_NFC_GROWTH 3

typedef enum rwi_normal_form {
    RWI_FORM_AS_IT_IS,
    RWI_FORM_NFC,
    RWI_FORM_SPACES, /* A space and its sign are one. */
    RWI_FORM_BERT,
} rwi_normal_form;

typedef struct rwi_normalizer {
    rwi_normal_form form;
    bool prepends_space; /* Only with RWI_FORM_SPACES. */
    rwi_bert_rules rules;
} rwi_normalizer;

/* `copy` is NULL while `text` is still the caller's own. */
typedef struct rwi_normalized {
    const uint8_t *text;
    size_t bytes;
    uint8_t *copy;
} rwi_normalized;

/* Free `out->copy` whatever the outcome. */
RW_NODISCARD rw_status rwi_normalize(const rwi_normalizer *normalizer, const uint8_t *text, size_t bytes,
                                     rwi_normalized *out);

#endif
