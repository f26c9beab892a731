#include "base/file.h"

#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define READ_CHUNK_BYTES 4096
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

rw_status rwi_write_all(int fd, const char *path, const void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t count = write(fd, (const char *)data + done, bytes - done);
        if (count >= 0)
            done += (size_t)count;
        else if (errno != EINTR)
            return rwi_fail_errno(RW_ERR_IO, "cannot write %s", path);
    }
    return RW_OK;
}

rw_status rwi_read_at(int fd, const char *path, void *data, size_t bytes, uint64_t offset)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t count = pread(fd, (char *)data + done, bytes - done, (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0)
            return rwi_fail(RW_ERR_FORMAT, "%s is truncated: it ends before byte %zu", path, offset + bytes);
        else if (errno != EINTR)
            return rwi_fail_errno(RW_ERR_IO, "cannot read %s", path);
    }
    return RW_OK;
}

static rw_status read_to_end(int fd, const char *path, size_t limit_bytes, char **data, size_t *bytes)
{
    size_t capacity = 0;
    for (*bytes = 0; *bytes <= limit_bytes;) {
        RWI_TRY(rwi_reserve(data, &capacity, *bytes + READ_CHUNK_BYTES, 1));
        ssize_t count = read(fd, *data + *bytes, capacity - *bytes);
        if (count == 0) {
            (*data)[*bytes] = '\0';
            return RW_OK;
        }
        if (count > 0)
            *bytes += (size_t)count;
        else if (errno != EINTR)
            return rwi_fail_errno(RW_ERR_IO, "cannot read %s", path);
    }
    return rwi_fail(RW_ERR_OVERFLOW, "%s is larger than the limit of %zu bytes", path, limit_bytes);
}

rw_status rwi_read_file(const char *path, size_t limit_bytes, char **data, size_t *bytes)
{
    *data = NULL;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return rwi_fail_errno(errno == ENOENT ? RW_ERR_NOT_FOUND : RW_ERR_IO, "cannot open %s", path);
    size_t length;
    rw_status status = read_to_end(fd, path, limit_bytes, data, &length);
    close(fd);
    if (status != RW_OK) {
        free(*data);
        *data = NULL;
    } else if (bytes) {
        *bytes = length;
    }
    return status;
}

bool rwi_sysfs_read(char *text, size_t text_bytes, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list args;
    va_start(args, path_format);
    vsnprintf(path, sizeof path, path_format, args);
    va_end(args);

    text[0] = '\0';
    FILE *stream = fopen(path, "re");
    if (!stream)
        return false;
    size_t length = fread(text, 1, text_bytes - 1, stream);
    int error = ferror(stream) ? errno : 0;
    fclose(stream);
    if (length > 0 && text[length - 1] == '\n')
        length--;
    text[error ? 0 : length] = '\0';
    errno = error;
    return !error;
}

rw_status rwi_open_regular(const char *path, int flags, int *fd, uint64_t *bytes)
{
    /* Without O_NONBLOCK, opening a pipe would wait for its other end. */
    *fd = open(path, flags | O_CLOEXEC | O_NONBLOCK, 0666);
    if (*fd < 0)
        return rwi_fail_errno(errno == ENOENT ? RW_ERR_NOT_FOUND : RW_ERR_IO, "cannot open %s", path);
    struct stat info;
    rw_status status = RW_OK;
    if (fstat(*fd, &info) != 0)
        status = rwi_fail_errno(RW_ERR_IO, "cannot find the size of %s", path);
    else if (!S_ISREG(info.st_mode))
        status = rwi_fail(RW_ERR_FORMAT, "%s is not a regular file; move it away", path);
    if (status != RW_OK) {
        close(*fd);
        *fd = -1;
        return status;
    }
    *bytes = (uint64_t)info.st_size;
    return RW_OK;
}

rw_status rwi_sync_and_close(int fd, const char *path)
{
    rw_status status = fsync(fd) == 0 ? RW_OK : rwi_fail_errno(RW_ERR_IO, "cannot sync %s", path);
    if (close(fd) != 0 && status == RW_OK)
        status = rwi_fail_errno(RW_ERR_IO, "cannot close %s", path);
    return status;
}

rw_status rwi_finish_file(int fd, const char *path, rw_status written)
{
    if (written == RW_OK)
        return rwi_sync_and_close(fd, path);
    close(fd);
    return written;
}

rw_status rwi_sync_directory(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot open the directory %s", path);
    /* Some network file systems have no directory sync, and commit names by themselves. */
    bool synced = fsync(fd) == 0 || errno == EINVAL || errno == ENOTSUP;
    rw_status status = synced ? RW_OK : rwi_fail_errno(RW_ERR_IO, "cannot sync the directory %s", path);
    close(fd);
    return status;
}

