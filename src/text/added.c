#include "text/added.h"

#include "base/memory.h"
#include "text/utf8.h"

#include <stdlib.h>

rw_status rwi_added_insert(rwi_added *added, const char *spelling, size_t bytes, rwi_added_token token)
{
    if (bytes == 0 || bytes > RWI_MAX_ADDED_BYTES)
        return rwi_fail(RW_ERR_OVERFLOW, "added token %d has %zu bytes; the limits are 1 and %d", token.id,
                        bytes, RWI_MAX_ADDED_BYTES);
    size_t index = added->spellings.size;
    RWI_TRY(rwi_reserve(&added->tokens, &added->capacity, index + 1, sizeof *added->tokens));
    RWI_TRY(rwi_vocab_set(&added->spellings, (int64_t)index, spelling, bytes));
    added->tokens[index] = token;

    uint8_t *longest = &added->longest_by_first_byte[(uint8_t)spelling[0]];
    *longest = RWI_MAX(*longest, (uint8_t)bytes);
    added->has_length[bytes] = true;
    added->any_ordinary |= !token.special;
    added->any_spans_whitespace |= token.strip_right;
    for (size_t i = 1; i < bytes; i++)
        added->any_spans_whitespace |= (uint8_t)spelling[i] <= ' ' && (uint8_t)spelling[i - 1] > ' ';
    return RW_OK;
}

int32_t rwi_added_find(const rwi_added *added, const char *spelling, size_t bytes)
{
    int32_t index = rwi_vocab_find(&added->spellings, spelling, bytes);
    return index == RW_NO_TOKEN ? RW_NO_TOKEN : added->tokens[index].id;
}

rwi_added_match rwi_added_search(const rwi_added *added, const uint8_t *text, size_t bytes,
                                 bool allow_special)
{
    for (size_t at = allow_special || added->any_ordinary ? 0 : bytes; at < bytes; at++) {
        size_t length = added->longest_by_first_byte[text[at]];
        for (length = RWI_MIN(length, bytes - at); length > 0; length--) {
            int32_t index =
                added->has_length[length] ? rwi_vocab_find(&added->spellings, text + at, length) : -1;
            if (index < 0 || (added->tokens[index].special && !allow_special))
                continue;
            const rwi_added_token *token = &added->tokens[index];
            size_t end = at + length;
            return (rwi_added_match){
                .start = at - (token->strip_left ? rwi_trailing_white_bytes(text, at) : 0),
                .end = end + (token->strip_right ? rwi_leading_white_bytes(text + end, bytes - end) : 0),
                .id = token->id};
        }
    }
    return (rwi_added_match){bytes, bytes, RW_NO_TOKEN};
}

void rwi_added_clear(rwi_added *added)
{
    rwi_vocab_clear(&added->spellings);
    free(added->tokens);
}
