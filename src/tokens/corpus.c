#include "tokens/corpus.h"

#include "base/memory.h"
#include "text/utf8.h"

#include <stdlib.h>
#include <string.h>

#define READ_BYTES ((size_t)512 << 10)

static void turn_cr_into_lf(char *text, size_t bytes)
{
    for (size_t at = 0; at < bytes; at++) {
        if (text[at] == '\r')
            text[at] = '\n';
    }
}

/* Appends to the chunk's text, and leaves a byte of room after it. */
static rw_status read_more(rwi_corpus *corpus, rwi_chunk *chunk)
{
    rwi_bytes *text = &chunk->text;
    size_t count;
    RWI_TRY(rwi_reserve(&text->data, &text->capacity, text->count + READ_BYTES + 1, 1));
    RWI_TRY(rwi_input_read(corpus->stream, text->data + text->count, READ_BYTES, &count));
    if (corpus->lines_end_in_cr)
        turn_cr_into_lf(text->data + text->count, count);
    text->count += count;
    chunk->ends_input = count < READ_BYTES;
    return RW_OK;
}

static rw_status choose_format(rwi_corpus *corpus, const rwi_chunk *chunk)
{
    corpus->content = rwi_sniff(chunk->text.data, chunk->text.count, chunk->ends_input);
    if (corpus->content == RWI_CONTENT_TEXT && rwi_has_json_name(corpus->path))
        corpus->content = RWI_CONTENT_JSON_LINES;
    corpus->format = corpus->options->input_format;
    if (corpus->format == RW_CORPUS_AUTO)
        corpus->format = corpus->content == RWI_CONTENT_TEXT ? RW_CORPUS_LINES : RW_CORPUS_JSONL;
    /* Skipping an array's lines as bad ones would keep its last element alone. */
    if (corpus->format == RW_CORPUS_JSONL && corpus->content == RWI_CONTENT_JSON_ARRAY)
        return rwi_fail(
            RW_ERR_FORMAT,
            "%s is a JSON array, not JSON Lines; put one object on each line, as jq -c '.[]' does "
            "(--input-format lines reads plain text)",
            chunk->input_name);
    return RW_OK;
}

static rw_status begin_input(rwi_corpus *corpus, rwi_chunk *chunk)
{
    RWI_TRY(rwi_input_open(corpus->path, corpus->consent, &corpus->stream));
    RWI_TRY(read_more(corpus, chunk));
    rwi_bytes *text = &chunk->text;
    if (rwi_is_parquet(text->data, text->count))
        return rwi_fail(RW_ERR_FORMAT, RWI_IS_PARQUET, chunk->input_name);
    RWI_TRY(rwi_require_plain_text(chunk->input_name, text->data, text->count));

    /* Beside LFs a lone CR is text, as in a progress bar's log. The last byte may be half of a CRLF. */
    corpus->lines_end_in_cr = text->count > 0 && !memchr(text->data, '\n', text->count) &&
                              memchr(text->data, '\r', text->count - 1);
    if (corpus->lines_end_in_cr)
        turn_cr_into_lf(text->data, text->count);
    return choose_format(corpus, chunk);
}

static void discard_to_line_end(rwi_corpus *corpus, rwi_bytes *text)
{
    const char *newline = memchr(text->data, '\n', text->count);
    size_t discarded = newline ? (size_t)(newline + 1 - text->data) : text->count;
    text->count -= discarded;
    memmove(text->data, text->data + discarded, text->count);
    corpus->is_discarding = !newline;
}

/* Reads on until the text ends where a line does, or proves to be one line that is too long. */
static rw_status end_at_a_line(rwi_corpus *corpus, rwi_chunk *chunk)
{
    rwi_bytes *text = &chunk->text;
    for (size_t searched = 0; !chunk->ends_input;) {
        const char *newline = memrchr(text->data + searched, '\n', text->count - searched);
        if (newline) {
            size_t unfinished = (size_t)(text->data + text->count - (newline + 1));
            text->count -= unfinished;
            return rwi_bytes_append(&corpus->unfinished_line, newline + 1, unfinished);
        }
        if (text->count > corpus->options->max_line_bytes) {
            chunk->is_overlong = corpus->is_discarding = true;
            text->count = 0;
            return RW_OK;
        }
        searched = text->count;
        RWI_TRY(read_more(corpus, chunk));
    }
    if (text->count > 0 && text->data[text->count - 1] != '\n')
        text->data[text->count++] = '\n';
    return RW_OK;
}

rw_status rwi_corpus_next(rwi_corpus *corpus, rwi_chunk *chunk)
{
    chunk->input_name = rwi_input_name(corpus->path);
    chunk->is_overlong = false;
    chunk->text.count = 0;
    RWI_TRY(rwi_bytes_append(&chunk->text, corpus->unfinished_line.data, corpus->unfinished_line.count));
    corpus->unfinished_line.count = 0;
    RWI_TRY(corpus->stream ? read_more(corpus, chunk) : begin_input(corpus, chunk));
    if (corpus->is_discarding)
        discard_to_line_end(corpus, &chunk->text);
    if (!corpus->is_discarding)
        RWI_TRY(end_at_a_line(corpus, chunk));

    chunk->format = corpus->format;
    chunk->compression = rwi_input_compression(corpus->stream);
    chunk->input_bytes = rwi_input_stored_bytes(corpus->stream) - corpus->input_bytes;
    corpus->input_bytes += chunk->input_bytes;
    if (chunk->ends_input) {
        rwi_input_close(corpus->stream);
        corpus->stream = NULL;
    }
    return RW_OK;
}

void rwi_corpus_clear(rwi_corpus *corpus)
{
    rwi_input_close(corpus->stream);
    free(corpus->unfinished_line.data);
}
