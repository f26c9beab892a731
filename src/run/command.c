#include "run/slurm.h"

#include "base/clock.h"
#include "base/error.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define POLL_NS 2000000

/* posix_spawn does not copy the address space, which for a trainer is huge and may be pinned. */
static int spawn(const char *const *words, int output_fd, int error_fd, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    int failure = posix_spawn_file_actions_init(&actions);
    if (failure)
        return failure;
    failure = posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    if (!failure)
        failure = posix_spawn_file_actions_adddup2(&actions, error_fd, STDERR_FILENO);
    if (!failure)
        failure = posix_spawnp(child, words[0], &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

static void read_start(int fd, rwi_command_output *output)
{
    ssize_t count = pread(fd, output->text, sizeof output->text - 1, 0);
    while (count > 0 && output->text[count - 1] == '\n')
        count--;
    output->text[count > 0 ? count : 0] = '\0';
}

static rw_status await(const char *name, pid_t child, int timeout_ms, int error_fd)
{
    int64_t deadline_ns = rwi_monotonic_ns() + (int64_t)timeout_ms * 1000000;
    int outcome = 0;
    pid_t reaped;
    while ((reaped = waitpid(child, &outcome, WNOHANG)) == 0) {
        if (rwi_monotonic_ns() > deadline_ns) {
            kill(child, SIGKILL);
            waitpid(child, NULL, 0);
            return rwi_fail(RW_ERR_TIMEOUT, "%s gave no answer in %g s", name, timeout_ms / 1000.0);
        }
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
    }
    rwi_command_output complaint;
    read_start(error_fd, &complaint);
    /* Where the program ignores SIGCHLD there is no exit code to be had. */
    bool failed = reaped < 0 ? *complaint.text != '\0' : outcome != 0;
    return failed ? rwi_fail(RW_ERR_SYSTEM, "%s failed: %s", name,
                             *complaint.text ? complaint.text : "it gave no reason")
                  : RW_OK;
}

rw_status rwi_command_run(const char *const *words, int timeout_ms, rwi_command_output *output)
{
    int output_fd = memfd_create("output", MFD_CLOEXEC), error_fd = memfd_create("errors", MFD_CLOEXEC);
    pid_t child = 0;
    if (output_fd >= 0 && error_fd >= 0)
        errno = spawn(words, output_fd, error_fd, &child);
    rw_status status = output_fd < 0 || error_fd < 0 || errno
                           ? rwi_fail_errno(RW_ERR_SYSTEM, "cannot run %s", words[0])
                           : await(words[0], child, timeout_ms, error_fd);
    read_start(output_fd, output);
    if (output_fd >= 0)
        close(output_fd);
    if (error_fd >= 0)
        close(error_fd);
    return status;
}
