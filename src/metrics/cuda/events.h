/* Timers on a GPU. These stand in for the host's clock in a set that has a `gpu`. */
#ifndef RWI_METRICS_CUDA_EVENTS_H
#define RWI_METRICS_CUDA_EVENTS_H

#include "metrics/timers.h"

RW_NODISCARD rw_status rwi_events_start(rw_timer *timer);
RW_NODISCARD rw_status rwi_events_stop(rw_timer *timer);

/* Waits for the timer's intervals, and brings a running one up to what is queued now. */
RW_NODISCARD rw_status rwi_events_catch_up(rw_timer *timer);

/* Makes the intervals that are still queued count as before a reset. This and the next accept any set. */
void rwi_events_retire(rw_timer *timer);
void rwi_events_destroy(rw_timers *timers);

#endif
