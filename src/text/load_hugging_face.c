/* tokenizer.json. A setting that would change a text's ids is either followed or refused. Truncation and
 * padding shape a model's batches, and are passed over. */
#include "text/load.h"

#include "base/memory.h"
#include "text/refusal.h"

#include <stdlib.h>
#include <string.h>

static bool has_type(const json_t *stage, const char *type)
{
    return strcmp(rwi_json_text_or(stage, "type", ""), type) == 0;
}

static rw_status refuse(const char *what, const char *name)
{
    return rwi_refuse("%s \"%.80s\"", what, name);
}

/* Only a space parts the two: Gemma merges tabs. */
static rw_status load_merge_text(rw_tokenizer *tokenizer, const char *text)
{
    const char *space = strchr(text, ' ');
    if (!space)
        return rwi_fail(RW_ERR_FORMAT, "the merge \"%.80s\" is not two tokens with a space between them",
                        text);
    return rwi_load_merge(tokenizer, text, (size_t)(space - text), space + 1, strlen(space + 1));
}

static rw_status load_merges(rw_tokenizer *tokenizer, const json_t *merges)
{
    if (!json_is_array(merges))
        return rwi_fail(RW_ERR_FORMAT, "the BPE model has no list of merges");
    RWI_TRY(rwi_bpe_init(&tokenizer->bpe, &tokenizer->vocab, json_array_size(merges)));
    for (size_t i = 0; i < json_array_size(merges); i++) {
        const json_t *merge = json_array_get(merges, i);
        const json_t *left = json_array_get(merge, 0), *right = json_array_get(merge, 1);
        if (json_is_string(merge))
            RWI_TRY(load_merge_text(tokenizer, json_string_value(merge)));
        else if (json_is_string(left) && json_is_string(right) && json_array_size(merge) == 2)
            RWI_TRY(rwi_load_merge(tokenizer, json_string_value(left), json_string_length(left),
                                   json_string_value(right), json_string_length(right)));
        else
            return rwi_fail(RW_ERR_FORMAT, "merge %zu is not two tokens", i);
    }
    return RW_OK;
}

static rw_status load_missing_byte_rule(rw_tokenizer *tokenizer, const json_t *model)
{
    rwi_bpe *bpe = &tokenizer->bpe;
    const char *unknown = rwi_json_text_or(model, "unk_token", NULL);
    bpe->unknown_id = unknown ? rwi_vocab_find(&tokenizer->vocab, unknown, strlen(unknown)) : RW_NO_TOKEN;
    if (!unknown)
        bpe->missing_byte = RWI_MISSING_VANISHES;
    else if (bpe->unknown_id != RW_NO_TOKEN)
        bpe->missing_byte =
            rwi_json_flag_or(model, "fuse_unk", false) ? RWI_MISSING_RUN_IS_UNKNOWN : RWI_MISSING_IS_UNKNOWN;
    for (int byte = 0; byte < 256; byte++) {
        if (bpe->byte_ids[byte] == RW_NO_TOKEN && rwi_json_flag_or(model, "byte_fallback", false))
            return refuse("a byte-level vocabulary that lacks bytes and has", "byte_fallback");
    }
    return RW_OK;
}

