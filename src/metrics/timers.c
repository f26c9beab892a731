#include "metrics/timers.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/printable.h"
#include "metrics/cuda/events.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define COLD __attribute__((cold, noinline))

rw_status rw_timers_create(const rw_timers_options *options, rw_timers **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    rw_timers_options opts = RW_TIMERS_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&opts, sizeof opts, options));
    if (opts.level < 0 || opts.level > RW_TIMER_MAX_LEVEL)
        return rwi_fail(RW_ERR_INVALID, "the timing level is %d; give 0 to %d", opts.level,
                        RW_TIMER_MAX_LEVEL);
    if (!(opts.straggler_ratio >= 1) || !(opts.straggler_margin_s >= 0))
        return rwi_fail(RW_ERR_INVALID,
                        "stragglers cannot have a ratio of %g and a margin of %g s; give at least 1 and 0",
                        opts.straggler_ratio, opts.straggler_margin_s);
    *out = rwi_calloc(1, sizeof **out);
    if (!*out)
        return RW_ERR_NOMEM;
    (*out)->options = opts;
    return RW_OK;
}

void rw_timers_destroy(rw_timers *timers)
{
    if (!timers)
        return;
    rwi_events_destroy(timers);
    for (size_t i = 0; i < timers->count; i++)
        free(timers->slots[i].timer);
    free(timers->slots);
    free(timers->selected);
    free(timers->line);
    free(timers);
}

void rw_timers_set_synchronize(rw_timers *timers, rw_synchronize synchronize, void *context)
{
    if (timers) {
        timers->options.synchronize = synchronize;
        timers->options.synchronize_context = context;
    }
}

rw_comm *rw_timers_comm(const rw_timers *timers)
{
    return timers ? timers->options.comm : NULL;
}

rw_timer *rwi_timers_find(const rw_timers *timers, const char *name)
{
    uint64_t hash = XXH3_64bits(name, strlen(name));
    for (size_t i = 0; i < timers->count; i++)
        if (timers->slots[i].hash == hash && strcmp(timers->slots[i].timer->name, name) == 0)
            return timers->slots[i].timer;
    return NULL;
}

static COLD rw_status add(rw_timers *timers, const char *name, int level, rw_timer **out)
{
    RWI_TRY(rwi_require_label("a timer's name", name));
    size_t length = strlen(name);
    if (length > RWI_TIMER_NAME_MAX)
        return rwi_fail(RW_ERR_INVALID, "a timer's name has %zu bytes; give at most %d", length,
                        RWI_TIMER_NAME_MAX);
    RWI_TRY(rwi_reserve(&timers->slots, &timers->capacity, timers->count + 1, sizeof *timers->slots));
    RWI_TRY(
        rwi_reserve(&timers->selected, &timers->selected_capacity, timers->count + 1, sizeof(rw_timer *)));
    rw_timer *timer = rwi_calloc(1, sizeof *timer + length + 1);
    if (!timer)
        return RW_ERR_NOMEM;
    timer->set = timers;
    timer->level = level;
    timer->enabled = level <= timers->options.level;
    memcpy(timer->name, name, length + 1);
    timers->slots[timers->count++] = (rwi_timer_slot){XXH3_64bits(name, length), timer};
    *out = timer;
    return RW_OK;
}

rw_status rw_timers_get(rw_timers *timers, const char *name, int level, rw_timer **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(timers);
    RWI_REQUIRE(name);
    if (level < RW_TIMER_ANY_LEVEL || level > RW_TIMER_MAX_LEVEL)
        return rwi_fail(RW_ERR_INVALID, "the timer \"%s\" cannot have level %d; give 0 to %d", name, level,
                        RW_TIMER_MAX_LEVEL);
    rw_timer *timer = rwi_timers_find(timers, name);
    if (!timer)
        return add(timers, name, level == RW_TIMER_ANY_LEVEL ? RW_TIMER_MAX_LEVEL : level, out);
    if (level != RW_TIMER_ANY_LEVEL && level != timer->level)
        return rwi_fail(RW_ERR_INVALID, "the timer \"%s\" has level %d, not %d; give one level everywhere",
                        name, timer->level, level);
    *out = timer;
    return RW_OK;
}

rw_timer *rw_timers_at(const rw_timers *timers, size_t index)
{
    return timers && index < timers->count ? timers->slots[index].timer : NULL;
}

rw_status rw_timers_start(rw_timers *timers, const char *name)
{
    rw_timer *timer;
    RWI_TRY(rw_timers_get(timers, name, RW_TIMER_ANY_LEVEL, &timer));
    return rw_timer_start(timer);
}

rw_status rw_timers_stop(rw_timers *timers, const char *name)
{
    RWI_REQUIRE(timers);
    RWI_REQUIRE(name);
    rw_timer *timer = rwi_timers_find(timers, name);
    return timer ? rw_timer_stop(timer) : rwi_fail(RW_ERR_STATE, "the timer \"%s\" was never started", name);
}

