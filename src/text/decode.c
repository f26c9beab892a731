#include "base/memory.h"
#include "text/tokenizer.h"

#include <string.h>

/* Returns the text's length, and writes it unless `text` is NULL. WordPiece puts a space between words. */
static size_t join_tokens(const rw_tokenizer *tokenizer, const int32_t *ids, size_t count, unsigned flags,
                          char *text)
{
    bool joins_words = tokenizer->model == &tokenizer->wordpiece.model;
    const char *prefix = tokenizer->wordpiece.prefix;
    size_t length = 0, prefix_bytes = strlen(prefix);
    for (size_t i = 0; i < count; i++) {
        const rwi_token *token = &tokenizer->vocab.tokens[ids[i]];
        if (token->special && (flags & RW_DECODE_SKIP_SPECIAL))
            continue;
        const char *spelling = tokenizer->vocab.spellings + token->offset;
        size_t skipped = 0;
        if (joins_words && length > 0) {
            if (prefix_bytes > 0 && token->bytes >= prefix_bytes &&
                memcmp(spelling, prefix, prefix_bytes) == 0)
                skipped = prefix_bytes;
            else if (text)
                text[length++] = ' ';
            else
                length++;
        }
        if (text)
            memcpy(text + length, spelling + skipped, token->bytes - skipped);
        length += token->bytes - skipped;
    }
    return length;
}

static rw_status check_ids(const rw_tokenizer *tokenizer, const int32_t *ids, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (ids[i] < 0 || ids[i] >= tokenizer->vocab_size ||
            (tokenizer->model && !rwi_vocab_token(&tokenizer->vocab, ids[i])))
            return rwi_fail(RW_ERR_INVALID, "id %d, at index %zu, is not in this vocabulary of %d ids",
                            ids[i], i, tokenizer->vocab_size);
    }
    return RW_OK;
}

rw_status rw_tokenizer_decode(const rw_tokenizer *tokenizer, const int32_t *ids, size_t count, unsigned flags,
                              char **text, size_t *bytes)
{
    RWI_REQUIRE(text);
    *text = NULL;
    RWI_REQUIRE(tokenizer);
    if (count > 0)
        RWI_REQUIRE(ids);
    if (flags & ~(unsigned)RW_DECODE_SKIP_SPECIAL)
        return rwi_fail(RW_ERR_INVALID, "flags 0x%X are not a combination of the RW_DECODE_ values", flags);
    RWI_TRY(check_ids(tokenizer, ids, count));

    size_t length;
    if (tokenizer->model) {
        *text = rwi_calloc(join_tokens(tokenizer, ids, count, flags, NULL) + 1, 1);
        if (!*text)
            return RW_ERR_NOMEM;
        length = join_tokens(tokenizer, ids, count, flags, *text);
    } else {
        int32_t omitted = flags & RW_DECODE_SKIP_SPECIAL ? tokenizer->role_ids[RW_TOKEN_EOD] : RW_NO_TOKEN;
        RWI_TRY(rwi_null_decode(ids, count, omitted, text, &length));
    }
    if (bytes)
        *bytes = length;
    return RW_OK;
}
