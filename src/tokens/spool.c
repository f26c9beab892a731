#include "tokens/spool.h"

#include "base/file.h"
#include "base/memory.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

rw_status rwi_spool_open(const char *output, int *fd)
{
    char *name = rwi_format("%s.tmp-XXXXXX", output), *copy = rwi_strdup(output);
    rw_status status = name && copy ? RW_OK : RW_ERR_NOMEM;
    *fd = status == RW_OK ? open(dirname(copy), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600) : -1;
    /* NFS has no O_TMPFILE. */
    if (status == RW_OK && *fd < 0 && ((*fd = mkostemp(name, O_CLOEXEC)) < 0 || unlink(name) != 0))
        status = rwi_fail_errno(RW_ERR_IO, "cannot create %s", output);
    free(name);
    free(copy);
    return status;
}

rw_status rwi_write_at(int fd, const char *path, const void *data, size_t bytes, uint64_t offset)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t written = pwrite(fd, (const char *)data + done, bytes - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return rwi_fail_errno(RW_ERR_IO, "cannot write %s", path);
        done += (size_t)RWI_MAX(written, 0);
    }
    return RW_OK;
}

#define PARTS 3

/* What follows the chunk's own fields in the file. */
typedef struct contents {
    void *data[PARTS];
    size_t bytes[PARTS];
} contents;

static contents contents_of(const rwi_chunk *chunk, size_t id_bytes)
{
    return (contents){
        {chunk->ids, chunk->entries, chunk->text.data},
        {chunk->id_count * id_bytes, chunk->entry_count * sizeof *chunk->entries, chunk->text.count}};
}

uint64_t rwi_spooled_bytes(const rwi_chunk *chunk, size_t id_bytes)
{
    contents parts = contents_of(chunk, id_bytes);
    return sizeof *chunk + parts.bytes[0] + parts.bytes[1] + parts.bytes[2];
}

rw_status rwi_spool_put(int fd, const char *output, uint64_t offset, const rwi_chunk *chunk, size_t id_bytes)
{
    RWI_TRY(rwi_write_at(fd, output, chunk, sizeof *chunk, offset));
    offset += sizeof *chunk;
    contents parts = contents_of(chunk, id_bytes);
    for (size_t i = 0; i < PARTS; offset += parts.bytes[i++])
        RWI_TRY(rwi_write_at(fd, output, parts.data[i], parts.bytes[i], offset));
    return RW_OK;
}

rw_status rwi_spool_get(int fd, const char *output, uint64_t offset, rwi_chunk *chunk, size_t id_bytes)
{
    rwi_chunk stored;
    RWI_TRY(rwi_read_at(fd, output, &stored, sizeof stored, offset));
    offset += sizeof stored;

    /* The buffers that it had have since gone to other chunks. */
    stored.text = (rwi_bytes){chunk->text.data, stored.text.count, chunk->text.capacity};
    stored.texts = chunk->texts;
    stored.ids = chunk->ids;
    stored.id_capacity = chunk->id_capacity;
    stored.entries = chunk->entries;
    stored.entry_capacity = chunk->entry_capacity;
    *chunk = stored;
    RWI_TRY(rwi_reserve(&chunk->ids, &chunk->id_capacity, chunk->id_count, sizeof *chunk->ids));
    RWI_TRY(rwi_reserve(&chunk->entries, &chunk->entry_capacity, chunk->entry_count, sizeof *chunk->entries));
    RWI_TRY(rwi_reserve(&chunk->text.data, &chunk->text.capacity, chunk->text.count + 1, 1));

    contents parts = contents_of(chunk, id_bytes);
    for (size_t i = 0; i < PARTS; offset += parts.bytes[i++])
        RWI_TRY(rwi_read_at(fd, output, parts.data[i], parts.bytes[i], offset));
    return RW_OK;
}
