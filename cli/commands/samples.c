#include "cli.h"

#include <rankwise/job.h>
#include <rankwise/run.h>

#include <stdlib.h>

/* The run's options that choose a tokenizer, but for the list of special tokens. The files come first. */
static const char *const option_names[] = {"vocab-file",
                                           "merge-file",
                                           "tokenizer-type",
                                           "vocab-size",
                                           "vocab-extra-ids",
                                           "tiktoken-pattern",
                                           "tiktoken-num-special-tokens"};
#define OPTION_COUNT (sizeof option_names / sizeof *option_names)
#define FILE_COUNT 2

typedef struct request {
    const char *run_dir, *values[OPTION_COUNT];
    cli_paths special_tokens;
    int64_t step;
    bool json;
} request;

static bool parse(int argc, char **argv, request *wanted)
{
    cli_flag flags[OPTION_COUNT + 4] = {
        [OPTION_COUNT] = {"tiktoken-special-tokens", .paths = &wanted->special_tokens, .is_verbatim = true},
        {"step", .number = &wanted->step, .min = 1, .max = INT64_MAX},
        {"json", .on = &wanted->json}};
    for (size_t i = 0; i < OPTION_COUNT; i++) {
        flags[i].name = option_names[i];
        *(i < FILE_COUNT ? &flags[i].path : &flags[i].text) = &wanted->values[i];
    }
    flags[0].alias = "tokenizer-model";
    wanted->run_dir = cli_run_directory(argc, argv, flags);
    if (wanted->run_dir && wanted->step == 0)
        cli_usage("--step is required; steps count from 1, as in the logs");
    return wanted->run_dir && wanted->step > 0;
}

/* By way of a run's options, so that a run's own flags give the same tokenizer here. */
static rw_status create_tokenizer(const request *wanted, rw_tokenizer **out)
{
    rw_options *options;
    rw_status status = rw_run_options_create(&options);
    for (size_t i = 0; i < OPTION_COUNT && status == RW_OK; i++) {
        if (wanted->values[i])
            status = rw_options_set_verbatim(options, option_names[i], &wanted->values[i], 1);
    }
    if (status == RW_OK && wanted->special_tokens.count > 0)
        status = rw_options_set_verbatim(options, "tiktoken-special-tokens", wanted->special_tokens.items,
                                         wanted->special_tokens.count);
    if (status == RW_OK)
        status = rw_run_tokenizer_create(options, out);
    rw_options_destroy(options);
    return status;
}

static int show(const request *wanted)
{
    rw_tokenizer *tokenizer = NULL;
    rw_job_samples *samples = NULL;
    int exit_code = CLI_OK;
    if (create_tokenizer(wanted, &tokenizer) == RW_OK &&
        rw_job_samples_read(wanted->run_dir, (uint64_t)wanted->step, tokenizer, &samples) == RW_OK)
        cli_print_report(wanted->json, samples->json, samples->page);
    else
        exit_code = cli_fail_library();
    rw_job_samples_destroy(samples);
    rw_tokenizer_destroy(tokenizer);
    return exit_code;
}

static int run(int argc, char **argv)
{
    request wanted = {.special_tokens.items = calloc((size_t)argc, sizeof(char *))};
    if (!wanted.special_tokens.items)
        return cli_fail("out of memory");
    int exit_code = parse(argc, argv, &wanted) ? show(&wanted) : CLI_USAGE;
    free(wanted.special_tokens.items);
    return exit_code;
}

const cli_command cli_samples = {
    .summary = "name the samples and documents behind a step",
    .help = "usage: rankwise samples RUN_DIR --step N [--json] [--vocab-file FILE [--merge-file FILE]]\n"
            "\n"
            "Names the source and the sample at each position of a step, and for token files the documents.\n"
            "Given the tokenizer, it prints their text. It changes nothing, and the run may be running.\n"
            "\n"
            "  --step N               counted from 1, as in the logs, TensorBoard and rankwise diff\n"
            "  --json                 print one JSON object\n"
            "  --vocab-file FILE      a tokenizer.json; or with --merge-file, a vocab.json\n"
            "  --merge-file FILE\n"
            "  --tokenizer-type TYPE  for other tokenizers, with the flags of rankwise tokenize:\n"
            "                         --vocab-size, --vocab-extra-ids, --tiktoken-pattern,\n"
            "                         --tiktoken-special-tokens and --tiktoken-num-special-tokens\n",
    .run = run,
};
