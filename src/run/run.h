/* A run's insides. */
#ifndef RWI_RUN_RUN_H
#define RWI_RUN_RUN_H

#include <rankwise/run.h>

#include <stdatomic.h>

/* What the step loop needs of the options, read once. An interval of 0 is never. */
typedef struct rwi_run_limits {
    uint64_t save_interval, exit_interval, log_interval, tensorboard_interval;
    int64_t duration_ns;
    uint64_t train_iters, train_samples; /* UINT64_MAX if unset. */
} rwi_run_limits;

typedef struct rwi_dataset {
    uint64_t size, fingerprint; /* 0 if unknown. */
} rwi_dataset;

struct rw_run {
    rw_options *options;
    rwi_run_limits limits;
    uint64_t seed;
    int64_t start_ns;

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

    bool attached;
    rw_run_state state;
    rw_state_listing fixed_state; /* What rw_run_attach() was given. */
    rwi_dataset dataset;

    rw_progress progress;
    rw_step step;
    bool in_step, has_stepped;
    uint64_t step_at_last_report;
    atomic_bool stop_requested;
    char stop_text[192], advice[256];
};

/* declarations.c. The getters give 0 or NULL for an option that is unset. */
RW_NODISCARD rw_status rwi_run_check_declared(const rw_options *options);
int64_t rwi_run_integer(const rw_options *options, const char *name);
double rwi_run_real(const rw_options *options, const char *name);
bool rwi_run_flag(const rw_options *options, const char *name);
const char *rwi_run_text(const rw_options *options, const char *name);

/* services.c. Neither is collective. The second needs the run directory's lease. */
RW_NODISCARD rw_status rwi_run_start_services(rw_run *run, const rw_allocator *allocator);
RW_NODISCARD rw_status rwi_run_start_tensorboard(rw_run *run);

/* steps.c. Sets the counters, and all that follows from them. */
RW_NODISCARD rw_status rwi_run_move_to(rw_run *run, uint64_t step, uint64_t samples);

/* stop.c. Deciding is collective, and sets the progress's stop. */
RW_NODISCARD rw_status rwi_run_catch_signals(rw_run *run);
RW_NODISCARD rw_status rwi_run_decide_stop(rw_run *run);

/* progress.c. The record of where a run stands, with the program's JSON in it, as checkpoints hold it. */
RW_NODISCARD rw_status rwi_run_write_record(const rw_run *run, const char *state_json, char **record);
RW_NODISCARD rw_status rwi_run_read_record(rw_run *run, const char *record, const char *where,
                                           char **state_json);
RW_NODISCARD rw_status rwi_run_write_options_file(const rw_run *run);

#endif
