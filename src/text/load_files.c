/* vocab.json with merges.txt, and vocab.txt. */
#include "text/load.h"

#include "base/log.h"
#include "base/memory.h"
#include "text/patterns.h"
#include "text/utf8.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CHECKED_BYTES 256
#define MEGATRON_MAX_WORD_CHARS 200
#define HUGGING_FACE_MAX_WORD_CHARS 100

/* The files show printable bytes as themselves, and the other 68, in order, as U+0100 and up. */
static int byte_shown_as(int32_t code)
{
    if ((code >= 33 && code <= 126) || (code >= 161 && code <= 255 && code != 173))
        return code;
    int index = code - 0x100;
    if (index < 0 || index >= 68)
        return -1;
    return index <= 32 ? index : index < 67 ? 127 + (index - 33) : 173;
}

/* Writes at most `bytes`. False if the spelling has a character that shows no byte. */
static bool spelling_to_bytes(const char *spelling, size_t bytes, char *out, size_t *count)
{
    *count = 0;
    for (size_t at = 0; at < bytes;) {
        rwi_char shown = rwi_utf8_first((const uint8_t *)spelling + at, bytes - at);
        int byte = byte_shown_as(shown.code);
        if (byte < 0)
            return false;
        out[(*count)++] = (char)byte;
        at += shown.bytes;
    }
    return true;
}

static rw_status set_token(rwi_vocab *vocab, const char *key, const json_t *id, const char *text,
                           size_t bytes)
{
    rw_status status = json_is_integer(id) ? rwi_vocab_set(vocab, json_integer_value(id), text, bytes)
                                           : rwi_fail(RW_ERR_FORMAT, "its id is not a whole number");
    return status == RW_OK ? RW_OK : rwi_fail(status, "token \"%.80s\": %s", key, rw_last_error());
}

rw_status rwi_load_vocab_object(rwi_vocab *vocab, json_t *object, bool byte_level)
{
    if (json_object_size(object) == 0)
        return rwi_fail(RW_ERR_FORMAT,
                        "the vocabulary is empty, or is not an object of tokens and their ids");
    char *buffer = NULL;
    size_t capacity = 0;
    rw_status status = RW_OK;
    /* Tokens that are spelled literally go first, so that a byte-level token with the same bytes wins. */
    for (int pass = 0; pass <= byte_level; pass++) {
        for (void *entry = json_object_iter(object); entry && status == RW_OK;
             entry = json_object_iter_next(object, entry)) {
            const char *key = json_object_iter_key(entry);
            size_t key_bytes = strlen(key), count;
            status = rwi_reserve(&buffer, &capacity, key_bytes + 1, 1);
            bool shows_bytes =
                status == RW_OK && byte_level && spelling_to_bytes(key, key_bytes, buffer, &count);
            if (status == RW_OK && shows_bytes == pass)
                status = set_token(vocab, key, json_object_iter_value(entry), shows_bytes ? buffer : key,
                                   shows_bytes ? count : key_bytes);
            if (status == RW_OK && byte_level && pass == 0 && !shows_bytes)
                vocab->tokens[json_integer_value(json_object_iter_value(entry))].literal = true;
        }
    }
    free(buffer);
    return status;
}

/* Writes the bytes that one half of a merge stands for. */
static bool read_half(const rw_tokenizer *tokenizer, const char *spelling, size_t bytes, char *out,
                      size_t *count)
{
    if (!rwi_is_sentencepiece(tokenizer))
        return spelling_to_bytes(spelling, bytes, out, count) && *count > 0;
    memcpy(out, spelling, *count = bytes);
    return bytes > 0;
}