static rw_status load_bpe(rw_tokenizer *tokenizer, const json_t *root, const json_t *model)
{
    if (json_number_value(json_object_get(model, "dropout")) != 0)
        return refuse("the BPE setting", "dropout");
    if (*rwi_json_text_or(model, "continuing_subword_prefix", ""))
        return refuse("the BPE setting", "continuing_subword_prefix");
    if (*rwi_json_text_or(model, "end_of_word_suffix", ""))
        return refuse("the BPE setting", "end_of_word_suffix");
    tokenizer->bpe.ignore_merges = rwi_json_flag_or(model, "ignore_merges", false);

    bool byte_level = !rwi_json_flag_or(model, "byte_fallback", false) || rwi_has_byte_level_stage(root);
    if (byte_level) {
        RWI_TRY(rwi_load_byte_level_stages(tokenizer, root));
    } else {
        if (tokenizer->bpe.ignore_merges)
            return refuse("byte_fallback together with", "ignore_merges");
        tokenizer->model = &tokenizer->sentencepiece.model;
        RWI_TRY(rwi_load_sentencepiece_stages(tokenizer, root));
    }
    RWI_TRY(rwi_load_vocab_object(&tokenizer->vocab, json_object_get(model, "vocab"), byte_level));
    RWI_TRY(load_merges(tokenizer, json_object_get(model, "merges")));
    if (!byte_level)
        return rwi_sentencepiece_init(&tokenizer->sentencepiece, &tokenizer->bpe);
    RWI_TRY(load_missing_byte_rule(tokenizer, model));
    return rwi_bpe_prune(&tokenizer->bpe);
}

/* Older files leave it out, and then it holds for all but special tokens. */
static bool is_normalized(const json_t *added_token)
{
    return rwi_json_flag_or(added_token, "normalized", !rwi_json_flag_or(added_token, "special", false));
}

/* WordPiece normalises only the pieces that its cache lacks. That is too late for tokens that are to be found
 * in the normalised text, so with any of those, the rules move ahead of the model. */
static void normalize_early_if_needed(rw_tokenizer *tokenizer, const json_t *added)
{
    for (size_t i = 0; i < json_array_size(added); i++) {
        if (is_normalized(json_array_get(added, i))) {
            tokenizer->normalizer = (rwi_normalizer){RWI_FORM_BERT, .rules = tokenizer->wordpiece.rules};
            tokenizer->wordpiece.rules = (rwi_bert_rules){0};
            return;
        }
    }
}

static rw_status load_wordpiece(rw_tokenizer *tokenizer, const json_t *root, const json_t *model)
{
    const json_t *limit = json_object_get(model, "max_input_chars_per_word");
    json_int_t max_word_chars = limit ? json_integer_value(limit) : 100;
    if (max_word_chars < 1 || max_word_chars > RWI_MAX_WORD_CHARS)
        return rwi_fail(RW_ERR_OVERFLOW, "max_input_chars_per_word is %lld; the limits are 1 and %d",
                        max_word_chars, RWI_MAX_WORD_CHARS);
    const char *prefix = rwi_json_text_or(model, "continuing_subword_prefix", "##");
    if (strlen(prefix) > RWI_MAX_PREFIX_BYTES)
        return refuse("the continuing_subword_prefix", prefix);

    RWI_TRY(rwi_load_vocab_object(&tokenizer->vocab, json_object_get(model, "vocab"), false));
    const char *unknown = rwi_json_text_or(model, "unk_token", "[UNK]");
    rwi_wordpiece *wordpiece = &tokenizer->wordpiece;
    *wordpiece = (rwi_wordpiece){.vocab = &tokenizer->vocab,
                                 .max_word_chars = (size_t)max_word_chars,
                                 .unknown_id = rwi_vocab_find(&tokenizer->vocab, unknown, strlen(unknown))};
    if (wordpiece->unknown_id == RW_NO_TOKEN)
        return rwi_fail(RW_ERR_FORMAT, "the vocabulary lacks its unk_token \"%.80s\"", unknown);
    memcpy(wordpiece->prefix, prefix, strlen(prefix) + 1);
    RWI_TRY(rwi_load_wordpiece_stages(tokenizer, root));
    normalize_early_if_needed(tokenizer, json_object_get(root, "added_tokens"));
    rwi_wordpiece_init(wordpiece);
    tokenizer->model = &wordpiece->model;
    return RW_OK;
}

/* The normalizer writes a space where the model's tokens have the sign, and decoders tell the two apart. */
static rw_status set_with_signs(rwi_vocab *vocab, json_int_t id, rwi_normalized spelling)
{
    char *signs = rwi_calloc(spelling.bytes + 1, RWI_SPACE_SIGN_BYTES), *end = signs;
    if (!signs)
        return RW_ERR_NOMEM;
    for (const uint8_t *at = spelling.text; at < spelling.text + spelling.bytes; at++)
        end = *at == ' ' ? stpcpy(end, RWI_SPACE_SIGN) : mempcpy(end, at, 1);
    rw_status status = rwi_vocab_set_unlisted(vocab, id, signs, (size_t)(end - signs));
    free(signs);
    return status;
}

