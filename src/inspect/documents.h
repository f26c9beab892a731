/* The documents behind a sample of a token data set. */
#ifndef RWI_INSPECT_DOCUMENTS_H
#define RWI_INSPECT_DOCUMENTS_H

#include "base/error.h"

#include <rankwise/token_dataset.h>

#include <jansson.h>
#include <stdio.h>

/* Appends an object for each to the list `documents`. With a tokenizer, each has the text of its part. */
RW_NODISCARD rw_status rwi_documents_list(const rw_token_dataset *dataset, uint64_t index,
                                          const rw_tokenizer *tokenizer, json_t *documents);
RW_NODISCARD rw_status rwi_documents_print(FILE *page, const json_t *documents);

#endif
