/* Vocabularies whose ids are ranks: tiktoken's lines, Megatron's JSON list of the same, and Tekken's JSON. */
#include "text/load.h"

#include "base/memory.h"
#include "text/patterns.h"
#include "text/rank_files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MEGATRON_VOCAB_SIZE 131072
#define MEGATRON_SPECIAL_COUNT 1000
#define MEGATRON_SPECIALS "<unk> <s> </s> <mask> <pad> <cls> <sep>"

/* Those of a Tekken file that lists none. */
#define TEKKEN_SPECIALS                                                                                      \
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] "     \
    "[TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] "             \
    "[/SYSTEM_PROMPT] [TOOL_CONTENT]"

static bool decode_base64(const char *text, size_t bytes, char *out, size_t *count)
{
    static const char digits[64] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    if (bytes == 0 || bytes % 4 != 0)
        return false;
    bytes -= text[bytes - 1] != '=' ? 0 : text[bytes - 2] != '=' ? 1 : 2;
    *count = 0;
    for (size_t at = 0, bits = 0; at < bytes; at++) {
        const char *digit = memchr(digits, text[at], sizeof digits);
        if (!digit)
            return false;
        bits = bits << 6 | (size_t)(digit - digits);
        if (at % 4 > 0)
            out[(*count)++] = (char)(bits >> (6 - 2 * (at % 4)));
    }
    return true;
}

static rw_status add_rank(rwi_vocab *vocab, int64_t id, const char *base64, size_t bytes)
{
    char *token = rwi_calloc(bytes, 1);
    if (!token)
        return RW_ERR_NOMEM;
    size_t count, listed = vocab->slots_used;
    rw_status status =
        decode_base64(base64, bytes, token, &count)
            ? rwi_vocab_set(vocab, id, token, count)
            : rwi_fail(RW_ERR_FORMAT, "\"%.*s\" is not a token in base64", RWI_SHOWN(bytes), base64);
    free(token);
    if (status == RW_OK && vocab->slots_used == listed)
        return rwi_fail(RW_ERR_FORMAT, "the token \"%.*s\" has two ranks", RWI_SHOWN(bytes), base64);
    return status;
}

static rw_status add_rank_line(rwi_vocab *vocab, const char *line, size_t bytes)
{
    size_t token_end = 0, at;
    while (token_end < bytes && !rwi_is_blank(line[token_end]))
        token_end++;
    for (at = token_end; at < bytes && rwi_is_blank(line[at]);)
        at++;
    int64_t rank = at < bytes ? 0 : -1;
    for (; at < bytes && rank >= 0; at++)
        rank = line[at] >= '0' && line[at] <= '9' && rank <= INT32_MAX ? 10 * rank + (line[at] - '0') : -1;
    if (rank < 0)
        return rwi_fail(RW_ERR_FORMAT, "\"%.*s\" is not a token in base64, a space and its rank",
                        RWI_SHOWN(bytes), line);
    return add_rank(vocab, rank, line, token_end);
}

/* A name, or a regular expression. */
static rw_status set_pattern(rw_tokenizer *tokenizer, const char *text)
{
    const rwi_pattern *pattern = rwi_pattern_named(text);
    if (!pattern && !strpbrk(text, "\\[|.+"))
        return rwi_fail(RW_ERR_INVALID, "the pattern \"%.80s\" is unknown; " RWI_PATTERN_CHOICE, text);
    if (!pattern && !(pattern = rwi_pattern_matching(text, RWI_DIALECT_TIKTOKEN)))
        RWI_TRY(rwi_add_regex_stage(tokenizer, text, RWI_DIALECT_TIKTOKEN, true));
    rwi_set_pattern(tokenizer, pattern);
    return RW_OK;
}

static rw_status finish_model(rw_tokenizer *tokenizer, const char *pattern)
{
    for (int byte = 0; byte < 256; byte++) {
        if (rwi_vocab_find(&tokenizer->vocab, &(uint8_t){(uint8_t)byte}, 1) == RW_NO_TOKEN)
            return rwi_fail(RW_ERR_FORMAT, "the byte 0x%02X has no rank, so this is not a whole rank file",
                            byte);
    }
    RWI_TRY(set_pattern(tokenizer, pattern));
    return rwi_bpe_init_from_ranks(&tokenizer->bpe, &tokenizer->vocab);
}

static rw_status add_new_special(rw_tokenizer *tokenizer, const char *spelling, int32_t *next_id)
{
    if (rwi_added_find(&tokenizer->added, spelling, strlen(spelling)) != RW_NO_TOKEN)
        return rwi_fail(RW_ERR_INVALID, "the special token \"%.80s\" is given twice", spelling);
    return rwi_add_special(tokenizer, spelling, (*next_id)++);
}