/* A token decodes to the text that it matches. */
static rw_status set_added_spelling(rw_tokenizer *tokenizer, json_int_t id, const char *content,
                                    bool normalized)
{
    rwi_normalized spelling;
    rw_status status = rwi_normalize(normalized ? &tokenizer->normalizer : &(rwi_normalizer){0},
                                     (const uint8_t *)content, strlen(content), &spelling);
    if (status == RW_OK && normalized && tokenizer->normalizer.form == RWI_FORM_SPACES)
        status = set_with_signs(&tokenizer->vocab, id, spelling);
    else if (status == RW_OK)
        status = rwi_vocab_set_unlisted(&tokenizer->vocab, id, (const char *)spelling.text, spelling.bytes);
    free(spelling.copy);
    return status;
}

static bool has_same_settings(rwi_added_token a, rwi_added_token b)
{
    return a.special == b.special && a.strip_left == b.strip_left && a.strip_right == b.strip_right &&
           a.single_word == b.single_word && a.normalized == b.normalized;
}

/* As in tokenizers, the id that the file lists counts for nothing: a token has the model's id, or the next.
 */
static rw_status load_added_token(rw_tokenizer *tokenizer, const json_t *entry, const json_t *model_ids,
                                  json_int_t *next_id)
{
    const char *content = rwi_json_text_or(entry, "content", NULL);
    if (!content)
        return rwi_fail(RW_ERR_FORMAT, "an added token has no content");
    size_t bytes = strlen(content);
    rwi_added_token token = {.special = rwi_json_flag_or(entry, "special", false),
                             .strip_left = rwi_json_flag_or(entry, "lstrip", false),
                             .strip_right = rwi_json_flag_or(entry, "rstrip", false),
                             .single_word = rwi_json_flag_or(entry, "single_word", false),
                             .normalized = is_normalized(entry)};
    int32_t earlier = rwi_vocab_find(&tokenizer->added.contents, content, bytes);
    if (earlier != RW_NO_TOKEN && has_same_settings(token, tokenizer->added.tokens[earlier]))
        return RW_OK;
    if (earlier != RW_NO_TOKEN)
        return rwi_fail(RW_ERR_FORMAT,
                        "the added token \"%.80s\" is listed twice, with other settings; delete one",
                        content);
    const json_t *model_id = json_object_get(model_ids, content);
    json_int_t id = model_id ? json_integer_value(model_id) : (*next_id)++;
    if (!model_id && rwi_vocab_token(&tokenizer->vocab, id))
        return rwi_fail(
            RW_ERR_FORMAT,
            "tokenizers would give the added token \"%.80s\" the id %lld, which another token has; "
            "put it in the model's \"vocab\" too, with its own id",
            content, id);
    if (!model_id)
        RWI_TRY(set_added_spelling(tokenizer, id, content, token.normalized));
    token.id = (int32_t)id;
    tokenizer->vocab.tokens[id].special = token.special;
    return rwi_added_insert(&tokenizer->added, &tokenizer->normalizer, content, bytes, token);
}

static rw_status add_to_frame(const rw_tokenizer *tokenizer, rwi_frame *frame, const json_t *id)
{
    if (!json_is_integer(id) || !rwi_vocab_token(&tokenizer->vocab, json_integer_value(id)))
        return rwi_fail(RW_ERR_FORMAT, "the post-processor adds a token that the vocabulary lacks");
    if (frame->count == RWI_MAX_FRAME_IDS)
        return rwi_fail(RW_ERR_OVERFLOW,
                        "the post-processor adds more than the limit of %d tokens on one side",
                        RWI_MAX_FRAME_IDS);
    frame->ids[frame->count++] = (int32_t)json_integer_value(id);
    return RW_OK;
}

