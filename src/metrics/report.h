#ifndef RWI_METRICS_REPORT_H
#define RWI_METRICS_REPORT_H

#include "metrics/timers.h"

#define RWI_NO_ROW SIZE_MAX

typedef struct rwi_report_row {
    rw_timer_summary summary; /* Points at the members below. */
    char name[RWI_TIMER_NAME_MAX + 1], parent_name[RWI_TIMER_NAME_MAX + 1];
    double *rank_s;
    int *stragglers;
    size_t parent;
} rwi_report_row;

struct rw_timer_report {
    int size;
    rwi_report_row *rows;
    size_t count, capacity;
};

#endif
