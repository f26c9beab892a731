/* What the rest of this room needs of an open step. */
#ifndef RWI_CHECKPOINT_READER_H
#define RWI_CHECKPOINT_READER_H

#include "checkpoint/manifest.h"

/* rw_checkpoint_open(), for a path that is known to be an absolute run directory. */
RW_NODISCARD rw_status rwi_checkpoint_open_step(const char *run_dir, uint64_t step, rw_checkpoint **out);

const rwi_manifest *rwi_checkpoint_manifest(const rw_checkpoint *checkpoint);

/* The first damage that a read has met, or NULL. This tells damage from a caller's own RW_ERR_FORMAT. */
const char *rwi_checkpoint_damage(const rw_checkpoint *checkpoint);

RW_NODISCARD rw_status rwi_checkpoint_read_region(rw_checkpoint *checkpoint, size_t tensor,
                                                  const rwi_region *region, void *data);

/* Checks every byte of one `share` of the files, out of `shares`. */
RW_NODISCARD rw_status rwi_checkpoint_verify_share(rw_checkpoint *checkpoint, int share, int shares);

/* Checks only that each file is there, at its size. */
RW_NODISCARD rw_status rwi_checkpoint_check_sizes(rw_checkpoint *checkpoint);

#endif
