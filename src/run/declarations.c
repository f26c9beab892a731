/* The run's own options. docs/run-options.md is generated from this table. */
#include "run/settings.h"

#include <rankwise/run.h>

#include "base/error.h"
#include "base/memory.h"

#include <string.h>

#define RESULTS RW_OPTION_CHANGES_RESULTS
#define LARGEST_INT "2147483647"

/* clang-format off */
static const rw_option table[] = {
    {"seed", RW_OPTION_SEED, "1234", "The root of every random number and of the sample order.",
     .group = "Run", .marks = RESULTS},
    {"train-iters", RW_OPTION_INTEGER, NULL, "The run finishes after this many steps.", .min = "0"},
    {"train-samples", RW_OPTION_INTEGER, NULL, "Or with the step that reaches this many samples.", .min = "0"},
    {"skip-steps", RW_OPTION_INTEGERS, NULL, "Steps, counted from 0, whose samples are passed over.",
     .marks = RESULTS, .min = "0"},
    {"threads", RW_OPTION_INTEGER, "1", "Compute threads for each rank. A resume restores it.",
     .marks = RESULTS, .min = "1", .max = "4096"},
    {"sum-order", RW_OPTION_CHOICE, "tree",
     "How gradients add up. Serial equals a plain loop on one process, and tree sends less.",
     .marks = RESULTS, .choices = "tree serial"},

    {"micro-batch-size", RW_OPTION_INTEGER, NULL, "Samples in one forward and backward pass.",
     .group = "Batches", .marks = RESULTS | RW_OPTION_REQUIRED, .min = "1", .max = LARGEST_INT},
    {"global-batch-size", RW_OPTION_INTEGER, NULL, "Samples in a step, over all ranks. Unset, one micro-batch.",
     .marks = RESULTS, .min = "1", .max = LARGEST_INT},
    {"rampup-batch-size", RW_OPTION_INTEGERS, NULL, "Grows the batch from START by INCREMENT over SAMPLES.",
     .marks = RESULTS, .min = "0", .count = 3, .metavar = "START INCREMENT SAMPLES"},
    {"step-batch-size-schedule", RW_OPTION_TEXT, NULL,
     "Batch sizes by threshold, as in \"0:256 2M:512\". Thresholds are tokens if --seq-length is set.",
     .marks = RESULTS, .metavar = "SCHEDULE"},
    {"decrease-batch-size-if-needed", RW_OPTION_FLAG, NULL, "Rounds a batch down to whole micro-batches.",
     .marks = RESULTS},
    {"seq-length", RW_OPTION_INTEGER, NULL, "Tokens in a sample.", .marks = RESULTS, .min = "1", .max = LARGEST_INT},

    {"tensor-model-parallel-size", RW_OPTION_INTEGER, "1", "Ranks along the mesh's tp axis.",
     .group = "Ranks", .min = "1", .max = LARGEST_INT},
    {"pipeline-model-parallel-size", RW_OPTION_INTEGER, "1", "Ranks along the mesh's pp axis.",
     .min = "1", .max = LARGEST_INT},
    {"bind", RW_OPTION_CHOICE, "none", "Binds each rank to CPUs and memory near its GPU.",
     .marks = RW_OPTION_PER_RANK, .choices = "exclusive node socket none"},
    {"timeout", RW_OPTION_REAL, NULL, "The longest wait for another rank. Unset, 30 minutes.",
     .marks = RW_OPTION_PER_RANK, .min = "0.001", .max = "1e9", .metavar = "SECONDS"},
    {"watchdog", RW_OPTION_FLAG, "true", "Ends a process that is stuck in the step loop.", .marks = RW_OPTION_PER_RANK},
    {"watchdog-timeout", RW_OPTION_REAL, NULL,
     "How long counts as stuck. Unset, twice --timeout on several ranks, and never on one.",
     .marks = RW_OPTION_PER_RANK, .min = "0.001", .max = "1e9", .metavar = "SECONDS"},

    {"run-dir", RW_OPTION_TEXT, NULL, "Where the run saves, and resumes from.",
     .group = "Saving and resuming", .marks = RW_OPTION_PER_RANK, .aliases = "save", .metavar = "DIR"},
    {"load", RW_OPTION_TEXT, NULL, "Another run, or one step of it, for a new --run-dir to continue.",
     .metavar = "DIR"},
    {"save-interval", RW_OPTION_INTEGER, NULL, "Saves every N steps, as well as at a stop and at the end.", .min = "1"},
    {"save-interval-in-mins", RW_OPTION_REAL, NULL,
     "Also saves when the last save is this old. With neither interval set, 60.", .above = "0", .metavar = "MINUTES"},
    {"async-save", RW_OPTION_FLAG, NULL, "The saves at intervals copy the state, and write it while the steps go on.",
     .marks = 0},
    {"save-frozen", RW_OPTION_FLAG, "true", "Writes frozen weights too. Without it, they are recorded by digest.",
     .marks = 0},
    {"keep-last", RW_OPTION_INTEGER, NULL, "Keeps only this many of the newest checkpoints.", .min = "1"},
    {"keep-every", RW_OPTION_INTEGER, NULL, "With --keep-last, also keeps steps that are multiples of N.", .min = "1"},
    {"allow-change", RW_OPTION_TEXTS, NULL, "Options that may change on resume although results will, or \"data\".",
     .metavar = "NAME"},

    {"exit-signal-handler", RW_OPTION_FLAG, NULL,
     "Saves and stops when any rank gets an --exit-signal, Ctrl-C or a hang-up.", .group = "Stopping"},
    {"exit-signal", RW_OPTION_TEXTS, "SIGTERM,SIGUSR1", "The signals that ask for a stop.", .metavar = "SIGNAL"},
    {"exit-interval", RW_OPTION_INTEGER, NULL, "Saves and stops when the step is a multiple of N.", .min = "1"},
    {"exit-duration-in-mins", RW_OPTION_REAL, NULL, "Saves and stops after this long.", .above = "0",
     .metavar = "MINUTES"},
    {"exit-before-time-limit", RW_OPTION_FLAG, "true", "Saves and stops before Slurm's time limit, or --end-time.",
     .marks = 0},
    {"end-time", RW_OPTION_REAL, NULL, "When the job will be killed, as from date +%s. Unset, Slurm is asked.",
     .marks = RW_OPTION_PER_RANK, .min = "1e9", .max = "1e11", .metavar = "SECONDS"},
    {"exit-margin", RW_OPTION_REAL, "30", "Time to spare at that limit, beyond a step and two saves.",
     .min = "0", .max = "1e9", .metavar = "SECONDS"},
    {"adlr-autoresume", RW_OPTION_FLAG, NULL, "After a stop, has the scheduler start the job again.",
     .aliases = "auto-resume"},
    {"adlr-autoresume-interval", RW_OPTION_INTEGER, "1000", "Steps between asking auto-resume whether to stop.",
     .min = "1"},
    {"max-restarts-without-progress", RW_OPTION_INTEGER, "3", "Slurm's requeue gives up after this many.",
     .min = "1", .max = LARGEST_INT},

    {"trace", RW_OPTION_FLAG, "true", "Records each step's digests in --run-dir, for rankwise diff.", .group = "Trace"},
    {"trace-interval", RW_OPTION_INTEGER, "100",
     "Steps between digests of each tensor, which also compare replicas; 0 for only at saves.", .min = "0"},
    {"allow-drift", RW_OPTION_FLAG, NULL, "Replicas that differ in mid-run give a warning, not an error.", .marks = 0},

    {"log-interval", RW_OPTION_INTEGER, "100", "Steps between progress reports.", .group = "Logging", .min = "1"},
    {"tensorboard-dir", RW_OPTION_TEXT, NULL, "Where the last rank writes. Unset, tensorboard/ in --run-dir.",
     .metavar = "DIR"},
    {"tensorboard-queue-size", RW_OPTION_INTEGER, "1000", "Records that may wait to be written.",
     .min = "1", .max = "1000000"},
    {"tensorboard-log-interval", RW_OPTION_INTEGER, "1", "Steps between the run's scalars.", .min = "1"},
    {"log-timers-to-tensorboard", RW_OPTION_FLAG, NULL, "Also writes each timer report as NAME-time scalars.",
     .marks = 0},
    {"timing-log-level", RW_OPTION_INTEGER, "0", "Timers above this level are off.", .min = "0", .max = "2"},
    {"timing-log-option", RW_OPTION_CHOICE, "minmax", "What a timer report shows of the ranks.",
     .choices = "max minmax all table"},
    {"barrier-with-level-1-timing", RW_OPTION_FLAG, "true", "Lets level-1 timers wait at their barriers.",
     .aliases = "barrier-with-l1-time"},
    {"log-straggler", RW_OPTION_FLAG, NULL, "Adds the ranks that lag to each timer report.", .marks = 0},
    {"straggler-minmax-count", RW_OPTION_INTEGER, "1", "The most stragglers to name for a timer.",
     .min = "1", .max = LARGEST_INT},

    {"tokenizer-type", RW_OPTION_TEXT, NULL, "Such as GPT2BPETokenizer. Unset, the files given decide.",
     .group = "Tokenizer", .marks = RESULTS, .metavar = "TYPE"},
    {"vocab-file", RW_OPTION_TEXT, NULL, "A vocab.json, a vocab.txt, a tokenizer.json or a file of ranks.",
     .aliases = "tokenizer-model", .metavar = "FILE"},
    {"merge-file", RW_OPTION_TEXT, NULL, "The merges that go with a vocab.json.", .metavar = "FILE"},
    {"vocab-size", RW_OPTION_INTEGER, NULL, "The size of a NullTokenizer, or of Megatron's TikTokenizer.",
     .marks = RESULTS, .min = "1", .max = LARGEST_INT},
    {"tiktoken-pattern", RW_OPTION_TEXT, NULL, "How a TikTokenizer splits text: a name or a regular expression.",
     .marks = RESULTS, .metavar = "PATTERN"},
    {"tiktoken-special-tokens", RW_OPTION_TEXTS, NULL, "A TikTokenizer's special tokens, in the order of their ids.",
     .marks = RESULTS, .metavar = "TOKEN"},
    {"tiktoken-num-special-tokens", RW_OPTION_INTEGER, NULL, "How many ids come before Megatron's list of ranks.",
     .marks = RESULTS, .min = "1", .max = LARGEST_INT},
    {"vocab-extra-ids", RW_OPTION_INTEGER, "0", "Appends this many <extra_id_N> tokens.",
     .marks = RESULTS, .min = "0", .max = LARGEST_INT},
    {"make-vocab-size-divisible-by", RW_OPTION_INTEGER, "128", "Pads the vocabulary to a multiple of N.",
     .marks = RESULTS, .min = "1", .max = LARGEST_INT},
};
/* clang-format on */