static rw_status synchronize(const rw_timer *timer)
{
    const rw_timers_options *options = &timer->set->options;
    return options->synchronize ? options->synchronize(options->synchronize_context) : RW_OK;
}

static COLD rw_status out_of_order(const rw_timer *timer)
{
    return rwi_fail(RW_ERR_STATE, "the timer \"%s\" is %s", timer->name,
                    timer->running ? "already running; stop it first" : "not running; start it first");
}

/* Only at a first start, so that nesting costs the others nothing. */
static COLD void find_parent(rw_timer *timer)
{
    for (size_t i = 0; i < timer->set->count; i++) {
        const rw_timer *other = timer->set->slots[i].timer;
        if (other->running && (!timer->parent || other->start_number > timer->parent->start_number))
            timer->parent = other;
    }
}

rw_status rw_timer_start(rw_timer *timer)
{
    RWI_REQUIRE(timer);
    if (!timer->enabled)
        return RW_OK;
    if (timer->running)
        return out_of_order(timer);
    RWI_TRY(synchronize(timer));
    if (timer->set->gpu)
        RWI_TRY(rwi_events_start(timer));
    if (timer->start_number == 0)
        find_parent(timer);
    timer->start_number = ++timer->set->starts;
    timer->running = true;
    timer->started_ns = rwi_monotonic_ns();
    return RW_OK;
}

rw_status rw_timer_stop(rw_timer *timer)
{
    RWI_REQUIRE(timer);
    if (!timer->running)
        return timer->enabled ? out_of_order(timer) : RW_OK;
    RWI_TRY(synchronize(timer));
    if (timer->set->gpu)
        RWI_TRY(rwi_events_stop(timer));
    else
        timer->elapsed_ns += rwi_monotonic_ns() - timer->started_ns;
    timer->running = false;
    timer->stops++;
    return RW_OK;
}

/* A barrier that also shares `local`, so that one rank's mistake does not leave the others waiting. */
static rw_status meet(const rw_timer *timer, const char *verb, rw_status local)
{
    const rw_timers_options *options = &timer->set->options;
    if (!options->comm || !timer->enabled || (timer->level == 1 && options->skip_level_1_barriers))
        return local;
    char what[RWI_TIMER_NAME_MAX + 32];
    snprintf(what, sizeof what, "%s the timer %s", verb, timer->name);
    return rw_comm_agree(options->comm, what, local);
}

rw_status rw_timer_start_together(rw_timer *timer)
{
    RWI_REQUIRE(timer);
    RWI_TRY(meet(timer, "starting", timer->running ? out_of_order(timer) : RW_OK));
    return rw_timer_start(timer);
}

rw_status rw_timer_stop_together(rw_timer *timer)
{
    RWI_REQUIRE(timer);
    RWI_TRY(meet(timer, "stopping", timer->enabled && !timer->running ? out_of_order(timer) : RW_OK));
    return rw_timer_stop(timer);
}

rw_status rwi_timer_catch_up(rw_timer *timer)
{
    if (timer->set->gpu)
        return rwi_events_catch_up(timer);
    if (!timer->running)
        return RW_OK;
    RWI_TRY(synchronize(timer));
    int64_t now_ns = rwi_monotonic_ns();
    timer->elapsed_ns += now_ns - timer->started_ns;
    timer->started_ns = now_ns;
    return RW_OK;
}

void rwi_timer_zero(rw_timer *timer)
{
    timer->retired_ns += timer->elapsed_ns;
    timer->elapsed_ns = 0;
    timer->stops_at_reset = timer->stops;
}

void rw_timer_reset(rw_timer *timer)
{
    if (timer) {
        rwi_timer_zero(timer);
        rwi_events_retire(timer);
        timer->running = false;
    }
}

rw_status rw_timer_elapsed(rw_timer *timer, bool reset, double *seconds)
{
    RWI_REQUIRE(timer);
    RWI_REQUIRE(seconds);
    if (!timer->enabled)
        return rwi_fail(RW_ERR_STATE, "the timer \"%s\" is off: its level, %d, is above the timing level, %d",
                        timer->name, timer->level, timer->set->options.level);
    RWI_TRY(rwi_timer_catch_up(timer));
    *seconds = rwi_timer_seconds(timer, 1);
    if (reset)
        rwi_timer_zero(timer);
    return RW_OK;
}

rw_status rw_timer_elapsed_together(rw_timer *timer, bool reset, double *seconds)
{
    RWI_REQUIRE(timer);
    RWI_TRY(meet(timer, "reading", RW_OK));
    return rw_timer_elapsed(timer, reset, seconds);
}

rw_timer_info rw_timer_describe(const rw_timer *timer)
{
    if (!timer)
        return (rw_timer_info){0};
    return (rw_timer_info){.name = timer->name,
                           .parent = timer->parent ? timer->parent->name : NULL,
                           .level = timer->level,
                           .enabled = timer->enabled,
                           .running = timer->running,
                           .count = timer->stops,
                           .active_s = (double)(timer->retired_ns + timer->elapsed_ns) / 1e9};
}
