/* A run's insides. */
#ifndef RWI_RUN_RUN_H
#define RWI_RUN_RUN_H

#include <rankwise/run.h>

#include "base/error.h"
#include "run/watchdog.h"

#include <stdatomic.h>
#include <sys/types.h>

/* What the step loop needs of the options, read once. An interval of 0 is never. */
typedef struct rwi_run_limits {
    uint64_t save_interval, exit_interval, log_interval, tensorboard_interval;
    uint64_t trace_interval, auto_resume_interval;
    int64_t duration_ns, save_interval_ns, margin_ns;
    uint64_t train_iters, train_samples; /* UINT64_MAX if unset. */
} rwi_run_limits;

typedef struct rwi_dataset {
    uint64_t size, fingerprint; /* 0 if unknown. */
} rwi_dataset;

/* How long things take in this start of the job. Moments are on the monotonic clock. */
typedef struct rwi_run_pace {
    int64_t loop_start_ns, step_start_ns, step_end_ns, last_save_ns;
    uint64_t first_step, first_samples;
    int64_t longest_step_ns, longest_save_ns, last_save_took_ns;
    int64_t end_ns; /* When the job will be killed; 0 if never or unknown, and on ranks other than 0. */
    int64_t next_poll_ns, next_status_ns;
} rwi_run_pace;

/* What the latest resume, save or trace found of the checked tensors. */
typedef struct rwi_state_digest {
    enum {
        RWI_DIGEST_NOT_TAKEN,
        RWI_DIGEST_TAKEN,
        RWI_DIGEST_DRIFTED
    } kind;
    uint64_t total;
} rwi_state_digest;

typedef struct rwi_run_trace rwi_run_trace;

struct rw_run {
    rw_options *options;
    rwi_run_limits limits;
    uint64_t seed;
    int64_t start_ns;
    pid_t owner;
    char *directory; /* Absolute, since the program may change its own. NULL without a store. */

    rw_comm *comm, *own_comm, *dp_comm, *tp_comm;
    rw_mesh *mesh;
    rw_binding *binding;
    rw_schedule *schedule;
    rw_signals *signals;
    rw_store *store;
    rw_timers *timers;
    rw_tensorboard *tensorboard;
    rw_scratch *scratch;
    rw_tokenizer *tokenizer;
    rwi_run_trace *trace; /* NULL unless steps are traced. */
    rwi_watchdog *watchdog;
    rw_auto_resume auto_resume; /* Its struct_size is 0 if there is none. */

    bool attached;
    rw_run_state state;
    rw_state_listing fixed_state;
    rw_cuda_stream fixed_stream; /* What rw_run_attach() was given. */
    rwi_state_digest last_digest;
    rwi_dataset dataset;
    bool setup_changed; /* --allow-change has let an option or the data differ from the checkpoint's. */

    rw_progress progress;
    rw_step step;
    bool in_step, has_stepped;
    uint64_t step_at_last_report;
    atomic_bool stop_requested;
    rwi_run_pace pace;
    bool resume_requested, failed, warned_of_drift, warned_of_status;
    char stop_text[192], advice[256], failure[RWI_MESSAGE_BYTES];
};

/* run.c. On rank 0, before each write to the run directory: a job that was paused may have a successor. */
RW_NODISCARD rw_status rwi_run_check_lease(const rw_run *run);

/* unchanged.c. RW_ERR_STATE if the checked tensors differ from the saved step's. Collective. */
RW_NODISCARD rw_status rwi_run_check_unchanged(rw_run *run);

/* declarations.c. The getters give 0 or NULL for an option that is unset. */
RW_NODISCARD rw_status rwi_run_check_declared(const rw_options *options);
int64_t rwi_run_integer(const rw_options *options, const char *name);
double rwi_run_real(const rw_options *options, const char *name);
bool rwi_run_flag(const rw_options *options, const char *name);
const char *rwi_run_text(const rw_options *options, const char *name);

/* services.c. Neither is collective. The second needs the run directory's lease. */
RW_NODISCARD rw_status rwi_run_start_services(rw_run *run, const rw_run_setup *setup);
RW_NODISCARD rw_status rwi_run_start_tensorboard(rw_run *run);

/* steps.c. Sets the counters, and all that follows from them. */
RW_NODISCARD rw_status rwi_run_move_to(rw_run *run, uint64_t step, uint64_t samples);

/* What the ranks have agreed to do after a step, as bits. */
enum {
    RWI_DUE_STOP = 1,
    RWI_DUE_SAVE = 2,
    RWI_DUE_TRACE = 4
};

/* stop.c. Deciding is collective: it ors `*due` across ranks, and sets the progress's stop. */
RW_NODISCARD rw_status rwi_run_catch_signals(rw_run *run);
RW_NODISCARD rw_status rwi_run_decide_stop(rw_run *run, uint8_t *due);
void rwi_run_find_time_limit(rw_run *run);
void rwi_run_remove_stop_file(const rw_run *run);

/* auto_resume.c. Starting is collective. */
RW_NODISCARD rw_status rwi_run_start_auto_resume(rw_run *run, const rw_auto_resume *given);
bool rwi_run_termination_requested(const rw_run *run);

/* state.c. Collective. */
RW_NODISCARD rw_status rwi_run_list_state(rw_run *run, rw_state_listing *listing);

/* rw_digest_tensors() over the checked tensors of a listing, wherever they lie. Collective. */
RW_NODISCARD rw_status rwi_run_digest_listing(rw_run *run, const rw_state_listing *listing, uint64_t *each,
                                              uint64_t *total);

/* trace.c and trace_tensors.c. Rewinding, flushing and tracing tensors are collective. */
RW_NODISCARD rw_status rwi_run_create_trace(rw_run *run);
void rwi_run_destroy_trace(rwi_run_trace *trace);
RW_NODISCARD rw_status rwi_run_rewind_trace(rw_run *run);
RW_NODISCARD rw_status rwi_run_end_traced_step(rw_run *run, bool skipped, uint8_t *due);
void rwi_run_forget_traced_step(rw_run *run);
RW_NODISCARD rw_status rwi_run_flush_trace(rw_run *run, bool durably);
RW_NODISCARD rw_status rwi_run_trace_tensors(rw_run *run, const rw_state_listing *listing);

/* status_file.c. A status is only for people, so its failures are warnings. */
void rwi_run_recall_status(rw_run *run);
void rwi_run_write_status(rw_run *run, bool closing);

/* progress.c. The record of where a run stands, with the program's JSON in it, as checkpoints hold it. */
RW_NODISCARD rw_status rwi_run_write_record(const rw_run *run, const char *state_json, char **record);
RW_NODISCARD rw_status rwi_run_read_record(rw_run *run, const char *record, const char *where,
                                           char **state_json);
RW_NODISCARD rw_status rwi_run_write_options_file(const rw_run *run);

#endif
