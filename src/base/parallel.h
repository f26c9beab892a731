/* Parallel-for on threads that are joined before it returns, so that fork() is always safe. */
#ifndef RWI_BASE_PARALLEL_H
#define RWI_BASE_PARALLEL_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* Starts a thread that takes no signal but its own faults, since the program's handlers belong on the
 * program's threads. Sets errno if it cannot. */
bool rwi_start_thread(pthread_t *thread, void *(*body)(void *), void *argument);

#define RWI_MAX_THREADS 256

/* `worker` is below the thread count, and is shared by no two tasks that run at the same time. */
typedef void (*rwi_task)(void *context, size_t task, int worker);

/* Runs tasks 0 to count - 1, in any order, on at most `threads` threads, the caller's among them.
 * It cannot fail: where threads cannot be started, fewer do the work. */
void rwi_parallel_for(size_t count, int threads, rwi_task task, void *context);

#endif
