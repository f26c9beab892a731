#include "metrics/trace.h"

#include "base/file.h"
#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define OPENING "{\"step\": "
#define HEX_DIGITS 16

const char *const rwi_trace_digest_names[] = {"indices", "contents", "loss", "gradients"};

struct rwi_trace_reader {
    char *path;
    FILE *file;
    char *text;
    size_t capacity;
    uint64_t line_number;
    rwi_trace_line line;
};

json_t *rwi_trace_hex(uint64_t digest)
{
    return json_sprintf("%016" PRIx64, digest);
}

static rw_status open_reader(const char *path, int flags, rwi_trace_reader **out)
{
    *out = NULL;
    int fd;
    uint64_t bytes;
    RWI_TRY(rwi_open_regular(path, flags, &fd, &bytes));
    rwi_trace_reader *reader = rwi_calloc(1, sizeof *reader);
    if (!reader || !(reader->path = rwi_strdup(path)) || !(reader->file = fdopen(fd, "r"))) {
        close(fd);
        rwi_trace_close(reader);
        return rwi_fail(RW_ERR_NOMEM, "out of memory for reading %s", path);
    }
    *out = reader;
    return RW_OK;
}

rw_status rwi_trace_open(const char *path, rwi_trace_reader **out)
{
    return open_reader(path, O_RDONLY, out);
}

void rwi_trace_close(rwi_trace_reader *reader)
{
    if (!reader)
        return;
    if (reader->file)
        fclose(reader->file);
    json_decref(reader->line.notes);
    free(reader->text);
    free(reader->path);
    free(reader);
}

/* `*bytes` is 0 at the end of the file. */
static rw_status read_text(rwi_trace_reader *reader, size_t *bytes)
{
    ssize_t count = getline(&reader->text, &reader->capacity, reader->file);
    if (count < 0 && !feof(reader->file))
        return rwi_fail_errno(RW_ERR_IO, "cannot read %s", reader->path);
    reader->line_number++;
    *bytes = count < 0 ? 0 : (size_t)count;
    return RW_OK;
}

/* Looks only at how each line opens, since a long run has millions. */
static rw_status measure_through(rwi_trace_reader *reader, uint64_t step, off_t *kept)
{
    for (off_t end = 0;;) {
        size_t bytes;
        RWI_TRY(read_text(reader, &bytes));
        if (bytes == 0 || reader->text[bytes - 1] != '\n')
            return RW_OK;
        end += (off_t)bytes;
        if (strncmp(reader->text, OPENING, strlen(OPENING)) != 0)
            continue;
        if (strtoull(reader->text + strlen(OPENING), NULL, 10) > step)
            return RW_OK;
        *kept = end;
    }
}

static rw_status copy_rest(int from, int to, const char *draft)
{
    for (ssize_t count; (count = sendfile(to, from, NULL, INT32_MAX)) != 0;) {
        if (count < 0 && errno != EINTR)
            return rwi_fail_errno(RW_ERR_IO, "cannot write %s", draft);
    }
    return RW_OK;
}

/* The trace alone is changed in place. A run directory that was copied with links shares it with the
 * original, so it first gets a file of its own. */
static rw_status unshare_file(const char *path)
{
    struct stat name, file;
    if (lstat(path, &name) != 0 || stat(path, &file) != 0 || !S_ISREG(file.st_mode) ||
        (!S_ISLNK(name.st_mode) && file.st_nlink <= 1))
        return RW_OK;
    int from, to;
    uint64_t bytes;
    RWI_TRY(rwi_open_regular(path, O_RDONLY, &from, &bytes));
    char draft[PATH_MAX + sizeof ".tmp"];
    snprintf(draft, sizeof draft, "%s.tmp", path);
    rw_status status = rwi_create_draft(draft, &to);
    if (status == RW_OK)
        status = rwi_commit_draft(draft, path, rwi_finish_file(to, draft, copy_rest(from, to, draft)));
    close(from);
    return status;
}

rw_status rwi_trace_cut(const char *path, uint64_t step, bool *is_empty)
{
    rwi_trace_reader *reader;
    RWI_TRY(unshare_file(path));
    RWI_TRY(open_reader(path, O_RDWR | O_CREAT, &reader));
    off_t kept = 0;
    rw_status status = measure_through(reader, step, &kept);
    if (status == RW_OK && ftruncate(fileno(reader->file), kept) != 0)
        status = rwi_fail_errno(RW_ERR_IO, "cannot cut %s back to step %" PRIu64, path, step);
    rwi_trace_close(reader);
    *is_empty = kept == 0;
    return status == RW_OK && *is_empty ? rwi_sync_parent(path) : status;
}

/* A memory stream tells of a lack of memory only by what each call returns. */
static bool print_line(FILE *stream, const rwi_trace_line *line)
{
    bool printed = fprintf(stream, OPENING "%" PRIu64 ", \"samples\": %" PRIu64 "%s", line->step,
                           line->samples, line->skipped ? ", \"skipped\": true" : "") > 0;
    for (int i = 0; i < RWI_TRACE_DIGESTS; i++) {
        if (line->sums.terms[i])
            printed &= fprintf(stream, ", \"%s\": \"%016" PRIx64 "\"", rwi_trace_digest_names[i],
                               line->sums.digests[i]) > 0;
    }
    if (json_object_size(line->notes))
        printed &= fputs(", ", stream) >= 0 && json_dumpf(line->notes, stream, JSON_EMBED) == 0;
    return printed && fputs("}\n", stream) >= 0;
}

