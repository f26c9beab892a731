#include "hw/topology.h"

#include "base/file.h"
#include "base/memory.h"
#include "hw/affinity.h"
#include "hw/inventory.h"

#include <stdlib.h>
#include <string.h>

#define MAX_XML_BYTES ((size_t)64 << 20)

hwloc_bitmap_t rwi_set_create(void)
{
    hwloc_bitmap_t set = hwloc_bitmap_alloc();
    if (!set || hwloc_bitmap_set(set, RWI_MAX_CPUS - 1) != 0) {
        hwloc_bitmap_free(set);
        return NULL;
    }
    hwloc_bitmap_zero(set);
    return set;
}

char *rwi_set_text(hwloc_const_bitmap_t set)
{
    size_t bytes = (size_t)hwloc_bitmap_list_snprintf(NULL, 0, set) + 1;
    char *text = rwi_calloc(bytes, 1);
    if (text)
        hwloc_bitmap_list_snprintf(text, bytes, set);
    return text;
}

/* The end of a quoted value, or NULL where hwloc's own parser would silently stop reading attributes. */
static const char *skip_value(const char *at)
{
    static const char *const entities[] = {"&#10;", "&#13;", "&#9;", "&quot;", "&lt;", "&gt;", "&amp;"};
    while (*(at += strcspn(at, "\"&<>")) == '&') {
        size_t known = 0;
        while (known < RWI_COUNT(entities) && strncmp(at, entities[known], strlen(entities[known])) != 0)
            known++;
        if (known == RWI_COUNT(entities))
            return NULL;
        at++;
    }
    return *at == '"' ? at + 1 : NULL;
}

/* Bits for cpuset and complete_cpuset, then nodeset and complete_nodeset; or -1 if the tag is malformed. */
static int sets_in_tag(const char *at)
{
    static const char *const sets[] = {"cpuset=", "complete_cpuset=", "nodeset=", "complete_nodeset="};
    int found = 0;
    while (at && *(at += strspn(at, " \t\r\n")) != '>' && strncmp(at, "/>", 2) != 0) {
        for (size_t i = 0; i < RWI_COUNT(sets); i++)
            found |= (strncmp(at, sets[i], strlen(sets[i])) == 0) << i;
        at += strspn(at, "abcdefghijklmnopqrstuvwxyz_");
        at = strncmp(at, "=\"", 2) == 0 ? skip_value(at + 2) : NULL;
    }
    return at ? found : -1;
}

/* hwloc crashes on an object that has a set but not the complete set that goes with it, as a malformed tag
 * can leave it, and on a file that ends inside its opening tag. */
static const char *find_fatal_fault(const char *xml)
{
    for (const char *tag = xml; (tag = strstr(tag, "<topology")); tag++) {
        if (!strchr(tag, '>'))
            return "it ends inside a tag";
    }
    for (const char *tag = xml; (tag = strstr(tag, "<object")); tag++) {
        int sets = sets_in_tag(tag + strlen("<object"));
        if (sets < 0)
            return "an object's tag is cut short or malformed";
        if ((sets ^ sets >> 1) & 5)
            return "an object has only one of cpuset and complete_cpuset, or of nodeset and complete_nodeset";
    }
    return NULL;
}

