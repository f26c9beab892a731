/* Making a blend, and checking what it is made of. */
#include "data/blend.h"

#include "base/memory.h"
#include "base/printable.h"
#include "data/schedule.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

rw_status rwi_blend_allocate(size_t most_sources, size_t most_stages, rw_blend **out)
{
    rw_blend *blend = *out = rwi_calloc(1, sizeof *blend);
    if (!blend || !(blend->sources = rwi_calloc(most_sources, sizeof *blend->sources)) ||
        !(blend->stages = rwi_calloc(most_stages, sizeof *blend->stages)))
        return RW_ERR_NOMEM;
    return RW_OK;
}

void rw_blend_destroy(rw_blend *blend)
{
    if (!blend)
        return;
    for (size_t i = 0; i < blend->source_count; i++) {
        free((char *)blend->sources[i].given.name);
        free((char *)blend->sources[i].given.origin);
        free(blend->sources[i].first_name);
    }
    for (size_t i = 0; i < blend->stage_count; i++)
        free(blend->stages[i].parts);
    free(blend->sources);
    free(blend->stages);
    free(blend);
}

rw_status rwi_blend_finish(rw_status status, rw_blend **blend)
{
    if (status != RW_OK) {
        rw_blend_destroy(*blend);
        *blend = NULL;
    }
    return status;
}

rw_status rwi_blend_add_source(rw_blend *blend, const rw_source *source, const char *first_name)
{
    rwi_source *added = &blend->sources[blend->source_count++];
    added->given = *source;
    added->given.name = rwi_strdup(source->name);
    added->given.origin = source->origin ? rwi_strdup(source->origin) : NULL;
    added->first_name = rwi_strdup(first_name);
    bool is_whole = added->given.name && added->first_name && (added->given.origin || !source->origin);
    return is_whole ? RW_OK : RW_ERR_NOMEM;
}

rw_status rwi_blend_begin_stage(rw_blend *blend, uint64_t start, size_t most_parts, rwi_mixture **stage)
{
    *stage = &blend->stages[blend->stage_count++];
    **stage = (rwi_mixture){.start = start, .parts = rwi_calloc(most_parts, sizeof(rwi_part))};
    return (*stage)->parts ? RW_OK : RW_ERR_NOMEM;
}

void rwi_mixture_add(rwi_mixture *stage, const rwi_source *source, uint64_t weight, uint64_t first)
{
    rwi_part *part = &stage->parts[stage->count];
    uint64_t before = stage->count++ > 0 ? part[-1].weight_before + part[-1].weight : 0;
    *part = (rwi_part){source, weight, before, first};
}

static int compare_parts(const void *left, const void *right)
{
    const rwi_source *a = ((const rwi_part *)left)->source, *b = ((const rwi_part *)right)->source;
    int order = strcmp(a->first_name, b->first_name);
    return order ? order : strcmp(a->given.name, b->given.name);
}

static bool repeats(const rwi_mixture *stage, const rwi_mixture *before)
{
    bool same = stage->count == before->count;
    for (size_t i = 0; same && i < stage->count; i++)
        same = stage->parts[i].source == before->parts[i].source &&
               stage->parts[i].weight == before->parts[i].weight;
    return same;
}

void rwi_blend_end_stage(rw_blend *blend, uint64_t *read)
{
    rwi_mixture *stage = &blend->stages[blend->stage_count - 1];
    if (stage > blend->stages)
        rwi_mixture_count(blend, stage - 1, stage->start, read);
    size_t count = stage->count;
    qsort(stage->parts, count, sizeof *stage->parts, compare_parts);
    for (stage->count = 0; stage->count < count;) {
        rwi_part part = stage->parts[stage->count];
        rwi_mixture_add(stage, part.source, part.weight, read[part.source - blend->sources]);
    }
    if (stage > blend->stages && repeats(stage, stage - 1)) {
        free(stage->parts);
        blend->stage_count--;
    }
}

static rw_status check_source(const rw_source *source, size_t source_count, uint64_t *total)
{
    RWI_TRY(rwi_require_utf8("a source's name", source->name));
    if (source->origin)
        RWI_TRY(rwi_require_utf8("a source's origin", source->origin));
    if (!*source->name && source_count > 1)
        return rwi_fail(RW_ERR_INVALID, "one of the blend's %zu sources has no name; give each its own",
                        source_count);
    if (!*source->name && (source->size < 1 || source->size > RW_MAX_SAMPLES))
        return rwi_fail(RW_ERR_INVALID, "the data set has %" PRIu64 " samples; it needs 1 to 2^63 - 1",
                        source->size);
    if (source->size < 1)
        return rwi_fail(RW_ERR_INVALID, "the source \"%.200s\" is empty; give it samples, or leave it out",
                        source->name);
    if (!rwi_add_fits(*total, source->size, total) || *total > RW_MAX_SAMPLES)
        return rwi_fail(RW_ERR_OVERFLOW, "with \"%.200s\" the sources have more than 2^63 - 1 samples",
                        source->name);
    return RW_OK;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static rw_status check_names_differ(const rw_blend *blend)
{
    const char **names = rwi_calloc(blend->source_count, sizeof *names);
    if (!names)
        return RW_ERR_NOMEM;
    for (size_t i = 0; i < blend->source_count; i++)
        names[i] = blend->sources[i].given.name;
    qsort(names, blend->source_count, sizeof *names, compare_names);
    rw_status status = RW_OK;
    for (size_t i = 1; i < blend->source_count && status == RW_OK; i++) {
        if (strcmp(names[i - 1], names[i]) == 0)
            status = rwi_fail(RW_ERR_INVALID, "two sources are named \"%.200s\"; give each its own name",
                              names[i]);
    }
    free(names);
    return status;
}

static rw_status add_sources(rw_blend *blend, const rw_source *sources, size_t count)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        rw_source source = sources[i];
        source.name = source.name ? source.name : "";
        RWI_TRY(check_source(&source, count, &total));
        RWI_TRY(rwi_blend_add_source(blend, &source, source.name));
    }
    blend->present_count = count;
    return check_names_differ(blend);
}

