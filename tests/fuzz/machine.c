/* What launchers, drivers and the kernel tell a process. */
#include "fuzz.h"

#include "base/cpu_count.h"
#include "hw/affinity.h"
#include "run/slurm.h"

#include <math.h>
#include <stdio.h>

#define NODES "machine/sys/devices/virtual/kfd/kfd/topology/nodes/"

/* Lines of NAME=value. */
FUZZ_TARGET(launcher)
{
    size_t count;
    rw_launch *launch;
    if (!fuzz_accepts(rw_launch_discover((const char *const *)fuzz_lines(input, &count), &launch)))
        return false;
    fuzz_expect(launch->rank >= 0 && launch->rank < launch->world_size);
    fuzz_expect(launch->local_world_size == RW_UNKNOWN || launch->local_rank < launch->local_world_size);
    rw_variable *variables;
    char *text;
    fuzz_expect(rw_launch_variables(launch, &variables, &count) == RW_OK);
    fuzz_expect(rw_env_format(variables, count, RW_ENV_EXPORT, &text) == RW_OK);
    rw_free(text);
    rw_free(variables);
    rw_launch_destroy(launch);
    return true;
}

FUZZ_TARGET(hostlist)
{
    char **hosts;
    size_t count;
    if (!fuzz_accepts(rw_hostlist_expand(input.data, &hosts, &count)))
        return false;
    fuzz_expect(count <= RW_HOSTLIST_MAX_HOSTS);
    for (size_t i = 0; i < count; i++)
        fuzz_expect(*hosts[i] && !strchr(hosts[i], ','));
    rw_free(hosts);
    return true;
}

static void read_as_slurm_masks(const char *text)
{
    setenv("SLURM_CPU_BIND_TYPE", "mask_cpu:", 1);
    setenv("SLURM_CPU_BIND_LIST", text, 1);
    hwloc_bitmap_t mask = hwloc_bitmap_alloc(), step = hwloc_bitmap_alloc();
    rwi_launcher_has_bound(&(rw_launch){"slurm", "slurm", .world_size = 2}, mask, step);
    hwloc_bitmap_free(mask);
    hwloc_bitmap_free(step);
    unsetenv("SLURM_CPU_BIND_LIST");
}

/* One value, read as each kind of variable. */
FUZZ_TARGET(variable)
{
    const char *name = "RANKWISE_TIMEOUT";
    setenv(name, input.data, 1);
    bool flag;
    int64_t number;
    rw_comm *comm;
    int readers = fuzz_accepts(rw_env_flag(name, false, &flag));
    readers += fuzz_accepts(rw_env_int(&name, 1, 0, &number));
    readers += fuzz_accepts(rw_comm_create_single(&comm));
    rw_comm_destroy(comm);
    unsetenv(name);
    for (rw_env_style style = RW_ENV_PLAIN; style <= RW_ENV_EXPORT; style++) {
        char *line = NULL;
        readers += fuzz_accepts(rw_env_format_line((rw_variable){name, input.data}, style, &line));
        rw_free(line);
    }
    read_as_slurm_masks(input.data);
    return readers > 0;
}

/* /proc/self/cgroup, and the root's cpu.max. */
FUZZ_TARGET(cgroup)
{
    fuzz_text membership = fuzz_part(&input);
    fuzz_write("cgroup/cpu.max", input);
    if (strstr(membership.data, ".."))
        return false;
    double quota = rwi_cpu_quota_under(fuzz_write("membership", membership), fuzz_path("cgroup"));
    fuzz_expect(quota >= 0 && isfinite(quota));
    return quota > 0;
}

static int count_visible(const char *nvml_library)
{
    rw_gpus_options options = RW_GPUS_OPTIONS_INIT;
    options.nvml_library = nvml_library;
    options.root = fuzz_path("machine");
    options.quiet = true;
    rw_gpus *gpus;
    fuzz_expect(rw_gpus_create(&options, &gpus) == RW_OK);
    int count = gpus->visible_count;
    for (int i = 0; i < count; i++)
        fuzz_expect(*gpus->visible[i]->vendor && (i == 0 || gpus->visible[i] != gpus->visible[i - 1]));
    rw_gpus_destroy(gpus);
    return count;
}

/* CUDA_VISIBLE_DEVICES, ROCR_VISIBLE_DEVICES, and the sysfs properties of two AMD GPUs. */
FUZZ_TARGET(devices)
{
    setenv("FAKE_NVML", "gpus=4;mig.3=2", 1);
    setenv("CUDA_VISIBLE_DEVICES", fuzz_part(&input).data, 1);
    setenv("ROCR_VISIBLE_DEVICES", fuzz_part(&input).data, 1);
    fuzz_write(NODES "0/gpu_id", (fuzz_text){"7", 1});
    fuzz_write(NODES "0/properties", fuzz_part(&input));
    fuzz_write(NODES "1/gpu_id", (fuzz_text){"7", 1});
    fuzz_write(NODES "1/properties", input);
    int count = count_visible(FAKE_NVML) + count_visible(fuzz_path("no-driver.so"));
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("ROCR_VISIBLE_DEVICES");
    return count > 0;
}

/* A list of CPUs, and an XML file. */
FUZZ_TARGET(topology)
{
    setenv("HWLOC_PLUGINS_PATH", "/nonexistent", 1);
    setenv("HWLOC_HIDE_ERRORS", "2", 1);
    rw_topology_options options = RW_TOPOLOGY_OPTIONS_INIT;
    options.cpu_list = fuzz_part(&input).data;
    options.xml_path = fuzz_write("topology.xml", input);
    rw_topology *topology;
    rw_plan *plan;
    if (!fuzz_accepts(rw_topology_create(&options, &topology)))
        return false;
    if (fuzz_accepts(rw_plan_create(topology, 3, RW_BIND_EXCLUSIVE, &plan)))
        fuzz_expect(plan->ranks[2]->cpu_count > 0);
    rw_plan_destroy(plan);
    rw_topology_destroy(topology);
    return true;
}

static const char *squeue_answer;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap puts this in place of running squeue. */
rw_status __wrap_rwi_command_run(const char *const *words, int timeout_ms, rwi_command_output *answer);
rw_status __wrap_rwi_command_run(const char *const *words, int timeout_ms, rwi_command_output *answer)
{
    (void)words, (void)timeout_ms;
    snprintf(answer->text, sizeof answer->text, "%s", squeue_answer ? squeue_answer : "");
    return RW_OK;
}
/* NOLINTEND(bugprone-reserved-identifier) */

FUZZ_TARGET(squeue)
{
    double seconds;
    squeue_answer = input.data;
    setenv("SLURM_JOB_ID", "1", 1);
    bool accepted = fuzz_accepts(rwi_slurm_time_left(&seconds));
    unsetenv("SLURM_JOB_ID");
    squeue_answer = NULL;
    fuzz_expect(!accepted || seconds >= 0);
    return accepted;
}
