/* A text's way to the model: through added tokens, normalisation, a prefix space and regular expressions. */
#include "text/encode.h"

#include "base/memory.h"
#include "text/tokenizer.h"
#include "text/utf8.h"

#include <stdlib.h>
#include <string.h>

void rwi_set_pattern(rw_tokenizer *tokenizer, const rwi_pattern *pattern)
{
    tokenizer->model = &tokenizer->bpe.splitter.model;
    tokenizer->model_takes_whole = !pattern;
    if (pattern)
        rwi_splitter_init(&tokenizer->bpe.splitter, *pattern);
}

rw_status rwi_add_regex_stage(rw_tokenizer *tokenizer, const char *pattern, rwi_dialect dialect,
                              bool drops_gaps)
{
    rwi_regex_stage *stage = &tokenizer->stages[tokenizer->stage_count];
    RWI_TRY(rwi_regex_create(pattern, dialect, &stage->regex));
    stage->drops_gaps = drops_gaps;
    tokenizer->stage_count++;
    return RW_OK;
}

/* What every step needs. */
typedef struct encoding {
    const rw_tokenizer *tokenizer;
    rwi_workspace *workspace;
    rwi_isa isa;
    bool allow_special, after_cut;
    int32_t **cursor;
} encoding;

/* Splits by the regular expressions from `stage` on. */
static rw_status encode_part(const encoding *job, size_t stage, const uint8_t *text, size_t bytes)
{
    const rw_tokenizer *tokenizer = job->tokenizer;
    if (bytes == 0)
        return RW_OK;
    if (stage == tokenizer->stage_count)
        return (tokenizer->model_takes_whole ? rwi_encode_piece : rwi_encode_pieces)(
            tokenizer->model, job->workspace, text, bytes, job->cursor);
    for (size_t at = 0, start, end; at < bytes; at = end) {
        RWI_TRY(rwi_regex_find(tokenizer->stages[stage].regex, &job->workspace->regex_scratch, text, bytes,
                               at, &start, &end));
        if (!tokenizer->stages[stage].drops_gaps)
            RWI_TRY(encode_part(job, stage + 1, text + at, start - at));
        RWI_TRY(encode_part(job, stage + 1, text + start, end - start));
    }
    return RW_OK;
}

/* PCRE2 sees only valid UTF-8. Any other byte is a piece of its own. */
static rw_status encode_split(const encoding *job, const uint8_t *text, size_t bytes)
{
    if (job->tokenizer->stage_count == 0)
        return encode_part(job, 0, text, bytes);
    for (size_t start = 0, end = 0; start < bytes; start = ++end) {
        end += rwi_utf8_valid_bytes((const char *)text + end, bytes - end);
        while (end < bytes && text[end] == '\0')
            end += 1 + rwi_utf8_valid_bytes((const char *)text + end + 1, bytes - end - 1);
        RWI_TRY(encode_part(job, 0, text + start, end - start));
        RWI_TRY(encode_part(job, job->tokenizer->stage_count, text + end, end < bytes));
    }
    return RW_OK;
}

static bool needs_prefix(const rw_tokenizer *tokenizer, const uint8_t *text, size_t bytes, bool is_first)
{
    if (bytes == 0 || text[0] == ' ' ||
        (rwi_is_sentencepiece(tokenizer) && bytes >= RWI_SPACE_SIGN_BYTES &&
         memcmp(text, RWI_SPACE_SIGN, RWI_SPACE_SIGN_BYTES) == 0))
        return false;
    return tokenizer->prefix_space == RWI_PREFIX_EACH_SEGMENT ||
           (tokenizer->prefix_space == RWI_PREFIX_FIRST_SEGMENT && is_first);
}

/* The text between two added tokens. */
static rw_status encode_segment(const encoding *job, const uint8_t *text, size_t bytes, bool is_first)
{
    if (!needs_prefix(job->tokenizer, text, bytes, is_first))
        return encode_split(job, text, bytes);
    uint8_t *spaced = rwi_calloc(bytes + 1, 1);
    if (!spaced)
        return RW_ERR_NOMEM;
    spaced[0] = ' ';
    memcpy(spaced + 1, text, bytes);
    rw_status status = encode_split(job, spaced, bytes + 1);
    free(spaced);
    return status;
}