static rw_status load_xml(hwloc_topology_t hwloc, const char *path)
{
    char *xml;
    size_t bytes;
    RWI_TRY(rwi_read_file(path, MAX_XML_BYTES, &xml, &bytes));
    hwloc_topology_set_type_filter(hwloc, HWLOC_OBJ_OS_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
    rw_status status = RW_OK;
    const char *fault = find_fatal_fault(xml);
    if (fault) {
        status = rwi_fail(RW_ERR_FORMAT, "%s is damaged: %s; write it again with \"lstopo FILE.xml\"", path,
                          fault);
    } else if (hwloc_topology_set_xmlbuffer(hwloc, xml, (int)bytes + 1) != 0 ||
               hwloc_topology_load(hwloc) != 0) {
        if (strstr(xml, "<topology version=\"3"))
            status = rwi_fail(RW_ERR_FORMAT,
                              "%s is in hwloc's format 3, which this hwloc cannot read; export it "
                              "with \"lstopo --export-xml-flags v2 FILE.xml\"",
                              path);
        else
            status = rwi_fail(RW_ERR_FORMAT,
                              "%s is damaged, or is not an hwloc topology; write one with "
                              "\"lstopo FILE.xml\", or set HWLOC_XML_VERBOSE=1 to see the fault",
                              path);
    }
    free(xml);
    return status;
}

static rw_status load(hwloc_topology_t hwloc, const rw_topology_options *options)
{
    /* OS devices stay filtered out on this machine: hwloc would initialise CUDA and OpenCL to list them. */
    hwloc_topology_set_flags(hwloc, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc_topology_set_type_filter(hwloc, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    if (options->xml_path && options->synthetic)
        return rwi_fail(RW_ERR_INVALID, "give a topology file or a synthetic description, not both");
    if (options->xml_path)
        return load_xml(hwloc, options->xml_path);
    const char *imagined = options->synthetic ? options->synthetic : getenv("HWLOC_SYNTHETIC");
    if (imagined)
        RWI_TRY(rwi_check_synthetic(imagined));
    if (options->synthetic && hwloc_topology_set_synthetic(hwloc, options->synthetic) != 0)
        return rwi_fail(RW_ERR_INVALID, "\"%s\" is not an hwloc description; try \"package:2 core:4 pu:2\"",
                        options->synthetic);
    /* Linux tells all that we need. The x86 back end would visit every CPU in turn, disturbing the other
     * ranks, and the pci one would only look up the devices' names, and leak them. */
    if (!options->synthetic) {
        hwloc_topology_set_components(hwloc, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
        hwloc_topology_set_components(hwloc, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "pci");
    }
    if (hwloc_topology_load(hwloc) != 0)
        return rwi_fail_errno(RW_ERR_SYSTEM, "hwloc cannot read this machine's topology");
    return RW_OK;
}

/* hwloc's own reader takes "3-1" and "1x" silently, and allocates for any number. */
static rw_status parse_cpu_list(const char *list, hwloc_bitmap_t set)
{
    const char *at = list;
    do {
        char *end;
        long first = strtol(at, &end, 10), last = first;
        if (end != at && *end == '-')
            last = strtol(at = end + 1, &end, 10);
        bool is_number = end != at;
        end += strspn(end, " \t\r\n");
        if (!is_number || first < 0 || last < first || last >= RWI_MAX_CPUS || (*end && *end != ','))
            return rwi_fail(RW_ERR_INVALID,
                            "the CPU list \"%.200s\" is %s; write it like \"0-7,16\", with numbers below %d",
                            list, *list ? "malformed" : "empty", RWI_MAX_CPUS);
        hwloc_bitmap_set_range(set, (unsigned)first, (int)last);
        at = end;
    } while (*at++);
    return RW_OK;
}

static rw_status restrict_cpus(rwi_topology *self, const char *cpu_list)
{
    hwloc_const_bitmap_t permitted = hwloc_topology_get_allowed_cpuset(self->hwloc);
    if (cpu_list)
        RWI_TRY(parse_cpu_list(cpu_list, self->allowed));
    else if (self->topology.is_this_machine)
        rwi_original_mask(self->allowed);
    else
        hwloc_bitmap_fill(self->allowed);
    hwloc_bitmap_and(self->allowed, self->allowed, permitted);
    hwloc_bitmap_and(self->allowed, self->allowed, hwloc_topology_get_topology_cpuset(self->hwloc));
    return RW_OK;
}

static bool is_gpu_memory(hwloc_obj_t node)
{
    return node->subtype && strcmp(node->subtype, "GPUMemory") == 0;
}

static hwloc_obj_t nearest_host_memory(hwloc_obj_t object)
{
    for (; object; object = object->parent) {
        for (hwloc_obj_t node = object->memory_first_child; node; node = node->next_sibling) {
            if (node->type == HWLOC_OBJ_NUMANODE && !is_gpu_memory(node))
                return node;
        }
    }
    return NULL;
}

/* Where the system does not reveal cores, each CPU stands for one. */
static rw_status list_cores(rwi_topology *self)
{
    rw_topology *info = &self->topology;
    info->cpu_count = hwloc_get_nbobjs_by_type(self->hwloc, HWLOC_OBJ_PU);
    self->cores = rwi_calloc((size_t)info->cpu_count, sizeof *self->cores);
    if (!self->cores)
        return RW_ERR_NOMEM;
    hwloc_obj_t previous = NULL, previous_allowed = NULL;
    for (hwloc_obj_t cpu = NULL; (cpu = hwloc_get_next_obj_by_type(self->hwloc, HWLOC_OBJ_PU, cpu));) {
        hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(self->hwloc, HWLOC_OBJ_CORE, cpu);
        core = core ? core : cpu;
        info->core_count += core != previous;
        previous = core;
        if (core == previous_allowed || !hwloc_bitmap_intersects(self->allowed, core->cpuset))
            continue;
        previous_allowed = core;
        self->cores[info->allowed_core_count++] =
            (rwi_core){core, hwloc_get_ancestor_obj_by_type(self->hwloc, HWLOC_OBJ_PACKAGE, core),
                       nearest_host_memory(cpu)};
    }
    return RW_OK;
}

static rw_status list_numa_nodes(rwi_topology *self)
{
    int count = hwloc_get_nbobjs_by_type(self->hwloc, HWLOC_OBJ_NUMANODE);
    self->topology.numa_nodes = self->numa_nodes = rwi_calloc((size_t)count, sizeof *self->numa_nodes);
    if (!self->numa_nodes)
        return RW_ERR_NOMEM;
    for (int i = 0; i < count; i++) {
        hwloc_obj_t node = hwloc_get_obj_by_type(self->hwloc, HWLOC_OBJ_NUMANODE, (unsigned)i);
        char *cpu_list = rwi_set_text(node->cpuset);
        if (!cpu_list)
            return RW_ERR_NOMEM;
        self->numa_nodes[self->topology.numa_node_count++] = (rw_numa_node){
            (int)node->os_index, node->attr->numanode.local_memory, cpu_list, is_gpu_memory(node)};
    }
    return RW_OK;
}

static rw_status refuse_empty_mask(const rwi_topology *self, const char *cpu_list)
{
    char *permitted = rwi_set_text(hwloc_topology_get_allowed_cpuset(self->hwloc));
    rwi_record(
        "the CPU mask is empty: the topology allows CPUs \"%s\", and %s has none of them; choose among those",
        permitted ? permitted : "", cpu_list ? cpu_list : "the job");
    free(permitted);
    return RW_ERR_INVALID;
}

static rw_status build(rwi_topology *self, const rw_topology_options *options)
{
    rw_topology *info = &self->topology;
    rw_gpus_options gpu_options = RW_GPUS_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&gpu_options, sizeof gpu_options, options->gpus));
    if (!(self->allowed = rwi_set_create()) || hwloc_topology_init(&self->hwloc) != 0)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for a topology");
    RWI_TRY(load(self->hwloc, options));

    bool is_recorded = options->xml_path || options->synthetic;
    info->is_this_machine = !is_recorded && hwloc_topology_is_thissystem(self->hwloc);
    RWI_TRY(restrict_cpus(self, options->cpu_list));
    RWI_TRY(list_cores(self));
    if (info->allowed_core_count == 0)
        return refuse_empty_mask(self, options->cpu_list);
    RWI_TRY(list_numa_nodes(self));

    hwloc_obj_t socket = self->cores[0].socket;
    info->cpu_model =
        hwloc_obj_get_info_by_name(socket ? socket : hwloc_get_root_obj(self->hwloc), "CPUModel");
    info->socket_count = RWI_MAX(hwloc_get_nbobjs_by_type(self->hwloc, HWLOC_OBJ_PACKAGE), 1);
    info->allowed_cpu_count = hwloc_bitmap_weight(self->allowed);
    if (!(info->allowed_cpu_list = rwi_set_text(self->allowed)))
        return RW_ERR_NOMEM;
    RWI_TRY(is_recorded ? rwi_read_recorded_gpus(self->hwloc, gpu_options.quiet, &self->gpus)
                        : rw_gpus_create(&gpu_options, &self->gpus));
    info->gpus = self->gpus;
    return RW_OK;
}

rw_status rw_topology_create(const rw_topology_options *options, rw_topology **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    rw_topology_options opts = RW_TOPOLOGY_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&opts, sizeof opts, options));
    rwi_topology *self = rwi_calloc(1, sizeof *self);
    if (!self)
        return RW_ERR_NOMEM;
    rw_status status = build(self, &opts);
    if (status == RW_OK)
        *out = &self->topology;
    else
        rw_topology_destroy(&self->topology);
    return status;
}

