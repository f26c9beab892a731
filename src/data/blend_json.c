/* A blend as checkpoints hold it. The format is frozen. */
#include "base/memory.h"
#include "data/blend.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Takes `item`. Without memory the list is released, and NULL is returned. */
static json_t *appended(json_t *list, json_t *item)
{
    if (json_array_append_new(list, item) == 0)
        return list;
    json_decref(list);
    return NULL;
}

static json_t *pack_source(const rwi_source *source)
{
    const rw_source *given = &source->given;
    char fingerprint[17];
    snprintf(fingerprint, sizeof fingerprint, "%016" PRIx64, given->fingerprint);
    return json_pack("{s:s, s:s, s:I, s:s, s:b, s:s}", "name", given->name, "first_name", source->first_name,
                     "size", (json_int_t)given->size, "fingerprint", fingerprint, "in_order", given->in_order,
                     "origin", given->origin ? given->origin : "");
}

static json_t *pack_stage(const rw_blend *blend, const rwi_mixture *stage)
{
    json_t *parts = json_array();
    for (const rwi_part *part = stage->parts; part < stage->parts + stage->count; part++)
        parts = appended(parts, json_pack("[I, I, I]", (json_int_t)(part->source - blend->sources),
                                          (json_int_t)part->weight, (json_int_t)part->first));
    return json_pack("{s:I, s:o}", "start", (json_int_t)stage->start, "parts", parts);
}

json_t *rwi_blend_pack(const rw_blend *blend)
{
    json_t *sources = json_array(), *stages = json_array();
    for (size_t i = 0; i < blend->source_count; i++)
        sources = appended(sources, pack_source(&blend->sources[i]));
    for (size_t i = 0; i < blend->stage_count; i++)
        stages = appended(stages, pack_stage(blend, &blend->stages[i]));
    return json_pack("{s:o, s:I, s:o}", "sources", sources, "present", (json_int_t)blend->present_count,
                     "stages", stages);
}

rw_status rw_blend_to_json(const rw_blend *blend, char **json)
{
    RWI_REQUIRE(json);
    *json = NULL;
    RWI_REQUIRE(blend);
    json_t *packed = rwi_blend_pack(blend);
    *json = json_dumps(packed, JSON_COMPACT);
    json_decref(packed);
    return *json ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for a blend's JSON");
}

static rw_status damaged(const char *part)
{
    return rwi_fail(RW_ERR_FORMAT, "the stored blend is damaged, in %s", part);
}

static rw_status unpack_source(rw_blend *blend, const json_t *packed)
{
    json_int_t size = json_integer_value(json_object_get(packed, "size"));
    const char *first_name = json_string_value(json_object_get(packed, "first_name"));
    const char *fingerprint = json_string_value(json_object_get(packed, "fingerprint"));
    const char *origin = json_string_value(json_object_get(packed, "origin"));
    rw_source source = {.name = json_string_value(json_object_get(packed, "name")),
                        .size = (uint64_t)size,
                        .origin = origin && *origin ? origin : NULL,
                        .in_order = json_is_true(json_object_get(packed, "in_order"))};
    if (!source.name || !first_name || !fingerprint || size < 1)
        return damaged("a source");
    source.fingerprint = strtoull(fingerprint, NULL, 16);
    return rwi_blend_add_source(blend, &source, first_name);
}

static bool is_within(const json_t *value, uint64_t low, uint64_t high, uint64_t *out)
{
    *out = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && *out >= low && *out <= high;
}

static rw_status unpack_stage(rw_blend *blend, const json_t *packed)
{
    const json_t *parts = json_object_get(packed, "parts");
    bool is_first = blend->stage_count == 0;
    uint64_t start, room = RW_MAX_SAMPLES;
    if (!is_within(json_object_get(packed, "start"),
                   is_first ? 0 : blend->stages[blend->stage_count - 1].start + 1,
                   is_first ? 0 : RW_MAX_SAMPLES, &start) ||
        json_array_size(parts) == 0)
        return damaged("a stage");
    rwi_mixture *stage;
    RWI_TRY(rwi_blend_begin_stage(blend, start, json_array_size(parts), &stage));
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        uint64_t source, weight, first;
        if (!is_within(json_array_get(part, 0), 0, blend->source_count - 1, &source) ||
            !is_within(json_array_get(part, 1), 1, room, &weight) ||
            !is_within(json_array_get(part, 2), 0, start, &first))
            return damaged("a stage's weights");
        room -= weight;
        rwi_mixture_add(stage, &blend->sources[source], weight, first);
    }
    return RW_OK;
}

static rw_status unpack(json_t *packed, rw_blend **out)
{
    const json_t *sources = json_object_get(packed, "sources"), *stages = json_object_get(packed, "stages");
    uint64_t present;
    if (!is_within(json_object_get(packed, "present"), 1, json_array_size(sources), &present) ||
        json_array_size(stages) == 0)
        return damaged("its outline");
    RWI_TRY(rwi_blend_allocate(json_array_size(sources), json_array_size(stages), out));
    (*out)->present_count = present;
    for (size_t i = 0; i < json_array_size(sources); i++)
        RWI_TRY(unpack_source(*out, json_array_get(sources, i)));
    for (size_t i = 0; i < json_array_size(stages); i++)
        RWI_TRY(unpack_stage(*out, json_array_get(stages, i)));
    return RW_OK;
}

rw_status rwi_blend_unpack(json_t *packed, rw_blend **out)
{
    *out = NULL;
    return rwi_blend_finish(unpack(packed, out), out);
}

rw_status rw_blend_parse(const char *json, rw_blend **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(json);
    errno = 0;
    json_t *packed = json_loads(json, 0, NULL);
    if (!packed && errno == ENOMEM)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for a blend's JSON");
    rw_status status = rwi_blend_unpack(packed, out);
    json_decref(packed);
    return status;
}
