/* A library for LD_PRELOAD that numbers the operations that change files under a directory, fails one of
 * them, and records the others so that a power loss can be played out afterwards. Processes share the
 * numbering.
 *
 *   FAULT_ROOT   the directory, as an absolute path with no links in it
 *   FAULT_STATE  an empty directory for the count, the journal, and each file's content when it was synced
 *   FAULT_AT     the number of the first operation to fail, from 1; 0 for none
 *   FAULT_MODE   error: that one fails with EIO          full: from then on, what needs space fails
 *                death: from then on, the caller dies    readonly: from then on, all fail
 *   FAULT_LACKS  what the file system cannot do at all, as on a mount of a bucket: seek, reopen (to write,
 *                without truncating), append, truncate or rename
 *
 * glibc's stdio does not pass through here, so a FILE's writes are not counted; its fsync() is. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

typedef struct operation {
    const char *verb;
    bool needs_space;
    char path[PATH_MAX], other[PATH_MAX];
    int counter; /* Open and locked while an operation under the root is in progress; otherwise -1. */
    long number;
} operation;

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

static int open_state(const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", setting("FAULT_STATE"), name);
    int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0)
        abort();
    return fd;
}

static long append(int fd, const char *text)
{
    lseek(fd, 0, SEEK_END);
    if (syscall(SYS_write, fd, text, strlen(text)) < 0)
        abort();
    return lseek(fd, 0, SEEK_END);
}

static void name_path(const char *path, char *out)
{
    char base[PATH_MAX] = "";
    if (path[0] != '/' && !getcwd(base, sizeof base))
        abort();
    if (snprintf(out, PATH_MAX, "%s%s%s", base, base[0] ? "/" : "", path) >= PATH_MAX)
        out[0] = '\0';
}

static void name_descriptor(int fd, char *out)
{
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, out, PATH_MAX - 1);
    out[length < 0 ? 0 : length] = '\0';
}

static int injected_error(const operation *op)
{
    long first = strtol(setting("FAULT_AT"), NULL, 10);
    const char *mode = setting("FAULT_MODE");
    if (first == 0 || op->number < first)
        return 0;
    if (strcmp(mode, "death") == 0)
        raise(SIGKILL);
    if (strcmp(mode, "full") == 0)
        return op->needs_space ? ENOSPC : 0;
    if (strcmp(mode, "readonly") == 0)
        return EROFS;
    return op->number == first ? EIO : 0;
}

static bool is_under_root(const operation *op)
{
    const char *root = setting("FAULT_ROOT");
    size_t length = strlen(root);
    return length && strncmp(op->path, root, length) == 0 && (!op->path[length] || op->path[length] == '/');
}

static bool is_lacking(const operation *op, int error)
{
    if (strcmp(setting("FAULT_LACKS"), op->verb) != 0 || !is_under_root(op))
        return false;
    errno = error;
    return true;
}

/* Returns false, with errno set, if the operation is to fail. */
static bool begin(operation *op)
{
    op->counter = -1;
    if (is_lacking(op, ENOSYS))
        return false;
    if (!is_under_root(op))
        return true;
    op->counter = open_state("count");
    while (flock(op->counter, LOCK_EX) != 0) {
        if (errno != EINTR)
            abort();
    }
    op->number = append(op->counter, ".");
    errno = injected_error(op);
    return errno == 0;
}

static long finish(const operation *op, long result)
{
    if (op->counter < 0)
        return result;
    int reason = errno;
    if (result >= 0) {
        char line[2 * PATH_MAX + 64];
        snprintf(line, sizeof line, "%ld\t%s\t%s\t%s\n", op->number, op->verb, op->path, op->other);
        int journal = open_state("journal");
        append(journal, line);
        close(journal);
    }
    flock(op->counter, LOCK_UN);
    close(op->counter);
    errno = reason;
    return result;
}

static operation *on_path(operation *op, const char *verb, bool needs_space, const char *path,
                          const char *other)
{
    op->verb = verb;
    op->needs_space = needs_space;
    op->other[0] = '\0';
    name_path(path, op->path);
    if (other)
        name_path(other, op->other);
    return op;
}

static operation *on_descriptor(operation *op, const char *verb, bool needs_space, int fd)
{
    name_descriptor(fd, on_path(op, verb, needs_space, "/", NULL)->path);
    return op;
}

