/* The GPUs of a topology that is not this machine's. */
#include "hw/inventory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    VENDOR_UNRECORDED = 0x0000,
    VENDOR_AMD = 0x1002,
    VENDOR_NVIDIA = 0x10de,
    DEVICE_ATI_ES1000 = 0x515e, /* A management controller. */
    CLASS_VGA = 0x0300,
    BASE_CLASS_DISPLAY = 0x03,
    BASE_CLASS_ACCELERATOR = 0x12,
};

/* NULL if the device is no GPU. Other makers' VGA devices are management controllers and consoles. */
static const char *gpu_vendor(const struct hwloc_pcidev_attr_s *pci)
{
    int base_class = pci->class_id >> 8;
    if (pci->vendor_id == VENDOR_AMD) {
        bool computes = base_class == BASE_CLASS_DISPLAY || base_class == BASE_CLASS_ACCELERATOR;
        return computes && pci->device_id != DEVICE_ATI_ES1000 ? RWI_AMD : NULL;
    }
    if (base_class != BASE_CLASS_DISPLAY)
        return NULL;
    bool trusted = pci->vendor_id == VENDOR_NVIDIA || pci->vendor_id == VENDOR_UNRECORDED;
    return trusted || pci->class_id != CLASS_VGA ? RWI_NVIDIA : NULL;
}

/* hwloc keeps what a driver said on the OS devices under a PCI device. */
static const char *driver_info(hwloc_obj_t pci, const char *key)
{
    for (hwloc_obj_t child = pci->io_first_child; child; child = child->next_sibling) {
        const char *value = hwloc_obj_get_info_by_name(child, key);
        if (value)
            return value;
    }
    return NULL;
}

static void describe(rwi_gpu *device, hwloc_obj_t object)
{
    const struct hwloc_pcidev_attr_s *pci = &object->attr->pcidev;
    rw_gpu *gpu = &device->gpu;
    rwi_gpu_set_address(device, pci->domain, pci->bus, pci->dev, pci->func);

    const char *value;
    if ((value = driver_info(object, "GPUModel")) ||
        (value = hwloc_obj_get_info_by_name(object, "PCIDevice")))
        snprintf(gpu->name, sizeof gpu->name, "%s", value);
    if ((value = driver_info(object, "NVIDIAUUID")))
        snprintf(gpu->uuid, sizeof gpu->uuid, "%s", value);
    else if ((value = driver_info(object, "AMDUUID")))
        snprintf(gpu->uuid, sizeof gpu->uuid, "GPU-%s", value);
    if ((value = driver_info(object, "CUDAGlobalMemorySize")) ||
        (value = driver_info(object, "RSMIVRAMSize")) ||
        (value = driver_info(object, "OpenCLGlobalMemorySize")))
        gpu->memory_bytes = strtoull(value, NULL, 10) * 1024;
}

rw_status rwi_read_recorded_gpus(hwloc_topology_t topology, bool quiet, rw_gpus **out)
{
    rwi_inventory *inventory = rwi_inventory_create();
    if (!inventory)
        return RW_ERR_NOMEM;
    const char *chosen_vendor = RWI_AMD;
    for (hwloc_obj_t object = NULL; (object = hwloc_get_next_pcidev(topology, object));) {
        const char *vendor = gpu_vendor(&object->attr->pcidev);
        rwi_gpu *device = vendor ? rwi_inventory_add(inventory, vendor) : NULL;
        if (!device)
            continue;
        describe(device, object);
        if (strcmp(vendor, RWI_NVIDIA) == 0)
            chosen_vendor = RWI_NVIDIA;
    }
    inventory->gpus.source = "the topology's PCI devices";
    rwi_inventory_sort_by_address(inventory);
    rwi_inventory_choose_visible(inventory, chosen_vendor);
    return rwi_inventory_finish(inventory, quiet, out);
}
