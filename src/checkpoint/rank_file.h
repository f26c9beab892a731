/* One rank's file in a step: safetensors, with the checksum of each block of each tensor in its header. */
#ifndef RWI_CHECKPOINT_RANK_FILE_H
#define RWI_CHECKPOINT_RANK_FILE_H

#include "checkpoint/manifest.h"
#include "checkpoint/staging.h"

/* Writes and syncs `shares` of the tensors' local elements, straight from their memory or through the stage,
 * and describes the file in `out`. If all are empty there is no file, and `out->bytes` is 0. It adds to
 * each tensor's `nonfinite` on the way. */
RW_NODISCARD rw_status rwi_rank_file_write(const char *step_dir, int rank, const rw_tensor *tensors,
                                           const rw_range *shares, size_t count, const rwi_stage *stage,
                                           rwi_nonfinite *nonfinite, rwi_listed_file *out);

/* Where a file keeps its part of one tensor. */
typedef struct rwi_extent {
    size_t tensor;
    uint64_t offset, bytes;
    size_t first_checksum;
} rwi_extent;

/* A file's header. A zeroed one has not been read. */
typedef struct rwi_file_index {
    rwi_extent *extents; /* By ascending tensor. */
    size_t extent_count;
    uint64_t *checksums;
    size_t checksum_count, checksum_capacity;
} rwi_file_index;

/* Opens the file, and checks its size. RW_ERR_FORMAT for damage, or RW_ERR_NOT_FOUND. */
RW_NODISCARD rw_status rwi_rank_file_open(const char *path, const rwi_listed_file *file, int *fd);

/* Reads the header, and checks it against the manifest. RW_ERR_FORMAT for damage. */
RW_NODISCARD rw_status rwi_file_index_read(int fd, const char *path, const rwi_manifest *manifest,
                                           const rwi_listed_file *file, rwi_file_index *out);
const rwi_extent *rwi_file_index_find(const rwi_file_index *index, size_t tensor);
void rwi_file_index_clear(rwi_file_index *index);

#endif
