/** @file
 *  Token files as one data set of fixed-length samples, or as a training, validation or test part of one.
 *
 *  Each file gives a range of whole documents. A range of n tokens holds (n - 1) / seq_length samples, which
 *  run across its documents, and the files' samples follow one another. A data set never changes, so threads
 *  may share it, and it survives fork(). Nothing here is collective. */
#ifndef RANKWISE_TOKEN_DATASET_H
#define RANKWISE_TOKEN_DATASET_H

#include <rankwise/tokens.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum rw_split_part {
    RW_SPLIT_TRAINING = 0,
    RW_SPLIT_VALIDATION = 1,
    RW_SPLIT_TEST = 2,
} rw_split_part;

#define RW_SPLIT_PARTS 3

typedef struct rw_token_dataset_options {
    size_t struct_size;
    size_t seq_length; /**< From 1 to 2^31 - 1. */
    /** The parts' shares, such as 90, 5 and 5. As in Megatron, each file is cut where the shares so far, as a
     *  fraction, times its number of documents round to. So adding a file moves no document to another part.
     */
    double split[RW_SPLIT_PARTS];
    rw_split_part part;
} rw_token_dataset_options;
#define RW_TOKEN_DATASET_OPTIONS_INIT RW_INIT_WITH(rw_token_dataset_options, RW_DEFAULT(split[0], 1))

typedef struct rw_token_dataset rw_token_dataset;

/** The `files` must outlive it, and any number of data sets may share them. Some may be too short for a
 *  sample, but not all. Release `*out` with rw_token_dataset_destroy(); it is NULL on failure. */
RW_API RW_NODISCARD rw_status rw_token_dataset_create(const rw_tokens *const *files, size_t file_count,
                                                      const rw_token_dataset_options *options,
                                                      rw_token_dataset **out);
RW_API void rw_token_dataset_destroy(rw_token_dataset *dataset);

/** Its number of samples, which is at least 1. */
RW_API uint64_t rw_token_dataset_size(const rw_token_dataset *dataset);
RW_API size_t rw_token_dataset_seq_length(const rw_token_dataset *dataset);

/** A hash of the files' fingerprints and ranges. For the whole of one file it is that file's fingerprint. */
RW_API uint64_t rw_token_dataset_fingerprint(const rw_token_dataset *dataset);

/** Copies the seq_length + 1 ids of a sample, as RW_INT32 or RW_INT64. */
RW_API RW_NODISCARD rw_status rw_token_dataset_read(const rw_token_dataset *dataset, uint64_t index,
                                                    rw_dtype dtype, void *ids);

/** For `eod`: the files' indices say where documents end. */
#define RW_EOD_FROM_INDEX (-1)

/** Says where the documents lie among a sample's inputs, which are its first seq_length ids. A document ends
 *  with each id that equals `eod`, or else where the index says; an llm.c file has no index, and is refused.
 *
 *  The seq_length `position_ids` count from 0 in each document. The seq_length values of `loss_mask` are 0
 *  where the target belongs to the next document, and otherwise 1. The seq_length + 1 `cu_seqlens` are where
 *  each document begins, and then seq_length, repeated to the end. */
RW_API RW_NODISCARD rw_status rw_token_dataset_boundaries(const rw_token_dataset *dataset, uint64_t index,
                                                          int64_t eod, int64_t *position_ids,
                                                          float *loss_mask, int32_t *cu_seqlens);

/** Where a sample comes from. Tokens and documents are numbered within `file`. */
typedef struct rw_sample_place {
    const rw_tokens *file;
    size_t file_index;
    uint64_t first_token;
    uint64_t first_document, document_count; /**< Those that its seq_length + 1 ids touch. */
} rw_sample_place;

RW_API RW_NODISCARD rw_status rw_token_dataset_locate(const rw_token_dataset *dataset, uint64_t index,
                                                      rw_sample_place *out);

/** JSON, for rw_free(), from which rw_token_dataset_reopen() makes the data set again in any directory.
 *  Bytes of a path that are not UTF-8 make it RW_ERR_INVALID. */
RW_API RW_NODISCARD rw_status rw_token_dataset_describe(const rw_token_dataset *dataset, char **origin);

/** Opens the files that `origin` names, and owns them. RW_ERR_MISMATCH if they have changed since. */
RW_API RW_NODISCARD rw_status rw_token_dataset_reopen(const char *origin, rw_token_dataset **out);

#ifdef __cplusplus
}
#endif

#endif
