#include "base/cpu_count.h"

#include "base/file.h"

#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The most CPUs that Linux can be built for. */
#define MAX_CPUS 8192

/* "max", -1 and a missing file all read as a quota that is not positive. */
static double group_quota(const char *mount, const char *group, bool version_2)
{
    char text[64], *period_text;
    rwi_sysfs_read(text, sizeof text, version_2 ? "%s%s/cpu.max" : "%s/cpu%s/cpu.cfs_quota_us", mount, group);
    long long quota = strtoll(text, &period_text, 10);
    if (!version_2)
        rwi_sysfs_read(period_text = text, sizeof text, "%s/cpu%s/cpu.cfs_period_us", mount, group);
    long long period = strtoll(period_text, NULL, 10);
    return quota > 0 && period > 0 ? (double)quota / (double)period : INFINITY;
}

static bool names_cpu(char *controllers)
{
    for (const char *name; (name = strsep(&controllers, ","));) {
        if (strcmp(name, "cpu") == 0)
            return true;
    }
    return false;
}

double rwi_cpu_quota_under(const char *membership_path, const char *mount)
{
    FILE *stream = fopen(membership_path, "re");
    if (!stream)
        return 0;
    double tightest = INFINITY;
    for (char line[PATH_MAX]; fgets(line, sizeof line, stream);) {
        char *group = line;
        line[strcspn(line, "\n")] = '\0';
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (!group)
            continue;
        bool version_2 = *controllers == '\0';
        if (!version_2 && !names_cpu(controllers))
            continue;
        /* Every ancestor's quota applies too, and in a container only the root may be visible. */
        for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
            *end = '\0';
            tightest = fmin(tightest, group_quota(mount, group, version_2));
        }
    }
    fclose(stream);
    return isinf(tightest) ? 0 : tightest;
}

static double process_quota;

static void read_process_quota(void)
{
    process_quota = rwi_cpu_quota_under("/proc/self/cgroup", "/sys/fs/cgroup");
}

double rw_cpu_quota(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_process_quota);
    return process_quota;
}

int rw_cpu_count(void)
{
    cpu_set_t mask[MAX_CPUS / CPU_SETSIZE];
    int count = sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask) : 1;
    double quota = ceil(rw_cpu_quota());
    return quota > 0 && quota < count ? (int)quota : count;
}
