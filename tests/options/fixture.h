/* A table with every type and mark, and shorthands over it. */
#ifndef OPTIONS_FIXTURE_H
#define OPTIONS_FIXTURE_H

#include "testing.h"

#include "base/memory.h"

#include <rankwise/options.h>

static const rw_option sample_table[] = {
    {.name = "micro-batch-size",
     .type = RW_OPTION_INTEGER,
     .group = "Batches",
     .help = "Samples in one pass",
     .marks = RW_OPTION_REQUIRED | RW_OPTION_CHANGES_RESULTS,
     .min = "1"},
    {.name = "rampup-batch-size", .type = RW_OPTION_INTEGERS, .count = 3, .metavar = "S I R", .min = "0"},
    {.name = "train-iters", .type = RW_OPTION_INTEGER, .aliases = "steps"},
    {.name = "seed", .type = RW_OPTION_SEED, .default_value = "1234", .marks = RW_OPTION_CHANGES_RESULTS},
    {.name = "lr", .type = RW_OPTION_REAL, .default_value = "3e-4", .above = "0", .max = "1e4"},
    {.name = "run-dir", .type = RW_OPTION_TEXT, .group = "Logs", .metavar = "DIR", .help = "Either a|b"},
    {.name = "timing-log-option",
     .type = RW_OPTION_CHOICE,
     .choices = "max minmax all",
     .default_value = "minmax"},
    {.name = "barrier-with-level-1-timing",
     .type = RW_OPTION_FLAG,
     .default_value = "true",
     .negations = "no-barrier-with-level-1-timing skip-barriers"},
    {.name = "log-straggler", .type = RW_OPTION_FLAG, .marks = RW_OPTION_PER_RANK},
    {.name = "allow-change", .type = RW_OPTION_TEXTS, .group = "Batches"},
};

static inline int make_options(void **state)
{
    rw_options *options;
    rw_status status = rw_options_create(&options);
    *state = options;
    return status != RW_OK || RW_OPTIONS_DECLARE(options, sample_table) != RW_OK;
}

static inline int destroy_options(void **state)
{
    rw_options_destroy(*state);
    return 0;
}

#define WITH_OPTIONS(test) cmocka_unit_test_setup_teardown(test, make_options, destroy_options)
#define WORDS(...) ((const char *const[]){__VA_ARGS__}), RWI_COUNT(((const char *const[]){__VA_ARGS__}))
#define parse(options, ...) rw_options_parse(options, WORDS(__VA_ARGS__), 0)

/* Checks one member of the options' JSON. */
static inline void assert_value(const rw_options *options, const char *name, const char *json)
{
    char *all;
    assert_ok(rw_options_to_json(options, &all));
    char *key = rwi_format("\"%s\": ", name);
    char *value = strstr(all, key);
    assert_non_null(value);
    value += strlen(key);
    size_t length = strcspn(value, "\n");
    value[length - (value[length - 1] == ',')] = '\0';
    assert_string_equal(value, json);
    free(key);
    rw_free(all);
}

#endif
