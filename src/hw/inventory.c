#include "hw/inventory.h"
#include "base/log.h"
#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

rwi_inventory *rwi_inventory_create(void)
{
    rwi_inventory *inventory = rwi_calloc(1, sizeof *inventory);
    if (inventory) {
        inventory->gpus.cuda_version = RW_UNKNOWN;
        inventory->gpus.peer_to_peer = (rw_verdict){RW_ANSWER_UNKNOWN, "no driver was asked"};
        inventory->gpus.infiniband = inventory->gpus.peer_to_peer;
    }
    return inventory;
}

static bool make_room(rwi_inventory *inventory, void *array, size_t *capacity, size_t count, size_t item_size)
{
    if (rwi_reserve(array, capacity, count + 1, item_size) != RW_OK)
        inventory->out_of_memory = true;
    return !inventory->out_of_memory;
}

rwi_gpu *rwi_inventory_add(rwi_inventory *inventory, const char *vendor)
{
    if (!make_room(inventory, &inventory->devices, &inventory->device_capacity, inventory->device_count,
                   sizeof(rwi_gpu *)))
        return NULL;
    rwi_gpu *device = rwi_calloc(1, sizeof *device);
    if (!device) {
        inventory->out_of_memory = true;
        return NULL;
    }
    device->gpu = (rw_gpu){.vendor = vendor,
                           .compute_major = RW_UNKNOWN,
                           .compute_minor = RW_UNKNOWN,
                           .fp8 = RW_ANSWER_UNKNOWN,
                           .links = RW_UNKNOWN};
    inventory->devices[inventory->device_count++] = device;
    return device;
}

const char *rwi_inventory_text(rwi_inventory *inventory, const char *format, ...)
{
    char *text;
    if (!make_room(inventory, &inventory->strings, &inventory->string_capacity, inventory->string_count,
                   sizeof text))
        return "";
    va_list args;
    va_start(args, format);
    inventory->out_of_memory = vasprintf(&text, format, args) < 0;
    va_end(args);
    return inventory->out_of_memory ? "" : (inventory->strings[inventory->string_count++] = text);
}

void rwi_inventory_add_warning(rwi_inventory *inventory, rw_warning warning)
{
    if (!make_room(inventory, &inventory->warnings, &inventory->warning_capacity,
                   inventory->gpus.warning_count, sizeof warning))
        return;
    inventory->warnings[inventory->gpus.warning_count++] = warning;
    inventory->gpus.warnings = inventory->warnings;
}

void rwi_gpu_set_address(rwi_gpu *device, unsigned domain, unsigned bus, unsigned slot, unsigned function)
{
    snprintf(device->gpu.pci_address, sizeof device->gpu.pci_address, "%04x:%02x:%02x.%x", domain, bus & 0xff,
             slot & 0x1f, function & 7);
}

/* A longer address has a larger domain. A GPU with none comes last. */
static int compare_addresses(const void *left, const void *right)
{
    const char *a = (*(rwi_gpu *const *)left)->gpu.pci_address,
               *b = (*(rwi_gpu *const *)right)->gpu.pci_address;
    if (!*a || !*b)
        return !*a - !*b;
    return strlen(a) != strlen(b) ? (int)strlen(a) - (int)strlen(b) : strcmp(a, b);
}

void rwi_inventory_sort_by_address(rwi_inventory *inventory)
{
    if (inventory->device_count > 1)
        qsort(inventory->devices, inventory->device_count, sizeof(rwi_gpu *), compare_addresses);
}

rw_status rwi_inventory_finish(rwi_inventory *inventory, bool quiet, rw_gpus **out)
{
    if (inventory->out_of_memory) {
        rw_gpus_destroy(&inventory->gpus);
        return rwi_fail(RW_ERR_NOMEM, "out of memory while listing the GPUs");
    }
    for (size_t i = 0; i < inventory->gpus.warning_count && !quiet; i++)
        rwi_log(RW_LOG_WARNING, "%s; %s", inventory->warnings[i].message, inventory->warnings[i].remedy);
    *out = &inventory->gpus;
    return RW_OK;
}

void rw_gpus_destroy(rw_gpus *gpus)
{
    rwi_inventory *inventory = (rwi_inventory *)gpus;
    if (!inventory)
        return;
    for (size_t i = 0; i < inventory->device_count; i++) {
        hwloc_bitmap_free(inventory->devices[i]->local_cpus);
        free(inventory->devices[i]);
    }
    for (size_t i = 0; i < inventory->string_count; i++)
        free(inventory->strings[i]);
    free(inventory->devices);
    free(inventory->visible);
    free(inventory->installed);
    free(inventory->warnings);
    free(inventory->strings);
    free(inventory);
}