void rw_topology_destroy(rw_topology *topology)
{
    rwi_topology *self = (rwi_topology *)topology;
    if (!self)
        return;
    for (int i = 0; i < topology->numa_node_count; i++)
        free((char *)self->numa_nodes[i].cpu_list);
    free((char *)topology->allowed_cpu_list);
    free(self->numa_nodes);
    free(self->cores);
    rw_gpus_destroy(self->gpus);
    hwloc_bitmap_free(self->allowed);
    if (self->hwloc)
        hwloc_topology_destroy(self->hwloc);
    free(self);
}

hwloc_obj_t rwi_topology_gpu_home(const rwi_topology *topology, int ordinal)
{
    const rwi_gpu *device = (const rwi_gpu *)topology->gpus->visible[ordinal];
    device = device->parent ? device->parent : device;
    hwloc_obj_t pci = hwloc_get_pcidev_by_busidstring(topology->hwloc, device->gpu.pci_address);
    if (pci)
        return hwloc_get_non_io_ancestor_obj(topology->hwloc, pci);
    /* A container may hide PCI from sysfs. The driver's mask is a poorer source: it can come back empty. */
    hwloc_obj_t home =
        device->local_cpus ? hwloc_get_obj_covering_cpuset(topology->hwloc, device->local_cpus) : NULL;
    return home ? home : hwloc_get_root_obj(topology->hwloc);
}

