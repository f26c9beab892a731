/* An rw_gpus while it is being filled in, and the sources that fill it. */
#ifndef RWI_HW_INVENTORY_H
#define RWI_HW_INVENTORY_H

#include "base/error.h"

#include <rankwise/hw.h>

#include <hwloc.h>

#define RWI_NVIDIA "nvidia"
#define RWI_AMD "amd"

typedef struct rwi_gpu {
    rw_gpu gpu;
    const struct rwi_gpu *parent; /* Of a MIG instance. */
    unsigned gpu_instance, compute_instance;
    void *nvml_device;         /* Only while NVML is initialised. */
    hwloc_bitmap_t local_cpus; /* The driver's opinion, or NULL. */
    uint64_t xgmi_hive;
} rwi_gpu;

typedef struct rwi_inventory {
    rw_gpus gpus;
    rwi_gpu **devices; /* Whole GPUs in the driver's order, with MIG instances among them. */
    size_t device_count, device_capacity;
    const rw_gpu **visible, **installed;
    rw_warning *warnings;
    size_t warning_capacity;
    char **strings;
    size_t string_count, string_capacity;
    bool out_of_memory; /* Checked once, by rwi_inventory_finish(). */
} rwi_inventory;

rwi_inventory *rwi_inventory_create(void);

/* Hands the inventory over, or destroys it and fails if memory ran out on the way. */
RW_NODISCARD rw_status rwi_inventory_finish(rwi_inventory *inventory, bool quiet, rw_gpus **out);

/* A new device of which nothing is known, or NULL. */
rwi_gpu *rwi_inventory_add(rwi_inventory *inventory, const char *vendor);

/* Text that lasts as long as the inventory. */
const char *rwi_inventory_text(rwi_inventory *inventory, const char *format, ...) RWI_PRINTF(2);

void rwi_inventory_add_warning(rwi_inventory *inventory, rw_warning warning);
#define rwi_inventory_warn(inventory, remedy, ...)                                                           \
    rwi_inventory_add_warning(inventory, (rw_warning){rwi_inventory_text(inventory, __VA_ARGS__), remedy})

void rwi_inventory_sort_by_address(rwi_inventory *inventory);

void rwi_gpu_set_address(rwi_gpu *device, unsigned domain, unsigned bus, unsigned slot, unsigned function);

/* Lists the installed GPUs, and applies `vendor`'s visible-device variables to that vendor's. */
void rwi_inventory_choose_visible(rwi_inventory *inventory, const char *vendor);

/* The sources. Each returns whether it found a usable GPU, and has then chosen the visible ones. */
bool rwi_read_nvidia(rwi_inventory *inventory, const char *library);
bool rwi_read_amd(rwi_inventory *inventory, const char *root);

RW_NODISCARD rw_status rwi_read_recorded_gpus(hwloc_topology_t topology, bool quiet, rw_gpus **out);

/* Settles both verdicts, over whatever the source said of peer-to-peer. */
void rwi_judge_interconnect(rwi_inventory *inventory, const char *root);

#endif
