/** @file
 *  One handle for a training run: its options, ranks, batches, services, stopping, saving and resuming.
 *
 *      rw_run_open(options, NULL, &run);
 *      rw_run_attach(run, tensors, count);            // resumes, if there is a checkpoint
 *      while (rw_run_begin_step(run, &step) == RW_OK && step) {
 *          ...
 *          rw_run_end_step(run);                      // saves and stops when it is time
 *      }
 *      rw_run_close(run);
 *
 *  A run is for one thread at a time. What a getter returns belongs to the run. docs/c.md is the manual. */
#ifndef RANKWISE_RUN_H
#define RANKWISE_RUN_H

#include <rankwise/auto_resume.h>
#include <rankwise/blend.h>
#include <rankwise/checkpoint.h>
#include <rankwise/data.h>
#include <rankwise/hw.h>
#include <rankwise/metrics.h>
#include <rankwise/options.h>
#include <rankwise/scratch.h>
#include <rankwise/signals.h>
#include <rankwise/text.h>
#include <rankwise/tree_sum.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The exit code for a run that stopped before its end, and can resume: EX_TEMPFAIL. */
#define RW_EXIT_STOPPED 75

/** The exit code of a process that the watchdog has ended. */
#define RW_EXIT_HUNG 124

typedef struct rw_run rw_run;

/** A set with the run's own options declared. Add the program's, then parse or set them. */
RW_API RW_NODISCARD rw_status rw_run_options_create(rw_options **out);

typedef struct rw_run_setup {
    size_t struct_size;
    rw_comm *comm;                 /**< Must outlive the run. NULL makes the run create one. */
    const rw_allocator *allocator; /**< For the scratch buffers. NULL is the C heap. */
    /** Copied. If it is NULL, --adlr-autoresume selects Slurm's requeue. */
    const rw_auto_resume *auto_resume;
    bool skip_tokenizer; /**< Build none, for a program that brings its own. */
} rw_run_setup;
#define RW_RUN_SETUP_INIT RW_INIT(rw_run_setup)

/** Sets everything up from a copy of `options`, after checking that the ranks agree on them.
 *  `setup` may be NULL. It fails on every rank or on none. Collective. */
RW_API RW_NODISCARD rw_status rw_run_open(const rw_options *options, const rw_run_setup *setup, rw_run **out);

/** Begins no save. Calls rw_run_request_resume(), and only logs its failure. In a forked child it only frees
 *  memory. Collective if the run created its communicator. */
RW_API void rw_run_close(rw_run *run);

/** For a program that is giving up: `rankwise status` will show `reason`, which may be rw_last_error().
 *  Only rank 0's counts, and only once the steps have begun. Every rank writes its part of the trace.
 *  Accepts a NULL run. Not collective. */
RW_API void rw_run_note_failure(rw_run *run, const char *reason);

/** 1 for a NULL run or after a noted failure, otherwise 0 if it has finished, or else RW_EXIT_STOPPED. */
RW_API int rw_run_exit_code(const rw_run *run);

RW_API const rw_options *rw_run_options(const rw_run *run);

/** Replaces the run's options with a copy. What was set up from the old ones stays as it is, and
 *  checkpoints go on recording the old values of those. */
RW_API RW_NODISCARD rw_status rw_run_set_options(rw_run *run, const rw_options *options);

/** The seed's key, the same on every rank. */
RW_API rw_key rw_run_key(const rw_run *run);

/** The ranks as the axes "pp", "dp" and "tp". The data-parallel size is whatever the other two leave. */
RW_API const rw_mesh *rw_run_mesh(const rw_run *run);

/** All the ranks; those that hold the same parameters; and those that share this rank's micro-batches
 *  within a pipeline stage. */
RW_API rw_comm *rw_run_comm(const rw_run *run);
RW_API rw_comm *rw_run_dp_comm(const rw_run *run);
RW_API rw_comm *rw_run_tp_comm(const rw_run *run);

RW_API const rw_schedule *rw_run_schedule(const rw_run *run);
RW_API rw_timers *rw_run_timers(const rw_run *run);
RW_API rw_scratch *rw_run_scratch(const rw_run *run);

/** Each of these is NULL unless the options ask for it. Every rank's TensorBoard records
 *  go to the last rank's file. */