/* MIG instances and AMD's partitions have their GPU's address, so several ranks may. */
static bool is_whole(const rw_gpus *gpus, const rw_gpu *gpu)
{
    int alike = 0;
    for (int i = 0; i < gpus->installed_count; i++)
        alike += strcmp(gpus->installed[i]->pci_address, gpu->pci_address) == 0;
    return alike == 1 && !gpu->is_mig_instance;
}

rw_status rwi_topology_gpu_place(const rwi_topology *topology, int *index, int *count)
{
    *index = RW_UNKNOWN;
    *count = 0;
    const rw_gpu *own = topology->gpus->visible[0];
    hwloc_obj_t home = rwi_topology_gpu_home(topology, 0);
    if (!is_whole(topology->gpus, own) || !hwloc_bitmap_intersects(home->cpuset, topology->allowed))
        return RW_OK;
    rw_gpus *on_bus;
    RWI_TRY(rwi_read_recorded_gpus(topology->hwloc, true, &on_bus));
    int beside = 0;
    for (int i = 0; i < on_bus->installed_count; i++) {
        const char *address = on_bus->installed[i]->pci_address;
        hwloc_obj_t pci = hwloc_get_pcidev_by_busidstring(topology->hwloc, address);
        if (strcmp(address, own->pci_address) == 0)
            *index = beside;
        beside += pci && hwloc_bitmap_isequal(hwloc_get_non_io_ancestor_obj(topology->hwloc, pci)->cpuset,
                                              home->cpuset);
    }
    *count = *index == RW_UNKNOWN ? 0 : beside;
    rw_gpus_destroy(on_bus);
    return RW_OK;
}
