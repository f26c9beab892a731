/* Whole reads, whole writes and durable files. `path` beside a descriptor is only for messages. */
#ifndef RWI_BASE_FILE_H
#define RWI_BASE_FILE_H

#include "base/error.h"

RW_NODISCARD rw_status rwi_write_all(int fd, const char *path, const void *data, size_t bytes);

/* RW_ERR_FORMAT if the file ends first. */
RW_NODISCARD rw_status rwi_read_at(int fd, const char *path, void *data, size_t bytes, uint64_t offset);

/* Reads a file or a pipe of at most `limit_bytes`, and adds a NUL. free() `*data`; `bytes` may be NULL.
 * RW_ERR_NOT_FOUND if it does not exist, RW_ERR_OVERFLOW past the limit. */
RW_NODISCARD rw_status rwi_read_file(const char *path, size_t limit_bytes, char **data, size_t *bytes);

/* Reads the start of a small file as text, less its final newline. On failure the text is empty, and errno
 * says why. */
bool rwi_sysfs_read(char *text, size_t text_bytes, const char *path_format, ...) RWI_PRINTF(3);

/* Opens a regular file, and gives its size. RW_ERR_NOT_FOUND, or RW_ERR_FORMAT for another kind. */
RW_NODISCARD rw_status rwi_open_regular(const char *path, int flags, int *fd, uint64_t *bytes);

/* Syncs and closes. The descriptor is closed on failure too. */
RW_NODISCARD rw_status rwi_sync_and_close(int fd, const char *path);

/* The same after writing that ended with `written`. If that failed, it only closes. */
RW_NODISCARD rw_status rwi_finish_file(int fd, const char *path, rw_status written);

RW_NODISCARD rw_status rwi_sync_directory(const char *path);

/* Syncs the directory that holds `path`, which makes a new name in it durable. */
RW_NODISCARD rw_status rwi_sync_parent(const char *path);

/* RW_ERR_INVALID for a path such as s3://bucket/run, which would otherwise become a local folder. */
RW_NODISCARD rw_status rwi_refuse_url(const char *path);

/* Like mkdir -p, and durable. Refuses a URL. Several processes may race on one path. */
RW_NODISCARD rw_status rwi_make_directories(const char *path);

/* Whether both exist, and are one file. */
bool rwi_is_same_file(const char *path, const char *other_path);

/* Opens a new file to write. One that was left under that name is removed and not emptied, since a copy of
 * its directory that was made with hard links may share it. */
RW_NODISCARD rw_status rwi_create_draft(const char *path, int *fd);

/* Renames a finished draft to `path`, durably. If `written` or the renaming failed, the draft is removed. */
RW_NODISCARD rw_status rwi_commit_draft(const char *draft, const char *path, rw_status written);

/* Replaces `path` whole or not at all, durably: write under a temporary name, sync, rename, sync. */
RW_NODISCARD rw_status rwi_publish_file(const char *path, const void *data, size_t bytes);

#endif
