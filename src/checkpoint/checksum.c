#include "checkpoint/checksum.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t rwi_checksum(const void *data, size_t bytes)
{
    return XXH3_64bits(data, bytes);
}

void rwi_checksum_spell(uint64_t checksum, char *digits)
{
    for (int i = RWI_CHECKSUM_DIGITS - 1; i >= 0; i--, checksum >>= 4)
        digits[i] = "0123456789abcdef"[checksum & 15];
}

bool rwi_checksum_parse(const char *digits, uint64_t *checksum)
{
    char text[RWI_CHECKSUM_DIGITS + 1] = "";
    *checksum = strtoull(memcpy(text, digits, RWI_CHECKSUM_DIGITS), NULL, 16);
    return strspn(text, "0123456789abcdef") == RWI_CHECKSUM_DIGITS;
}

static size_t longest_line(const char *text, size_t bytes)
{
    size_t longest = 0;
    for (const char *end = text + bytes, *stop; text < end; text = stop + (stop < end)) {
        stop = memchr(text, '\n', (size_t)(end - text));
        stop = stop ? stop : end;
        longest = RWI_MAX(longest, (size_t)(stop - text));
    }
    return longest;
}

/* Jansson 2.14 drops a character in silence when its token buffer cannot grow, and a good step would then
 * look damaged. So it is given ["   ",TEXT]: the blanks make the buffer grow once and for all, and come back
 * short if that failed. */
rw_status rwi_parse_sound_json(const char *text, size_t bytes, const char *path, json_t **out)
{
    /* Odd, so that the closing quote, which Jansson cannot survive dropping, never causes the growth. */
    size_t blanks = longest_line(text, bytes) | 1;
    char *wrapped = rwi_format("[\"%*s\",%.*s]", (int)blanks, "", (int)bytes, text);
    /* Nor does it survive a buffer that never grows, so see first that there is room for that. */
    void *volatile room = wrapped ? malloc(4 * blanks) : NULL;
    bool has_room = room != NULL;
    free(room);
    json_error_t error = {0};
    json_t *pair = has_room ? json_loads(wrapped, JSON_REJECT_DUPLICATES, &error) : NULL;
    bool is_whole = json_array_size(pair) == 2 && json_string_length(json_array_get(pair, 0)) == blanks;
    *out = is_whole ? json_incref(json_array_get(pair, 1)) : NULL;
    json_decref(pair);
    free(wrapped);
    if (is_whole)
        return RW_OK;
    return rwi_fail(RW_ERR_NOMEM,
                    "%s matches its checksum but cannot be parsed, most likely for lack of memory%s%s", path,
                    error.text[0] ? ": " : "", error.text);
}
