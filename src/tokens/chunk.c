#include "tokens/chunk.h"

#include "base/memory.h"
#include "text/utf8.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

rw_status rwi_bytes_append(rwi_bytes *bytes, const char *data, size_t count)
{
    RWI_TRY(rwi_reserve(&bytes->data, &bytes->capacity, bytes->count + count + 1, 1));
    if (count > 0)
        memcpy(bytes->data + bytes->count, data, count);
    bytes->count += count;
    return RW_OK;
}

void rwi_clean_line(char **line, size_t *bytes)
{
    /* Any line may have a mark, as files are often joined with cat. */
    size_t mark = rwi_utf8_mark_bytes(*line, *bytes);
    *line += mark;
    *bytes -= mark;
    while (*bytes > 0 && (*line)[*bytes - 1] == '\r')
        (*line)[--*bytes] = '\n';
}

static rw_status line_too_long(const rw_tokenize_options *options)
{
    return rwi_fail(RW_ERR_OVERFLOW,
                    "the line is longer than the limit of %zu bytes; split it, or raise --max-line-bytes",
                    options->max_line_bytes);
}

typedef struct line_job {
    rwi_chunk *chunk;
    const rw_tokenize_options *options;
    rw_document_visitor visit;
    void *context;
    size_t valid_bytes; /* The chunk's text is UTF-8 from the current line up to here. */
    size_t kept_bytes;  /* For RW_CORPUS_WHOLE: the good lines, moved to the front of the text. */
} line_job;

static rw_status check_utf8(line_job *job, size_t start, size_t end)
{
    const rwi_bytes *text = &job->chunk->text;
    if (job->valid_bytes <= start)
        job->valid_bytes = start + rwi_utf8_valid_bytes(text->data + start, text->count - start);
    if (job->valid_bytes >= end)
        return RW_OK;
    return rwi_fail(RW_ERR_FORMAT, RWI_INVALID_UTF8, (uint8_t)text->data[job->valid_bytes],
                    job->valid_bytes - start + 1);
}

/* The line is text[start, end), and its LF is at `end`. */
static rw_status take_line(line_job *job, size_t start, size_t end)
{
    if (end - start > job->options->max_line_bytes)
        return line_too_long(job->options);
    RWI_TRY(check_utf8(job, start, end));
    char *line = job->chunk->text.data + start;
    size_t bytes = end - start;
    rwi_clean_line(&line, &bytes);

    if (job->chunk->format == RW_CORPUS_WHOLE) {
        memmove(job->chunk->text.data + job->kept_bytes, line, bytes + 1);
        job->kept_bytes += bytes + 1;
        return RW_OK;
    }
    if (rwi_leading_white_bytes((const uint8_t *)line, bytes) == bytes)
        return RW_OK;
    if (job->chunk->format == RW_CORPUS_JSONL) {
        rwi_texts *texts = &job->chunk->texts;
        RWI_TRY(rwi_json_line_texts(line, bytes, job->options->json_key, texts));
        return job->visit(job->context, texts->items, texts->count);
    }
    if (!(job->options->encode_flags & RW_ENCODE_APPEND_EOD))
        bytes++; /* With nothing else to end it, the document keeps its LF. */
    return job->visit(job->context, &(rw_corpus_text){line, bytes}, 1);
}

static void note_bad_line(rwi_chunk *chunk, rw_status status)
{
    if (chunk->bad_line_count < RWI_LOGGED_BAD_LINES) {
        rwi_bad_line *bad = &chunk->bad_lines[chunk->bad_line_count];
        bad->index = chunk->line_count;
        bad->status = status;
        snprintf(bad->reason, sizeof bad->reason, "%s", rw_last_error());
    }
    chunk->bad_line_count++;
}

rw_status rwi_chunk_parse(rwi_chunk *chunk, const rw_tokenize_options *options, rw_document_visitor visit,
                          void *context)
{
    chunk->line_count = chunk->bad_line_count = 0;
    if (chunk->is_overlong) {
        note_bad_line(chunk, line_too_long(options));
        chunk->line_count++;
    }
    line_job job = {.chunk = chunk, .options = options, .visit = visit, .context = context};
    for (size_t start = 0, end; start < chunk->text.count; start = end + 1, chunk->line_count++) {
        end = (size_t)((char *)rawmemchr(chunk->text.data + start, '\n') - chunk->text.data);
        rw_status status = take_line(&job, start, end);
        if (status == RW_ERR_NOMEM || status == RW_ERR_STATE)
            return status;
        if (status != RW_OK)
            note_bad_line(chunk, status);
        if (status != RW_OK && !options->skip_bad_lines)
            break;
    }
    chunk->text.count = job.kept_bytes;
    return RW_OK;
}

void rwi_chunk_note_outcome(rwi_chunk *chunk, rw_status status)
{
    chunk->status = status;
    if (status != RW_OK)
        snprintf(chunk->failure, sizeof chunk->failure, "%s", rw_last_error());
}

void rwi_chunk_clear(rwi_chunk *chunk)
{
    free(chunk->text.data);
    free(chunk->texts.items);
    free(chunk->ids);
    free(chunk->entries);
}
