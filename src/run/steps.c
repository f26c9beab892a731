/* The step loop: counters, batches, and when to save. */
#include "run/run.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"

#include <inttypes.h>

#define STATUS_DELAY_NS 20000000000

static bool is_multiple(uint64_t step, uint64_t interval)
{
    return interval > 0 && step % interval == 0;
}

static rw_status batch_after(const rw_run *run, uint64_t samples, rw_batch *batch, int64_t *stride)
{
    return rw_schedule_deal(run->schedule, samples, rw_comm_rank(run->dp_comm), rw_comm_size(run->dp_comm),
                            run->round_robin, batch, stride);
}

/* Everything here is a function of the two counters, so nothing else needs saving. */
static rw_status advance_to(rw_run *run, uint64_t step, uint64_t samples)
{
    RWI_TRY(batch_after(run, samples, &run->step.batch, &run->step.local_stride));
    run->progress.step = step;
    run->progress.samples = samples;
    run->progress.finished = run->finished_early || step >= run->progress.total_steps;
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
    run->owes_starts = true;
    return advance_to(run, step, samples);
}

rw_status rw_run_seek(rw_run *run, uint64_t samples, bool check)
{
    RWI_REQUIRE(run);
    if (run->in_step)
        return rwi_fail(RW_ERR_STATE, "cannot move to sample %" PRIu64 " inside a step; end it first",
                        samples);
    rw_batch batch;
    int64_t stride;
    RWI_TRY(batch_after(run, samples, &batch, &stride));
    int dp_size = rw_comm_size(run->dp_comm);
    if (check && batch.microbatch_count % dp_size != 0)
        return rwi_fail(RW_ERR_INVALID,
                        "a batch of %" PRId64 " is %" PRId64
                        " micro-batches, which %d data-parallel ranks cannot "
                        "share evenly; change the batch, or turn the check off and use the tree sum",
                        batch.batch_size, batch.microbatch_count, dp_size);
    return rwi_run_move_to(run, run->progress.step, samples);
}

rw_status rw_run_deal_round_robin(rw_run *run)
{
    RWI_REQUIRE(run);
    if (run->in_step && !run->round_robin)
        return rwi_fail(RW_ERR_STATE,
                        "step %" PRIu64 " is dealt already; ask for round-robin before the loop",
                        run->step.index);
    run->round_robin = true;
    return batch_after(run, run->progress.samples, &run->step.batch, &run->step.local_stride);
}

rw_status rw_run_create_sum(rw_run *run, rw_dtype dtype, size_t elements, rw_tree_sum **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(run);
    if (run->sums_serially)
        RWI_TRY(rw_run_deal_round_robin(run));
    rw_tree_sum_options options = RW_TREE_SUM_OPTIONS_INIT;
    options.dtype = dtype;
    options.elements = elements;
    options.order = run->sums_serially ? RW_SUM_SERIAL : RW_SUM_TREE;
    options.round_robin = run->round_robin;
    return rw_tree_sum_create_with(run->dp_comm, &options, out);
}

static bool is_skipped(const rw_run *run)
{
    for (size_t i = 0; i < run->settings.skip_step_count; i++) {
        if ((uint64_t)run->settings.skip_steps[i] == run->progress.step)
            return true;
    }
    return false;
}

/* The last batch may overshoot --train-samples, so there too it is the steps that tell. */
static rw_status warn_if_past_the_end(const rw_run *run)
{
    const rw_progress *progress = &run->progress;
    if (run->finished_early && run->length_changed && progress->step < progress->total_steps &&
        rw_comm_rank(run->comm) == 0)
        rwi_log(RW_LOG_WARNING,
                "the program finished this run at step %" PRIu64
                ", so it takes no step; to train on, --load it into another --run-dir",
                progress->step);
    bool by_samples = run->limits.train_samples != UINT64_MAX;
    uint64_t last_step = run->limits.train_iters;
    if (by_samples && progress->samples > run->limits.train_samples)
        RWI_TRY(rw_schedule_count_steps(run->schedule, 0, run->limits.train_samples, &last_step));
    if (progress->step > last_step && rw_comm_rank(run->comm) == 0)
        rwi_log(RW_LOG_WARNING,
                "the run resumed at step %" PRIu64 ", past step %" PRIu64
                " where --train-%s ends it, so it takes "
                "no step and its state is step %" PRIu64
                "'s; for an earlier one, --load that step into another --run-dir",
                progress->step, last_step, by_samples ? "samples" : "iters", progress->step);
    return RW_OK;
}

