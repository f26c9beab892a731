/* CPUs, NUMA nodes and GPUs. */
#include "base/file.h"
#include "base/memory.h"
#include "hw/affinity.h"
#include "hw/binding.h"
#include "hw/inventory.h"
#include "inspect/exam.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int local_ranks(const rwi_exam *exam)
{
    return exam->launch ? RWI_MAX(exam->launch->local_world_size, 1) : 1;
}

const rw_gpu *rwi_exam_own_gpu(const rwi_exam *exam)
{
    int count = exam->topology ? exam->topology->gpus->visible_count : 0;
    int local_rank = exam->launch ? exam->launch->local_rank : RW_UNKNOWN;
    if (count == 0 || (count > 1 && local_rank == RW_UNKNOWN))
        return NULL;
    return exam->topology->gpus->visible[RWI_MAX(local_rank, 0) % count];
}

static rw_status load_topology(rwi_exam *exam, const rw_gpus_options *gpus)
{
    rw_gpus_options gpu_options = RW_GPUS_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&gpu_options, sizeof gpu_options, gpus));
    gpu_options.quiet = true;
    hwloc_bitmap_t mask = rwi_set_create();
    if (!mask)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for a CPU mask");
    rwi_current_mask(mask);
    char *cpu_list = rwi_set_text(mask);
    hwloc_bitmap_free(mask);

    rw_topology_options options = RW_TOPOLOGY_OPTIONS_INIT;
    options.cpu_list = cpu_list;
    options.gpus = &gpu_options;
    rw_status status = cpu_list ? rw_topology_create(&options, &exam->topology) : RW_ERR_NOMEM;
    free(cpu_list);
    return status;
}

/* An empty mask is rejected as invalid only if the call is allowed at all, so asking changes nothing. */
static bool may_bind(void)
{
    cpu_set_t none;
    CPU_ZERO(&none);
    return sched_setaffinity(0, sizeof none, &none) == 0 || errno == EINVAL;
}

static void check_cpu_limits(rwi_exam *exam, double quota)
{
    const rw_topology *topology = exam->topology;
    if (quota > 0 && quota < topology->allowed_cpu_count)
        rwi_exam_warn(
            exam,
            "start ranks through rankwise exec, or set OMP_NUM_THREADS to each rank's share of the quota",
            "the cgroup's quota is %g CPUs, but thread pools will size themselves for %d and be throttled",
            quota, topology->allowed_cpu_count);
    if (local_ranks(exam) > topology->core_count)
        rwi_exam_warn(exam, "start fewer ranks on each node", "%d ranks run on a node with %d cores",
                      local_ranks(exam), topology->core_count);
    const char *threads = getenv("OMP_NUM_THREADS");
    if (threads && strtol(threads, NULL, 10) > topology->allowed_cpu_count)
        rwi_exam_warn(exam, "lower it, or unset it and start ranks through rankwise exec",
                      "OMP_NUM_THREADS is %.20s, but this process has %d CPUs", threads,
                      topology->allowed_cpu_count);
}

static void check_cpus(rwi_exam *exam)
{
    const rw_topology *topology = exam->topology;
    double quota = rw_cpu_quota();
    bool can_bind = may_bind();
    rwi_exam_line(exam, "model", "%s", topology->cpu_model ? topology->cpu_model : "unknown");
    rwi_exam_line(exam, "machine", "sockets: %d, cores: %d, CPUs: %d", topology->socket_count,
                  topology->core_count, topology->cpu_count);
    rwi_exam_line(exam, "this process", "CPUs %s, on %d of the cores", topology->allowed_cpu_list,
                  topology->allowed_core_count);
    if (quota > 0)
        rwi_exam_line(exam, "quota", "%g CPUs", quota);
    else
        rwi_exam_line(exam, "quota", "none");
    const char *kernel = NULL;
    if (rw_kernel_current(&kernel) == RW_OK)
        rwi_exam_line(exam, "kernels", "%s", kernel);
    else
        rwi_exam_failure(exam, "unset RANKWISE_KERNEL");
    /* clang-format off */
    rwi_exam_facts(exam, json_pack("{so si si si ss si so so sb}",
        "model", rwi_json_text(topology->cpu_model),
        "sockets", topology->socket_count,
        "cores", topology->core_count,
        "cpus", topology->cpu_count,
        "allowed_cpus", topology->allowed_cpu_list,
        "allowed_cores", topology->allowed_core_count,
        "quota", quota > 0 ? json_real(quota) : json_null(),
        "kernel", rwi_json_text(kernel),
        "can_bind", can_bind));
    /* clang-format on */

    check_cpu_limits(exam, quota);
    rw_bind_strategy strategy = RW_BIND_DEFAULT;
    if (rwi_resolve_strategy(&strategy) != RW_OK)
        rwi_exam_failure(exam, "unset RANKWISE_BIND");
    if (!can_bind && strategy != RW_BIND_NONE)
        rwi_exam_warn(exam, "allow sched_setaffinity in this container, or set RANKWISE_BIND=none",
                      "the system forbids binding to CPUs");
}

