/* Tokens that are matched whole in the text, before a model sees it. All zeros is the empty set. */
#ifndef RWI_TEXT_ADDED_H
#define RWI_TEXT_ADDED_H

#include "text/vocab.h"

#define RWI_MAX_ADDED_BYTES 255

typedef struct rwi_added_token {
    int32_t id;
    bool special;                 /* Matched only on request. */
    bool strip_left, strip_right; /* Swallows the whitespace beside it. */
} rwi_added_token;

typedef struct rwi_added {
    rwi_vocab spellings; /* Its ids index `tokens`. */
    rwi_added_token *tokens;
    size_t capacity;
    uint8_t longest_by_first_byte[256];
    bool has_length[RWI_MAX_ADDED_BYTES + 1];
    bool any_ordinary;
    bool any_spans_whitespace; /* A match may run from other text into whitespace. */
} rwi_added;

RW_NODISCARD rw_status rwi_added_insert(rwi_added *added, const char *spelling, size_t bytes,
                                        rwi_added_token token);

/* RW_NO_TOKEN if there is none. */
int32_t rwi_added_find(const rwi_added *added, const char *spelling, size_t bytes);

typedef struct rwi_added_match {
    size_t start, end;
    int32_t id;
} rwi_added_match;

/* The leftmost match, and the longest there. With none, its id is RW_NO_TOKEN and it lies at the end. */
rwi_added_match rwi_added_search(const rwi_added *added, const uint8_t *text, size_t bytes,
                                 bool allow_special);

void rwi_added_clear(rwi_added *added);

#endif
