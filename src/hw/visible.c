/* The visible-device variables, read as each driver reads them. */
#include "base/memory.h"
#include "hw/inventory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define ENTRY_BYTES 160

typedef struct gpu_list {
    const rw_gpu **items;
    int count;
} gpu_list;

typedef enum repeat_rule {
    REPEAT_VOIDS_LIST,
    REPEAT_ENDS_LIST,
    REPEAT_IS_SKIPPED
} repeat_rule;

typedef struct dialect {
    repeat_rule repeats;
    /* The GPU that `entry` names, or NULL. `list` is the variable's whole value. */
    const rw_gpu *(*resolve)(const rwi_inventory *inventory, gpu_list candidates, const char *list,
                             const char *entry);
} dialect;

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static const rw_gpu *find_by_prefix(gpu_list candidates, const char *prefix, bool any_case)
{
    const rw_gpu *found = NULL;
    for (int i = 0; i < candidates.count; i++) {
        if ((any_case ? strncasecmp : strncmp)(candidates.items[i]->uuid, prefix, strlen(prefix)) != 0)
            continue;
        if (found)
            return NULL;
        found = candidates.items[i];
    }
    return found;
}

static const rw_gpu *find_by_number(gpu_list candidates, long number)
{
    return number >= 0 && number < candidates.count ? candidates.items[number] : NULL;
}

static const rw_gpu *find_instance(const rwi_inventory *inventory, const char *entry)
{
    const rw_gpu *found = NULL;
    for (size_t i = 0; i < inventory->device_count; i++) {
        const rwi_gpu *device = inventory->devices[i];
        if (!device->parent)
            continue;
        char older_form[ENTRY_BYTES];
        snprintf(older_form, sizeof older_form, "MIG-%s/%u/%u", device->parent->gpu.uuid,
                 device->gpu_instance, device->compute_instance);
        if (strcmp(entry, older_form) == 0 || strcmp(entry, device->gpu.uuid) == 0)
            return &device->gpu;
        if (starts_with(device->gpu.uuid, entry)) {
            if (found)
                return NULL;
            found = &device->gpu;
        }
    }
    return found;
}

/* The first entry decides whether the list is of numbers, of GPUs' UUIDs or of instances'. */
static const rw_gpu *resolve_cuda(const rwi_inventory *inventory, gpu_list candidates, const char *list,
                                  const char *entry)
{
    if (starts_with(list, "GPU-"))
        return starts_with(entry, "GPU-") ? find_by_prefix(candidates, entry, false) : NULL;
    if (starts_with(list, "MIG-"))
        return starts_with(entry, "MIG-") ? find_instance(inventory, entry) : NULL;
    char *end;
    long number = strtol(entry, &end, 10);
    return end == entry ? NULL : find_by_number(candidates, number);
}

static const rw_gpu *resolve_rocr(const rwi_inventory *inventory, gpu_list candidates, const char *list,
                                  const char *entry)
{
    (void)inventory;
    (void)list;
    entry += strspn(entry, " \t");
    if (strncasecmp(entry, "GPU-", 4) == 0)
        return entry[4] ? find_by_prefix(candidates, entry, true) : NULL;
    char *end;
    long number = strtol(entry, &end, 0);
    return end == entry || end[strspn(end, " \t")] ? NULL : find_by_number(candidates, number);
}

/* HIP takes the first UUID that fits, in its own case, and a number only as it would print it. */
static const rw_gpu *resolve_hip(const rwi_inventory *inventory, gpu_list candidates, const char *list,
                                 const char *entry)
{
    (void)inventory;
    (void)list;
    for (int i = 0; i < candidates.count; i++) {
        char number[16];
        snprintf(number, sizeof number, "%d", i);
        if (starts_with(entry, "GPU-") ? starts_with(candidates.items[i]->uuid, entry)
                                       : strcmp(entry, number) == 0)
            return candidates.items[i];
    }
    return NULL;
}

static bool contains(gpu_list list, const rw_gpu *gpu)
{
    for (int i = 0; i < list.count; i++) {
        if (list.items[i] == gpu)
            return true;
    }
    return false;
}

/* The usual ways to hide every GPU deserve no warning, and nor does a final comma. */
static bool ends_on_purpose(const char *rest)
{
    return !*rest || strcmp(rest, "-1") == 0 || strcmp(rest, "NoDevFiles") == 0;
}

/* Narrows and reorders the visible GPUs by one variable. `spare` has room for every device. */
static void apply_variable(rwi_inventory *inventory, const char *name, dialect rules, const rw_gpu **spare)
{
    static const char remedy[] = "list each GPU once, by its number or its UUID";
    const char *list = getenv(name);
    if (!list)
        return;
    gpu_list candidates = {spare, inventory->gpus.visible_count}, chosen = {inventory->visible, 0};
    memcpy(spare, inventory->visible, (size_t)candidates.count * sizeof(rw_gpu *));

    for (const char *at = list, *end = list; *end; at = end + 1) {
        char entry[ENTRY_BYTES];
        end = strchrnul(at, ',');
        snprintf(entry, sizeof entry, "%.*s", (int)RWI_MIN(end - at, ENTRY_BYTES), at);
        const rw_gpu *gpu = rules.resolve(inventory, candidates, list, entry);
        if (!gpu) {
            if (!ends_on_purpose(at))
                rwi_inventory_warn(inventory, remedy,
                                   "%s=%.300s ends at \"%s\", which does not name one of the %d GPUs", name,
                                   list, entry, candidates.count);
            break;
        }
        if (!contains(chosen, gpu)) {
            chosen.items[chosen.count++] = gpu;
        } else if (rules.repeats != REPEAT_IS_SKIPPED) {
            bool voids = rules.repeats == REPEAT_VOIDS_LIST;
            rwi_inventory_warn(inventory, remedy, "%s=%.300s repeats \"%s\", which %s", name, list, entry,
                               voids ? "hides every GPU" : "ends the list");
            chosen.count = voids ? 0 : chosen.count;
            break;
        }
    }
    inventory->gpus.visible_count = chosen.count;
}

