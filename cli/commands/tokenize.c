#include "cli.h"

#include <rankwise/tokens.h>

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Where progress goes to a log, a line comes this often. */
#define LOG_INTERVAL_S 10.0

static const char help[] =
    "usage: rankwise tokenize --tokenizer-type TYPE --vocab-file FILE [--merge-file FILE]\n"
    "                         --input PATH... --output-prefix PREFIX [OPTIONS]\n\n"
    "Turns UTF-8 text or JSON Lines, plain or compressed with gzip, zstd, xz or bzip2, into\n"
    "PREFIX.bin and PREFIX.idx. For Parquet, or a tokenizer of another kind, use Python's\n"
    "rankwise.tokens.tokenize().\n\n"
    "  --tokenizer-type TYPE  GPT2BPETokenizer, BertWordPieceLowerCase, BertWordPieceCase,\n"
    "                         HuggingFaceWordPieceLowerCase, HuggingFaceWordPieceCase,\n"
    "                         HuggingFaceTokenizer, TikTokenizer, SentencePieceTokenizer,\n"
    "                         GPTSentencePieceTokenizer, Llama2Tokenizer or NullTokenizer\n"
    "  --vocab-file FILE      vocab.json, vocab.txt, a rank file, or tokenizer.json or its folder\n"
    "  --merge-file FILE      merges.txt, for GPT2BPETokenizer\n"
    "  --vocab-extra-ids N    append N special tokens <extra_id_I>\n"
    "  --vocab-size N         for NullTokenizer and TikTokenizer\n"
    "  --tiktoken-pattern TEXT\n"
    "                         how TikTokenizer splits text: a family's name, or a regular expression\n"
    "  --tiktoken-special-tokens TOKEN...\n"
    "                         its special tokens, in the order of their ids\n"
    "  --tiktoken-num-special-tokens N\n"
    "                         how many ids come before Megatron's list of tokens (default: 1000)\n"
    "  --input PATH...        files and folders, in order; - is standard input\n"
    "  --input-format FORMAT  jsonl; lines (each is a document); whole (each input is one);\n"
    "                         auto (the default) chooses jsonl or lines by name and content\n"
    "  --json-key KEY         the key that holds the text (default: text)\n"
    "  --output-prefix PREFIX\n"
    "  --output-format FORMAT megatron (the default), or llmc for a PREFIX.bin in llm.c's format\n"
    "  --append-eod           end each document with the end-of-document token; without\n"
    "                         this, a line of plain text keeps its line break\n"
    "  --add-special          frame each document as the model expects: [CLS] ... [SEP]\n"
    "  --allow-special        let special tokens spelled out in the text become their ids;\n"
    "                         with both, the files are those of Megatron's preprocess_data.py\n"
    "  --skip-bad-lines       count bad lines and go on\n"
    "  --max-line-bytes N     the longest line to accept (default: 67108864)\n"
    "  --threads N            default: every core; the output is the same for any count\n"
    "  --quiet                no progress and no summary\n";

typedef struct request {
    rw_tokenizer_options tokenizer;
    rw_tokenize_options options;
    cli_paths inputs, special_tokens;
    char *joined_special_tokens;
    const char *output_prefix;
    bool quiet;
} request;