/* Points and trace lines past the step that the run starts from belong to an attempt that was lost. */
static rw_status start_loop(rw_run *run)
{
    rw_status status =
        run->tensorboard ? rw_tensorboard_rewind(run->tensorboard, run->progress.step + 1) : RW_OK;
    if (status == RW_OK && (run->progress.resumed || run->in_force))
        status = rwi_run_write_options_file(run);
    if (status == RW_OK)
        status = warn_if_past_the_end(run);
    RWI_TRY(rw_comm_agree(run->comm, "starting the steps", status));
    RWI_TRY(rwi_run_settle_platform(run));
    RWI_TRY(rwi_run_rewind_trace(run));
    RWI_TRY(rwi_run_note_start(run));
    rwi_run_pace *pace = &run->pace;
    pace->loop_start_ns = pace->step_start_ns = pace->last_save_ns = rwi_monotonic_ns();
    pace->first_step = run->progress.step;
    pace->first_samples = run->progress.samples;
    run->has_stepped = true;
    rwi_run_write_status(run, false);
    return RW_OK;
}

static bool has_ended(const rw_run *run)
{
    return run->progress.finished || run->progress.stop != RW_STOP_NONE;
}

/* Counts the step, and has the ranks agree on what is due after it. */
static rw_status count_step(rw_run *run, bool skipped, uint8_t *due)
{
    rw_progress *progress = &run->progress;
    rwi_run_pace *pace = &run->pace;
    RWI_TRY(rwi_run_end_traced_step(run, skipped, due));
    RWI_TRY(advance_to(run, progress->step + 1, progress->samples + (uint64_t)run->step.batch.batch_size));
    int64_t now_ns = rwi_monotonic_ns();
    pace->longest_step_ns = RWI_MAX(pace->longest_step_ns, now_ns - pace->step_start_ns);
    pace->step_start_ns = pace->step_end_ns = now_ns;
    if (progress->finished || is_multiple(progress->step, run->limits.save_interval) ||
        (run->limits.save_interval_ns && now_ns - pace->last_save_ns >= run->limits.save_interval_ns))
        *due |= RWI_DUE_SAVE;
    if (run->owed_tags.count)
        *due |= RWI_DUE_SAVE;
    *due |= rwi_run_async_save_news(run);
    if (rwi_relay_is_due(run->relay))
        *due |= RWI_DUE_LOGS;
    if (run->finish_requested)
        *due |= RWI_DUE_FINISH | RWI_DUE_SAVE;
    /* The last step votes too, since a longer run would have finished there as well. */
    RWI_TRY(progress->finished ? rw_comm_any(run->comm, "the end of a step", due)
                               : rwi_run_decide_stop(run, due));
    run->finished_early = (*due & RWI_DUE_FINISH) != 0;
    progress->finished |= run->finished_early;
    return RW_OK;
}

static rw_status do_what_is_due(rw_run *run, uint8_t due)
{
    if (run->store && (due & (RWI_DUE_SAVE | RWI_DUE_STOP))) {
        rwi_watchdog_enter(run->watchdog, RWI_PHASE_SAVE, run->progress.step);
        bool waits = !run->saves_async || has_ended(run) || run->owed_tags.count;
        return waits ? rw_run_save(run) : rwi_run_begin_async_save(run);
    }
    RWI_TRY(rwi_run_follow_async_save(run, due));
    if (has_ended(run) || (due & RWI_DUE_LOGS))
        RWI_TRY(rwi_run_relay_logs(run));
    bool digests =
        run->attached && (has_ended(run) || is_multiple(run->progress.step, run->limits.trace_interval));
    if (!digests && !(due & RWI_DUE_TRACE))
        return RW_OK;
    RWI_TRY(rwi_run_check_async_save(run));
    if (digests)
        RWI_TRY(rwi_run_trace_state(run));
    return rwi_run_flush_trace(run, false);
}

