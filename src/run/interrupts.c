#include "run/interrupts.h"

#include "base/clock.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

/* One key press can arrive twice: from the terminal and from a launcher that passes it on, or from a program
 * such as timeout(1) that signals both its child and the child's group. */
#define ECHO_FROM_ANOTHER_NS 1000000000
#define ECHO_FROM_THE_SAME_NS 10000000
#define ANOTHER_RANK (-1)

enum {
    INTERRUPT,
    HANGUP,
    KINDS
};
static const int numbers[KINDS] = {SIGINT, SIGHUP};

/* A signal's disposition belongs to the process, so runs share all of this. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int listeners;
static struct sigaction previous[KINDS];
static atomic_uint deliveries[KINDS];
static _Atomic int64_t first_ns; /* When the first Ctrl-C came, or 0. */
static atomic_int first_sender, owner;
static atomic_bool ignores_broken_pipes;

static void take_signal(int number, siginfo_t *from, void *context);

static void install(int number, int flags)
{
    sigaction(number, &(struct sigaction){.sa_sigaction = take_signal, .sa_flags = SA_SIGINFO | flags}, NULL);
}

static struct sigaction action_of(int number)
{
    struct sigaction action = {0};
    sigaction(number, NULL, &action);
    return action;
}

/* Returns whether it was the first. The next must break into a system call, so that it acts at once. */
static bool note_first(pid_t sender)
{
    if (!atomic_compare_exchange_strong(&first_ns, &(int64_t){0}, rwi_monotonic_ns()))
        return false;
    atomic_store(&first_sender, sender);
    install(SIGINT, 0);
    return true;
}

static bool is_echo(pid_t sender)
{
    int64_t since_ns = rwi_monotonic_ns() - atomic_load(&first_ns);
    bool is_same = sender == atomic_load(&first_sender);
    return sender != getpid() && since_ns < (is_same ? ECHO_FROM_THE_SAME_NS : ECHO_FROM_ANOTHER_NS);
}

static void take_signal(int number, siginfo_t *from, void *context)
{
    (void)context;
    int kind = number == SIGINT ? INTERRUPT : HANGUP;
    pid_t sender = from->si_code <= 0 ? from->si_pid : 0;
    /* A forked child outlasts a signal to the whole job, but its parent can end it. */
    bool is_from_parent = atomic_load(&owner) != getpid() && sender == getppid();
    if (atomic_load(&listeners) == 0 || is_from_parent ||
        (kind == INTERRUPT && !note_first(sender) && !is_echo(sender))) {
        sigaction(number, &previous[kind], NULL);
        raise(number);
        return;
    }
    /* The signal has also ended the rest of a pipeline, such as tee, and printing must not end this too. */
    if (action_of(SIGPIPE).sa_handler == SIG_DFL) {
        atomic_store(&ignores_broken_pipes, true);
        signal(SIGPIPE, SIG_IGN);
    }
    atomic_fetch_add(&deliveries[kind], 1);
}

static bool is_ours(int number)
{
    return action_of(number).sa_sigaction == take_signal;
}

void rwi_interrupts_listen(rwi_interrupts *self, bool overrides_handler)
{
    if (atomic_load(&self->listening))
        return;
    pthread_mutex_lock(&lock);
    if (atomic_fetch_add(&listeners, 1) == 0)
        atomic_store(&first_ns, 0);
    atomic_store(&owner, getpid());
    for (int kind = 0; kind < KINDS; kind++) {
        self->before[kind] = atomic_load(&deliveries[kind]);
        struct sigaction now = action_of(numbers[kind]);
        bool may_override = kind == INTERRUPT && overrides_handler && now.sa_handler != SIG_IGN &&
                            !is_ours(SIGINT) && !rwi_signal_is_caught(SIGINT);
        if (now.sa_handler == SIG_DFL || may_override) {
            previous[kind] = now;
            install(numbers[kind], SA_RESTART);
        }
    }
    pthread_mutex_unlock(&lock);
    atomic_store(&self->listening, true);
}

void rwi_interrupts_release(rwi_interrupts *self)
{
    if (!atomic_load(&self->listening))
        return;
    pthread_mutex_lock(&lock);
    if (atomic_fetch_sub(&listeners, 1) == 1) {
        for (int kind = 0; kind < KINDS; kind++) {
            if (is_ours(numbers[kind]))
                sigaction(numbers[kind], &previous[kind], NULL);
        }
        if (atomic_exchange(&ignores_broken_pipes, false))
            signal(SIGPIPE, SIG_DFL);
    }
    pthread_mutex_unlock(&lock);
    self->kept = rwi_interrupts_received(self);
    atomic_store(&self->listening, false);
}

int rwi_interrupts_received(const rwi_interrupts *self)
{
    for (int kind = 0; kind < KINDS && atomic_load(&self->listening); kind++) {
        if (self->kept == numbers[kind] || atomic_load(&deliveries[kind]) != self->before[kind])
            return numbers[kind];
    }
    return self->kept;
}

void rwi_interrupts_share(const rwi_interrupts *self)
{
    if (atomic_load(&self->listening) && is_ours(SIGINT))
        note_first(ANOTHER_RANK);
}
