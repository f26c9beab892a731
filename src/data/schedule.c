#include "data/schedule.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>

/* Counting steps takes time for each batch size that they pass through. */
#define MAX_RAMP_SIZES 1000000

static rw_status check_multiple(const char *what, int64_t size, int64_t micro)
{
    if (size % micro == 0)
        return RW_OK;
    return rwi_fail(RW_ERR_INVALID,
                    "the %s %" PRId64 " is not a multiple of the micro-batch size %" PRId64
                    "; use one that is, such as %" PRId64,
                    what, size, micro, size - size % micro + micro);
}

static rw_status check_every_batch(const rwi_batch_rule *rule)
{
    int64_t first = rwi_batch_rule_at(rule, 0);
    if (rule->decrease && first < rule->micro)
        return rwi_fail(RW_ERR_INVALID,
                        "a batch of %" PRId64 " would be decreased to nothing; use at least the micro-batch "
                        "size, %" PRId64,
                        first, rule->micro);
    if (rule->decrease)
        return RW_OK;
    for (size_t i = 0; i < rule->stage_count; i++)
        RWI_TRY(check_multiple("step schedule's batch size", rule->stages[i].batch, rule->micro));
    RWI_TRY(check_multiple("global batch size", rule->global, rule->micro));
    RWI_TRY(check_multiple("ramp-up's first batch size", rule->rampup_start, rule->micro));
    return check_multiple("ramp-up's increment", rule->rampup_increment, rule->micro);
}

/* A ramp that is too short to take a step at each of its sizes leaps over some. A step at each of the first
 * n takes more than increment * n^2 / 2 samples. */
static rw_status check_ramp_length(const rwi_batch_rule *rule)
{
    if (rule->rampup_samples == 0)
        return RW_OK;
    int64_t increments = (rule->global - rule->rampup_start) / rule->rampup_increment;
    if (increments <= MAX_RAMP_SIZES ||
        rule->rampup_samples / rule->rampup_increment <= (int64_t)MAX_RAMP_SIZES * MAX_RAMP_SIZES / 2)
        return RW_OK;
    return rwi_fail(RW_ERR_OVERFLOW,
                    "the ramp-up from %" PRId64 " to %" PRId64 " has %" PRId64
                    " increments, and the limit is %d; use a larger increment than %" PRId64,
                    rule->rampup_start, rule->global, increments, MAX_RAMP_SIZES, rule->rampup_increment);
}

/* Drops whatever changes no batch, so that two ways to say the same thing give the same text. */
static void simplify(rwi_batch_rule *rule)
{
    size_t kept = 0;
    for (size_t i = 0; i < rule->stage_count; i++)
        if (kept == 0 || rule->stages[i].batch != rule->stages[kept - 1].batch)
            rule->stages[kept++] = rule->stages[i];
    rule->stage_count = kept;
    if (kept == 1) {
        free(rule->stages);
        rule->stages = NULL;
        rule->stage_count = 0;
    }
    if (rule->rampup_samples == 0)
        rule->global -= rule->global % rule->micro;
    rule->decrease = rule->rampup_start % rule->micro != 0 || rule->rampup_increment % rule->micro != 0;
}

static rw_status init(rw_schedule *schedule, const rw_batch_options *options)
{
    RWI_TRY(rwi_batch_rule_init(&schedule->rule, options));
    RWI_TRY(check_every_batch(&schedule->rule));
    RWI_TRY(check_ramp_length(&schedule->rule));
    simplify(&schedule->rule);
    schedule->text = rwi_schedule_format(&schedule->rule);
    return schedule->text ? RW_OK : RW_ERR_NOMEM;
}

rw_status rw_schedule_create(const rw_batch_options *options, rw_schedule **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    rw_batch_options opts = RW_BATCH_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&opts, sizeof opts, options));
    if (opts.global_batch_size == 0 && !(opts.step_schedule && *opts.step_schedule))
        opts.global_batch_size = opts.micro_batch_size;
    rw_schedule *schedule = rwi_calloc(1, sizeof *schedule);
    if (!schedule)
        return RW_ERR_NOMEM;
    rw_status status = init(schedule, &opts);
    if (status == RW_OK)
        *out = schedule;
    else
        rw_schedule_destroy(schedule);
    return status;
}

void rw_schedule_destroy(rw_schedule *schedule)
{
    if (!schedule)
        return;
    rwi_batch_rule_release(&schedule->rule);
    free(schedule->text);
    free(schedule);
}

const char *rw_schedule_text(const rw_schedule *schedule)
{
    return schedule->text;
}

int64_t rw_schedule_micro_batch_size(const rw_schedule *schedule)
{
    return schedule->rule.micro;
}

int64_t rw_schedule_batch_size(const rw_schedule *schedule, uint64_t consumed)
{
    int64_t batch = rwi_batch_rule_at(&schedule->rule, (int64_t)RWI_MIN(consumed, RW_MAX_SAMPLES));
    return batch - batch % schedule->rule.micro;
}

