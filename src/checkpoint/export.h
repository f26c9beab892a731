/* An export: export_names.c chooses its tensors, and export.c writes them. */
#ifndef RWI_CHECKPOINT_EXPORT_H
#define RWI_CHECKPOINT_EXPORT_H

#include "checkpoint/reader.h"
#include "checkpoint/safetensors.h"

typedef struct rwi_export_list {
    rwi_safetensor *entries; /* In the manifest's order. Each one's number is its tensor's there. */
    size_t count;
    json_t *metadata;
    rwi_table names;
} rwi_export_list;

/* Clear `out` whatever the result. */
RW_NODISCARD rw_status rwi_export_list_make(const rw_checkpoint *checkpoint, const rw_export_options *options,
                                            rwi_export_list *out);
void rwi_export_list_clear(rwi_export_list *list);

#endif