RW_API rw_tensorboard *rw_run_tensorboard(const rw_run *run);
RW_API const rw_signals *rw_run_signals(const rw_run *run);
RW_API const rw_binding *rw_run_binding(const rw_run *run);
RW_API const rw_tokenizer *rw_run_tokenizer(const rw_run *run);
RW_API const rw_auto_resume *rw_run_auto_resume(const rw_run *run);

/** The tokenizer that `options` name, for rw_tokenizer_destroy(), or NULL if they name none. */
RW_API RW_NODISCARD rw_status rw_run_tokenizer_create(const rw_options *options, rw_tokenizer **out);

/** Builds the tokenizer afresh from the run's options. On success the old one is gone. */
RW_API RW_NODISCARD rw_status rw_run_rebuild_tokenizer(rw_run *run);

/** Pads a vocabulary as the options ask. Like Megatron's, the result depends on the tensor-parallel size;
 *  a model that should not can call rw_padded_vocab_size() with the largest size that it will use. */
RW_API RW_NODISCARD rw_status rw_run_padded_vocab_size(const rw_run *run, int64_t vocab_size, int64_t *out);

/** The compute threads for each rank, which the program applies. Ask after attaching: a resume restores it.
 */
RW_API int rw_run_threads(const rw_run *run);

/** A sentence on how to use this rank's idle cores, or NULL if it has none or the user chose the count. */
RW_API const char *rw_run_thread_advice(rw_run *run);

/** Records something that this rank's arithmetic depends on, such as "BLAS" or "GPU", before the first step.
 *  The run adds "CPU" and "C library" itself. It warns if the ranks differ or a resume has changed one, and
 *  rw_diff_runs() names the differences. Not collective. */
RW_API RW_NODISCARD rw_status rw_run_set_platform(rw_run *run, const char *name, const char *value);

/* The program's state. */

/** What to save at one moment. It must stay valid until the call that asked for it returns. */
typedef struct rw_state_listing {
    const rw_tensor *tensors;
    size_t count;
    const char *json; /**< Everything that is not a tensor, or NULL. Rank 0's is saved. */
    /** The last this many tensors may differ between replicas, as batch-norm statistics do. They are saved,
     *  but left out of digests, of the trace and of the replica check. It starts as 0. */
    size_t unchecked_count;
    /** Lets tensors be in this stream's GPU's memory, where they are digested, and from which they are saved
     * a bufferful at a time. It starts as NULL. Every rank gives one, or none does. */
    const rw_cuda_stream *cuda;
    /** For each tensor, whether the program does not train it. One that also still has the values that the
     * run first attached is frozen. With --no-save-frozen, a step then holds only its digest: the program
     * makes it again before attaching, and its `load` passes over what rw_checkpoint_find_tensor() does not
     * find. It starts as NULL. Every rank gives one, or none does. */
    const bool *frozen;
} rw_state_listing;

/** For state whose tensors come and go. Neither function may make a collective call. */
typedef struct rw_run_state {
    size_t struct_size;
    void *context;
    rw_status (*list)(void *context, rw_state_listing *out);
    /** May run again, on an older step, if a rank meets damage. */
    rw_status (*load)(void *context, rw_checkpoint *checkpoint, const char *json);
} rw_run_state;

/** Makes these tensors the run's state, once, before the first step. Fills them from the newest checkpoint,
 *  if there is one, and checks that their replicas agree. They must outlive the run. Collective. */
RW_API RW_NODISCARD rw_status rw_run_attach(rw_run *run, const rw_tensor *tensors, size_t count);

/** Likewise where any of them may be in a GPU's memory. Their work must be queued on `stream`. */
RW_API RW_NODISCARD rw_status rw_run_attach_cuda(rw_run *run, rw_cuda_stream stream, const rw_tensor *tensors,
                                                 size_t count);

/** Likewise through callbacks. `state` is copied. Collective. */
RW_API RW_NODISCARD rw_status rw_run_attach_state(rw_run *run, const rw_run_state *state);

/** Describes the data, after attaching: a blend, or one plain data set. `blend` is borrowed. The run carries
 * on from its record as rw_blend_continue() does, and allows a change if --allow-change names "data". The
 *  program must then read rw_run_blend(). Collective. */
RW_API RW_NODISCARD rw_status rw_run_set_blend(rw_run *run, const rw_blend *blend);

