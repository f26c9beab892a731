/* The description of one rank's place, and the strategies' names. */
#include "hw/binding.h"

#include "base/log.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

rw_status rw_bind_strategy_parse(const char *name, rw_bind_strategy *out)
{
    static const char *const names[] = {[RW_BIND_EXCLUSIVE] = "exclusive",
                                        [RW_BIND_NODE] = "node",
                                        [RW_BIND_SOCKET] = "socket",
                                        [RW_BIND_NONE] = "none"};
    RWI_REQUIRE(name);
    RWI_REQUIRE(out);
    for (int strategy = RW_BIND_EXCLUSIVE; strategy <= RW_BIND_NONE; strategy++) {
        if (strcmp(name, names[strategy]) == 0) {
            *out = (rw_bind_strategy)strategy;
            return RW_OK;
        }
    }
    return rwi_fail(RW_ERR_INVALID,
                    "\"%s\" is not a binding strategy; choose exclusive, node, socket or none", name);
}

rw_status rwi_resolve_strategy(rw_bind_strategy *strategy)
{
    if ((unsigned)*strategy > RW_BIND_NONE)
        return rwi_fail(RW_ERR_INVALID, "%d is not an rw_bind_strategy", (int)*strategy);
    if (*strategy != RW_BIND_DEFAULT)
        return RW_OK;
    const char *name = getenv("RANKWISE_BIND");
    if (rw_bind_strategy_parse(name && *name ? name : "exclusive", strategy) != RW_OK)
        return rwi_fail(RW_ERR_INVALID, "RANKWISE_BIND: %s", rw_last_error());
    return RW_OK;
}

/* Allocates a binding like `shape`, with room for its lists, and copies its texts. */
static rw_binding *allocate(const rw_binding *shape)
{
    size_t numbers = (size_t)shape->cpu_count + (size_t)shape->numa_node_count;
    size_t cpu_bytes = strlen(shape->cpu_list) + 1, numa_bytes = strlen(shape->numa_list) + 1;
    rw_binding *binding = rwi_calloc(1, sizeof *binding + numbers * sizeof(int) + cpu_bytes + numa_bytes);
    if (!binding)
        return NULL;
    *binding = *shape;
    binding->cpus = (int *)(binding + 1);
    binding->numa_nodes = binding->cpus + shape->cpu_count;
    char *text = (char *)(binding + 1) + numbers * sizeof(int);
    binding->cpu_list = memcpy(text, shape->cpu_list, cpu_bytes);
    binding->numa_list = memcpy(text + cpu_bytes, shape->numa_list, numa_bytes);
    return binding;
}

rw_binding *rwi_binding_copy(const rw_binding *binding)
{
    rw_binding *copy = allocate(binding);
    if (copy)
        memcpy(copy + 1, binding->cpus,
               (size_t)(binding->cpu_count + binding->numa_node_count) * sizeof(int));
    return copy;
}

static int *list_members(hwloc_const_bitmap_t set, int *out)
{
    for (int member = -1; (member = hwloc_bitmap_next(set, member)) >= 0;)
        *out++ = member;
    return out;
}

/* Counts the cores among `cpus`, and adds their memory to `nodes` unless that is NULL. */
static int survey_cores(const rwi_topology *topology, hwloc_const_bitmap_t cpus, hwloc_bitmap_t nodes)
{
    hwloc_const_bitmap_t allowed_nodes = hwloc_topology_get_allowed_nodeset(topology->hwloc);
    int count = 0;
    for (int i = 0; i < topology->topology.allowed_core_count; i++) {
        const rwi_core *core = &topology->cores[i];
        if (!hwloc_bitmap_intersects(core->object->cpuset, cpus))
            continue;
        count++;
        if (nodes && core->memory && hwloc_bitmap_isset(allowed_nodes, core->memory->os_index))
            hwloc_bitmap_set(nodes, core->memory->os_index);
    }
    return count;
}

rw_binding *rwi_binding_create(const rwi_topology *topology, int local_rank, int gpu_ordinal,
                               hwloc_const_bitmap_t cpus, bool with_memory)
{
    hwloc_bitmap_t nodes = rwi_set_create();
    if (!nodes) {
        rwi_record("out of memory for a binding");
        return NULL;
    }
    rw_binding shape = {.local_rank = local_rank, .gpu_ordinal = gpu_ordinal, .outcome = "planned"};
    shape.core_count = survey_cores(topology, cpus, with_memory ? nodes : NULL);
    shape.threads = RWI_MAX(shape.core_count, 1);
    shape.cpu_count = hwloc_bitmap_weight(cpus);
    shape.numa_node_count = hwloc_bitmap_weight(nodes);
    if (gpu_ordinal != RW_UNKNOWN) {
        memcpy(shape.gpu_address, topology->gpus->visible[gpu_ordinal]->pci_address,
               sizeof shape.gpu_address);
        shape.far_from_gpu =
            !hwloc_bitmap_intersects(cpus, rwi_topology_gpu_home(topology, gpu_ordinal)->cpuset);
    }
    char *cpu_list = rwi_set_text(cpus), *numa_list = rwi_set_text(nodes);
    shape.cpu_list = cpu_list;
    shape.numa_list = numa_list;
    rw_binding *binding = cpu_list && numa_list ? allocate(&shape) : NULL;
    if (binding)
        list_members(nodes, list_members(cpus, (int *)(binding + 1)));
    free(cpu_list);
    free(numa_list);
    hwloc_bitmap_free(nodes);
    return binding;
}

void rwi_binding_log(const rw_binding *binding, const char *outcome)
{
    rwi_log(RW_LOG_DEBUG, "local rank %d: %s, CPUs %s, NUMA nodes %s, GPU %s", binding->local_rank, outcome,
            binding->cpu_list, binding->numa_node_count ? binding->numa_list : "any",
            binding->gpu_ordinal == RW_UNKNOWN ? "none" : binding->gpu_address);
}
