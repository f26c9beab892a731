#include "tokens/stream.h"

#include "base/memory.h"
#include "text/utf8.h"
#include "tokens/codec.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CONSENT_INTERVAL_MS 100
/* No archive is shorter, and bzip2's signature is known only by then. */
#define SHORTEST_ARCHIVE_BYTES 10
#define JUDGED_BYTES 512

struct rwi_input {
    const char *name;
    rwi_consent consent;
    int fd;
    bool owns_fd, at_end, inside_member;
    uint64_t stored_bytes;
    const rwi_codec *codec; /* NULL for plain input. */
    rwi_decoder decoder;
    rwi_flow flow; /* Its input is what is left of `buffer`, for plain input too. */
    uint8_t buffer[1 << 16];
};

const char *rwi_input_name(const char *path)
{
    return strcmp(path, "-") == 0 ? "standard input" : path;
}

static rw_status read_stored(rwi_input *stream, void *data, size_t bytes, size_t *count)
{
    for (*count = 0; *count < bytes && !stream->at_end;) {
        if (stream->consent.ask)
            RWI_TRY(stream->consent.ask(stream->consent.context));
        int ready = poll(&(struct pollfd){.fd = stream->fd, .events = POLLIN}, 1, CONSENT_INTERVAL_MS);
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
    stream->flow.in = stream->buffer;
    return read_stored(stream, stream->buffer, sizeof stream->buffer, &stream->flow.in_bytes);
}

/* A browser may unpack a download and keep its name. Anything else under such a name has lost its start. */
static rw_status check_against_name(const rwi_input *stream)
{
    const rwi_codec *named = rwi_codec_of_name(stream->name);
    const char *head = (const char *)stream->buffer;
    size_t bytes = stream->flow.in_bytes;
    if (!named || (bytes >= SHORTEST_ARCHIVE_BYTES &&
                   rwi_utf8_valid_bytes(head, bytes) >= RWI_MIN(bytes, JUDGED_BYTES)))
        return RW_OK;
    return rwi_fail(RW_ERR_FORMAT, "cannot unpack the %s file %s: %s", named->name, stream->name,
                    bytes < SHORTEST_ARCHIVE_BYTES ? "it is truncated"
                                                   : "it is damaged (its signature is wrong)");
}

static rw_status begin(rwi_input *stream, const char *path)
{
    /* Without O_NONBLOCK, opening a named pipe would wait for its writer, and ask no consent. */
    stream->owns_fd = strcmp(path, "-") != 0;
    stream->fd = stream->owns_fd ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : STDIN_FILENO;
    if (stream->fd < 0)
        return rwi_fail_errno(errno == ENOENT ? RW_ERR_NOT_FOUND : RW_ERR_IO, "cannot open %s", path);
    RWI_TRY(refill(stream));
    stream->codec = rwi_codec_of_content(stream->buffer, stream->flow.in_bytes);
    return stream->codec ? RW_OK : check_against_name(stream);
}

rw_status rwi_input_open(const char *path, rwi_consent consent, rwi_input **out)
{
    *out = rwi_calloc(1, sizeof **out);
    if (!*out)
        return RW_ERR_NOMEM;
    (*out)->name = rwi_input_name(path);
    (*out)->consent = consent;
    rw_status status = begin(*out, path);
    if (status != RW_OK) {
        rwi_input_close(*out);
        *out = NULL;
    }
    return status;
}

void rwi_input_close(rwi_input *stream)
{
    if (stream && stream->codec)
        stream->codec->release(&stream->decoder);
    if (stream && stream->owns_fd && stream->fd >= 0)
        close(stream->fd);
    free(stream);
}

static rw_status decode_some(rwi_input *stream)
{
    rwi_flow *flow = &stream->flow;
    if (!stream->inside_member)
        RWI_TRY(stream->codec->begin_member(&stream->decoder));
    size_t bytes_before = flow->in_bytes + flow->out_bytes;
    bool member_ended;
    RWI_TRY(stream->codec->decode(&stream->decoder, flow, &member_ended));
    stream->inside_member = !member_ended;
    if (!member_ended && flow->in_bytes + flow->out_bytes == bytes_before)
        return rwi_fail(RW_ERR_FORMAT, "it is truncated");
    return RW_OK;
}

static rw_status unpack(rwi_input *stream, char *data, size_t bytes, size_t *count)
{
    rwi_flow *flow = &stream->flow;
    flow->out = (uint8_t *)data;
    flow->out_bytes = bytes;
    while (flow->out_bytes > 0) {
        if (flow->in_bytes == 0)
            RWI_TRY(refill(stream));
        if (!stream->inside_member && flow->in_bytes == 0)
            break;
        if (!stream->inside_member && stream->codec->may_be_padded && *flow->in == 0) {
            flow->in++;
            flow->in_bytes--;
            continue;
        }
        rw_status status = decode_some(stream);
        if (status != RW_OK)
            return rwi_fail(status, "cannot unpack the %s file %s: %s", stream->codec->name, stream->name,
                            rw_last_error());
    }
    *count = bytes - flow->out_bytes;
    return RW_OK;
}

rw_status rwi_input_read(rwi_input *stream, char *data, size_t bytes, size_t *count)
{
    if (stream->codec)
        return unpack(stream, data, bytes, count);
    size_t buffered = RWI_MIN(stream->flow.in_bytes, bytes);
    memcpy(data, stream->flow.in, buffered);
    stream->flow.in += buffered;
    stream->flow.in_bytes -= buffered;
    RWI_TRY(read_stored(stream, data + buffered, bytes - buffered, count));
    *count += buffered;
    return RW_OK;
}

uint64_t rwi_input_stored_bytes(const rwi_input *stream)
{
    return stream->stored_bytes;
}

const char *rwi_input_compression(const rwi_input *stream)
{
    return stream->codec ? stream->codec->name : NULL;
}

uint64_t rwi_input_window_bytes(const rwi_input *stream)
{
    return stream->codec && stream->codec->memory_bytes ? stream->codec->memory_bytes(&stream->decoder) : 0;
}
