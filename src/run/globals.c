#include <rankwise/globals.h>

#include "base/error.h"

static rw_run *global_run;

rw_status rw_globals_open(const rw_options *options, const rw_run_setup *setup)
{
    if (global_run)
        return rwi_fail(RW_ERR_STATE,
                        "the process-wide run is set up already; call rw_globals_close() first");
    return rw_run_open(options, setup, &global_run);
}

void rw_globals_close(void)
{
    rw_run_close(global_run);
    global_run = NULL;
}

static rw_status check_open(const char *wanted, const void *argument)
{
    if (!global_run)
        return rwi_fail(RW_ERR_STATE, "%s: the process-wide run is not set up; call rw_globals_open() first",
                        wanted);
    return argument ? RW_OK : rwi_fail(RW_ERR_INVALID, "%s: an argument is NULL", wanted);
}

rw_status rw_globals_run(rw_run **out)
{
    RWI_TRY(check_open(__func__, out));
    *out = global_run;
    return RW_OK;
}

rw_status rw_globals_args(const rw_options **out)
{
    RWI_TRY(check_open(__func__, out));
    *out = rw_run_options(global_run);
    return RW_OK;
}

rw_status rw_globals_set_args(const rw_options *options)
{
    RWI_TRY(check_open(__func__, options));
    return rw_run_set_options(global_run, options);
}

rw_status rw_globals_num_microbatches(int64_t *out)
{
    RWI_TRY(check_open(__func__, out));
    *out = rw_run_current_step(global_run)->batch.local_count;
    return RW_OK;
}

rw_status rw_globals_current_global_batch_size(int64_t *out)
{
    RWI_TRY(check_open(__func__, out));
    *out = rw_run_current_step(global_run)->batch.batch_size;
    return RW_OK;
}

rw_status rw_globals_update_num_microbatches(uint64_t consumed_samples, bool consistency_check)
{
    RWI_TRY(check_open(__func__, global_run));
    return rw_run_seek(global_run, consumed_samples, consistency_check);
}

rw_status rw_globals_timers(rw_timers **out)
{
    RWI_TRY(check_open(__func__, out));
    *out = rw_run_timers(global_run);
    return RW_OK;
}

rw_status rw_globals_memory_buffer(rw_scratch **out)
{
    RWI_TRY(check_open(__func__, out));
    *out = rw_run_scratch(global_run);
    return RW_OK;
}

rw_status rw_globals_tensorboard_writer(rw_tensorboard **out)
{
    RWI_TRY(check_open(__func__, out));
    rw_tensorboard *board = rw_run_tensorboard(global_run);
    *out = board && rw_tensorboard_path(board) ? board : NULL;
    return RW_OK;
}

rw_status rw_globals_adlr_autoresume(const rw_auto_resume **out)
{
    RWI_TRY(check_open(__func__, out));
    *out = rw_run_auto_resume(global_run);
    return RW_OK;
}

rw_status rw_globals_tokenizer(const rw_tokenizer **out)
{
    RWI_TRY(check_open(__func__, out));
    *out = rw_run_tokenizer(global_run);
    return *out ? RW_OK
                : rwi_fail(RW_ERR_STATE, "the run has no tokenizer; give --tokenizer-type and --vocab-file");
}

rw_status rw_globals_signal_handler(const rw_signals **out)
{
    RWI_TRY(check_open(__func__, out));
    *out = rw_run_signals(global_run);
    return *out ? RW_OK : rwi_fail(RW_ERR_STATE, "the run has no signal handler; give --exit-signal-handler");
}

rw_status rw_globals_rebuild_tokenizer(const rw_tokenizer **out)
{
    RWI_TRY(check_open(__func__, out));
    RWI_TRY(rw_run_rebuild_tokenizer(global_run));
    return rw_globals_tokenizer(out);
}
