/* The public writer, which checks a caller's ids and gathers them into large writes. */
#include <rankwise/tokens.h>

#include "base/memory.h"
#include "tokens/writer.h"

#include <stdlib.h>
#include <string.h>

#define GATHERED_IDS 65536
#define GATHERED_ENTRIES 4096

struct rw_token_writer {
    rwi_token_writer *file;
    int32_t vocab_size;
    bool has_ids, is_closed;
    size_t id_count, entry_count;
    int32_t ids[GATHERED_IDS];
    rwi_entry entries[GATHERED_ENTRIES];
};

rw_status rw_token_writer_create(const char *prefix, rw_tokens_format format, int32_t vocab_size,
                                 rw_token_writer **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(prefix);
    if ((unsigned)format > RW_TOKENS_LLMC)
        return rwi_fail(RW_ERR_INVALID, "the output format %d is unknown", (int)format);
    if (vocab_size < 1)
        return rwi_fail(RW_ERR_INVALID, "vocab_size is %d; give one more than the largest id", vocab_size);
    rw_token_writer *writer = rwi_calloc(1, sizeof *writer);
    if (!writer)
        return RW_ERR_NOMEM;
    writer->vocab_size = vocab_size;
    rw_status status = rwi_token_writer_create(prefix, format, vocab_size, &writer->file);
    if (status == RW_OK)
        *out = writer;
    else
        free(writer);
    return status;
}

void rw_token_writer_destroy(rw_token_writer *writer)
{
    if (writer)
        rwi_token_writer_destroy(writer->file);
    free(writer);
}

static rw_status flush(rw_token_writer *writer)
{
    rwi_token_writer_pack(writer->file, writer->ids, writer->id_count);
    rw_status status = rwi_token_writer_append(writer->file, writer->ids, writer->id_count);
    if (status == RW_OK)
        status = rwi_token_writer_add_entries(writer->file, writer->entries, writer->entry_count);
    writer->id_count = writer->entry_count = 0;
    writer->is_closed = status != RW_OK;
    return status;
}

static rw_status gather_ids(rw_token_writer *writer, const int32_t *ids, size_t count)
{
    for (size_t done = 0, taken; done < count; done += taken) {
        if (writer->id_count == GATHERED_IDS)
            RWI_TRY(flush(writer));
        taken = RWI_MIN(count - done, GATHERED_IDS - writer->id_count);
        memcpy(writer->ids + writer->id_count, ids + done, taken * sizeof *ids);
        writer->id_count += taken;
        writer->has_ids = true;
    }
    return RW_OK;
}

static rw_status gather_entry(rw_token_writer *writer, rwi_entry entry)
{
    if (writer->entry_count == GATHERED_ENTRIES)
        RWI_TRY(flush(writer));
    writer->entries[writer->entry_count++] = entry;
    return RW_OK;
}

static rw_status require_open(const rw_token_writer *writer)
{
    if (writer->is_closed)
        return rwi_fail(RW_ERR_STATE, "the writer of %s has finished or failed",
                        rwi_token_writer_path(writer->file));
    return RW_OK;
}

rw_status rw_token_writer_add_sequences(rw_token_writer *writer, const int32_t *ids, const size_t *lengths,
                                        size_t sequence_count)
{
    RWI_REQUIRE(writer);
    RWI_TRY(require_open(writer));
    if (sequence_count > 0)
        RWI_REQUIRE(lengths);
    size_t count = 0;
    for (size_t i = 0; i < sequence_count; count += lengths[i++]) {
        if (lengths[i] > INT32_MAX - count)
            return rwi_fail(RW_ERR_OVERFLOW, "a document may have at most %d tokens; split it", INT32_MAX);
    }
    if (count > 0)
        RWI_REQUIRE(ids);
    for (size_t i = 0; i < count; i++) {
        if (ids[i] < 0 || ids[i] >= writer->vocab_size)
            return rwi_fail(RW_ERR_INVALID, "id %d, at index %zu, is outside the vocabulary of %d", ids[i], i,
                            writer->vocab_size);
    }
    RWI_TRY(gather_ids(writer, ids, count));
    for (size_t i = 0; i + 1 < sequence_count; i++)
        RWI_TRY(gather_entry(writer, (rwi_entry)lengths[i]));
    return gather_entry(writer,
                        (sequence_count ? (rwi_entry)lengths[sequence_count - 1] : 0) | RWI_ENDS_DOCUMENT);
}

rw_status rw_token_writer_add(rw_token_writer *writer, const int32_t *ids, size_t count)
{
    return rw_token_writer_add_sequences(writer, ids, &count, 1);
}

rw_status rw_token_writer_finish(rw_token_writer *writer)
{
    RWI_REQUIRE(writer);
    RWI_TRY(require_open(writer));
    if (!writer->has_ids)
        return rwi_fail(RW_ERR_FORMAT, "there are no ids for %s, so nothing is written",
                        rwi_token_writer_path(writer->file));
    RWI_TRY(flush(writer));
    writer->is_closed = true;
    return rwi_token_writer_publish(writer->file);
}
