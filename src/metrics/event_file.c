#include "metrics/event_file.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREFIX "events.out.tfevents."
#define LAST_SECOND 9999999999

/* The latest time in the names of the directory's event files, or -1 if it has none. */
static long long latest_second(const char *directory)
{
    long long latest = -1;
    DIR *listing = opendir(directory);
    if (!listing)
        return latest;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        bool usual = strncmp(entry->d_name, PREFIX, strlen(PREFIX)) == 0;
        long long second = usual ? strtoll(entry->d_name + strlen(PREFIX), NULL, 10) : 0;
        if (strstr(entry->d_name, "tfevents"))
            latest = RWI_MAX(latest, second > 0 && second < LAST_SECOND ? second : 0);
    }
    closedir(listing);
    return latest;
}

/* Readers take files in the order of their names. So ours must come last, even after a restart within the
 * second or on a host whose clock is behind. */
static char *choose_path(const char *directory, long long latest)
{
    static atomic_uint opened;
    char host[HOST_NAME_MAX + 1] = "";
    if (gethostname(host, HOST_NAME_MAX) != 0 || strchr(host, '/'))
        host[0] = '\0';
    long long now = (long long)rwi_unix_time_s();
    return rwi_format("%s/" PREFIX "%010lld.%s.%ld.%u", directory, RWI_MAX(now, latest + 1), host,
                      (long)getpid(), atomic_fetch_add(&opened, 1));
}

/* Leaves errno set on failure. */
static rw_status create(rwi_event_file *file)
{
    if (file->fd >= 0)
        return RW_OK;
    RWI_TRY(rwi_make_directories(file->directory));
    file->fd = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666);
    return file->fd >= 0 ? RW_OK : rwi_fail_errno(RW_ERR_IO, "cannot create %s", file->path);
}

rw_status rwi_event_file_open(rwi_event_file *file, const char *directory)
{
    long long latest = latest_second(directory);
    *file = (rwi_event_file){
        .directory = rwi_strdup(directory), .path = choose_path(directory, latest), .fd = -1};
    if (!file->directory || !file->path)
        return RW_ERR_NOMEM;
    rwi_event event = {.kind = RWI_EVENT_VERSION, .wall_time_s = rwi_unix_time_s()};
    RWI_TRY(rwi_records_add(&file->owed, &event));
    /* TensorBoard's Python loader ignores a run's first START. Spend it, so that any writer can resume this.
     */
    event.kind = RWI_EVENT_START;
    if (latest < 0)
        RWI_TRY(rwi_records_add(&file->owed, &event));

    rw_status status = create(file);
    return status == RW_ERR_IO && (errno == ENOSPC || errno == EDQUOT) ? RW_OK : status;
}

static rw_status write_some(const rwi_event_file *file, const rwi_records *records, size_t *done)
{
    for (*done = 0; *done < records->bytes;) {
        ssize_t count = write(file->fd, records->data + *done, records->bytes - *done);
        if (count >= 0)
            *done += (size_t)count;
        else if (errno != EINTR)
            return rwi_fail_errno(RW_ERR_IO, "cannot write %s", file->path);
    }
    return RW_OK;
}

static rw_status pay_what_is_owed(rwi_event_file *file)
{
    if (file->broken)
        return rwi_fail(RW_ERR_NOMEM, "out of memory while writing %s", file->path);
    RWI_TRY(create(file));
    size_t done;
    rw_status status = write_some(file, &file->owed, &done);
    file->owed.bytes -= done;
    memmove(file->owed.data, file->owed.data + done, file->owed.bytes);
    if (status == RW_OK) {
        file->stats.written += file->owes_a_point;
        file->owes_a_point = false;
    }
    return status;
}

static void owe(rwi_event_file *file, const uint8_t *data, size_t bytes)
{
    rwi_records *owed = &file->owed;
    file->broken |= rwi_reserve(&owed->data, &owed->capacity, owed->bytes + bytes, 1) != RW_OK;
    if (!file->broken) {
        memcpy(owed->data + owed->bytes, data, bytes);
        owed->bytes += bytes;
    }
}

rw_status rwi_event_file_append(rwi_event_file *file, const rwi_records *records)
{
    size_t done = 0;
    rw_status status = pay_what_is_owed(file);
    if (status == RW_OK)
        status = write_some(file, records, &done);

    for (size_t start = 0, end; start < records->bytes; start = end) {
        end = start + rwi_record_bytes(records->data + start);
        bool point = rwi_record_is_point(records->data + start);
        if (end <= done) {
            file->stats.written += point;
        } else if (start < done || !point) {
            owe(file, records->data + RWI_MAX(start, done), end - RWI_MAX(start, done));
            file->owes_a_point |= point;
        } else {
            file->stats.dropped++;
        }
    }
    return status;
}

rw_status rwi_event_file_sync(rwi_event_file *file)
{
    if (file->fd < 0)
        return RW_OK;
    if (fdatasync(file->fd) != 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot sync %s", file->path);
    if (!file->name_is_durable)
        RWI_TRY(rwi_sync_directory(file->directory));
    file->name_is_durable = true;
    return RW_OK;
}

void rwi_event_file_close(rwi_event_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    file->fd = -1;
    file->stats.dropped += file->owes_a_point;
    file->owes_a_point = false;
}

void rwi_event_file_release(rwi_event_file *file)
{
    rwi_event_file_close(file);
    free(file->owed.data);
    free(file->directory);
    free(file->path);
}
