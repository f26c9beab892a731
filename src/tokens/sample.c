/* One sample of a data set: its place, its ids and its documents. */
#include "tokens/dataset.h"

#include "base/memory.h"
#include "tokens/format.h"

#include <inttypes.h>

/* Leaves the documents out, since a search for them would touch the index's pages. */
static rw_status find_tokens(const rw_token_dataset *dataset, uint64_t index, rw_sample_place *out)
{
    RWI_REQUIRE(dataset);
    if (index >= dataset->size)
        return rwi_fail(RW_ERR_INVALID, "there is no sample %" PRIu64 ": the data set holds %" PRIu64, index,
                        dataset->size);
    /* A range with no samples begins where the next does, so the last that begins in time is the one. */
    size_t low = 0, high = dataset->range_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(dataset->ranges[middle].first_sample <= index ? &low : &high) = middle;
    }
    const rwi_token_range *range = &dataset->ranges[low];
    uint64_t first = range->first_token + (index - range->first_sample) * dataset->options.seq_length;
    *out = (rw_sample_place){.file = range->file, .file_index = low, .first_token = first};
    return RW_OK;
}

static uint64_t document_of(const rw_tokens *file, uint64_t token)
{
    uint64_t low = 0, high = file->documents;
    while (high - low > 1) {
        uint64_t middle = low + (high - low) / 2;
        *(rwi_document_start(file, middle) <= token ? &low : &high) = middle;
    }
    return low;
}

rw_status rw_token_dataset_locate(const rw_token_dataset *dataset, uint64_t index, rw_sample_place *out)
{
    RWI_REQUIRE(out);
    RWI_TRY(find_tokens(dataset, index, out));
    out->first_document = document_of(out->file, out->first_token);
    out->document_count =
        document_of(out->file, out->first_token + dataset->options.seq_length) - out->first_document + 1;
    return RW_OK;
}

rw_status rw_token_dataset_read(const rw_token_dataset *dataset, uint64_t index, rw_dtype dtype, void *ids)
{
    rw_sample_place place;
    RWI_TRY(find_tokens(dataset, index, &place));
    return rw_tokens_read(place.file, place.first_token, dataset->options.seq_length + 1, dtype, ids);
}

static rw_status mask_by_index(rw_sample_place place, size_t length, float *loss_mask)
{
    if (place.file->format == RW_TOKENS_LLMC)
        return rwi_fail(RW_ERR_INVALID,
                        "%s is in llm.c's format, which does not say where documents end; give the id that "
                        "ends them as eod",
                        place.file->path);
    for (size_t i = 0; i < length; i++)
        loss_mask[i] = 1;
    for (uint64_t document = document_of(place.file, place.first_token) + 1; document < place.file->documents;
         document++) {
        uint64_t start = rwi_document_start(place.file, document) - place.first_token;
        if (start > length)
            break;
        loss_mask[start - 1] = 0;
    }
    return RW_OK;
}

rw_status rw_token_dataset_boundaries(const rw_token_dataset *dataset, uint64_t index, int64_t eod,
                                      int64_t *position_ids, float *loss_mask, int32_t *cu_seqlens)
{
    RWI_REQUIRE(position_ids);
    RWI_REQUIRE(loss_mask);
    RWI_REQUIRE(cu_seqlens);
    rw_sample_place place;
    RWI_TRY(find_tokens(dataset, index, &place));
    size_t length = dataset->options.seq_length;
    if (eod == RW_EOD_FROM_INDEX) {
        RWI_TRY(mask_by_index(place, length, loss_mask));
    } else {
        int64_t *ids = position_ids;
        RWI_TRY(rw_tokens_read(place.file, place.first_token, length, RW_INT64, ids));
        for (size_t i = 0; i < length; i++)
            loss_mask[i] = (float)(ids[i] != eod);
    }

    size_t documents = 0;
    for (size_t i = 0; i < length; i++) {
        if (i == 0 || loss_mask[i - 1] == 0)
            cu_seqlens[documents++] = (int32_t)i;
        position_ids[i] = (int64_t)i - cu_seqlens[documents - 1];
    }
    while (documents <= length)
        cu_seqlens[documents++] = (int32_t)length;
    return RW_OK;
}
