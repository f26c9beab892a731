#include "corpus.h"

#include "check.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static rw_status open_token_file(corpus *self, const char *path, const rw_tokenizer *tokenizer, size_t *count)
{
    TRY(rw_tokens_open(path, &self->file));
    int64_t largest_id;
    TRY(rw_tokens_max_id(self->file, &largest_id));
    self->vocab_size = tokenizer ? rw_tokenizer_vocab_size(tokenizer) : largest_id + 1;
    if (largest_id >= self->vocab_size)
        FAIL(RW_ERR_INVALID,
             "%s holds the id %" PRId64 ", but the tokenizer has %" PRId64 "; name the one that made it",
             path, largest_id, self->vocab_size);
    *count = rw_tokens_count(self->file);
    return RW_OK;
}

static rw_status encode_text(corpus *self, const char *text, size_t bytes, const rw_tokenizer *tokenizer,
                             size_t *count)
{
    size_t capacity = tokenizer ? rw_tokenizer_capacity(tokenizer, bytes) : bytes + 1;
    self->ids = calloc(capacity, sizeof *self->ids);
    if (!self->ids)
        FAIL(RW_ERR_NOMEM, "out of memory for a text of %zu bytes; make a token file with rankwise tokenize",
             bytes);
    self->vocab_size = tokenizer ? rw_tokenizer_vocab_size(tokenizer) : 256;
    if (tokenizer) {
        TRY(rw_tokenizer_encode(tokenizer, text, bytes, 0, self->ids, capacity, count));
    } else {
        for (*count = 0; *count < bytes; ++*count)
            self->ids[*count] = (unsigned char)text[*count];
    }
    return rw_digest_array(RW_INT32, self->ids, *count, &self->fingerprint);
}

static rw_status open_text(corpus *self, const char *path, const rw_tokenizer *tokenizer, size_t *count)
{
    char *text;
    size_t bytes;
    rw_status status = rw_corpus_read(path, tokenizer != NULL, &text, &bytes);
    if (status == RW_ERR_NOT_FOUND || status == RW_ERR_INVALID)
        FAIL(status, "%s; give --data a text file or a token file", rw_last_error());
    if (status == RW_OK)
        status = encode_text(self, text, bytes, tokenizer, count);
    rw_free(text);
    return status;
}

rw_token_dataset_options corpus_training_options(size_t seq_length, const double split[RW_SPLIT_PARTS])
{
    rw_token_dataset_options options = RW_TOKEN_DATASET_OPTIONS_INIT;
    options.seq_length = seq_length;
    memcpy(options.split, split, sizeof options.split);
    return options;
}

static rw_status cut_token_file(corpus *self, const double split[RW_SPLIT_PARTS])
{
    rw_token_dataset_options options = corpus_training_options(self->seq_length, split);
    const rw_tokens *file = self->file;
    TRY(rw_token_dataset_create(&file, 1, &options, &self->training));
    self->sample_count = rw_token_dataset_size(self->training);
    self->fingerprint = rw_token_dataset_fingerprint(self->training);
    /* Under a path that is not UTF-8 it trains all the same; only `rankwise samples` cannot find it. */
    rw_status status = rw_token_dataset_describe(self->training, &self->origin);
    return status == RW_ERR_INVALID ? RW_OK : status;
}

rw_status corpus_open(corpus *self, const char *path, const rw_tokenizer *tokenizer, size_t seq_length,
                      const double split[RW_SPLIT_PARTS])
{
    *self = (corpus){.seq_length = seq_length};
    size_t count = 0;
    TRY(rw_tokens_probe(path) ? open_token_file(self, path, tokenizer, &count)
                              : open_text(self, path, tokenizer, &count));
    if (count == 0)
        FAIL(RW_ERR_INVALID, "%s is empty; give --data a text to learn from", path);
    if (seq_length == 0 || count <= seq_length)
        FAIL(RW_ERR_INVALID,
             "%s holds %zu tokens, but one sample takes %zu; give a longer text or lower --seq-length", path,
             count, seq_length + 1);
    if (self->file)
        return cut_token_file(self, split);
    if (split[RW_SPLIT_VALIDATION] > 0 || split[RW_SPLIT_TEST] > 0)
        FAIL(RW_ERR_INVALID,
             "%s is a text, which has no documents for --split to share out; make a token file of it with "
             "rankwise tokenize",
             path);
    self->sample_count = (count - 1) / seq_length;
    return RW_OK;
}

void corpus_close(corpus *self)
{
    rw_free(self->origin);
    rw_token_dataset_destroy(self->training);
    rw_tokens_close(self->file);
    free(self->ids);
}

rw_status corpus_read(const corpus *self, uint64_t index, int32_t *tokens)
{
    if (self->file)
        return rw_token_dataset_read(self->training, index, RW_INT32, tokens);
    memcpy(tokens, self->ids + index * self->seq_length, (self->seq_length + 1) * sizeof *tokens);
    return RW_OK;
}
