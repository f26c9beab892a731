#include "checkpoint/parts.h"

#include "base/file.h"
#include "base/memory.h"
#include "checkpoint/checksum.h"
#include "checkpoint/read_plan.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* One part of one piece, being read. */
typedef struct source {
    rw_checkpoint *checkpoint;
    const rwi_listed_tensor *tensor;
    const rwi_piece *piece;
    size_t element_bytes;
    char *target;
    rw_range part; /* Empty until one is chosen; the fields below are that part's. */
    rwi_path path;
    int fd;
    rwi_file_index *index;
    const rwi_extent *extent;
    const uint64_t *checksums;
    uint64_t held_begin, held_end; /* The bytes that the checkpoint's `block` holds. */
} source;

static bool has_manifest(const char *directory)
{
    return access(rwi_path_join(directory, RWI_MANIFEST_NAME).text, F_OK) == 0 || errno != ENOENT;
}

static void close_files(rw_checkpoint *checkpoint)
{
    for (rwi_open_file *slot = checkpoint->open; slot < checkpoint->open + RWI_OPEN_FILES; slot++) {
        if (slot->file)
            close(slot->fd);
        slot->file = NULL;
    }
}

/* A missing file is damage, unless the whole step has since been removed. */
rw_status rwi_read_conclude(rw_checkpoint *checkpoint, rw_status status)
{
    close_files(checkpoint);
    if (status == RW_ERR_NOT_FOUND && !has_manifest(checkpoint->directory.text))
        return rwi_fail(status, "%s was removed while it was being read; open a newer step",
                        checkpoint->directory.text);
    status = status == RW_ERR_NOT_FOUND ? RW_ERR_FORMAT : status;
    if (status == RW_ERR_FORMAT && !checkpoint->damage[0])
        snprintf(checkpoint->damage, sizeof checkpoint->damage, "%s", rw_last_error());
    return status;
}

static rwi_path file_path(const rw_checkpoint *checkpoint, const rwi_listed_file *file)
{
    return rwi_path_join(checkpoint->directory.text, RWI_RANK_FILE_NAME, (int)file->rank);
}

static rw_status descriptor_of(rw_checkpoint *checkpoint, const rwi_listed_file *file, int *fd)
{
    rwi_open_file *slot = &checkpoint->open[(file - checkpoint->manifest.files) % RWI_OPEN_FILES];
    if (slot->file != file) {
        if (slot->file)
            close(slot->fd);
        slot->file = NULL;
        RWI_TRY(rwi_rank_file_open(file_path(checkpoint, file).text, file, &slot->fd));
        slot->file = file;
    }
    *fd = slot->fd;
    return RW_OK;
}

static int by_rank(const void *a, const void *b)
{
    int64_t left = ((const rwi_listed_file *)a)->rank, right = ((const rwi_listed_file *)b)->rank;
    return (left > right) - (left < right);
}

static rw_status choose_part(source *from, int part)
{
    rw_checkpoint *checkpoint = from->checkpoint;
    const rwi_manifest *manifest = &checkpoint->manifest;
    rwi_listed_file wanted = {.rank = rwi_part_writer(from->piece, from->tensor, part)};
    const rwi_listed_file *file =
        bsearch(&wanted, manifest->files, manifest->file_count, sizeof wanted, by_rank);
    from->path = file_path(checkpoint, &wanted);
    if (!file)
        return rwi_fail(RW_ERR_FORMAT, "the manifest is damaged: it does not list %s", from->path.text);
    RWI_TRY(descriptor_of(checkpoint, file, &from->fd));
    rwi_file_index *index = from->index = &checkpoint->indexes[file - manifest->files];
    if (!index->extents)
        RWI_TRY(rwi_file_index_read(from->fd, from->path.text, manifest, file, index));

    from->part = rwi_part_range(from->piece->region->elements, from->tensor->parts, part);
    from->extent = rwi_file_index_find(index, from->tensor->stored);
    uint64_t bytes = (uint64_t)(from->part.stop - from->part.start) * from->element_bytes;
    if (!from->extent || from->extent->bytes != bytes)
        return rwi_fail(RW_ERR_FORMAT, "%s is damaged: it should hold %" PRIu64 " bytes of \"%s\"",
                        from->path.text, bytes, from->tensor->view.name);
    from->checksums = index->checksums + from->extent->first_checksum;
    from->held_begin = from->held_end = 0;
    return RW_OK;
}

