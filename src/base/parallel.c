#include "base/parallel.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>

bool rwi_start_thread(pthread_t *thread, void *(*body)(void *), void *argument)
{
    sigset_t all, previous;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    errno = error;
    return error == 0;
}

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
    while (started + 1 < threads && started + 1 < RWI_MAX_THREADS && (size_t)started + 1 < count &&
           rwi_start_thread(&helpers[started], work, &shared))
        started++;
    work(&shared);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
}
