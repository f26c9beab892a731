/* Adding up, on rank 0, the NaNs and infinities that each rank has counted in its shares of the tensors. */
#ifndef RWI_CHECKPOINT_TALLY_H
#define RWI_CHECKPOINT_TALLY_H

#include "checkpoint/manifest.h"
#include "checkpoint/staging.h"

/* What a rank sends to rank 0 once it has gone through its shares. */
typedef struct rwi_tally {
    rwi_listed_file file;
    struct rwi_tally_item {
        uint64_t name_checksum;
        rwi_nonfinite counts;
    } items[]; /* Only for the tensors in which it found any. */
} rwi_tally;

/* Counts without writing. */
RW_NODISCARD rw_status rwi_tally_scan(const rw_tensor *tensors, const rw_range *shares, size_t count,
                                      const rwi_stage *stage, rwi_nonfinite *nonfinite);

/* `out` has room for `count` items. Gives the bytes of it to send. */
size_t rwi_tally_pack(const rw_tensor *tensors, const rwi_nonfinite *nonfinite, size_t count, rwi_tally *out);

/* Fills in the files of a planned manifest, and its counts, from every rank's tally. */
RW_NODISCARD rw_status rwi_tally_merge(const rw_blob *tallies, rwi_manifest *manifest);

#endif
