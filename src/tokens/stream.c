#include "tokens/stream.h"

#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#define STOP_CHECK_MS 100
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)

struct rwi_input {
    const char *name;
    const atomic_bool *stop;
    int fd;
    bool owns_fd, at_end, is_gzip, inside_member;
    uint64_t stored_bytes;
    z_stream zlib; /* Its next_in and avail_in track `buffer`, for plain input too. */
    unsigned char buffer[1 << 16];
};

const char *rwi_input_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

static rw_status read_stored(rwi_input *stream, void *data, size_t bytes, size_t *count)
{
    for (*count = 0; *count < bytes && !stream->at_end;) {
        if (atomic_load(stream->stop))
            return rwi_fail(RW_ERR_STATE, "stopped while reading %s", stream->name);
        int ready = poll(&(struct pollfd){.fd = stream->fd, .events = POLLIN}, 1, STOP_CHECK_MS);
        if (ready == 0)
            continue;
        ssize_t got = ready < 0 ? -1 : read(stream->fd, (char *)data + *count, bytes - *count);
        if (got < 0 && errno != EINTR && errno != EAGAIN)
            return rwi_fail_errno(RW_ERR_IO, "cannot read %s", stream->name);
        stream->at_end = got == 0;
        *count += (size_t)RWI_MAX(got, 0);
    }
    stream->stored_bytes += *count;
    return RW_OK;
}

static rw_status refill(rwi_input *stream)
{
    size_t count;
    RWI_TRY(read_stored(stream, stream->buffer, sizeof stream->buffer, &count));
    stream->zlib.next_in = stream->buffer;
    stream->zlib.avail_in = (uInt)count;
    return RW_OK;
}

static rw_status begin(rwi_input *stream, const char *path)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for its writer, deaf to `stop`. */
    stream->owns_fd = strcmp(path, "-") != 0;
    stream->fd = stream->owns_fd ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : STDIN_FILENO;
    if (stream->fd < 0)
        return rwi_fail_errno(errno == ENOENT ? RW_ERR_NOT_FOUND : RW_ERR_IO, "cannot open %s", path);
    RWI_TRY(refill(stream));
    if (stream->zlib.avail_in < 2 || stream->buffer[0] != 0x1F || stream->buffer[1] != 0x8B)
        return RW_OK;
    stream->is_gzip = inflateInit2(&stream->zlib, GZIP_WINDOW_BITS) == Z_OK;
    return stream->is_gzip ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory to unpack %s", stream->name);
}

rw_status rwi_input_open(const char *path, const atomic_bool *stop, rwi_input **out)
{
    *out = rwi_calloc(1, sizeof **out);
    if (!*out)
        return RW_ERR_NOMEM;
    (*out)->name = rwi_input_name(path);
    (*out)->stop = stop;
    rw_status status = begin(*out, path);
    if (status != RW_OK) {
        rwi_input_close(*out);
        *out = NULL;
    }
    return status;
}

void rwi_input_close(rwi_input *stream)
{
    if (stream && stream->is_gzip)
        inflateEnd(&stream->zlib);
    if (stream && stream->owns_fd && stream->fd >= 0)
        close(stream->fd);
    free(stream);
}

/* A gzip file may be several members end to end, and be padded with zeros. */
static rw_status read_gzip(rwi_input *stream, char *data, size_t bytes, size_t *count)
{
    z_stream *zlib = &stream->zlib;
    zlib->next_out = (Bytef *)data;
    zlib->avail_out = (uInt)bytes;
    while (zlib->avail_out > 0) {
        if (zlib->avail_in == 0)
            RWI_TRY(refill(stream));
        if (!stream->inside_member && zlib->avail_in == 0)
            break;
        if (!stream->inside_member && *zlib->next_in == 0) {
            zlib->next_in++;
            zlib->avail_in--;
            continue;
        }
        int result = inflate(zlib, Z_NO_FLUSH);
        if (result != Z_OK && result != Z_STREAM_END)
            return rwi_fail(result == Z_MEM_ERROR ? RW_ERR_NOMEM : RW_ERR_FORMAT,
                            "cannot unpack the gzip file %s: %s", stream->name,
                            result == Z_BUF_ERROR ? "it is truncated"
                            : zlib->msg           ? zlib->msg
                                                  : zError(result));
        stream->inside_member = result == Z_OK;
        if (result == Z_STREAM_END)
            inflateReset(zlib);
    }
    *count = bytes - zlib->avail_out;
    return RW_OK;
}

rw_status rwi_input_read(rwi_input *stream, char *data, size_t bytes, size_t *count)
{
    if (stream->is_gzip)
        return read_gzip(stream, data, bytes, count);
    size_t buffered = RWI_MIN(stream->zlib.avail_in, bytes);
    memcpy(data, stream->zlib.next_in, buffered);
    stream->zlib.next_in += buffered;
    stream->zlib.avail_in -= (uInt)buffered;
    RWI_TRY(read_stored(stream, data + buffered, bytes - buffered, count));
    *count += buffered;
    return RW_OK;
}

uint64_t rwi_input_stored_bytes(const rwi_input *stream)
{
    return stream->stored_bytes;
}