static void check_numa(rwi_exam *exam)
{
    const rw_topology *topology = exam->topology;
    rwi_exam_section(exam, "numa", "NUMA");
    json_t *nodes = json_array();
    for (const rw_numa_node *node = topology->numa_nodes;
         node < topology->numa_nodes + topology->numa_node_count; node++) {
        char label[32];
        snprintf(label, sizeof label, "node %d", node->number);
        rwi_exam_line(exam, label, "%.1f GiB%s, near CPUs %s", (double)node->memory_bytes / RWI_GIB,
                      node->is_gpu_memory ? " of GPU memory" : "", node->cpu_list);
        rwi_exam_append(exam, nodes,
                        json_pack("{si sI ss sb}", "node", node->number, "memory_bytes",
                                  (json_int_t)node->memory_bytes, "cpus", node->cpu_list, "is_gpu_memory",
                                  node->is_gpu_memory));
    }
    rwi_exam_facts(exam, nodes);
    if (topology->numa_node_count < 2)
        return;

    int policy;
    if (syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) != 0)
        rwi_exam_warn(exam, "allow set_mempolicy in this container (Docker: --cap-add SYS_NICE)",
                      "the system forbids memory policies: %s", strerror(errno));
    char balancing[8];
    if (topology->gpus->visible_count > 0 &&
        rwi_sysfs_read(balancing, sizeof balancing, "/proc/sys/kernel/numa_balancing") &&
        strcmp(balancing, "0") != 0)
        rwi_exam_warn(exam, "sysctl kernel.numa_balancing=0",
                      "automatic NUMA balancing is on, and may stall a rank while it moves pages");
}

static json_t *json_answer(rw_answer answer)
{
    return answer == RW_ANSWER_UNKNOWN ? json_null() : json_boolean(answer == RW_ANSWER_YES);
}

static json_t *report_verdict(rwi_exam *exam, const char *label, rw_verdict verdict)
{
    const char *word = verdict.answer == RW_ANSWER_UNKNOWN ? "unknown"
                       : verdict.answer == RW_ANSWER_YES   ? "yes"
                                                           : "no";
    rwi_exam_line(exam, label, "%s: %s", word, verdict.reason);
    return json_pack("{so so}", "usable", json_answer(verdict.answer), "reason",
                     rwi_json_text(verdict.reason));
}

static json_t *report_gpu(rwi_exam *exam, int ordinal, const rw_gpu *gpu)
{
    char label[32], links[32] = "", capability[32] = "";
    snprintf(label, sizeof label, "GPU %d", ordinal);
    if (gpu->links > 0)
        snprintf(links, sizeof links, ", %d %s links", gpu->links,
                 strcmp(gpu->vendor, RWI_AMD) == 0 ? "XGMI" : "NVLink");
    if (gpu->compute_major != RW_UNKNOWN)
        snprintf(capability, sizeof capability, "%d.%d", gpu->compute_major, gpu->compute_minor);
    rwi_exam_line(exam, label, "%s, %s, %.1f GiB%s%s%s%s%s", gpu->name, gpu->pci_address,
                  (double)gpu->memory_bytes / RWI_GIB, gpu->architecture[0] ? ", " : "", gpu->architecture,
                  gpu->fp8 == RW_ANSWER_YES ? ", FP8" : "", links,
                  gpu->is_mig_instance ? ", a MIG instance" : "");
    /* clang-format off */
    return json_pack("{si ss so so so so so so so so sb}",
        "ordinal", ordinal,
        "vendor", gpu->vendor,
        "name", rwi_json_text(gpu->name),
        "uuid", rwi_json_text(gpu->uuid),
        "pci_address", rwi_json_text(gpu->pci_address),
        "memory_bytes", gpu->memory_bytes ? json_integer((json_int_t)gpu->memory_bytes) : json_null(),
        "architecture", rwi_json_text(gpu->architecture),
        "compute_capability", rwi_json_text(capability),
        "fp8", json_answer(gpu->fp8),
        "links", rwi_json_known(gpu->links),
        "is_mig_instance", gpu->is_mig_instance);
    /* clang-format on */
}

