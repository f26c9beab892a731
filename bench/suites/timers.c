#include "bench.h"

#include <rankwise/metrics.h>

#include <stdio.h>
#include <time.h>

/* Each call repeats its work, so that the harness's own cost does not flatter the ratio. */
#define PAIRS 100
/* Rounds far shorter than a time slice, so that few are preempted. */
#define CALLS 30

static rw_status read_the_clock(void *unused)
{
    (void)unused;
    for (int i = 0; i < PAIRS; i++) {
        struct timespec start, stop;
        clock_gettime(CLOCK_MONOTONIC, &start);
        clock_gettime(CLOCK_MONOTONIC, &stop);
    }
    return RW_OK;
}

static rw_status by_handle(void *timer)
{
    rw_status status = RW_OK;
    for (int i = 0; i < PAIRS && status == RW_OK; i++) {
        status = rw_timer_start(timer);
        if (status == RW_OK)
            status = rw_timer_stop(timer);
    }
    return status;
}

static rw_status by_name(void *timers)
{
    rw_status status = RW_OK;
    for (int i = 0; i < PAIRS && status == RW_OK; i++) {
        status = rw_timers_start(timers, "layer-19");
        if (status == RW_OK)
            status = rw_timers_stop(timers, "layer-19");
    }
    return status;
}

static rw_status compare(const char *title, bench_side ours)
{
    return bench_compare(&(bench_case){.title = title,
                                       .ours = ours,
                                       .peer = {"the clock alone", read_the_clock, NULL},
                                       .work = PAIRS * 1e-6,
                                       .unit = "M pairs/s",
                                       .calls = CALLS});
}

static rw_status run(void)
{
    rw_timers *timers;
    rw_timer *last = NULL;
    rw_status status = rw_timers_create(NULL, &timers);
    for (int i = 0; i < 20 && status == RW_OK; i++) {
        char name[32];
        snprintf(name, sizeof name, "layer-%d", i);
        status = rw_timers_get(timers, name, 0, &last);
    }
    if (status == RW_OK)
        status = compare("A timer in C", (bench_side){"rankwise", by_handle, last});
    if (status == RW_OK)
        status = compare("A timer in C, by name, the last of 20", (bench_side){"rankwise", by_name, timers});
    rw_timers_destroy(timers);
    return status;
}

const bench_suite bench_timers = {"a timer's start and stop, against reading the clock twice", run};
