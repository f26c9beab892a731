/* Creating a tokenizer, and what it knows. It is always built from an image: its options and its files. */
#include "base/memory.h"
#include "text/load.h"
#include "text/refusal.h"
#include "text/utf8.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define EXTRA_ID_BYTES 32

typedef enum family {
    GPT2,
    WORDPIECE,
    HUGGING_FACE,
    SENTENCEPIECE, /* A tokenizer.json too, of that one kind. */
    RANKS,
    NUMBERS
} family;

/* An image holds its type's index, so new types go at the end. */
static const struct type {
    const char *name;
    family family;
    bool megatron, lowercase;
} types[] = {
    {"GPT2BPETokenizer", GPT2, false, false},
    {"BertWordPieceLowerCase", WORDPIECE, true, true},
    {"BertWordPieceCase", WORDPIECE, true, false},
    {"HuggingFaceWordPieceLowerCase", WORDPIECE, false, true},
    {"HuggingFaceWordPieceCase", WORDPIECE, false, false},
    {"HuggingFaceTokenizer", HUGGING_FACE, false, false},
    {"NullTokenizer", NUMBERS, false, false},
    {"TikTokenizer", RANKS, false, false},
    {"SentencePieceTokenizer", SENTENCEPIECE, false, false},
    {"GPTSentencePieceTokenizer", SENTENCEPIECE, false, false},
    {"Llama2Tokenizer", SENTENCEPIECE, false, false},
};

#define IMAGE_MAGIC "rwtoken1"

/* The vocabulary file follows it, and then GPT-2's merge file. Other types keep their settings in that place,
 * as a JSON object, if they have any. */
typedef struct image_header {
    char magic[8];
    uint32_t type;
    int32_t extra_ids, vocab_size;
    uint32_t vocab_bytes, merge_bytes;
} image_header;

static size_t spell_extra_id(int32_t index, char spelling[EXTRA_ID_BYTES])
{
    return (size_t)snprintf(spelling, EXTRA_ID_BYTES, "<extra_id_%d>", index);
}

static rw_status load_vocabulary(rw_tokenizer *tokenizer, const struct type *type, rwi_source vocab,
                                 rwi_source merges, const json_t *settings)
{
    if (type->family == GPT2)
        RWI_TRY(rwi_load_gpt2(tokenizer, vocab, merges));
    else if (type->family == WORDPIECE)
        RWI_TRY(rwi_load_wordpiece(tokenizer, vocab, type->megatron, type->lowercase));
    else if (type->family == RANKS)
        RWI_TRY(rwi_load_ranks(tokenizer, vocab, settings));
    else
        RWI_TRY(rwi_load_hugging_face(tokenizer, vocab));
    if (type->family == SENTENCEPIECE && !rwi_is_sentencepiece(tokenizer))
        return rwi_fail(RW_ERR_FORMAT, "%s is not SentencePiece's BPE; load it as a HuggingFaceTokenizer",
                        vocab.name);
    if (type->megatron) {
        RWI_TRY(rwi_add_special(tokenizer, "[BOS]", RW_NO_TOKEN));
        RWI_TRY(rwi_add_special(tokenizer, "[EOS]", RW_NO_TOKEN));
    }
    int32_t room = RW_TOKENIZER_MAX_VOCAB_SIZE - (int32_t)tokenizer->vocab.size;
    if (tokenizer->extra_id_count < 0 || tokenizer->extra_id_count > room)
        return rwi_fail(RW_ERR_INVALID, "extra ids is %d; give a count from 0 to %d",
                        tokenizer->extra_id_count, room);
    for (int32_t index = 0; index < tokenizer->extra_id_count; index++) {
        char spelling[EXTRA_ID_BYTES];
        spell_extra_id(index, spelling);
        RWI_TRY(rwi_add_special(tokenizer, spelling, RW_NO_TOKEN));
    }
    tokenizer->vocab_size = (int32_t)tokenizer->vocab.size;
    return rwi_assign_roles(tokenizer, type->family != GPT2 && type->family != WORDPIECE, settings);
}

/* Most words are tokens, and the commonest have the lowest ids. They are merged far faster now, one after
 * another, than when a text brings them up and the tables have left the CPU's cache. */
static rw_status prime_cache(const rw_tokenizer *tokenizer)
{
    if (tokenizer->model != &tokenizer->bpe.splitter.model)
        return RW_OK;
    rwi_workspace *workspace;
    RWI_TRY(rwi_workspace_take(tokenizer->workspaces, &workspace));
    rwi_prime_cache(tokenizer->model, workspace, &tokenizer->vocab);
    rwi_workspace_return(tokenizer->workspaces, workspace);
    return RW_OK;
}

static rw_status load_numbers(rw_tokenizer *tokenizer, int32_t vocab_size)
{
    if (vocab_size < 1)
        return rwi_fail(RW_ERR_INVALID, "NullTokenizer needs a vocabulary size of 1 or more, not %d",
                        vocab_size);
    if (tokenizer->extra_id_count != 0)
        return rwi_fail(RW_ERR_INVALID, "NullTokenizer has no extra ids; raise its vocabulary size instead");
    tokenizer->vocab_size = vocab_size;
    tokenizer->role_ids[RW_TOKEN_EOD] = vocab_size - 1;
    return RW_OK;
}

