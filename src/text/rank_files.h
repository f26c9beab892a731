/* A file of ranks has neither its pattern nor its special tokens, so the published ones are known by content.
 */
#ifndef RWI_TEXT_RANK_FILES_H
#define RWI_TEXT_RANK_FILES_H

#include "text/vocab.h"

#define RWI_PATTERN_CHOICE                                                                                   \
    "give --tiktoken-pattern as gpt2, cl100k, o200k, llama3, llama4, qwen, v1, v2 or a regular expression"

/* Special tokens with consecutive ids. */
typedef struct rwi_special_run {
    const char *names;  /* With spaces between them; or what comes before each number. NULL ends a list. */
    int32_t first, end; /* The numbers, if there are any. "|>" follows each. */
    int32_t id;         /* 0 goes on from the run before, or from the ranks. */
} rwi_special_run;

typedef struct rwi_rank_file {
    const char *pattern;
    size_t rank_count;
    uint64_t head_hash, hash;
    const rwi_special_run *specials;
    bool nfc;
} rwi_rank_file;

/* `*out` is NULL for an unknown file, which is an error unless a `pattern` is given. */
RW_NODISCARD rw_status rwi_recognize_rank_file(const rwi_vocab *vocab, const char *pattern,
                                               const rwi_rank_file **out);

#endif
