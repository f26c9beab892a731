/* The names in a run directory, and listing them. */
#ifndef RWI_CHECKPOINT_DIRECTORY_H
#define RWI_CHECKPOINT_DIRECTORY_H

#include <rankwise/base.h>

#include <inttypes.h>
#include <limits.h>

#define RWI_NO_STEP UINT64_MAX

#define RWI_MANIFEST_NAME "manifest.json"
/* Marks a step that is being saved or removed. It and the manifest are one file, renamed, so a step that was
 * committed never bears the mark. */
#define RWI_UNFINISHED_NAME "unfinished"
#define RWI_RANK_FILE_NAME "rank-%05d.safetensors"

/* Paths are built in buffers of this type. A directory that has passed rwi_path_absolute() leaves room for
 * every name below it. */
typedef struct rwi_path {
    char text[PATH_MAX];
} rwi_path;

/* Makes a caller's path absolute, so that a later chdir() changes nothing. Refuses a URL. */
RW_NODISCARD rw_status rwi_path_absolute(const char *path, rwi_path *out);

rwi_path rwi_path_join(const char *directory, const char *format, ...) __attribute__((format(printf, 2, 3)));
rwi_path rwi_steps_path(const char *run_dir);
rwi_path rwi_step_path(const char *run_dir, uint64_t step);

typedef rw_status (*rwi_name_visitor)(void *context, const char *name);

/* A missing directory has no names. */
RW_NODISCARD rw_status rwi_visit_names(const char *directory, rwi_name_visitor visit, void *context);

/* The numbers N, ascending, for which `directory` has the name `prefix` N `suffix`, with N padded to nine
 * digits. A missing directory has none. free() `*numbers`. */
RW_NODISCARD rw_status rwi_list_numbered(const char *directory, const char *prefix, const char *suffix,
                                         uint64_t **numbers, size_t *count);

typedef enum rwi_step_kind {
    RWI_STEP_COMMITTED = 1,
    RWI_STEP_UNFINISHED = 2, /* It is marked so, or holds no data. */
    RWI_STEP_ORPHANED = 4,   /* It has lost its manifest, and may have been committed. */
} rwi_step_kind;

RW_NODISCARD rw_status rwi_classify_step(const char *step_dir, rwi_step_kind *kind);

/* The steps of any of `kinds`, ascending. free() `*steps`. */
RW_NODISCARD rw_status rwi_list_steps(const char *run_dir, unsigned kinds, uint64_t **steps, size_t *count);

/* Likewise in a directory that a user has named, which must exist. */
RW_NODISCARD rw_status rwi_list_steps_checked(const char *run_dir, unsigned kinds, uint64_t **steps,
                                              size_t *count);

/* One that is missing is no failure. */
RW_NODISCARD rw_status rwi_remove_file(const char *path);

/* Uncommits a step durably, and then removes its files. Files that no save wrote stay. */
RW_NODISCARD rw_status rwi_remove_step(const char *run_dir, uint64_t step);

/* Renames a step to a name that no listing finds, and gives that name. */
RW_NODISCARD rw_status rwi_move_step_aside(const char *run_dir, uint64_t step, rwi_path *moved);

/* Tries on one small file each operation that saves and the trace need. Only the holder of the lease may. */
RW_NODISCARD rw_status rwi_probe_directory(const char *directory);

/* Fails with errno's text. Where that says that the file system lacks the operation, it gives the remedy. */
RW_NODISCARD rw_status rwi_fail_operation(const char *operation, const char *path);

#endif
