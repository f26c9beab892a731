#ifndef RWI_BASE_CPU_COUNT_H
#define RWI_BASE_CPU_COUNT_H

/* rw_cpu_quota(), given the process's membership file and where the cgroup file systems are mounted. */
double rwi_cpu_quota_under(const char *membership_path, const char *mount);

#endif
