/* The stages of a tokenizer.json around its model: the normalizer, the pre-tokenizer and the decoder. */
#include "text/load.h"

#include "base/memory.h"
#include "text/patterns.h"
#include "text/refusal.h"

#include <string.h>

/* The stages of one kind, with every Sequence opened. A reader takes those that it follows from the front. */
typedef struct stages {
    const char *kind;
    const json_t *items[RWI_MAX_STAGES + 1]; /* The last is NULL. */
    size_t count, taken;
} stages;

static const char *type_of(const json_t *stage)
{
    return rwi_json_text_or(stage, "type", "none");
}

static bool text_is(const json_t *object, const char *key, const char *value)
{
    return strcmp(rwi_json_text_or(object, key, ""), value) == 0;
}

static rw_status collect(stages *list, const json_t *stage, const char *list_key)
{
    if (text_is(stage, "type", "Sequence")) {
        const json_t *items = json_object_get(stage, list_key);
        for (size_t i = 0; i < json_array_size(items); i++)
            RWI_TRY(collect(list, json_array_get(items, i), list_key));
    } else if (stage && !json_is_null(stage)) {
        if (list->count == RWI_MAX_STAGES)
            return rwi_refuse("a %s of more than %d stages", list->kind, RWI_MAX_STAGES);
        list->items[list->count++] = stage;
    }
    return RW_OK;
}

static const json_t *front(const stages *list)
{
    return list->items[list->taken];
}

/* Takes the front stage if it has this type and `fits`. Otherwise NULL. */
static const json_t *take_if(stages *list, const char *type, bool fits)
{
    return fits && text_is(front(list), "type", type) ? list->items[list->taken++] : NULL;
}

static const json_t *take(stages *list, const char *type)
{
    return take_if(list, type, true);
}

static bool pattern_is(const json_t *stage, const char *text)
{
    return text_is(json_object_get(stage, "pattern"), "String", text);
}

static bool take_replace(stages *list, const char *from, const char *to)
{
    return take_if(list, "Replace", pattern_is(front(list), from) && text_is(front(list), "content", to));
}

static const json_t *take_metaspace(stages *list)
{
    return take_if(list, "Metaspace", text_is(front(list), "replacement", RWI_SPACE_SIGN));
}

static rw_status refuse_front(const stages *list, const char *model)
{
    char shown[160] = "none";
    if (front(list)) {
        size_t bytes = json_dumpb(front(list), shown, sizeof shown - 1, JSON_COMPACT | JSON_ENCODE_ANY);
        shown[bytes < sizeof shown ? bytes : 0] = '\0';
    }
    return rwi_refuse("%s with the %s \"%.40s\"%s%s", model, list->kind, type_of(front(list)),
                      front(list) && *shown ? " set as " : "", front(list) ? shown : "");
}

static rw_status require_none_left(const stages *list, const char *model)
{
    return front(list) ? refuse_front(list, model) : RW_OK;
}

typedef struct pipeline {
    stages normalizers, splitters, decoders;
} pipeline;

static rw_status open_pipeline(const json_t *root, pipeline *out)
{
    *out = (pipeline){{.kind = "normalizer"}, {.kind = "pre-tokenizer"}, {.kind = "decoder"}};
    RWI_TRY(collect(&out->normalizers, json_object_get(root, "normalizer"), "normalizers"));
    RWI_TRY(collect(&out->splitters, json_object_get(root, "pre_tokenizer"), "pretokenizers"));
    return collect(&out->decoders, json_object_get(root, "decoder"), "decoders");
}

static rw_status close_pipeline(const pipeline *all, const char *model)
{
    RWI_TRY(require_none_left(&all->splitters, model));
    RWI_TRY(require_none_left(&all->normalizers, model));
    return require_none_left(&all->decoders, model);
}

