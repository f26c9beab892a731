/* Reading several of one rank's timers at once: for a log line, for TensorBoard, and for a report. */
#include "metrics/timers.h"

#include "base/memory.h"
#include "base/printable.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define LINE_START "time (ms)"

static void include(rw_timers *timers, rw_timer *timer)
{
    if (timer && timer->enabled && !timer->selected) {
        timer->selected = true;
        timers->selected[timers->selected_count++] = timer;
    }
}

rw_status rwi_timers_select(rw_timers *timers, const rw_timer_selection *selection, rw_timer_selection *out)
{
    *out = (rw_timer_selection)RW_TIMER_SELECTION_INIT;
    RWI_TRY(rwi_copy_options(out, sizeof *out, selection));
    if (!(out->normalizer > 0) || !isfinite(out->normalizer))
        return rwi_fail(RW_ERR_INVALID, "the timers' normalizer is %g; give a positive number",
                        out->normalizer);

    while (timers->selected_count > 0)
        timers->selected[--timers->selected_count]->selected = false;
    for (size_t i = 0; i < (out->names ? out->count : timers->count); i++) {
        if (out->names && !out->names[i])
            return rwi_fail(RW_ERR_INVALID, "timer name %zu of %zu is NULL", i, out->count);
        include(timers, out->names ? rwi_timers_find(timers, out->names[i]) : timers->slots[i].timer);
    }
    for (size_t i = 0; i < timers->selected_count; i++)
        RWI_TRY(rwi_timer_catch_up(timers->selected[i]));
    return RW_OK;
}

void rwi_timers_finish(rw_timers *timers, const rw_timer_selection *selection)
{
    for (size_t i = 0; i < timers->selected_count && selection->reset; i++)
        rwi_timer_zero(timers->selected[i]);
}

static rw_status extend_line(rw_timers *timers, size_t *length, const char *text)
{
    size_t bytes = strlen(text) + 1;
    RWI_TRY(rwi_reserve(&timers->line, &timers->line_capacity, *length + bytes, 1));
    memcpy(timers->line + *length, text, bytes);
    *length += bytes - 1;
    return RW_OK;
}

rw_status rw_timers_line(rw_timers *timers, const rw_timer_selection *selection, const char **line)
{
    RWI_REQUIRE(timers);
    RWI_REQUIRE(line);
    rw_timer_selection chosen;
    RWI_TRY(rwi_timers_select(timers, selection, &chosen));
    size_t length = 0;
    RWI_TRY(extend_line(timers, &length, LINE_START));
    for (size_t i = 0; i < timers->selected_count; i++) {
        char part[RWI_MESSAGE_BYTES + 400];
        snprintf(part, sizeof part, " | %s: %.2f", rwi_printable(timers->selected[i]->name).text,
                 1e3 * rwi_timer_seconds(timers->selected[i], chosen.normalizer));
        RWI_TRY(extend_line(timers, &length, part));
    }
    rwi_timers_finish(timers, &chosen);
    *line = timers->line;
    return RW_OK;
}

rw_status rwi_write_time(rw_tensorboard *board, const char *name, double seconds, uint64_t step)
{
    char tag[RWI_TIMER_NAME_MAX + sizeof RWI_TIMER_TAG_SUFFIX];
    snprintf(tag, sizeof tag, "%s" RWI_TIMER_TAG_SUFFIX, name);
    return rw_tensorboard_scalar(board, tag, seconds, step);
}

rw_status rw_timers_read(rw_timers *timers, const rw_timer_selection *selection, rw_timer_reader reader,
                         void *context)
{
    RWI_REQUIRE(timers);
    RWI_REQUIRE(reader);
    rw_timer_selection chosen;
    RWI_TRY(rwi_timers_select(timers, selection, &chosen));
    for (size_t i = 0; i < timers->selected_count; i++) {
        const rw_timer *timer = timers->selected[i];
        RWI_TRY(reader(context, timer->name, rwi_timer_seconds(timer, chosen.normalizer)));
    }
    rwi_timers_finish(timers, &chosen);
    return RW_OK;
}

typedef struct destination {
    rw_tensorboard *board;
    uint64_t step;
} destination;

static rw_status write_one(void *context, const char *name, double seconds)
{
    const destination *to = context;
    return rwi_write_time(to->board, name, seconds, to->step);
}

rw_status rw_timers_write(rw_timers *timers, const rw_timer_selection *selection, rw_tensorboard *board,
                          uint64_t step)
{
    RWI_REQUIRE(board);
    return rw_timers_read(timers, selection, write_one, &(destination){board, step});
}