/** All the run's stages, for rw_blend_read() under rw_run_key(). Once the data is described, its sources have
 *  the numbers that the program gave them; before that it is the record's, or NULL. It lasts until the data
 * is described again, or progress is imported. */
RW_API const rw_blend *rw_run_blend(const rw_run *run);

/** Describes the data set of a program that reads it by rw_sample_indices(), and so would enter another in
 * the middle of its order. A resume with another size or fingerprint is refused, unless --allow-change names
 *  "data". A fingerprint of 0 is unknown. Collective. */
RW_API RW_NODISCARD rw_status rw_run_set_dataset(rw_run *run, uint64_t size, uint64_t fingerprint);

/** Likewise for a program that has changed how it makes fingerprints. `former` is what its earlier method
 *  gives for this data set, or 0. A run that recorded `former` resumes, and records `fingerprint` from then
 *  on; rw_diff_runs() compares a trace of the earlier method with `former`. Collective. */
RW_API RW_NODISCARD rw_status rw_run_set_dataset_replacing(rw_run *run, uint64_t size, uint64_t fingerprint,
                                                           uint64_t former);

/** The options of the record that the run resumed from, as rw_options_to_json() gave them, or NULL. */
RW_API const char *rw_run_stored_options(const rw_run *run);

/** The digest of the attached tensors whose names begin with `prefix`, after checking that their replicas
 *  agree. The prefix is left out of the names that are hashed. Collective. */
RW_API RW_NODISCARD rw_status rw_run_digest(rw_run *run, const char *prefix, uint64_t *digest);

/** Saves now, between steps. If this step is saved already it writes nothing, and gives RW_ERR_STATE if any
 *  of the state has changed since. Collective. */
RW_API RW_NODISCARD rw_status rw_run_save(rw_run *run);

/** Likewise, and moves `tag` to the step as that is committed. Retention spares a tagged step. Inside a step,
 *  it has rw_run_end_step() save so. A tag is up to 63 letters, digits, '.', '_' and '-'. Collective. */
RW_API RW_NODISCARD rw_status rw_run_save_tagged(rw_run *run, const char *tag);

/** With --async-save, a save at an interval copies this rank's share of the state, and the ends of later
 * steps take it to its commit, or give its failure. This waits for that. So do the next save, a stop, the
 * run's end and rw_run_flush(). rw_run_close() does only on one rank, or if it is collective and no failure
 * was noted; otherwise the step is lost. Collective. */
RW_API RW_NODISCARD rw_status rw_run_wait_for_save(rw_run *run);

/** Takes such a save on as the end of a step would, without waiting for it. Call it now and then in long
 * work, such as an evaluation, so that a written step is committed meanwhile. Collective. */
RW_API RW_NODISCARD rw_status rw_run_advance_save(rw_run *run);

/** Gives the step of such a save, the same on every rank, or returns false. `step` may be NULL. */
RW_API bool rw_run_is_saving(const rw_run *run, uint64_t *step);

/** Where the run stands, as JSON for rw_free(), for programs that save by other means. */
RW_API RW_NODISCARD rw_status rw_run_export_progress(const rw_run *run, char **json);

/** Moves the run there, between steps, under the rules of a resume. Not collective. */
RW_API RW_NODISCARD rw_status rw_run_import_progress(rw_run *run, const char *json);

/* Steps. */

typedef enum rw_stop_reason {
    RW_STOP_NONE = 0,
    RW_STOP_SIGNAL = 1,
    RW_STOP_REQUEST = 2,
    RW_STOP_DURATION = 3,
    RW_STOP_INTERVAL = 4,
    RW_STOP_TIME_LIMIT = 5,
    RW_STOP_FILE = 6,
    RW_STOP_AUTO_RESUME = 7,
} rw_stop_reason;

/** "none", "signal", "request", "duration", "interval", "time_limit", "stop_file" or "auto_resume". */
RW_API const char *rw_stop_reason_name(rw_stop_reason reason);

/** The same on every rank. Only the library makes one, so fields may be added at the end. */
typedef struct rw_progress {
    uint64_t step, samples; /**< Completed, and consumed. */
    uint64_t total_steps;   /**< When the run will have finished; UINT64_MAX if it has no end. */
    bool resumed, finished;
    bool saved; /**< A checkpoint holds this step. */
    rw_stop_reason stop;
    const char *stop_text; /**< Such as "SIGTERM on rank 2", or NULL. */
    bool interrupted;      /**< Some rank got Ctrl-C, so the program should end once it leaves the loop. */
} rw_progress;

