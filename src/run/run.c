/* Opening and closing a run, and its getters. */
#include "run/run.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/store.h"
#include "options/credentials.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int64_t to_ns(double seconds)
{
    return (int64_t)ceil(fmin(seconds * 1e9, 4e18));
}

static rw_status read_limits(rw_run *run)
{
    const rwi_run_settings *settings = &run->settings;
    /* A job can always be killed without warning, so no run with somewhere to save goes long unsaved. */
    if (settings->run_dir && !settings->save_interval && settings->save_interval_in_mins == 0) {
        RWI_TRY(rw_options_set_default(run->options, "save-interval-in-mins", "60"));
        RWI_TRY(rwi_run_read_settings(run->options, &run->settings));
    }
    run->seed = settings->seed;
    run->sums_serially = strcmp(settings->sum_order, "serial") == 0;
    run->saves_async = settings->async_save;
    run->saves_frozen = settings->save_frozen;
    run->limits = (rwi_run_limits){
        .save_interval = (uint64_t)settings->save_interval,
        .exit_interval = (uint64_t)settings->exit_interval,
        .log_interval = (uint64_t)settings->log_interval,
        .tensorboard_interval = (uint64_t)settings->tensorboard_log_interval,
        .trace_interval = (uint64_t)settings->trace_interval,
        .auto_resume_interval = (uint64_t)settings->adlr_autoresume_interval,
        .duration_ns = to_ns(60 * settings->exit_duration_in_mins),
        .save_interval_ns = to_ns(60 * settings->save_interval_in_mins),
        .margin_ns = to_ns(settings->exit_margin),
        .train_iters = (uint64_t)settings->train_iters,
        .train_samples = (uint64_t)settings->train_samples,
    };
    if (run->limits.train_iters != UINT64_MAX && run->limits.train_samples != UINT64_MAX)
        return rwi_fail(RW_ERR_INVALID,
                        "--train-iters and --train-samples both give the run's length; keep one");
    const char *run_dir = settings->run_dir;
    if (run_dir && !*run_dir)
        return rwi_fail(RW_ERR_INVALID, "--run-dir is empty; name a directory, or leave the option out");
    if ((run->limits.save_interval || run->limits.save_interval_ns) && !run_dir)
        return rwi_fail(RW_ERR_INVALID,
                        "--save-interval%s is set, but there is nowhere to save; give --run-dir",
                        run->limits.save_interval ? "" : "-in-mins");
    return RW_OK;
}

static rw_status create_axis_comm(rw_run *run, const char *axis, int size, rw_comm **out)
{
    int *ranks = rwi_calloc((size_t)size, sizeof *ranks);
    rw_status status =
        ranks ? rw_mesh_group(run->mesh, &axis, 1, rw_comm_rank(run->comm), ranks, size) : RW_ERR_NOMEM;
    if (status == RW_OK)
        status = rw_comm_create_group(run->comm, ranks, size, out);
    free(ranks);
    return status;
}

static rw_status lay_out_ranks(rw_run *run)
{
    int64_t tp = run->settings.tensor_model_parallel_size;
    int64_t pp = run->settings.pipeline_model_parallel_size;
    int world_size = rw_comm_size(run->comm);
    if (world_size % (tp * pp) != 0)
        return rwi_fail(RW_ERR_INVALID,
                        "the mesh does not fit %d rank%s: --tensor-model-parallel-size %" PRId64
                        " times --pipeline-model-parallel-size %" PRId64
                        " must divide that; start a multiple of %" PRId64,
                        world_size, world_size == 1 ? "" : "s", tp, pp, tp * pp);
    rw_mesh_axis axes[] = {{"pp", (int)pp}, {"dp", (int)(world_size / (tp * pp))}, {"tp", (int)tp}};
    RWI_TRY(rw_mesh_create(axes, 3, &run->mesh));
    RWI_TRY(create_axis_comm(run, "dp", axes[1].size, &run->dp_comm));
    return create_axis_comm(run, "tp", axes[2].size, &run->tp_comm);
}

static rw_status bind_rank(rw_run *run)
{
    rw_bind_options options = RW_BIND_OPTIONS_INIT;
    RWI_TRY(rw_bind_strategy_parse(run->settings.bind, &options.strategy));
    options.known_world_size = rw_comm_size(run->comm);
    return options.strategy == RW_BIND_NONE ? RW_OK : rw_bind(&options, &run->binding);
}

static rw_status take_options(rw_run *run, const rw_options *options)
{
    RWI_REQUIRE(options);
    RWI_TRY(rw_options_copy(options, &run->options));
    RWI_TRY(rw_options_check(options));
    RWI_TRY(rwi_run_read_settings(run->options, &run->settings));
    double timeout_s = run->settings.timeout;
    return timeout_s > 0 ? rw_comm_set_timeout_ms(run->comm, (int64_t)ceil(timeout_s * 1000)) : RW_OK;
}

/* One process alone may be a notebook that is waiting for its user, so there the watchdog must be asked for.
 */
