#include "fixture.h"

#include <stdio.h>

static rw_status read_text(rw_options *options, const char *text)
{
    static const char *path;
    if (!path)
        path = testing_path("run.yaml");
    remove(path); /* Rewriting a file in place makes ext4 wait for the disk. */
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
    return rw_options_read_file(options, path);
}

TEST(a_file_reads_the_same_however_it_is_saved)
{
    const char *forms[] = {
        "train-iters: 10000\nrampup-batch-size: [2, 2, 10000]\nrun-dir: a//b\nlog-straggler: true\n",
        "\xEF\xBB\xBFtrain_iters: 1e4\r\nrampup_batch_size: 2 2 10_000\r\nrun_dir: a//b\r\nlog_straggler: "
        "On\r\n",
        "# a run\n---\n--steps: '10_000' # why\nrampup-batch-size:\n- 2\n- 2\n- 1e4\nrun-dir: \"a//b\"\n"
        "no-log-straggler: no\nseed:\nlr: ~\n...\n",
        "training:\n  steps: &n 10000\n  rampup-batch-size: [2, 2, *n]\nlogs:\n  run-dir: !!str a//b\n"
        "  deep: {log-straggler: yes}\n",
        "{\"train-iters\":1e4,\"rampup-batch-size\":[2,2,10000],\"run-dir\":\"a\\/\\/"
        "b\",\"log-straggler\":true}",
        "\xEF\xBB\xBF// a \"run\r\n{\r\n\t\"train_iters\": 10000, // it's\r\n\t/* a\r\nb */ \"run_dir\": "
        "\"a//b\",\r\n"
        "\t\"rampup_batch_size\": [2, 2, 1e4], # c\r\n\t\"log_straggler\": true,\r\n\t\"seed\": "
        "null,\r\n}\r\n",
        "{steps: 10000, rampup-batch-size: '2,2,10000', run-dir: a//b, log-straggler: 1}",
    };
    for (size_t i = 0; i < RWI_COUNT(forms); i++) {
        void *options;
        assert_int_equal(make_options(&options), 0);
        assert_ok(read_text(options, forms[i]));
        assert_value(options, "train-iters", "10000");
        assert_value(options, "rampup-batch-size", "[2, 2, 10000]");
        assert_value(options, "run-dir", "\"a//b\"");
        assert_value(options, "log-straggler", "true");
        assert_value(options, "seed", "1234");
        rw_options_destroy(options);
    }
    assert_ok(read_text(*state, "# nothing yet\n"));
}

TEST(text_is_never_taken_for_another_type)
{
    assert_ok(read_text(*state, "run-dir: no\nallow-change: [010, 'null', 'a, b']"));
    assert_value(*state, "run-dir", "\"no\"");
    assert_value(*state, "allow-change", "[\"010\", \"null\", \"a, b\"]");
    assert_ok(read_text(*state, "{\"run-dir\": \"\\ud83d\\ude00 \\\\ud83d /* x */\"}"));
    assert_value(*state, "run-dir", "\"\xF0\x9F\x98\x80 \\\\ud83d /* x */\"");
}

TEST(blanks_around_a_choice_do_not_matter)
{
    assert_ok(read_text(*state, "{\"timing-log-option\": \" Max \"}"));
    assert_value(*state, "timing-log-option", "\"max\"");
    assert_fails(read_text(*state, "timing-log-option: max all"), RW_ERR_INVALID, "choose one of");
}

