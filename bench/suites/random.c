/* Random fills beside Random123, and beside themselves on other layouts and thread counts. */
#include "bench.h"

#include <rankwise/random.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if __has_include(<Random123/philox.h>)
#include <Random123/philox.h>
#define HAVE_RANDOM123 1
#endif

#define ROWS INT64_C(1600)
#define WIDTH INT64_C(64)
#define SMALL_COUNT (ROWS * WIDTH)
#define LARGE_COUNT (INT64_C(1) << 24)

typedef enum distribution {
    BITS,
    UNIFORM,
    NORMAL,
    TRUNCATED,
    DROPOUT,
    DISTRIBUTIONS
} distribution;

static const char *const names[] = {"bits", "uniform", "normal", "truncated normal", "dropout"};

typedef struct fill {
    distribution kind;
    const rw_shard *shard;
    const float *in;
    float *out;
    int64_t count;
    int threads;
} fill;

static rw_status run_fill(void *context)
{
    const fill *job = context;
    rw_key key = rw_key_from_seed(42);
    size_t bytes = (size_t)job->count * sizeof(float);
    rw_random_options options = RW_RANDOM_OPTIONS_INIT;
    options.threads = job->threads;
    switch (job->kind) {
    case BITS:
        return rw_random_bits(key, job->shard, RW_UINT32, job->out, bytes, &options);
    case UNIFORM:
        return rw_random_uniform(key, job->shard, 0, 1, RW_FLOAT32, job->out, bytes, &options);
    case NORMAL:
        return rw_random_normal(key, job->shard, 0, 1, RW_FLOAT32, job->out, bytes, &options);
    case TRUNCATED:
        return rw_random_truncated_normal(key, job->shard, 0, 1, -2, 2, RW_FLOAT32, job->out, bytes,
                                          &options);
    default:
        return rw_random_dropout(key, job->shard, 0.1, RW_FLOAT32, job->in, bytes, job->out, bytes, &options);
    }
}

#ifdef HAVE_RANDOM123
static rw_status run_random123(void *context)
{
    const fill *job = context;
    float *out = job->out;
    /* Read at run time, as a real key is. */
    static volatile const uint32_t words[4] = {42};
    philox4x32_key_t key = {{words[0], words[1]}};
    uint32_t s0 = words[2], s1 = words[3];
    for (int64_t block = 0, blocks = job->count / 4; block < blocks; block++) {
        philox4x32_ctr_t counter = {{(uint32_t)block, (uint32_t)(block >> 32), s0, s1}};
        philox4x32_ctr_t bits = philox4x32(counter, key);
        memcpy(out + 4 * block, &bits, sizeof bits);
    }
    bench_keep(out);
    return RW_OK;
}
#endif

static rw_status compare_with_random123(fill job)
{
    job.kind = BITS;
#ifdef HAVE_RANDOM123
    return bench_compare(&(bench_case){.title = "bits, in C",
                                       .ours = {"rankwise", run_fill, &job},
                                       .peer = {"Random123", run_random123, &job},
                                       .work = (double)job.count / 1e9,
                                       .unit = "G/s",
                                       .show = BENCH_PLOT});
#else
    puts("  bits: Random123 is absent; install librandom123-dev and build again");
    return RW_OK;
#endif
}

/* Of a matrix, the last ROWS rows, and WIDTH columns from `column` on. */
static rw_status create_columns(int64_t rows, int64_t columns, int64_t column, rw_shard **out)
{
    rw_range ranges[] = {{rows - ROWS, rows}, {column, column + WIDTH}};
    rw_dim_ranges dims[] = {{&ranges[0], 1}, {&ranges[1], 1}};
    return rw_shard_create_ranges((int64_t[]){rows, columns}, 2, dims, NULL, out);
}

static rw_status compare_fills(const char *what, const char *name, fill ours, const char *peer_name,
                               fill peer, bench_show show)
{
    char title[100];
    snprintf(title, sizeof title, "%s, %s", names[ours.kind], what);
    return bench_compare(&(bench_case){.title = title,
                                       .ours = {name, run_fill, &ours},
                                       .peer = {peer_name, run_fill, &peer},
                                       .work = (double)ours.count / 1e9,
                                       .unit = "G/s",
                                       .show = ours.kind == UNIFORM ? show : BENCH_DETAIL});
}

static rw_status compare_columns(fill contiguous, const char *what, int64_t columns, int64_t column)
{
    rw_shard *shard;
    rw_status status = create_columns(ROWS, columns, column, &shard);
    for (; status == RW_OK && contiguous.kind < DISTRIBUTIONS; contiguous.kind++) {
        fill narrow = contiguous;
        narrow.shard = shard;
        status = compare_fills(what, "shard", narrow, "contiguous", contiguous,
                               column % 4 ? BENCH_TABLE : BENCH_DETAIL);
    }
    rw_shard_destroy(shard);
    return status;
}

static rw_status compare_global_sizes(fill job)
{
    rw_shard *small = NULL, *huge = NULL;
    rw_status status = create_columns(ROWS, 1024, 128, &small);
    if (status == RW_OK)
        status = create_columns(INT64_C(1) << 40, 1 << 20, 128, &huge);
    fill of_small = job, of_huge = job;
    of_small.shard = small;
    of_huge.shard = huge;
    if (status == RW_OK)
        status = compare_fills("a shard of 2^60 elements", "shard", of_huge, "of 1.6 million", of_small,
                               BENCH_DETAIL);
    rw_shard_destroy(small);
    rw_shard_destroy(huge);
    return status;
}

static rw_status compare_threads(fill one)
{
    if (rw_cpu_count() < 2) {
        puts("  two threads: this process may use only one CPU");
        return RW_OK;
    }
    one.count = LARGE_COUNT;
    rw_status status = RW_OK;
    for (; status == RW_OK && one.kind < DROPOUT; one.kind++) {
        fill two = one;
        two.threads = 2;
        status = compare_fills("2^24 elements, 2 threads", "2 threads", two, "1 thread", one, BENCH_TABLE);
    }
    return status;
}

static rw_status run(void)
{
    float *in = aligned_alloc(64, SMALL_COUNT * sizeof(float));
    float *out = aligned_alloc(64, LARGE_COUNT * sizeof(float));
    fill job = {.kind = UNIFORM, .out = in, .count = SMALL_COUNT, .threads = 1};
    rw_status status = in && out ? run_fill(&job) : rw_set_error(RW_ERR_NOMEM, "cannot allocate the tensors");
    job.in = in;
    job.out = out;
    if (status == RW_OK)
        status = compare_with_random123(job);
    if (status == RW_OK)
        status = compare_columns(job, "64 of 1024 columns", 1024, 128);
    if (status == RW_OK)
        status = compare_columns(job, "64 of 1001 columns, unaligned", 1001, 131);
    if (status == RW_OK)
        status = compare_global_sizes(job);
    if (status == RW_OK)
        status = compare_threads(job);
    free(in);
    free(out);
    return status;
}

const bench_suite bench_random = {"random fills: against Random123, on narrow shards, and on two threads",
                                  run};