static rw_status load(rw_tokenizer *tokenizer, image_header header, rwi_source vocab, rwi_source merges)
{
    header.vocab_bytes = (uint32_t)vocab.bytes;
    header.merge_bytes = (uint32_t)merges.bytes;
    tokenizer->image_bytes = sizeof header + vocab.bytes + merges.bytes;
    tokenizer->image = rwi_calloc(tokenizer->image_bytes, 1);
    tokenizer->workspaces = rwi_calloc(1, sizeof *tokenizer->workspaces);
    if (!tokenizer->image || !tokenizer->workspaces)
        return RW_ERR_NOMEM;
    memcpy(tokenizer->image, &header, sizeof header);
    memcpy(tokenizer->image + sizeof header, vocab.text, vocab.bytes);
    memcpy(tokenizer->image + sizeof header + vocab.bytes, merges.text, merges.bytes);

    const struct type *type = &types[header.type];
    tokenizer->type = type->name;
    tokenizer->extra_id_count = header.extra_ids;
    for (size_t role = 0; role < RWI_ROLE_COUNT; role++)
        tokenizer->role_ids[role] = RW_NO_TOKEN;
    if (type->family == NUMBERS)
        return load_numbers(tokenizer, header.vocab_size);
    json_t *settings = NULL;
    if (type->family != GPT2 && merges.bytes > 0)
        RWI_TRY(rwi_load_json_object(merges, &settings));
    rw_status status = load_vocabulary(tokenizer, type, vocab, merges, settings);
    json_decref(settings);
    return status == RW_OK ? prime_cache(tokenizer) : status;
}

static rw_status build(image_header header, rwi_source vocab, rwi_source merges, rw_tokenizer **out)
{
    rw_tokenizer *tokenizer = rwi_calloc(1, sizeof *tokenizer);
    rw_status status = tokenizer ? load(tokenizer, header, vocab, merges) : RW_ERR_NOMEM;
    if (status == RW_OK)
        *out = tokenizer;
    else
        rw_tokenizer_destroy(tokenizer);
    return status;
}

static rw_status find_type(const char *name, uint32_t *index)
{
    char known[512] = "";
    for (*index = 0; *index < RWI_COUNT(types); ++*index) {
        if (name && strcmp(name, types[*index].name) == 0)
            return RW_OK;
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", *index ? ", " : "",
                 types[*index].name);
    }
    if (!name)
        return rwi_fail(RW_ERR_INVALID, "no tokenizer type is given; choose one of %s", known);
    if (strstr(name, "MultimodalTokenizer") || strcmp(name, "SFTTokenizer") == 0)
        return rwi_refuse("the tokenizer type \"%s\"", name);
    return rwi_fail(RW_ERR_INVALID, "the tokenizer type \"%s\" is unknown; choose one of %s", name, known);
}

static bool is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

static bool is_utf8(const char *text)
{
    return !text || rwi_utf8_valid_bytes(text, strlen(text)) == strlen(text);
}

/* What the tokenizer needs beside its vocabulary. `source` points into `*content`, which the caller frees. */
static rw_status read_companion(const rw_tokenizer_options *options, family kind, const char *vocab_path,
                                char **content, rwi_source *source)
{
    if (kind == GPT2)
        return rwi_read_source(options->merge_file, content, source);
    if (kind == WORDPIECE)
        return RW_OK;
    if (!is_utf8(options->pattern) || !is_utf8(options->special_tokens))
        return rwi_fail(RW_ERR_INVALID, "the pattern or the special tokens are not UTF-8");
    json_t *settings = kind != RANKS
                           ? json_object()
                           : json_pack("{ss* ss* si si}", "pattern", options->pattern, "special_tokens",
                                       options->special_tokens, "special_token_count",
                                       options->special_token_count, "vocab_size", options->vocab_size);
    rw_status status = settings && kind != RANKS ? rwi_read_role_names(vocab_path, settings) : RW_OK;
    if (status == RW_OK && !(*content = json_dumps(settings, JSON_COMPACT)))
        status = rwi_fail(RW_ERR_NOMEM, "out of memory for a tokenizer's settings");
    if (status == RW_OK)
        *source = (rwi_source){"the tokenizer's settings", *content, strlen(*content)};
    json_decref(settings);
    return status;
}

