
#include "base/error.h"
#include "checkpoint/directory.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

rw_status rwi_fail_operation(const char *operation, const char *path)
{
    bool is_lacking = errno == EPERM || errno == ESPIPE || errno == ENOSYS || errno == ENOTSUP ||
                      errno == EINVAL || errno == EBADF;
    rw_status status = rwi_fail_errno(RW_ERR_IO, "cannot %s %s", operation, path);
    if (is_lacking)
        rwi_record(
            "%s. This file system cannot hold a run, as most mounts of a bucket cannot; put the run "
            "directory on a disk and copy it to the bucket, or give rclone mount --vfs-cache-mode writes",
            rw_last_error());
    return status;
}

/* Each trial gives NULL, or the operation that failed, with errno set. */
typedef const char *(*trial)(int fd);

static bool put(int fd, const char *text)
{
    errno = ENOSPC; /* What a short write means. */
    return write(fd, text, strlen(text)) == (ssize_t)strlen(text);
}

/* As a rank's file is written. */
static const char *rewrite_start(int fd)
{
    if (!put(fd, "-bc"))
        return "write to a file in";
    if (lseek(fd, 0, SEEK_SET) != 0 || !put(fd, "a"))
        return "rewrite the start of a file in";
    return fsync(fd) == 0 ? NULL : "sync a file in";
}

/* As the trace is, after a resume. */
static const char *cut_and_append(int fd)
{
    if (ftruncate(fd, 2) != 0)
        return "shorten a file in";
    return put(fd, "d") ? NULL : "append to a file in";
}

static const char *read_back(int fd)
{
    char text[8] = "";
    ssize_t count = pread(fd, text, sizeof text - 1, 0);
    errno = count < 0 ? errno : ENOTSUP;
    return strcmp(text, "abd") == 0 ? NULL : "read back what was written in";
}

static const char *try_on(const char *path, int flags, trial attempt)
{
    int fd = open(path, flags | O_CLOEXEC, 0666);
    if (fd < 0)
        return flags & O_CREAT ? "create a file in" : "open a file again in";
    const char *failed = attempt(fd);
    int reason = errno;
    if (close(fd) != 0 && !failed)
        return "close a file in";
    errno = reason;
    return failed;
}

static const char *try_all(const char *draft, const char *final)
{
    const char *failed = try_on(draft, O_WRONLY | O_CREAT | O_TRUNC, rewrite_start);
    if (!failed)
        failed = try_on(draft, O_WRONLY | O_APPEND, cut_and_append);
    if (!failed && rename(draft, final) != 0)
        failed = "rename a file in";
    if (!failed)
        failed = try_on(final, O_RDONLY, read_back);
    if (!failed && unlink(final) != 0)
        failed = "remove a file in";
    return failed;
}

/* The names are fixed, so that each start clears what a killed one has left. */
rw_status rwi_probe_directory(const char *directory)
{
    rwi_path draft = rwi_path_join(directory, ".probe.tmp"), final = rwi_path_join(directory, ".probe");
    const char *failed = try_all(draft.text, final.text);
    if (!failed)
        return RW_OK;
    /* A disk that is full now may have room once the first save has cleared an unfinished step. */
    rw_status status = errno == ENOSPC || errno == EDQUOT ? RW_OK : rwi_fail_operation(failed, directory);
    unlink(draft.text);
    unlink(final.text);
    return status;
}
