#include "tokens/sniff.h"

#include "text/utf8.h"
#include "tokens/codec.h"

#include <string.h>

typedef struct stretch {
    const char *at, *end;
} stretch;

bool rwi_has_json_name(const char *path)
{
    size_t bytes = rwi_unpacked_name_bytes(path);
    return rwi_name_ends_in(path, bytes, ".jsonl") || rwi_name_ends_in(path, bytes, ".json") ||
           rwi_name_ends_in(path, bytes, ".ndjson");
}

bool rwi_has_parquet_name(const char *path)
{
    return rwi_name_ends_in(path, strlen(path), ".parquet");
}

bool rwi_is_parquet(const char *head, size_t bytes)
{
    return bytes >= 5 && memcmp(head, "PAR1\x15", 5) == 0;
}

static stretch trimmed(const char *start, const char *end)
{
    start += rwi_utf8_mark_bytes(start, (size_t)(end - start));
    start += rwi_leading_white_bytes((const uint8_t *)start, (size_t)(end - start));
    return (stretch){start, end - rwi_trailing_white_bytes((const uint8_t *)start, (size_t)(end - start))};
}

/* Passes one of the characters, if it is next, and the whitespace after it. */
static bool accept(stretch *text, const char *characters)
{
    if (text->at == text->end || !*text->at || !strchr(characters, *text->at))
        return false;
    text->at++;
    text->at += rwi_leading_white_bytes((const uint8_t *)text->at, (size_t)(text->end - text->at));
    return true;
}

static bool opens_object(stretch text)
{
    return accept(&text, "{") && accept(&text, "\"");
}

static bool is_empty_object(stretch line)
{
    return accept(&line, "{") && accept(&line, "}") && line.at == line.end;
}

/* Prose opens with brackets too, as in "[Chorus]" and "[1] See above". */
static bool opens_array(stretch text)
{
    if (!accept(&text, "["))
        return false;
    while (accept(&text, "["))
        continue;
    if (accept(&text, "{"))
        return accept(&text, "\"}");
    if (accept(&text, "\""))
        return true;
    while (accept(&text, "[],0123456789.+-eE"))
        continue;
    return text.at == text.end;
}

rwi_content rwi_sniff(const char *head, size_t bytes, bool is_all)
{
    stretch all = trimmed(head, head + bytes);
    size_t lines = 0, objects = 0;
    bool first_is_object = opens_object(all);
    for (const char *at = all.at; at < all.end;) {
        const char *newline = memchr(at, '\n', (size_t)(all.end - at));
        stretch line = trimmed(at, newline ? newline : all.end);
        at = newline ? newline + 1 : all.end;
        if (line.at == line.end)
            continue;
        /* An array's elements have commas after them. */
        bool closes = line.end[-1] == '}' || (!newline && !is_all);
        bool is_object = is_empty_object(line) || (opens_object(line) && closes);
        first_is_object |= is_object && lines == 0;
        objects += is_object;
        lines++;
    }
    if (first_is_object || (objects > 0 && 2 * objects >= lines))
        return RWI_CONTENT_JSON_LINES;
    return opens_array(all) ? RWI_CONTENT_JSON_ARRAY : RWI_CONTENT_TEXT;
}