static int parse(int argc, char **argv, request *wanted)
{
    static const char *const input_formats[] = {"auto", "jsonl", "lines", "whole", NULL};
    static const char *const output_formats[] = {"megatron", "llmc", NULL};
    rw_tokenize_options *options = &wanted->options;
    int64_t extra_ids = 0, special_token_count = 0, vocab_size = 0, input_format = 0, output_format = 0,
            max_line_bytes = (int64_t)options->max_line_bytes, threads = options->threads, log_interval,
            partitions = 1;
    bool append_eod = false, add_special = false, allow_special = false, keeps_order = false,
         splits_sentences = false;
    const cli_flag flags[] = {
        {"tokenizer-type", .text = &wanted->tokenizer.type},
        {"vocab-file", "tokenizer-model", .path = &wanted->tokenizer.vocab_file},
        {"merge-file", .path = &wanted->tokenizer.merge_file},
        {"vocab-extra-ids", .number = &extra_ids, .max = INT32_MAX},
        {"vocab-size", .number = &vocab_size, .min = 1, .max = INT32_MAX},
        {"tiktoken-pattern", .text = &wanted->tokenizer.pattern},
        {"tiktoken-special-tokens", "tokenizer-special-tokens", .paths = &wanted->special_tokens,
         .is_verbatim = true},
        {"tiktoken-num-special-tokens", .number = &special_token_count, .min = 1, .max = INT32_MAX},
        {"input", .paths = &wanted->inputs},
        {"input-format", .number = &input_format, .choices = input_formats},
        {"json-key", "json-keys", .text = &options->json_key},
        {"output-prefix", .path = &wanted->output_prefix},
        {"output-format", .number = &output_format, .choices = output_formats},
        {"append-eod", .on = &append_eod},
        {"add-special", .on = &add_special},
        {"allow-special", .on = &allow_special},
        {"skip-bad-lines", .on = &options->skip_bad_lines},
        {"max-line-bytes", .number = &max_line_bytes, .min = 1, .max = 1 << 30},
        {"threads", "workers", .number = &threads, .min = 1, .max = INT32_MAX},
        {"quiet", .on = &wanted->quiet},
        /* Megatron's, so that its command lines work. */
        {"log-interval", .number = &log_interval, .min = 1, .max = INT64_MAX},
        {"partitions", .number = &partitions, .min = 1, .max = INT32_MAX},
        {"keep-sequential-samples", .on = &keeps_order},
        {"split-sentences", .on = &splits_sentences},
        {0},
    };
    if (!cli_parse(argc, argv, flags, true))
        return CLI_USAGE;
    wanted->tokenizer.extra_ids = (int32_t)extra_ids;
    wanted->tokenizer.vocab_size = (int32_t)vocab_size;
    wanted->tokenizer.special_token_count = (int32_t)special_token_count;
    options->input_format = (rw_corpus_format)input_format;
    options->output_format = (rw_tokens_format)output_format;
    options->max_line_bytes = (size_t)max_line_bytes;
    options->threads = (int)threads;
    options->encode_flags = (append_eod ? RW_ENCODE_APPEND_EOD : 0u) |
                            (add_special ? RW_ENCODE_ADD_SPECIAL : 0u) |
                            (allow_special ? RW_ENCODE_ALLOW_SPECIAL : 0u);
    if (optind < argc)
        return cli_usage("unexpected argument \"%s\"; name the inputs after --input", argv[optind]);
    if (partitions > 1 && !keeps_order)
        return cli_usage(
            "--partitions deals the documents out of their order, which rankwise keeps; leave it out, "
            "or add --keep-sequential-samples");
    if (splits_sentences)
        return cli_usage(
            "--split-sentences is not supported; split them first, and give each document as a JSON "
            "list of its sentences");
    if (!wanted->tokenizer.type)
        return cli_usage("--tokenizer-type is required");
    if (wanted->inputs.count == 0)
        return cli_usage("--input is required; - reads standard input");
    return wanted->output_prefix ? CLI_OK : cli_usage("--output-prefix is required");
}

/* The library takes them as one string. */
static int join_special_tokens(request *wanted)
{
    const cli_paths *tokens = &wanted->special_tokens;
    size_t bytes = 0;
    for (size_t i = 0; i < tokens->count; i++) {
        if (!*tokens->items[i] || strchr(tokens->items[i], ' '))
            return cli_usage("the special token \"%s\" is empty or has a space", tokens->items[i]);
        bytes += strlen(tokens->items[i]) + 1;
    }
    if (bytes == 0)
        return CLI_OK;
    char *end = wanted->joined_special_tokens = malloc(bytes);
    if (!end)
        return cli_fail("out of memory");
    for (size_t i = 0; i < tokens->count; i++)
        end = stpcpy(stpcpy(end, i ? " " : ""), tokens->items[i]);
    wanted->tokenizer.special_tokens = wanted->joined_special_tokens;
    return CLI_OK;
}

static volatile sig_atomic_t caught_signal;

static void note_signal(int number)
{
    caught_signal = number;
}

/* The first signal lets the work clean up, and a second one kills. One that is ignored, as under nohup, stays
 * so. */
static void catch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESETHAND | SA_RESTART}, previous;
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        if (sigaction(numbers[i], NULL, &previous) == 0 && previous.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    }
    signal(SIGXFSZ, SIG_IGN);
}

typedef struct display {
    bool quiet, on_terminal;
    double start_s, shown_s;
} display;

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void erase_progress(const display *screen)
{
    if (screen->on_terminal && !screen->quiet)
        fputs("\r\033[K", stderr);
}

static void show_warning(void *context, rw_log_level level, const char *message)
{
    (void)level;
    erase_progress(context);
    cli_warn("%s", message);
}

