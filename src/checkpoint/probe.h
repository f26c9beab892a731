/* Finding out, before any training, whether a file system can hold a run. */
#ifndef RWI_CHECKPOINT_PROBE_H
#define RWI_CHECKPOINT_PROBE_H

#include <rankwise/base.h>

/* Tries on one small file each operation that saves and the trace need. Only the holder of the lease may. */
RW_NODISCARD rw_status rwi_probe_directory(const char *directory);

/* Fails with errno's text. Where that says that the file system lacks the operation, it gives the remedy. */
RW_NODISCARD rw_status rwi_fail_operation(const char *operation, const char *path);

#endif