static rw_status start_watchdog(rw_run *run)
{
    double limit_s = run->settings.watchdog_timeout;
    if (limit_s == 0 && rw_comm_size(run->comm) > 1)
        limit_s = 2 * (double)rw_comm_timeout_ms(run->comm) / 1000;
    bool wanted = limit_s > 0 && run->settings.watchdog;
    return wanted ? rwi_watchdog_create(run->comm, to_ns(limit_s), &run->watchdog) : RW_OK;
}

/* The store and the writer refuse one too, but only once the run directory has been made. */
static rw_status refuse_url(const char *flag, const char *path)
{
    return path && rwi_refuse_url(path) != RW_OK ? rwi_fail(RW_ERR_INVALID, "%s %s", flag, rw_last_error())
                                                 : RW_OK;
}

/* Everything that needs no other rank and leaves nothing on disk. */
static rw_status prepare(rw_run *run, const rw_run_setup *setup)
{
    RWI_TRY(refuse_url("--run-dir", run->settings.run_dir));
    RWI_TRY(refuse_url("--load", run->settings.load));
    RWI_TRY(refuse_url("--tensorboard-dir", run->settings.tensorboard_dir));
    RWI_TRY(read_limits(run));
    RWI_TRY(rwi_run_catch_signals(run));
    RWI_TRY(rwi_run_describe_host(run));
    RWI_TRY(lay_out_ranks(run));
    RWI_TRY(bind_rank(run));
    RWI_TRY(rwi_run_start_services(run, setup));
    RWI_TRY(start_watchdog(run));
    return rwi_run_move_to(run, 0, 0);
}

static rw_status open_directory(rw_run *run)
{
    const char *run_dir = run->settings.run_dir;
    /* Its spelling may differ by rank, but not its presence. */
    RWI_TRY(rw_comm_barrier(run->comm, run_dir ? "opening --run-dir" : "starting without --run-dir"));
    rw_store_options options = RW_STORE_OPTIONS_INIT;
    options.keep_last = (uint64_t)run->settings.keep_last;
    options.keep_every = (uint64_t)run->settings.keep_every;
    return run_dir ? rw_store_open(run->comm, run_dir, &options, &run->store) : RW_OK;
}

rw_status rwi_run_check_lease(const rw_run *run)
{
    return rwi_lease_check(run->store->lease);
}

/* A resume may yet be refused, so then the options are written only once the steps begin. */
static rw_status write_options_if_new(const rw_run *run)
{
    uint64_t *steps;
    size_t count;
    RWI_TRY(rwi_list_steps(run->store->run_dir.text, RWI_STEP_COMMITTED | RWI_STEP_ORPHANED, &steps, &count));
    free(steps);
    return count ? RW_OK : rwi_run_write_options_file(run);
}

static rw_status start_files(rw_run *run)
{
    const char *run_dir = run->settings.run_dir;
    if (run->store && !(run->directory = realpath(run_dir, NULL)))
        return rwi_fail_errno(RW_ERR_IO, "cannot resolve %s", run_dir);
    RWI_TRY(rwi_run_create_trace(run));
    rwi_run_recall_status(run);
    rwi_run_find_time_limit(run);
    if (run->store && rw_comm_rank(run->comm) == 0)
        RWI_TRY(write_options_if_new(run));
    return rwi_run_start_tensorboard(run);
}

static rw_status set_up(rw_run *run, const rw_options *options, const rw_run_setup *setup)
{
    const char *what = "opening the run";
    RWI_TRY(rw_comm_agree(run->comm, what, take_options(run, options)));
    RWI_TRY(rw_comm_agree(run->comm, what, rw_options_agree(run->options, run->comm)));
    RWI_TRY(rw_comm_agree(run->comm, what, prepare(run, setup)));
    RWI_TRY(rwi_run_start_auto_resume(run, setup->auto_resume));
    RWI_TRY(rw_comm_agree(run->comm, what, open_directory(run)));
    return rw_comm_agree(run->comm, what, start_files(run));
}

rw_status rw_run_open(const rw_options *options, const rw_run_setup *setup, rw_run **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    rw_run_setup given = RW_RUN_SETUP_INIT;
    RWI_TRY(rwi_copy_options(&given, sizeof given, setup));
    int64_t start_ns = rwi_monotonic_ns();
    rw_comm *own_comm = NULL;
    if (!given.comm) {
        rw_comm_options joining = RW_COMM_OPTIONS_INIT;
        double timeout_s = 0;
        if (options && rw_options_real(options, "timeout", &timeout_s) == RW_OK)
            joining.timeout_ms = (int64_t)ceil(timeout_s * 1000);
        RWI_TRY(rw_comm_create(&joining, &own_comm));
        given.comm = own_comm;
    }
    rw_run *run = rwi_calloc(1, sizeof *run);
    if (!run) {
        rw_comm_abandon(given.comm, rw_last_error());
        rw_comm_destroy(own_comm);
        return RW_ERR_NOMEM;
    }
    run->start_ns = start_ns;
    run->owner = getpid();
    run->comm = given.comm;
    run->own_comm = own_comm;
    rw_status status = set_up(run, options, &given);
    if (status == RW_OK)
        *out = run;
    else
        rw_run_close(run);
    return status;
}