rw_status rwi_load_merge(rw_tokenizer *tokenizer, const char *left, size_t left_bytes, const char *right,
                         size_t right_bytes)
{
    char *joined = rwi_calloc(left_bytes + right_bytes, 1);
    if (!joined)
        return RW_ERR_NOMEM;
    const rwi_vocab *vocab = &tokenizer->vocab;
    size_t split, rest;
    int32_t left_id = RW_NO_TOKEN, right_id = RW_NO_TOKEN, merged_id = RW_NO_TOKEN;
    if (read_half(tokenizer, left, left_bytes, joined, &split) &&
        read_half(tokenizer, right, right_bytes, joined + split, &rest)) {
        left_id = rwi_vocab_find(vocab, joined, split);
        right_id = rwi_vocab_find(vocab, joined + split, rest);
        merged_id = rwi_vocab_find(vocab, joined, split + rest);
    }
    free(joined);
    if (left_id < 0 || right_id < 0 || merged_id < 0)
        return rwi_fail(
            RW_ERR_FORMAT,
            "the merge \"%.*s %.*s\" needs a token that the vocabulary lacks; use the vocabulary and "
            "the merges of one model",
            RWI_SHOWN(left_bytes), left, RWI_SHOWN(right_bytes), right);
    rwi_bpe_add_merge(&tokenizer->bpe, tokenizer->bpe.merge_count, left_id, right_id, merged_id);
    if (!rwi_is_sentencepiece(tokenizer))
        return RW_OK;
    return rwi_sentencepiece_note_merge(&tokenizer->sentencepiece, left, left_bytes, right, right_bytes);
}

static rw_status load_merge_line(rw_tokenizer *tokenizer, const char *line, size_t bytes)
{
    size_t left_end = 0;
    while (left_end < bytes && !rwi_is_blank(line[left_end]))
        left_end++;
    size_t right = left_end;
    while (right < bytes && rwi_is_blank(line[right]))
        right++;
    if (right == bytes || memchr(line + right, ' ', bytes - right))
        return rwi_fail(RW_ERR_FORMAT,
                        "\"%.*s\" is not a merge, which is two tokens and a space between them",
                        RWI_SHOWN(bytes), line);
    return rwi_load_merge(tokenizer, line, left_end, line + right, bytes - right);
}

/* Whether training could have made the token: it joins two others, within one piece. No special token does.
 */
static bool looks_merged(const rw_tokenizer *tokenizer, const rwi_token *token)
{
    const rwi_vocab *vocab = &tokenizer->vocab;
    const uint8_t *text = (const uint8_t *)vocab->spellings + token->offset;
    if (token->literal || token->bytes < 2 ||
        tokenizer->model->piece_bytes(tokenizer->model, text, token->bytes) < token->bytes)
        return false;
    for (size_t split = 1; split < RWI_MIN(token->bytes, MAX_CHECKED_BYTES); split++) {
        if (rwi_vocab_find(vocab, text, split) >= 0 &&
            rwi_vocab_find(vocab, text + split, token->bytes - split) >= 0)
            return true;
    }
    return false;
}

/* A file that is cut short is still well formed, but leaves tokens that no merge makes. */
static rw_status require_all_merges(const rw_tokenizer *tokenizer, const char *name)
{
    const rwi_vocab *vocab = &tokenizer->vocab;
    bool *is_made = rwi_calloc(vocab->size, sizeof *is_made);
    if (!is_made)
        return RW_ERR_NOMEM;
    for (uint32_t rank = 0; rank < tokenizer->bpe.merge_count; rank++)
        is_made[tokenizer->bpe.merged_ids[rank]] = true;
    size_t id = 0;
    while (id < vocab->size && (is_made[id] || !looks_merged(tokenizer, &vocab->tokens[id])))
        id++;
    free(is_made);
    if (id == vocab->size)
        return RW_OK;
    return rwi_fail(RW_ERR_FORMAT,
                    "%s is cut short, or is another model's: none of its %u merges makes the token \"%.*s\" "
                    "(id %zu); fetch it again",
                    name, tokenizer->bpe.merge_count, RWI_SHOWN(vocab->tokens[id].bytes),
                    vocab->spellings + vocab->tokens[id].offset, id);
}

static rw_status load_merges(rw_tokenizer *tokenizer, rwi_source merges)
{
    size_t count = 0;
    for (rwi_line_reader reader = {.source = merges}; rwi_next_line(&reader);)
        count += reader.bytes > 0;
    if (count == 0)
        return rwi_fail(RW_ERR_FORMAT, "%s is empty; give the model's merges.txt", merges.name);
    RWI_TRY(rwi_bpe_init(&tokenizer->bpe, &tokenizer->vocab, count));

    bool is_first = true;
    for (rwi_line_reader reader = {.source = merges}; rwi_next_line(&reader);) {
        if (reader.bytes == 0)
            continue;
        /* The header is a comment, such as "#version: 0.2", but a merge may begin with # too. */
        rw_status status = load_merge_line(tokenizer, reader.line, reader.bytes);
        if (status != RW_OK && !(status == RW_ERR_FORMAT && is_first && reader.line[0] == '#'))
            return rwi_fail_at_line(status, &reader);
        is_first = false;
    }
    return require_all_merges(tokenizer, merges.name);
}

