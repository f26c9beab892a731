#include "checkpoint/tally.h"

#include "base/memory.h"
#include "checkpoint/checksum.h"

#include <string.h>

typedef struct scan {
    rw_dtype dtype;
    rwi_nonfinite *counts;
} scan;

static rw_status count_bytes(void *context, const char *data, size_t bytes)
{
    const scan *of = context;
    rwi_nonfinite_count(of->dtype, data, bytes, of->counts);
    return RW_OK;
}

rw_status rwi_tally_scan(const rw_tensor *tensors, const rw_range *shares, size_t count,
                         const rwi_stage *stage, rwi_nonfinite *nonfinite)
{
    for (size_t i = 0; i < count; i++) {
        if (shares[i].stop > shares[i].start && rwi_dtype_is_float(tensors[i].dtype))
            RWI_TRY(rwi_stage_visit(stage, &tensors[i], shares[i], count_bytes,
                                    &(scan){tensors[i].dtype, &nonfinite[i]}));
    }
    return RW_OK;
}

static uint64_t checksum_of(const char *name)
{
    return rwi_checksum(name, strlen(name));
}

size_t rwi_tally_pack(const rw_tensor *tensors, const rwi_nonfinite *nonfinite, size_t count, rwi_tally *out)
{
    size_t packed = 0;
    for (size_t i = 0; i < count; i++) {
        if (rwi_nonfinite_any(nonfinite[i]))
            out->items[packed++] = (struct rwi_tally_item){checksum_of(tensors[i].name), nonfinite[i]};
    }
    return sizeof *out + packed * sizeof *out->items;
}

/* `checksums` is numbered like the tensors. It is made only when it is first needed. */
static rw_status add_item(rwi_manifest *manifest, rwi_table *checksums, struct rwi_tally_item item)
{
    size_t number;
    for (size_t i = checksums->count; i < manifest->tensor_count; i++) {
        uint64_t checksum = checksum_of(manifest->tensors[i].view.name);
        RWI_TRY(rwi_table_add(checksums, &checksum, sizeof checksum, &number));
    }
    if (rwi_table_find(checksums, &item.name_checksum, sizeof item.name_checksum, &number)) {
        rwi_nonfinite *total = &manifest->tensors[number].nonfinite;
        total->nan += item.counts.nan;
        total->plus_inf += item.counts.plus_inf;
        total->minus_inf += item.counts.minus_inf;
    }
    return RW_OK;
}

rw_status rwi_tally_merge(const rw_blob *tallies, rwi_manifest *manifest)
{
    rwi_table checksums = {0};
    rw_status status = RW_OK;
    for (const rw_blob *tally = tallies; tally < tallies + manifest->world_size; tally++) {
        rwi_listed_file *file = memcpy(&manifest->files[manifest->file_count], tally->data, sizeof *file);
        manifest->file_count += file->bytes > 0;
        struct rwi_tally_item item;
        for (size_t at = sizeof(rwi_tally); at < tally->bytes && status == RW_OK; at += sizeof item) {
            memcpy(&item, (const char *)tally->data + at, sizeof item);
            status = add_item(manifest, &checksums, item);
        }
    }
    rwi_table_clear(&checksums);
    for (size_t i = 0; i < manifest->tensor_count; i++)
        manifest->tensors[i].nonfinite = manifest->tensors[manifest->tensors[i].stored].nonfinite;
    manifest->has_counts = true;
    return status;
}