static rw_status load_template(rw_tokenizer *tokenizer, const json_t *processor)
{
    const json_t *items = json_object_get(processor, "single");
    rwi_frame *frame = &tokenizer->opening;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const char *name =
            rwi_json_text_or(json_object_get(json_array_get(items, i), "SpecialToken"), "id", NULL);
        if (!name) {
            frame = &tokenizer->closing;
            continue;
        }
        const json_t *token = json_object_get(json_object_get(processor, "special_tokens"), name);
        const json_t *ids = json_object_get(token, "ids");
        for (size_t j = 0; j < json_array_size(ids); j++)
            RWI_TRY(add_to_frame(tokenizer, frame, json_array_get(ids, j)));
    }
    return RW_OK;
}

static rw_status load_post_processor(rw_tokenizer *tokenizer, const json_t *processor)
{
    if (!json_is_object(processor) || has_type(processor, "ByteLevel"))
        return RW_OK;
    if (tokenizer->opening.count + tokenizer->closing.count > 0)
        return refuse("a second post-processor", rwi_json_text_or(processor, "type", "?"));
    if (has_type(processor, "TemplateProcessing"))
        return load_template(tokenizer, processor);
    if (!has_type(processor, "BertProcessing") && !has_type(processor, "RobertaProcessing"))
        return refuse("the post-processor", rwi_json_text_or(processor, "type", "?"));
    RWI_TRY(
        add_to_frame(tokenizer, &tokenizer->opening, json_array_get(json_object_get(processor, "cls"), 1)));
    return add_to_frame(tokenizer, &tokenizer->closing, json_array_get(json_object_get(processor, "sep"), 1));
}

/* Older files do not say. */
static const char *model_type(const json_t *model)
{
    if (json_is_array(json_object_get(model, "vocab")))
        return rwi_json_text_or(model, "type", "Unigram");
    if (json_object_get(model, "merges"))
        return rwi_json_text_or(model, "type", "BPE");
    return rwi_json_text_or(model, "type",
                            json_object_get(model, "max_input_chars_per_word") ? "WordPiece" : "WordLevel");
}

static rw_status load_root(rw_tokenizer *tokenizer, const json_t *root)
{
    const json_t *model = json_object_get(root, "model");
    if (!json_is_object(model))
        return rwi_fail(RW_ERR_FORMAT,
                        "it has no \"model\", so it is not a tokenizer.json; load a vocab.json as a "
                        "GPT2BPETokenizer, with its merges");
    if (strcmp(model_type(model), "BPE") == 0)
        RWI_TRY(load_bpe(tokenizer, root, model));
    else if (strcmp(model_type(model), "WordPiece") == 0)
        RWI_TRY(load_wordpiece(tokenizer, root, model));
    else
        return refuse("the model", model_type(model));

    const json_t *added = json_object_get(root, "added_tokens"), *model_ids = json_object_get(model, "vocab");
    json_int_t next_id = (json_int_t)json_object_size(model_ids);
    for (size_t i = 0; i < json_array_size(added); i++)
        RWI_TRY(load_added_token(tokenizer, json_array_get(added, i), model_ids, &next_id));

    const json_t *processor = json_object_get(root, "post_processor");
    if (!has_type(processor, "Sequence"))
        return load_post_processor(tokenizer, processor);
    const json_t *processors = json_object_get(processor, "processors");
    for (size_t i = 0; i < json_array_size(processors); i++)
        RWI_TRY(load_post_processor(tokenizer, json_array_get(processors, i)));
    return RW_OK;
}

rw_status rwi_load_hugging_face(rw_tokenizer *tokenizer, rwi_source source)
{
    json_t *root;
    RWI_TRY(rwi_load_json_object(source, &root));
    rw_status status = load_root(tokenizer, root);
    json_decref(root);
    return status == RW_OK ? RW_OK : rwi_fail(status, "%s: %s", source.name, rw_last_error());
}
