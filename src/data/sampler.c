/* From positions to the indices of a data set. */
#include "base/memory.h"
#include "data/permutation.h"
#include "data/schedule.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Positions become indices while they are still in the cache. */
#define CHUNK 4096

struct rw_sampler {
    const rw_schedule *schedule;
    rw_sampler_options options;
    uint64_t remaining;
    uint64_t next, end;     /* What is left of the current stretch of consecutive positions. */
    int64_t stretches_left; /* In the current step, after that one. */
    uint64_t next_step;
    rw_batch batch; /* Has the sizes of every step that begins before `change`. */
    int64_t stride;
    uint64_t change;
};

static rw_status check_size(uint64_t size)
{
    if (size < 1 || size > RW_MAX_SAMPLES)
        return rwi_fail(size < 1 ? RW_ERR_INVALID : RW_ERR_OVERFLOW,
                        "the data set has %" PRIu64 " samples; it needs from 1 to 2^63 - 1", size);
    return RW_OK;
}

/* Replaces ascending positions by their indices. A NULL kernel leaves the epochs unshuffled. */
static void look_up(rwi_feistel_kernel kernel, rw_key key, uint64_t size, uint64_t *values, size_t count)
{
    for (size_t first = 0, last = 0; first < count; first = last) {
        uint64_t epoch = values[first] / size, epoch_start = epoch * size;
        while (last < count && values[last] - epoch_start < size)
            values[last++] -= epoch_start;
        if (kernel)
            rwi_permute(kernel, rw_epoch_key(key, epoch), size, values + first, last - first);
    }
}

rw_status rw_sample_indices(rw_key key, uint64_t size, uint64_t position, uint64_t *indices, size_t count)
{
    RWI_TRY(check_size(size));
    RWI_TRY(rwi_check_position(position));
    if (count > 0)
        RWI_REQUIRE(indices);
    rwi_feistel_kernel kernel;
    RWI_TRY(rwi_feistel_select(&kernel));
    for (size_t done = 0; done < count; done += CHUNK) {
        size_t chunk = RWI_MIN(count - done, CHUNK);
        for (size_t i = 0; i < chunk; i++)
            indices[done + i] = position + done + i;
        look_up(kernel, key, size, indices + done, chunk);
    }
    return RW_OK;
}

rw_status rw_sampler_create(const rw_schedule *schedule, const rw_sampler_options *options, rw_sampler **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(schedule);
    rw_sampler_options opts = RW_SAMPLER_OPTIONS_INIT;
    rwi_span span;
    RWI_TRY(rwi_copy_options(&opts, sizeof opts, options));
    RWI_TRY(check_size(opts.size));
    RWI_TRY(
        rwi_schedule_span(schedule, opts.start, opts.stop, UINT64_MAX, opts.dp_rank, opts.dp_size, &span));
    *out = rwi_calloc(1, sizeof **out);
    if (!*out)
        return RW_ERR_NOMEM;
    **out = (rw_sampler){
        .schedule = schedule, .options = opts, .remaining = span.local_samples, .next_step = opts.start};
    return RW_OK;
}

void rw_sampler_destroy(rw_sampler *sampler)
{
    free(sampler);
}

uint64_t rw_sampler_remaining(const rw_sampler *sampler)
{
    return sampler->remaining;
}

/* Enters the next step, or passes all the steps of a batch size that leaves this rank idle. */
static rw_status enter_step(rw_sampler *sampler)
{
    const rw_batch *batch = &sampler->batch;
    uint64_t position = sampler->next_step;
    if (position >= sampler->change) {
        RWI_TRY(rw_schedule_deal(sampler->schedule, position, sampler->options.dp_rank,
                                 sampler->options.dp_size, sampler->options.round_robin, &sampler->batch,
                                 &sampler->stride));
        sampler->change = (uint64_t)rwi_batch_rule_next_change(&sampler->schedule->rule, (int64_t)position);
    }
    uint64_t size = (uint64_t)batch->batch_size;
    uint64_t steps = batch->local_count > 0 ? 1 : (sampler->change - position - 1) / size + 1;
    sampler->next = position + (uint64_t)(batch->local_first * batch->micro_batch_size);
    int64_t together = sampler->stride == 1 ? batch->local_count : RWI_MIN(batch->local_count, 1);
    sampler->end = sampler->next + (uint64_t)(together * batch->micro_batch_size);
    sampler->stretches_left = batch->local_count - together;
    sampler->next_step = position + steps * size;
    return RW_OK;
}

static rw_status enter_stretch(rw_sampler *sampler)
{
    if (sampler->stretches_left == 0)
        return enter_step(sampler);
    sampler->stretches_left--;
    sampler->end += (uint64_t)(sampler->stride * sampler->batch.micro_batch_size);
    sampler->next = sampler->end - (uint64_t)sampler->batch.micro_batch_size;
    return RW_OK;
}

static rw_status read_positions(rw_sampler *sampler, uint64_t *positions, size_t count)
{
    for (size_t done = 0; done < count;) {
        if (sampler->next == sampler->end)
            RWI_TRY(enter_stretch(sampler));
        uint64_t first = sampler->next, taken = RWI_MIN(sampler->end - first, count - done);
        for (size_t i = 0; i < taken; i++)
            positions[done + i] = first + i;
        sampler->next += taken;
        done += taken;
    }
    sampler->remaining -= count;
    return RW_OK;
}

rw_status rw_sampler_read(rw_sampler *sampler, uint64_t *indices, uint64_t *positions, size_t capacity,
                          size_t *count)
{
    RWI_REQUIRE(sampler);
    RWI_REQUIRE(count);
    *count = 0;
    if (capacity > 0)
        RWI_REQUIRE(indices);
    rwi_feistel_kernel kernel = NULL;
    if (sampler->options.shuffle)
        RWI_TRY(rwi_feistel_select(&kernel));
    while (*count < capacity && sampler->remaining > 0) {
        size_t chunk = RWI_MIN(RWI_MIN(capacity - *count, sampler->remaining), CHUNK);
        RWI_TRY(read_positions(sampler, indices + *count, chunk));
        if (positions)
            memcpy(positions + *count, indices + *count, chunk * sizeof *positions);
        look_up(kernel, sampler->options.key, sampler->options.size, indices + *count, chunk);
        *count += chunk;
    }
    return RW_OK;
}