typedef rw_status encode_between(const encoding *job, const uint8_t *text, size_t bytes, bool is_first);

static inline rw_status encode_around_tokens(const encoding *job, const rwi_added_pass *pass,
                                             const uint8_t *text, size_t bytes, bool is_first,
                                             encode_between *between)
{
    rwi_added_search search = {
        &job->tokenizer->added, pass, text, bytes, job->isa, .allow_special = job->allow_special};
    for (;; is_first = false) {
        rwi_added_match match = rwi_added_next(&search);
        RWI_TRY(between(job, text + match.text_start, match.text_bytes, is_first));
        if (match.id == RW_NO_TOKEN)
            return RW_OK;
        *(*job->cursor)++ = match.id;
    }
}

static rw_status encode_normalized(const encoding *job, const uint8_t *text, size_t bytes, bool is_first)
{
    rwi_normalizer normalizer = job->tokenizer->normalizer;
    normalizer.prepends_space &= !(is_first && job->after_cut);
    rwi_normalized normal;
    rw_status status = rwi_normalize(&normalizer, text, bytes, &normal);
    if (status == RW_OK)
        status = encode_around_tokens(job, &job->tokenizer->added.normalized, normal.text, normal.bytes,
                                      is_first, encode_segment);
    free(normal.copy);
    return status;
}

rw_status rwi_encode_text(rwi_encoder *encoder, const char *text, size_t bytes, bool after_cut,
                          int32_t **cursor)
{
    const rw_tokenizer *tokenizer = encoder->tokenizer;
    if (!tokenizer->model)
        return rwi_null_encode(tokenizer, text, bytes, cursor);
    if (bytes == 0)
        return RW_OK;
    if (!encoder->workspace)
        RWI_TRY(rwi_workspace_take(tokenizer->workspaces, &encoder->workspace));
    encoding job = {.tokenizer = tokenizer,
                    .workspace = encoder->workspace,
                    .allow_special = encoder->flags & RW_ENCODE_ALLOW_SPECIAL,
                    .after_cut = after_cut,
                    .cursor = cursor};
    RWI_TRY(rwi_isa_current(&job.isa));
    return encode_around_tokens(&job, &tokenizer->added.raw, (const uint8_t *)text, bytes, true,
                                encode_normalized);
}

/* Where newlines go with what comes before them, the place to cut is after them: before a word, a number or
 * CJK. */
static bool can_cut_after_line(const rw_tokenizer *tokenizer, uint8_t next)
{
    bool is_plain =
        (next >= '0' && next <= '9') || ((next | 0x20) >= 'a' && (next | 0x20) <= 'z') || next >= 0xE4;
    return is_plain && !tokenizer->added.any_spans_line_end;
}

bool rwi_encode_can_cut(const rw_tokenizer *tokenizer, const char *text, size_t at)
{
    const uint8_t *bytes = (const uint8_t *)text;
    if (at == 0 || tokenizer->stage_count > 0 || tokenizer->model_takes_whole ||
        tokenizer->added.any_spans_whitespace)
        return false;
    bool lines_end_pieces = tokenizer->bpe.splitter.pattern.shape != RWI_SHAPE_GPT2;
    bool takes_lines = tokenizer->prefix_space == RWI_PREFIX_NEVER && !rwi_is_sentencepiece(tokenizer);
    if (takes_lines && lines_end_pieces && bytes[at - 1] == '\n')
        return can_cut_after_line(tokenizer, bytes[at]);
    if (bytes[at] != ' ' && !(bytes[at] == '\n' && takes_lines && !lines_end_pieces))
        return false;
    /* The text may begin inside the character before, which then cannot be judged. */
    int32_t before = rwi_utf8_last(bytes, at).code;
    if (rwi_is_white(before) || (before == RWI_REPLACEMENT_CHARACTER && at < 4))
        return false;
    if (!rwi_is_sentencepiece(tokenizer))
        return true;
    return rwi_sentencepiece_ends_before_space(&tokenizer->sentencepiece, bytes, at) &&
           !(tokenizer->normalizer.prepends_space && tokenizer->added.is_last_byte[bytes[at - 1]]) &&
           before != RWI_SPACE_SIGN_CODE;
}
