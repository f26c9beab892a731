/* The step loop: counters, batches, and when to save. */
#include "run/run.h"

#include "base/error.h"

#include <inttypes.h>

static bool is_multiple(uint64_t step, uint64_t interval)
{
    return interval > 0 && step % interval == 0;
}

static rw_status batch_after(const rw_run *run, uint64_t samples, rw_batch *batch)
{
    return rw_schedule_batch(run->schedule, samples, rw_comm_rank(run->dp_comm), rw_comm_size(run->dp_comm),
                             batch);
}

/* Everything here is a function of the two counters, so nothing else needs saving. */
static rw_status advance_to(rw_run *run, uint64_t step, uint64_t samples)
{
    RWI_TRY(batch_after(run, samples, &run->step.batch));
    run->progress.step = step;
    run->progress.samples = samples;
    run->progress.finished = step >= run->progress.total_steps;
    run->progress.saved = false;
    run->step.index = step;
    run->step.key = rw_key_fold(rw_key_fold_name(rw_run_key(run), "rankwise.step"), step);
    run->step.logs = is_multiple(step + 1, run->limits.log_interval) || step + 1 == run->progress.total_steps;
    return RW_OK;
}

rw_status rwi_run_move_to(rw_run *run, uint64_t step, uint64_t samples)
{
    run->progress.total_steps = run->limits.train_iters;
    if (run->limits.train_samples != UINT64_MAX) {
        uint64_t remaining = 0;
        if (samples < run->limits.train_samples)
            RWI_TRY(rw_schedule_count_steps(run->schedule, samples, run->limits.train_samples, &remaining));
        run->progress.total_steps = step + remaining;
    }
    run->step_at_last_report = step;
    return advance_to(run, step, samples);
}

rw_status rw_run_seek(rw_run *run, uint64_t samples, bool check)
{
    RWI_REQUIRE(run);
    if (run->in_step)
        return rwi_fail(RW_ERR_STATE, "cannot move to sample %" PRIu64 " inside a step; end it first",
                        samples);
    rw_batch batch;
    RWI_TRY(batch_after(run, samples, &batch));
    int dp_size = rw_comm_size(run->dp_comm);
    if (check && batch.microbatch_count % dp_size != 0)
        return rwi_fail(RW_ERR_INVALID,
                        "a batch of %" PRId64 " is %" PRId64
                        " micro-batches, which %d data-parallel ranks cannot "
                        "share evenly; change the batch, or turn the check off and use the tree sum",
                        batch.batch_size, batch.microbatch_count, dp_size);
    return rwi_run_move_to(run, run->progress.step, samples);
}

static bool is_skipped(const rw_run *run)
{
    const int64_t *steps = NULL;
    size_t count = 0;
    if (rw_options_integers(run->options, "skip-steps", &steps, &count) != RW_OK)
        return false;
    for (size_t i = 0; i < count; i++) {
        if ((uint64_t)steps[i] == run->progress.step)
            return true;
    }
    return false;
}

/* Points past the step that the run starts from belong to an attempt that was lost. */
static rw_status rewind_tensorboard(rw_run *run)
{
    if (run->has_stepped || !run->tensorboard)
        return RW_OK;
    return rw_tensorboard_rewind(run->tensorboard, run->progress.step + 1);
}

rw_status rw_run_begin_step(rw_run *run, const rw_step **step)
{
    RWI_REQUIRE(run);
    RWI_REQUIRE(step);
    *step = NULL;
    if (run->in_step)
        return rwi_fail(RW_ERR_STATE, "step %" PRIu64 " has not ended; call rw_run_end_step() first",
                        run->step.index);
    if (!run->attached && (run->store || rwi_run_text(run->options, "load")))
        return rwi_fail(RW_ERR_STATE,
                        "the run has nothing to save or resume; attach its state before the first step");
    RWI_TRY(rewind_tensorboard(run));
    run->has_stepped = true;
    while (!run->progress.finished && run->progress.stop == RW_STOP_NONE) {
        run->in_step = true;
        if (!is_skipped(run)) {
            *step = &run->step;
            break;
        }
        RWI_TRY(rw_run_end_step(run));
    }
    return RW_OK;
}

rw_status rw_run_end_step(rw_run *run)
{
    RWI_REQUIRE(run);
    if (!run->in_step)
        return rwi_fail(RW_ERR_STATE, "no step is in progress; call rw_run_begin_step() first");
    run->in_step = false;
    rw_progress *progress = &run->progress;
    RWI_TRY(advance_to(run, progress->step + 1, progress->samples + (uint64_t)run->step.batch.batch_size));
    if (!progress->finished)
        RWI_TRY(rwi_run_decide_stop(run));
    bool saves = progress->finished || progress->stop != RW_STOP_NONE ||
                 is_multiple(progress->step, run->limits.save_interval);
    return saves && run->store ? rw_run_save(run) : RW_OK;
}

const rw_step *rw_run_current_step(const rw_run *run)
{
    return &run->step;
}

const rw_progress *rw_run_progress(const rw_run *run)
{
    return &run->progress;
}
