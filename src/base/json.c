#include "base/json.h"

#include "base/memory.h"
#include "base/text_stream.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The most that Jansson's buffer can come to hold: a string with its quotes, or a number or a word. */
static size_t longest_token(const char *text, size_t bytes)
{
    size_t longest = 0, start = 0;
    bool in_string = false;
    for (size_t at = 0; at < bytes; at++) {
        if (in_string && text[at] == '\\')
            at++;
        else if (text[at] == '"')
            in_string = !in_string;
        else if (!in_string && (text[at] == ',' || text[at] == ':' || text[at] == '\n'))
            start = at;
        longest = RWI_MAX(longest, at + 1 - start);
    }
    return longest;
}

/* The text as ["   ",TEXT]. The blank string makes the token buffer grow once and for all, and comes back
 * short if that failed. */
typedef struct wrapper {
    struct {
        const char *text; /* NULL for blanks. */
        size_t bytes;
    } parts[5];
    size_t part;
} wrapper;

static size_t read_wrapped(void *buffer, size_t capacity, void *context)
{
    wrapper *self = context;
    while (self->part < RWI_COUNT(self->parts) && self->parts[self->part].bytes == 0)
        self->part++;
    if (self->part == RWI_COUNT(self->parts))
        return 0;
    const char **text = &self->parts[self->part].text;
    size_t bytes = RWI_MIN(capacity, self->parts[self->part].bytes);
    self->parts[self->part].bytes -= bytes;
    if (*text) {
        memcpy(buffer, *text, bytes);
        *text += bytes;
    } else {
        memset(buffer, ' ', bytes);
    }
    return bytes;
}

static rw_status out_of_memory(void)
{
    return rwi_fail(RW_ERR_NOMEM, "out of memory for JSON");
}

/* Leaves `*out` NULL, with RW_OK, if the text is at fault. */
static rw_status parse_wrapped(const char *text, size_t bytes, size_t flags, json_t **out)
{
    /* Odd, so that the closing quote, which Jansson cannot survive dropping, never causes the growth. */
    size_t blanks = longest_token(text, bytes) / 2 * 2 + 3;
    /* Nor does it survive a buffer that never grows, so see first that there is room for that. */
    void *volatile room = malloc(4 * blanks);
    if (!room)
        return out_of_memory();
    free(room);

    wrapper source = {{{"[\"", 2}, {NULL, blanks}, {"\",", 2}, {text, bytes}, {"]", 1}}, 0};
    errno = 0;
    json_t *pair = json_load_callback(read_wrapped, &source, flags, NULL);
    bool ran_out = pair ? json_string_length(json_array_get(pair, 0)) != blanks : errno == ENOMEM;
    json_t *value = json_array_size(pair) == 2 ? json_array_get(pair, 1) : NULL;
    if (!ran_out && (json_is_object(value) || json_is_array(value) || (flags & JSON_DECODE_ANY)))
        *out = json_incref(value);
    json_decref(pair);
    return ran_out ? out_of_memory() : RW_OK;
}

rw_status rwi_json_parse(const char *text, size_t bytes, size_t flags, json_error_t *error, json_t **out)
{
    *out = NULL;
    RWI_TRY(parse_wrapped(text, bytes, flags, out));
    if (*out)
        return RW_OK;
    /* Again as it stands, for the fault's true place, and for a text that only the wrapper nests too deep. */
    errno = 0;
    *out = json_loadb(text, bytes, flags, error);
    if (*out)
        return RW_OK;
    return errno == ENOMEM ? out_of_memory() : RW_ERR_FORMAT;
}

rw_status rwi_json_unpack(json_t *value, json_error_t *error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    errno = 0;
    bool failed = json_vunpack_ex(value, error, 0, format, args) != 0;
    va_end(args);
    if (!failed)
        return RW_OK;
    return errno == ENOMEM ? out_of_memory() : RW_ERR_FORMAT;
}

char *rwi_json_dump(const json_t *value, size_t flags)
{
    char *text = NULL;
    size_t bytes;
    FILE *stream = value ? rwi_text_stream_open(&text, &bytes) : NULL;
    bool printed = stream && json_dumpf(value, stream, flags) == 0;
    if (stream && fclose(stream) == 0 && printed)
        return text;
    free(text);
    out_of_memory();
    return NULL;
}

bool rwi_is_utf8(const char *text)
{
    errno = 0;
    json_t *string = json_string(text);
    /* Jansson checks the text before it allocates. */
    bool valid = string || errno == ENOMEM;
    json_decref(string);
    return valid;
}