/* The commonest fault of a container: the cards are on the bus, but it was given no driver. */
static void check_driverless_cards(rwi_exam *exam)
{
    const rwi_topology *topology = (const rwi_topology *)exam->topology;
    rw_gpus *on_bus;
    if (topology->gpus->installed_count > 0 || topology->gpus->warning_count > 0 ||
        rwi_read_recorded_gpus(topology->hwloc, true, &on_bus) != RW_OK)
        return;
    if (on_bus->installed_count > 0)
        rwi_exam_warn(exam, "load the driver, or give the container the GPUs (docker --gpus all)",
                      "the PCI bus has %d GPUs, such as %s, but no driver answers for them",
                      on_bus->installed_count, on_bus->installed[0]->pci_address);
    rw_gpus_destroy(on_bus);
}

static void check_gpu_use(rwi_exam *exam)
{
    const rwi_topology *topology = (const rwi_topology *)exam->topology;
    const rw_gpus *gpus = topology->gpus;
    if (gpus->visible_count > 1 && gpus->peer_to_peer.answer == RW_ANSWER_NO)
        rwi_exam_warn(exam,
                      "expect slower collectives; if they hang, set NCCL_P2P_DISABLE=1 and NCCL_IB_DISABLE=1",
                      "peer-to-peer copies are unusable: %s", gpus->peer_to_peer.reason);
    /* With one GPU visible, the scheduler may have given each rank a different one. */
    if (gpus->visible_count > 1 && local_ranks(exam) > gpus->visible_count)
        rwi_exam_warn(exam, "start one rank for each GPU",
                      "%d ranks run on this node, but it shows them %d GPUs", local_ranks(exam),
                      gpus->visible_count);
    const rw_gpu *own = rwi_exam_own_gpu(exam);
    for (int ordinal = 0; ordinal < gpus->visible_count; ordinal++) {
        if (gpus->visible[ordinal] == own &&
            !hwloc_bitmap_intersects(topology->allowed, rwi_topology_gpu_home(topology, ordinal)->cpuset))
            rwi_exam_warn(exam, "turn the launcher's binding off, and start ranks through rankwise exec",
                          "none of CPUs %s is local to this rank's GPU, %s", exam->topology->allowed_cpu_list,
                          own->pci_address);
    }
}

static void check_gpus(rwi_exam *exam)
{
    const rw_gpus *gpus = exam->topology->gpus;
    rwi_exam_section(exam, "gpus", "GPUs");
    if (gpus->installed_count == 0)
        rwi_exam_line(exam, "found", "none: %s", gpus->source);
    else
        rwi_exam_line(exam, "found", "%d visible of %d, from %s", gpus->visible_count, gpus->installed_count,
                      gpus->source);
    char cuda[32] = "";
    if (gpus->cuda_version != RW_UNKNOWN)
        snprintf(cuda, sizeof cuda, "%d.%d", gpus->cuda_version / 1000, gpus->cuda_version % 1000 / 10);
    if (gpus->driver_version)
        rwi_exam_line(exam, "driver", "%s%s%s", gpus->driver_version, *cuda ? ", for CUDA " : "", cuda);

    json_t *visible = json_array();
    for (int ordinal = 0; ordinal < gpus->visible_count; ordinal++)
        rwi_exam_append(exam, visible, report_gpu(exam, ordinal, gpus->visible[ordinal]));
    json_t *peer_to_peer = report_verdict(exam, "peer-to-peer", gpus->peer_to_peer);
    json_t *infiniband = report_verdict(exam, "InfiniBand", gpus->infiniband);
    /* clang-format off */
    rwi_exam_facts(exam, json_pack("{so so so si so so so}",
        "source", rwi_json_text(gpus->source),
        "driver_version", rwi_json_text(gpus->driver_version),
        "cuda_version", rwi_json_text(cuda),
        "installed_count", gpus->installed_count,
        "visible", visible,
        "peer_to_peer", peer_to_peer,
        "infiniband", infiniband));
    /* clang-format on */

    for (size_t i = 0; i < gpus->warning_count; i++)
        rwi_exam_warn(exam, gpus->warnings[i].remedy, "%s", gpus->warnings[i].message);
    check_driverless_cards(exam);
    check_gpu_use(exam);
}

void rwi_check_hardware(rwi_exam *exam, const rw_gpus_options *gpus)
{
    rwi_exam_section(exam, "cpus", "CPUs");
    rw_status status = load_topology(exam, gpus);
    exam->out_of_memory |= status == RW_ERR_NOMEM;
    if (status != RW_OK) {
        rwi_exam_failure(exam, "check that /sys and /proc are mounted, and that lstopo works");
        return;
    }
    check_cpus(exam);
    check_numa(exam);
    check_gpus(exam);
}