int64_t rw_schedule_max_batch_size(const rw_schedule *schedule)
{
    const rwi_batch_rule *rule = &schedule->rule;
    int64_t largest = rule->global - rule->global % rule->micro;
    for (size_t i = 0; i < rule->stage_count; i++)
        largest = RWI_MAX(largest, rule->stages[i].batch);
    return largest;
}

rw_status rw_microbatch_range(int64_t total, int dp_rank, int dp_size, int64_t *first, int64_t *count)
{
    RWI_REQUIRE(first);
    RWI_REQUIRE(count);
    if (total < 0)
        return rwi_fail(RW_ERR_INVALID, "cannot share %" PRId64 " micro-batches; give 0 or more", total);
    if (dp_rank < 0 || dp_rank >= dp_size)
        return rwi_fail(RW_ERR_INVALID, "there is no data-parallel rank %d of %d; it needs 0 <= rank < size",
                        dp_rank, dp_size);
    int64_t each = total / dp_size, extra = total % dp_size;
    *first = dp_rank * each + RWI_MIN(dp_rank, extra);
    *count = each + (dp_rank < extra);
    return RW_OK;
}

rw_status rwi_check_position(uint64_t position)
{
    if (position > RW_MAX_SAMPLES)
        return rwi_fail(RW_ERR_OVERFLOW, "position %" PRIu64 " is past the last one, 2^63 - 1", position);
    return RW_OK;
}

rw_status rw_schedule_batch(const rw_schedule *schedule, uint64_t consumed, int dp_rank, int dp_size,
                            rw_batch *out)
{
    RWI_REQUIRE(schedule);
    RWI_REQUIRE(out);
    RWI_TRY(rwi_check_position(consumed));
    rw_batch batch = {
        .position = consumed,
        .batch_size = rw_schedule_batch_size(schedule, consumed),
        .micro_batch_size = schedule->rule.micro,
    };
    batch.microbatch_count = batch.batch_size / batch.micro_batch_size;
    RWI_TRY(rw_microbatch_range(batch.microbatch_count, dp_rank, dp_size, &batch.local_first,
                                &batch.local_count));
    *out = batch;
    return RW_OK;
}

rw_status rw_schedule_deal(const rw_schedule *schedule, uint64_t consumed, int dp_rank, int dp_size,
                           bool round_robin, rw_batch *out, int64_t *local_stride)
{
    RWI_REQUIRE(local_stride);
    RWI_TRY(rw_schedule_batch(schedule, consumed, dp_rank, dp_size, out));
    if (round_robin)
        out->local_first = dp_rank;
    *local_stride = round_robin ? dp_size : 1;
    return RW_OK;
}

rw_status rwi_schedule_span(const rw_schedule *schedule, uint64_t consumed, uint64_t stop, uint64_t max_steps,
                            int dp_rank, int dp_size, rwi_span *span)
{
    rw_batch batch;
    RWI_TRY(rwi_check_position(stop));
    RWI_TRY(rw_schedule_batch(schedule, consumed, dp_rank, dp_size, &batch));
    *span = (rwi_span){.end = consumed};
    while (span->end < stop && span->steps < max_steps) {
        RWI_TRY(rw_schedule_batch(schedule, span->end, dp_rank, dp_size, &batch));
        uint64_t change = (uint64_t)rwi_batch_rule_next_change(&schedule->rule, (int64_t)span->end);
        uint64_t steps = (RWI_MIN(change, stop) - span->end - 1) / (uint64_t)batch.batch_size + 1;
        steps = RWI_MIN(steps, max_steps - span->steps);
        span->steps += steps;
        span->end += steps * (uint64_t)batch.batch_size;
        span->local_samples += steps * (uint64_t)(batch.local_count * batch.micro_batch_size);
    }
    return RW_OK;
}

rw_status rw_schedule_advance(const rw_schedule *schedule, uint64_t consumed, uint64_t steps, uint64_t *out)
{
    RWI_REQUIRE(schedule);
    RWI_REQUIRE(out);
    rwi_span span;
    RWI_TRY(rwi_schedule_span(schedule, consumed, RW_MAX_SAMPLES, steps, 0, 1, &span));
    if (span.steps < steps || span.end > RW_MAX_SAMPLES)
        return rwi_fail(RW_ERR_OVERFLOW,
                        "%" PRIu64 " steps of the schedule (%s) pass 2^63 - 1 samples; take fewer", steps,
                        schedule->text);
    *out = span.end;
    return RW_OK;
}

rw_status rw_schedule_count_steps(const rw_schedule *schedule, uint64_t consumed, uint64_t stop,
                                  uint64_t *steps)
{
    RWI_REQUIRE(schedule);
    RWI_REQUIRE(steps);
    rwi_span span;
    RWI_TRY(rwi_schedule_span(schedule, consumed, stop, UINT64_MAX, 0, 1, &span));
    *steps = span.steps;
    return RW_OK;
}
