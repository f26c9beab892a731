#include "text/source.h"

#include "base/error.h"
#include "base/file.h"
#include "text/utf8.h"

#define MAX_FILE_BYTES ((size_t)256 << 20)

rw_status rwi_read_source(const char *path, char **content, rwi_source *source)
{
    size_t bytes;
    RWI_TRY(rwi_read_file(path, MAX_FILE_BYTES, content, &bytes));
    RWI_TRY(rwi_require_plain_text(path, *content, bytes));
    size_t valid = rwi_utf8_valid_bytes(*content, bytes), line = 1;
    if (valid < bytes) {
        for (size_t at = 0; at < valid; at++)
            line += (*content)[at] == '\n';
        return rwi_fail(RW_ERR_FORMAT, "%s, line %zu: invalid UTF-8 (0x%02X); save the vocabulary as UTF-8",
                        path, line, (uint8_t)(*content)[valid]);
    }
    size_t mark = rwi_utf8_mark_bytes(*content, bytes);
    *source = (rwi_source){path, *content + mark, bytes - mark};
    return RW_OK;
}

bool rwi_next_line(rwi_line_reader *reader)
{
    const char *text = reader->source.text;
    size_t start = reader->at, end = start, limit = reader->source.bytes;
    if (start >= limit)
        return false;
    while (end < limit && text[end] != '\n' && text[end] != '\r')
        end++;
    reader->at = end + (end + 1 < limit && text[end] == '\r' && text[end + 1] == '\n' ? 2 : 1);
    reader->number++;
    while (start < end && rwi_is_blank(text[start]))
        start++;
    while (start < end && rwi_is_blank(text[end - 1]))
        end--;
    reader->line = text + start;
    reader->bytes = end - start;
    return true;
}

rw_status rwi_fail_at_line(rw_status status, const rwi_line_reader *reader)
{
    return rwi_fail(status, "%s, line %zu: %s", reader->source.name, reader->number, rw_last_error());
}

rw_status rwi_load_json(rwi_source source, size_t flags, json_t **out)
{
    json_error_t error;
    *out = json_loadb(source.text, source.bytes, flags, &error);
    return *out ? RW_OK
                : rwi_fail(RW_ERR_FORMAT, "%s, line %d: not the JSON file that this tokenizer type reads: %s",
                           source.name, error.line, error.text);
}

rw_status rwi_load_json_object(rwi_source source, json_t **out)
{
    RWI_TRY(rwi_load_json(source, 0, out));
    if (json_is_object(*out))
        return RW_OK;
    json_decref(*out);
    *out = NULL;
    return rwi_fail(RW_ERR_FORMAT, "%s holds a JSON array, where a vocabulary is an object", source.name);
}
