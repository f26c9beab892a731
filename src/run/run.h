/* A run's insides. */
#ifndef RWI_RUN_RUN_H
#define RWI_RUN_RUN_H

#include <rankwise/run.h>

#include "base/error.h"
#include "checkpoint/table.h"
#include "metrics/relay.h"
#include "run/interrupts.h"
#include "run/settings.h"
#include "run/watchdog.h"

#include <jansson.h>
#include <stdatomic.h>
#include <sys/types.h>

/* The word in --allow-change that stands for the data. */
#define RWI_ALLOW_DATA "data"

/* What the step loop needs of the options that the run opened with. An interval of 0 is never. */
typedef struct rwi_run_limits {
    uint64_t save_interval, exit_interval, log_interval, tensorboard_interval;
    uint64_t trace_interval, auto_resume_interval;
    int64_t duration_ns, save_interval_ns, margin_ns;
    uint64_t train_iters, train_samples; /* UINT64_MAX if unset. */
} rwi_run_limits;

typedef struct rwi_dataset {
    uint64_t size, fingerprint; /* 0 if unknown. */
    bool has_former;            /* The program once made its fingerprints by another method. */
    uint64_t former;
} rwi_dataset;

/* How long things take in this start of the job. Moments are on the monotonic clock. */
typedef struct rwi_run_pace {
    int64_t loop_start_ns, step_start_ns, step_end_ns, last_save_ns;
    uint64_t first_step, first_samples;
    int64_t longest_step_ns, longest_save_ns, last_save_took_ns;
    int64_t end_ns; /* When the job will be killed; 0 if never or unknown, and on ranks other than 0. */
    int64_t next_poll_ns, next_status_ns;
} rwi_run_pace;

/* What the latest resume, save or trace found of the state. */
typedef struct rwi_state_digest {
    bool is_common; /* The ranks compared the checked tensors, and agreed on `common`. */
    uint64_t common;
    uint64_t rest; /* Of all else that this rank has, at the latest resume or save. */
} rwi_state_digest;

typedef struct rwi_run_trace rwi_run_trace;
typedef struct rwi_run_save rwi_run_save;

struct rw_run {
    rw_options *options;
    rw_options *in_force;      /* NULL until `options` are replaced. See rwi_run_options_in_force(). */
    rwi_run_settings settings; /* Of `options`. */
    rwi_run_limits limits;
    uint64_t seed;
    bool sums_serially, saves_async, saves_frozen;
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
    rwi_relay *relay; /* The TensorBoard's, on several ranks. */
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
    rwi_run_save *in_flight;
    rwi_table owed_tags; /* For the next save. */
    /* Digests by name: of the tensors that may still be as the run first attached them, and of those that the
     * step it resumed from did not write. */
    json_t *untouched, *unwritten;
    rwi_dataset dataset;
    rw_blend *blend;  /* NULL until the data is described or recalled. */
    json_t *starts;   /* See starts.h. */
    bool owes_starts; /* The counters have been set since that was brought up to date. */
    bool owes_data_file;
    char *stored_options;   /* Of the record that the run resumed from. */
    char *loaded_from;      /* The latest --load that this or an earlier start obeyed. */
    uint64_t loaded_digest; /* Tells the step that it gave from any other; 0 if unknown. */
    bool length_changed;    /* Since the record that the run resumed from. */
    json_t *own_platform;
    json_t *platform;   /* All the ranks', once the steps have begun; before that the record's, or NULL. */
    bool setup_changed; /* An option, the data or the platform differs from what the trace last said. */

    rw_progress progress;
    rw_step step;
    bool in_step, has_stepped, round_robin;
    bool finish_requested; /* On this rank. */
    bool finished_early;   /* The ranks have agreed on it, in this start or an earlier one. */
    uint64_t step_at_last_report;
    atomic_bool stop_requested, told_of_interrupt;
    rwi_interrupts interrupts;
    bool overrides_interrupt_handler;
    bool stopped_by_hand; /* Some rank has had Ctrl-C or a hang-up. */
    rwi_run_pace pace;
    bool resume_requested, failed, warned_of_drift, warned_of_status;
    char stop_text[192], advice[256], failure[RWI_MESSAGE_BYTES];
};

