/* A data set over token files. */
#ifndef RWI_TOKENS_DATASET_H
#define RWI_TOKENS_DATASET_H

#include <rankwise/token_dataset.h>

/* One file's share. */
typedef struct rwi_token_range {
    const rw_tokens *file;
    uint64_t first_token, token_count;
    uint64_t first_sample; /* In the data set. */
} rwi_token_range;

struct rw_token_dataset {
    rw_token_dataset_options options;
    uint64_t size, fingerprint;
    bool owns_files;
    size_t range_count;
    rwi_token_range ranges[];
};

#endif