static rw_status append_text(const char *path, const char *text, size_t bytes, bool durably)
{
    int fd;
    uint64_t before;
    RWI_TRY(unshare_file(path));
    RWI_TRY(rwi_open_regular(path, O_WRONLY | O_APPEND | O_CREAT, &fd, &before));
    rw_status status = rwi_write_all(fd, path, text, bytes);
    if (status == RW_OK && durably && fsync(fd) != 0)
        status = rwi_fail_errno(RW_ERR_IO, "cannot sync %s", path);
    if (status != RW_OK)
        (void)!ftruncate(fd, (off_t)before);
    if (close(fd) != 0 && status == RW_OK)
        status = rwi_fail_errno(RW_ERR_IO, "cannot close %s", path);
    return status;
}

rw_status rwi_trace_append(const char *path, const rwi_trace_line *lines, size_t count, bool durably)
{
    char *text = NULL;
    size_t bytes = 0;
    FILE *stream = open_memstream(&text, &bytes);
    bool printed = stream != NULL;
    for (size_t i = 0; printed && i < count; i++)
        printed = print_line(stream, &lines[i]);
    if (stream && (fclose(stream) != 0 || !text))
        printed = false;
    rw_status status = printed ? append_text(path, text, bytes, durably)
                               : rwi_fail(RW_ERR_NOMEM, "out of memory for lines of %s", path);
    free(text);
    return status;
}

static bool parse_hex(const json_t *value, uint64_t *digest)
{
    const char *text = json_string_value(value);
    if (!text || strlen(text) != HEX_DIGITS || strspn(text, "0123456789abcdef") != HEX_DIGITS)
        return false;
    *digest = strtoull(text, NULL, 16);
    return true;
}

static bool is_absent_or(const json_t *object, const char *key, json_type type)
{
    const json_t *value = json_object_get(object, key);
    return !value || json_typeof(value) == type;
}

static bool parse_line(json_t *object, rwi_trace_line *line)
{
    const json_t *step = json_object_get(object, "step"), *samples = json_object_get(object, "samples");
    const json_t *skipped = json_object_get(object, "skipped");
    if (json_integer_value(step) < 1 || !json_is_integer(samples) || json_integer_value(samples) < 0 ||
        (skipped && !json_is_boolean(skipped)))
        return false;
    *line = (rwi_trace_line){(uint64_t)json_integer_value(step), (uint64_t)json_integer_value(samples),
                             json_is_true(skipped), .notes = object};
    for (int i = 0; i < RWI_TRACE_DIGESTS; i++) {
        const json_t *value = json_object_get(object, rwi_trace_digest_names[i]);
        line->sums.terms[i] = value != NULL;
        if (value && !parse_hex(value, &line->sums.digests[i]))
            return false;
    }
    return is_absent_or(object, "setup", JSON_OBJECT) && is_absent_or(object, "initial", JSON_OBJECT) &&
           is_absent_or(object, "tensors", JSON_OBJECT) && is_absent_or(object, "drift", JSON_STRING);
}

static rw_status take_line(rwi_trace_reader *reader, json_t *object)
{
    uint64_t previous = reader->line.step;
    json_decref(reader->line.notes);
    reader->line.notes = object;
    if (json_integer_value(json_object_get(json_object_get(object, "setup"), "format")) > RWI_TRACE_FORMAT)
        return rwi_fail(RW_ERR_UNSUPPORTED, "%s is from a newer rankwise than %s; upgrade", reader->path,
                        RW_VERSION_STRING);
    if (!object || !parse_line(object, &reader->line))
        return rwi_fail(RW_ERR_FORMAT,
                        "%s:%" PRIu64 " is not a step of a trace; delete that line to compare the rest",
                        reader->path, reader->line_number);
    if (reader->line.step <= previous)
        return rwi_fail(RW_ERR_FORMAT,
                        "%s:%" PRIu64 " has step %" PRIu64 " after step %" PRIu64 "; steps must ascend",
                        reader->path, reader->line_number, reader->line.step, previous);
    return RW_OK;
}

rw_status rwi_trace_next(rwi_trace_reader *reader, const rwi_trace_line **line)
{
    *line = NULL;
    size_t bytes;
    do
        RWI_TRY(read_text(reader, &bytes));
    while (bytes > 0 && strspn(reader->text, " \t\r\n") == bytes);
    if (bytes == 0)
        return RW_OK;
    errno = 0;
    json_t *object = json_loadb(reader->text, bytes, 0, NULL);
    if (!object && errno == ENOMEM)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for a line of a trace");
    if (!object && reader->text[bytes - 1] != '\n')
        return RW_OK;
    RWI_TRY(take_line(reader, object));
    *line = &reader->line;
    return RW_OK;
}

rw_status rwi_trace_append_json(const char *path, const char *json, bool durably)
{
    errno = 0;
    json_t *object = json_loads(json, 0, NULL);
    if (!object && errno == ENOMEM)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for a line of a trace");
    rwi_trace_line line;
    rw_status status;
    if (object && parse_line(object, &line)) {
        json_object_del(object, "step");
        json_object_del(object, "samples");
        json_object_del(object, "skipped");
        for (int i = 0; i < RWI_TRACE_DIGESTS; i++)
            json_object_del(object, rwi_trace_digest_names[i]);
        status = rwi_trace_append(path, &line, 1, durably);
    } else {
        status =
            rwi_fail(RW_ERR_INVALID, "this is no step of a trace; give an object with a \"step\" from 1, "
                                     "its \"samples\", and digests of 16 hexadecimal digits");
    }
    json_decref(object);
    return status;
}
