/* Cutting one input into chunks of whole lines. */
#ifndef RWI_TOKENS_CORPUS_H
#define RWI_TOKENS_CORPUS_H

#include "tokens/chunk.h"
#include "tokens/sniff.h"
#include "tokens/stream.h"

/* Set the first three fields, and zero the rest. */
typedef struct rwi_corpus {
    const char *path;
    const rw_tokenize_options *options;
    rwi_consent consent;

    rwi_input *stream;
    rwi_content content; /* What the input seems to be, whatever the format that it is read in. */
    rw_corpus_format format;
    rwi_bytes unfinished_line;
    bool lines_end_in_cr;
    bool is_discarding;   /* The rest of an overlong line is still to come. */
    uint64_t input_bytes; /* Of the chunks so far. */
} rwi_corpus;

/* Only until a chunk ends the input. */
RW_NODISCARD rw_status rwi_corpus_next(rwi_corpus *corpus, rwi_chunk *chunk);

void rwi_corpus_clear(rwi_corpus *corpus);

#endif
