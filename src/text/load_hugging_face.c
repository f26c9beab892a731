/* tokenizer.json. A setting that would change a text's ids is either followed or refused. Truncation and
 * padding shape a model's batches, and are passed over. */
#include "text/load.h"

#include "base/memory.h"

#include <string.h>

static const char *string_or(const json_t *object, const char *key, const char *fallback)
{
    const char *value = json_string_value(json_object_get(object, key));
    return value ? value : fallback;
}

static bool flag_or(const json_t *object, const char *key, bool fallback)
{
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

static bool has_type(const json_t *stage, const char *type)
{
    return strcmp(string_or(stage, "type", ""), type) == 0;
}

static rw_status refuse(const char *what, const char *name)
{
    return rwi_fail(
        RW_ERR_UNSUPPORTED,
        "%s \"%.80s\" is not supported; rankwise reads GPT-2's byte-level BPE and BERT's WordPiece", what,
        name);
}

/* The stage under `key`, looking through a Sequence of one. NULL if there is none. */
static json_t *find_stage(const json_t *root, const char *key, const char *list_key)
{
    json_t *stage = json_object_get(root, key);
    while (has_type(stage, "Sequence") && json_array_size(json_object_get(stage, list_key)) <= 1)
        stage = json_array_get(json_object_get(stage, list_key), 0);
    return json_is_object(stage) ? stage : NULL;
}

static rw_status refuse_stage(const char *what, const json_t *stage, const char *list_key)
{
    const json_t *first = json_array_get(json_object_get(stage, list_key), 0);
    if (!first)
        return refuse(what, string_or(stage, "type", "none"));
    char name[80];
    snprintf(name, sizeof name, "Sequence of %.20s, %.20s", string_or(first, "type", "?"),
             string_or(json_array_get(json_object_get(stage, list_key), 1), "type", "?"));
    return refuse(what, name);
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
            RWI_TRY(rwi_load_merge_line(tokenizer, json_string_value(merge), json_string_length(merge)));
        else if (json_is_string(left) && json_is_string(right) && json_array_size(merge) == 2)
            RWI_TRY(rwi_load_merge(tokenizer, json_string_value(left), json_string_length(left),
                                   json_string_value(right), json_string_length(right)));
        else
            return rwi_fail(RW_ERR_FORMAT, "merge %zu is not two tokens", i);
    }
    return RW_OK;
}

static rw_status load_bpe(rw_tokenizer *tokenizer, const json_t *model, const json_t *normalizer,
                          const json_t *splitter)
{
    if (flag_or(model, "byte_fallback", false))
        return refuse("SentencePiece's BPE setting", "byte_fallback");
    if (!has_type(splitter, "ByteLevel"))
        return refuse_stage("BPE with the pre-tokenizer", splitter, "pretokenizers");
    if (normalizer)
        return refuse_stage("BPE with the normalizer", normalizer, "normalizers");
    if (!flag_or(splitter, "use_regex", true))
        return refuse("ByteLevel without", "use_regex");
    if (flag_or(model, "ignore_merges", false))
        return refuse("the BPE setting", "ignore_merges");
    if (json_number_value(json_object_get(model, "dropout")) != 0)
        return refuse("the BPE setting", "dropout");
    if (*string_or(model, "continuing_subword_prefix", ""))
        return refuse("the BPE setting", "continuing_subword_prefix");
    if (*string_or(model, "end_of_word_suffix", ""))
        return refuse("the BPE setting", "end_of_word_suffix");

    tokenizer->model = &tokenizer->bpe.model;
    tokenizer->add_prefix_space = flag_or(splitter, "add_prefix_space", true);
    RWI_TRY(rwi_load_vocab_object(&tokenizer->vocab, json_object_get(model, "vocab"), true));
    return load_merges(tokenizer, json_object_get(model, "merges"));
}