/* run.c. On rank 0, before each write to the run directory: a job that was paused may have a successor. */
RW_NODISCARD rw_status rwi_run_check_lease(const rw_run *run);

/* data.c. The record's "data", which is JSON's null if nothing is known and NULL without memory; and back. */
json_t *rwi_run_pack_data(const rw_run *run);
RW_NODISCARD rw_status rwi_run_recall_data(rw_run *run, json_t *data);
bool rwi_run_data_follows_positions(const rw_run *run);
RW_NODISCARD rw_status rwi_run_note_data(rw_run *run); /* Before a step. */

/* distinct.c. Ranks whose offers are of one kind are taken to have the same, and only the last of them sends.
 * It fails on every rank if `local` is a failure on any. Release `out` on failure too. Collective. */
typedef struct rwi_offer {
    uint64_t kind;
    const void *data;
    size_t bytes;
} rwi_offer;
typedef struct rwi_distinct {
    uint64_t *kinds;
    rw_blob *blobs; /* As from rw_comm_gather(). */
} rwi_distinct;
RW_NODISCARD rw_status rwi_gather_distinct(rw_comm *comm, const char *what, int root, rw_status local,
                                           rwi_offer own, rwi_distinct *out);
void rwi_distinct_release(rwi_distinct *self);

/* platform.c. Settling is collective. */
RW_NODISCARD rw_status rwi_run_describe_host(rw_run *run);
RW_NODISCARD rw_status rwi_run_settle_platform(rw_run *run);

/* logging.c. Brings every rank's TensorBoard records to the writer. Collective. */
RW_NODISCARD rw_status rwi_run_relay_logs(rw_run *run);

/* replaced.c. The options that files record: a replacement's, but for those that took effect before it. */
const rw_options *rwi_run_options_in_force(const rw_run *run);

/* resume.c. Loads the step that the run starts from, if there is one. Collective. */
RW_NODISCARD rw_status rwi_run_resume(rw_run *run);

/* async_save.c. All but the news are collective, and closing is where rw_run_close() is. Checking waits for
 * the digests of a save in flight, compares the replicas, and completes that step's line of the trace. */
RW_NODISCARD rw_status rwi_run_begin_async_save(rw_run *run);
uint8_t rwi_run_async_save_news(const rw_run *run);
RW_NODISCARD rw_status rwi_run_follow_async_save(rw_run *run, uint8_t due);
RW_NODISCARD rw_status rwi_run_check_async_save(rw_run *run);
void rwi_run_close_async_save(rw_run *run);

/* frozen.c. Neither is collective. `each` has the digests of the checked tensors, as they were just attached.
 */
RW_NODISCARD rw_status rwi_run_recall_frozen(rw_run *run, const rw_checkpoint *checkpoint);
RW_NODISCARD rw_status rwi_run_survey_frozen(rw_run *run, const rw_state_listing *listing,
                                             const uint64_t *each);

/* unchanged.c. Checking is collective, and gives RW_ERR_STATE if the state differs from what was remembered.
 * `shards` is as from rwi_run_digest_shards(). */
void rwi_run_remember_state(rw_run *run, const rw_state_listing *listing, const uint64_t *shards);
RW_NODISCARD rw_status rwi_run_check_unchanged(rw_run *run);

/* services.c. Neither is collective. The second needs the run directory's lease. */
RW_NODISCARD rw_status rwi_run_start_services(rw_run *run, const rw_run_setup *setup);
RW_NODISCARD rw_status rwi_run_start_tensorboard(rw_run *run);

/* steps.c. Sets the counters, and all that follows from them. */
RW_NODISCARD rw_status rwi_run_move_to(rw_run *run, uint64_t step, uint64_t samples);

/* What the ranks have agreed to do after a step, as bits. */
enum {
    RWI_DUE_STOP = 1,
    RWI_DUE_SAVE = 2,
    RWI_DUE_TRACE = 4,
    RWI_DUE_LOGS = 8,
    RWI_DUE_SAVE_BUSY = 32, /* The save in flight is not ready for its next phase. */
    RWI_DUE_SAVE_FAILED = 64,
    RWI_DUE_FINISH = 128
};

