#include "run/starts.h"

#include <rankwise/data.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A program that counts its own samples could otherwise add one with every step. */
#define MOST_STARTS 1000

static uint64_t number_in(const json_t *entry, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(entry, key));
}

static rw_status advance(rwi_start *start, uint64_t step)
{
    rw_schedule *schedule;
    RWI_TRY(rw_schedule_parse(start->schedule, &schedule));
    rw_status status = rw_schedule_advance(schedule, start->position, step - start->step, &start->position);
    rw_schedule_destroy(schedule);
    start->step = step;
    return status;
}

rw_status rwi_starts_find(const json_t *starts, uint64_t step, rwi_start *out)
{
    for (size_t i = json_array_size(starts); i-- > 0;) {
        const json_t *entry = json_array_get(starts, i);
        if (number_in(entry, "step") > step)
            continue;
        const char *seed = json_string_value(json_object_get(entry, "seed"));
        const char *schedule = json_string_value(json_object_get(entry, "schedule"));
        if (!seed || !schedule)
            return rwi_fail(RW_ERR_FORMAT, "the record of where the run's steps begin is damaged");
        *out = (rwi_start){number_in(entry, "step"), number_in(entry, "position"), strtoull(seed, NULL, 10),
                           schedule};
        return advance(out, step);
    }
    return rwi_fail(RW_ERR_NOT_FOUND, "the run has no record of the batch sizes that far back");
}

static bool is_same(rwi_start a, rwi_start b)
{
    return a.position == b.position && a.seed == b.seed && strcmp(a.schedule, b.schedule) == 0;
}

rw_status rwi_starts_note(json_t **starts, rwi_start now, bool *changed)
{
    /* Without a list, the counters tell whether the schedule has held from the beginning. */
    bool is_first = json_array_size(*starts) == 0;
    rwi_start beginning = {.seed = now.seed, .schedule = now.schedule}, expected = beginning;
    rw_status status =
        is_first ? advance(&expected, now.step) : rwi_starts_find(*starts, now.step, &expected);
    if (status == RW_ERR_NOMEM)
        return status;
    bool follows = status == RW_OK && is_same(expected, now);
    if (follows && !is_first)
        return RW_OK;
    if (follows)
        now = beginning;
    for (size_t i = json_array_size(*starts);
         i-- > 0 && number_in(json_array_get(*starts, i), "step") >= now.step;)
        json_array_remove(*starts, i);
    if (json_array_size(*starts) >= MOST_STARTS)
        json_array_remove(*starts, 0);
    if (!*starts)
        *starts = json_array();
    char seed[24];
    snprintf(seed, sizeof seed, "%" PRIu64, now.seed);
    *changed = true;
    json_t *entry = json_pack("{s:I, s:I, s:s, s:s}", "step", (json_int_t)now.step, "position",
                              (json_int_t)now.position, "seed", seed, "schedule", now.schedule);
    return json_array_append_new(*starts, entry) == 0
               ? RW_OK
               : rwi_fail(RW_ERR_NOMEM, "out of memory for the run's record");
}
