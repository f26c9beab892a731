/* The inside of a schedule, for this module alone. */
#ifndef RWI_DATA_SCHEDULE_H
#define RWI_DATA_SCHEDULE_H

#include "data/batch_rule.h"

struct rw_schedule {
    rwi_batch_rule rule;
    char *text;
};

/* Some consecutive steps. */
typedef struct rwi_span {
    uint64_t steps;
    uint64_t end;           /* The position after them. */
    uint64_t local_samples; /* One rank's part of them. */
} rwi_span;

/* The steps from `consumed` on that begin before `stop`, up to `max_steps` of them. It takes all the steps
 * of one batch size at once. */
RW_NODISCARD rw_status rwi_schedule_span(const rw_schedule *schedule, uint64_t consumed, uint64_t stop,
                                         uint64_t max_steps, int dp_rank, int dp_size, rwi_span *span);

RW_NODISCARD rw_status rwi_check_position(uint64_t position);

/* NULL if memory is exhausted. */
char *rwi_schedule_format(const rwi_batch_rule *rule);

#endif
