#include "bench.h"

#include <rankwise/blend.h>

#include <stdio.h>
#include <stdlib.h>

#define SOURCES 128
#define SAMPLES ((size_t)10000000)
#define MILLION UINT64_C(1000000)

typedef struct corpus {
    char names[SOURCES][8];
    rw_source sources[SOURCES];
    double weights[SOURCES];
    uint64_t position;
    char *stored;
    /* Where the tables go. */
    rw_pick *picks;
    int16_t *source_of;
    int64_t *sample_of;
} corpus;

/* The sources' weights fall off as 1 / n, and together they have `samples`. */
static void describe(corpus *self, uint64_t samples)
{
    double total = 0;
    for (int i = 0; i < SOURCES; i++)
        total += 1.0 / (i + 1);
    for (int i = 0; i < SOURCES; i++) {
        snprintf(self->names[i], sizeof self->names[i], "s%d", i);
        self->sources[i] = (rw_source){.name = self->names[i], .size = samples / SOURCES};
        self->weights[i] = 1.0 / (i + 1) / total;
    }
}

static rw_status create(const corpus *self, rw_blend **out)
{
    return rw_blend_create(self->sources, SOURCES, &(rw_blend_stage){0, self->weights}, 1, out);
}

/* Megatron-LM's rule: each position goes to the source that is furthest behind. It shuffles nothing, and no
 * sample is read until the table is whole. */
static rw_status index_greedily(void *context)
{
    corpus *self = context;
    int64_t counts[SOURCES] = {0};
    for (size_t position = 0; position < SAMPLES; position++) {
        double due = position > 1 ? (double)position : 1, most = self->weights[0] * due - (double)counts[0];
        int chosen = 0;
        for (int i = 1; i < SOURCES; i++) {
            double behind = self->weights[i] * due - (double)counts[i];
            if (behind > most) {
                most = behind;
                chosen = i;
            }
        }
        self->source_of[position] = (int16_t)chosen;
        self->sample_of[position] = counts[chosen]++;
    }
    bench_keep(self->source_of);
    bench_keep(self->sample_of);
    return RW_OK;
}

static rw_status create_and_read(const corpus *self, rw_pick *picks, size_t count)
{
    rw_blend *blend;
    rw_status status = create(self, &blend);
    if (status == RW_OK)
        status = rw_blend_read(blend, rw_key_from_seed(1), self->position, picks, count);
    rw_blend_destroy(blend);
    return status;
}

static rw_status read_first(void *self)
{
    rw_pick pick;
    return create_and_read(self, &pick, 1);
}

static rw_status read_all(void *self)
{
    return create_and_read(self, ((corpus *)self)->picks, SAMPLES);
}

/* From the stored blend to the first index under other weights. */
static rw_status resume(void *context)
{
    const corpus *self = context;
    rw_blend *past, *wanted = NULL, *blend = NULL;
    rw_pick pick;
    rw_status status = rw_blend_parse(self->stored, &past);
    if (status == RW_OK)
        status = rw_blend_create(self->sources, SOURCES, NULL, 0, &wanted);
    if (status == RW_OK)
        status = rw_blend_continue(past, self->position, wanted, true, &blend);
    if (status == RW_OK)
        status = rw_blend_read(blend, rw_key_from_seed(1), self->position, &pick, 1);
    rw_blend_destroy(blend);
    rw_blend_destroy(wanted);
    rw_blend_destroy(past);
    return status;
}

static rw_status compare_with_greedy(corpus *self)
{
    if (!self->picks || !self->source_of || !self->sample_of)
        return rw_set_error(RW_ERR_NOMEM, "out of memory");
    describe(self, SAMPLES);
    bench_side peer = {"Megatron's rule", index_greedily, self};
    rw_status status = bench_compare(&(bench_case){.title = "A blend's first index, of 10,000,000",
                                                   .ours = {"rw_blend_create and _read", read_first, self},
                                                   .peer = peer,
                                                   .show = BENCH_PLOT,
                                                   .calls = 1,
                                                   .rounds = 5});
    if (status != RW_OK)
        return status;
    return bench_compare(&(bench_case){.title = "All 10,000,000 of a blend",
                                       .ours = {"rw_blend_read, which also shuffles", read_all, self},
                                       .peer = peer,
                                       .work = SAMPLES / 1e6,
                                       .unit = "M indices/s",
                                       .show = BENCH_PLOT,
                                       .calls = 1,
                                       .rounds = 5});
}

static rw_status prepare_resume(corpus *self, uint64_t samples)
{
    describe(self, samples);
    self->position = samples / 2;
    rw_blend *blend;
    rw_status status = create(self, &blend);
    if (status == RW_OK)
        status = rw_blend_to_json(blend, &self->stored);
    rw_blend_destroy(blend);
    return status;
}

static rw_status compare_sizes(const char *title, rw_status (*work)(void *), corpus *large, corpus *small)
{
    return bench_compare(&(bench_case){.title = title,
                                       .ours = {"rankwise", work, large},
                                       .peer = {"of 10^6", work, small},
                                       .show = BENCH_TABLE});
}

static rw_status run(void)
{
    corpus tables = {.picks = calloc(SAMPLES, sizeof(rw_pick)),
                     .source_of = calloc(SAMPLES, sizeof(int16_t)),
                     .sample_of = calloc(SAMPLES, sizeof(int64_t))};
    rw_status status = compare_with_greedy(&tables);
    free(tables.picks);
    free(tables.source_of);
    free(tables.sample_of);

    corpus large = {0}, small = {0};
    if (status == RW_OK)
        status = prepare_resume(&large, MILLION * MILLION);
    if (status == RW_OK)
        status = prepare_resume(&small, MILLION);
    if (status == RW_OK)
        status = compare_sizes("The first index, of 10^12", read_first, &large, &small);
    if (status == RW_OK)
        status = compare_sizes("A resume that reweights, of 10^12", resume, &large, &small);
    rw_free(large.stored);
    rw_free(small.stored);
    return status;
}

const bench_suite bench_blend = {"a blend beside Megatron's index of one", run};