static const rw_gpu *first_instance(const rwi_inventory *inventory, const rw_gpu *whole)
{
    for (size_t i = 0; i < inventory->device_count; i++) {
        if (inventory->devices[i]->parent == (const rwi_gpu *)whole)
            return &inventory->devices[i]->gpu;
    }
    return NULL;
}

/* A GPU in MIG mode can be used only through an instance, and a process that has one gets no whole GPU. */
static void apply_mig(rwi_inventory *inventory)
{
    static const char remedy[] = "give each rank one instance, as CUDA_VISIBLE_DEVICES=MIG-UUID";
    int count = inventory->gpus.visible_count, kept = 0;
    if (count > 1 && inventory->visible[0]->is_mig_instance)
        rwi_inventory_warn(inventory, remedy,
                           "%d MIG instances are named, but older drivers use only the first", count);
    for (int i = 0; i < count; i++) {
        const rw_gpu *gpu = inventory->visible[i], *instance = first_instance(inventory, gpu);
        if (instance) {
            rwi_inventory_warn(inventory, remedy,
                               "GPU %s is in MIG mode, so only its first instance is counted",
                               gpu->pci_address);
            inventory->visible[0] = instance;
            kept = 1;
            break;
        }
        if (gpu->mig_enabled && !gpu->is_mig_instance)
            rwi_inventory_warn(inventory, "create one with nvidia-smi mig, or turn MIG off",
                               "GPU %s is in MIG mode but has no instance", gpu->pci_address);
        else
            inventory->visible[kept++] = gpu;
    }
    inventory->gpus.visible_count = kept;
}

/* CUDA puts the fastest model first, and only CUDA knows which that is. */
static void warn_of_mixed_models(rwi_inventory *inventory)
{
    const char *order = getenv("CUDA_DEVICE_ORDER"), *list = getenv("CUDA_VISIBLE_DEVICES");
    if ((order && strcmp(order, "PCI_BUS_ID") == 0) ||
        (list && (ends_on_purpose(list) || starts_with(list, "GPU-") || starts_with(list, "MIG-"))))
        return;
    for (int i = 1; i < inventory->gpus.visible_count; i++) {
        if (strcmp(inventory->visible[i]->name, inventory->visible[0]->name) != 0) {
            rwi_inventory_warn(
                inventory, "set CUDA_DEVICE_ORDER=PCI_BUS_ID, or name the GPUs by UUID",
                "the GPUs are of different models (%s, %s), so CUDA may not number them in PCI order",
                inventory->visible[0]->name, inventory->visible[i]->name);
            return;
        }
    }
}

void rwi_inventory_choose_visible(rwi_inventory *inventory, const char *vendor)
{
    rw_gpus *gpus = &inventory->gpus;
    const rw_gpu **spare = rwi_calloc(inventory->device_count, sizeof(rw_gpu *));
    gpus->visible = inventory->visible = rwi_calloc(inventory->device_count, sizeof(rw_gpu *));
    gpus->installed = inventory->installed = rwi_calloc(inventory->device_count, sizeof(rw_gpu *));
    if (!spare || !inventory->visible || !inventory->installed) {
        inventory->out_of_memory = true;
        free(spare);
        return;
    }
    for (size_t i = 0; i < inventory->device_count; i++) {
        const rw_gpu *gpu = &inventory->devices[i]->gpu;
        if (gpu->is_mig_instance)
            continue;
        inventory->installed[gpus->installed_count++] = gpu;
        if (!gpu->problem && strcmp(gpu->vendor, vendor) == 0)
            inventory->visible[gpus->visible_count++] = gpu;
    }

    if (gpus->visible_count > 0 && strcmp(vendor, RWI_AMD) == 0) {
        const char *hip = getenv("HIP_VISIBLE_DEVICES") ? "HIP_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES";
        apply_variable(inventory, "ROCR_VISIBLE_DEVICES", (dialect){REPEAT_ENDS_LIST, resolve_rocr}, spare);
        apply_variable(inventory, hip, (dialect){REPEAT_IS_SKIPPED, resolve_hip}, spare);
    } else if (gpus->visible_count > 0) {
        warn_of_mixed_models(inventory);
        apply_variable(inventory, "CUDA_VISIBLE_DEVICES", (dialect){REPEAT_VOIDS_LIST, resolve_cuda}, spare);
        apply_mig(inventory);
    }
    free(spare);
}
