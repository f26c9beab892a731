#include "base/memory.h"
#include "hw/inventory.h"

rw_status rw_gpus_create(const rw_gpus_options *options, rw_gpus **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    rw_gpus_options opts = RW_GPUS_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&opts, sizeof opts, options));
    rwi_inventory *inventory = rwi_inventory_create();
    if (!inventory)
        return RW_ERR_NOMEM;

    const char *root = opts.root ? opts.root : "";
    if (!rwi_read_nvidia(inventory, opts.nvml_library ? opts.nvml_library : "libnvidia-ml.so.1") &&
        !rwi_read_amd(inventory, root)) {
        inventory->gpus.source =
            rwi_inventory_text(inventory, "%s, and sysfs has no usable AMD GPU", inventory->gpus.source);
        rwi_inventory_choose_visible(inventory, RWI_NVIDIA);
    }
    rwi_judge_interconnect(inventory, root);
    return rwi_inventory_finish(inventory, opts.quiet, out);
}
