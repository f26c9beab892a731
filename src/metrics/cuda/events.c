#include "metrics/cuda/events.h"

#include "base/clock.h"
#include "base/memory.h"
#include "cuda/scope.h"

#include <stdlib.h>
#include <string.h>

typedef struct rwi_timed_gpu {
    rwi_context *context;
    rwi_cu_stream stream;
    rw_cuda_timing timing;
} rwi_timed_gpu;

typedef struct interval {
    rwi_cu_event start, stop;
    bool retired;
} interval;

/* The first `queued` await the GPU, oldest first. The next is the running one, and the rest are spare. */
typedef struct rwi_intervals {
    interval *items;
    size_t queued, count, capacity;
    bool started; /* False if the running interval began during a capture. */
} rwi_intervals;

typedef rw_status (*action)(rw_timer *timer, const rwi_scope *scope, bool capturing);

static rw_status on_gpu(rw_timer *timer, action act)
{
    if (!timer->intervals && !(timer->intervals = rwi_calloc(1, sizeof *timer->intervals)))
        return RW_ERR_NOMEM;
    rwi_scope scope;
    bool capturing;
    RWI_TRY(rwi_scope_enter_context(timer->set->gpu->context, &scope));
    scope.stream = timer->set->gpu->stream;
    rw_status status = rwi_scope_is_capturing(&scope, &capturing);
    return rwi_scope_leave(&scope, status == RW_OK ? act(timer, &scope, capturing) : status);
}

/* Adds up the intervals that have ended; with `wait`, all of them. */
static rw_status collect(rw_timer *timer, bool wait)
{
    rwi_intervals *list = timer->intervals;
    while (list->queued > 0) {
        interval oldest = list->items[0];
        if (wait) {
            RWI_TRY(RWI_CU(cuEventSynchronize, oldest.start)); /* It may be on another stream. */
            RWI_TRY(RWI_CU(cuEventSynchronize, oldest.stop));
        } else if (rwi_cuda.api.cuEventQuery(oldest.stop) != RWI_CU_OK ||
                   rwi_cuda.api.cuEventQuery(oldest.start) != RWI_CU_OK) {
            break;
        }
        float ms;
        RWI_TRY(RWI_CU(cuEventElapsedTime, &ms, oldest.start, oldest.stop));
        *(oldest.retired ? &timer->retired_ns : &timer->elapsed_ns) += (int64_t)(RWI_MAX(ms, 0) * 1e6 + 0.5);
        memmove(list->items, list->items + 1, (list->count - 1) * sizeof oldest);
        list->items[list->count - 1] = oldest;
        list->queued--;
    }
    return RW_OK;
}

static rw_status add_spare(rwi_intervals *list)
{
    interval added = {0};
    RWI_TRY(rwi_reserve(&list->items, &list->capacity, list->count + 1, sizeof added));
    RWI_TRY(RWI_CU(cuEventCreate, &added.start, RWI_CU_EVENT_DEFAULT));
    rw_status status = RWI_CU(cuEventCreate, &added.stop, RWI_CU_EVENT_DEFAULT);
    if (status == RW_OK)
        list->items[list->count++] = added;
    else
        rwi_cuda.api.cuEventDestroy_v2(added.start);
    return status;
}

static rw_status record_start(rw_timer *timer, const rwi_scope *scope)
{
    rwi_intervals *list = timer->intervals;
    RWI_TRY(collect(timer, false));
    if (list->queued == list->count)
        RWI_TRY(add_spare(list));
    list->items[list->queued].retired = false;
    return RWI_CU(cuEventRecord, list->items[list->queued].start, scope->stream);
}

/* Waiting for the whole context would spoil a capture on any other stream, and the driver cannot be asked
 * whether there is one. */
static rw_status wait_for_stream(const rwi_scope *scope)
{
    return RWI_CU(cuStreamSynchronize, scope->stream);
}

