/* A narrow mask is either the whole job's, to be shared out, or this rank's own. Few launchers say which, but
 * the launcher's own mask tells: a rank that it did not bind has inherited it. */
#include "base/file.h"
#include "base/memory.h"
#include "hw/affinity.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define MAX_ENVIRONMENT_BYTES ((size_t)16 << 20)
#define MAX_ANCESTORS 32

static pid_t parent_of(pid_t process)
{
    char status[1024];
    rwi_sysfs_read(status, sizeof status, "/proc/%d/status", (int)process);
    const char *line = strstr(status, "\nPPid:");
    return line ? (pid_t)strtol(line + strlen("\nPPid:"), NULL, 10) : 0;
}

/* Is this ancestor only a wrapper, such as a shell, that was started as the same rank? */
static bool is_same_rank(pid_t process, const rw_launch *launch)
{
    char path[64], *block;
    size_t bytes, count = 0;
    snprintf(path, sizeof path, "/proc/%d/environ", (int)process);
    if (rwi_read_file(path, MAX_ENVIRONMENT_BYTES, &block, &bytes) != RW_OK)
        return false;
    const char **environment = rwi_calloc(bytes / 2 + 2, sizeof *environment);
    for (const char *entry = block; environment && entry < block + bytes; entry += strlen(entry) + 1) {
        if (*entry)
            environment[count++] = entry;
    }
    rw_launch *theirs = NULL;
    bool same = environment && rw_launch_discover(environment, &theirs) == RW_OK &&
                theirs->rank == launch->rank && theirs->world_size == launch->world_size &&
                strcmp(theirs->started_by, launch->started_by) == 0;
    rw_launch_destroy(theirs);
    free(environment);
    free(block);
    return same;
}

/* srun confines tasks to the step's CPUs even when it gives them all the same ones. */
static bool slurm_gave_one_mask(const rw_launch *launch)
{
    const char *masks = getenv("SLURM_CPU_BIND_LIST"), *type = getenv("SLURM_CPU_BIND_TYPE");
    if (strcmp(launch->started_by, "slurm") != 0)
        return false;
    if (!masks || !*masks)
        return type && strcmp(type, "none") == 0;
    size_t length = strcspn(masks, ",");
    for (const char *at = masks + length; *at; at += length + 1) {
        if (strcspn(at + 1, ",") != length || strncmp(at + 1, masks, length) != 0)
            return false;
    }
    return true;
}

/* Adds the CPUs of a mask like "0x0F00", and returns its end. */
static const char *add_hex_mask(const char *text, hwloc_bitmap_t cpus)
{
    text += strncasecmp(text, "0x", 2) == 0 ? 2 : 0;
    size_t digits = strspn(text, "0123456789abcdefABCDEF");
    for (size_t bit = 0; bit < RWI_MIN(4 * digits, RWI_MAX_CPUS); bit++) {
        char digit[] = {text[digits - 1 - bit / 4], '\0'};
        if (strtol(digit, NULL, 16) >> bit % 4 & 1)
            hwloc_bitmap_set(cpus, (unsigned)bit);
    }
    return text + digits;
}

/* The CPUs of all the step's tasks here. Without cgroups, slurmstepd's own mask has other jobs' CPUs too. */
static bool read_slurm_masks(const rw_launch *launch, hwloc_bitmap_t cpus)
{
    const char *at = getenv("SLURM_CPU_BIND_LIST"), *type = getenv("SLURM_CPU_BIND_TYPE");
    if (strcmp(launch->started_by, "slurm") != 0 || !at || !type || strcmp(type, "mask_cpu:") != 0)
        return false;
    hwloc_bitmap_zero(cpus);
    while (*(at = add_hex_mask(at, cpus)) == ',')
        at++;
    return !*at;
}

bool rwi_launcher_has_bound(const rw_launch *launch, hwloc_const_bitmap_t mask, hwloc_bitmap_t launcher_mask)
{
    if (strcmp(launch->launcher, "none") == 0)
        return false;
    /* Once `rankwise exec` has shared out a mask that Slurm gave to all, this rank has its own. */
    if (slurm_gave_one_mask(launch) && !getenv("RANKWISE_BOUND"))
        return false;
    if (read_slurm_masks(launch, launcher_mask) && hwloc_bitmap_isincluded(mask, launcher_mask))
        return !hwloc_bitmap_isequal(mask, launcher_mask);

    pid_t ancestor = getppid();
    for (int i = 0; i < MAX_ANCESTORS && ancestor > 0 && is_same_rank(ancestor, launch); i++)
        ancestor = parent_of(ancestor);
    if (ancestor > 0 && rwi_mask_of(ancestor, launcher_mask))
        return !hwloc_bitmap_isincluded(launcher_mask, mask);
    /* A container with process ids of its own hides the launcher, so only its word is left. */
    hwloc_bitmap_copy(launcher_mask, mask);
    return getenv("RANKWISE_BOUND") ||
           (strcmp(launch->started_by, "openmpi") == 0 && getenv("OMPI_MCA_orte_bound_at_launch"));
}
