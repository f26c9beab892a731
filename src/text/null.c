/* The null tokenizer, whose text is its ids in decimal. */
#include "base/memory.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

#include <stdio.h>

#define SHOWN_BYTES 40

static bool is_separator(char byte)
{
    return (uint8_t)byte < 0x80 && rwi_is_white(byte);
}

rw_status rwi_null_encode(const rw_tokenizer *tokenizer, const char *text, size_t bytes, int32_t **cursor)
{
    for (size_t start = 0, end = 0; start < bytes; start = ++end) {
        int64_t id = 0;
        for (; end < bytes && !is_separator(text[end]); end++) {
            bool is_digit = text[end] >= '0' && text[end] <= '9';
            id = is_digit && id < tokenizer->vocab_size ? id * 10 + (text[end] - '0') : INT32_MAX;
        }
        if (id >= tokenizer->vocab_size)
            return rwi_fail(RW_ERR_INVALID,
                            "\"%.*s\" is not an id; the null tokenizer reads numbers from 0 to %d",
                            (int)RWI_MIN(end - start, SHOWN_BYTES), text + start, tokenizer->vocab_size - 1);
        if (end > start)
            *(*cursor)++ = (int32_t)id;
    }
    return RW_OK;
}

rw_status rwi_null_decode(const int32_t *ids, size_t count, int32_t omitted_id, char **text, size_t *bytes)
{
    const size_t id_bytes = sizeof " 2147483647";
    *text = rwi_calloc(count + 1, id_bytes);
    if (!*text)
        return RW_ERR_NOMEM;
    *bytes = 0;
    for (size_t i = 0; i < count; i++) {
        if (ids[i] != omitted_id)
            *bytes += (size_t)snprintf(*text + *bytes, id_bytes + 1, "%s%d", *bytes ? " " : "", ids[i]);
    }
    return RW_OK;
}