RW_API const rw_progress *rw_run_progress(const rw_run *run);

/** Only the library makes one, so fields may be added at the end. */
typedef struct rw_step {
    uint64_t index; /**< From 0. */
    rw_batch batch;
    rw_key key;  /**< For randomness that belongs to the step, not to a micro-batch. */
    bool logs;   /**< It ends a --log-interval, or the run. */
    bool traced; /**< If not, the rw_run_trace_*() calls do nothing, so their inputs need not be made. */
    /** This rank's micro-batch i has the number `batch.local_first + i * local_stride`. It is 1 unless the
     *  program has asked for round-robin dealing. */
    int64_t local_stride;
} rw_step;

/** A sum over the data-parallel ranks in the order that --sum-order names, for rw_tree_sum_destroy() before
 *  the run closes. Serial order has the steps deal round-robin, so the program must follow `local_stride`.
 *  Every rank calls it before the first step. Not collective. */
RW_API RW_NODISCARD rw_status rw_run_create_sum(rw_run *run, rw_dtype dtype, size_t elements,
                                                rw_tree_sum **out);

/** Has the steps deal round-robin in either order, as rw_schedule_deal() does. A program that calls it makes
 *  its sums afterwards with rw_run_create_sum(), or follows --sum-order by its own means. For one that calls
 *  neither, rw_run_begin_step() refuses serial order. Every rank calls it, between steps. Not collective. */
RW_API RW_NODISCARD rw_status rw_run_deal_round_robin(rw_run *run);

/** Gives the next step, or NULL once the run has finished or stopped. Passes over --skip-steps. Collective.
 */
RW_API RW_NODISCARD rw_status rw_run_begin_step(rw_run *run, const rw_step **step);

/** Counts the step, makes one stop decision for all ranks, and saves if it is time to. Before a save,
 *  at the run's end or stop, and every --trace-interval, it fails with RW_ERR_MISMATCH if replicas of the
 * state differ. Collective. */
RW_API RW_NODISCARD rw_status rw_run_end_step(rw_run *run);

/** Takes back a step that has not changed the state, as when leaving the loop, so that the run can save.
 *  The next step to begin is then the same one. Not collective. */
RW_API void rw_run_cancel_step(rw_run *run);

/** The step in progress, or else the next one. */
RW_API const rw_step *rw_run_current_step(const rw_run *run);

/** For a program that counts its own samples: sets them, and so the current step's batch. With `check`,
 *  a batch that the data-parallel ranks cannot share evenly is an error. Not collective. */
RW_API RW_NODISCARD rw_status rw_run_seek(rw_run *run, uint64_t samples, bool check);

/** Has every rank save and stop at the end of this step. Any rank, thread or signal handler may call it. */
RW_API void rw_run_request_stop(rw_run *run);

/** Makes the step in progress the run's last, as for early stopping: every rank saves at its end, and the run
 *  has then finished. Its checkpoint says so, and a restart takes no step, whatever its length. A new run
 *  that names that checkpoint in --load trains on. Any rank may call it, inside a step. Not collective. */
RW_API RW_NODISCARD rw_status rw_run_finish(rw_run *run);

/** Whether this rank knows that the job is about to be killed, from a signal or from its time limit. */
RW_API bool rw_run_stop_is_urgent(const rw_run *run);

/** For long work that has not changed the state, such as an evaluation, between steps or at the start of one.
 *  If a stop is urgent on any rank, it takes back any step in progress, saves and stops, and the progress's
 *  `stop` tells so. Otherwise it does nothing. Collective. */
RW_API RW_NODISCARD rw_status rw_run_stop_if_urgent(rw_run *run);

/** After a saved stop that nobody asked for by hand, has auto-resume start the job again, which under Slurm
 *  ends this one. It acts once, on rank 0, and otherwise does nothing. Not collective. */
RW_API RW_NODISCARD rw_status rw_run_request_resume(rw_run *run);

/** Restarts the watchdog's clock, for long work such as an evaluation. Any thread may call it. */
RW_API void rw_run_keep_alive(rw_run *run);

/** Stops the watchdog's clock until the next step begins. */
RW_API void rw_run_pause_watchdog(rw_run *run);