/* `names` has spaces between them. */
static rw_status add_named(rw_tokenizer *tokenizer, const char *names, int32_t *next_id)
{
    for (size_t bytes; (bytes = strcspn(names += strspn(names, " "), " ")) > 0; names += bytes) {
        char *name = rwi_format("%.*s", (int)bytes, names);
        rw_status status = name ? add_new_special(tokenizer, name, next_id) : RW_ERR_NOMEM;
        free(name);
        RWI_TRY(status);
    }
    return RW_OK;
}

static rw_status add_numbered(rw_tokenizer *tokenizer, const char *before, int32_t first, int32_t end,
                              const char *after, int32_t *next_id)
{
    for (int32_t number = first; number < end; number++) {
        char name[RWI_MAX_ADDED_BYTES + 1];
        snprintf(name, sizeof name, "%s%d%s", before, number, after);
        RWI_TRY(add_new_special(tokenizer, name, next_id));
    }
    return RW_OK;
}

static void open_with(rw_tokenizer *tokenizer, const char *spelling)
{
    int32_t id = rwi_added_find(&tokenizer->added, spelling, strlen(spelling));
    tokenizer->opening = (rwi_frame){{id}, id != RW_NO_TOKEN};
}

static rw_status add_known_specials(rw_tokenizer *tokenizer, const rwi_rank_file *known)
{
    int32_t next_id = (int32_t)tokenizer->vocab.size;
    for (const rwi_special_run *run = known->specials; run->names; run++) {
        next_id = run->id ? run->id : next_id;
        RWI_TRY(run->end ? add_numbered(tokenizer, run->names, run->first, run->end, "|>", &next_id)
                         : add_named(tokenizer, run->names, &next_id));
    }
    return RW_OK;
}

static rw_status complete_lines(rw_tokenizer *tokenizer, const json_t *settings)
{
    const char *pattern = rwi_json_text_or(settings, "pattern", NULL);
    const char *specials = rwi_json_text_or(settings, "special_tokens", NULL);
    if (tokenizer->vocab.size == 0)
        return rwi_fail(RW_ERR_FORMAT, "it is empty");
    const rwi_rank_file *known;
    RWI_TRY(rwi_recognize_rank_file(&tokenizer->vocab, pattern, &known));
    RWI_TRY(finish_model(tokenizer, pattern ? pattern : known->pattern));
    if (known && known->nfc)
        tokenizer->normalizer.form = RWI_FORM_NFC;
    int32_t next_id = (int32_t)tokenizer->vocab.size;
    if (specials)
        RWI_TRY(add_named(tokenizer, specials, &next_id));
    else if (known)
        RWI_TRY(add_known_specials(tokenizer, known));
    open_with(tokenizer, "<|begin_of_text|>");
    return RW_OK;
}

/* Both JSON formats put the special tokens first, and keep as many ranks as then fit. */
static rw_status load_entries(rw_tokenizer *tokenizer, const json_t *entries, json_int_t vocab_size,
                              json_int_t special_count, const char *pattern)
{
    if (special_count >= vocab_size || vocab_size > RW_TOKENIZER_MAX_VOCAB_SIZE)
        return rwi_fail(
            RW_ERR_INVALID,
            "%lld special tokens in a vocabulary of %lld will not do; give a larger size, up to %d",
            special_count, vocab_size, RW_TOKENIZER_MAX_VOCAB_SIZE);
    size_t count = (size_t)(vocab_size - special_count);
    if (json_array_size(entries) < count)
        return rwi_fail(
            RW_ERR_FORMAT,
            "it has %zu ranks, too few for a vocabulary of %lld with %lld special tokens; give the "
            "model's --vocab-size and --tiktoken-num-special-tokens",
            json_array_size(entries), vocab_size, special_count);
    for (size_t rank = 0; rank < count; rank++) {
        const json_t *entry = json_array_get(entries, rank), *given = json_object_get(entry, "rank");
        const json_t *token = json_object_get(entry, "token_bytes");
        if (!json_is_string(token) || !json_is_integer(given) ||
            json_integer_value(given) != (json_int_t)rank)
            return rwi_fail(RW_ERR_FORMAT, "entry %zu lacks \"token_bytes\", or its \"rank\" is not %zu",
                            rank, rank);
        RWI_TRY(add_rank(&tokenizer->vocab, special_count + (json_int_t)rank, json_string_value(token),
                         json_string_length(token)));
    }
    return finish_model(tokenizer, pattern);
}

