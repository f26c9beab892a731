/* What a run records of a data set, so that its samples can be found again later. The format is frozen. */
#include "tokens/dataset.h"

#include "base/memory.h"
#include "base/printable.h"
#include "tokens/format.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#define NO_MEMORY "out of memory for the description of a data set"

static rw_status list_files(const rw_token_dataset *dataset, json_t *paths)
{
    for (size_t i = 0; i < dataset->range_count; i++) {
        const char *path = dataset->ranges[i].file->absolute_path;
        RWI_TRY(rwi_require_utf8("the path of a token file", path));
        if (json_array_append_new(paths, json_string(path)) != 0)
            return rwi_fail(RW_ERR_NOMEM, NO_MEMORY);
    }
    return RW_OK;
}

rw_status rw_token_dataset_describe(const rw_token_dataset *dataset, char **origin)
{
    RWI_REQUIRE(origin);
    *origin = NULL;
    RWI_REQUIRE(dataset);
    const rw_token_dataset_options *options = &dataset->options;
    char fingerprint[17];
    snprintf(fingerprint, sizeof fingerprint, "%016" PRIx64, dataset->fingerprint);
    json_t *record = json_pack("{s:[], s:I, s:[fff], s:i, s:s}", "token_files", "seq_length",
                               (json_int_t)options->seq_length, "split", options->split[0], options->split[1],
                               options->split[2], "part", (int)options->part, "fingerprint", fingerprint);
    rw_status status = list_files(dataset, json_object_get(record, "token_files"));
    /* json_dumps() may drop a piece without a word when its buffer cannot grow. */
    size_t bytes = status == RW_OK ? json_dumpb(record, NULL, 0, JSON_COMPACT) : 0;
    char *text = bytes > 0 ? rwi_calloc(bytes + 1, 1) : NULL;
    if (text && json_dumpb(record, text, bytes, JSON_COMPACT) == bytes) {
        *origin = text;
    } else {
        free(text);
        status = status == RW_OK ? rwi_fail(RW_ERR_NOMEM, NO_MEMORY) : status;
    }
    json_decref(record);
    return status;
}

static rw_status open_listed(const json_t *paths, const rw_token_dataset_options *options,
                             rw_token_dataset **out)
{
    size_t count = json_array_size(paths);
    rw_tokens **files = rwi_calloc(count, sizeof(rw_tokens *));
    if (!files)
        return RW_ERR_NOMEM;
    rw_status status = RW_OK;
    for (size_t i = 0; i < count && status == RW_OK; i++)
        status = rw_tokens_open(json_string_value(json_array_get(paths, i)), &files[i]);
    if (status == RW_OK)
        status = rw_token_dataset_create((const rw_tokens *const *)files, count, options, out);
    if (status == RW_OK)
        (*out)->owns_files = true;
    for (size_t i = 0; i < count && status != RW_OK; i++)
        rw_tokens_close(files[i]);
    free(files);
    return status;
}

static rw_status open_record(json_t *record, rw_token_dataset **out)
{
    rw_token_dataset_options options = RW_TOKEN_DATASET_OPTIONS_INIT;
    json_t *paths;
    json_int_t seq_length;
    int part;
    const char *fingerprint;
    if (json_unpack(record, "{s:o, s:I, s:[FFF], s:i, s:s}", "token_files", &paths, "seq_length", &seq_length,
                    "split", &options.split[0], &options.split[1], &options.split[2], "part", &part,
                    "fingerprint", &fingerprint) != 0)
        return errno == ENOMEM ? rwi_fail(RW_ERR_NOMEM, NO_MEMORY)
                               : rwi_fail(RW_ERR_FORMAT, "this is not the description of a token data set");
    options.seq_length = (size_t)seq_length;
    options.part = (rw_split_part)part;
    rw_token_dataset *dataset;
    RWI_TRY(open_listed(paths, &options, &dataset));
    if (dataset->fingerprint == strtoull(fingerprint, NULL, 16)) {
        *out = dataset;
        return RW_OK;
    }
    rwi_record("%s%s has changed since the run read it", dataset->ranges[0].file->path,
               dataset->range_count > 1 ? ", or a file that follows it," : "");
    rw_token_dataset_destroy(dataset);
    return RW_ERR_MISMATCH;
}

rw_status rw_token_dataset_reopen(const char *origin, rw_token_dataset **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(origin);
    errno = 0;
    json_t *record = json_loads(origin, 0, NULL);
    rw_status status = open_record(record, out);
    json_decref(record);
    return status;
}
