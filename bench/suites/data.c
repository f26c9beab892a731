#include "bench.h"

#include <rankwise/data.h>

#include <stdlib.h>

#define BULK_SIZE ((size_t)10000000)
#define HUGE_SIZE UINT64_C(1000000000000)

/* The usual way: a Fisher-Yates shuffle of the whole table, from a generator as cheap as any (SplitMix64). */
static rw_status shuffle_table(void *table)
{
    uint64_t *values = table, state = 1;
    for (size_t i = 0; i < BULK_SIZE; i++) {
        uint64_t bits = state += UINT64_C(0x9E3779B97F4A7C15);
        bits = (bits ^ (bits >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
        bits = (bits ^ (bits >> 27)) * UINT64_C(0x94D049BB133111EB);
        size_t other = (size_t)(((bits >> 32) * (i + 1)) >> 32);
        values[i] = values[other];
        values[other] = i;
    }
    bench_keep(table);
    return RW_OK;
}

static rw_status read_table(void *table)
{
    return rw_permutation_read(rw_key_from_seed(1), BULK_SIZE, 0, table, BULK_SIZE);
}

static rw_status resume(uint64_t size, uint64_t position)
{
    uint64_t indices[64];
    return rw_sample_indices(rw_key_from_seed(1), size, position, indices, 64);
}

static rw_status resume_late(void *unused)
{
    (void)unused;
    return resume(HUGE_SIZE, 1000 * HUGE_SIZE + HUGE_SIZE / 2);
}

static rw_status start_small(void *unused)
{
    (void)unused;
    return resume(1000, 0);
}

static rw_status run(void)
{
    uint64_t *table = calloc(BULK_SIZE, sizeof *table);
    if (!table)
        return rw_set_error(RW_ERR_NOMEM, "out of memory");
    rw_status status = bench_compare(&(bench_case){.title = "All 10,000,000 indices, in C",
                                                   .ours = {"rw_permutation_read", read_table, table},
                                                   .peer = {"Fisher-Yates", shuffle_table, table},
                                                   .work = BULK_SIZE / 1e6,
                                                   .unit = "M indices/s",
                                                   .calls = 1});
    free(table);
    if (status != RW_OK)
        return status;
    return bench_compare(&(bench_case){.title = "64 indices in epoch 1,000 of 10^12 samples",
                                       .ours = {"rankwise", resume_late, NULL},
                                       .peer = {"the first of 1,000 samples", start_small, NULL}});
}

const bench_suite bench_data = {"the permutation beside a shuffled table", run};
