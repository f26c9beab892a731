/* Filling a tokenizer from the content of its files. */
#ifndef RWI_TEXT_LOAD_H
#define RWI_TEXT_LOAD_H

#include "text/tokenizer.h"

#include <jansson.h>

/* UTF-8 with no byte-order mark. */
typedef struct rwi_source {
    const char *name;
    const char *text;
    size_t bytes;
} rwi_source;

RW_NODISCARD rw_status rwi_load_gpt2(rw_tokenizer *tokenizer, rwi_source vocab, rwi_source merges);
RW_NODISCARD rw_status rwi_load_wordpiece(rw_tokenizer *tokenizer, rwi_source vocab, bool megatron,
                                          bool lowercase);
RW_NODISCARD rw_status rwi_load_hugging_face(rw_tokenizer *tokenizer, rwi_source source);

/* What the loaders share. Only the first names the file in its messages. */
RW_NODISCARD rw_status rwi_load_json_object(rwi_source source, json_t **out);
RW_NODISCARD rw_status rwi_load_vocab_object(rwi_vocab *vocab, json_t *object, bool byte_level);

/* Both halves are spelled as in the files. */
RW_NODISCARD rw_status rwi_load_merge(rw_tokenizer *tokenizer, const char *left, size_t left_bytes,
                                      const char *right, size_t right_bytes);
RW_NODISCARD rw_status rwi_load_merge_line(rw_tokenizer *tokenizer, const char *line, size_t bytes);

#endif
