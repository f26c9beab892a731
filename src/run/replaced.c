/* Replacing an open run's options. Most of its own have taken effect by then, and files must say so. */
#include "run/run.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

#define WHERE "the run's options"

/* The run, or the program on its behalf, looks these up whenever it needs them. */
static const char *const read_when_needed[] = {"skip-steps",
                                               "load",
                                               "allow-change",
                                               "allow-drift",
                                               "exit-before-time-limit",
                                               "end-time",
                                               "max-restarts-without-progress",
                                               "log-timers-to-tensorboard",
                                               "timing-log-option",
                                               "log-straggler",
                                               "straggler-minmax-count",
                                               "tokenizer-type",
                                               "vocab-file",
                                               "merge-file",
                                               "vocab-size",
                                               "vocab-extra-ids",
                                               "tiktoken-pattern",
                                               "tiktoken-special-tokens",
                                               "tiktoken-num-special-tokens",
                                               "make-vocab-size-divisible-by"};

const rw_options *rwi_run_options_in_force(const rw_run *run)
{
    return run->in_force ? run->in_force : run->options;
}

static bool has_taken_effect(const rw_run *run, const char *name)
{
    for (size_t i = 0; i < RWI_COUNT(read_when_needed); i++) {
        if (strcmp(read_when_needed[i], name) == 0)
            return false;
    }
    if (strcmp(name, "threads") == 0)
        return run->has_stepped;
    if (strcmp(name, "seq-length") == 0)
        return rw_options_source(rwi_run_options_in_force(run), "step-batch-size-schedule") !=
               RW_SOURCE_UNSET;
    return rwi_run_declares(name);
}

static rw_status restore_what_took_effect(const rw_run *run, const char *before, rw_options *options)
{
    const rw_option *row;
    for (size_t i = 0; (row = rw_options_at(run->options, i)); i++) {
        if (!has_taken_effect(run, row->name))
            continue;
        RWI_TRY(rw_options_set(options, row->name, NULL));
        RWI_TRY(rw_options_set_default(options, row->name, NULL));
        RWI_TRY(rw_options_inherit(options, before, WHERE, row->name));
    }
    return RW_OK;
}

static rw_status replace(rw_run *run, const char *before, rw_options **given, rw_options **in_force)
{
    rwi_run_settings settings;
    RWI_TRY(rwi_run_read_settings(*given, &settings));
    RWI_TRY(rw_options_copy(*given, in_force));
    RWI_TRY(restore_what_took_effect(run, before, *in_force));
    run->setup_changed |= rw_options_compare(*in_force, before, WHERE, NULL, 0) != RW_OK;
    rw_options_destroy(run->options);
    rw_options_destroy(run->in_force);
    run->options = *given;
    run->settings = settings;
    run->in_force = *in_force;
    *given = *in_force = NULL;
    return run->has_stepped ? rwi_run_write_options_file(run) : RW_OK;
}

rw_status rw_run_set_options(rw_run *run, const rw_options *options)
{
    RWI_REQUIRE(run);
    RWI_REQUIRE(options);
    char *before;
    RWI_TRY(rw_options_to_json(rwi_run_options_in_force(run), &before));
    rw_options *given = NULL, *in_force = NULL;
    rw_status status = rw_options_copy(options, &given);
    if (status == RW_OK)
        status = replace(run, before, &given, &in_force);
    rw_options_destroy(in_force);
    rw_options_destroy(given);
    free(before);
    return status;
}
