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
    "                         --input FILE... --output-prefix PREFIX [OPTIONS]\n\n"
    "Turns UTF-8 text or JSON Lines, plain or gzipped, into PREFIX.bin and PREFIX.idx.\n\n"
    "  --tokenizer-type TYPE  GPT2BPETokenizer, BertWordPieceLowerCase, BertWordPieceCase,\n"
    "                         HuggingFaceWordPieceLowerCase, HuggingFaceWordPieceCase,\n"
    "                         HuggingFaceTokenizer or NullTokenizer\n"
    "  --vocab-file FILE      vocab.json, vocab.txt or tokenizer.json\n"
    "  --merge-file FILE      merges.txt, for GPT2BPETokenizer\n"
    "  --vocab-extra-ids N    append N special tokens <extra_id_I>\n"
    "  --vocab-size N         for NullTokenizer\n"
    "  --input FILE...        the inputs, in order; - is standard input\n"
    "  --input-format FORMAT  jsonl; lines (each is a document); whole (each input is one);\n"
    "                         auto (the default) chooses jsonl or lines by name and content\n"
    "  --json-key KEY         the key that holds the text (default: text)\n"
    "  --output-prefix PREFIX\n"
    "  --output-format FORMAT megatron (the default), or llmc for a PREFIX.bin in llm.c's format\n"
    "  --append-eod           end each document with the end-of-document token; without\n"
    "                         this, a line of plain text keeps its line break\n"
    "  --add-special          frame each document as the model expects: [CLS] ... [SEP]\n"
    "  --allow-special        let special tokens spelled out in the text become their ids\n"
    "  --skip-bad-lines       count bad lines and go on\n"
    "  --max-line-bytes N     the longest line to accept (default: 67108864)\n"
    "  --threads N            default: every core; the output is the same for any count\n"
    "  --quiet                no progress and no summary\n";

enum {
    TYPE = 256,
    VOCAB_FILE,
    MERGE_FILE,
    EXTRA_IDS,
    VOCAB_SIZE,
    INPUT,
    INPUT_FORMAT,
    JSON_KEY,
    OUTPUT_PREFIX,
    OUTPUT_FORMAT,
    APPEND_EOD,
    ADD_SPECIAL,
    ALLOW_SPECIAL,
    SKIP_BAD_LINES,
    MAX_LINE_BYTES,
    THREADS,
    QUIET,
};

static const struct option known_options[] = {
    {"tokenizer-type", required_argument, NULL, TYPE},
    {"vocab-file", required_argument, NULL, VOCAB_FILE},
    {"tokenizer-model", required_argument, NULL, VOCAB_FILE},
    {"merge-file", required_argument, NULL, MERGE_FILE},
    {"vocab-extra-ids", required_argument, NULL, EXTRA_IDS},
    {"vocab-size", required_argument, NULL, VOCAB_SIZE},
    {"input", required_argument, NULL, INPUT},
    {"input-format", required_argument, NULL, INPUT_FORMAT},
    {"json-key", required_argument, NULL, JSON_KEY},
    {"json-keys", required_argument, NULL, JSON_KEY},
    {"output-prefix", required_argument, NULL, OUTPUT_PREFIX},
    {"output-format", required_argument, NULL, OUTPUT_FORMAT},
    {"append-eod", no_argument, NULL, APPEND_EOD},
    {"add-special", no_argument, NULL, ADD_SPECIAL},
    {"allow-special", no_argument, NULL, ALLOW_SPECIAL},
    {"skip-bad-lines", no_argument, NULL, SKIP_BAD_LINES},
    {"max-line-bytes", required_argument, NULL, MAX_LINE_BYTES},
    {"threads", required_argument, NULL, THREADS},
    {"workers", required_argument, NULL, THREADS},
    {"quiet", no_argument, NULL, QUIET},
    {NULL, 0, NULL, 0},
};

typedef struct request {
    rw_tokenizer_options tokenizer;
    rw_tokenize_options options;
    const char **inputs;
    size_t input_count;
    const char *output_prefix;
    bool quiet;
} request;

/* `names` ends in NULL. */
static bool parse_choice(const char *option, const char *const *names, const char *hint, int64_t *index)
{
    for (*index = 0; names[*index]; ++*index) {
        if (strcmp(optarg, names[*index]) == 0)
            return true;
    }
    cli_usage("%s is \"%s\"; give %s", option, optarg, hint);
    return false;
}

