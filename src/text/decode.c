#include "base/memory.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

#include <string.h>

/* A model's embedding may be this much wider than the vocabulary, and so may sample such ids. */
#define MAX_PADDING_IDS 8192

#define REPLACEMENT "\xEF\xBF\xBD"

/* Replaces throughout a text, with something no longer, and returns the new end. */
static char *replace_all(char *text, char *end, const char *from, const char *to)
{
    size_t from_bytes = strlen(from), to_bytes = strlen(to);
    char *out = text;
    while (text < end) {
        if (*text == *from && (size_t)(end - text) >= from_bytes && memcmp(text, from, from_bytes) == 0) {
            out = mempcpy(out, to, to_bytes);
            text += from_bytes;
        } else {
            *out++ = *text++;
        }
    }
    return out;
}

static char *put_word(const rw_tokenizer *tokenizer, const char *spelling, size_t bytes, bool is_first,
                      char *out)
{
    static const char *const clean_ups[][2] = {
        {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
        {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    size_t prefix_bytes = strlen(tokenizer->wordpiece.prefix), skipped = 0;
    char *start = out;
    if (!is_first && bytes >= prefix_bytes &&
        memcmp(spelling, tokenizer->wordpiece.prefix, prefix_bytes) == 0)
        skipped = prefix_bytes;
    else if (!is_first)
        *out++ = ' ';
    out = mempcpy(out, spelling + skipped, bytes - skipped);
    for (size_t i = 0; tokenizer->decoder.cleans_up && i < RWI_COUNT(clean_ups); i++)
        out = replace_all(start, out, clean_ups[i][0], clean_ups[i][1]);
    return out;
}

/* A run of byte tokens that is not UTF-8 as a whole becomes a U+FFFD for each. Returns the new end. */
static char *close_byte_run(char *run, char *end)
{
    size_t bytes = (size_t)(end - run), at = 0;
    while (at < bytes && (at += rwi_utf8_valid_bytes(run + at, bytes - at)) < bytes && run[at] == '\0')
        at++;
    if (at == bytes)
        return end;
    for (size_t i = 0; i < bytes; i++)
        run = stpcpy(run, REPLACEMENT);
    return run;
}

/* No token takes more than its own length and one. Returns the text's length. */
static size_t join_tokens(const rw_tokenizer *tokenizer, const int32_t *ids, size_t count, unsigned flags,
                          char *text)
{
    const rwi_decoder *decoder = &tokenizer->decoder;
    char *out = text, *byte_run = text;
    for (size_t i = 0, written = 0; i < count; i++) {
        const rwi_token *token = rwi_vocab_token(&tokenizer->vocab, ids[i]);
        if (!token || (token->special && (flags & RW_DECODE_SKIP_SPECIAL)))
            continue;
        bool is_first = written++ == 0;
        const char *spelling = tokenizer->vocab.spellings + token->offset;
        int byte = decoder->reads_bytes ? rwi_fallback_byte(spelling, token->bytes) : -1;
        if (byte >= 0) {
            *out++ = (char)byte;
            continue;
        }
        char *start = close_byte_run(byte_run, out);
        out = decoder->joins_words ? put_word(tokenizer, spelling, token->bytes, is_first, start)
                                   : mempcpy(start, spelling, token->bytes);
        if (decoder->reads_signs)
            out = replace_all(start, out, RWI_SPACE_SIGN, is_first && decoder->drops_first_signs ? "" : " ");
        byte_run = out;
    }
    size_t bytes = (size_t)(close_byte_run(byte_run, out) - text);
    if (decoder->strips_first_space && bytes > 0 && text[0] == ' ')
        memmove(text, text + 1, --bytes);
    text[bytes] = '\0';
    return bytes;
}

/* Also finds how much room the text may need. */
static rw_status check_ids(const rw_tokenizer *tokenizer, const int32_t *ids, size_t count, size_t *room)
{
    int64_t end = (int64_t)tokenizer->vocab_size + (tokenizer->model ? MAX_PADDING_IDS : 0);
    *room = 1;
    for (size_t i = 0; i < count; i++) {
        if (ids[i] < 0 || ids[i] >= end)
            return rwi_fail(RW_ERR_INVALID, "id %d, at index %zu, is not in this vocabulary of %d ids",
                            ids[i], i, tokenizer->vocab_size);
        const rwi_token *token = rwi_vocab_token(&tokenizer->vocab, ids[i]);
        *room += token ? token->bytes + 1 : 0;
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
    size_t room, length;
    RWI_TRY(check_ids(tokenizer, ids, count, &room));

    if (tokenizer->model) {
        *text = rwi_calloc(room, 1);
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
