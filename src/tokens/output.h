/* Encoded chunks, in their order, into the token file. */
#ifndef RWI_TOKENS_OUTPUT_H
#define RWI_TOKENS_OUTPUT_H

#include "tokens/tally.h"
#include "tokens/writer.h"

typedef struct rwi_token_output {
    rwi_token_writer *writer;
    rwi_tally tally;
    /* For RW_CORPUS_WHOLE: the text since the last cut, and the open document. */
    rwi_bytes uncut;
    bool document_is_open;
    uint64_t document_start;
} rwi_token_output;

/* The chunk's ids are packed. A chunk that failed makes its failure this call's. */
RW_NODISCARD rw_status rwi_token_output_write(rwi_token_output *out, const rwi_chunk *chunk,
                                              rwi_encoder *encoder);

void rwi_token_output_clear(rwi_token_output *out);

#endif