static rw_status load_wordpiece(rw_tokenizer *tokenizer, const json_t *model, const json_t *normalizer,
                                const json_t *splitter)
{
    if (!has_type(splitter, "BertPreTokenizer"))
        return refuse_stage("WordPiece with the pre-tokenizer", splitter, "pretokenizers");
    if (normalizer && !has_type(normalizer, "BertNormalizer"))
        return refuse_stage("WordPiece with the normalizer", normalizer, "normalizers");
    const json_t *limit = json_object_get(model, "max_input_chars_per_word");
    json_int_t max_word_chars = limit ? json_integer_value(limit) : 100;
    if (max_word_chars < 1 || max_word_chars > RWI_MAX_WORD_CHARS)
        return rwi_fail(RW_ERR_OVERFLOW, "max_input_chars_per_word is %lld; the limits are 1 and %d",
                        max_word_chars, RWI_MAX_WORD_CHARS);
    const char *prefix = string_or(model, "continuing_subword_prefix", "##");
    if (strlen(prefix) > RWI_MAX_PREFIX_BYTES)
        return refuse("the continuing_subword_prefix", prefix);

    RWI_TRY(rwi_load_vocab_object(&tokenizer->vocab, json_object_get(model, "vocab"), false));
    const char *unknown = string_or(model, "unk_token", "[UNK]");
    rwi_wordpiece *wordpiece = &tokenizer->wordpiece;
    *wordpiece = (rwi_wordpiece){.vocab = &tokenizer->vocab,
                                 .max_word_chars = (size_t)max_word_chars,
                                 .unknown_id = rwi_vocab_find(&tokenizer->vocab, unknown, strlen(unknown))};
    if (wordpiece->unknown_id == RW_NO_TOKEN)
        return rwi_fail(RW_ERR_FORMAT, "the vocabulary lacks its unk_token \"%.80s\"", unknown);
    memcpy(wordpiece->prefix, prefix, strlen(prefix) + 1);
    if (normalizer) {
        wordpiece->rules.drop_controls = flag_or(normalizer, "clean_text", true);
        wordpiece->rules.isolate_ideographs = flag_or(normalizer, "handle_chinese_chars", true);
        wordpiece->rules.lowercase = flag_or(normalizer, "lowercase", true);
        wordpiece->rules.strip_accents = flag_or(normalizer, "strip_accents", wordpiece->rules.lowercase);
    }
    rwi_wordpiece_init(wordpiece);
    tokenizer->model = &wordpiece->model;
    return RW_OK;
}

static rw_status load_added_token(rw_tokenizer *tokenizer, const json_t *entry, bool has_normalizer)
{
    const char *content = string_or(entry, "content", NULL);
    const json_t *given_id = json_object_get(entry, "id");
    if (!content || !json_is_integer(given_id))
        return rwi_fail(RW_ERR_FORMAT, "an added token has no content or no id");
    bool special = flag_or(entry, "special", false);
    if (flag_or(entry, "single_word", false))
        return refuse("single_word on the added token", content);
    if (has_normalizer && !special && flag_or(entry, "normalized", true))
        return rwi_fail(
            RW_ERR_UNSUPPORTED,
            "the added token \"%.80s\" is matched after normalisation, which is not supported; set its "
            "\"normalized\" to false to match it as written",
            content);

    json_int_t id = json_integer_value(given_id);
    if (!rwi_vocab_token(&tokenizer->vocab, id))
        RWI_TRY(rwi_vocab_set_unlisted(&tokenizer->vocab, id, content, strlen(content)));
    tokenizer->vocab.tokens[id].special = special;
    rwi_added_token token = {(int32_t)id, special, flag_or(entry, "lstrip", false),
                             flag_or(entry, "rstrip", false)};
    return rwi_added_insert(&tokenizer->added, content, strlen(content), token);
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
        const char *name = string_or(json_object_get(json_array_get(items, i), "SpecialToken"), "id", NULL);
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
        return refuse("a second post-processor", string_or(processor, "type", "?"));
    if (has_type(processor, "TemplateProcessing"))
        return load_template(tokenizer, processor);
    if (!has_type(processor, "BertProcessing") && !has_type(processor, "RobertaProcessing"))
        return refuse("the post-processor", string_or(processor, "type", "?"));
    RWI_TRY(
        add_to_frame(tokenizer, &tokenizer->opening, json_array_get(json_object_get(processor, "cls"), 1)));
    return add_to_frame(tokenizer, &tokenizer->closing, json_array_get(json_object_get(processor, "sep"), 1));
}

/* Older files do not say. */
static const char *model_type(const json_t *model)
{
    if (json_is_array(json_object_get(model, "vocab")))
        return string_or(model, "type", "Unigram");
    if (json_object_get(model, "merges"))
        return string_or(model, "type", "BPE");
    return string_or(model, "type",
                     json_object_get(model, "max_input_chars_per_word") ? "WordPiece" : "WordLevel");
}

static rw_status load_root(rw_tokenizer *tokenizer, const json_t *root)
{
    const json_t *model = json_object_get(root, "model");
    if (!json_is_object(model))
        return rwi_fail(RW_ERR_FORMAT,
                        "it has no \"model\", so it is not a tokenizer.json; load a vocab.json as a "
                        "GPT2BPETokenizer, with its merges");
    const json_t *normalizer = find_stage(root, "normalizer", "normalizers");
    const json_t *splitter = find_stage(root, "pre_tokenizer", "pretokenizers");
    if (strcmp(model_type(model), "BPE") == 0)
        RWI_TRY(load_bpe(tokenizer, model, normalizer, splitter));
    else if (strcmp(model_type(model), "WordPiece") == 0)
        RWI_TRY(load_wordpiece(tokenizer, model, normalizer, splitter));
    else
        return refuse("the model", model_type(model));

    const json_t *added = json_object_get(root, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++)
        RWI_TRY(load_added_token(tokenizer, json_array_get(added, i), normalizer != NULL));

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
