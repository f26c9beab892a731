#include "testing.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/printable.h"

#include <stdio.h>

static void assert_shown(const char *const (*cases)[2], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *expected = cases[i][1] ? cases[i][1] : cases[i][0];
        rwi_printable_text once = rwi_printable(cases[i][0]), twice = rwi_printable(once.text);
        assert_string_equal(once.text, expected);
        /* A message is quoted by the next one, often several times over. */
        assert_string_equal(twice.text, expected);
    }
}

TEST(what_a_terminal_would_obey_is_spelled_out)
{
    const char *const cases[][2] = {
        {"caf\xC3\xA9 \xE6\x97\xA5 \xF0\x9F\x91\xA9\xE2\x80\x8D\xF0\x9F\x92\xBB a\\b", NULL},
        {"a\x1B[2J\nb\r\t\b\x7F", "a\\x1b[2J\\nb\\r\\t\\x08\\x7f"},
        {"\xC2\x9B \xC2\x85 \x9B", "\\u009b \\u0085 \\x9b"},
        {"\xE2\x80\xAE \xE2\x80\xAC \xE2\x81\xA6 \xE2\x81\xA9 \xD8\x9C",
         "\\u202e \\u202c \\u2066 \\u2069 \\u061c"},
        {"\xE2\x80\xA8 \xE2\x80\x8F", "\\u2028 \\u200f"},
        {"\xC0\x9B \xE0\x80\x8A \xED\xA0\x80", "\\xc0\\x9b \\xe0\\x80\\x8a \\xed\\xa0\\x80"},
        {"\xF4\x90\x80\x80 \xFF \xE2\x80", "\\xf4\\x90\\x80\\x80 \\xff \\xe2\\x80"},
    };
    assert_shown(cases, RWI_COUNT(cases));
}

TEST(credentials_are_hidden_and_their_surroundings_kept)
{
    const char *const cases[][2] = {
        {"at postgres://me:made-up@db:5432/x?a=b@c now", "at postgres://me:***@db:5432/x?a=b@c now"},
        {"a://b://c://d@e", "a://b://c:***@e"},
        {"redis://:made@up@db", "redis://:***@db"},
        {"s3://ID:made/up+@bucket/a@b", "s3://ID:***@bucket/a@b"},
        {"https://me@work.test:made-up@host/", "https://me@work.test:***@host/"},
        {"git+https://madeup@host/x", "git+https://***@host/x"},
        {"https://h/x?part=1&sig=made&X-Amz-Signature=up&token=a#b",
         "https://h/x?part=1&sig=***&X-Amz-Signature=***&token=***#b"},
        {"host=db password='made up' user=me", "host=db password='***' user=me"},
        {"AccountName=a;AccountKey=made/up==;b=c", "AccountName=a;AccountKey=***;b=c"},
        {"--hf-token=made PGPASSWORD=up", "--hf-token=*** PGPASSWORD=***"},
        {"{\"apiKey\": \"made up\", \"n\": \"1\"}", "{\"apiKey\": \"***\", \"n\": \"1\"}"},
        {"X-Api-Key: made, Authorization: Basic up", "X-Api-Key: *** Authorization: ***"},
        {"(hf_MadeUpMadeUpMadeUpMadeUp)", "(***)"},
        {"http://host:8080/a@b ssh://git@host:22/x hf://datasets/a@main http://[::1]:80/@", NULL},
        {"eos_token=</s> json_key=text max_tokens=5 /run/secrets: denied", NULL},
        {"hf_0123456789abcdef0123456789abcdef task-specific", NULL},
    };
    assert_shown(cases, RWI_COUNT(cases));
}

TEST(a_cut_splits_no_character_and_no_escape)
{
    char out[5];
    assert_int_equal(rw_printable("abc\xC3\xA9z", out, sizeof out), 6);
    assert_string_equal(out, "abc");
    assert_int_equal(rw_printable("a\x1Bz", out, sizeof out), 6);
    assert_string_equal(out, "a");
    assert_int_equal(rw_printable("\n", NULL, 0), 2);
}

static void keep_message(void *context, rw_log_level level, const char *message)
{
    (void)level;
    snprintf(context, 64, "%s", message);
}

TEST(messages_and_the_log_are_printable)
{
    assert_fails(rwi_fail(RW_ERR_IO, "cannot read %s", "a\nb"), RW_ERR_IO, "cannot read a\\nb");
    assert_fails(rw_set_error(RW_ERR_IO, "\x1B"), RW_ERR_IO, "\\x1b");
    char logged[64] = "";
    rw_log_set_sink(RW_LOG_WARNING, keep_message, logged);
    rwi_log(RW_LOG_WARNING, "skipping %s", "\x1B\n");
    rw_log_set_sink(RW_LOG_OFF, NULL, NULL);
    assert_string_equal(logged, "skipping \\x1b\\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_a_terminal_would_obey_is_spelled_out),
        cmocka_unit_test(credentials_are_hidden_and_their_surroundings_kept),
        cmocka_unit_test(a_cut_splits_no_character_and_no_escape),
        cmocka_unit_test(messages_and_the_log_are_printable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