static rw_status check_weights(const rw_blend *blend, const rw_blend_stage *stage)
{
    char when[64] = "";
    if (stage->start > 0)
        snprintf(when, sizeof when, " from sample %" PRIu64, stage->start);
    bool any = false;
    for (size_t i = 0; i < blend->source_count; i++) {
        double weight = stage->weights[i];
        if (!isfinite(weight) || weight < 0)
            return rwi_fail(RW_ERR_INVALID,
                            "the weight of \"%.200s\"%s is %g; give a finite number that is not negative",
                            blend->sources[i].given.name, when, weight);
        any |= weight > 0;
    }
    return any ? RW_OK
               : rwi_fail(RW_ERR_INVALID, "all the weights%s are zero; give some source a weight above 0",
                          when);
}

/* Each has room for a number for every source. */
typedef struct workspace {
    double *sizes;
    uint64_t *whole, *read;
} workspace;

static rw_status add_stages(rw_blend *blend, const rw_blend_stage *stages, size_t count, workspace space)
{
    for (size_t i = 0; i < blend->source_count; i++)
        space.sizes[i] = (double)blend->sources[i].given.size;
    for (size_t s = 0; s < count; s++) {
        rw_blend_stage given = {stages[s].start, stages[s].weights ? stages[s].weights : space.sizes};
        RWI_TRY(rwi_check_position(given.start));
        if (s == 0 ? given.start != 0 : given.start <= stages[s - 1].start)
            return rwi_fail(RW_ERR_INVALID,
                            "stage %zu starts at sample %" PRIu64
                            "; the first must start at 0, and each other after the one before it",
                            s, given.start);
        RWI_TRY(check_weights(blend, &given));
        rwi_whole_weights(given.weights, blend->source_count, space.whole);
        rwi_mixture *stage;
        RWI_TRY(rwi_blend_begin_stage(blend, given.start, blend->source_count, &stage));
        for (size_t i = 0; i < blend->source_count; i++) {
            if (space.whole[i] > 0)
                rwi_mixture_add(stage, &blend->sources[i], space.whole[i], 0);
        }
        rwi_blend_end_stage(blend, space.read);
    }
    return RW_OK;
}

static rw_status fill(rw_blend *blend, const rw_source *sources, size_t count, const rw_blend_stage *stages,
                      size_t stage_count)
{
    RWI_TRY(add_sources(blend, sources, count));
    workspace space = {rwi_calloc(count, sizeof(double)), rwi_calloc(count, sizeof(uint64_t)),
                       rwi_calloc(count, sizeof(uint64_t))};
    rw_status status = space.sizes && space.whole && space.read
                           ? add_stages(blend, stages, stage_count, space)
                           : RW_ERR_NOMEM;
    free(space.sizes);
    free(space.whole);
    free(space.read);
    return status;
}

rw_status rw_blend_create(const rw_source *sources, size_t source_count, const rw_blend_stage *stages,
                          size_t stage_count, rw_blend **out)
{
    static const rw_blend_stage by_size = {0};
    RWI_REQUIRE(out);
    *out = NULL;
    if (source_count < 1 || source_count > RW_MAX_SOURCES)
        return rwi_fail(RW_ERR_INVALID, "the blend has %zu sources; it needs from 1 to %d", source_count,
                        RW_MAX_SOURCES);
    RWI_REQUIRE(sources);
    if (stage_count == 0) {
        stages = &by_size;
        stage_count = 1;
    }
    RWI_REQUIRE(stages);
    rw_status status = rwi_blend_allocate(source_count, stage_count, out);
    if (status == RW_OK)
        status = fill(*out, sources, source_count, stages, stage_count);
    return rwi_blend_finish(status, out);
}

size_t rw_blend_source_count(const rw_blend *blend)
{
    return blend->source_count;
}

const rw_source *rw_blend_source(const rw_blend *blend, size_t number)
{
    return number < blend->source_count ? &blend->sources[number].given : NULL;
}

bool rwi_blend_is_plain(const rw_blend *blend)
{
    return !*blend->sources[0].given.name;
}

bool rwi_blend_follows_positions(const rw_blend *blend)
{
    const rwi_mixture *last = &blend->stages[blend->stage_count - 1];
    return rwi_blend_is_plain(blend) && !*blend->sources[0].first_name && last->parts[0].first == last->start;
}

uint64_t rwi_blend_size(const rw_blend *blend)
{
    uint64_t size = 0;
    for (size_t i = 0; i < blend->present_count; i++)
        size += blend->sources[i].given.size;
    return size;
}

uint64_t rwi_blend_digest(const rw_blend *blend)
{
    rw_key digest = rw_key_from_seed(0);
    for (const rwi_mixture *stage = blend->stages; stage < blend->stages + blend->stage_count; stage++) {
        digest = rw_key_fold(digest, stage->start);
        for (const rwi_part *part = stage->parts; part < stage->parts + stage->count; part++) {
            const rw_source *source = &part->source->given;
            const uint64_t numbers[] = {source->size, source->fingerprint, source->in_order, part->weight,
                                        part->first};
            digest = rw_key_fold_name(digest, source->name);
            for (size_t i = 0; i < RWI_COUNT(numbers); i++)
                digest = rw_key_fold(digest, numbers[i]);
        }
    }
    return rw_key_to_seed(digest);
}