static bool take_value(request *wanted, int option)
{
    static const char *const input_formats[] = {"auto", "jsonl", "lines", "whole", NULL};
    static const char *const output_formats[] = {"megatron", "llmc", NULL};
    int64_t value = 0;
    bool is_valid = false;
    if (option == EXTRA_IDS) {
        is_valid = cli_parse_integer("--vocab-extra-ids", optarg, 0, INT32_MAX, &value);
        wanted->tokenizer.extra_ids = (int32_t)value;
    } else if (option == VOCAB_SIZE) {
        is_valid = cli_parse_integer("--vocab-size", optarg, 1, INT32_MAX, &value);
        wanted->tokenizer.vocab_size = (int32_t)value;
    } else if (option == MAX_LINE_BYTES) {
        is_valid = cli_parse_integer("--max-line-bytes", optarg, 1, 1 << 30, &value);
        wanted->options.max_line_bytes = (size_t)value;
    } else if (option == THREADS) {
        is_valid = cli_parse_integer("--threads", optarg, 1, INT32_MAX, &value);
        wanted->options.threads = (int)value;
    } else if (option == INPUT_FORMAT) {
        is_valid = parse_choice("--input-format", input_formats, "auto, jsonl, lines or whole", &value);
        wanted->options.input_format = (rw_corpus_format)value;
    } else if (option == OUTPUT_FORMAT) {
        is_valid = parse_choice("--output-format", output_formats, "megatron or llmc", &value);
        wanted->options.output_format = (rw_tokens_format)value;
    }
    return is_valid;
}

static bool take_option(request *wanted, int option, int argc, char **argv)
{
    switch (option) {
    case INPUT:
        wanted->inputs[wanted->input_count++] = optarg;
        while (optind < argc && (argv[optind][0] != '-' || argv[optind][1] == '\0'))
            wanted->inputs[wanted->input_count++] = argv[optind++];
        return true;
    case TYPE:
        wanted->tokenizer.type = optarg;
        return true;
    case VOCAB_FILE:
        wanted->tokenizer.vocab_file = optarg;
        return true;
    case MERGE_FILE:
        wanted->tokenizer.merge_file = optarg;
        return true;
    case JSON_KEY:
        wanted->options.json_key = optarg;
        return true;
    case OUTPUT_PREFIX:
        wanted->output_prefix = optarg;
        return true;
    case APPEND_EOD:
        wanted->options.encode_flags |= RW_ENCODE_APPEND_EOD;
        return true;
    case ADD_SPECIAL:
        wanted->options.encode_flags |= RW_ENCODE_ADD_SPECIAL;
        return true;
    case ALLOW_SPECIAL:
        wanted->options.encode_flags |= RW_ENCODE_ALLOW_SPECIAL;
        return true;
    case SKIP_BAD_LINES:
        wanted->options.skip_bad_lines = true;
        return true;
    case QUIET:
        wanted->quiet = true;
        return true;
    default:
        return take_value(wanted, option);
    }
}

static int parse(int argc, char **argv, request *wanted)
{
    for (int option; (option = cli_next_option(argc, argv, known_options)) != -1;) {
        if (!take_option(wanted, option, argc, argv))
            return CLI_USAGE;
    }
    if (optind < argc)
        return cli_usage("unexpected argument \"%s\"; name the inputs after --input", argv[optind]);
    if (!wanted->tokenizer.type)
        return cli_usage("--tokenizer-type is required");
    if (wanted->input_count == 0)
        return cli_usage("--input is required; - reads standard input");
    return wanted->output_prefix ? CLI_OK : cli_usage("--output-prefix is required");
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
    fprintf(stderr, "rankwise tokenize: %s\n", message);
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
        fprintf(stderr, "rankwise tokenize: skipped %" PRIu64 " bad line%s\n", report->skipped_lines,
                report->skipped_lines == 1 ? "" : "s");
    if (wanted->quiet)
        return;
    printf("%" PRIu64 " tokens in %" PRIu64 " document%s, from %.1f MB read as ", report->tokens,
           report->documents, report->documents == 1 ? "" : "s", (double)report->input_bytes / 1e6);
    print_formats(wanted, report);
    printf(" in %.2f s: %s.bin%s\n", elapsed_s, wanted->output_prefix,
           wanted->options.output_format == RW_TOKENS_MEGATRON ? " and .idx" : "");
}

static int tokenize(request *wanted)
{
    rw_tokenizer *tokenizer;
    if (rw_tokenizer_create(&wanted->tokenizer, &tokenizer) != RW_OK)
        return cli_fail_library();
    display screen = {wanted->quiet, isatty(STDERR_FILENO), now_s(), now_s()};
    wanted->options.progress = show_progress;
    wanted->options.progress_context = &screen;
    rw_log_set_sink(RW_LOG_WARNING, show_warning, &screen);
    catch_signals();

    rw_tokenize_report report = RW_TOKENIZE_REPORT_INIT;
    rw_status status = rw_tokenize(tokenizer, wanted->inputs, wanted->input_count, wanted->output_prefix,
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
                      .inputs = calloc((size_t)argc, sizeof *wanted.inputs)};
    if (!wanted.inputs)
        return cli_fail("out of memory");
    int exit_code = parse(argc, argv, &wanted);
    if (exit_code == CLI_OK)
        exit_code = tokenize(&wanted);
    free(wanted.inputs);
    return exit_code;
}

const cli_command cli_tokenize = {"turn text or JSON Lines into a token file", help, run};
