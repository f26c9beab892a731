/* Megatron-LM's micro-batch calculator. */
#include "base/memory.h"
#include "data/batch_rule.h"

#include <inttypes.h>
#include <stdlib.h>

struct rw_batch_calculator {
    rwi_batch_rule rule;
    int dp_size;
    int64_t unit; /* One micro-batch on every rank. */
    int64_t batch;
};

/* Rounds down, as Python's // does. */
static int64_t count_units(const rw_batch_calculator *calculator, int64_t batch)
{
    return batch / calculator->unit - (batch % calculator->unit < 0);
}

static rw_status check_divides(const rw_batch_calculator *calculator, int64_t batch)
{
    if (calculator->rule.decrease || batch % calculator->unit == 0)
        return RW_OK;
    return rwi_fail(RW_ERR_INVALID,
                    "the global batch size %" PRId64 " is not a multiple of the micro-batch size %" PRId64
                    " times the data-parallel size %d; use a multiple of %" PRId64,
                    batch, calculator->rule.micro, calculator->dp_size, calculator->unit);
}

static rw_status init(rw_batch_calculator *calculator, const rw_batch_options *options, int dp_size)
{
    const rwi_batch_rule *rule = &calculator->rule;
    RWI_TRY(rwi_batch_rule_init(&calculator->rule, options));
    calculator->dp_size = dp_size;
    calculator->unit = rule->micro * dp_size;
    calculator->batch = rwi_batch_rule_at(rule, 0);
    /* A growing batch is left unchecked: a run may resume on more ranks than its first batch could feed. */
    if (rule->stages || rule->rampup_samples != 0)
        return RW_OK;
    RWI_TRY(check_divides(calculator, rule->global));
    if (rule->global < calculator->unit)
        return rwi_fail(RW_ERR_INVALID,
                        "the global batch size %" PRId64 " cannot give %d ranks a micro-batch of %" PRId64
                        " each; use at least %" PRId64,
                        rule->global, dp_size, rule->micro, calculator->unit);
    return RW_OK;
}

rw_status rw_batch_calculator_create(const rw_batch_options *options, int dp_size, rw_batch_calculator **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    rw_batch_options opts = RW_BATCH_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&opts, sizeof opts, options));
    if (dp_size < 1)
        return rwi_fail(RW_ERR_INVALID, "the data-parallel size is %d; it must be at least 1", dp_size);
    rw_batch_calculator *calculator = rwi_calloc(1, sizeof *calculator);
    if (!calculator)
        return RW_ERR_NOMEM;
    rw_status status = init(calculator, &opts, dp_size);
    if (status == RW_OK)
        *out = calculator;
    else
        rw_batch_calculator_destroy(calculator);
    return status;
}

void rw_batch_calculator_destroy(rw_batch_calculator *calculator)
{
    if (calculator)
        rwi_batch_rule_release(&calculator->rule);
    free(calculator);
}

rw_status rw_batch_calculator_update(rw_batch_calculator *calculator, int64_t consumed, bool check)
{
    RWI_REQUIRE(calculator);
    int64_t batch = rwi_batch_rule_at(&calculator->rule, consumed);
    if (check)
        RWI_TRY(check_divides(calculator, batch));
    calculator->batch = batch;
    return RW_OK;
}

int64_t rw_batch_calculator_microbatch_count(const rw_batch_calculator *calculator)
{
    return count_units(calculator, calculator->batch);
}

int64_t rw_batch_calculator_global_batch_size(const rw_batch_calculator *calculator)
{
    return calculator->batch;
}

int64_t rw_batch_calculator_running_batch_size(const rw_batch_calculator *calculator)
{
    if (!calculator->rule.decrease)
        return calculator->batch;
    return count_units(calculator, calculator->batch) * calculator->unit;
}
