/* The encoder's fast paths beside its plain ones, in buffers with no room to spare. */
#include "testing.h"

#include "base/memory.h"
#include "text/encode.h"
#include "text/tokenizer.h"

#include <stdio.h>

static const char *const kernels[] = {"portable", "avx2", "avx512", "neon"};

/* Writes a byte as GPT-2's files show it, and returns the end. */
static char *show_byte(char *out, int byte)
{
    int code = byte <= 32 ? 256 + byte : byte == 173 ? 323 : byte >= 127 && byte <= 160 ? 162 + byte : byte;
    if (code >= 0x80)
        *out++ = (char)(0xC0 | code >> 6);
    *out++ = (char)(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
    return out;
}

static void put_token(FILE *vocab, int id, const char *spelling)
{
    fputs(id ? ",\"" : "{\"", vocab);
    for (; *spelling; spelling++)
        fprintf(vocab, "%s%c", *spelling == '"' || *spelling == '\\' ? "\\" : "", *spelling);
    fprintf(vocab, "\":%d", id);
}

/* Any two bytes merge, so that a misplaced boundary changes the ids. */
static rw_tokenizer *load_bpe(void)
{
    rw_tokenizer_options options = RW_TOKENIZER_OPTIONS_INIT;
    options.type = "GPT2BPETokenizer";
    options.vocab_file = testing_path("vocab.json");
    options.merge_file = testing_path("merges.txt");
    FILE *vocab = fopen(options.vocab_file, "w"), *merges = fopen(options.merge_file, "w");
    assert_true(vocab && merges);
    for (int id = 0; id < 256 + 65536; id++) {
        int pair = (int)((unsigned)id * 40503u % 65536);
        char spelling[5] = "", *second = show_byte(spelling, id < 256 ? id : pair >> 8);
        if (id >= 256) {
            show_byte(second, pair & 255);
            fprintf(merges, "%.*s %s\n", (int)(second - spelling), spelling, second);
        }
        put_token(vocab, id, spelling);
    }
    fputs("}", vocab);
    assert_true(fclose(vocab) == 0 && fclose(merges) == 0);
    rw_tokenizer *tokenizer;
    assert_ok(rw_tokenizer_create(&options, &tokenizer));
    return tokenizer;
}

static rw_tokenizer *load_wordpiece(const char *type)
{
    rw_tokenizer_options options = RW_TOKENIZER_OPTIONS_INIT;
    options.type = type;
    options.vocab_file =
        testing_write("vocab.txt", "[UNK]\n[CLS]\n[SEP]\na\n##a\naa\ns\n##s\n##l\n7\n##7\n.\n'\n"
                                   "σ\n##σ\n##ς\n中\nᄒ\n##ᅡ\n##ᆫ\n");
    rw_tokenizer *tokenizer;
    assert_ok(rw_tokenizer_create(&options, &tokenizer));
    return tokenizer;
}

/* Characters of every class and width, bytes that are not UTF-8, and now and then a long run. Only ASCII
 * stays with the masks. */
static char *random_text(uint64_t *seed, size_t bytes, bool only_ascii)
{
    static const char *const parts[] = {
        "a",        "A",        "s",     "l",  "7",  " ",      " ",      "\n",     "\v", "'",    "'ll",
        ".",        "Σ",        "中",    "한", "٣",  "\u3000", "\u00A0", "\u0301", "😀",  "\xFF", "\x80",
        "\xE3\x80", "\xF0\x9F", "[SEP]", "/",  "\r", "\x01",   "777",    "'S",     "\t"};
    char *text = malloc(RWI_MAX(bytes, 1));
    assert_non_null(text);
    for (size_t at = 0; at < bytes;) {
        const char *part = parts[testing_random(seed) % RWI_COUNT(parts)];
        if (only_ascii && (uint8_t)*part >= 0x80)
            continue;
        uint64_t repeats = testing_random(seed) % 300 ? 1 : testing_random(seed) % 2500;
        for (size_t i = 0; i < repeats * strlen(part) && at < bytes; i++)
            text[at++] = part[i % strlen(part)];
    }
    return text;
}

static int32_t *encode(const rw_tokenizer *tokenizer, const char *text, size_t bytes, unsigned flags,
                       size_t *count)
{
    size_t capacity = rw_tokenizer_capacity(tokenizer, bytes);
    int32_t *ids = calloc(capacity, sizeof *ids);
    assert_ok(rw_tokenizer_encode(tokenizer, text, bytes, flags, ids, capacity, count));
    return ids;
}

/* No masks, no windows and no caches. */
static size_t encode_plainly(const rwi_model *model, const uint8_t *text, size_t bytes, int32_t *ids)
{
    int32_t *cursor = ids;
    for (size_t at = 0, piece; at < bytes; at += piece) {
        piece = model->piece_bytes(model, text + at, bytes - at);
        assert_ok(model->encode_piece(model, text + at, piece, &cursor));
    }
    return (size_t)(cursor - ids);
}

static void check_against_plain(const rw_tokenizer *tokenizer)
{
    uint64_t seed = 1;
    for (int round = 0; round < 600; round++) {
        if (rw_kernel_select(kernels[round % 4]) != RW_OK)
            continue;
        size_t bytes = testing_random(&seed) % (round % 3 ? 7000 : 140), count;
        char *text = random_text(&seed, bytes, round % 5 > 1);
        int32_t *ids = encode(tokenizer, text, bytes, 0, &count), *plain = calloc(bytes + 1, sizeof *plain);
        assert_int_equal(count, encode_plainly(tokenizer->model, (uint8_t *)text, bytes, plain));
        assert_memory_equal(ids, plain, count * sizeof *ids);
        free(encode(tokenizer, text, bytes, RW_ENCODE_ALLOW_SPECIAL | RW_ENCODE_ADD_SPECIAL, &count));
        free(plain);
        free(ids);
        free(text);
    }
    assert_ok(rw_kernel_select(NULL));
}

/* Wherever a text may be cut, its two parts give its ids. */
static void check_cuts(const rw_tokenizer *tokenizer)
{
    uint64_t seed = 3;
    size_t cuts = 0, bytes = 40, count, head_count, tail_count;
    for (int round = 0; round < 1000; round++) {
        char *text = random_text(&seed, bytes, round % 2);
        int32_t *ids = encode(tokenizer, text, bytes, 0, &count);
        for (size_t at = 0; at < bytes; at++) {
            if (!rwi_encode_can_cut(tokenizer, text, at))
                continue;
            int32_t *head = encode(tokenizer, text, at, 0, &head_count);
            int32_t *tail = encode(tokenizer, text + at, bytes - at, 0, &tail_count);
            assert_int_equal(head_count + tail_count, count);
            assert_memory_equal(head, ids, head_count * sizeof *ids);
            assert_memory_equal(tail, ids + head_count, tail_count * sizeof *ids);
            free(head);
            free(tail);
            cuts++;
        }
        free(ids);
        free(text);
    }
    assert_true(cuts > 1000);
}

TEST(every_kernel_splits_as_the_plain_bpe_does)
{
    static const rwi_pattern patterns[] = {
        {.shape = RWI_SHAPE_GPT2},
        {RWI_SHAPE_GPT2, .max_digits = 1},
        {RWI_SHAPE_LLAMA, .max_digits = 1},
        {RWI_SHAPE_LLAMA, 3, .contractions = true, .keeps_final_white = true},
        {RWI_SHAPE_LLAMA, 1, .contractions = true, .marks_are_letters = true},
        {RWI_SHAPE_CASED, .max_digits = 1},
        {RWI_SHAPE_CASED, 3, .contractions = true},
        {RWI_SHAPE_DEEPSEEK, .max_digits = 3},
    };
    rw_tokenizer *tokenizer = load_bpe();
    for (size_t i = 0; i < RWI_COUNT(patterns); i++) {
        rwi_set_pattern(tokenizer, &patterns[i]);
        check_against_plain(tokenizer);
        check_cuts(tokenizer);
    }
    rw_tokenizer_destroy(tokenizer);
}

TEST(every_kernel_splits_as_the_plain_wordpiece_does)
{
    const char *types[] = {"BertWordPieceLowerCase", "HuggingFaceWordPieceLowerCase", "BertWordPieceCase"};
    for (size_t i = 0; i < RWI_COUNT(types); i++) {
        rw_tokenizer *tokenizer = load_wordpiece(types[i]);
        check_against_plain(tokenizer);
        rw_tokenizer_destroy(tokenizer);
    }
}

TEST(bpe_round_trips_any_bytes)
{
    rw_tokenizer *tokenizer = load_bpe();
    uint64_t seed = 2, noise[4096];
    for (size_t i = 0; i < RWI_COUNT(noise); i++)
        noise[i] = testing_random(&seed);
    size_t count, bytes;
    int32_t *ids = encode(tokenizer, (char *)noise, sizeof noise, 0, &count);
    char *text;
    assert_ok(rw_tokenizer_decode(tokenizer, ids, count, 0, &text, &bytes));
    assert_int_equal(bytes, sizeof noise);
    assert_memory_equal(text, noise, bytes);
    rw_free(text);
    free(ids);
    rw_tokenizer_destroy(tokenizer);
}

TEST(an_image_is_whole_or_refused)
{
    rw_tokenizer *tokenizer = load_wordpiece("BertWordPieceCase"), *copy;
    size_t bytes;
    const void *image = rw_tokenizer_image(tokenizer, &bytes);
    for (size_t cut = 0; cut < bytes; cut++)
        assert_fails(rw_tokenizer_from_image(image, cut, &copy), RW_ERR_FORMAT, "not a whole tokenizer");
    assert_ok(rw_tokenizer_from_image(image, bytes, &copy));
    rw_tokenizer_destroy(tokenizer);
    assert_string_equal(rw_tokenizer_type(copy), "BertWordPieceCase");
    assert_int_equal(rw_tokenizer_find(copy, "##a", 3), 4);
    rw_tokenizer_destroy(copy);
}

TEST(bad_calls_are_named)
{
    rw_tokenizer *tokenizer = load_wordpiece("BertWordPieceCase"), *none;
    int32_t ids[64];
    size_t count;
    assert_fails(rw_tokenizer_create(NULL, &none), RW_ERR_INVALID, "no tokenizer type");
    assert_fails(rw_tokenizer_encode(tokenizer, "a", 1, 0, ids, 1, &count), RW_ERR_INVALID, "too little");
    assert_fails(rw_tokenizer_encode(tokenizer, "a", 1, 64, ids, 64, &count), RW_ERR_INVALID, "flags 0x40");
    assert_fails(rw_tokenizer_encode(tokenizer, NULL, 1, 0, ids, 64, &count), RW_ERR_INVALID, "text is NULL");
    assert_fails(rw_tokenizer_encode_batch(tokenizer, NULL, 0, 0, -1), RW_ERR_INVALID, "threads is -1");
    assert_ok(rw_tokenizer_encode(tokenizer, NULL, 0, RW_ENCODE_ADD_SPECIAL, ids, 64, &count));
    assert_int_equal(count, 2);
    rw_tokenizer_destroy(tokenizer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kernel_splits_as_the_plain_bpe_does),
        cmocka_unit_test(every_kernel_splits_as_the_plain_wordpiece_does),
        cmocka_unit_test(bpe_round_trips_any_bytes),
        cmocka_unit_test(an_image_is_whole_or_refused),
        cmocka_unit_test(bad_calls_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