static rw_status fill_specials(rw_tokenizer *tokenizer, int32_t next_id, json_int_t special_count)
{
    if (next_id > special_count)
        return rwi_fail(RW_ERR_INVALID, "%d special tokens are more than the %lld ids that are kept for them",
                        next_id, special_count);
    if (special_count > RW_TOKENIZER_MAX_VOCAB_SIZE)
        return rwi_fail(RW_ERR_OVERFLOW, "%lld special tokens are more than the limit of %d ids",
                        special_count, RW_TOKENIZER_MAX_VOCAB_SIZE);
    return add_numbered(tokenizer, "<SPECIAL_", next_id, (int32_t)special_count, ">", &next_id);
}

static json_int_t number_or(const json_t *object, const char *key, json_int_t fallback)
{
    json_int_t value = json_integer_value(json_object_get(object, key));
    return value ? value : fallback;
}

static rw_status load_megatron_list(rw_tokenizer *tokenizer, const json_t *entries, const json_t *settings)
{
    json_int_t special_count = number_or(settings, "special_token_count", MEGATRON_SPECIAL_COUNT);
    int32_t next_id = 0;
    RWI_TRY(add_named(tokenizer, rwi_json_text_or(settings, "special_tokens", MEGATRON_SPECIALS), &next_id));
    RWI_TRY(fill_specials(tokenizer, next_id, special_count));
    return load_entries(tokenizer, entries, number_or(settings, "vocab_size", MEGATRON_VOCAB_SIZE),
                        special_count, rwi_json_text_or(settings, "pattern", "v2"));
}

static rw_status load_tekken(rw_tokenizer *tokenizer, const json_t *root, const json_t *settings)
{
    const json_t *config = json_object_get(root, "config"), *listed = json_object_get(root, "special_tokens");
    const char *pattern = rwi_json_text_or(config, "pattern", NULL);
    json_int_t special_count = number_or(config, "default_num_special_tokens", 0);
    json_int_t vocab_size = number_or(config, "default_vocab_size", 0);
    if (!pattern || !special_count || !vocab_size)
        return rwi_fail(
            RW_ERR_FORMAT,
            "it is not a tekken.json, whose \"config\" has a \"pattern\" and the whole numbers "
            "\"default_vocab_size\" and \"default_num_special_tokens\"; load a tokenizer.json as a "
            "HuggingFaceTokenizer");
    if (json_object_get(settings, "special_tokens") ||
        number_or(settings, "special_token_count", special_count) != special_count)
        return rwi_fail(RW_ERR_INVALID,
                        "a tekken.json has special tokens of its own; leave those options out");
    int32_t next_id = 0;
    if (!json_is_array(listed))
        RWI_TRY(add_named(tokenizer, TEKKEN_SPECIALS, &next_id));
    for (size_t rank = 0; rank < json_array_size(listed); rank++) {
        const json_t *entry = json_array_get(listed, rank);
        const char *spelling = rwi_json_text_or(entry, "token_str", NULL);
        if (!spelling || json_integer_value(json_object_get(entry, "rank")) != next_id)
            return rwi_fail(RW_ERR_FORMAT, "special token %zu lacks \"token_str\", or is out of order", rank);
        RWI_TRY(add_new_special(tokenizer, spelling, &next_id));
    }
    open_with(tokenizer, "<s>");
    RWI_TRY(fill_specials(tokenizer, next_id, special_count));
    return load_entries(tokenizer, json_object_get(root, "vocab"), vocab_size, special_count,
                        rwi_json_text_or(settings, "pattern", pattern));
}

static bool is_json(rwi_source source)
{
    rwi_line_reader reader = {.source = source};
    while (rwi_next_line(&reader)) {
        if (reader.bytes > 0)
            return reader.line[0] == '{' || reader.line[0] == '[';
    }
    return false;
}

rw_status rwi_load_ranks(rw_tokenizer *tokenizer, rwi_source source, const json_t *settings)
{
    rw_status status;
    if (is_json(source)) {
        json_t *root;
        RWI_TRY(rwi_load_json(source, JSON_ALLOW_NUL, &root));
        status = json_is_array(root) ? load_megatron_list(tokenizer, root, settings)
                                     : load_tekken(tokenizer, root, settings);
        json_decref(root);
    } else {
        for (rwi_line_reader reader = {.source = source}; rwi_next_line(&reader);) {
            status = reader.bytes ? add_rank_line(&tokenizer->vocab, reader.line, reader.bytes) : RW_OK;
            if (status != RW_OK)
                return rwi_fail_at_line(status, &reader);
        }
        status = complete_lines(tokenizer, settings);
    }
    return status == RW_OK ? RW_OK : rwi_fail(status, "%s: %s", source.name, rw_last_error());
}