static rw_status read_block(const source *from, uint64_t begin, size_t bytes, char *data)
{
    uint64_t offset = from->extent->offset + begin;
    RWI_TRY(rwi_read_at(from->fd, from->path.text, data, bytes, offset));
    if (rwi_checksum(data, bytes) != from->checksums[begin / from->checkpoint->manifest.block_bytes])
        return rwi_fail(RW_ERR_FORMAT,
                        "%s is damaged: bytes %" PRIu64 " to %" PRIu64 ", of \"%s\", fail their checksum",
                        from->path.text, offset, offset + bytes, from->tensor->view.name);
    return RW_OK;
}

/* Blocks that are wanted whole go straight to their place. The others pass through one that is kept. */
static rw_status copy_bytes(source *from, uint64_t at, uint64_t end, char *data)
{
    size_t block_bytes = from->checkpoint->manifest.block_bytes;
    while (at < end) {
        size_t bytes;
        if (at >= from->held_begin && at < from->held_end) {
            bytes = RWI_MIN(end, from->held_end) - at;
            memcpy(data, from->checkpoint->block + (at - from->held_begin), bytes);
        } else {
            uint64_t begin = at - at % block_bytes;
            bytes = RWI_MIN(block_bytes, from->extent->bytes - begin);
            bool direct = begin == at && begin + bytes <= end;
            RWI_TRY(read_block(from, begin, bytes, direct ? data : from->checkpoint->block));
            if (!direct) {
                from->held_begin = begin;
                from->held_end = begin + bytes;
                continue;
            }
        }
        at += bytes;
        data += bytes;
    }
    return RW_OK;
}

static rw_status copy_run(void *context, int64_t first, int64_t to, int64_t count)
{
    source *from = context;
    size_t size = from->element_bytes;
    while (count > 0) {
        if (first < from->part.start || first >= from->part.stop) {
            int64_t each = rwi_part_range(from->piece->region->elements, from->tensor->parts, 0).stop;
            RWI_TRY(choose_part(from, (int)(first / each)));
        }
        int64_t taken = RWI_MIN(count, from->part.stop - first);
        uint64_t at = (uint64_t)(first - from->part.start) * size;
        RWI_TRY(copy_bytes(from, at, at + (uint64_t)taken * size, from->target + (size_t)to * size));
        first += taken;
        to += taken;
        count -= taken;
    }
    return RW_OK;
}

static void start_piece(source *from, size_t tensor, const rwi_piece *piece)
{
    const rwi_listed_tensor *tensors = from->checkpoint->manifest.tensors;
    from->tensor = &tensors[tensors[tensor].stored];
    from->element_bytes = rw_dtype_size(from->tensor->view.dtype);
    from->piece = piece;
    from->part = (rw_range){0};
}

rw_status rwi_read_piece(rw_checkpoint *checkpoint, size_t tensor, const rwi_piece *piece,
                         const rwi_region *region, void *data)
{
    source from; /* Its path is too long to be worth zeroing for each of many pieces. */
    from.checkpoint = checkpoint;
    from.target = data;
    start_piece(&from, tensor, piece);
    return rwi_region_overlap(piece->region, region, copy_run, &from);
}