rw_status rwi_load_gpt2(rw_tokenizer *tokenizer, rwi_source vocab, rwi_source merges)
{
    json_t *root;
    RWI_TRY(rwi_load_json_object(vocab, &root));
    rw_status status =
        json_is_object(json_object_get(root, "model"))
            ? rwi_fail(RW_ERR_FORMAT, "this is a tokenizer.json; load it as a HuggingFaceTokenizer")
            : rwi_load_vocab_object(&tokenizer->vocab, root, true);
    json_decref(root);
    if (status != RW_OK)
        return rwi_fail(status, "%s: %s", vocab.name, rw_last_error());
    rwi_set_pattern(tokenizer, &RWI_GPT2_PATTERN);
    return load_merges(tokenizer, merges);
}

static rw_status load_token_lines(rwi_vocab *vocab, rwi_source source)
{
    size_t first_blank = 0;
    for (rwi_line_reader reader = {.source = source}; rwi_next_line(&reader);) {
        if (reader.bytes == 0)
            continue;
        if (vocab->size + 1 < reader.number && first_blank == 0)
            first_blank = vocab->size + 1;
        rw_status status = RW_OK;
        while (status == RW_OK && vocab->size + 1 < reader.number)
            status = rwi_vocab_set(vocab, (int64_t)vocab->size, "", 0);
        if (status == RW_OK)
            status = rwi_vocab_set(vocab, (int64_t)vocab->size, reader.line, reader.bytes);
        if (status != RW_OK)
            return rwi_fail_at_line(status, &reader);
    }
    if (first_blank && rwi_vocab_find(vocab, "[UNK]", 5) != RW_NO_TOKEN)
        rwi_log(
            RW_LOG_WARNING,
            "%s, line %zu is blank. Ids are line numbers, so it takes one, as in Megatron and Hugging Face; "
            "delete it if it is there by accident",
            source.name, first_blank);
    return RW_OK;
}

rw_status rwi_load_wordpiece(rw_tokenizer *tokenizer, rwi_source vocab, bool megatron, bool lowercase)
{
    RWI_TRY(load_token_lines(&tokenizer->vocab, vocab));
    tokenizer->wordpiece = (rwi_wordpiece){
        .vocab = &tokenizer->vocab,
        .rules = {.megatron = megatron,
                  .drop_controls = true,
                  .isolate_ideographs = true,
                  .lowercase = lowercase,
                  .strip_accents = lowercase},
        .max_word_chars = megatron ? MEGATRON_MAX_WORD_CHARS : HUGGING_FACE_MAX_WORD_CHARS,
        .prefix = "##",
        .unknown_id = rwi_vocab_find(&tokenizer->vocab, "[UNK]", 5),
    };
    if (tokenizer->wordpiece.unknown_id == RW_NO_TOKEN)
        return rwi_fail(
            RW_ERR_FORMAT, "%s has no line [UNK], so it is not a WordPiece vocab.txt%s", vocab.name,
            vocab.bytes > 0 && vocab.text[0] == '{'
                ? "; load a tokenizer.json as a HuggingFaceTokenizer, and a vocab.json as a GPT2BPETokenizer"
                : "");
    rwi_wordpiece_init(&tokenizer->wordpiece);
    tokenizer->model = &tokenizer->wordpiece.model;
    tokenizer->decoder.joins_words = true;

    int32_t cls = rwi_vocab_find(&tokenizer->vocab, "[CLS]", 5),
            sep = rwi_vocab_find(&tokenizer->vocab, "[SEP]", 5);
    tokenizer->opening = (rwi_frame){{cls}, cls != RW_NO_TOKEN};
    tokenizer->closing = (rwi_frame){{sep}, sep != RW_NO_TOKEN};
    return RW_OK;
}
