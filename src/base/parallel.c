#include "base/parallel.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

typedef struct job {
    rwi_task task;
    void *context;
    size_t count;
    atomic_size_t next_task;
    atomic_int next_worker;
} job;

static void *work(void *argument)
{
    job *shared = argument;
    int worker = atomic_fetch_add(&shared->next_worker, 1);
    for (size_t task; (task = atomic_fetch_add(&shared->next_task, 1)) < shared->count;)
        shared->task(shared->context, task, worker);
    return NULL;
}

void rwi_parallel_for(size_t count, int threads, rwi_task task, void *context)
{
    job shared = {.task = task, .context = context, .count = count};
    pthread_t helpers[RWI_MAX_THREADS - 1];
    int started = 0;
    if (threads > 1 && count > 1) {
        /* The program's signal handlers should run on the program's own threads. */
        sigset_t all, previous;
        sigfillset(&all);
        sigdelset(&all, SIGSEGV);
        sigdelset(&all, SIGBUS);
        pthread_sigmask(SIG_SETMASK, &all, &previous);
        while (started + 1 < threads && started + 1 < RWI_MAX_THREADS && (size_t)started + 1 < count &&
               pthread_create(&helpers[started], NULL, work, &shared) == 0)
            started++;
        pthread_sigmask(SIG_SETMASK, &previous, NULL);
    }
    work(&shared);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
}
