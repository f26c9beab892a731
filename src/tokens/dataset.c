/* Cutting token files into parts and samples. The cuts and the fingerprint are frozen. */
#include "tokens/dataset.h"

#include "base/memory.h"
#include "tokens/format.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static const char *const part_names[RW_SPLIT_PARTS] = {"training", "validation", "test"};

static rw_status check_options(const rw_token_dataset_options *options)
{
    const double *split = options->split;
    double total = split[0] + split[1] + split[2];
    if (options->seq_length < 1 || options->seq_length > INT32_MAX)
        return rwi_fail(RW_ERR_INVALID, "seq_length is %zu; give 1 to 2^31 - 1", options->seq_length);
    if (split[0] < 0 || split[1] < 0 || split[2] < 0 || !isfinite(total) || total == 0)
        return rwi_fail(RW_ERR_INVALID, "the split is %g,%g,%g; give shares of 0 or more, such as 90,5,5",
                        split[0], split[1], split[2]);
    if ((unsigned)options->part >= RW_SPLIT_PARTS)
        return rwi_fail(RW_ERR_INVALID, "%d is not a part of a split", (int)options->part);
    if (split[options->part] == 0)
        return rwi_fail(RW_ERR_INVALID, "the split %g,%g,%g has no %s part; give it a share", split[0],
                        split[1], split[2], part_names[options->part]);
    return RW_OK;
}

/* The first token after so many parts. The arithmetic is Megatron's, whose round() takes halves to even. */
static uint64_t cut(const rw_tokens *file, const double split[RW_SPLIT_PARTS], int parts)
{
    double fraction = 0;
    for (int part = 0; part < parts; part++)
        fraction += split[part] / (split[0] + split[1] + split[2]);
    uint64_t document = (uint64_t)nearbyint(fraction * (double)file->documents);
    return rwi_document_start(file, RWI_MIN(document, file->documents));
}

static rw_status refuse_empty(const rw_token_dataset *dataset)
{
    const rwi_token_range *longest = dataset->ranges;
    for (size_t i = 1; i < dataset->range_count; i++)
        if (dataset->ranges[i].token_count > longest->token_count)
            longest = &dataset->ranges[i];
    const rw_tokens *file = longest->file;
    const rw_token_dataset_options *options = &dataset->options;
    char others[64] = "";
    if (dataset->range_count > 1)
        snprintf(others, sizeof others, " (the longest of %zu)", dataset->range_count);
    if (longest->token_count == file->count)
        return rwi_fail(RW_ERR_INVALID,
                        "%s%s holds %" PRIu64
                        " tokens, but one sample takes %zu; give a longer text or a lower seq_length",
                        file->path, others, file->count, options->seq_length + 1);
    return rwi_fail(RW_ERR_INVALID,
                    "the split %g,%g,%g leaves no %s sample: that part of %s%s holds %" PRIu64
                    " tokens, and one sample takes %zu; %s",
                    options->split[0], options->split[1], options->split[2], part_names[options->part],
                    file->path, others, longest->token_count, options->seq_length + 1,
                    file->documents == 1
                        ? "a split never cuts a document, and this file is one, so hold out whole files"
                        : "give it a larger share, or none");
}

static uint64_t fingerprint_of(const rw_token_dataset *dataset)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < dataset->range_count; i++) {
        const rwi_token_range *range = &dataset->ranges[i];
        uint64_t words[] = {rw_tokens_fingerprint(range->file), range->first_token, range->token_count};
        if (dataset->range_count == 1 && range->token_count == range->file->count)
            return words[0];
        hash = XXH3_64bits_withSeed(words, sizeof words, hash);
    }
    return hash;
}

rw_status rw_token_dataset_create(const rw_tokens *const *files, size_t file_count,
                                  const rw_token_dataset_options *options, rw_token_dataset **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    if (file_count == 0)
        return rwi_fail(RW_ERR_INVALID, "the list of token files is empty; give at least one");
    RWI_REQUIRE(files);
    for (size_t i = 0; i < file_count; i++)
        RWI_REQUIRE(files[i]);
    rw_token_dataset_options chosen = RW_TOKEN_DATASET_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&chosen, sizeof chosen, options));
    RWI_TRY(check_options(&chosen));

    rw_token_dataset *dataset = rwi_calloc(1, sizeof *dataset + file_count * sizeof *dataset->ranges);
    if (!dataset)
        return RW_ERR_NOMEM;
    dataset->options = chosen;
    dataset->range_count = file_count;
    for (size_t i = 0; i < file_count; i++) {
        uint64_t first = cut(files[i], chosen.split, (int)chosen.part);
        uint64_t count = cut(files[i], chosen.split, (int)chosen.part + 1) - first;
        dataset->ranges[i] = (rwi_token_range){files[i], first, count, dataset->size};
        dataset->size += count > 0 ? (count - 1) / chosen.seq_length : 0;
    }
    if (dataset->size == 0) {
        rw_status status = refuse_empty(dataset);
        free(dataset);
        return status;
    }
    dataset->fingerprint = fingerprint_of(dataset);
    *out = dataset;
    return RW_OK;
}

void rw_token_dataset_destroy(rw_token_dataset *dataset)
{
    for (size_t i = 0; dataset && dataset->owns_files && i < dataset->range_count; i++)
        rw_tokens_close((rw_tokens *)dataset->ranges[i].file);
    free(dataset);
}

uint64_t rw_token_dataset_size(const rw_token_dataset *dataset)
{
    return dataset->size;
}

size_t rw_token_dataset_seq_length(const rw_token_dataset *dataset)
{
    return dataset->options.seq_length;
}

uint64_t rw_token_dataset_fingerprint(const rw_token_dataset *dataset)
{
    return dataset->fingerprint;
}
