#include "tokens/output.h"

#include "base/memory.h"

#include <stdlib.h>

static rw_status write_ids(rwi_token_output *out, const void *packed, size_t count)
{
    out->tally.totals.tokens += count;
    return rwi_token_writer_append(out->writer, packed, count);
}

static rw_status write_entries(rwi_token_output *out, const rwi_entry *entries, size_t count)
{
    RWI_TRY(rwi_token_writer_add_entries(out->writer, entries, count));
    out->tally.totals.documents = rwi_token_writer_documents(out->writer);
    return RW_OK;
}

static rw_status write_uncut(rwi_token_output *out, const rwi_chunk *chunk, rwi_encoder *encoder, bool closes)
{
    int32_t *ids = rwi_calloc(rw_tokenizer_capacity(encoder->tokenizer, out->uncut.count), sizeof *ids),
            *cursor = ids;
    if (!ids)
        return RW_ERR_NOMEM;
    if (!out->document_is_open) {
        rwi_encode_opening(encoder, &cursor);
        out->document_start = out->tally.totals.tokens;
    }
    rw_status status =
        rwi_encode_text(encoder, out->uncut.data, out->uncut.count, out->document_is_open, &cursor);
    if (closes)
        rwi_encode_closing(encoder, &cursor);
    rwi_token_writer_pack(out->writer, ids, (size_t)(cursor - ids));
    status = status == RW_OK ? write_ids(out, ids, (size_t)(cursor - ids))
                             : rwi_tally_fail_near(&out->tally, chunk, status);
    free(ids);
    out->uncut.count = 0;
    out->document_is_open = !closes;
    return status;
}

static rw_status write_part_of_whole(rwi_token_output *out, const rwi_chunk *chunk, rwi_encoder *encoder)
{
    const rwi_bytes *text = &chunk->text;
    if (chunk->has_cuts) {
        RWI_TRY(rwi_bytes_append(&out->uncut, text->data, chunk->cut));
        RWI_TRY(write_uncut(out, chunk, encoder, false));
        RWI_TRY(write_ids(out, chunk->ids, chunk->id_count));
    }
    size_t rest = chunk->has_cuts ? chunk->cut : 0;
    RWI_TRY(rwi_bytes_append(&out->uncut, text->data + rest, text->count - rest));
    if (!chunk->has_cuts && out->uncut.count - text->count > out->tally.options->max_line_bytes)
        return rwi_tally_fail_near(
            &out->tally, chunk,
            rwi_fail(RW_ERR_OVERFLOW,
                     "more than %zu bytes have no break between words; raise --max-line-bytes",
                     out->tally.options->max_line_bytes));
    bool closes = chunk->ends_input && (out->document_is_open || out->uncut.count > 0);
    if (closes)
        RWI_TRY(write_uncut(out, chunk, encoder, true));
    uint64_t length = closes || out->document_is_open ? out->tally.totals.tokens - out->document_start : 0;
    if (length > INT32_MAX)
        return rwi_fail(RW_ERR_OVERFLOW, "%s has more than the %d tokens that a document may have; split it",
                        chunk->input_name, INT32_MAX);
    return closes && length > 0 ? write_entries(out, &(rwi_entry){(rwi_entry)length | RWI_ENDS_DOCUMENT}, 1)
                                : RW_OK;
}

rw_status rwi_token_output_write(rwi_token_output *out, const rwi_chunk *chunk, rwi_encoder *encoder)
{
    if (chunk->status != RW_OK) {
        rwi_record("%s", chunk->failure);
        return chunk->was_read ? rwi_tally_fail_near(&out->tally, chunk, chunk->status) : chunk->status;
    }
    RWI_TRY(rwi_tally_check(&out->tally, chunk));
    if (out->tally.doubted_chunks > 0)
        return RW_OK;
    if (chunk->format == RW_CORPUS_WHOLE) {
        RWI_TRY(write_part_of_whole(out, chunk, encoder));
    } else {
        RWI_TRY(write_ids(out, chunk->ids, chunk->id_count));
        RWI_TRY(write_entries(out, chunk->entries, chunk->entry_count));
    }
    rwi_tally_advance(&out->tally, chunk);
    return RW_OK;
}

void rwi_token_output_clear(rwi_token_output *out)
{
    rwi_token_writer_destroy(out->writer);
    free(out->uncut.data);
}