#define ATTEMPT(op, ...) (begin(op) ? syscall(__VA_ARGS__) : -1)

static int open_file(const char *path, int flags, va_list args)
{
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(args, mode_t) : 0;
    operation op;
    bool reopens = (flags & O_ACCMODE) != O_RDONLY && !(flags & (O_TRUNC | O_EXCL));
    if (reopens && is_lacking(on_path(&op, flags & O_APPEND ? "append" : "reopen", false, path, NULL), EPERM))
        return -1;
    if (!(flags & O_CREAT))
        return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
    return (int)finish(
        &op, ATTEMPT(on_path(&op, "create", true, path, NULL), SYS_openat, AT_FDCWD, path, flags, mode));
}

/* glibc's headers give these parameters reserved names. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

EXPORT int open(const char *path, int flags, ...)
{
    va_list args;
    va_start(args, flags);
    int fd = open_file(path, flags, args);
    va_end(args);
    return fd;
}
EXPORT int open64(const char *path, int flags, ...) __attribute__((alias("open")));

/* Writes at most half of a long buffer, as the kernel may, so that a fault can land inside it. */
EXPORT ssize_t write(int fd, const void *data, size_t bytes)
{
    operation op;
    bool allowed = begin(on_descriptor(&op, "write", true, fd));
    size_t taken = op.counter >= 0 && bytes > 65536 ? bytes / 2 : bytes;
    return finish(&op, allowed ? syscall(SYS_write, fd, data, taken) : -1);
}

EXPORT off_t lseek(int fd, off_t offset, int whence)
{
    operation op;
    bool refused = *setting("FAULT_LACKS") && is_lacking(on_descriptor(&op, "seek", false, fd), ESPIPE);
    return refused ? -1 : syscall(SYS_lseek, fd, offset, whence);
}
EXPORT off64_t lseek64(int fd, off64_t offset, int whence) __attribute__((alias("lseek")));

EXPORT int ftruncate(int fd, off_t length)
{
    operation op;
    bool refused = is_lacking(on_descriptor(&op, "truncate", false, fd), EPERM);
    return refused ? -1 : (int)syscall(SYS_ftruncate, fd, length);
}
EXPORT int ftruncate64(int fd, off64_t length) __attribute__((alias("ftruncate")));

static void keep_content(const operation *op)
{
    char name[32];
    snprintf(name, sizeof name, "%ld", op->number);
    int from = (int)syscall(SYS_openat, AT_FDCWD, op->path, O_RDONLY | O_CLOEXEC), to = open_state(name);
    while (sendfile(to, from, NULL, INT_MAX) > 0) {
    }
    close(from);
    close(to);
}

/* The journal stands in for the disk, so nothing waits for the real one. */
EXPORT int fsync(int fd)
{
    operation op;
    if (!begin(on_descriptor(&op, "sync", false, fd)))
        return (int)finish(&op, -1);
    if (op.counter < 0)
        return (int)syscall(SYS_fsync, fd);
    keep_content(&op);
    return (int)finish(&op, 0);
}
EXPORT int fdatasync(int fd) __attribute__((alias("fsync")));

EXPORT int mkdir(const char *path, mode_t mode)
{
    operation op;
    return (int)finish(&op,
                       ATTEMPT(on_path(&op, "mkdir", true, path, NULL), SYS_mkdirat, AT_FDCWD, path, mode));
}

EXPORT int rename(const char *from, const char *to)
{
    operation op;
    return (int)finish(&op, ATTEMPT(on_path(&op, "rename", false, from, to), SYS_renameat2, AT_FDCWD, from,
                                    AT_FDCWD, to, 0));
}

EXPORT int link(const char *from, const char *to)
{
    operation op;
    return (int)finish(
        &op, ATTEMPT(on_path(&op, "link", true, from, to), SYS_linkat, AT_FDCWD, from, AT_FDCWD, to, 0));
}

EXPORT int unlink(const char *path)
{
    operation op;
    return (int)finish(&op,
                       ATTEMPT(on_path(&op, "remove", false, path, NULL), SYS_unlinkat, AT_FDCWD, path, 0));
}

EXPORT int rmdir(const char *path)
{
    operation op;
    return (int)finish(
        &op, ATTEMPT(on_path(&op, "remove", false, path, NULL), SYS_unlinkat, AT_FDCWD, path, AT_REMOVEDIR));
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