rw_status rw_tokenizer_create(const rw_tokenizer_options *options, rw_tokenizer **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    rw_tokenizer_options opts = RW_TOKENIZER_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&opts, sizeof opts, options));
    image_header header = {.extra_ids = opts.extra_ids, .vocab_size = opts.vocab_size};
    memcpy(header.magic, IMAGE_MAGIC, sizeof header.magic);
    RWI_TRY(find_type(opts.type, &header.type));
    family kind = types[header.type].family;
    if (kind != RANKS && (opts.pattern || opts.special_tokens))
        return rwi_fail(RW_ERR_INVALID, "only TikTokenizer takes %s; leave that option out for %s",
                        opts.pattern ? "a pattern" : "a list of special tokens", opts.type);
    rwi_source vocab = {"", "", 0}, merges = vocab;
    if (kind == NUMBERS)
        return build(header, vocab, merges, out);
    if (!opts.vocab_file || (kind == GPT2 && !opts.merge_file))
        return rwi_fail(RW_ERR_INVALID, "%s needs a %s file, and none is given", opts.type,
                        opts.vocab_file ? "merge" : "vocabulary");

    char *vocab_content = NULL, *merge_content = NULL;
    char *path = rwi_format("%s%s", opts.vocab_file,
                            (kind == HUGGING_FACE || kind == SENTENCEPIECE) && is_folder(opts.vocab_file)
                                ? "/tokenizer.json"
                                : "");
    rw_status status = path ? rwi_read_source(path, &vocab_content, &vocab) : RW_ERR_NOMEM;
    if (status == RW_OK)
        status = read_companion(&opts, kind, path, &merge_content, &merges);
    if (status == RW_OK)
        status = build(header, vocab, merges, out);
    free(path);
    free(vocab_content);
    free(merge_content);
    return status;
}

rw_status rw_tokenizer_from_image(const void *image, size_t bytes, rw_tokenizer **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(image);
    image_header header = {0};
    memcpy(&header, image, RWI_MIN(bytes, sizeof header));
    if (memcmp(header.magic, IMAGE_MAGIC, sizeof header.magic) != 0 || header.type >= RWI_COUNT(types) ||
        sizeof header + header.vocab_bytes + header.merge_bytes != bytes)
        return rwi_fail(RW_ERR_FORMAT, "these %zu bytes are not a whole tokenizer image of this version",
                        bytes);
    rwi_source vocab = {"the image's vocabulary", (const char *)image + sizeof header, header.vocab_bytes};
    rwi_source merges = {"the image's merges", vocab.text + vocab.bytes, header.merge_bytes};
    return build(header, vocab, merges, out);
}

void rw_tokenizer_destroy(rw_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    if (tokenizer->workspaces)
        rwi_workspace_pool_clear(tokenizer->workspaces);
    free(tokenizer->workspaces);
    for (size_t i = 0; i < tokenizer->stage_count; i++)
        rwi_regex_destroy(tokenizer->stages[i].regex);
    rwi_added_clear(&tokenizer->added);
    rwi_bpe_clear(&tokenizer->bpe);
    rwi_vocab_clear(&tokenizer->vocab);
    free(tokenizer->image);
    free(tokenizer);
}

const void *rw_tokenizer_image(const rw_tokenizer *tokenizer, size_t *bytes)
{
    *bytes = tokenizer->image_bytes;
    return tokenizer->image;
}

const char *rw_tokenizer_type(const rw_tokenizer *tokenizer)
{
    return tokenizer->type;
}

int32_t rw_tokenizer_vocab_size(const rw_tokenizer *tokenizer)
{
    return tokenizer->vocab_size;
}

rw_status rw_padded_vocab_size(int64_t vocab_size, int64_t divisible_by, int tensor_parallel_size,
                               int64_t *out)
{
    RWI_REQUIRE(out);
    if (vocab_size < 1 || divisible_by < 1 || tensor_parallel_size < 1)
        return rwi_fail(RW_ERR_INVALID,
                        "cannot pad a vocabulary of %" PRId64 " to a multiple of %" PRId64
                        " times %d; all must be 1 or more",
                        vocab_size, divisible_by, tensor_parallel_size);
    int64_t multiple;
    if (!rwi_mul_fits(divisible_by, tensor_parallel_size, &multiple) ||
        !rwi_mul_fits((vocab_size - 1) / multiple + 1, multiple, out))
        return rwi_fail(RW_ERR_OVERFLOW, "the padded size of a vocabulary of %" PRId64 " overflows",
                        vocab_size);
    return RW_OK;
}

int32_t rw_tokenizer_special_id(const rw_tokenizer *tokenizer, rw_special_token role)
{
    return (unsigned)role < RWI_ROLE_COUNT ? tokenizer->role_ids[role] : RW_NO_TOKEN;
}

int32_t rw_tokenizer_extra_id(const rw_tokenizer *tokenizer, int32_t index)
{
    char spelling[EXTRA_ID_BYTES];
    if (index < 0 || index >= tokenizer->extra_id_count)
        return RW_NO_TOKEN;
    return rw_tokenizer_find(tokenizer, spelling, spell_extra_id(index, spelling));
}

int32_t rw_tokenizer_find(const rw_tokenizer *tokenizer, const char *token, size_t bytes)
{
    int32_t id = rwi_added_find(&tokenizer->added, token, bytes);
    return id != RW_NO_TOKEN ? id : rwi_vocab_find(&tokenizer->vocab, token, bytes);
}

const char *rw_tokenizer_token(const rw_tokenizer *tokenizer, int32_t id, size_t *bytes)
{
    const rwi_token *token = rwi_vocab_token(&tokenizer->vocab, id);
    *bytes = token ? token->bytes : 0;
    return token ? tokenizer->vocab.spellings + token->offset : NULL;
}
