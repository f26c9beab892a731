/* MPI_Init and MPI_Finalize block with no deadline, and one thread must call both. So a thread of their own
 * does, and the program's thread waits for it only so long. MPI cannot restart, so it stays up until exit. */
#include "lifetime.h"

#include "library.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    TICK_MS = 1,
    /* Once every rank has come, MPI_Finalize has only connections to close. */
    LONGEST_FINALIZE_MS = 60000,
};

typedef enum stage {
    UNSTARTED,
    STARTING,
    FAILED,
    UP,
    ALL_ARE_EXITING,
    FINALIZED
} stage;

static _Atomic stage reached;
static sem_t told_to_finalize;
static pid_t starter;
static int own_rank, unsettled_channels, exit_status;
static int64_t exit_timeout_ms;
static bool has_left_start, has_parted, is_stuck_at_exit;

static void tick(void)
{
    nanosleep(&(struct timespec){.tv_nsec = TICK_MS * 1000000L}, NULL);
}

/* Counting ticks leaves out the time that the job spends suspended. */
static bool leaves_stage(stage current, int64_t timeout_ms)
{
    for (int64_t waited_ms = 0; reached == current && waited_ms < timeout_ms; waited_ms += TICK_MS)
        tick();
    return reached != current;
}

static void *keep_mpi(void *unused)
{
    int provided, done = 0;
    if (MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided) != MPI_SUCCESS) {
        reached = FAILED;
        return unused;
    }
    MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
    reached = UP;
    while (sem_wait(&told_to_finalize) != 0)
        continue;

    /* This tells a rank that is still at work from an MPI that hangs. */
    MPI_Request barrier;
    MPI_Ibarrier(MPI_COMM_WORLD, &barrier);
    while (MPI_Test(&barrier, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done)
        tick();
    reached = ALL_ARE_EXITING;
    MPI_Finalize();
    reached = FINALIZED;
    return unused;
}

static bool finishes(stage current, int64_t timeout_ms, const char *what, const char *advice)
{
    if (leaves_stage(current, timeout_ms))
        return true;
    fprintf(stderr, "rankwise: watchdog: rank %d waited %g s for %s, and exits without finalising MPI%s\n",
            own_rank, (double)timeout_ms / 1000, what, advice);
    return false;
}

static void finalize_at_exit(int status, void *unused)
{
    (void)unused;
    if (getpid() != starter)
        return;
    exit_status = status;
    is_stuck_at_exit = reached == STARTING;
    if (is_stuck_at_exit && has_left_start)
        fputs("rankwise: watchdog: a rank has not joined MPI, so this one exits from inside MPI_Init\n",
              stderr);
    /* Hydra would report success for a job whose other ranks it has killed. */
    if (has_parted && status == EXIT_SUCCESS) {
        exit_status = EXIT_FAILURE;
        is_stuck_at_exit = true;
    }
    int finalized = 0;
    if (reached != UP || unsettled_channels > 0 || exit_timeout_ms == 0 ||
        MPI_Finalized(&finalized) != MPI_SUCCESS || finalized)
        return;
    fflush(NULL); /* The launcher may kill this rank while it waits. */
    sem_post(&told_to_finalize);
    int64_t finalize_ms = exit_timeout_ms < LONGEST_FINALIZE_MS ? exit_timeout_ms : LONGEST_FINALIZE_MS;
    bool all_came = finishes(UP, exit_timeout_ms, "the other ranks to exit",
                             "; if they are still at work, raise --timeout or RANKWISE_TIMEOUT");
    if (!all_came && status == EXIT_SUCCESS)
        exit_status = EXIT_FAILURE;
    is_stuck_at_exit = !all_came || !finishes(ALL_ARE_EXITING, finalize_ms, "MPI_Finalize", "");
}

/* This runs after the program's exit handlers and before MPI's libraries are torn down, which would crash or
 * hang with a thread still inside them. */
__attribute__((destructor)) static void skip_teardown_if_stuck(void)
{
    if (!is_stuck_at_exit)
        return;
    fflush(NULL);
    /* The launcher kills the rest once one rank has gone, and their deadlines pass at about this time. */
    sleep(1);
    _exit(exit_status);
}

/* Signals stay with the program's own threads. */
static bool start_thread(void)
{
    starter = getpid();
    if (sem_init(&told_to_finalize, 0, 0) != 0 || on_exit(finalize_at_exit, NULL) != 0)
        return false;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, keep_mpi, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

rw_status rwi_mpi_start(int64_t timeout_ms, const char **error)
{
    int initialized = 0, finalized = 0;
    if (reached == UNSTARTED || reached == UP) {
        MPI_Initialized(&initialized);
        MPI_Finalized(&finalized);
    }
    if (finalized) {
        *error = "this process has finalised MPI, which cannot start again";
        return RW_ERR_STATE;
    }
    if (initialized)
        return RW_OK;
    if (reached == UNSTARTED) {
        reached = STARTING;
        if (!start_thread())
            reached = FAILED;
    }
    if (!leaves_stage(STARTING, timeout_ms)) {
        has_left_start = true;
        *error = "a rank has not joined MPI by the deadline; look for its error, or raise RANKWISE_TIMEOUT";
        return RW_ERR_TIMEOUT;
    }
    *error = "MPI_Init_thread failed";
    return reached == UP ? RW_OK : RW_ERR_COMM;
}

void rwi_mpi_note_parting(void)
{
    has_parted = true;
}

void rwi_mpi_unsettle(void)
{
    unsettled_channels++;
}

void rwi_mpi_settle(int64_t timeout_ms)
{
    unsettled_channels--;
    exit_timeout_ms = timeout_ms;
}
