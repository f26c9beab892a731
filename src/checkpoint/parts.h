/* Reading and checking the bytes in an open step's files. */
#ifndef RWI_CHECKPOINT_PARTS_H
#define RWI_CHECKPOINT_PARTS_H

#include "checkpoint/reader.h"

/* Copies what one piece of a tensor has of `region` to its place in `data`. Files stay open for the next. */
RW_NODISCARD rw_status rwi_read_piece(rw_checkpoint *checkpoint, size_t tensor, const rwi_piece *piece,
                                      const rwi_region *region, void *data);

/* Ends a series of those: closes the files, and notes whether `status` is damage. */
RW_NODISCARD rw_status rwi_read_conclude(rw_checkpoint *checkpoint, rw_status status);

/* Fills `data` from all of the tensor's pieces, and concludes. */
RW_NODISCARD rw_status rwi_checkpoint_read_region(rw_checkpoint *checkpoint, size_t tensor,
                                                  const rwi_region *region, void *data);

/* Checks every byte of one `share` of the files, out of `shares`. */
RW_NODISCARD rw_status rwi_checkpoint_verify_share(rw_checkpoint *checkpoint, int share, int shares);

/* Counts in the blocks of a tensor that hold its first `limit_bytes`, as they lie in the files. */
RW_NODISCARD rw_status rwi_checkpoint_count_nonfinite(rw_checkpoint *checkpoint, size_t tensor,
                                                      uint64_t limit_bytes, rwi_nonfinite *out);

/* Checks only that each file is there, at its size. */
RW_NODISCARD rw_status rwi_checkpoint_check_sizes(rw_checkpoint *checkpoint);

#endif
