#include <rankwise/signals.h>

#include "base/memory.h"
#include "run/interrupts.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

static const struct {
    const char *name;
    int number;
} known[] = {{"SIGHUP", SIGHUP},   {"SIGINT", SIGINT},   {"SIGQUIT", SIGQUIT}, {"SIGUSR1", SIGUSR1},
             {"SIGUSR2", SIGUSR2}, {"SIGALRM", SIGALRM}, {"SIGTERM", SIGTERM}, {"SIGCONT", SIGCONT},
             {"SIGTSTP", SIGTSTP}, {"SIGURG", SIGURG},   {"SIGXCPU", SIGXCPU}, {"SIGPWR", SIGPWR}};

/* A signal's disposition belongs to the process, so handles share it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    atomic_uint deliveries;
    atomic_int owner; /* The process that installed the handler. */
    int handles;
    struct sigaction previous;
} caught[NSIG];

struct rw_signals {
    bool catches[NSIG];
    unsigned deliveries_before[NSIG];
};

static const char *known_name(int number)
{
    for (size_t i = 0; i < RWI_COUNT(known); i++) {
        if (known[i].number == number)
            return known[i].name;
    }
    return NULL;
}

static bool can_stop_a_run(long number)
{
    return (number >= SIGRTMIN && number <= SIGRTMAX) ||
           (number > 0 && number < NSIG && known_name((int)number));
}

const char *rw_signal_name(int number)
{
    return known_name(number) ? known_name(number) : "a signal";
}

rw_status rw_signal_parse(const char *name, int *number)
{
    RWI_REQUIRE(name);
    RWI_REQUIRE(number);
    char *end;
    long parsed = strtol(name, &end, 10);
    if (*end)
        parsed = 0;
    for (size_t i = 0; i < RWI_COUNT(known); i++) {
        if (strcasecmp(name, known[i].name) == 0 || strcasecmp(name, known[i].name + 3) == 0)
            parsed = known[i].number;
    }
    if (!can_stop_a_run(parsed))
        return rwi_fail(RW_ERR_INVALID,
                        "\"%s\" is not a signal that can ask for a stop; try SIGTERM or SIGUSR1", name);
    *number = (int)parsed;
    return RW_OK;
}

/* A forked child, such as a pool's worker, outlasts a signal to the whole job, but its parent can end it. */
static void note_delivery(int number, siginfo_t *from, void *context)
{
    (void)context;
    atomic_fetch_add(&caught[number].deliveries, 1);
    if (atomic_load(&caught[number].owner) != getpid() && from->si_code <= 0 && from->si_pid == getppid()) {
        sigaction(number, &caught[number].previous, NULL);
        raise(number);
    }
}

static rw_status start_catching(rw_signals *signals, int number)
{
    if (!can_stop_a_run(number))
        return rwi_fail(RW_ERR_INVALID, "signal %d cannot ask for a stop; try SIGTERM or SIGUSR1", number);
    if (signals->catches[number])
        return RW_OK;
    signals->deliveries_before[number] = atomic_load(&caught[number].deliveries);
    /* Installed every time, in case another library has taken the signal since the first. */
    struct sigaction action = {.sa_sigaction = note_delivery, .sa_flags = SA_RESTART | SA_SIGINFO};
    atomic_store(&caught[number].owner, getpid());
    if (sigaction(number, &action, caught[number].handles ? NULL : &caught[number].previous) != 0)
        return rwi_fail_errno(RW_ERR_SYSTEM, "cannot catch signal %d", number);
    caught[number].handles++;
    signals->catches[number] = true;
    return RW_OK;
}

rw_status rw_signals_create(const int *numbers, size_t count, rw_signals **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(numbers);
    rw_signals *signals = rwi_calloc(1, sizeof *signals);
    if (!signals)
        return RW_ERR_NOMEM;
    rw_status status = RW_OK;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < count && status == RW_OK; i++)
        status = start_catching(signals, numbers[i]);
    pthread_mutex_unlock(&lock);
    if (status == RW_OK)
        *out = signals;
    else
        rw_signals_destroy(signals);
    return status;
}

/* A handler that the program has installed since ours must stay. */
static bool is_still_ours(int number)
{
    struct sigaction present;
    return sigaction(number, NULL, &present) == 0 && present.sa_sigaction == note_delivery;
}

void rw_signals_destroy(rw_signals *signals)
{
    if (!signals)
        return;
    pthread_mutex_lock(&lock);
    for (int number = 1; number < NSIG; number++) {
        if (signals->catches[number] && --caught[number].handles == 0 && is_still_ours(number))
            sigaction(number, &caught[number].previous, NULL);
    }
    pthread_mutex_unlock(&lock);
    free(signals);
}

bool rwi_signal_is_caught(int number)
{
    pthread_mutex_lock(&lock);
    bool is_caught = caught[number].handles > 0;
    pthread_mutex_unlock(&lock);
    return is_caught;
}

int rw_signals_received(const rw_signals *signals)
{
    for (int number = 1; signals && number < NSIG; number++) {
        if (signals->catches[number] &&
            atomic_load(&caught[number].deliveries) != signals->deliveries_before[number])
            return number;
    }
    return 0;
}

rw_status rw_signals_any(const rw_signals *signals, rw_comm *comm, bool *any)
{
    RWI_REQUIRE(any);
    uint8_t flags = rw_signals_received(signals) != 0;
    RWI_TRY(rw_comm_any(comm, "checking for signals", &flags));
    *any = flags != 0;
    return RW_OK;
}

rw_status rw_signals_gather(const rw_signals *signals, rw_comm *comm, int *by_rank)
{
    int received = rw_signals_received(signals);
    return rw_comm_allgather(comm, "gathering signals", &received, sizeof received, by_rank);
}