/* stop.c. Deciding is collective: it ors `*due` across ranks, and sets the progress's stop. */
RW_NODISCARD rw_status rwi_run_catch_signals(rw_run *run);
RW_NODISCARD rw_status rwi_run_decide_stop(rw_run *run, uint8_t *due);
RW_NODISCARD rw_status rwi_run_decide_urgent_stop(rw_run *run, uint8_t *due);
void rwi_run_listen_for_interrupts(rw_run *run);
void rwi_run_tell_of_interrupt(rw_run *run);
RW_NODISCARD rw_status rwi_run_share_interrupts(rw_run *run, const char *what); /* Collective. */
void rwi_run_find_time_limit(rw_run *run);
void rwi_run_remove_stop_file(const rw_run *run);

/* auto_resume.c. Starting is collective. */
RW_NODISCARD rw_status rwi_run_start_auto_resume(rw_run *run, const rw_auto_resume *given);
bool rwi_run_termination_requested(const rw_run *run);

/* state.c. Only the second is collective. */
RW_NODISCARD rw_status rwi_run_list_own_state(rw_run *run, rw_state_listing *listing);
RW_NODISCARD rw_status rwi_run_list_state(rw_run *run, rw_state_listing *listing);

/* Shows the store a new run's state, so that its first save can tell a mask from divergence. Collective. */
RW_NODISCARD rw_status rwi_run_note_start(rw_run *run);

/* The rw_digest_shard() of the tensors from `first` to before `end`, wherever they lie, into those places. */
RW_NODISCARD rw_status rwi_run_digest_shards(const rw_state_listing *listing, size_t first, size_t end,
                                             uint64_t *shards);

/* Lists the state, and digests all of it likewise. free() `*shards`, whatever the result. Collective. */
RW_NODISCARD rw_status rwi_run_list_and_digest(rw_run *run, rw_state_listing *listing, uint64_t **shards);

/* rw_digest_tensors() over the checked tensors of a listing, wherever they lie. `shards` is NULL, or has the
 * digests of this rank's shards. Collective. */
RW_NODISCARD rw_status rwi_run_digest_listing(rw_run *run, const rw_state_listing *listing,
                                              const uint64_t *shards, uint64_t *each, uint64_t *total);

/* trace.c and trace_tensors.c. Rewinding, flushing and tracing tensors are collective. */
RW_NODISCARD rw_status rwi_run_create_trace(rw_run *run);
void rwi_run_destroy_trace(rwi_run_trace *trace);
RW_NODISCARD rw_status rwi_run_rewind_trace(rw_run *run);
RW_NODISCARD rw_status rwi_run_end_traced_step(rw_run *run, bool skipped, uint8_t *due);
void rwi_run_forget_traced_step(rw_run *run);
RW_NODISCARD rw_status rwi_run_flush_trace(rw_run *run, bool durably);
void rwi_run_keep_trace(rw_run *run); /* Writes what is pending without the other ranks, if it can. */
RW_NODISCARD rw_status rwi_run_flush_trace_before(rw_run *run, uint64_t step);
RW_NODISCARD rw_status rwi_run_trace_state(rw_run *run);
RW_NODISCARD rw_status rwi_run_trace_tensors(rw_run *run, const rw_state_listing *listing,
                                             const uint64_t *shards, uint64_t step);

/* Names and digests as a JSON object, for json_decref(). Gathering is collective, and gives rank 0 all
 * ranks'. */
RW_NODISCARD rw_status rwi_describe_digests(const rw_tensor *tensors, const uint64_t *digests, size_t count,
                                            json_t **out);
RW_NODISCARD rw_status rwi_gather_digests(rw_comm *comm, const char *what, const rw_tensor *tensors,
                                          const uint64_t *digests, size_t count, json_t **out);

/* status_file.c. A status is only for people, so its failures are warnings. */
void rwi_run_recall_status(rw_run *run);
void rwi_run_write_status(rw_run *run, bool closing);

/* progress.c. The record of where a run stands, with the program's JSON in it, as checkpoints hold it. */
RW_NODISCARD rw_status rwi_run_write_record(const rw_run *run, const char *state_json, char **record);
RW_NODISCARD rw_status rwi_run_read_record(rw_run *run, const char *record, const char *where,
                                           char **state_json);
RW_NODISCARD rw_status rwi_run_write_options_file(const rw_run *run);

#endif
