#include "fixture.h"

#include <stdio.h>

static char last_warning[512];

static void keep_warning(void *context, rw_log_level level, const char *message)
{
    (void)context;
    (void)level;
    snprintf(last_warning, sizeof last_warning, "%s", message);
}

TEST(every_type_is_read_from_flags_and_back)
{
    rw_options *options = *state;
    assert_ok(parse(options, "--micro_batch_size", "4", "--rampup-batch-size", "16", "8", "1e3", "--steps=-7",
                    "--seed", "18446744073709551615", "--lr", "0.1", "--run-dir", "a b=c",
                    "--timing-log-option=ALL", "--no-barrier-with-level-1-timing", "--log-straggler",
                    "--allow-change", "a,b", "c d", "--allow-change=e"));
    int64_t integer = 0;
    assert_true(rw_options_integer(options, "micro-batch-size", &integer) == RW_OK && integer == 4);
    assert_true(rw_options_integer(options, "train_iters", &integer) == RW_OK && integer == -7);
    uint64_t seed = 0;
    assert_true(rw_options_seed(options, "--seed", &seed) == RW_OK && seed == UINT64_MAX);
    double real = 0;
    assert_true(rw_options_real(options, "lr", &real) == RW_OK && real == 0.1);
    const char *text = "";
    assert_ok(rw_options_text(options, "run-dir", &text));
    assert_string_equal(text, "a b=c");
    assert_ok(rw_options_text(options, "timing-log-option", &text));
    assert_string_equal(text, "all");
    bool on = true;
    assert_true(rw_options_flag(options, "barrier-with-level-1-timing", &on) == RW_OK && !on);
    assert_true(rw_options_flag(options, "skip-barriers", &on) == RW_OK && on);
    const int64_t *integers;
    size_t count = 0;
    assert_ok(rw_options_integers(options, "rampup-batch-size", &integers, &count));
    assert_true(count == 3 && integers[0] == 16 && integers[1] == 8 && integers[2] == 1000);
    const char *const *texts;
    assert_ok(rw_options_texts(options, "allow-change", &texts, &count));
    assert_true(count == 4 && strcmp(texts[2], "c d") == 0 && !texts[4]);
    assert_string_equal(rw_options_origin(options, "train-iters"), "--steps");
    assert_fails(rw_options_real(options, "seed", &real), RW_ERR_INVALID, "with rw_options_seed()");
}

TEST(unset_options_leave_outputs_alone_and_required_ones_are_named)
{
    int64_t iters = 55;
    assert_true(rw_options_integer(*state, "train-iters", &iters) == RW_OK && iters == 55);
    assert_int_equal(rw_options_source(*state, "train-iters"), RW_SOURCE_UNSET);
    assert_fails(rw_options_check(*state), RW_ERR_INVALID, "required, but not given: --micro-batch-size");
    assert_ok(rw_options_set_integer(*state, "micro-batch-size", 2));
    assert_ok(rw_options_check(*state));
}

TEST(whole_numbers_are_exact_in_every_spelling)
{
    const char *ten_thousand[] = {"10000",  "10_000", "1e4",    "1E+4",     "1.0e4",     "10000.0",
                                  "+10000", "0x2710", "010000", " 10000\r", "100000e-1", ".1e5"};
    for (size_t i = 0; i < RWI_COUNT(ten_thousand); i++) {
        assert_ok(rw_options_set(*state, "train-iters", ten_thousand[i]));
        assert_value(*state, "train-iters", "10000");
    }
    assert_ok(rw_options_set(*state, "train-iters", "-9223372036854775808"));
    assert_value(*state, "train-iters", "-9223372036854775808");
    assert_ok(rw_options_set(*state, "seed", "1.8446744073709551615e19"));
    assert_value(*state, "seed", "\"18446744073709551615\"");

    const char *bad[] = {"",      "1.5",
                         "1e-1",  "ten",
                         "1,000", "1 000",
                         "_1",    "1_",
                         "1__0",  "0x",
                         "1e",    ".",
                         "--1",   "9223372036854775808",
                         "1e19",  "1e99999999999999999999"};
    for (size_t i = 0; i < RWI_COUNT(bad); i++)
        assert_fails(rw_options_set(*state, "train-iters", bad[i]), RW_ERR_INVALID, "give a whole number");
    assert_fails(rw_options_set(*state, "seed", "-1"), RW_ERR_INVALID, "0 to 2^64 - 1");
    assert_fails(rw_options_set(*state, "seed", "18446744073709551616"), RW_ERR_INVALID, "0 to 2^64 - 1");
}

TEST(reals_keep_every_bit_through_their_text)
{
    uint64_t seed = 1;
    for (int i = 0; i < 2000; i++) {
        uint64_t bits = 1 + testing_random(&seed) % 0x4000000000000000u;
        double wanted, read = 0;
        memcpy(&wanted, &bits, sizeof bits);
        assert_ok(rw_options_set_real(*state, "lr", wanted));
        assert_true(rw_options_real(*state, "lr", &read) == RW_OK && read == wanted);
    }
    const char *bad[] = {"nan", "inf", "1e999", "0,5", "", "1.0f"};
    for (size_t i = 0; i < RWI_COUNT(bad); i++)
        assert_fails(rw_options_set(*state, "lr", bad[i]), RW_ERR_INVALID, "finite number");
}

