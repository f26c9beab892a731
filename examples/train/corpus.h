/* One source of data: a text, as bytes or through a tokenizer, or a token file from `rankwise tokenize`. */
#ifndef TRAIN_CORPUS_H
#define TRAIN_CORPUS_H

#include <rankwise/rankwise.h>

typedef struct corpus {
    rw_tokens *file; /* NULL for a text, whose tokens are in `ids`. */
    rw_token_dataset *training;
    char *origin;
    int32_t *ids;
    size_t seq_length;
    uint64_t sample_count, fingerprint;
    int64_t vocab_size;
} corpus;

rw_token_dataset_options corpus_training_options(size_t seq_length, const double split[RW_SPLIT_PARTS]);

/* Opens the training part. `tokenizer` may be NULL. corpus_close() is due even after a failure. */
rw_status corpus_open(corpus *self, const char *path, const rw_tokenizer *tokenizer, size_t seq_length,
                      const double split[RW_SPLIT_PARTS]);
void corpus_close(corpus *self);

/* Copies a sample's seq_length + 1 tokens. Its last is the next sample's first. */
rw_status corpus_read(const corpus *self, uint64_t index, int32_t *tokens);

#endif
