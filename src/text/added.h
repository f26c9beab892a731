/* Tokens that are matched whole in the text, before a model sees it. All zeros is the empty set. */
#ifndef RWI_TEXT_ADDED_H
#define RWI_TEXT_ADDED_H

#include "text/normalize.h"
#include "text/scan.h"
#include "text/vocab.h"

#define RWI_MAX_ADDED_BYTES 255

typedef struct rwi_added_token {
    int32_t id;
    bool special;                 /* Matched only on request. */
    bool strip_left, strip_right; /* Swallows the whitespace beside it. */
    bool single_word;             /* Not matched inside a word. */
    bool normalized;              /* Matched after normalisation, in what the others have left. */
} rwi_added_token;

/* The tokens of one pass. */
typedef struct rwi_added_pass {
    rwi_vocab spellings; /* Its ids index the tokens. */
    rwi_scan_table openings;
    bool has_wide_first, has_wide_second;
    int only_first_byte; /* That of every token, or -1. */
    uint8_t longest_by_first_byte[256];
    bool is_second_byte[256];
    bool has_length[RWI_MAX_ADDED_BYTES + 1];
    bool any_ordinary;
    bool spaces_are_signs; /* In this pass's text a space stands for U+2581, which no token swallows. */
} rwi_added_pass;

typedef struct rwi_added {
    rwi_vocab contents; /* Its ids index `tokens`. */
    rwi_added_token *tokens;
    size_t capacity;
    rwi_added_pass raw, normalized;

    /* Where a text cannot be cut without regard to these tokens. */
    bool any_spans_whitespace; /* A match may run from other text into whitespace. */
    bool any_spans_line_end;   /* Or from a newline into other text. */
    bool is_last_byte[256];
} rwi_added;

/* Only a token that is `normalized` needs the normalizer. */
RW_NODISCARD rw_status rwi_added_insert(rwi_added *added, const rwi_normalizer *normalizer,
                                        const char *content, size_t bytes, rwi_added_token token);

/* RW_NO_TOKEN if there is none. */
int32_t rwi_added_find(const rwi_added *added, const char *content, size_t bytes);

/* One pass over one text. The fields after `allow_special` start as zeros. */
typedef struct rwi_added_search {
    const rwi_added *added;
    const rwi_added_pass *pass;
    const uint8_t *text;
    size_t bytes;
    rwi_isa isa;
    bool allow_special;

    size_t at;           /* Where the next match may begin. */
    size_t taken;        /* The end of the latest match, with the whitespace that it swallowed. */
    size_t white_end;    /* How far whitespace has been seen to go. */
    size_t scanned;      /* The end of the block that the next field describes. */
    uint64_t candidates; /* Where a token may begin. */
} rwi_added_search;

/* The plain text before a token. The last has RW_NO_TOKEN, and runs to the end. */
typedef struct rwi_added_match {
    size_t text_start, text_bytes;
    int32_t id;
} rwi_added_match;

/* The leftmost match, and the longest there. */
rwi_added_match rwi_added_next(rwi_added_search *search);

void rwi_added_clear(rwi_added *added);

#endif
