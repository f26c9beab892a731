/* What a caller asks to have read, checked before any work begins. */
#ifndef RWI_TOKENS_REQUEST_H
#define RWI_TOKENS_REQUEST_H

#include <rankwise/tokens.h>

typedef struct rwi_source {
    char *path;
    bool is_regular; /* Otherwise it is a pipe or standard input, and must wait for its turn. */
} rwi_source;

typedef struct rwi_request {
    rw_tokenize_options options; /* With every default filled in. */
    rwi_source *sources;         /* Folders have become their files. */
    size_t count, capacity;
    rw_tokenize_report totals; /* Those that are known at the start. */
} rwi_request;

/* Clear the request after a failure too. `report` is only checked. */
RW_NODISCARD rw_status rwi_request_prepare(rwi_request *request, const char *const *inputs,
                                           size_t input_count, const rw_tokenize_options *options,
                                           const rw_tokenize_report *report);
void rwi_request_clear(rwi_request *request);

/* Fills as much of a caller's report, which may be NULL, as that has room for. */
void rwi_give_report(rw_tokenize_report totals, rw_tokenize_report *report);

#endif