rw_status rw_run_options_create(rw_options **out)
{
    RWI_TRY(rw_options_create(out));
    rw_status status = RW_OPTIONS_DECLARE(*out, table);
    if (status != RW_OK) {
        rw_options_destroy(*out);
        *out = NULL;
    }
    return status;
}

bool rwi_run_declares(const char *name)
{
    for (size_t i = 0; i < RWI_COUNT(table); i++) {
        if (strcmp(table[i].name, name) == 0)
            return true;
    }
    return false;
}

#define READ_FLAG(name) RWI_TRY(rw_options_flag(options, #name, &out->name));
#define READ_INTEGER(name) RWI_TRY(rw_options_integer(options, #name, &out->name));
#define READ_REAL(name) RWI_TRY(rw_options_real(options, #name, &out->name));
#define READ_TEXT(name) RWI_TRY(rw_options_text(options, #name, &out->name));

rw_status rwi_run_read_settings(const rw_options *options, rwi_run_settings *out)
{
    *out = (rwi_run_settings){.train_iters = -1, .train_samples = -1};
    for (const rw_option *row = table; row < table + sizeof table / sizeof *table; row++) {
        const rw_option *found;
        if (rw_options_find(options, row->name, &found) != RW_OK || found->type != row->type)
            return rwi_fail(RW_ERR_INVALID, "the options lack --%s; make them with rw_run_options_create()",
                            row->name);
    }
    RWI_RUN_SETTINGS(READ_FLAG, READ_INTEGER, READ_REAL, READ_TEXT)
    RWI_TRY(rw_options_integers(options, "skip-steps", &out->skip_steps, &out->skip_step_count));
    RWI_TRY(rw_options_integers(options, "rampup-batch-size", &out->rampup_batch_size, &out->rampup_count));
    RWI_TRY(rw_options_texts(options, "allow-change", &out->allow_change, &out->allow_change_count));
    RWI_TRY(rw_options_texts(options, "exit-signal", &out->exit_signal, &out->exit_signal_count));
    return rw_options_seed(options, "seed", &out->seed);
}