/* `status` is that of the ranks' decision. */
static rw_status act_on_decision(rw_run *run, rw_status status, uint8_t due)
{
    if (status == RW_OK)
        status = do_what_is_due(run, due);
    /* After the save, since Ctrl-C may have come during it, or in the last step. */
    if (status == RW_OK && has_ended(run))
        status = rwi_run_share_interrupts(run, "the end of the steps");
    rwi_watchdog_enter(run->watchdog, has_ended(run) ? RWI_PHASE_IDLE : RWI_PHASE_BETWEEN,
                       run->progress.step);
    if (status != RW_OK) {
        rw_run_note_failure(run, rw_last_error());
        return status;
    }
    run->failed = false;
    if (has_ended(run))
        rw_run_leave_loop(run);
    if (run->progress.finished || run->progress.stop == RW_STOP_FILE)
        rwi_run_remove_stop_file(run);
    /* Replacing a file waits for the disk, which a save in flight keeps busy. */
    int64_t status_ns = run->pace.next_status_ns + (run->in_flight ? STATUS_DELAY_NS : 0);
    if (has_ended(run) || run->pace.step_end_ns >= status_ns)
        rwi_run_write_status(run, false);
    return RW_OK;
}

static rw_status end_step(rw_run *run, bool skipped)
{
    run->in_step = false;
    uint8_t due = 0;
    rw_status status = count_step(run, skipped, &due);
    return act_on_decision(run, status, due);
}

rw_status rw_run_begin_step(rw_run *run, const rw_step **step)
{
    RWI_REQUIRE(run);
    RWI_REQUIRE(step);
    *step = NULL;
    if (run->in_step)
        return rwi_fail(RW_ERR_STATE, "step %" PRIu64 " has not ended; call rw_run_end_step() first",
                        run->step.index);
    if (!run->attached && (run->store || run->settings.load))
        return rwi_fail(RW_ERR_STATE,
                        "the run has nothing to save or resume; attach its state before the first step");
    /* A program that knows nothing of the option would sum in tree order, and record that it had not. */
    if (run->sums_serially && !run->round_robin)
        return rwi_fail(RW_ERR_UNSUPPORTED,
                        "this program does not follow --sum-order serial; leave the option out, or have the "
                        "program make its sum with rw_run_create_sum(), or run.create_sum() in Python");
    if (!run->has_stepped)
        RWI_TRY(start_loop(run));
    RWI_TRY(rwi_run_note_data(run));
    if (!has_ended(run))
        rwi_run_listen_for_interrupts(run);
    while (!has_ended(run) && is_skipped(run))
        RWI_TRY(end_step(run, true));
    if (has_ended(run))
        return RW_OK;
    rwi_watchdog_enter(run->watchdog, RWI_PHASE_STEP, run->progress.step + 1);
    rwi_relay_set_stepping(run->relay, true);
    run->in_step = true;
    *step = &run->step;
    return RW_OK;
}

rw_status rw_run_end_step(rw_run *run)
{
    RWI_REQUIRE(run);
    if (!run->in_step)
        return rwi_fail(RW_ERR_STATE, "no step is in progress; call rw_run_begin_step() first");
    return end_step(run, false);
}

void rw_run_cancel_step(rw_run *run)
{
    if (!run || !run->in_step)
        return;
    run->in_step = false;
    rwi_run_forget_traced_step(run);
}

rw_status rw_run_finish(rw_run *run)
{
    RWI_REQUIRE(run);
    /* After a stop, a call that was meant as a close would otherwise end the run half trained. */
    if (!run->in_step && !run->progress.finished)
        return rwi_fail(RW_ERR_STATE, "no step is in progress, so the run cannot finish early; ask for that "
                                      "inside the step that should be its last");
    run->finish_requested = run->in_step;
    return RW_OK;
}

rw_status rw_run_stop_if_urgent(rw_run *run)
{
    RWI_REQUIRE(run);
    if (!run->has_stepped || has_ended(run))
        return RW_OK;
    uint8_t due = 0;
    rw_status status = rwi_run_decide_urgent_stop(run, &due);
    if (status == RW_OK && !due)
        return RW_OK;
    rw_run_cancel_step(run);
    rwi_table_clear(&run->owed_tags); /* The step that asked for them will be taken again. */
    return act_on_decision(run, status, due);
}

const rw_step *rw_run_current_step(const rw_run *run)
{
    return &run->step;
}

const rw_progress *rw_run_progress(const rw_run *run)
{
    return &run->progress;
}
