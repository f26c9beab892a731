/* The small files that a run keeps beside its checkpoints. */
#ifndef RWI_RUN_FILES_H
#define RWI_RUN_FILES_H

#include <rankwise/base.h>

#include <jansson.h>
#include <limits.h>

#define RWI_STOP_FILE "stop"
#define RWI_STATUS_FILE "status.json"
#define RWI_DATA_FILE "data.json"
#define RWI_REQUEUE_FILE "requeue.json"

/* Longer than any path that the system accepts, so a path that was cut is refused there. */
typedef struct rwi_run_path {
    char text[PATH_MAX + 64];
} rwi_run_path;

rwi_run_path rwi_run_file(const char *run_dir, const char *name);

/* An object for json_decref(). RW_ERR_NOT_FOUND without the file. */
RW_NODISCARD rw_status rwi_run_file_read(const char *run_dir, const char *name, json_t **object);

/* Replaces the file whole. Takes `object`, which may be NULL for lack of memory. */
RW_NODISCARD rw_status rwi_run_file_write(const char *run_dir, const char *name, json_t *object,
                                          bool durably);

/* A JSON string of any bytes: in text that is not UTF-8, all but ASCII become '?'. */
json_t *rwi_json_message(const char *text);

#endif
