#include "base/cpu_count.h"

#include <rankwise/base.h>

#include <limits.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The most CPUs that Linux can be built for. */
#define MAX_CPUS 8192

/* Reads up to two numbers. "max", -1 and a missing file all leave a value that is not positive. */
static void read_numbers(const char *hierarchy, const char *group, const char *file, double numbers[2])
{
    numbers[0] = numbers[1] = 0;
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s%s/%s", hierarchy, group, file) >= (int)sizeof path)
        return;
    FILE *stream = fopen(path, "re");
    if (!stream)
        return;
    char line[64];
    if (fgets(line, sizeof line, stream)) {
        char *rest;
        numbers[0] = (double)strtoll(line, &rest, 10);
        numbers[1] = (double)strtoll(rest, NULL, 10);
    }
    fclose(stream);
}

static double group_quota(const char *mount, const char *group, bool version_2)
{
    double quota[2], period[2];
    if (version_2) {
        read_numbers(mount, group, "cpu.max", quota);
        period[0] = quota[1];
    } else {
        char hierarchy[PATH_MAX];
        snprintf(hierarchy, sizeof hierarchy, "%s/cpu", mount);
        read_numbers(hierarchy, group, "cpu.cfs_quota_us", quota);
        read_numbers(hierarchy, group, "cpu.cfs_period_us", period);
    }
    return quota[0] > 0 && period[0] > 0 ? quota[0] / period[0] : INFINITY;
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
