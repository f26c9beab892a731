/* A text file in memory, through the reader that rw_tokenize() uses. */
#include <rankwise/tokens.h>

#include "base/memory.h"
#include "text/utf8.h"
#include "tokens/corpus.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static rw_status append_clean_lines(rwi_bytes *text, const rwi_bytes *lines)
{
    for (char *at = lines->data, *newline; at < lines->data + lines->count; at = newline + 1) {
        newline = rawmemchr(at, '\n');
        size_t bytes = (size_t)(newline - at);
        rwi_clean_line(&at, &bytes);
        RWI_TRY(rwi_bytes_append(text, at, bytes + 1));
    }
    return RW_OK;
}

static rw_status require_utf8(const char *path, const rwi_bytes *text)
{
    size_t bad = rwi_utf8_valid_bytes(text->data, text->count), line = 1, line_start = 0;
    if (bad == text->count)
        return RW_OK;
    for (size_t at = 0; at < bad; at++) {
        if (text->data[at] == '\n') {
            line++;
            line_start = at + 1;
        }
    }
    return rwi_fail(RW_ERR_FORMAT, "%s, line %zu: " RWI_INVALID_UTF8, path, line, (uint8_t)text->data[bad],
                    bad - line_start + 1);
}

static rw_status read_lines(rwi_corpus *corpus, rwi_chunk *chunk, rwi_bytes *text)
{
    while (!chunk->ends_input) {
        RWI_TRY(rwi_corpus_next(corpus, chunk));
        if (corpus->content != RWI_CONTENT_TEXT)
            return rwi_fail(RW_ERR_FORMAT,
                            "%s is JSON, not plain text; make a token file of it with rankwise tokenize",
                            chunk->input_name);
        RWI_TRY(append_clean_lines(text, &chunk->text));
    }
    return rwi_bytes_append(text, "", 0);
}

rw_status rw_corpus_read(const char *path, bool must_be_utf8, char **text, size_t *bytes)
{
    RWI_REQUIRE(text);
    RWI_REQUIRE(bytes);
    *text = NULL;
    *bytes = 0;
    RWI_REQUIRE(path);
    struct stat info;
    if (stat(path, &info) != 0)
        return rwi_fail_errno(errno == ENOENT ? RW_ERR_NOT_FOUND : RW_ERR_IO, "cannot open %s", path);
    if (!S_ISREG(info.st_mode))
        return rwi_fail(RW_ERR_INVALID, "%s is not a regular file, which every rank could read whole", path);

    const char *file = strcmp(path, "-") == 0 ? "./-" : path;
    const rw_tokenize_options options = {.input_format = RW_CORPUS_WHOLE, .max_line_bytes = SIZE_MAX};
    rwi_corpus corpus = {.path = file, .options = &options};
    rwi_chunk chunk = {0};
    rwi_bytes whole = {0};
    rw_status status = read_lines(&corpus, &chunk, &whole);
    rwi_chunk_clear(&chunk);
    rwi_corpus_clear(&corpus);
    if (status == RW_OK && must_be_utf8)
        status = require_utf8(path, &whole);
    if (status != RW_OK) {
        free(whole.data);
        return status;
    }
    whole.data[whole.count] = '\0';
    *text = whole.data;
    *bytes = whole.count;
    return RW_OK;
}
