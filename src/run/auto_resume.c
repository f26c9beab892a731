/* A run's side of auto-resume: whose functions to call, and when. */
#include "run/run.h"

#include "base/log.h"
#include "run/slurm.h"

#include <unistd.h>

static rw_status check_for_slurm(void *context)
{
    const rw_run *run = context;
    const char *id;
    if (rwi_slurm_job_id(&id) != RW_OK)
        return rwi_fail(RW_ERR_INVALID,
                        "--adlr-autoresume has nobody to ask: %s; leave it out, or give the run "
                        "an auto-resume of its own",
                        rw_last_error());
    if (!run->settings.run_dir)
        return rwi_fail(RW_ERR_INVALID, "--adlr-autoresume has nowhere to resume from; give --run-dir");
    return RW_OK;
}

/* Slurm asks by a signal, or by its time limit, which the run watches anyway. */
static rw_status has_signal(void *context, bool *requested)
{
    const rw_run *run = context;
    *requested = rw_signals_received(run->signals) != 0;
    return RW_OK;
}

static rw_status requeue(void *context)
{
    const rw_run *run = context;
    return rw_slurm_requeue(run->directory, (int)run->settings.max_restarts_without_progress);
}

rw_status rwi_run_start_auto_resume(rw_run *run, const rw_auto_resume *given)
{
    rw_auto_resume chosen = {.struct_size = sizeof chosen};
    rw_status status = rwi_copy_options(&chosen, sizeof chosen, given);
    if (!given && run->settings.adlr_autoresume)
        chosen = (rw_auto_resume){sizeof chosen, run, check_for_slurm, has_signal, requeue};
    else if (!given)
        chosen.struct_size = 0;
    if (status == RW_OK && chosen.init)
        status = chosen.init(chosen.context);
    RWI_TRY(rw_comm_agree(run->comm, "starting auto-resume", status));
    run->auto_resume = chosen;
    return RW_OK;
}

const rw_auto_resume *rw_run_auto_resume(const rw_run *run)
{
    return run->auto_resume.struct_size ? &run->auto_resume : NULL;
}

bool rwi_run_termination_requested(const rw_run *run)
{
    const rw_auto_resume *service = &run->auto_resume;
    if (!service->termination_requested || run->progress.step % run->limits.auto_resume_interval != 0)
        return false;
    bool requested = false;
    if (service->termination_requested(service->context, &requested) == RW_OK)
        return requested;
    rwi_log(RW_LOG_WARNING, "auto-resume cannot say whether to stop, so the run goes on: %s",
            rw_last_error());
    return false;
}

rw_status rw_run_request_resume(rw_run *run)
{
    RWI_REQUIRE(run);
    rw_stop_reason stop = run->progress.stop;
    bool wanted =
        stop != RW_STOP_NONE && stop != RW_STOP_FILE && stop != RW_STOP_REQUEST && !run->stopped_by_hand;
    /* Without a run directory the program saves by its own means. */
    bool unsaved = run->directory && !run->progress.saved;
    if (!wanted || unsaved || run->resume_requested || !run->auto_resume.request_resume ||
        rw_comm_rank(run->comm) != 0 || run->owner != getpid())
        return RW_OK;
    run->resume_requested = true;
    return run->auto_resume.request_resume(run->auto_resume.context);
}
