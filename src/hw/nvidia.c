/* NVIDIA's GPUs, through NVML. */
#include "base/memory.h"
#include "hw/affinity.h"
#include "hw/inventory.h"
#include "hw/nvml_api.h"
#include "hw/topology.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_GPUS 1024
#define MAX_INSTANCES 64
/* NVML rejects the numbers past a GPU's last link. */
#define MAX_LINKS 72

/* Did an optional function exist and succeed? */
#define SUCCEEDS(nvml, symbol, ...) ((nvml)->symbol && (nvml)->symbol(__VA_ARGS__) == RWI_NVML_SUCCESS)

static bool look_up(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

/* Returns the name of a required function that is missing, or NULL. */
static const char *look_up_all(void *library, rwi_nvml *nvml)
{
#define LOOK_UP_REQUIRED(symbol, parameters)                                                                 \
    if (!look_up(library, #symbol, &nvml->symbol))                                                           \
        return #symbol;
#define LOOK_UP_OPTIONAL(symbol, parameters) look_up(library, #symbol, &nvml->symbol);
    RWI_NVML_REQUIRED(LOOK_UP_REQUIRED)
    RWI_NVML_OPTIONAL(LOOK_UP_OPTIONAL)
    look_up(library, "nvmlErrorString", &nvml->nvmlErrorString);
    return NULL;
}

/* The toolkit's link-time stub would print a banner on the caller's standard output. */
static bool is_stub(void *library)
{
    struct link_map *map;
    char path[PATH_MAX];
    return dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 && realpath(map->l_name, path) &&
           strstr(path, "/stubs/libnvidia-ml.so");
}

static const char *explain(rwi_inventory *inventory, const rwi_nvml *nvml, int status)
{
    if (status == RWI_NVML_GPU_LOST)
        return "it has fallen off the bus";
    const char *text = nvml->nvmlErrorString ? nvml->nvmlErrorString(status) : NULL;
    return rwi_inventory_text(inventory, "%s (NVML status %d)", text ? text : "failure", status);
}

/* Records why there is no list, and warns if there is a remedy. Returns false. */
static bool give_up(rwi_inventory *inventory, const char *why, const char *remedy)
{
    inventory->gpus.source = why;
    if (remedy)
        rwi_inventory_warn(inventory, remedy, "%s", why);
    return false;
}

static bool report_failure(rwi_inventory *inventory, const rwi_nvml *nvml, int status)
{
    const char *remedy = "check nvidia-smi; a container that has lost its GPUs needs a restart";
    /* Clusters install the library on their GPU-less nodes too. */
    if (status == RWI_NVML_DRIVER_NOT_LOADED)
        remedy = NULL;
    else if (status == RWI_NVML_VERSION_MISMATCH)
        remedy = "the driver's library and kernel module differ: reboot, or reload the module";
    else if (status == RWI_NVML_NO_PERMISSION || status == RWI_NVML_BLOCKED_BY_OS)
        remedy = "give this job or container access to /dev/nvidia*";
    return give_up(inventory,
                   rwi_inventory_text(inventory, "NVML failed: %s", explain(inventory, nvml, status)),
                   remedy);
}

static int read_names(const rwi_nvml *nvml, rwi_gpu *device)
{
    rw_gpu *gpu = &device->gpu;
    int status = nvml->nvmlDeviceGetUUID(device->nvml_device, gpu->uuid, RWI_NVML_TEXT_BYTES);
    if (nvml->nvmlDeviceGetName(device->nvml_device, gpu->name, RWI_NVML_TEXT_BYTES) != RWI_NVML_SUCCESS)
        gpu->name[0] = '\0';
    if (status != RWI_NVML_SUCCESS)
        gpu->uuid[0] = '\0';
    gpu->name[sizeof gpu->name - 1] = gpu->uuid[sizeof gpu->uuid - 1] = '\0';

    rwi_nvml_memory memory;
    gpu->memory_bytes =
        SUCCEEDS(nvml, nvmlDeviceGetMemoryInfo, device->nvml_device, &memory) ? memory.total : 0;
    return status;
}

static void read_abilities(const rwi_nvml *nvml, rwi_gpu *device)
{
    rw_gpu *gpu = &device->gpu;
    int major, minor;
    if (SUCCEEDS(nvml, nvmlDeviceGetCudaComputeCapability, device->nvml_device, &major, &minor)) {
        gpu->compute_major = major;
        gpu->compute_minor = minor;
        gpu->fp8 = major > 8 || (major == 8 && minor >= 9) ? RW_ANSWER_YES : RW_ANSWER_NO;
        snprintf(gpu->architecture, sizeof gpu->architecture, "sm_%d%d", major & 0xff, minor & 0xff);
    }
    unsigned current, pending;
    gpu->mig_enabled = SUCCEEDS(nvml, nvmlDeviceGetMigMode, device->nvml_device, &current, &pending) &&
                       current == RWI_NVML_MIG_ENABLED;
    gpu->links = nvml->nvmlDeviceGetNvLinkState ? 0 : RW_UNKNOWN;
    for (unsigned link = 0; link < MAX_LINKS; link++) {
        int state;
        if (SUCCEEDS(nvml, nvmlDeviceGetNvLinkState, device->nvml_device, link, &state))
            gpu->links += state == RWI_NVML_LINK_ACTIVE;
    }
    unsigned long mask[RWI_MASK_WORDS] = {0};
    if (SUCCEEDS(nvml, nvmlDeviceGetCpuAffinity, device->nvml_device, RWI_MASK_WORDS, mask))
        hwloc_bitmap_from_ulongs(device->local_cpus, RWI_MASK_WORDS, mask);
}

static int read_device(const rwi_nvml *nvml, unsigned index, rwi_gpu *device)
{
    rwi_nvml_device handle;
    int status = nvml->nvmlDeviceGetHandleByIndex_v2(index, &handle);
    if (status != RWI_NVML_SUCCESS)
        return status;
    device->nvml_device = handle;
    rwi_nvml_pci pci;
    status = nvml->nvmlDeviceGetPciInfo_v3(handle, &pci);
    if (status == RWI_NVML_SUCCESS)
        rwi_gpu_set_address(device, pci.domain, pci.bus, pci.device, 0);
    else if (status != RWI_NVML_NOT_SUPPORTED)
        return status;
    status = read_names(nvml, device);
    if (status != RWI_NVML_SUCCESS && status != RWI_NVML_NOT_SUPPORTED)
        return status;
    read_abilities(nvml, device);
    return RWI_NVML_SUCCESS;
}

static void read_instances(rwi_inventory *inventory, const rwi_nvml *nvml, const rwi_gpu *parent)
{
    unsigned slots;
    if (!parent->gpu.mig_enabled ||
        !SUCCEEDS(nvml, nvmlDeviceGetMaxMigDeviceCount, parent->nvml_device, &slots))
        return;
    for (unsigned slot = 0; slot < RWI_MIN(slots, MAX_INSTANCES); slot++) {
        rwi_nvml_device handle;
        if (!SUCCEEDS(nvml, nvmlDeviceGetMigDeviceHandleByIndex, parent->nvml_device, slot, &handle))
            continue;
        rwi_gpu *instance = rwi_inventory_add(inventory, RWI_NVIDIA);
        if (!instance)
            return;
        *instance = (rwi_gpu){.gpu = parent->gpu, .parent = parent, .nvml_device = handle};
        instance->gpu.is_mig_instance = true;
        instance->gpu.links = 0;
        read_names(nvml, instance);
        if (!SUCCEEDS(nvml, nvmlDeviceGetGpuInstanceId, handle, &instance->gpu_instance) ||
            !SUCCEEDS(nvml, nvmlDeviceGetComputeInstanceId, handle, &instance->compute_instance))
            instance->gpu_instance = UINT_MAX;
    }
}

static void mark_unusable(rwi_inventory *inventory, const rwi_nvml *nvml, unsigned index, rwi_gpu *device,
                          int status)
{
    /* A scheduler hides other jobs' GPUs this way, and CUDA then leaves them out of its numbering. */
    if (status == RWI_NVML_NO_PERMISSION) {
        device->gpu.problem = "this process may not open it";
        return;
    }
    device->gpu.problem = explain(inventory, nvml, status);
    rwi_inventory_warn(inventory,
                       status == RWI_NVML_RESET_REQUIRED
                           ? "have the GPU reset, and meanwhile name the others by UUID"
                           : "have the node drained and rebooted, and meanwhile name the other GPUs by UUID",
                       "GPU %u of nvidia-smi is unusable, and is left out of the numbering: %s", index,
                       device->gpu.problem);
}

static rw_verdict judge_pair(rwi_inventory *inventory, const rwi_nvml *nvml, int from, int to)
{
    static const char *const obstacles[] = {NULL,
                                            "the chipset does not support it",
                                            "the GPUs do not support it",
                                            "the I/O topology does not support it",
                                            "a driver setting disables it",
                                            "it is not supported"};
    const rwi_gpu *a = (const rwi_gpu *)inventory->visible[from],
                  *b = (const rwi_gpu *)inventory->visible[to];
    if (a->parent || b->parent)
        return (rw_verdict){RW_ANSWER_NO, "MIG instances are isolated from each other"};
    for (int capability = RWI_NVML_P2P_READ; capability <= RWI_NVML_P2P_WRITE; capability++) {
        int status;
        if (!SUCCEEDS(nvml, nvmlDeviceGetP2PStatus, a->nvml_device, b->nvml_device, capability, &status) ||
            status < 0 || status >= RWI_NVML_P2P_UNKNOWN)
            return (rw_verdict){
                RW_ANSWER_UNKNOWN,
                rwi_inventory_text(inventory, "the driver does not say, for GPUs %d and %d", from, to)};
        if (status != RWI_NVML_P2P_OK)
            return (rw_verdict){RW_ANSWER_NO, rwi_inventory_text(inventory, "between GPUs %d and %d, %s",
                                                                 from, to, obstacles[status])};
    }
    return (rw_verdict){RW_ANSWER_YES, NULL};
}

static rw_verdict judge_peers(rwi_inventory *inventory, const rwi_nvml *nvml)
{
    rw_verdict all = {RW_ANSWER_YES, "the driver reports reads and writes between every pair"};
    for (int from = 0; from < inventory->gpus.visible_count; from++) {
        for (int to = from + 1; to < inventory->gpus.visible_count; to++) {
            rw_verdict pair = judge_pair(inventory, nvml, from, to);
            if (pair.answer == RW_ANSWER_NO)
                return pair;
            if (pair.answer == RW_ANSWER_UNKNOWN && all.answer == RW_ANSWER_YES)
                all = pair;
        }
    }
    return all;
}

static bool read_system(rwi_inventory *inventory, const rwi_nvml *nvml)
{
    char version[RWI_NVML_TEXT_BYTES] = "";
    if (SUCCEEDS(nvml, nvmlSystemGetDriverVersion, version, sizeof version - 1))
        inventory->gpus.driver_version = rwi_inventory_text(inventory, "%s", version);
    if (!SUCCEEDS(nvml, nvmlSystemGetCudaDriverVersion_v2, &inventory->gpus.cuda_version))
        inventory->gpus.cuda_version = RW_UNKNOWN;

    unsigned count = 0, usable = 0;
    int status = nvml->nvmlDeviceGetCount_v2(&count);
    if (status != RWI_NVML_SUCCESS)
        return report_failure(inventory, nvml, status);
    for (unsigned index = 0; index < RWI_MIN(count, MAX_GPUS); index++) {
        rwi_gpu *device = rwi_inventory_add(inventory, RWI_NVIDIA);
        if (!device || !(device->local_cpus = rwi_set_create())) {
            inventory->out_of_memory = true;
            return false;
        }
        status = read_device(nvml, index, device);
        if (status == RWI_NVML_SUCCESS)
            usable++;
        else
            mark_unusable(inventory, nvml, index, device, status);
    }
    inventory->gpus.source = usable ? "NVML" : "NVML has no usable GPU";
    if (!usable)
        return false;

    rwi_inventory_sort_by_address(inventory);
    for (size_t i = 0, whole = inventory->device_count; i < whole; i++)
        read_instances(inventory, nvml, inventory->devices[i]);
    rwi_inventory_choose_visible(inventory, RWI_NVIDIA);
    inventory->gpus.peer_to_peer = judge_peers(inventory, nvml);
    return true;
}

static bool read_library(rwi_inventory *inventory, void *library)
{
    if (is_stub(library))
        return give_up(inventory, "NVML is only the toolkit's stub",
                       "take the stubs folder out of LD_LIBRARY_PATH");
    rwi_nvml nvml;
    const char *missing = look_up_all(library, &nvml);
    if (missing)
        return give_up(inventory, rwi_inventory_text(inventory, "NVML lacks %s", missing),
                       "update the NVIDIA driver");
    int status = nvml.nvmlInit_v2();
    if (status != RWI_NVML_SUCCESS)
        return report_failure(inventory, &nvml, status);
    bool found = read_system(inventory, &nvml);
    nvml.nvmlShutdown();
    return found;
}

bool rwi_read_nvidia(rwi_inventory *inventory, const char *library_name)
{
    /* Never unmapped, in case the driver has left a thread or a handler behind. */
    void *library = dlopen(library_name, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) {
        const char *error = dlerror();
        /* Without memory for the whole message, dlerror() leaves out the file's name. */
        inventory->out_of_memory |= !strchr(error, ':');
        if (strncmp(error, library_name, strlen(library_name)) == 0 && strstr(error, "cannot open"))
            return give_up(inventory, rwi_inventory_text(inventory, "%s is not installed", library_name),
                           NULL);
        return give_up(inventory, rwi_inventory_text(inventory, "NVML cannot be loaded: %s", error),
                       "reinstall the NVIDIA driver's libraries");
    }
    bool found = read_library(inventory, library);
    dlclose(library);
    return found;
}
