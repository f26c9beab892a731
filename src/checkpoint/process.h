/* Telling, from its record, whether a process is provably gone. */
#ifndef RWI_CHECKPOINT_PROCESS_H
#define RWI_CHECKPOINT_PROCESS_H

#include <rankwise/base.h>

typedef struct rwi_process {
    char host[256];
    /* The boot and the PID namespace in which `pid` has a meaning, or "" if unknown. A host name does not
     * say this: containers share names, and one host has many namespaces. */
    char pid_space[96];
    int64_t pid;
    int64_t started; /* In clock ticks since boot, which tells a reused id apart. 0 if unknown. */
} rwi_process;

rwi_process rwi_process_self(void);

/* False whenever it cannot be proved. */
bool rwi_process_is_gone(const rwi_process *process);

#endif