/** For a program that leaves the loop early: pauses the watchdog, and gives Ctrl-C and SIGHUP their usual
 *  effect until the next step begins. Not collective. */
RW_API void rw_run_leave_loop(rw_run *run);

/** A run leaves SIGINT to a program that has a handler for it. This has it hold that handler back, from the
 *  next step on, where the handler only ends the program, as an interpreter's does. */
RW_API void rw_run_override_interrupt_handler(rw_run *run, bool overrides);

/** For a program that its own handler of Ctrl-C is ending, so that the job is not requeued. */
RW_API void rw_run_note_interrupt(rw_run *run);

/* The trace. Inside a step each rank hands in what it has. None of these calls is collective. */

/** The contents of this rank's sample or micro-batch that begins at `position`, or one part of them, such as
 *  its labels. The first pipeline stage's count. Without this call the trace has only the samples' indices.
 */
RW_API RW_NODISCARD rw_status rw_run_trace_samples(rw_run *run, uint64_t position, const void *data,
                                                   size_t bytes);

/** Likewise, from a digest of the contents that was made elsewhere. */
RW_API RW_NODISCARD rw_status rw_run_trace_sample_digest(rw_run *run, uint64_t position, uint64_t digest);

#define RW_WHOLE_STEP UINT64_MAX

/** The loss of this rank's micro-batch that begins at `position`; or with RW_WHOLE_STEP, a loss that is
 *  already summed over the data-parallel ranks. The last pipeline stage's counts. */
RW_API RW_NODISCARD rw_status rw_run_trace_loss(rw_run *run, uint64_t position, double loss);

/** Gradients after their sum, from every rank, which share the work. Data-parallel ranks are taken to hold
 *  the same ones, and so are tensor-parallel ranks where a shard is its whole tensor. Gradients that are cut
 *  across data-parallel ranks, as under FSDP, are only sampled, and compare only on one layout. */
RW_API RW_NODISCARD rw_status rw_run_trace_gradients(rw_run *run, const rw_tensor *gradients, size_t count);

/** Likewise for one gradient, from its rw_digest_shard() made elsewhere, as on a GPU. */
RW_API RW_NODISCARD rw_status rw_run_trace_gradient_digest(rw_run *run, const char *name,
                                                           const rw_shard *shard, uint64_t digest);

/** Likewise from this rank's term of a gradient's digest, where the ranks' terms cover each element once. So
 * a gradient that is sharded across data-parallel ranks is traced as its replicas would be. */
RW_API RW_NODISCARD rw_status rw_run_trace_gradient_term(rw_run *run, const char *name, uint64_t term);

/** A number that the step's update uses, such as "lr". Rank 0's counts, and only changes are written. */
RW_API RW_NODISCARD rw_status rw_run_trace_hyperparameter(rw_run *run, const char *name, double value);

/* Logging. */

/** Records a scalar at the number of steps completed, counting the one in progress. It does nothing without
 *  TensorBoard, or off the --tensorboard-log-interval. Any rank may call it; where several give a tag at one
 *  step, the last of them is heard. Not collective. */
RW_API RW_NODISCARD rw_status rw_run_log_scalar(rw_run *run, const char *tag, double value);

/** Brings what the ranks still hold for TensorBoard and the trace to the files, and updates the progress's
 *  `interrupted`. Call it after logging outside the loop, or after leaving the loop early. Collective. */
RW_API RW_NODISCARD rw_status rw_run_flush(rw_run *run);

/** Reports every timer across ranks, per step since the last report, and resets them. It follows the options
 *  on style, stragglers and TensorBoard. `*text`, which may be "", is for rw_free(). Collective. */
RW_API RW_NODISCARD rw_status rw_run_report_timers(rw_run *run, char **text);

#ifdef __cplusplus
}
#endif

