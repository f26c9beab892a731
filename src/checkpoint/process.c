#include "checkpoint/process.h"

#include "base/file.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PROC_FILE_BYTES 4096

/* Fields of /proc/PID/stat, numbered as in proc(5). */
enum {
    FIELD_STATE = 3,
    FIELD_THREADS = 20,
    FIELD_STARTED = 22
};

typedef struct process_state {
    int64_t pid, started;
    bool exited;
} process_state;

static bool read_state(const char *id, process_state *out)
{
    char text[PROC_FILE_BYTES];
    if (!rwi_sysfs_read(text, sizeof text, "/proc/%s/stat", id))
        return false;
    *out = (process_state){.pid = strtoll(text, NULL, 10)};
    bool zombie = false;
    const char *cursor = strrchr(text, ')');
    for (int field = FIELD_STATE; cursor && field <= FIELD_STARTED; field++) {
        cursor = strchr(cursor + 1, ' ');
        if (cursor && field == FIELD_STATE)
            zombie = cursor[1] == 'Z' || cursor[1] == 'X';
        else if (cursor && field == FIELD_THREADS)
            out->exited = zombie && strtoll(cursor, NULL, 10) <= 1;
        else if (cursor && field == FIELD_STARTED)
            out->started = strtoll(cursor, NULL, 10);
    }
    return cursor != NULL;
}

rwi_process rwi_process_self(void)
{
    rwi_process self = {.pid = getpid()};
    if (gethostname(self.host, sizeof self.host - 1) != 0)
        self.host[0] = '\0';
    for (char *c = self.host; *c; c++) {
        if (*c < ' ' || *c > '~')
            *c = '?';
    }

    /* A /proc that was mounted for another namespace knows this process by another id. */
    process_state state;
    if (read_state("self", &state) && state.pid == self.pid)
        self.started = state.started;

    char boot[64];
    struct stat space;
    if (stat("/proc/self/ns/pid", &space) == 0 &&
        rwi_sysfs_read(boot, sizeof boot, "/proc/sys/kernel/random/boot_id"))
        snprintf(self.pid_space, sizeof self.pid_space, "%.36s/%" PRIu64, boot, (uint64_t)space.st_ino);
    return self;
}

bool rwi_process_is_gone(const rwi_process *process)
{
    rwi_process self = rwi_process_self();
    if (!self.pid_space[0] || strcmp(self.pid_space, process->pid_space) != 0 ||
        strcmp(self.host, process->host) != 0 || process->pid <= 0 || process->pid > INT32_MAX)
        return false;
    if (kill((pid_t)process->pid, 0) != 0 && errno == ESRCH)
        return true;

    char id[24];
    snprintf(id, sizeof id, "%" PRId64, process->pid);
    process_state state;
    return self.started && process->started && read_state(id, &state) &&
           (state.exited || state.started != process->started);
}
