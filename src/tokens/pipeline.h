/* The threads of rw_tokenize(). */
#ifndef RWI_TOKENS_PIPELINE_H
#define RWI_TOKENS_PIPELINE_H

#include "tokens/output.h"
#include "tokens/request.h"

/* Reads, encodes and writes all the sources. The output and the first failure are those of one thread. */
RW_NODISCARD rw_status rwi_pipeline_run(const rwi_request *request, const rw_tokenizer *tokenizer,
                                        rwi_token_output *out);

#endif