/** ### Resuming and branching
 *
 *  A refused start changes no checkpoint, option file, trace or status. A run that resumes past its length
 *  warns, takes no step, and finishes with the later step's state. A run that version 0.1 saved has tree
 *  order.
 *
 *  A run's own steps always come before --load, so that a job which repeats its command line loses
 *  nothing:
 *
 *  - If --run-dir holds no step, the run starts from what --load names. If that run's newest step is
 *    damaged, it fails and names the older ones.
 *  - If --load names --run-dir itself, it is ignored, as Megatron-LM's scripts expect.
 *  - If --load names the run's newest step, or what an earlier start has loaded from another run, even if
 *    that has moved, the run resumes from its newest step.
 *  - The same holds for a step of its own that an earlier start has loaded. But that is refused if the
 *    length or an option that changes results is new, and Slurm has not requeued the job.
 *  - Anything else is refused: give a new --run-dir, or leave --load out.
 *
 *  The platform is read once, when the steps begin. Each kind of program records these parts of it:
 *
 *  - any: the CPU's model and the C library.
 *  - `rankwise-train`: also OpenBLAS's build and kernels.
 *  - `rankwise.Run`: also NumPy's version.
 *  - `rankwise.torch.Run`: also NumPy's and PyTorch's versions, the CPU kernels, deterministic mode and
 *    the float32 precisions; on a CPU, MKL and oneDNN; on a GPU, its model, CUDA, cuBLAS, cuDNN and the
 *    attention kernels.
 */

/** ### Stopping in detail
 *
 *  rw_run_end_step() makes one decision for all ranks, in one 8-byte all-reduce. When the run stops, a
 *  second exchange finds which rank asked. If several reasons hold, the first of these is reported: the
 *  stop file, a request, a signal, auto-resume, the time limit, the duration and the interval. Auto-resume
 *  follows all but the stop file, a request, Ctrl-C and a hang-up.
 *
 *  Rank 0 looks for the stop file at most twice a second, and removes it after the save. The signals of
 *  --exit-signal are only noted, however often they come, so a second one does not spoil the save. Closing
 *  the run restores the earlier handlers.
 *
 *  For the time limit, rank 0 asks `squeue`, and otherwise reads SLURM_JOB_END_TIME. Before it stops the
 *  run it asks again, in case the limit has been extended. Until a start has timed a save, it uses the
 *  last start's.
 *
 *  With --exit-signal-handler and a --run-dir, Ctrl-C and SIGHUP finish the step, save and stop, with
 *  these exceptions:
 *
 *  - A second Ctrl-C ends the program at once. A copy of the first that a launcher passes on within a
 *    second does not count.
 *  - Outside the loop over steps, either signal has its usual effect.
 *  - A signal that is ignored, as under `nohup`, or that has the program's own handler, is left alone.
 *  - A signal that --exit-signal lists is treated like the others in that list.
 *
 *  A hang-up also takes the terminal away, and Ctrl-C ends a `tee` that reads the output. In such a run,
 *  Python's `print` does not raise when its reader has gone: the output is dropped, and the run saves and
 *  stops after that step.
 */

/** ### The watchdog
 *
 *  The watchdog watches from the first step until the run finishes or stops. The signs of life are a
 *  step's start or end, a collective, a save, tracing, a logged scalar and rw_run_keep_alive().
 *
 *  A rank that is waiting in one of our collectives is left to its deadline. Time that a job spends
 *  suspended counts toward neither the watchdog nor MPI's deadlines. The watchdog is a thread on each
 *  rank, apart from rank 0's lease heartbeat, which could block on the file system that has hung. A forked
 *  child has neither.
 */

/** ### When the trace and the logs are written
 *
 *  Ranks share the work on gradients, keep their own terms, and add them up only when lines of the trace
 *  are written: at least every 100 steps, and after the first step that ends 30 seconds from the last
 *  write. The file is synced before each checkpoint and at no other time, and a resume cuts it back to the
 *  checkpoint's step. A trace that cannot be written fails the step on every rank.
 *
 *  A run that fails or is closed early keeps the steps that it has completed. One rank adds them to the
 *  trace. Several may no longer be able to communicate, so each leaves its own terms in `trace-parts/`,
 *  and `rankwise diff` adds those up. It takes only the steps that every rank has left, so a rank that was
 *  killed outright costs the steps since the last write.
 *
 *  Under --allow-drift, a save may mix the replicas.
 *
 *  TensorBoard's records travel to the last rank, which writes them.
 *
 *  On several ranks the records are gathered at the end of a step, once they are ten seconds old or have a
 *  new tag, and at each save and the run's end. Other steps send nothing for them. Records from after the
 *  loop are gathered when a Python run closes; in C, call `rw_run_flush()` before closing. If ranks close
 *  without that, as in a crash, each writes the records that may be its alone to an event file of its own,
 *  and a point with a new tag may then appear twice.
 */

#endif
