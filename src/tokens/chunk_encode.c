/* A chunk's documents to ids. */
#include "tokens/chunk.h"

#include "base/memory.h"

#include <string.h>

/* Together these ask for the files of Megatron's preprocess_data.py, which keeps empty texts. */
#define MEGATRON_FLAGS (RW_ENCODE_ADD_SPECIAL | RW_ENCODE_ALLOW_SPECIAL)

typedef struct encoding {
    rwi_chunk *chunk;
    rwi_encoder *encoder; /* Without RW_ENCODE_APPEND_EOD, since it encodes sequences and not documents. */
    int32_t eod;          /* RW_NO_TOKEN for none. */
    bool keeps_empty;
} encoding;

static rw_status reserve_ids(rwi_chunk *chunk, const rwi_encoder *encoder, size_t bytes)
{
    size_t count = chunk->id_count + rw_tokenizer_capacity(encoder->tokenizer, bytes);
    return rwi_reserve(&chunk->ids, &chunk->id_capacity, count, sizeof *chunk->ids);
}

static rw_status add_sequence(const encoding *job, rw_corpus_text text)
{
    rwi_chunk *chunk = job->chunk;
    RWI_TRY(reserve_ids(chunk, job->encoder, text.bytes));
    int32_t *start = chunk->ids + chunk->id_count, *cursor = start;
    rwi_encode_opening(job->encoder, &cursor);
    const int32_t *text_start = cursor;
    RWI_TRY(rwi_encode_text(job->encoder, text.data, text.bytes, false, &cursor));
    if (cursor == text_start && !job->keeps_empty)
        return RW_OK;
    rwi_encode_closing(job->encoder, &cursor);
    if (cursor > start)
        chunk->entries[chunk->entry_count++] = (rwi_entry)(cursor - start);
    chunk->id_count += (size_t)(cursor - start);
    return RW_OK;
}

static rw_status add_document(void *context, const rw_corpus_text *texts, size_t count)
{
    const encoding *job = context;
    rwi_chunk *chunk = job->chunk;
    size_t first_id = chunk->id_count, first_entry = chunk->entry_count;
    RWI_TRY(rwi_reserve(&chunk->entries, &chunk->entry_capacity, first_entry + count + 1,
                        sizeof *chunk->entries));
    for (size_t i = 0; i < count; i++) {
        rw_status status = add_sequence(job, texts[i]);
        if (status != RW_OK) {
            chunk->id_count = first_id;
            chunk->entry_count = first_entry;
            return status;
        }
    }
    if (chunk->entry_count == first_entry) {
        if (job->keeps_empty)
            chunk->entries[chunk->entry_count++] = RWI_ENDS_DOCUMENT;
        return RW_OK;
    }
    rwi_entry *last = &chunk->entries[chunk->entry_count - 1];
    if (job->eod != RW_NO_TOKEN) {
        chunk->ids[chunk->id_count++] = job->eod;
        ++*last;
    }
    *last |= RWI_ENDS_DOCUMENT;
    return RW_OK;
}

static rw_status encode_between_cuts(rwi_chunk *chunk, rwi_encoder *encoder)
{
    char *text = chunk->text.data;
    size_t first = 0, last = chunk->text.count;
    while (first < last && !rwi_encode_can_cut(encoder->tokenizer, text, first))
        first++;
    if (first == last)
        return RW_OK;
    while (!rwi_encode_can_cut(encoder->tokenizer, text, --last))
        continue;
    chunk->has_cuts = true;
    chunk->cut = first;
    RWI_TRY(reserve_ids(chunk, encoder, last - first));
    int32_t *cursor = chunk->ids;
    RWI_TRY(rwi_encode_text(encoder, text + first, last - first, true, &cursor));
    chunk->id_count = (size_t)(cursor - chunk->ids);
    memmove(text + first, text + last, chunk->text.count - last);
    chunk->text.count -= last - first;
    return RW_OK;
}

rw_status rwi_chunk_encode(rwi_chunk *chunk, rwi_encoder *encoder, const rw_tokenize_options *options)
{
    chunk->id_count = chunk->entry_count = 0;
    chunk->has_cuts = false;
    unsigned flags = encoder->flags;
    encoding job = {chunk, encoder,
                    flags & RW_ENCODE_APPEND_EOD ? rw_tokenizer_special_id(encoder->tokenizer, RW_TOKEN_EOD)
                                                 : RW_NO_TOKEN,
                    (flags & MEGATRON_FLAGS) == MEGATRON_FLAGS};
    encoder->flags &= ~(unsigned)RW_ENCODE_APPEND_EOD;
    rw_status status = rwi_chunk_parse(chunk, options, add_document, &job);
    encoder->flags = flags;
    bool has_stopped = status != RW_OK || (chunk->bad_line_count > 0 && !options->skip_bad_lines);
    return has_stopped || chunk->format != RW_CORPUS_WHOLE ? status : encode_between_cuts(chunk, encoder);
}