static rw_status start(rw_timer *timer, const rwi_scope *scope, bool capturing)
{
    timer->intervals->started = false;
    if (capturing)
        return RW_OK;
    RWI_TRY(timer->set->gpu->timing == RW_CUDA_EVENTS ? record_start(timer, scope) : wait_for_stream(scope));
    timer->started_ns = rwi_monotonic_ns();
    timer->intervals->started = true;
    return RW_OK;
}

static rw_status stop(rw_timer *timer, const rwi_scope *scope, bool capturing)
{
    rwi_intervals *list = timer->intervals;
    if (capturing || !list->started)
        return RW_OK;
    if (timer->set->gpu->timing == RW_CUDA_EVENTS) {
        RWI_TRY(RWI_CU(cuEventRecord, list->items[list->queued].stop, scope->stream));
        list->queued++;
    } else {
        RWI_TRY(wait_for_stream(scope));
        timer->elapsed_ns += rwi_monotonic_ns() - timer->started_ns;
    }
    list->started = false;
    return RW_OK;
}

static rw_status catch_up(rw_timer *timer, const rwi_scope *scope, bool capturing)
{
    if (timer->running && !capturing) {
        RWI_TRY(stop(timer, scope, false));
        RWI_TRY(start(timer, scope, false));
    }
    return collect(timer, true);
}

rw_status rwi_events_start(rw_timer *timer)
{
    return on_gpu(timer, start);
}

rw_status rwi_events_stop(rw_timer *timer)
{
    return on_gpu(timer, stop);
}

rw_status rwi_events_catch_up(rw_timer *timer)
{
    return on_gpu(timer, catch_up);
}

void rwi_events_retire(rw_timer *timer)
{
    for (size_t i = 0; timer->intervals && i < timer->intervals->queued; i++)
        timer->intervals->items[i].retired = true;
}

void rwi_events_destroy(rw_timers *timers)
{
    if (!timers->gpu)
        return;
    rwi_scope scope;
    bool entered =
        rwi_scope_enter_context(timers->gpu->context, &scope) == RW_OK; /* Not in a forked child. */
    for (size_t i = 0; i < timers->count; i++) {
        rwi_intervals *list = timers->slots[i].timer->intervals;
        if (!list)
            continue;
        for (size_t at = 0; entered && at < list->count; at++) {
            rwi_cuda.api.cuEventDestroy_v2(list->items[at].start);
            rwi_cuda.api.cuEventDestroy_v2(list->items[at].stop);
        }
        free(list->items);
        free(list);
    }
    if (entered)
        rwi_scope_leave(&scope, RW_OK);
    free(timers->gpu);
}

static rw_status adopt(rw_timers *timers, const rwi_scope *scope, rw_cuda_timing timing)
{
    if (timers->gpu && (timers->gpu->context != scope->context || timers->gpu->timing != timing))
        return rwi_fail(RW_ERR_STATE,
                        "these timers already time another device, or in another way; make a new set");
    for (size_t i = 0; !timers->gpu && i < timers->count; i++) {
        if (timers->slots[i].timer->running)
            return rwi_fail(RW_ERR_STATE, "the timer \"%s\" is running; stop it before timing a GPU",
                            timers->slots[i].timer->name);
    }
    if (!timers->gpu && !(timers->gpu = rwi_calloc(1, sizeof *timers->gpu)))
        return RW_ERR_NOMEM;
    *timers->gpu = (rwi_timed_gpu){scope->context, scope->stream, timing};
    return RW_OK;
}

rw_status rw_timers_use_cuda(rw_timers *timers, rw_cuda_stream stream, rw_cuda_timing timing)
{
    RWI_REQUIRE(timers);
    if (timing != RW_CUDA_EVENTS && timing != RW_CUDA_SYNCHRONIZE)
        return rwi_fail(RW_ERR_INVALID, "the timing is %d; give RW_CUDA_EVENTS or RW_CUDA_SYNCHRONIZE",
                        (int)timing);
    rwi_scope scope;
    RWI_TRY(rwi_scope_enter(stream, &scope));
    return rwi_scope_leave(&scope, adopt(timers, &scope, timing));
}
