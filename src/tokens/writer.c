#include "tokens/writer.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "tokens/format.h"
#include "tokens/spool.h"
#include "tokens/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define MEGATRON_NARROW_VOCAB_SIZE 65499
#define LLMC_NARROW_VOCAB_SIZE 65536
#define WRITE_BACK_BYTES ((uint64_t)4 << 20)
#define BATCH_ENTRIES 4096

/* A file on its way to `path`. Where the file system allows, it has no name at all until then, so that even
 * a killed process leaves nothing behind. */
typedef struct draft {
    char *path, *temporary_path;
    char *aside_path; /* Holds the file that this one replaces, until the change is complete. */
    int fd;
    bool is_named, is_published, old_is_aside;
} draft;

struct rwi_token_writer {
    rw_tokens_format format;
    size_t id_bytes;
    draft bin, index;
    int entry_spool; /* The index is laid out by its counts, which are known only at the end. */
    uint64_t tokens, entries, sequences, documents, written_back_bytes;
};

static rw_status name_draft(draft *file, const char *prefix, const char *suffix)
{
    file->path = rwi_format("%s%s", prefix, suffix);
    file->temporary_path =
        rwi_format("%s%s.tmp-%ld-%" PRIx64, prefix, suffix, (long)getpid(), (uint64_t)rwi_monotonic_ns());
    file->aside_path = file->temporary_path ? rwi_format("%s.old", file->temporary_path) : NULL;
    if (!file->path || !file->aside_path)
        return RW_ERR_NOMEM;
    struct stat info;
    if (stat(file->path, &info) == 0 && !S_ISREG(info.st_mode))
        return rwi_fail(RW_ERR_IO, "%s is in the way, and is not a regular file; choose another prefix",
                        file->path);
    return RW_OK;
}