/* The regular expression of a Split or Digits stage at the front, which is taken. Otherwise NULL. */
static const char *take_split(stages *list, bool *drops_gaps)
{
    const json_t *stage = front(list);
    *drops_gaps = false;
    if (take(list, "Digits"))
        return rwi_json_flag_or(stage, "individual_digits", false) ? "\\p{N}" : "\\p{N}+";
    const char *regex = rwi_json_text_or(json_object_get(stage, "pattern"), "Regex", NULL);
    *drops_gaps = text_is(stage, "behavior", "Removed") && rwi_json_flag_or(stage, "invert", false);
    return take_if(list, "Split", regex && (*drops_gaps || text_is(stage, "behavior", "Isolated"))) ? regex
                                                                                                    : NULL;
}

/* The longest ending of the stages that is known by hand goes to the splitter, and the rest to PCRE2. */
static rw_status set_splits(rw_tokenizer *tokenizer, const char *const *regexes, const bool *drops_gaps,
                            size_t count)
{
    const rwi_pattern *pattern = NULL;
    for (size_t i = 0; i < count && !pattern; i++) {
        /* No pattern that is known on its own leaves gaps. */
        bool may_be_known = i + 1 == count || !memchr(drops_gaps + i, true, count - i);
        pattern = may_be_known ? rwi_pattern_of_stages(regexes + i, count - i) : NULL;
        if (!pattern)
            RWI_TRY(rwi_add_regex_stage(tokenizer, regexes[i], RWI_DIALECT_TOKENIZERS, drops_gaps[i]));
    }
    rwi_set_pattern(tokenizer, pattern);
    return RW_OK;
}

rw_status rwi_load_byte_level_stages(rw_tokenizer *tokenizer, const json_t *root)
{
    pipeline all;
    RWI_TRY(open_pipeline(root, &all));
    if (take(&all.normalizers, "NFC"))
        tokenizer->normalizer.form = RWI_FORM_NFC;
    take(&all.decoders, "ByteLevel");

    const char *regexes[RWI_MAX_STAGES + 1];
    bool drops_gaps[RWI_MAX_STAGES + 1];
    size_t count = 0;
    while ((regexes[count] = take_split(&all.splitters, &drops_gaps[count])))
        count++;
    const json_t *bytes = take(&all.splitters, "ByteLevel");
    if (!bytes)
        return refuse_front(&all.splitters, "BPE");
    if (rwi_json_flag_or(bytes, "add_prefix_space", true)) {
        if (count > 0)
            return rwi_refuse("ByteLevel's %s after another pre-tokenizer", "add_prefix_space");
        tokenizer->prefix_space = RWI_PREFIX_EACH_SEGMENT;
    }
    if (rwi_json_flag_or(bytes, "use_regex", true)) {
        drops_gaps[count] = false;
        regexes[count++] = rwi_gpt2_regex;
    }
    RWI_TRY(close_pipeline(&all, "byte-level BPE"));
    return set_splits(tokenizer, regexes, drops_gaps, count);
}

/* Older files have add_prefix_space in place of the scheme. */
static rw_status read_prefix_scheme(const json_t *metaspace, rwi_prefix_space *out)
{
    const char *scheme = rwi_json_text_or(metaspace, "prepend_scheme", "always");
    if (strcmp(scheme, "never") == 0 || !rwi_json_flag_or(metaspace, "add_prefix_space", true))
        *out = RWI_PREFIX_NEVER;
    else if (strcmp(scheme, "first") == 0)
        *out = RWI_PREFIX_FIRST_SEGMENT;
    else if (strcmp(scheme, "always") == 0)
        *out = RWI_PREFIX_EACH_SEGMENT;
    else
        return rwi_refuse("the prepend_scheme \"%.40s\"", scheme);
    return RW_OK;
}

