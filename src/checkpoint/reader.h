/* The inside of an open step. */
#ifndef RWI_CHECKPOINT_READER_H
#define RWI_CHECKPOINT_READER_H

#include "base/error.h"
#include "checkpoint/directory.h"
#include "checkpoint/rank_file.h"

/* A step may have more files than a process may have open. */
#define RWI_OPEN_FILES 32

typedef struct rwi_open_file {
    const rwi_listed_file *file;
    int fd;
} rwi_open_file;

struct rw_checkpoint {
    rwi_path directory;
    rwi_manifest manifest;
    rwi_file_index *indexes;            /* Like the manifest's files. */
    rwi_open_file open[RWI_OPEN_FILES]; /* None between calls. */
    char *block;
    /* The first damage that a read has met, or "". This tells damage from a caller's own RW_ERR_FORMAT. */
    char damage[RWI_MESSAGE_BYTES];
};

/* rw_checkpoint_open(), for a path that is known to be an absolute run directory. */
RW_NODISCARD rw_status rwi_checkpoint_open_step(const char *run_dir, uint64_t step, rw_checkpoint **out);

/* Likewise from a manifest that has been read already. `step` may be RW_NEWEST_STEP, for any. */
RW_NODISCARD rw_status rwi_checkpoint_open_text(const rwi_path *directory, uint64_t step, const char *text,
                                                size_t bytes, rw_checkpoint **out);

#endif
