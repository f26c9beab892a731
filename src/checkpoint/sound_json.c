/* When Jansson 2.14 cannot grow its token buffer it drops characters in silence, and it reports other failed
 * allocations as bad syntax. So the text is parsed as ["   ",TEXT]: the blank string, which is longer than
 * any token, makes the buffer grow once and for all, and comes back short if that failed. */
#include "checkpoint/sound_json.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

/* No token holds a line break. */
static size_t longest_line(const char *text, size_t bytes)
{
    size_t longest = 0;
    for (size_t at = 0, length = 0; at < bytes; at += length + 1) {
        const char *end = memchr(text + at, '\n', bytes - at);
        length = end ? (size_t)(end - text) - at : bytes - at;
        longest = RWI_MAX(longest, length);
    }
    return longest;
}

rw_status rwi_parse_sound_json(const char *text, size_t bytes, const char *path, json_t **out)
{
    *out = NULL;
    /* Odd, so that the closing quote, which Jansson cannot survive dropping, never causes the growth. */
    size_t blanks = (longest_line(text, bytes) + 1) / 2 * 2 + 1, wrapped_bytes = blanks + bytes + 5;
    /* Nor does it survive a buffer that never grows, so see first that there is room for that. */
    char *wrapped = rwi_calloc(wrapped_bytes + 1, 1), *room = rwi_calloc(blanks, 4);
    bool ready = wrapped && room;
    free(room);
    json_error_t error = {0};
    json_t *pair = NULL;
    if (ready) {
        char *cursor = (char *)memset(stpcpy(wrapped, "[\""), ' ', blanks) + blanks;
        *(char *)mempcpy(stpcpy(cursor, "\","), text, bytes) = ']';
        pair = json_loadb(wrapped, wrapped_bytes, JSON_REJECT_DUPLICATES, &error);
    }
    free(wrapped);
    if (json_array_size(pair) == 2 && json_string_length(json_array_get(pair, 0)) == blanks)
        *out = json_incref(json_array_get(pair, 1));
    json_decref(pair);
    if (*out)
        return RW_OK;
    return rwi_fail(RW_ERR_NOMEM,
                    "%s matches its checksum but cannot be parsed, most likely for lack of memory%s%s", path,
                    error.text[0] ? ": " : "", error.text);
}
