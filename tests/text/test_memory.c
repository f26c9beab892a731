/* From a vocabulary to a sample, with each of the library's allocations failing in turn. */
#include "testing.h"

#include <rankwise/tokens.h>

#include <stdatomic.h>
#include <stdio.h>

static atomic_long allocations, doomed;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
#define WRAP(name, parameters, arguments)                                                                    \
    void *__real_##name parameters;                                                                          \
    void *__wrap_##name parameters;                                                                          \
    void *__wrap_##name parameters                                                                           \
    {                                                                                                        \
        return ++allocations == doomed ? NULL : __real_##name arguments;                                     \
    }

WRAP(malloc, (size_t bytes), (bytes))
WRAP(calloc, (size_t count, size_t bytes), (count, bytes))
WRAP(realloc, (void *old, size_t bytes), (old, bytes))
/* NOLINTEND(bugprone-reserved-identifier) */

typedef struct job {
    rw_tokenizer_options tokenizer;
    rw_corpus_format format;
    const char *input, *prefix, *expected;
} job;

static rw_status run_job(const job *wanted)
{
    rw_tokenizer *tokenizer;
    rw_tokens *tokens = NULL;
    rw_tokenize_options options = RW_TOKENIZE_OPTIONS_INIT;
    options.input_format = wanted->format;
    options.threads = 2;
    int32_t ids[3];
    char *text = NULL;
    rw_status status = rw_tokenizer_create(&wanted->tokenizer, &tokenizer);
    if (status == RW_OK)
        status = rw_tokenize(tokenizer, &wanted->input, 1, wanted->prefix, &options, NULL);
    if (status == RW_OK)
        status = rw_tokens_open(wanted->prefix, &tokens);
    if (status == RW_OK)
        status = rw_tokens_sample(tokens, 2, 0, RW_INT32, ids);
    if (status == RW_OK)
        status = rw_tokenizer_decode(tokenizer, ids, 3, 0, &text, NULL);
    if (status == RW_OK)
        assert_string_equal(text, wanted->expected);
    rw_free(text);
    rw_tokens_close(tokens);
    rw_tokenizer_destroy(tokenizer);
    return status;
}

static void fail_each_allocation(job wanted)
{
    wanted.tokenizer.struct_size = sizeof wanted.tokenizer;
    wanted.prefix = testing_path("out");
    long failures = 0;
    for (doomed = 1;; doomed++) {
        allocations = 0;
        rw_status status = run_job(&wanted);
        if (status != RW_OK)
            assert_fails(status, RW_ERR_NOMEM, "");
        failures += status != RW_OK;
        if (allocations < doomed)
            break;
    }
    assert_true(failures > 15 && failures < doomed);
    doomed = 0;
}

TEST(bpe_and_json_lines)
{
    char line[400];
    snprintf(line, sizeof line, "{\"text\": \"aaa a%0200d\"}", 0);
    fail_each_allocation((job){
        .tokenizer = {.type = "GPT2BPETokenizer",
                      .vocab_file = testing_write("vocab.json", "{\"a\": 0, \"Ġ\": 1, \"0\": 2, \"aa\": 3}"),
                      .merge_file = testing_write("merges.txt", "a a\n"),
                      .extra_ids = 2},
        .input = testing_write("in.jsonl", line),
        .expected = "aaa "});
}

TEST(wordpiece_and_a_whole_text)
{
    fail_each_allocation((job){.tokenizer = {.type = "BertWordPieceLowerCase",
                                             .vocab_file = testing_write("vocab.txt", "[UNK]\na\n##b\n")},
                               .format = RW_CORPUS_WHOLE,
                               .input = testing_write("in.txt", "Ab a\na a\n"),
                               .expected = "ab a"});
}

TEST(a_tokenizer_json_and_lines)
{
    const char *json = "{\"pre_tokenizer\": {\"type\": \"ByteLevel\"},"
                       " \"added_tokens\": [{\"id\": 4, \"content\": \"<x>\"}],"
                       " \"model\": {\"vocab\": {\"a\": 0, \"Ġ\": 1, \"Ċ\": 2, \"Ġa\": 3},"
                       " \"merges\": [\"Ġ a\"]}}";
    fail_each_allocation(
        (job){.tokenizer = {.type = "HuggingFaceTokenizer", .vocab_file = testing_write("t.json", json)},
              .input = testing_write("in.txt", "a<x>a\n"),
              .expected = " a<x> a"});
}

TEST(a_regular_expression_and_nfc)
{
    const char *json = "{\"normalizer\": {\"type\": \"NFC\"}, \"pre_tokenizer\": {\"type\": \"Sequence\","
                       " \"pretokenizers\": [{\"type\": \"Digits\"},"
                       " {\"type\": \"ByteLevel\", \"add_prefix_space\": false}]},"
                       " \"model\": {\"vocab\": {\"Ã\": 0, \"©\": 1, \"1\": 2}, \"merges\": []}}";
    testing_write("tokenizer_config.json", "{\"eos_token\": \"1\"}");
    fail_each_allocation((job){
        .tokenizer = {.type = "HuggingFaceTokenizer", .vocab_file = testing_write("tokenizer.json", json)},
        .input = testing_write("in.txt", "e\u03011\n"),
        .expected = "\u00E91"});
}

TEST(a_text_read_into_memory)
{
    const char *path = testing_write("in.txt", "\xEF\xBB\xBFone\r\ntwo");
    char *text;
    size_t bytes;
    for (doomed = 1;; doomed++) {
        allocations = 0;
        rw_status status = rw_corpus_read(path, true, &text, &bytes);
        if (allocations < doomed)
            break;
        assert_fails(status, RW_ERR_NOMEM, "");
        assert_null(text);
    }
    assert_true(doomed > 3);
    doomed = 0;
    assert_string_equal(text, "one\ntwo\n");
    assert_int_equal(bytes, 8);
    rw_free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bpe_and_json_lines),         cmocka_unit_test(wordpiece_and_a_whole_text),
        cmocka_unit_test(a_tokenizer_json_and_lines), cmocka_unit_test(a_regular_expression_and_nfc),
        cmocka_unit_test(a_text_read_into_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
