/* The harness of rankwise-bench. Each suites/NAME.c defines `const bench_suite bench_NAME`. */
#ifndef BENCH_H
#define BENCH_H

#include <rankwise/base.h>

typedef struct bench_suite {
    const char *summary;
    rw_status (*run)(void);
} bench_suite;

/* One call of `run` is one unit of the work being timed. */
typedef struct bench_side {
    const char *name;
    rw_status (*run)(void *context);
    void *context;
} bench_side;

typedef struct bench_case {
    const char *title;
    bench_side ours, peer;
    double work;      /* What one call does, in `unit` times seconds; 0 prints times, not rates. */
    const char *unit; /* Such as "GB/s". */
    double min_speed; /* Target: the peer's time over ours is at least this. 0 for none. */
    double max_time;  /* Target: our time over the peer's is at most this. 0 for none. */
    int calls;        /* Calls in a round; 0 calibrates. Collective cases must fix it. */
    bool silent;      /* Run but print nothing, as ranks other than 0 do. */
} bench_case;

/* Times the two sides in alternating rounds, and prints their medians and the median of the rounds' ratios.
 */
RW_NODISCARD rw_status bench_compare(const bench_case *comparison);

double bench_now_s(void);

/* Stops the compiler from removing the work that produced `memory`. */
static inline void bench_keep(const void *memory)
{
    __asm__ volatile("" : : "r"(memory) : "memory");
}

#endif
