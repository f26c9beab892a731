/* This is not the lease's thread, because a heartbeat can block on the very file system that has hung. It
 * takes no lock and allocates nothing, so a fork can come at any moment; the child has no watchdog. */
#include "run/watchdog.h"

#include <rankwise/run.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "comm/comm.h"

#include <inttypes.h>
#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NS_PER_S 1000000000
#define TICKS_PER_LIMIT 16
#define STDERR_PATIENCE_MS 1000

struct rwi_watchdog {
    rwi_link *link;
    int64_t limit_ns;
    _Atomic uint64_t feeds, step;
    _Atomic int phase;
    pid_t owner;
    char host[64];
    pthread_t thread;
    sem_t stop;
};

/* The stuck thread may hold stdio's lock, or be stuck on a full standard error. */
static void end_process(rwi_watchdog *self, bool in_exchange)
{
    static const char *const places[] = {"after", "in", "after", "while saving"};
    char message[512];
    snprintf(message, sizeof message,
             "rankwise: watchdog: rank %d (process %ld on %s) has been stuck for %g s %s step %" PRIu64
             ", %s; ending it. If it was only slow, raise --watchdog-timeout or give --no-watchdog\n",
             self->link->transport.rank, (long)self->owner, self->host, (double)self->limit_ns / NS_PER_S,
             places[self->phase], (uint64_t)self->step,
             in_exchange ? "past the deadline of a wait for other ranks"
                         : "and is not waiting in a collective of rankwise");
    if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, STDERR_PATIENCE_MS) > 0)
        (void)!write(STDERR_FILENO, message, strlen(message));
    _exit(RW_EXIT_HUNG);
}

/* It counts its own ticks, not the time, so a job that was suspended does not wake up dead. */
static void *watch(void *context)
{
    rwi_watchdog *self = context;
    int64_t tick_ns = RWI_MIN(self->limit_ns / TICKS_PER_LIMIT, NS_PER_S), quiet_ns = 0;
    for (uint64_t seen = 0;;) {
        int64_t due_ns = rwi_monotonic_ns() + tick_ns;
        if (sem_clockwait(&self->stop, CLOCK_MONOTONIC,
                          &(struct timespec){due_ns / NS_PER_S, due_ns % NS_PER_S}) == 0)
            return NULL;
        int64_t waiting_ms = self->link->waiting_ms;
        uint64_t signs = self->feeds + 2 * self->link->exchanges - (waiting_ms != 0);
        quiet_ns = signs != seen || self->phase == RWI_PHASE_IDLE ? 0 : quiet_ns + tick_ns;
        seen = signs;
        /* A wait's own deadline comes first, since it can name the ranks at fault. */
        if (quiet_ns >= self->limit_ns + waiting_ms * 1000000)
            end_process(self, waiting_ms != 0);
    }
}

rw_status rwi_watchdog_create(const rw_comm *comm, int64_t limit_ns, rwi_watchdog **out)
{
    rwi_watchdog *self = rwi_calloc(1, sizeof *self);
    if (!self)
        return RW_ERR_NOMEM;
    self->link = comm->link;
    self->limit_ns = limit_ns;
    self->owner = getpid();
    char host[sizeof self->host] = "";
    gethostname(host, sizeof host - 1);
    rw_printable(host, self->host, sizeof self->host);
    sem_init(&self->stop, 0, 0);
    if (!rwi_start_thread(&self->thread, watch, self)) {
        free(self);
        return rwi_fail_errno(RW_ERR_SYSTEM, "cannot start the watchdog, which --no-watchdog turns off");
    }
    *out = self;
    return RW_OK;
}

void rwi_watchdog_destroy(rwi_watchdog *watchdog)
{
    if (!watchdog)
        return;
    if (watchdog->owner == getpid()) {
        sem_post(&watchdog->stop);
        pthread_join(watchdog->thread, NULL);
        sem_destroy(&watchdog->stop);
    }
    free(watchdog);
}

void rwi_watchdog_feed(rwi_watchdog *watchdog)
{
    if (watchdog)
        atomic_fetch_add_explicit(&watchdog->feeds, 1, memory_order_relaxed);
}

void rwi_watchdog_enter(rwi_watchdog *watchdog, rwi_phase phase, uint64_t step)
{
    if (!watchdog)
        return;
    rwi_watchdog_feed(watchdog);
    watchdog->step = step;
    watchdog->phase = (int)phase;
}
