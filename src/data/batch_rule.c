#include "data/batch_rule.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>

static rw_status check_batch(const char *what, int64_t size)
{
    if (size < 1 || size > RWI_MAX_BATCH)
        return rwi_fail(size < 1 ? RW_ERR_INVALID : RW_ERR_OVERFLOW,
                        "the %s is %" PRId64 "; it must be from 1 to 2^31 - 1", what, size);
    return RW_OK;
}

static rw_status check_rampup(const rwi_batch_rule *rule)
{
    RWI_TRY(check_batch("ramp-up's first batch size", rule->rampup_start));
    RWI_TRY(check_batch("ramp-up's increment", rule->rampup_increment));
    if (rule->rampup_samples < 1)
        return rwi_fail(RW_ERR_INVALID,
                        "the ramp-up lasts %" PRId64 " samples; give at least 1, or leave the ramp-up out",
                        rule->rampup_samples);
    if (rule->rampup_start >= rule->global)
        return rwi_fail(RW_ERR_INVALID,
                        "the ramp-up starts at %" PRId64 ", which is not below the global batch size %" PRId64
                        "; start lower, or leave the ramp-up out",
                        rule->rampup_start, rule->global);
    if ((rule->global - rule->rampup_start) % rule->rampup_increment != 0)
        return rwi_fail(RW_ERR_INVALID,
                        "the ramp-up's increment %" PRId64 " does not lead from %" PRId64 " to %" PRId64
                        "; choose a divisor of %" PRId64,
                        rule->rampup_increment, rule->rampup_start, rule->global,
                        rule->global - rule->rampup_start);
    return RW_OK;
}

static rw_status init_stages(rwi_batch_rule *rule, const rw_batch_options *options, bool rampup)
{
    if (rampup || rule->decrease)
        return rwi_fail(RW_ERR_INVALID, "the step schedule \"%s\" cannot be combined with %s; leave one out",
                        options->step_schedule, rampup ? "a ramp-up" : "decrease-if-needed");
    RWI_TRY(rwi_parse_stages(options->step_schedule, options->seq_length, rule));
    int64_t last = rule->stages[rule->stage_count - 1].batch;
    if (rule->global != 0 && rule->global != last)
        return rwi_fail(RW_ERR_INVALID,
                        "the global batch size is %" PRId64 ", but the step schedule ends at %" PRId64
                        "; leave the global batch size out",
                        rule->global, last);
    rule->global = last;
    return RW_OK;
}

rw_status rwi_batch_rule_init(rwi_batch_rule *rule, const rw_batch_options *options)
{
    *rule = (rwi_batch_rule){
        .micro = options->micro_batch_size,
        .global = options->global_batch_size,
        .rampup_start = options->rampup_start,
        .rampup_increment = options->rampup_increment,
        .rampup_samples = options->rampup_samples,
        .decrease = options->decrease_if_needed,
    };
    bool rampup = rule->rampup_start != 0 || rule->rampup_increment != 0 || rule->rampup_samples != 0;
    RWI_TRY(check_batch("micro-batch size", rule->micro));
    if (options->step_schedule && *options->step_schedule)
        return init_stages(rule, options, rampup);
    RWI_TRY(check_batch("global batch size", rule->global));
    return rampup ? check_rampup(rule) : RW_OK;
}

void rwi_batch_rule_release(rwi_batch_rule *rule)
{
    free(rule->stages);
}

static size_t find_stage(const rwi_batch_rule *rule, int64_t consumed)
{
    size_t low = 0, high = rule->stage_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (rule->stages[middle].threshold <= consumed)
            low = middle;
        else
            high = middle;
    }
    return low;
}

int64_t rwi_batch_rule_at(const rwi_batch_rule *rule, int64_t consumed)
{
    if (rule->stages)
        return rule->stages[find_stage(rule, consumed)].batch;
    if (rule->rampup_samples == 0 || consumed > rule->rampup_samples)
        return rule->global;
    /* Two divisions in doubles, like Megatron's, though some boundaries then fall one increment short. */
    int64_t increments = (rule->global - rule->rampup_start) / rule->rampup_increment;
    double taken = (double)consumed / ((double)rule->rampup_samples / (double)increments);
    return rule->rampup_start + rule->rampup_increment * (int64_t)RWI_MAX(taken, (double)-RWI_MAX_BATCH);
}

int64_t rwi_batch_rule_next_change(const rwi_batch_rule *rule, int64_t consumed)
{
    if (rule->stages) {
        size_t next = find_stage(rule, consumed) + 1;
        return next < rule->stage_count ? rule->stages[next].threshold : INT64_MAX;
    }
    int64_t batch = rwi_batch_rule_at(rule, consumed);
    if (batch == rule->global)
        return INT64_MAX;
    /* The rounding has no exact inverse, but it never goes down. */
    int64_t same = consumed, changed = INT64_MAX;
    int64_t increments = (rule->global - rule->rampup_start) / rule->rampup_increment;
    int64_t near = consumed + RWI_MIN(rule->rampup_samples / increments, INT64_MAX - consumed - 1) + 1;
    if (rwi_batch_rule_at(rule, near) != batch)
        changed = near;
    while (changed - same > 1) {
        int64_t middle = same + (changed - same) / 2;
        if (rwi_batch_rule_at(rule, middle) == batch)
            same = middle;
        else
            changed = middle;
    }
    return changed;
}
