/* The text in one line of JSON Lines.
 *
 * Jansson reads every other JSON file here. For a corpus it would take several times as long as the tokenizer
 * does, and it refuses the NaNs and long integers that Python's json writes into other fields. */
#ifndef RWI_TOKENS_JSON_LINE_H
#define RWI_TOKENS_JSON_LINE_H

#include <rankwise/tokens.h>

/* All zeros is empty. Release `items` with free(). */
typedef struct rwi_texts {
    rw_corpus_text *items;
    size_t count, capacity;
} rwi_texts;

/* Checks that the line, valid UTF-8 that a LF follows, is one JSON object. Unescapes, in place, the string or
 * the list of strings under the last `key` at its top level, and sets `texts` to them. */
RW_NODISCARD rw_status rwi_json_line_texts(char *line, size_t bytes, const char *key, rwi_texts *texts);

#endif
