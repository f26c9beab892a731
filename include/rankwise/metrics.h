/** @file
 *  A TensorBoard writer, and named timers with reports across ranks. */
#ifndef RANKWISE_METRICS_H
#define RANKWISE_METRICS_H

#include <rankwise/comm.h>
#include <rankwise/cuda.h>

#ifdef __cplusplus
extern "C" {
#endif

/* TensorBoard.
 *
 * Records wait in a bounded queue, and a thread of the writer's own appends them to a new event file. A
 * caller waits only while the queue is full. If the disk fills or fails, records are dropped, the log gets
 * one warning and calls still succeed; writing carries on when it can.
 *
 * Nothing here is collective. On ranks that do not write, calls check their arguments and do no more. Any
 * threads may share a writer, up to its destruction. A forked child can only close and destroy it, which
 * writes nothing. Tags and text are UTF-8. */

typedef struct rw_tensorboard rw_tensorboard;

/** Values of `writer_rank`, beside a rank's number. */
#define RW_TENSORBOARD_LAST_RANK (-1)
#define RW_TENSORBOARD_THIS_RANK (-2)

typedef struct rw_tensorboard_options {
    size_t struct_size;
    int writer_rank;
    int queue_size;            /**< Records. The queue is also full at 8 MiB. */
    int64_t flush_interval_ms; /**< The longest that a record waits in the queue. */
    const rw_comm *comm;       /**< Read during creation, for the rank and size. NULL asks the launcher. */
} rw_tensorboard_options;
/* clang-format off */
#define RW_TENSORBOARD_OPTIONS_INIT \
    RW_INIT_WITH(rw_tensorboard_options, RW_DEFAULT(writer_rank, RW_TENSORBOARD_LAST_RANK) \
                 RW_DEFAULT(queue_size, 1000) RW_DEFAULT(flush_interval_ms, 2000))
/* clang-format on */

typedef struct rw_tensorboard_stats {
    uint64_t written, dropped; /**< Scalars, histograms and texts. Those still queued are in neither. */
} rw_tensorboard_stats;

/** Makes `directory` if need be, and adds to the curves that it holds. `options` may be NULL. */
RW_API RW_NODISCARD rw_status rw_tensorboard_create(const char *directory,
                                                    const rw_tensorboard_options *options,
                                                    rw_tensorboard **out);

/** Writes the queue, syncs the file and ends the thread. Later records are RW_ERR_STATE. Repeatable. */
RW_API void rw_tensorboard_close(rw_tensorboard *board);

/** Closes it first. */
RW_API void rw_tensorboard_destroy(rw_tensorboard *board);

/** The event file, or NULL on a rank that does not write. */
RW_API const char *rw_tensorboard_path(const rw_tensorboard *board);

/** Makes readers discard every earlier point at `step` or later. After a resume, call it with the first step
 *  that will be written again, and with 0 when a run starts over. */
RW_API RW_NODISCARD rw_status rw_tensorboard_rewind(rw_tensorboard *board, uint64_t step);

/** The format keeps `value` as a float32. */
RW_API RW_NODISCARD rw_status rw_tensorboard_scalar(rw_tensorboard *board, const char *tag, double value,
                                                    uint64_t step);

/** Likewise, at a given time in seconds since 1970. */
RW_API RW_NODISCARD rw_status rw_tensorboard_scalar_at(rw_tensorboard *board, const char *tag, double value,
                                                       uint64_t step, double wall_time_s);

/** Counts the finite ones of `count` values into `bins` equal bins: at most 65536, and 0 selects 30.
 *  Takes every type but the 8-bit floats. */
RW_API RW_NODISCARD rw_status rw_tensorboard_histogram(rw_tensorboard *board, const char *tag, rw_dtype dtype,
                                                       const void *values, size_t count, int bins,
                                                       uint64_t step);

/** Markdown, shown under "TAG/text_summary". */
RW_API RW_NODISCARD rw_status rw_tensorboard_text(rw_tensorboard *board, const char *tag, const char *text,
                                                  uint64_t step);

/** Returns when readers can see every record so far, so that a kill would lose none. */
RW_API RW_NODISCARD rw_status rw_tensorboard_flush(rw_tensorboard *board);

/** Flushes, and makes the file durable. Call it before committing a checkpoint. */
RW_API RW_NODISCARD rw_status rw_tensorboard_sync(rw_tensorboard *board);

/** Would a record have to wait now? For callers that hold a lock of their own. */
RW_API bool rw_tensorboard_is_full(rw_tensorboard *board);

RW_API rw_tensorboard_stats rw_tensorboard_statistics(rw_tensorboard *board);

/* Timers.
 *
 * Timers read the monotonic clock, and may nest or overlap. One whose level is above its set's is off: starts
 * and stops do nothing, reading it is an error, and lines and reports leave it out. A set and its timers are
 * for one thread at a time. Only the calls that say so are collective. */

typedef struct rw_timers rw_timers;
typedef struct rw_timer rw_timer;

#define RW_TIMER_MAX_LEVEL 2
/** An existing timer's own level, or RW_TIMER_MAX_LEVEL for a new one. */
#define RW_TIMER_ANY_LEVEL (-1)

/** Waits for a device's queued work. Runs before each start, stop and read of a running timer. */
typedef rw_status (*rw_synchronize)(void *context);

typedef struct rw_timers_options {
    size_t struct_size;
    rw_comm *comm; /**< For barriers and reports; it must outlive them. NULL is this process alone. */
    int level;     /**< 0 to RW_TIMER_MAX_LEVEL. */
    bool skip_level_1_barriers; /**< Megatron's --no-barrier-with-level-1-timing. */
    rw_synchronize synchronize; /**< May be NULL. */
    void *synchronize_context;
    /** A straggler took more than `straggler_ratio` times the median rank's time, and at least
     *  `straggler_margin_s` more than it before normalizing. */
    double straggler_ratio, straggler_margin_s;
} rw_timers_options;
/* clang-format off */
#define RW_TIMERS_OPTIONS_INIT \
    RW_INIT_WITH(rw_timers_options, RW_DEFAULT(level, RW_TIMER_MAX_LEVEL) \
                 RW_DEFAULT(straggler_ratio, 4.0 / 3) RW_DEFAULT(straggler_margin_s, 0.001))
/* clang-format on */

/** `options` may be NULL. */
RW_API RW_NODISCARD rw_status rw_timers_create(const rw_timers_options *options, rw_timers **out);
RW_API void rw_timers_destroy(rw_timers *timers);

/** Replaces the hook; NULL removes it. */
RW_API void rw_timers_set_synchronize(rw_timers *timers, rw_synchronize synchronize, void *context);

typedef enum rw_cuda_timing {
    /** A start or a stop queues an event and returns. Only reading waits, and only for those events. Until a
     *  read, rw_timer_describe() leaves out the intervals that were still queued. */
    RW_CUDA_EVENTS = 0,
    /** Each start and stop waits for the stream, and reads the host's clock. */
    RW_CUDA_SYNCHRONIZE = 1,
} rw_cuda_timing;

/** Makes the set time a GPU's work. Call it while no timer runs. Later calls may change only the stream's
 *  handle, at any time. An interval that starts or stops while the stream is captured into a graph counts as
 *  no time. */
RW_API RW_NODISCARD rw_status rw_timers_use_cuda(rw_timers *timers, rw_cuda_stream stream,
                                                 rw_cuda_timing timing);

/** The communicator, or NULL. */
RW_API rw_comm *rw_timers_comm(const rw_timers *timers);

/** Finds or makes a timer, which lasts as long as the set. Restating another level is an error. */
RW_API RW_NODISCARD rw_status rw_timers_get(rw_timers *timers, const char *name, int level, rw_timer **out);

/** The timers in order of creation, then NULL. */
RW_API rw_timer *rw_timers_at(const rw_timers *timers, size_t index);

/** By name. Starting makes the timer if need be. */
RW_API RW_NODISCARD rw_status rw_timers_start(rw_timers *timers, const char *name);
RW_API RW_NODISCARD rw_status rw_timers_stop(rw_timers *timers, const char *name);

/** Starting a running timer, or stopping one that is not, is RW_ERR_STATE and changes nothing. */
RW_API RW_NODISCARD rw_status rw_timer_start(rw_timer *timer);
RW_API RW_NODISCARD rw_status rw_timer_stop(rw_timer *timer);

/** The same after a barrier. A mistake on one rank is an error on all. Collective, unless the timer is off.
 */
RW_API RW_NODISCARD rw_status rw_timer_start_together(rw_timer *timer);
RW_API RW_NODISCARD rw_status rw_timer_stop_together(rw_timer *timer);

/** Zeroes the elapsed time and leaves the timer stopped. */
RW_API void rw_timer_reset(rw_timer *timer);

/** The time since the last reset, a running interval included. `reset` zeroes it; a running timer runs on. */
RW_API RW_NODISCARD rw_status rw_timer_elapsed(rw_timer *timer, bool reset, double *seconds);

/** The same after a barrier. Collective, unless the timer is off. */
RW_API RW_NODISCARD rw_status rw_timer_elapsed_together(rw_timer *timer, bool reset, double *seconds);

typedef struct rw_timer_info {
    const char *name;
    const char *parent; /**< The innermost timer that was running at its first start, or NULL. */
    int level;
    bool enabled, running;
    uint64_t count;  /**< Stops since it was made. */
    double active_s; /**< Its time up to the latest stop or read, which resets do not touch. */
} rw_timer_info;

RW_API rw_timer_info rw_timer_describe(const rw_timer *timer);

/** Which timers to read, and how. */
typedef struct rw_timer_selection {
    size_t struct_size;
    const char *const *names; /**< NULL selects all. Names without a timer are passed over. */
    size_t count;
    double normalizer; /**< Divides each time; positive. Usually the steps since the last reset. */
    bool reset;
} rw_timer_selection;
#define RW_TIMER_SELECTION_INIT RW_INIT_WITH(rw_timer_selection, RW_DEFAULT(normalizer, 1))

/** This rank's "time (ms) | forward: 12.34 | backward: 23.45". `*line` lasts until the set's next line.
 *  Here and below, a NULL selection is RW_TIMER_SELECTION_INIT. */
RW_API RW_NODISCARD rw_status rw_timers_line(rw_timers *timers, const rw_timer_selection *selection,
                                             const char **line);

/** Receives one timer's normalized seconds. A failure ends the reading, and nothing is reset. */
typedef rw_status (*rw_timer_reader)(void *context, const char *name, double seconds);

/** Gives this rank's times to `reader`, for a logger of the program's own. */
RW_API RW_NODISCARD rw_status rw_timers_read(rw_timers *timers, const rw_timer_selection *selection,
                                             rw_timer_reader reader, void *context);

/** Writes this rank's seconds as the scalars "NAME-time". */
RW_API RW_NODISCARD rw_status rw_timers_write(rw_timers *timers, const rw_timer_selection *selection,
                                              rw_tensorboard *board, uint64_t step);

typedef struct rw_timer_report rw_timer_report;

/** One timer over the ranks that ran it since its last reset. Times are normalized. */
typedef struct rw_timer_summary {
    const char *name;
    int depth; /**< How many of the report's timers it is nested in. */
    int ranks; /**< How many ran it. */
    double min_s, max_s, mean_s;
    double median_s;        /**< The lower of two middle times. */
    int min_rank, max_rank; /**< The lowest, in a tie. */
    const double *rank_s;   /**< One for each rank of the job; NaN for those that did not run it. */
    const int *stragglers;  /**< Slowest first. */
    int straggler_count;
} rw_timer_summary;

typedef enum rw_report_style {
    RW_REPORT_MAX = 1, /**< This and the next two are Megatron's --timing-log-option. */
    RW_REPORT_MINMAX = 2,
    RW_REPORT_ALL = 3,
    RW_REPORT_TABLE = 4, /**< Nested rows of minimum, mean and maximum with ranks, then the stragglers. */
    RW_REPORT_STRAGGLERS = 5, /**< A line for each timer that has any. */
} rw_report_style;

/** Gives every rank the same report. Ranks may hold, and select, different timers. Collective. */
RW_API RW_NODISCARD rw_status rw_timers_report(rw_timers *timers, const rw_timer_selection *selection,
                                               rw_timer_report **out);
RW_API void rw_timer_report_destroy(rw_timer_report *report);

/** The number of ranks in the job. */
RW_API int rw_timer_report_world_size(const rw_timer_report *report);

/** The summaries in the order that the ranks selected them, then NULL. They last as long as the report. */
RW_API const rw_timer_summary *rw_timer_report_at(const rw_timer_report *report, size_t index);

/** Text without a final newline, or "" if there is nothing to say. Release it with rw_free(). */
RW_API RW_NODISCARD rw_status rw_timer_report_text(const rw_timer_report *report, rw_report_style style,
                                                   char **out);

/** Writes each timer's maximum, in seconds, as the scalar "NAME-time". */
RW_API RW_NODISCARD rw_status rw_timer_report_write(const rw_timer_report *report, rw_tensorboard *board,
                                                    uint64_t step);

#ifdef __cplusplus
}
#endif

/** ### TensorBoard after a kill or a resume
 *
 *  A kill loses the queue and at most one half-written record, and readers take the rest of the file. A
 *  run rewinds its writer when its step loop begins, and counts steps completed, so give its writer the
 *  step's index plus one. A program that does not use a run's loop calls rw_tensorboard_sync() before
 *  committing each checkpoint, since a resume will not write those points again, and
 *  rw_tensorboard_rewind() when it starts.
 *
 *  The tests read such curves from both of TensorBoard's servers. The default one (`--load_fast=true`)
 *  ignores rewinds and cuts a curve back when that tag's step goes back, so lost points stay in view until
 *  their tag is written again. Event files are named so that a newer one sorts last, even if its host's
 *  clock is behind.
 */

/** ### Timers in detail
 *
 *  Once its timers exist, a set's starts, stops and log lines allocate nothing. A report names up to 8
 *  stragglers for a timer in its text, and takes about 60 bytes on every rank for each timer and rank of
 *  the job.
 *
 *  Timers spoil no graph capture, on any stream. An interval that starts or stops while the timed stream
 *  is captured counts as no time, and one around another stream's capture counts the time that capturing
 *  took. Time the replay instead.
 */

#endif