void rw_run_close(rw_run *run)
{
    if (!run)
        return;
    char error[RWI_MESSAGE_BYTES];
    snprintf(error, sizeof error, "%s", rw_last_error());
    rwi_run_close_async_save(run);
    rwi_run_write_status(run, true);
    rwi_run_keep_trace(run);
    rwi_run_destroy_trace(run->trace);
    rw_tensorboard_destroy(run->tensorboard);
    rw_store_close(run->store);
    /* After the lease is given back, because Slurm answers by ending the job. */
    if (rw_run_request_resume(run) != RW_OK)
        rwi_log(RW_LOG_WARNING, "the job will not resume by itself: %s", rw_last_error());
    rwi_watchdog_destroy(run->watchdog);
    rw_tokenizer_destroy(run->tokenizer);
    rw_scratch_destroy(run->scratch);
    rw_timers_destroy(run->timers);
    rw_schedule_destroy(run->schedule);
    rw_blend_destroy(run->blend);
    json_decref(run->starts);
    rw_free(run->binding);
    rw_mesh_destroy(run->mesh);
    rw_comm_destroy(run->tp_comm);
    rw_comm_destroy(run->dp_comm);
    rw_comm_destroy(run->own_comm);
    rw_signals_destroy(run->signals);
    rwi_interrupts_release(&run->interrupts);
    rw_options_destroy(run->options);
    rw_options_destroy(run->in_force);
    json_decref(run->own_platform);
    json_decref(run->platform);
    json_decref(run->untouched);
    json_decref(run->unwritten);
    rwi_table_clear(&run->owed_tags);
    free(run->loaded_from);
    free(run->stored_options);
    free(run->directory);
    free(run);
    rwi_record("%s", error);
}

void rw_run_note_failure(rw_run *run, const char *reason)
{
    if (!run || run->failed)
        return;
    run->failed = true;
    snprintf(run->failure, sizeof run->failure, "%s", reason ? reason : "the program gave no reason");
    rwi_options_hide_in(run->options, run->failure);
    /* Now, since a launcher may kill this rank before it closes. */
    rwi_run_write_status(run, true);
    /* One rank alone commits the save in flight as it closes, and only then has that step's line whole. */
    if (!run->in_flight || rw_comm_size(run->comm) > 1)
        rwi_run_keep_trace(run);
    rwi_interrupts_release(&run->interrupts);
}

int rw_run_exit_code(const rw_run *run)
{
    if (!run || run->failed)
        return EXIT_FAILURE;
    return run->progress.finished ? EXIT_SUCCESS : RW_EXIT_STOPPED;
}

void rw_run_keep_alive(rw_run *run)
{
    if (!run)
        return;
    rwi_watchdog_feed(run->watchdog);
    rwi_run_tell_of_interrupt(run);
}

void rw_run_pause_watchdog(rw_run *run)
{
    if (run)
        rwi_watchdog_enter(run->watchdog, RWI_PHASE_IDLE, 0);
}

void rw_run_leave_loop(rw_run *run)
{
    if (!run)
        return;
    rw_run_pause_watchdog(run);
    rwi_relay_set_stepping(run->relay, false);
    if (rwi_relay_release(run->relay) != RW_OK)
        rwi_log(RW_LOG_WARNING, "TensorBoard has lost some records: %s", rw_last_error());
    /* After a stop by hand, more copies of that signal may be on their way, and must not spoil the close. */
    if (!run->stopped_by_hand)
        rwi_interrupts_release(&run->interrupts);
}

int rw_run_threads(const rw_run *run)
{
    return (int)run->settings.threads;
}

const char *rw_run_thread_advice(rw_run *run)
{
    if (!run->binding || run->binding->threads <= rw_run_threads(run) ||
        rw_options_source(run->options, "threads") != RW_SOURCE_DEFAULT)
        return NULL;
    snprintf(run->advice, sizeof run->advice,
             "Each rank computes on %d of its %d cores. To use them all, set the option threads to %d for a "
             "new run; results depend on it, so it stays the same on every layout.",
             rw_run_threads(run), run->binding->threads, run->binding->threads);
    return run->advice;
}

rw_key rw_run_key(const rw_run *run)
{
    return rw_key_from_seed(run->seed);
}

#define GETTER(type, name)                                                                                   \
    type rw_run_##name(const rw_run *run)                                                                    \
    {                                                                                                        \
        return run->name;                                                                                    \
    }

GETTER(const rw_options *, options)
GETTER(const char *, stored_options)
GETTER(const rw_mesh *, mesh)
GETTER(rw_comm *, comm)
GETTER(rw_comm *, dp_comm)
GETTER(rw_comm *, tp_comm)
GETTER(const rw_schedule *, schedule)
GETTER(rw_timers *, timers)
GETTER(rw_scratch *, scratch)
GETTER(rw_tensorboard *, tensorboard)
GETTER(const rw_signals *, signals)
GETTER(const rw_binding *, binding)
GETTER(const rw_tokenizer *, tokenizer)