TEST(bad_flags_are_named_with_a_remedy_and_change_nothing)
{
    const char *cases[][3] = {
        {"--micro-bacth-size", "2", "unknown option --micro-bacth-size; did you mean --micro-batch-size?"},
        {"--straggler", "2", "did you mean --log-straggler?"},
        {"--zebra=1", "2", "unknown option --zebra; --help"},
        {"--micro-batch-size", "0", "--micro-batch-size cannot be \"0\"; it must be at least 1"},
        {"--lr", "0", "it must be above 0 and at most 1e4"},
        {"--lr", "10000.1", "at most 1e4"},
        {"--timing-log-option", "min", "choose one of max, minmax, all"},
        {"--run-dir", "--log-straggler", "--run-dir needs a value"},
        {"--log-straggler", "--seed", "--seed needs a value"},
        {"--run-dir", "\xFF", "UTF-8"},
        {"--rampup-batch-size", "16,8", "takes 3 values, S I R, not 2"},
        {"--rampup-batch-size", "16 8 -1", "cannot be \"-1\""},
        {"--log-straggler", "false", "unexpected argument \"false\""},
        {"--log-straggler=maybe", "", "give true or false"},
    };
    for (size_t i = 0; i < RWI_COUNT(cases); i++) {
        assert_fails(parse(*state, "--seed=1", cases[i][0], cases[i][1]), RW_ERR_INVALID, cases[i][2]);
        assert_value(*state, "seed", "1234");
    }
}

TEST(the_strongest_source_wins_in_any_order)
{
    const char *path = testing_write("order.yaml", "seed: 1\nlr: 1\nsteps: 1\nrun-dir: file\n");
    rw_options *options = *state;
    assert_ok(rw_options_set(options, "seed", "4"));
    setenv("RANKWISE_SEED", "2", 1);
    setenv("RANKWISE_LR", "2", 1);
    setenv("RANKWISE_TRAIN_ITERS", "2", 1);
    setenv("RANKWISE_RUN_DIR", "", 1);
    rw_status status = parse(options, "--seed=3", "--lr=9", "--lr=3", "--options-file", path);
    unsetenv("RANKWISE_SEED");
    unsetenv("RANKWISE_LR");
    unsetenv("RANKWISE_TRAIN_ITERS");
    assert_ok(status);
    assert_ok(rw_options_read_file(options, path));
    assert_ok(rw_options_set_default(options, "run-dir", "program"));

    assert_value(options, "seed", "4");
    assert_value(options, "lr", "3");
    assert_value(options, "train-iters", "2");
    assert_value(options, "run-dir", "\"file\"");
    assert_int_equal(rw_options_source(options, "seed"), RW_SOURCE_CODE);
    assert_int_equal(rw_options_source(options, "lr"), RW_SOURCE_FLAG);
    assert_string_equal(rw_options_origin(options, "steps"), "RANKWISE_TRAIN_ITERS");
    assert_non_null(strstr(rw_options_origin(options, "run-dir"), "order.yaml:4"));
    assert_ok(rw_options_set(options, "run-dir", NULL));
    assert_value(options, "run-dir", "\"program\"");
}

TEST(other_variables_are_left_alone_unless_they_look_misspelt)
{
    rw_log_set_sink(RW_LOG_WARNING, keep_warning, NULL);
    last_warning[0] = '\0';
    setenv("RANKWISE_KERNEL", "portable", 1);
    setenv("RANKWISE_SKIP_BARRIERS", "yes", 1);
    setenv("RANKWISE_OPTIONS_FILE", testing_write("variable.yaml", "seed: 8"), 1);
    assert_ok(rw_options_read_environment(*state));
    assert_string_equal(last_warning, "");
    assert_value(*state, "barrier-with-level-1-timing", "false");
    assert_value(*state, "seed", "8");

    setenv("RANKWISE_TRAIN_ITER", "5", 1);
    assert_ok(rw_options_read_environment(*state));
    assert_non_null(strstr(last_warning, "RANKWISE_TRAIN_ITER is not an option of rankwise; did you mean"));
    setenv("RANKWISE_BARRIER_WITH_LEVEL_1_TIMING", "1", 1);
    assert_fails(rw_options_read_environment(*state), RW_ERR_INVALID, "different values");
    setenv("RANKWISE_SKIP_BARRIERS", "2", 1);
    assert_fails(rw_options_read_environment(*state), RW_ERR_INVALID, "RANKWISE_SKIP_BARRIERS: barrier");
    assert_ok(rw_options_parse(*state, NULL, 0, RW_PARSE_NO_ENVIRONMENT));

    unsetenv("RANKWISE_TRAIN_ITER");
    unsetenv("RANKWISE_SKIP_BARRIERS");
    unsetenv("RANKWISE_OPTIONS_FILE");
    unsetenv("RANKWISE_BARRIER_WITH_LEVEL_1_TIMING");
}