static rw_status show_progress(void *context, const rw_tokenize_report *report)
{
    display *screen = context;
    if (caught_signal)
        return rw_set_error(RW_ERR_STATE, "interrupted; nothing is written");
    if (screen->quiet || (!screen->on_terminal && now_s() - screen->shown_s < LOG_INTERVAL_S))
        return RW_OK;
    screen->shown_s = now_s();
    double megabytes = (double)report->input_bytes / 1e6, total = (double)report->total_input_bytes / 1e6;
    char share[64] = "";
    if (total > 0)
        snprintf(share, sizeof share, " of %.1f (%.0f%%)", total, 100 * megabytes / total);
    erase_progress(screen);
    fprintf(stderr, "%.1f MB%s, %" PRIu64 " documents, %" PRIu64 " tokens, %.0f MB/s%s", megabytes, share,
            report->documents, report->tokens, megabytes / (screen->shown_s - screen->start_s),
            screen->on_terminal ? "" : "\n");
    return RW_OK;
}

static void print_formats(const request *wanted, const rw_tokenize_report *report)
{
    if (report->jsonl_inputs > 0 && report->text_inputs > 0)
        printf("JSON Lines (%" PRIu64 " of the inputs) and lines of plain text (%" PRIu64 ")",
               report->jsonl_inputs, report->text_inputs);
    else if (report->jsonl_inputs > 0)
        fputs("JSON Lines", stdout);
    else
        fputs(wanted->options.input_format == RW_CORPUS_WHOLE ? "whole plain text" : "lines of plain text",
              stdout);
}

static void print_summary(const request *wanted, const rw_tokenize_report *report, double elapsed_s)
{
    if (report->skipped_lines > 0)
        cli_warn("skipped %" PRIu64 " bad line%s", report->skipped_lines,
                 report->skipped_lines == 1 ? "" : "s");
    if (wanted->quiet)
        return;
    printf("%" PRIu64 " tokens in %" PRIu64 " document%s, from %.1f MB read as ", report->tokens,
           report->documents, report->documents == 1 ? "" : "s", (double)report->input_bytes / 1e6);
    print_formats(wanted, report);
    cli_print_line(" in %.2f s: %s.bin%s", elapsed_s, wanted->output_prefix,
                   wanted->options.output_format == RW_TOKENS_MEGATRON ? " and .idx" : "");
}

static int tokenize(request *wanted)
{
    rw_tokenizer *tokenizer;
    rw_status status = rw_tokenizer_create(&wanted->tokenizer, &tokenizer);
    if (status != RW_OK)
        return cli_fail_library();
    display screen = {wanted->quiet, isatty(STDERR_FILENO), now_s(), now_s()};
    wanted->options.progress = show_progress;
    wanted->options.progress_context = &screen;
    rw_log_set_sink(RW_LOG_WARNING, show_warning, &screen);
    catch_signals();

    rw_tokenize_report report = RW_TOKENIZE_REPORT_INIT;
    status = rw_tokenize(tokenizer, wanted->inputs.items, wanted->inputs.count, wanted->output_prefix,
                         &wanted->options, &report);
    rw_log_set_sink(RW_LOG_WARNING, NULL, NULL);
    rw_tokenizer_destroy(tokenizer);
    erase_progress(&screen);
    if (status == RW_OK) {
        print_summary(wanted, &report, now_s() - screen.start_s);
        return CLI_OK;
    }
    cli_fail_library();
    if (caught_signal)
        raise(caught_signal);
    return CLI_FAILED;
}

static int run(int argc, char **argv)
{
    request wanted = {.tokenizer = RW_TOKENIZER_OPTIONS_INIT,
                      .options = RW_TOKENIZE_OPTIONS_INIT,
                      .inputs.items = calloc((size_t)argc, sizeof(char *)),
                      .special_tokens.items = calloc((size_t)argc, sizeof(char *))};
    int exit_code = wanted.inputs.items && wanted.special_tokens.items ? parse(argc, argv, &wanted)
                                                                       : cli_fail("out of memory");
    if (exit_code == CLI_OK)
        exit_code = join_special_tokens(&wanted);
    if (exit_code == CLI_OK)
        exit_code = tokenize(&wanted);
    free(wanted.inputs.items);
    free(wanted.special_tokens.items);
    free(wanted.joined_special_tokens);
    return exit_code;
}

const cli_command cli_tokenize = {"turn text or JSON Lines into a token file", help, run};
