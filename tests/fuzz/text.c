/* Vocabularies, text and token files. */
#include "fuzz.h"

#include "text/regex.h"
#include "text/utf8.h"
#include "tokens/json_line.h"

#include <jansson.h>
#include <stdio.h>
#include <unistd.h>

/* Returns the decoded text, for rw_free(), or NULL if the text was refused. */
static char *encode_and_decode(const rw_tokenizer *tokenizer, fuzz_text text, unsigned flags, size_t *bytes)
{
    size_t capacity = rw_tokenizer_capacity(tokenizer, text.bytes), count;
    int32_t *ids = fuzz_allocate(capacity * sizeof *ids);
    /* Without the NUL, so that reading past the end is seen. */
    const char *exact = memcpy(fuzz_allocate(text.bytes), text.data, text.bytes);
    if (!fuzz_accepts(rw_tokenizer_encode(tokenizer, exact, text.bytes, flags, ids, capacity, &count)))
        return NULL;
    for (size_t i = 0; i < count; i++)
        fuzz_expect(ids[i] >= 0 && ids[i] < rw_tokenizer_vocab_size(tokenizer));
    char *decoded;
    fuzz_expect(rw_tokenizer_decode(tokenizer, ids, count, 0, &decoded, bytes) == RW_OK);
    return decoded;
}

static bool use_tokenizer(rw_status status, rw_tokenizer **tokenizer, fuzz_text text)
{
    if (!fuzz_accepts(status))
        return false;
    rw_free(encode_and_decode(*tokenizer, text, 0, NULL));
    rw_free(encode_and_decode(*tokenizer, text, RW_ENCODE_ALLOW_SPECIAL | RW_ENCODE_ADD_SPECIAL, NULL));
    rw_tokenizer_destroy(*tokenizer);
    return true;
}

static rw_status load(const char *type, fuzz_text vocab, fuzz_text merges, rw_tokenizer **out)
{
    rw_tokenizer_options options = RW_TOKENIZER_OPTIONS_INIT;
    options.type = type;
    options.vocab_file = fuzz_write("vocab", vocab);
    options.merge_file = fuzz_write("merges", merges);
    options.extra_ids = strcmp(type, "NullTokenizer") != 0;
    options.vocab_size = 70000;
    return rw_tokenizer_create(&options, out);
}

/* A text, a vocabulary, and any merges. */
static bool load_and_use(const char *type, fuzz_text input)
{
    fuzz_text text = fuzz_part(&input), vocab = fuzz_part(&input);
    rw_tokenizer *tokenizer;
    return use_tokenizer(load(type, vocab, input, &tokenizer), &tokenizer, text);
}

FUZZ_TARGET(vocab_json)
{
    return load_and_use("GPT2BPETokenizer", input);
}

FUZZ_TARGET(vocab_txt)
{
    return load_and_use(input.bytes % 2 ? "BertWordPieceLowerCase" : "HuggingFaceWordPieceCase", input);
}

FUZZ_TARGET(tokenizer_json)
{
    return load_and_use("HuggingFaceTokenizer", input);
}

/* A text, a pattern, and a file of ranks in any format. */
FUZZ_TARGET(ranks)
{
    fuzz_text text = fuzz_part(&input), pattern = fuzz_part(&input);
    rw_tokenizer_options options = RW_TOKENIZER_OPTIONS_INIT;
    options.type = "TikTokenizer";
    options.pattern = pattern.bytes > 0 ? pattern.data : NULL;
    options.vocab_file = fuzz_write("vocab", input);
    options.special_token_count = 20;
    options.vocab_size = 280;
    rw_tokenizer *tokenizer;
    return use_tokenizer(rw_tokenizer_create(&options, &tokenizer), &tokenizer, text);
}

/* A regular expression, in each dialect. Matching is PCRE2's to get right. */
FUZZ_TARGET(pattern)
{
    bool accepted = false;
    for (rwi_dialect dialect = RWI_DIALECT_TOKENIZERS; dialect <= RWI_DIALECT_TIKTOKEN; dialect++) {
        rwi_regex *regex = NULL;
        accepted |= fuzz_accepts(rwi_regex_create(input.data, dialect, &regex));
        rwi_regex_destroy(regex);
    }
    return accepted;
}

/* A text, and an image. */
FUZZ_TARGET(tokenizer_image)
{
    fuzz_text text = fuzz_part(&input);
    rw_tokenizer *tokenizer;
    return use_tokenizer(rw_tokenizer_from_image(input.data, input.bytes, &tokenizer), &tokenizer, text);
}

static fuzz_text literal(const char *text)
{
    return (fuzz_text){(char *)text, strlen(text)};
}

/* Every byte, in GPT-2's spelling, and a few merges. */
static fuzz_text byte_vocabulary(void)
{
    char *vocab = fuzz_allocate(8192), *end = stpcpy(vocab, "{\"aa\": 256, \"Ġa\": 257, \"aaaa\": 258");
    for (int byte = 0, shifted = 256; byte < 256; byte++) {
        bool is_plain = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
        end += sprintf(end, ", \"\\u%04x\": %d", is_plain ? byte : shifted++, byte);
    }
    stpcpy(end, "}");
    return literal(vocab);
}

static const char *const types[] = {"GPT2BPETokenizer", "BertWordPieceLowerCase",
                                    "HuggingFaceWordPieceLowerCase", "NullTokenizer"};