TEST(unknown_words_can_be_kept_in_order_and_survive_a_copy)
{
    assert_ok(rw_options_parse(*state,
                               WORDS("in.txt", "--rampup-batch-size", "1", "2", "3", "4", "--hidden", "64",
                                     "--seed", "5", "--", "--seed", "--help"),
                               RW_PARSE_KEEP_UNKNOWN));
    assert_ok(rw_options_set_default(*state, "lr", NULL));
    rw_options *copy;
    assert_ok(rw_options_copy(*state, &copy));
    assert_ok(rw_options_set(*state, "seed", "6"));

    const char *expected[] = {"in.txt", "4", "--hidden", "64", "--", "--seed", "--help"};
    size_t count;
    const char *const *kept = rw_options_unknown(copy, &count);
    assert_int_equal(count, RWI_COUNT(expected));
    for (size_t i = 0; i < RWI_COUNT(expected); i++)
        assert_string_equal(kept[i], expected[i]);
    assert_value(copy, "seed", "5");
    assert_value(copy, "lr", "null");
    assert_string_equal(rw_options_origin(copy, "seed"), "--seed");
    assert_false(rw_options_wants_help(copy));
    rw_options_destroy(copy);
}

TEST(help_wins_over_mistakes_and_gathers_groups)
{
    assert_ok(parse(*state, "--nonsense", "-h"));
    assert_true(rw_options_wants_help(*state));
    char *text;
    assert_ok(rw_options_help(*state, "usage: train", &text));
    assert_non_null(strstr(text,
                           "usage: train\n\nBatches:\n  --micro-batch-size N            Samples in one pass. "
                           "Must be at least 1. Changes results.\n"));
    assert_true(strstr(text, "--allow-change") < strstr(text, "Logs:"));
    assert_non_null(strstr(text, "--[no-]barrier-with-level-1-timing\n"));
    assert_non_null(strstr(text, "One of max, minmax, all. Default: minmax."));
    rw_free(text);

    assert_ok(rw_options_markdown(*state, &text));
    assert_non_null(strstr(text, "\n## Logs\n\n| Option | Default | Meaning |\n|---|---|---|\n"
                                 "| `--run-dir DIR` | unset | Either a\\|b. |\n"));
    rw_free(text);
    assert_ok(rw_options_describe(*state, &text));
    assert_non_null(strstr(text, "  0.0003  (default)\n"));
    rw_free(text);
}

TEST(a_bad_table_is_refused_whole)
{
    const struct {
        rw_option row;
        const char *error;
    } cases[] = {
        {{.name = "steps", .type = RW_OPTION_INTEGER}, "already belongs to the option train-iters"},
        {{.name = "no-log-straggler", .type = RW_OPTION_FLAG}, "already belongs"},
        {{.name = "Big_Name", .type = RW_OPTION_TEXT}, "cannot name an option"},
        {{.name = "help", .type = RW_OPTION_FLAG}, "reserved"},
        {{.name = "x"}, "give an rw_option_type"},
        {{.type = RW_OPTION_FLAG}, "without a name"},
        {{.name = "x", .type = RW_OPTION_CHOICE}, "must have choices"},
        {{.name = "x", .type = RW_OPTION_TEXT, .min = "1"}, "cannot have bounds"},
        {{.name = "x", .type = RW_OPTION_INTEGER, .max = "0.5"}, "a bound of x"},
        {{.name = "x", .type = RW_OPTION_INTEGER, .count = 2}, "length of a list"},
        {{.name = "x", .type = RW_OPTION_REAL, .below = "1", .default_value = "1"}, "must be below 1"},
    };
    for (size_t i = 0; i < RWI_COUNT(cases); i++) {
        rw_option table[] = {{.name = "fine", .type = RW_OPTION_FLAG}, cases[i].row};
        assert_fails(RW_OPTIONS_DECLARE(*state, table), RW_ERR_INVALID, cases[i].error);
        assert_null(rw_options_at(*state, RWI_COUNT(sample_table)));
        assert_null(rw_options_origin(*state, "fine"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_OPTIONS(every_type_is_read_from_flags_and_back),
        WITH_OPTIONS(unset_options_leave_outputs_alone_and_required_ones_are_named),
        WITH_OPTIONS(whole_numbers_are_exact_in_every_spelling),
        WITH_OPTIONS(reals_keep_every_bit_through_their_text),
        WITH_OPTIONS(bad_flags_are_named_with_a_remedy_and_change_nothing),
        WITH_OPTIONS(the_strongest_source_wins_in_any_order),
        WITH_OPTIONS(other_variables_are_left_alone_unless_they_look_misspelt),
        WITH_OPTIONS(unknown_words_can_be_kept_in_order_and_survive_a_copy),
        WITH_OPTIONS(help_wins_over_mistakes_and_gathers_groups),
        WITH_OPTIONS(a_bad_table_is_refused_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
