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

/* Where a figure is published. */
typedef enum bench_show {
    BENCH_DETAIL, /* In the benchmark's file of figures alone. */
    BENCH_TABLE,  /* Also in the page's table. */
    BENCH_PLOT    /* Also in the plot, which is for comparisons with other software. */
} bench_show;

typedef struct bench_case {
    const char *title;
    bench_side ours, peer;
    double work;      /* What one call does, in `unit` times seconds; 0 prints times, not rates. */
    const char *unit; /* Such as "GB/s". */
    bench_show show;
    int calls;   /* Calls in a round; 0 calibrates. Collective cases must fix it. */
    int rounds;  /* Fewer than the usual 31, for calls that take seconds. */
    bool silent; /* Run but print nothing, as ranks other than 0 do. */
} bench_case;

/* Times the two sides in alternating rounds, and prints their medians and the median of the rounds' ratios.
 * If RANKWISE_BENCH_FIGURES names a file, it appends them to that too, as python/figures.py says. */
RW_NODISCARD rw_status bench_compare(const bench_case *comparison);

double bench_now_s(void);

/* Stops the compiler from removing the work that produced `memory`. */
static inline void bench_keep(const void *memory)
{
    __asm__ volatile("" : : "r"(memory) : "memory");
}

#endif
