/* The names in a run directory, and listing them. */
#ifndef RWI_CHECKPOINT_DIRECTORY_H
#define RWI_CHECKPOINT_DIRECTORY_H

#include <rankwise/base.h>

#include <inttypes.h>
#include <limits.h>

#define RWI_MANIFEST_NAME "manifest.json"
#define RWI_RANK_FILE_NAME "rank-%05d.safetensors"

/* Paths are built in buffers of this type. A directory that has passed rwi_path_absolute() leaves room for
 * every name below it. */
typedef struct rwi_path {
    char text[PATH_MAX];
} rwi_path;

/* Makes a caller's path absolute, so that a later chdir() changes nothing. */
RW_NODISCARD rw_status rwi_path_absolute(const char *path, rwi_path *out);

rwi_path rwi_path_join(const char *directory, const char *format, ...) __attribute__((format(printf, 2, 3)));
rwi_path rwi_steps_path(const char *run_dir);
rwi_path rwi_step_path(const char *run_dir, uint64_t step);

/* The numbers N, ascending, for which `directory` has the name `prefix` N `suffix`, with N padded to nine
 * digits. A missing directory has none. free() `*numbers`. */
RW_NODISCARD rw_status rwi_list_numbered(const char *directory, const char *prefix, const char *suffix,
                                         uint64_t **numbers, size_t *count);

/* The steps whose directories have a manifest, or else those that have none. */
RW_NODISCARD rw_status rwi_list_steps(const char *run_dir, bool committed, uint64_t **steps, size_t *count);

/* Opens a regular file to read, and gives its size. RW_ERR_NOT_FOUND, or RW_ERR_FORMAT for another kind. */
RW_NODISCARD rw_status rwi_open_regular(const char *path, int *fd, uint64_t *bytes);

/* Uncommits a step durably, and then removes its files. Files that no save wrote stay. */
RW_NODISCARD rw_status rwi_remove_step(const char *run_dir, uint64_t step);

/* Renames a step to a name that no listing finds, and gives that name. */
RW_NODISCARD rw_status rwi_move_step_aside(const char *run_dir, uint64_t step, rwi_path *moved);

#endif
