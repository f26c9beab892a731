#ifndef RWI_METRICS_TIMERS_H
#define RWI_METRICS_TIMERS_H

#include <rankwise/metrics.h>

#define RWI_TIMER_NAME_MAX 200
#define RWI_TIMER_TAG_SUFFIX "-time"

struct rw_timer {
    rw_timers *set;
    bool enabled, running;
    bool selected;
    int64_t started_ns;
    int64_t elapsed_ns; /* Since the last reset. */
    int64_t retired_ns; /* Before it. */
    uint64_t stops, stops_at_reset;
    uint64_t start_number; /* Among all the set's starts; 0 before its first. */
    const rw_timer *parent;
    struct rwi_intervals *intervals; /* Those that a GPU has yet to report; see cuda/events.h. */
    int level;
    char name[];
};

typedef struct rwi_timer_slot {
    uint64_t hash;
    rw_timer *timer;
} rwi_timer_slot;

struct rw_timers {
    rw_timers_options options;
    struct rwi_timed_gpu *gpu; /* NULL times the host. */
    uint64_t starts;
    rwi_timer_slot *slots;
    size_t count, capacity;
    /* The latest selection and line. They keep their memory, so a warm step allocates nothing. */
    rw_timer **selected;
    size_t selected_count, selected_capacity;
    char *line;
    size_t line_capacity;
};

rw_timer *rwi_timers_find(const rw_timers *timers, const char *name);

/* Brings a running timer's elapsed time up to now. */
RW_NODISCARD rw_status rwi_timer_catch_up(rw_timer *timer);

/* Zeroes the elapsed time, running or not. */
void rwi_timer_zero(rw_timer *timer);

/* selection.c. Checks `selection` into `*out`, fills the set's `selected`, and brings those up to now. */
RW_NODISCARD rw_status rwi_timers_select(rw_timers *timers, const rw_timer_selection *selection,
                                         rw_timer_selection *out);

/* Resets the selected timers if `selection` asks. Done last, so that a failure loses no time. */
void rwi_timers_finish(rw_timers *timers, const rw_timer_selection *selection);

static inline double rwi_timer_seconds(const rw_timer *timer, double normalizer)
{
    return (double)timer->elapsed_ns / 1e9 / normalizer;
}

RW_NODISCARD rw_status rwi_write_time(rw_tensorboard *board, const char *name, double seconds, uint64_t step);

#endif
