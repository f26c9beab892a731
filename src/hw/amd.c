/* AMD's GPUs, from the compute driver's nodes in sysfs. ROCm numbers them in the nodes' order. */
#include "base/file.h"
#include "hw/inventory.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NODE_PATH "%s/sys/devices/virtual/kfd/kfd/topology/nodes/%d"
#define PROPERTIES_BYTES 4096
#define LINK_XGMI 11

/* The number on the line "KEY NUMBER", or 0. */
static uint64_t property(const char *properties, const char *key)
{
    size_t length = strlen(key);
    for (const char *line = properties; line; line = strchr(line, '\n')) {
        line += *line == '\n';
        if (strncmp(line, key, length) == 0 && line[length] == ' ')
            return strtoull(line + length, NULL, 10);
    }
    return 0;
}

/* The version is 10000 * major + 100 * minor + stepping, and the name has the last two in hexadecimal. */
static void set_architecture(rw_gpu *gpu, uint64_t version)
{
    unsigned major = (unsigned)(version / 10000 % 100), minor = (unsigned)(version / 100 % 100);
    if (major == 0)
        return;
    snprintf(gpu->architecture, sizeof gpu->architecture, "gfx%u%x%x", major, minor,
             (unsigned)(version % 100));
    gpu->fp8 = (major == 9 && minor >= 4) || major >= 12 ? RW_ANSWER_YES : RW_ANSWER_NO;
}

static void read_memory_and_links(rw_gpu *gpu, const char *root, int node)
{
    char text[PROPERTIES_BYTES];
    for (int i = 0; rwi_sysfs_read(text, sizeof text, NODE_PATH "/mem_banks/%d/properties", root, node, i);
         i++)
        gpu->memory_bytes += property(text, "size_in_bytes");
    gpu->links = 0;
    for (int i = 0; rwi_sysfs_read(text, sizeof text, NODE_PATH "/io_links/%d/properties", root, node, i);
         i++)
        gpu->links += property(text, "type") == LINK_XGMI;
}

/* A container sees every node in sysfs, but only its own GPUs' device files. */
static bool may_open(const char *root, uint64_t render_minor)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/dev/dri", root);
    if (render_minor == 0 || access(path, F_OK) != 0)
        return true;
    snprintf(path, sizeof path, "%s/dev/dri/renderD%" PRIu64, root, render_minor);
    return access(path, R_OK | W_OK) == 0;
}

static void read_node(rwi_gpu *device, const char *root, int node)
{
    rw_gpu *gpu = &device->gpu;
    char properties[PROPERTIES_BYTES];
    if (!rwi_sysfs_read(properties, sizeof properties, NODE_PATH "/properties", root, node)) {
        gpu->problem = "this process may not read its properties";
        return;
    }
    /* The low bits number the partitions of one GPU, which share function 0. */
    unsigned location = (unsigned)property(properties, "location_id");
    rwi_gpu_set_address(device, (unsigned)property(properties, "domain"), location >> 8, location >> 3, 0);
    set_architecture(gpu, property(properties, "gfx_target_version"));
    uint64_t unique_id = property(properties, "unique_id");
    if (unique_id)
        snprintf(gpu->uuid, sizeof gpu->uuid, "GPU-%016" PRIx64, unique_id);
    device->xgmi_hive = property(properties, "hive_id");
    rwi_sysfs_read(gpu->name, sizeof gpu->name, "%s/sys/bus/pci/devices/%s/product_name", root,
                   gpu->pci_address);
    if (!gpu->name[0])
        snprintf(gpu->name, sizeof gpu->name, "AMD %s", gpu->architecture[0] ? gpu->architecture : "GPU");
    read_memory_and_links(gpu, root, node);
    if (!may_open(root, property(properties, "drm_render_minor")))
        gpu->problem = "this process may not open it";
}

static rw_verdict judge_peers(const rwi_inventory *inventory)
{
    for (int i = 0; i < inventory->gpus.visible_count; i++) {
        uint64_t hive = ((const rwi_gpu *)inventory->visible[i])->xgmi_hive;
        if (!hive || hive != ((const rwi_gpu *)inventory->visible[0])->xgmi_hive)
            return (rw_verdict){RW_ANSWER_UNKNOWN,
                                "XGMI does not join all the GPUs, and sysfs does not vouch for PCIe"};
    }
    return (rw_verdict){RW_ANSWER_YES, "XGMI joins all the GPUs"};
}

bool rwi_read_amd(rwi_inventory *inventory, const char *root)
{
    bool found = false;
    for (int node = 0;; node++) {
        char id[32];
        bool readable = rwi_sysfs_read(id, sizeof id, NODE_PATH "/gpu_id", root, node);
        if (!readable && errno != EPERM)
            break;
        /* A CPU's node has id 0. The kernel refuses even the id of a GPU that the cgroup forbids. */
        if (readable && strtoul(id, NULL, 10) == 0)
            continue;
        rwi_gpu *device = rwi_inventory_add(inventory, RWI_AMD);
        if (!device)
            break;
        read_node(device, root, node);
        found |= !device->gpu.problem;
    }
    if (!found)
        return false;

    char version[64];
    rwi_sysfs_read(version, sizeof version, "%s/sys/module/amdgpu/version", root);
    inventory->gpus.driver_version = version[0] ? rwi_inventory_text(inventory, "%s", version) : NULL;
    inventory->gpus.cuda_version = RW_UNKNOWN;
    inventory->gpus.source = "sysfs";
    rwi_inventory_choose_visible(inventory, RWI_AMD);
    inventory->gpus.peer_to_peer = judge_peers(inventory);
    return true;
}