rw_status rwi_sync_parent(const char *path)
{
    char *copy = rwi_strdup(path);
    if (!copy)
        return RW_ERR_NOMEM;
    rw_status status = rwi_sync_directory(dirname(copy));
    free(copy);
    return status;
}

static rw_status make_directory(const char *path)
{
    if (mkdir(path, 0777) == 0)
        return rwi_sync_parent(path);
    int reason = errno;
    struct stat info;
    if (stat(path, &info) == 0 && S_ISDIR(info.st_mode))
        return RW_OK;
    errno = reason == EEXIST ? ENOTDIR : reason;
    return rwi_fail_errno(RW_ERR_IO, "cannot create the directory %s", path);
}

static bool starts_with_scheme(const char *name)
{
    size_t length = strspn(name, LETTERS "0123456789+.-_:");
    return length > 1 && strchr(LETTERS, name[0]) && name[length - 1] == ':' && name[length] == '/';
}

/* The length of scp's USER@HOST or of rclone's REMOTE before a colon, or 0. Since "lr:0.1/run" is a good
 * local path, only the usual names of remotes are known. */
static size_t remote_length(const char *path)
{
    static const char *const remotes[] = {"s3", "gs", "gcs", "r2", "b2", "azure", "gdrive", "remote"};
    size_t length = strcspn(path, ":/");
    if (path[length] != ':')
        return 0;
    bool is_remote = memchr(path, '@', length) && strspn(path + length + 1, "/~") > 0;
    for (size_t i = 0; i < RWI_COUNT(remotes); i++)
        is_remote |= strlen(remotes[i]) == length && strncmp(path, remotes[i], length) == 0;
    return is_remote ? length : 0;
}

/* Python's pathlib spells a URL with one slash, and may put the current directory before it. Such a name is
 * let through only where it is a folder already, which "./" before it can then reach. */
rw_status rwi_refuse_url(const char *path)
{
    size_t remote = remote_length(path);
    bool is_url = remote > 0 || starts_with_scheme(path);
    for (const char *slash = strchr(path, '/'); slash && !is_url; slash = strchr(slash + 1, '/')) {
        if (!starts_with_scheme(slash + 1))
            continue;
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s", (int)(strchr(slash + 1, '/') - path), path);
        is_url = access(folder, F_OK) != 0;
    }
    if (!is_url)
        return RW_OK;
    /* The rest of a URL may hold a password. */
    const char *end = remote > 0 ? path + remote : strstr(path, ":/");
    return rwi_fail(RW_ERR_INVALID,
                    "%.*s:... is a URL or a remote path, but rankwise reads and writes only mounted file "
                    "systems; give a path "
                    "on a disk, and copy to or from there",
                    (int)(end - path), path);
}

rw_status rwi_make_directories(const char *path)
{
    RWI_TRY(rwi_refuse_url(path));
    char *prefix = rwi_strdup(path);
    if (!prefix)
        return RW_ERR_NOMEM;
    rw_status status = RW_OK;
    for (char *slash = strchr(prefix + strspn(prefix, "/"), '/'); slash && status == RW_OK;
         slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        status = make_directory(prefix);
        *slash = '/';
    }
    free(prefix);
    return status == RW_OK ? make_directory(path) : status;
}

bool rwi_is_same_file(const char *path, const char *other_path)
{
    struct stat one, other;
    return stat(path, &one) == 0 && stat(other_path, &other) == 0 && one.st_dev == other.st_dev &&
           one.st_ino == other.st_ino;
}

rw_status rwi_create_draft(const char *path, int *fd)
{
    int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    *fd = open(path, flags, 0666);
    if (*fd < 0 && errno == EEXIST && unlink(path) == 0)
        *fd = open(path, flags, 0666);
    return *fd >= 0 ? RW_OK : rwi_fail_errno(RW_ERR_IO, "cannot create %s", path);
}

rw_status rwi_commit_draft(const char *draft, const char *path, rw_status written)
{
    if (written == RW_OK && rename(draft, path) == 0)
        return rwi_sync_parent(path);
    rw_status status =
        written == RW_OK ? rwi_fail_errno(RW_ERR_IO, "cannot rename %s to %s", draft, path) : written;
    unlink(draft);
    return status;
}

rw_status rwi_publish_file(const char *path, const void *data, size_t bytes)
{
    char draft[PATH_MAX + 32];
    snprintf(draft, sizeof draft, "%s.tmp-%ld", path, (long)getpid());
    int fd;
    RWI_TRY(rwi_create_draft(draft, &fd));
    return rwi_commit_draft(draft, path, rwi_finish_file(fd, draft, rwi_write_all(fd, draft, data, bytes)));
}