rw_status rwi_checkpoint_read_region(rw_checkpoint *checkpoint, size_t tensor, const rwi_region *region,
                                     void *data)
{
    const rwi_layout *layout = &checkpoint->manifest.layouts[checkpoint->manifest.tensors[tensor].layout];
    rw_status status = RW_OK;
    for (size_t i = 0; i < layout->piece_count && status == RW_OK; i++)
        status = rwi_read_piece(checkpoint, tensor, &layout->pieces[i], region, data);
    return rwi_read_conclude(checkpoint, status);
}

static rw_status verify_part(void *context, size_t tensor, const rwi_piece *piece, int part)
{
    source *from = context;
    rwi_file_index *previous = from->index;
    start_piece(from, tensor, piece);
    RWI_TRY(choose_part(from, part));
    /* All the headers together grow with ranks times tensors. */
    if (previous && previous != from->index)
        rwi_file_index_clear(previous);
    size_t block_bytes = from->checkpoint->manifest.block_bytes;
    for (uint64_t at = 0; at < from->extent->bytes; at += block_bytes)
        RWI_TRY(
            read_block(from, at, RWI_MIN(block_bytes, from->extent->bytes - at), from->checkpoint->block));
    return RW_OK;
}

rw_status rwi_checkpoint_verify_share(rw_checkpoint *checkpoint, int share, int shares)
{
    /* A header that was read earlier may have been damaged since. */
    for (size_t i = 0; i < checkpoint->manifest.file_count; i++)
        rwi_file_index_clear(&checkpoint->indexes[i]);
    source from = {.checkpoint = checkpoint};
    return rwi_read_conclude(checkpoint,
                             rwi_visit_parts(&checkpoint->manifest, share, shares, verify_part, &from));
}

rw_status rw_checkpoint_verify(rw_checkpoint *checkpoint)
{
    RWI_REQUIRE(checkpoint);
    return rwi_checkpoint_verify_share(checkpoint, 0, 1);
}

static rw_status count_piece(source *from, uint64_t *left_bytes, rwi_nonfinite *counts)
{
    rw_checkpoint *checkpoint = from->checkpoint;
    for (int part = 0; *left_bytes > 0 && from->part.stop < from->piece->region->elements; part++) {
        RWI_TRY(choose_part(from, part));
        for (uint64_t at = 0, bytes; *left_bytes > 0 && at < from->extent->bytes; at += bytes) {
            bytes = RWI_MIN(checkpoint->manifest.block_bytes, from->extent->bytes - at);
            RWI_TRY(read_block(from, at, bytes, checkpoint->block));
            rwi_nonfinite_count(from->tensor->view.dtype, checkpoint->block, bytes, counts);
            *left_bytes -= RWI_MIN(bytes, *left_bytes);
        }
    }
    return RW_OK;
}

rw_status rwi_checkpoint_count_nonfinite(rw_checkpoint *checkpoint, size_t tensor, uint64_t limit_bytes,
                                         rwi_nonfinite *out)
{
    *out = (rwi_nonfinite){0};
    const rwi_listed_tensor *listed = &checkpoint->manifest.tensors[tensor];
    const rwi_layout *layout = &checkpoint->manifest.layouts[listed->layout];
    if (!rwi_dtype_is_float(listed->view.dtype))
        return RW_OK;
    source from = {.checkpoint = checkpoint};
    rw_status status = RW_OK;
    for (size_t i = 0; i < layout->piece_count && status == RW_OK; i++) {
        start_piece(&from, tensor, &layout->pieces[i]);
        status = count_piece(&from, &limit_bytes, out);
    }
    return rwi_read_conclude(checkpoint, status);
}

rw_status rwi_checkpoint_check_sizes(rw_checkpoint *checkpoint)
{
    rw_status status = RW_OK;
    for (size_t i = 0; i < checkpoint->manifest.file_count && status == RW_OK; i++) {
        int fd;
        status = descriptor_of(checkpoint, &checkpoint->manifest.files[i], &fd);
    }
    return rwi_read_conclude(checkpoint, status);
}
