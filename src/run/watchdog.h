/* A thread that ends the process if the step loop stands still. Every call here accepts a NULL watchdog. */
#ifndef RWI_RUN_WATCHDOG_H
#define RWI_RUN_WATCHDOG_H

#include <rankwise/comm.h>

typedef struct rwi_watchdog rwi_watchdog;

typedef enum rwi_phase {
    RWI_PHASE_IDLE, /* Not watched. */
    RWI_PHASE_STEP,
    RWI_PHASE_BETWEEN,
    RWI_PHASE_SAVE,
} rwi_phase;

/* It starts idle. `comm` must outlive it, and its traffic counts as a sign of life. */
RW_NODISCARD rw_status rwi_watchdog_create(const rw_comm *comm, int64_t limit_ns, rwi_watchdog **out);
void rwi_watchdog_destroy(rwi_watchdog *watchdog);

/* Both restart its clock. */
void rwi_watchdog_enter(rwi_watchdog *watchdog, rwi_phase phase, uint64_t step);
void rwi_watchdog_feed(rwi_watchdog *watchdog);

#endif
