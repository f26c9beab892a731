/* Encoding in parts, for callers that stream. Each function writes at `*cursor` and moves it on. */
#ifndef RWI_TEXT_ENCODE_H
#define RWI_TEXT_ENCODE_H

#include <rankwise/text.h>

/* Fails if the tokenizer cannot honour the flags. The other functions take that as checked. */
RW_NODISCARD rw_status rwi_encode_check_flags(const rw_tokenizer *tokenizer, unsigned flags);

/* A thread's hold on one of the tokenizer's caches. */
typedef struct rwi_encoder {
    const rw_tokenizer *tokenizer;
    unsigned flags;
    struct rwi_workspace *workspace; /* Starts as NULL. */
} rwi_encoder;

void rwi_encoder_release(rwi_encoder *encoder);

/* A document is its opening, its text and its closing. rw_tokenizer_capacity() covers all three.
 * A text is `after_cut` if it begins where rwi_encode_can_cut() allows, and not where its document does. */
void rwi_encode_opening(const rwi_encoder *encoder, int32_t **cursor);
RW_NODISCARD rw_status rwi_encode_text(rwi_encoder *encoder, const char *text, size_t bytes, bool after_cut,
                                       int32_t **cursor);
void rwi_encode_closing(const rwi_encoder *encoder, int32_t **cursor);

/* True only if any text around these bytes, cut before text[at], encodes as its two parts do. */
bool rwi_encode_can_cut(const rw_tokenizer *tokenizer, const char *text, size_t at);

#endif
