#include "hw/affinity.h"

#include "base/log.h"
#include "base/memory.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel's numbers. Its header has the last only from 5.15. */
enum {
    POLICY_DEFAULT = 0,
    POLICY_PREFERRED = 1,
    POLICY_PREFERRED_MANY = 5
};

#define WORD_BITS (8 * sizeof(unsigned long))
#define MAX_PASSES 100

typedef struct mask {
    unsigned long words[RWI_MASK_WORDS];
} mask;

static pthread_once_t original_once = PTHREAD_ONCE_INIT;
static atomic_bool has_original;
static mask original_cpus;
static int original_policy = POLICY_DEFAULT;

static mask mask_from(const int *numbers, int count)
{
    mask result = {{0}};
    for (int i = 0; i < count && numbers[i] < RWI_MAX_CPUS; i++)
        result.words[(size_t)numbers[i] / WORD_BITS] |= 1UL << ((size_t)numbers[i] % WORD_BITS);
    return result;
}

static bool get_mask(pid_t thread, mask *out)
{
    *out = (mask){{0}};
    return sched_getaffinity(thread, sizeof *out, (cpu_set_t *)out) == 0;
}

bool rwi_mask_of(pid_t thread, hwloc_bitmap_t out)
{
    mask cpus;
    return get_mask(thread, &cpus) && hwloc_bitmap_from_ulongs(out, RWI_MASK_WORDS, cpus.words) == 0;
}

/* Visits every thread until a visit fails. Without /proc, only the calling one can be found. */
static bool each_thread(bool (*visit)(pid_t thread, void *context), void *context)
{
    DIR *tasks = opendir("/proc/self/task");
    if (!tasks)
        return visit(0, context);
    bool succeeded = true;
    for (struct dirent *entry; succeeded && (entry = readdir(tasks));) {
        if (entry->d_name[0] != '.')
            succeeded = visit((pid_t)strtol(entry->d_name, NULL, 10), context) || errno == ESRCH;
    }
    int error = errno;
    closedir(tasks);
    errno = error;
    return succeeded;
}

static bool add_thread_mask(pid_t thread, void *context)
{
    mask cpus, *all = context;
    if (!get_mask(thread, &cpus))
        return false;
    for (size_t i = 0; i < RWI_MASK_WORDS; i++)
        all->words[i] |= cpus.words[i];
    return true;
}

static mask process_mask(void)
{
    mask all = {{0}};
    if (!each_thread(add_thread_mask, &all))
        memset(&all, 0xff, sizeof all);
    return all;
}

void rwi_current_mask(hwloc_bitmap_t out)
{
    mask cpus = process_mask();
    hwloc_bitmap_from_ulongs(out, RWI_MASK_WORDS, cpus.words);
}

void rwi_original_mask(hwloc_bitmap_t out)
{
    /* In this order, a binding that lands between the two steps cannot pass for the original. */
    rwi_current_mask(out);
    if (has_original)
        hwloc_bitmap_from_ulongs(out, RWI_MASK_WORDS, original_cpus.words);
}

bool rwi_has_applied_binding(void)
{
    return has_original;
}

static void remember_original(void)
{
    original_cpus = process_mask();
    if (syscall(SYS_get_mempolicy, &original_policy, NULL, 0UL, NULL, 0UL) != 0)
        original_policy = POLICY_DEFAULT;
    has_original = true;
}

typedef struct rebinding {
    mask wanted;
    int moved;
    bool narrowed;
} rebinding;

static bool bind_thread(pid_t thread, void *context)
{
    rebinding *state = context;
    mask actual;
    if (get_mask(thread, &actual) && memcmp(&actual, &state->wanted, sizeof actual) == 0)
        return true;
    if (sched_setaffinity(thread, sizeof state->wanted, (cpu_set_t *)&state->wanted) != 0 ||
        !get_mask(thread, &actual))
        return false;
    state->moved++;
    state->narrowed |= memcmp(&actual, &state->wanted, sizeof actual) != 0;
    return true;
}

/* A thread that has not been moved yet may start another, so go round until a pass moves none. */
static rw_status bind_threads(const rw_binding *binding)
{
    rebinding state = {.wanted = mask_from(binding->cpus, binding->cpu_count)};
    for (int pass = 0; pass < MAX_PASSES; pass++) {
        state.moved = 0;
        if (!each_thread(bind_thread, &state))
            return rwi_fail(
                RW_ERR_SYSTEM,
                "the system refuses to bind to CPUs %s (%s); allow sched_setaffinity in this container, "
                "or set RANKWISE_BIND=none",
                binding->cpu_list, strerror(errno));
        if (state.narrowed)
            return rwi_fail(RW_ERR_SYSTEM,
                            "the kernel did not grant exactly CPUs %s, so the job's cpuset may have "
                            "changed; plan again, or set RANKWISE_BIND=none",
                            binding->cpu_list);
        if (state.moved == 0)
            return RW_OK;
    }
    return rwi_fail(RW_ERR_SYSTEM,
                    "something keeps moving this process's threads off CPUs %s; bind before starting "
                    "threads that bind themselves",
                    binding->cpu_list);
}

/* Sets the policy and reads it back. Returns 0 or an errno value. */
static int set_policy(int policy, const mask *nodes)
{
    int actual_policy;
    mask actual = {{0}};
    if (syscall(SYS_set_mempolicy, policy, nodes->words, (unsigned long)RWI_MAX_CPUS) != 0 ||
        syscall(SYS_get_mempolicy, &actual_policy, actual.words, (unsigned long)RWI_MAX_CPUS, NULL, 0UL) != 0)
        return errno;
    return actual_policy == policy && memcmp(&actual, nodes, sizeof actual) == 0 ? 0 : EINVAL;
}

/* Preferring, unlike binding, lets a full node spill over instead of killing the job. */
static void prefer_memory(const rw_binding *binding, bool matters)
{
    if (original_policy != POLICY_DEFAULT) {
        rwi_log(RW_LOG_DEBUG, "keeping the memory policy that this process was started with");
        return;
    }
    int count = binding->numa_node_count;
    mask nodes = mask_from(binding->numa_nodes, count), none = {{0}};
    int error = set_policy(count == 0   ? POLICY_DEFAULT
                           : count == 1 ? POLICY_PREFERRED
                                        : POLICY_PREFERRED_MANY,
                           &nodes);
    /* An older kernel cannot prefer several nodes, but its default takes from the running CPU's own. */
    if (error == EINVAL && count > 1)
        error = set_policy(POLICY_DEFAULT, &none);
    if (error && count > 0)
        rwi_log(matters ? RW_LOG_WARNING : RW_LOG_DEBUG,
                "the system refuses to prefer the memory of NUMA node %s (%s), so pages go to the node that "
                "first "
                "touches them; in a container, allow set_mempolicy (Docker: --cap-add SYS_NICE)",
                binding->numa_list, strerror(error));
}

rw_status rwi_apply_binding(const rw_binding *binding, bool memory_matters)
{
    pthread_once(&original_once, remember_original);
    RWI_TRY(bind_threads(binding));
    prefer_memory(binding, memory_matters);
    return RW_OK;
}
