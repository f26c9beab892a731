#include "checkpoint/manifest.h"

#include "base/memory.h"

#include <stdlib.h>

void rwi_manifest_clear(rwi_manifest *manifest)
{
    for (size_t i = 0; i < manifest->layout_count; i++) {
        rwi_layout *layout = &manifest->layouts[i];
        for (size_t j = 0; j < layout->piece_count; j++) {
            free(layout->pieces[j].region);
            free(layout->pieces[j].ranks);
        }
        free(layout->pieces);
    }
    free(manifest->layouts);
    free(manifest->tensors);
    free(manifest->files);
    free((void *)manifest->info.schedule);
    free((void *)manifest->info.metadata);
    rwi_table_clear(&manifest->names);
    json_decref(manifest->frozen);
    *manifest = (rwi_manifest){0};
}

rw_status rwi_manifest_set_info(rwi_manifest *manifest, const rw_checkpoint_info *info)
{
    manifest->info = *info;
    manifest->info.struct_size = sizeof *info;
    manifest->info.schedule = rwi_strdup(info->schedule ? info->schedule : "");
    manifest->info.metadata = rwi_strdup(info->metadata ? info->metadata : "null");
    return manifest->info.schedule && manifest->info.metadata ? RW_OK : RW_ERR_NOMEM;
}

void rwi_manifest_set_stored(rwi_manifest *manifest, size_t tensor, rw_dtype dtype, size_t layout)
{
    const rwi_layout *cut = &manifest->layouts[layout];
    manifest->tensors[tensor] = (rwi_listed_tensor){
        .view = {manifest->names.keys[tensor].data, dtype, cut->ndim, cut->shape, NULL},
        .stored = tensor,
        .layout = layout,
        .parts = 1,
        .last_finite_step = RWI_NO_STEP,
    };
}

void rwi_manifest_set_shared(rwi_manifest *manifest, size_t tensor, size_t stored)
{
    manifest->tensors[tensor] = manifest->tensors[stored];
    manifest->tensors[tensor].view.name = manifest->names.keys[tensor].data;
    manifest->tensors[tensor].view.same_as = manifest->tensors[stored].view.name;
}

bool rwi_layout_is_exact(const rwi_layout *layout, int64_t *held)
{
    uint64_t weight = 0;
    *held = 0;
    for (size_t i = 0; i < layout->piece_count; i++) {
        weight += rwi_region_weight(layout->pieces[i].region);
        if (!rwi_add_fits(*held, layout->pieces[i].region->elements, held)) {
            *held = INT64_MAX;
            return false;
        }
    }
    return *held == layout->elements && weight == rwi_shape_weight(layout->shape, layout->ndim);
}

rw_range rwi_part_range(int64_t elements, int parts, int part)
{
    uint64_t total = (uint64_t)elements, each = (total + (uint64_t)parts - 1) / (uint64_t)parts;
    uint64_t start = RWI_MIN(each * (uint64_t)part, total);
    return (rw_range){(int64_t)start, (int64_t)RWI_MIN(start + each, total)};
}