TEST(mistakes_get_their_file_and_line_and_change_nothing)
{
    const struct {
        const char *text;
        rw_status status;
        const char *error;
    } cases[] = {
        {"seed: 1\n\nlr: fast\n", RW_ERR_INVALID, "run.yaml:3: lr cannot be \"fast\"; give a finite number"},
        {"{\n/* \n */\"lr\": -1}", RW_ERR_INVALID, "run.yaml:3: lr cannot be \"-1\""},
        {"seed: 1\r\nsede: 2\r\n", RW_ERR_INVALID,
         "run.yaml:2: unknown option \"sede\"; did you mean \"seed\"?"},
        {"seed: 1\nseed: 1\n", RW_ERR_FORMAT, "run.yaml:2: seed is repeated from line 1"},
        {"{\"seed\": null,\n\"seed\": 1}", RW_ERR_FORMAT, "run.yaml:2: seed is repeated"},
        {"steps: 1\na:\n  train_iters: 2\n", RW_ERR_FORMAT,
         "run.yaml:3: train-iters is repeated from line 1"},
        {"a: {seed: 1}\na: {lr: 1}\n", RW_ERR_FORMAT, "run.yaml:2: the section a is repeated"},
        {"seed: [1]\n", RW_ERR_INVALID, "run.yaml:1: seed takes one value, not a list"},
        {"seed: {a: 1}\n", RW_ERR_INVALID, "not a mapping"},
        {"allow-change: [a, [b]]\n", RW_ERR_FORMAT, "nothing nested"},
        {"seed: 1\nrun-dir: \"open\n", RW_ERR_FORMAT, "from line 2"},
        {"seed: 1\nrun-dir: caf\xE9\n", RW_ERR_FORMAT, "run.yaml:2: "},
        {"run-dir: \"a\\0b\"\n", RW_ERR_FORMAT, "NUL"},
        {"run-dir: !env HOME\n", RW_ERR_FORMAT, "the tag !env"},
        {"seed: *nowhere\n", RW_ERR_FORMAT, "*nowhere"},
        {"allow-change: &self [*self]\n", RW_ERR_FORMAT, "*self"},
        {"# a\nseed:\xC2\xA0 1\nlr: 1\n", RW_ERR_FORMAT, "no-break space"},
        {"a:\n  seed:\xC2\xA0"
         "1\n  lr: 1\n",
         RW_ERR_FORMAT, "no-break space"},
        {"a:\n\tseed: 1\n", RW_ERR_FORMAT, "spaces, not tabs"},
        {"```yaml\nseed: 1\n```\n", RW_ERR_FORMAT, "Markdown fence"},
        {"seed=1\n", RW_ERR_FORMAT, "run.yaml:1: expected lines such as"},
        {"seed: 1\n---\nlr: 1\n", RW_ERR_FORMAT, "run.yaml:3: a second document"},
        {"options-file: other.yaml\n", RW_ERR_INVALID, "cannot be given here"},
    };
    for (size_t i = 0; i < RWI_COUNT(cases); i++) {
        assert_fails(read_text(*state, cases[i].text), cases[i].status, cases[i].error);
        assert_value(*state, "seed", "1234");
    }
    assert_fails(rw_options_read_file(*state, testing_path("absent.yaml")), RW_ERR_NOT_FOUND, "absent.yaml");
}

static rw_status read_repeated(rw_options *options, const char *head, const char *piece, size_t times,
                               const char *tail)
{
    char *text = rwi_calloc(strlen(head) + strlen(piece) * times + strlen(tail) + 1, 1);
    assert_non_null(text);
    char *end = stpcpy(text, head);
    for (size_t i = 0; i < times; i++)
        end = stpcpy(end, piece);
    stpcpy(end, tail);
    rw_status status = read_text(options, text);
    free(text);
    return status;
}