static const rw_tokenizer *fixed_tokenizer(size_t type)
{
    static rw_tokenizer *made[RWI_COUNT(types)];
    if (!made[type])
        fuzz_expect(load(types[type], type ? literal("[UNK]\n[CLS]\n[SEP]\na\n##a\n!\n") : byte_vocabulary(),
                         literal("a a\nĠ a\naa aa\n"), &made[type]) == RW_OK);
    return made[type];
}

/* Any bytes, through each kind of tokenizer. BPE must give them back, with every kernel. */
FUZZ_TARGET(encode)
{
    for (int portable = 0; portable < 2; portable++) {
        size_t bytes;
        fuzz_expect(rw_kernel_select(portable ? "portable" : NULL) == RW_OK);
        char *decoded = encode_and_decode(fixed_tokenizer(0), input, RW_ENCODE_ALLOW_SPECIAL, &bytes);
        fuzz_expect(decoded && bytes == input.bytes && memcmp(decoded, input.data, bytes) == 0);
        rw_free(decoded);
    }
    for (size_t type = 1; type < RWI_COUNT(types); type++)
        rw_free(encode_and_decode(fixed_tokenizer(type), input, RW_ENCODE_ALLOW_SPECIAL, NULL));
    return true;
}

/* Whatever Jansson reads from a line, we must read too. */
FUZZ_TARGET(json_line)
{
    size_t bytes = strcspn(input.data, "\n");
    if (rwi_utf8_valid_bytes(input.data, bytes) < bytes)
        return false;
    json_t *line = json_loadb(input.data, bytes, JSON_ALLOW_NUL, NULL),
           *expected = json_object_get(line, "text");
    char *ours = memcpy(fuzz_allocate(bytes + 1), input.data, bytes);
    rwi_texts texts = {0};
    ours[bytes] = '\n';
    bool accepted = fuzz_accepts(rwi_json_line_texts(ours, bytes, "text", &texts));
    if (json_is_string(expected) && bytes < 400) /* A longer line may be nested past our limit. */
        fuzz_expect(accepted && texts.count == 1 && texts.items->bytes == json_string_length(expected) &&
                    memcmp(texts.items->data, json_string_value(expected), texts.items->bytes) == 0);
    free(texts.items);
    json_decref(line);
    return accepted;
}

static void read_second_half(const rw_tokens *tokens)
{
    rw_token_dataset_options options = {sizeof options, 2, {1, 1}, RW_SPLIT_VALIDATION};
    rw_token_dataset *dataset;
    if (!fuzz_accepts(rw_token_dataset_create(&tokens, 1, &options, &dataset)))
        return;
    for (uint64_t i = 0; i < rw_token_dataset_size(dataset); i++) {
        int64_t positions[2];
        float mask[2];
        int32_t starts[3];
        rw_sample_place place;
        fuzz_expect(rw_token_dataset_locate(dataset, i, &place) == RW_OK &&
                    place.first_document + place.document_count <= rw_tokens_document_count(tokens));
        fuzz_accepts(rw_token_dataset_boundaries(dataset, i, RW_EOD_FROM_INDEX, positions, mask, starts));
    }
    rw_token_dataset_destroy(dataset);
}

static bool read_tokens(const char *path)
{
    rw_tokens *tokens;
    if (!fuzz_accepts(rw_tokens_open(path, &tokens)))
        return false;
    uint64_t total = rw_tokens_count(tokens), first, count;
    int64_t *ids = fuzz_allocate(total * sizeof *ids), largest;
    fuzz_accepts(rw_tokens_max_id(tokens, &largest));
    for (uint64_t i = 0; i < rw_tokens_document_count(tokens); i++) {
        if (fuzz_accepts(rw_tokens_document(tokens, i, &first, &count))) {
            fuzz_expect(first <= total && count <= total - first);
            fuzz_accepts(rw_tokens_read(tokens, first, count, RW_INT64, ids));
        }
    }
    if (rw_tokens_sample_count(tokens, 2) > 0)
        fuzz_accepts(rw_tokens_sample(tokens, 2, rw_tokens_sample_count(tokens, 2) - 1, RW_INT32, ids));
    rw_tokens_fingerprint(tokens);
    read_second_half(tokens);
    rw_tokens_close(tokens);
    return true;
}

/* A corpus of any kind, plain or compressed. Its length picks the options. */
FUZZ_TARGET(corpus)
{
    rw_tokenize_options options = RW_TOKENIZE_OPTIONS_INIT;
    options.threads = 1;
    options.max_line_bytes = 300;
    options.input_format = input.bytes % 4 == 3 ? RW_CORPUS_WHOLE : RW_CORPUS_AUTO;
    options.skip_bad_lines = input.bytes % 4 == 2;
    const char *path = fuzz_write("input", input), *prefix = fuzz_path("made");
    if (!fuzz_accepts(rw_tokenize(fixed_tokenizer(0), &path, 1, prefix, &options, NULL)))
        return false;
    fuzz_expect(read_tokens(prefix));
    return true;
}

/* An .idx, which may be empty for none, and a .bin. */
FUZZ_TARGET(token_file)
{
    fuzz_text index = fuzz_part(&input);
    const char *index_path = fuzz_write("tokens.idx", index);
    if (index.bytes == 0)
        unlink(index_path);
    return read_tokens(fuzz_write("tokens.bin", input));
}