static rw_status open_draft(draft *file, const char *folder, size_t header_bytes)
{
    if (access("/proc/self/fd", F_OK) == 0)
        file->fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    if (file->fd < 0) {
        file->fd = open(file->temporary_path, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666);
        file->is_named = file->fd >= 0;
    }
    if (file->fd < 0 || lseek(file->fd, (off_t)header_bytes, SEEK_SET) < 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot create %s", file->path);
    return RW_OK;
}

/* Leaves the file durable, under its temporary name. */
static rw_status seal_draft(draft *file)
{
    if (fsync(file->fd) != 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot sync %s", file->path);
    char handle[64];
    snprintf(handle, sizeof handle, "/proc/self/fd/%d", file->fd);
    if (!file->is_named && linkat(AT_FDCWD, handle, AT_FDCWD, file->temporary_path, AT_SYMLINK_FOLLOW) != 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot create %s", file->temporary_path);
    file->is_named = true;
    int fd = file->fd;
    file->fd = -1;
    return rwi_sync_and_close(fd, file->path);
}

static rw_status publish_draft(draft *file)
{
    if (rename(file->temporary_path, file->path) != 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot rename %s to %s", file->temporary_path, file->path);
    file->is_named = false;
    file->is_published = true;
    return RW_OK;
}

static void discard_draft(draft *file)
{
    if (file->fd >= 0)
        close(file->fd);
    if (file->is_named)
        unlink(file->temporary_path);
    free(file->path);
    free(file->temporary_path);
    free(file->aside_path);
}

static rw_status open_drafts(rwi_token_writer *writer, const char *prefix, const char *folder)
{
    RWI_TRY(name_draft(&writer->bin, prefix, ".bin"));
    RWI_TRY(name_draft(&writer->index, prefix, ".idx"));
    RWI_TRY(rwi_make_directories(folder));
    if (writer->format == RW_TOKENS_LLMC)
        return open_draft(&writer->bin, folder, sizeof(rwi_llmc_header));
    RWI_TRY(open_draft(&writer->bin, folder, 0));
    RWI_TRY(open_draft(&writer->index, folder, 0));
    return rwi_spool_open(writer->index.path, &writer->entry_spool);
}

rw_status rwi_token_writer_create(const char *prefix, rw_tokens_format format, int32_t vocab_size,
                                  rwi_token_writer **out)
{
    *out = NULL;
    if (!*prefix || prefix[strlen(prefix) - 1] == '/')
        return rwi_fail(RW_ERR_INVALID, "the output prefix \"%s\" has no file name; try \"%scorpus\"", prefix,
                        prefix);
    RWI_TRY(rwi_refuse_url(prefix));
    rwi_token_writer *writer = rwi_calloc(1, sizeof *writer);
    if (!writer)
        return RW_ERR_NOMEM;
    int32_t narrow = format == RW_TOKENS_LLMC ? LLMC_NARROW_VOCAB_SIZE : MEGATRON_NARROW_VOCAB_SIZE;
    *writer = (rwi_token_writer){.format = format,
                                 .id_bytes = vocab_size <= narrow ? 2 : 4,
                                 .bin.fd = -1,
                                 .index.fd = -1,
                                 .entry_spool = -1};
    char *copy = rwi_strdup(prefix);
    rw_status status = copy ? open_drafts(writer, prefix, dirname(copy)) : RW_ERR_NOMEM;
    free(copy);
    if (status == RW_OK)
        *out = writer;
    else
        rwi_token_writer_destroy(writer);
    return status;
}

void rwi_token_writer_destroy(rwi_token_writer *writer)
{
    if (!writer)
        return;
    discard_draft(&writer->bin);
    discard_draft(&writer->index);
    if (writer->entry_spool >= 0)
        close(writer->entry_spool);
    free(writer);
}

rw_status rwi_token_writer_spare(const rwi_token_writer *writer, const char *input)
{
    const char *name = rwi_input_name(input), *path = name == input ? input : "/dev/stdin";
    if (rwi_is_same_file(path, writer->bin.path) || rwi_is_same_file(path, writer->index.path))
        return rwi_fail(RW_ERR_INVALID, "the output would replace the input %s; choose another prefix", name);
    return RW_OK;
}

const char *rwi_token_writer_path(const rwi_token_writer *writer)
{
    return writer->bin.path;
}

size_t rwi_token_writer_id_bytes(const rwi_token_writer *writer)
{
    return writer->id_bytes;
}

uint64_t rwi_token_writer_documents(const rwi_token_writer *writer)
{
    return writer->documents;
}

void rwi_token_writer_pack(const rwi_token_writer *writer, int32_t *ids, size_t count)
{
    for (size_t done = 0; writer->id_bytes == 2 && done < count; done += BATCH_ENTRIES) {
        uint16_t narrow[BATCH_ENTRIES];
        size_t taken = RWI_MIN(count - done, BATCH_ENTRIES);
        for (size_t i = 0; i < taken; i++)
            narrow[i] = (uint16_t)ids[done + i];
        memcpy((char *)ids + done * sizeof *narrow, narrow, taken * sizeof *narrow);
    }
}

rw_status rwi_token_writer_append(rwi_token_writer *writer, const void *packed, size_t count)
{
    writer->tokens += count;
    if (writer->format == RW_TOKENS_LLMC && writer->tokens > INT32_MAX)
        return rwi_fail(RW_ERR_OVERFLOW,
                        "an llm.c file holds at most %d tokens; split the corpus, or use Megatron's format",
                        INT32_MAX);
    RWI_TRY(rwi_write_all(writer->bin.fd, writer->bin.path, packed, count * writer->id_bytes));

    /* Only a hint: with the disk kept busy from the start, the final sync is short. */
    uint64_t pending = writer->tokens * writer->id_bytes - writer->written_back_bytes;
    if (pending >= WRITE_BACK_BYTES) {
        sync_file_range(writer->bin.fd, (off_t)writer->written_back_bytes, WRITE_BACK_BYTES,
                        SYNC_FILE_RANGE_WRITE);
        writer->written_back_bytes += WRITE_BACK_BYTES;
    }
    return RW_OK;
}

rw_status rwi_token_writer_add_entries(rwi_token_writer *writer, const rwi_entry *entries, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        writer->sequences += (entries[i] & ~RWI_ENDS_DOCUMENT) > 0;
        writer->documents += entries[i] >= RWI_ENDS_DOCUMENT;
    }
    writer->entries += count;
    if (writer->format == RW_TOKENS_LLMC)
        return RW_OK;
    return rwi_write_all(writer->entry_spool, writer->index.path, entries, count * sizeof *entries);
}

/* How far the three arrays of the index have been written. */
typedef struct index_cursor {
    uint64_t sequences, bounds, id_offset;
} index_cursor;

static rw_status write_index_batch(const rwi_token_writer *writer, const rwi_entry *entries, size_t count,
                                   index_cursor *done)
{
    uint32_t lengths[BATCH_ENTRIES];
    uint64_t offsets[BATCH_ENTRIES], bounds[BATCH_ENTRIES + 1];
    size_t sequences = 0, documents = 0;
    if (done->bounds == 0)
        bounds[documents++] = 0;
    for (size_t i = 0; i < count; i++) {
        lengths[sequences] = entries[i] & ~RWI_ENDS_DOCUMENT;
        offsets[sequences] = done->id_offset;
        done->id_offset += lengths[sequences] * writer->id_bytes;
        sequences += lengths[sequences] > 0;
        if (entries[i] & RWI_ENDS_DOCUMENT)
            bounds[documents++] = done->sequences + sequences;
    }
    const draft *index = &writer->index;
    uint64_t lengths_at = sizeof(rwi_index_header),
             offsets_at = lengths_at + writer->sequences * sizeof *lengths,
             bounds_at = offsets_at + writer->sequences * sizeof *offsets;
    RWI_TRY(rwi_write_at(index->fd, index->path, lengths, sequences * sizeof *lengths,
                         lengths_at + done->sequences * sizeof *lengths));
    RWI_TRY(rwi_write_at(index->fd, index->path, offsets, sequences * sizeof *offsets,
                         offsets_at + done->sequences * sizeof *offsets));
    RWI_TRY(rwi_write_at(index->fd, index->path, bounds, documents * sizeof *bounds,
                         bounds_at + done->bounds * sizeof *bounds));
    done->sequences += sequences;
    done->bounds += documents;
    return RW_OK;
}

static rw_status finish_index(const rwi_token_writer *writer)
{
    const draft *index = &writer->index;
    index_cursor cursor = {0};
    for (uint64_t done = 0; done < writer->entries; done += BATCH_ENTRIES) {
        rwi_entry entries[BATCH_ENTRIES];
        size_t count = RWI_MIN(writer->entries - done, BATCH_ENTRIES);
        RWI_TRY(rwi_read_at(writer->entry_spool, index->path, entries, count * sizeof *entries,
                            done * sizeof *entries));
        RWI_TRY(write_index_batch(writer, entries, count, &cursor));
        /* Starts the disk early, for the same reason as for the ids. */
        if (done * sizeof(uint64_t) % WRITE_BACK_BYTES == 0)
            sync_file_range(index->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    }
    rwi_index_header header = {RWI_INDEX_MAGIC, 1, writer->id_bytes == 2 ? RWI_INDEX_UINT16 : RWI_INDEX_INT32,
                               writer->sequences, writer->documents + 1};
    return rwi_write_at(index->fd, index->path, &header, sizeof header, 0);
}

static rw_status finish_llmc(const rwi_token_writer *writer)
{
    bool is_narrow = writer->id_bytes == 2;
    rwi_llmc_header header = {.magic = is_narrow ? RWI_LLMC_UINT16_MAGIC : RWI_LLMC_UINT32_MAGIC,
                              .version = is_narrow ? RWI_LLMC_UINT16_VERSION : RWI_LLMC_UINT32_VERSION,
                              .count = (int32_t)writer->tokens};
    return rwi_write_at(writer->bin.fd, writer->bin.path, &header, sizeof header, 0);
}

static rw_status set_old_aside(draft *file)
{
    file->old_is_aside = rename(file->path, file->aside_path) == 0;
    if (!file->old_is_aside && errno != ENOENT)
        return rwi_fail_errno(RW_ERR_IO, "cannot replace %s", file->path);
    return RW_OK;
}

/* Two files cannot change in one step. The old index goes first and the new one comes last, so that no moment
 * shows a .bin beside an index that is not its own, even after a power loss. */
static rw_status replace_files(rwi_token_writer *writer)
{
    RWI_TRY(set_old_aside(&writer->index));
    if (writer->index.old_is_aside)
        RWI_TRY(rwi_sync_parent(writer->index.path));
    RWI_TRY(set_old_aside(&writer->bin));
    RWI_TRY(publish_draft(&writer->bin));
    RWI_TRY(rwi_sync_parent(writer->bin.path));
    if (writer->format == RW_TOKENS_LLMC)
        return RW_OK;
    RWI_TRY(publish_draft(&writer->index));
    return rwi_sync_parent(writer->index.path);
}

static bool withdraw(const draft *file)
{
    return !file->is_published || unlink(file->path) == 0;
}

static bool restore_old(const draft *file)
{
    return !file->old_is_aside || rename(file->aside_path, file->path) == 0;
}

/* The same order, backward. */
static rw_status undo_replacement(const rwi_token_writer *writer, rw_status status)
{
    const draft *bin = &writer->bin, *index = &writer->index;
    if (withdraw(index) && withdraw(bin) && restore_old(bin) && restore_old(index))
        return status;
    if (!bin->old_is_aside && !index->old_is_aside)
        return status;
    return rwi_fail(status, "%s; what is missing of the older token file is kept as %s and %s",
                    rw_last_error(), bin->aside_path, index->aside_path);
}

rw_status rwi_token_writer_publish(rwi_token_writer *writer)
{
    bool has_index = writer->format == RW_TOKENS_MEGATRON;
    RWI_TRY(has_index ? finish_index(writer) : finish_llmc(writer));
    /* Both syncs are slow, and come before either file has a name that a kill would leave behind. */
    if (has_index && fsync(writer->index.fd) != 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot sync %s", writer->index.path);
    RWI_TRY(seal_draft(&writer->bin));
    if (has_index)
        RWI_TRY(seal_draft(&writer->index));
    rw_status status = replace_files(writer);
    if (status != RW_OK)
        return undo_replacement(writer, status);
    unlink(writer->bin.aside_path);
    unlink(writer->index.aside_path);
    return RW_OK;
}