TEST(bombs_and_deep_nesting_are_refused)
{
    assert_ok(read_repeated(*state, "", "{a: ", RW_OPTIONS_MAX_DEPTH - 1, "{seed: 9}}}}}}}}"));
    assert_value(*state, "seed", "9");
    assert_fails(read_repeated(*state, "", "{a: ", RW_OPTIONS_MAX_DEPTH, "{seed: 9}}}}}}}}}"),
                 RW_ERR_OVERFLOW, "limit of 8 levels");
    assert_fails(read_repeated(*state, "", "{a: ", 200000, ""), RW_ERR_OVERFLOW, "limit of 8 levels");
    assert_fails(read_repeated(*state, "allow-change: ", "[", 900000, ""), RW_ERR_FORMAT, "nested");
    assert_fails(read_repeated(*state, "{", "/* ", 300000, ""), RW_ERR_FORMAT, "from line 1");
    assert_fails(read_repeated(*state, "", "# padding\n", 110000, ""), RW_ERR_OVERFLOW, "limit of 1048576");
    assert_fails(read_repeated(*state, "allow-change: [", "&a x,", 2000, "]"), RW_ERR_OVERFLOW, "anchors");
    assert_fails(read_repeated(*state,
                               "run-dir: &a 0123456789012345678901234567890123456789\nallow-change: [", "*a,",
                               100000, "]"),
                 RW_ERR_OVERFLOW, "with aliases expanded");
    assert_fails(read_text(*state, "rampup-batch-size: &a [1, 1, 1]\nallow-change: [*a, *a, *a]\n"),
                 RW_ERR_FORMAT, "run.yaml:2: a list holds plain values");
}

TEST(a_mapping_has_at_most_256_sections)
{
    char text[4096], *end = text;
    for (int i = 0; i < 256; i++)
        end += sprintf(end, "s%d: {}\n", i);
    assert_ok(read_text(*state, text));
    sprintf(end, "more: {}\n");
    assert_fails(read_text(*state, text), RW_ERR_OVERFLOW, "limit of 256 sections");
}

TEST(the_json_loads_back_as_an_option_file)
{
    assert_ok(parse(*state, "--seed=0xFFFFFFFFFFFFFFFF", "--lr=1e-7", "--skip-barriers",
                    "--allow-change=", "--rampup-batch-size=1,2,3", "--run-dir",
                    " \"\\\t\n\x7F\xC2\x85\xE2\x80\xA8\xEF\xBB\xBF\xF0\x9F\x98\x80 // # null "));
    char *first, *second;
    void *other;
    assert_ok(rw_options_to_json(*state, &first));
    assert_int_equal(make_options(&other), 0);
    assert_ok(read_text(other, first));
    assert_ok(rw_options_to_json(other, &second));
    assert_string_equal(first, second);
    rw_free(first);
    rw_free(second);
    rw_options_destroy(other);
}

TEST(damaged_files_fail_cleanly)
{
    const char sample[] = "{\"a\": {steps: &n 1_0}, /* c */ \"run-dir\": \"\\ud83d\\ude00\", # d\n"
                          "'allow-change': [x, *n], // e\n\"rampup-batch-size\": \"1 2 3\"}";
    const char marks[] = "{}[]\"'\\/*&#:,\n u-";
    assert_ok(read_text(*state, sample));
    uint64_t seed = 6;
    int refused = 0;
    for (int round = 0; round < 2000; round++) {
        char text[sizeof sample];
        memcpy(text, sample, sizeof text);
        for (int edit = 0; edit < 2; edit++)
            text[testing_random(&seed) % (sizeof text - 1)] = marks[testing_random(&seed) % sizeof marks];
        if (read_text(*state, text) != RW_OK) {
            assert_non_null(strstr(rw_last_error(), "run.yaml:"));
            refused++;
        }
    }
    assert_in_range(refused, 1000, 1999);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_OPTIONS(a_file_reads_the_same_however_it_is_saved),
        WITH_OPTIONS(text_is_never_taken_for_another_type),
        WITH_OPTIONS(blanks_around_a_choice_do_not_matter),
        WITH_OPTIONS(mistakes_get_their_file_and_line_and_change_nothing),
        WITH_OPTIONS(bombs_and_deep_nesting_are_refused),
        WITH_OPTIONS(a_mapping_has_at_most_256_sections),
        WITH_OPTIONS(the_json_loads_back_as_an_option_file),
        WITH_OPTIONS(damaged_files_fail_cleanly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
