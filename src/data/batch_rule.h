/* Megatron's three rules for the global batch, before any rounding or sharing among ranks. */
#ifndef RWI_DATA_BATCH_RULE_H
#define RWI_DATA_BATCH_RULE_H

#include <rankwise/data.h>

#define RWI_MAX_BATCH INT32_MAX

typedef struct rwi_stage {
    int64_t threshold, batch;
} rwi_stage;

/* Stages if there are any, otherwise a ramp if `rampup_samples` is not 0, otherwise constant. */
typedef struct rwi_batch_rule {
    int64_t micro, global;
    int64_t rampup_start, rampup_increment, rampup_samples;
    rwi_stage *stages; /* Ascending, from a threshold of 0, in samples. */
    size_t stage_count;
    bool decrease;
} rwi_batch_rule;

/* `options` has been through rwi_copy_options(). Release the rule, even after a failure. */
RW_NODISCARD rw_status rwi_batch_rule_init(rwi_batch_rule *rule, const rw_batch_options *options);
void rwi_batch_rule_release(rwi_batch_rule *rule);

/* A ramp goes on downward below 0 samples, as Megatron's does. */
int64_t rwi_batch_rule_at(const rwi_batch_rule *rule, int64_t consumed);

/* The first count of samples after `consumed` at which the batch may differ, or INT64_MAX. */
int64_t rwi_batch_rule_next_change(const rwi_batch_rule *rule, int64_t consumed);

/* Reads "threshold:batch" entries into the rule. */
RW_NODISCARD rw_status rwi_parse_stages(const char *text, int64_t seq_length, rwi_batch_rule *rule);

#endif