static rw_status read_sentencepiece_decoder(rw_tokenizer *tokenizer, stages *list)
{
    rwi_decoder *decoder = &tokenizer->decoder;
    if (list->count == 0) {
        bool has_prefix = tokenizer->normalizer.prepends_space || tokenizer->prefix_space != RWI_PREFIX_NEVER;
        *decoder = (rwi_decoder){.reads_signs = true, .reads_bytes = true, .strips_first_space = has_prefix};
        return RW_OK;
    }
    const json_t *metaspace = take_metaspace(list);
    rwi_prefix_space scheme = RWI_PREFIX_NEVER;
    if (metaspace)
        RWI_TRY(read_prefix_scheme(metaspace, &scheme));
    decoder->drops_first_signs = scheme != RWI_PREFIX_NEVER;
    decoder->reads_signs = metaspace || take_replace(list, RWI_SPACE_SIGN, " ");
    decoder->reads_bytes = take(list, "ByteFallback");
    if (take(list, "Fuse")) {
        const json_t *strip = front(list);
        decoder->strips_first_space = take_if(list, "Strip",
                                              text_is(strip, "content", " ") &&
                                                  json_integer_value(json_object_get(strip, "start")) == 1 &&
                                                  json_integer_value(json_object_get(strip, "stop")) == 0);
    }
    return RW_OK;
}

rw_status rwi_load_sentencepiece_stages(rw_tokenizer *tokenizer, const json_t *root)
{
    pipeline all;
    RWI_TRY(open_pipeline(root, &all));
    stages *normalizers = &all.normalizers, *splitters = &all.splitters;
    bool prepends = take_if(normalizers, "Prepend", text_is(front(normalizers), "prepend", RWI_SPACE_SIGN));
    bool replaces = take_replace(normalizers, " ", RWI_SPACE_SIGN);
    if (replaces) {
        tokenizer->normalizer = (rwi_normalizer){RWI_FORM_SPACES, .prepends_space = prepends};
        /* Gemma goes on to split at spaces, of which none is left. */
        take_if(splitters, "Split",
                pattern_is(front(splitters), " ") && !rwi_json_flag_or(front(splitters), "invert", false));
    } else if (prepends) {
        return rwi_refuse("the normalizer \"Prepend\" without a \"%s\" of spaces after it", "Replace");
    }
    const json_t *metaspace = take_metaspace(splitters);
    if (metaspace) {
        RWI_TRY(read_prefix_scheme(metaspace, &tokenizer->prefix_space));
        tokenizer->sentencepiece.splits_at_spaces = rwi_json_flag_or(metaspace, "split", true);
    } else if (!replaces) {
        return refuse_front(splitters, "byte_fallback");
    }
    RWI_TRY(read_sentencepiece_decoder(tokenizer, &all.decoders));
    return close_pipeline(&all, "SentencePiece's BPE");
}

rw_status rwi_load_wordpiece_stages(rw_tokenizer *tokenizer, const json_t *root)
{
    pipeline all;
    RWI_TRY(open_pipeline(root, &all));
    if (!take(&all.splitters, "BertPreTokenizer"))
        return refuse_front(&all.splitters, "WordPiece");
    const json_t *normalizer = take(&all.normalizers, "BertNormalizer");
    if (normalizer) {
        rwi_bert_rules *rules = &tokenizer->wordpiece.rules;
        rules->drop_controls = rwi_json_flag_or(normalizer, "clean_text", true);
        rules->isolate_ideographs = rwi_json_flag_or(normalizer, "handle_chinese_chars", true);
        rules->lowercase = rwi_json_flag_or(normalizer, "lowercase", true);
        rules->strip_accents = rwi_json_flag_or(normalizer, "strip_accents", rules->lowercase);
    }
    const json_t *decoder = take(&all.decoders, "WordPiece");
    if (decoder && !text_is(decoder, "prefix", tokenizer->wordpiece.prefix))
        return rwi_refuse("a WordPiece decoder whose prefix is not the model's \"%s\"",
                          tokenizer->wordpiece.prefix);
    tokenizer->decoder = (rwi_decoder){.joins_words = true,
                                       .cleans_up = decoder && rwi_json_flag_or(decoder, "cleanup", true)};
    return close_pipeline(&all, "WordPiece");
}

bool rwi_has_byte_level_stage(const json_t *root)
{
    stages list = {.kind = "pre-tokenizer"};
    bool found = false;
    if (collect(&list, json_object_get(root, "pre_tokenizer"), "pretokenizers") == RW_OK) {
        for (size_t i = 0; i < list.count; i++)
            found |= text_is(list.items[i], "type", "ByteLevel");
    }
    return found;
}
