/* One piece of work on a thread of its own. A zeroed one has ended well. */
#ifndef RWI_BASE_BACKGROUND_H
#define RWI_BASE_BACKGROUND_H

#include "base/error.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct rwi_background {
    rw_status (*work)(void *context);
    void *context;
    pthread_t thread;
    bool has_thread;
    atomic_bool is_working;
    /* These may be read once it has been waited for. */
    rw_status status;
    char failure[RWI_MESSAGE_BYTES];
    int64_t took_ns; /* Of all the work that it has been given. */
} rwi_background;

/* Any earlier work has been waited for. It cannot fail: with no thread to be had, the caller does the work.
 */
void rwi_background_start(rwi_background *self, rw_status (*work)(void *context), void *context);

bool rwi_background_is_working(const rwi_background *self);

/* Does not wait. */
bool rwi_background_has_failed(const rwi_background *self);

/* Waits, and leaves rw_last_error() alone. Not for a forked child, which lacks the thread. */
void rwi_background_join(rwi_background *self);

/* Waits, and gives the work's result, with its message as this thread's own. */
RW_NODISCARD rw_status rwi_background_result(rwi_background *self);

#endif
