#include "checkpoint/reader.h"

#include "base/file.h"
#include "base/memory.h"
#include "checkpoint/checksum.h"
#include "checkpoint/directory.h"
#include "checkpoint/inventory.h"
#include "checkpoint/rank_file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A step may have more files than a process may have open. */
#define OPEN_FILES 32

typedef struct open_file {
    const rwi_listed_file *file;
    int fd;
} open_file;

struct rw_checkpoint {
    rwi_path directory;
    rwi_manifest manifest;
    rwi_file_index *indexes; /* Like the manifest's files. */
    open_file open[OPEN_FILES];
    char *block;
    char damage[RWI_MESSAGE_BYTES];
};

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
    const rwi_extent *extent;
    const uint64_t *checksums;
    uint64_t held_begin, held_end; /* The bytes that the checkpoint's `block` holds. */
} source;

static bool has_manifest(const char *directory)
{
    return access(rwi_path_join(directory, RWI_MANIFEST_NAME).text, F_OK) == 0 || errno != ENOENT;
}

static rw_status load_manifest(rw_checkpoint *checkpoint)
{
    rwi_manifest *manifest = &checkpoint->manifest;
    RWI_TRY(rwi_manifest_read(rwi_path_join(checkpoint->directory.text, RWI_MANIFEST_NAME).text, manifest));
    checkpoint->indexes = rwi_calloc(manifest->file_count, sizeof *checkpoint->indexes);
    checkpoint->block = rwi_calloc(manifest->block_bytes, 1);
    return checkpoint->indexes && checkpoint->block ? RW_OK : RW_ERR_NOMEM;
}

/* Fails with `mismatch` if the directory holds another step than the one named. */
static rw_status open_directory(const rwi_path *directory, uint64_t step, rw_status mismatch,
                                rw_checkpoint **out)
{
    rw_checkpoint *checkpoint = rwi_calloc(1, sizeof *checkpoint);
    if (!checkpoint)
        return RW_ERR_NOMEM;
    checkpoint->directory = *directory;
    rw_status status = load_manifest(checkpoint);
    if (status == RW_OK && step != RW_NEWEST_STEP && step != checkpoint->manifest.info.step)
        status = rwi_fail(mismatch, "%s holds step %" PRIu64 ", not step %" PRIu64, directory->text,
                          checkpoint->manifest.info.step, step);
    if (status == RW_OK)
        *out = checkpoint;
    else
        rw_checkpoint_close(checkpoint);
    return status;
}

rw_status rwi_checkpoint_open_step(const char *run_dir, uint64_t step, rw_checkpoint **out)
{
    *out = NULL;
    rwi_path directory = rwi_step_path(run_dir, step);
    return open_directory(&directory, step, RW_ERR_FORMAT, out);
}

static rw_status choose_step(const char *run_dir, uint64_t *step)
{
    uint64_t *steps;
    size_t count;
    RWI_TRY(rw_checkpoint_list(run_dir, &steps, &count));
    uint64_t newest = count ? steps[count - 1] : 0;
    *step = *step == RW_NEWEST_STEP ? newest : *step;
    bool found = false;
    for (size_t i = 0; i < count; i++)
        found |= steps[i] == *step;
    free(steps);
    if (count == 0)
        return rwi_fail(RW_ERR_NOT_FOUND, "%s has no saved step; name a run directory, or one step's",
                        run_dir);
    if (!found)
        return rwi_fail(RW_ERR_NOT_FOUND, "%s has no step %" PRIu64 "; its newest is %" PRIu64, run_dir,
                        *step, newest);
    return RW_OK;
}

rw_status rw_checkpoint_open(const char *path, uint64_t step, rw_checkpoint **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(path);
    rwi_path absolute;
    RWI_TRY(rwi_path_absolute(path, &absolute));
    if (access(rwi_path_join(absolute.text, RWI_MANIFEST_NAME).text, F_OK) == 0 &&
        access(rwi_steps_path(absolute.text).text, F_OK) != 0)
        return open_directory(&absolute, step, RW_ERR_NOT_FOUND, out);
    RWI_TRY(choose_step(path, &step));
    return rwi_checkpoint_open_step(absolute.text, step, out);
}

static void close_files(rw_checkpoint *checkpoint)
{
    for (open_file *slot = checkpoint->open; slot < checkpoint->open + OPEN_FILES; slot++) {
        if (slot->file)
            close(slot->fd);
        slot->file = NULL;
    }
}

static void forget_headers(rw_checkpoint *checkpoint)
{
    for (size_t i = 0; checkpoint->indexes && i < checkpoint->manifest.file_count; i++)
        rwi_file_index_clear(&checkpoint->indexes[i]);
}

void rw_checkpoint_close(rw_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    close_files(checkpoint);
    forget_headers(checkpoint);
    free(checkpoint->indexes);
    free(checkpoint->block);
    rwi_manifest_clear(&checkpoint->manifest);
    free(checkpoint);
}

const rwi_manifest *rwi_checkpoint_manifest(const rw_checkpoint *checkpoint)
{
    return &checkpoint->manifest;
}

const char *rwi_checkpoint_damage(const rw_checkpoint *checkpoint)
{
    return checkpoint->damage[0] ? checkpoint->damage : NULL;
}

const rw_checkpoint_info *rw_checkpoint_get_info(const rw_checkpoint *checkpoint)
{
    return &checkpoint->manifest.info;
}

const char *rw_checkpoint_path(const rw_checkpoint *checkpoint)
{
    return checkpoint->directory.text;
}

int rw_checkpoint_world_size(const rw_checkpoint *checkpoint)
{
    return checkpoint->manifest.world_size;
}

uint64_t rw_checkpoint_bytes(const rw_checkpoint *checkpoint)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < checkpoint->manifest.file_count; i++)
        bytes += checkpoint->manifest.files[i].bytes;
    return bytes;
}

size_t rw_checkpoint_tensor_count(const rw_checkpoint *checkpoint)
{
    return checkpoint->manifest.tensor_count;
}

const rw_saved_tensor *rw_checkpoint_tensor_at(const rw_checkpoint *checkpoint, size_t index)
{
    return index < checkpoint->manifest.tensor_count ? &checkpoint->manifest.tensors[index].view : NULL;
}

const rw_saved_tensor *rw_checkpoint_find_tensor(const rw_checkpoint *checkpoint, const char *name)
{
    size_t index;
    bool found = name && rwi_table_find(&checkpoint->manifest.names, name, strlen(name), &index);
    return found ? rw_checkpoint_tensor_at(checkpoint, index) : NULL;
}

/* Ends an operation on the files. A missing file is damage, unless the whole step has since been removed. */
static rw_status conclude(rw_checkpoint *checkpoint, rw_status status)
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
    open_file *slot = &checkpoint->open[(file - checkpoint->manifest.files) % OPEN_FILES];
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
    rwi_file_index *index = &checkpoint->indexes[file - manifest->files];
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

static void start_tensor(rw_checkpoint *checkpoint, size_t tensor, source *out)
{
    out->checkpoint = checkpoint;
    out->tensor = &checkpoint->manifest.tensors[checkpoint->manifest.tensors[tensor].stored];
    out->element_bytes = rw_dtype_size(out->tensor->view.dtype);
}

static rw_status fill_region(rw_checkpoint *checkpoint, size_t tensor, const rwi_region *region, void *data)
{
    source from = {.target = data};
    start_tensor(checkpoint, tensor, &from);
    const rwi_layout *layout = &checkpoint->manifest.layouts[from.tensor->layout];
    for (size_t i = 0; i < layout->piece_count; i++) {
        from.piece = &layout->pieces[i];
        from.part = (rw_range){0};
        RWI_TRY(rwi_region_overlap(from.piece->region, region, copy_run, &from));
    }
    return RW_OK;
}

rw_status rwi_checkpoint_read_region(rw_checkpoint *checkpoint, size_t tensor, const rwi_region *region,
                                     void *data)
{
    return conclude(checkpoint, fill_region(checkpoint, tensor, region, data));
}

static rw_status check_request(const rw_checkpoint *checkpoint, const rw_tensor *tensor, size_t index)
{
    RWI_TRY(rwi_tensor_check(tensor, index));
    const char *step = checkpoint->directory.text;
    const rw_saved_tensor *saved = rw_checkpoint_find_tensor(checkpoint, tensor->name);
    if (!saved)
        return rwi_fail(RW_ERR_NOT_FOUND,
                        "%s has no tensor \"%s\"; `rankwise checkpoint list --tensors` shows those it has",
                        step, tensor->name);
    const int64_t *shape = rw_shard_global_shape(tensor->shard);
    int ndim = rw_shard_global_ndim(tensor->shard);
    if (saved->dtype != tensor->dtype || saved->ndim != ndim ||
        memcmp(saved->shape, shape, (size_t)ndim * sizeof *shape) != 0)
        return rwi_fail(
            RW_ERR_MISMATCH,
            "the tensor \"%s\" is %s %s in %s, but %s %s here; load it into the model that saved it",
            tensor->name, rw_dtype_name(saved->dtype), rwi_describe_shape(saved->shape, saved->ndim).text,
            step, rw_dtype_name(tensor->dtype), rwi_describe_shape(shape, ndim).text);
    return RW_OK;
}

static rw_status fill_tensor(rw_checkpoint *checkpoint, const rw_tensor *tensor)
{
    size_t number;
    rwi_table_find(&checkpoint->manifest.names, tensor->name, strlen(tensor->name), &number);
    rwi_region *region;
    RWI_TRY(rwi_region_from_shard(tensor->shard, &region));
    rw_status status = fill_region(checkpoint, number, region, tensor->data);
    free(region);
    return status;
}

rw_status rw_checkpoint_read(rw_checkpoint *checkpoint, const rw_tensor *tensors, size_t count)
{
    RWI_REQUIRE(checkpoint);
    if (count > 0)
        RWI_REQUIRE(tensors);
    for (size_t i = 0; i < count; i++)
        RWI_TRY(check_request(checkpoint, &tensors[i], i));
    rw_status status = RW_OK;
    for (size_t i = 0; i < count && status == RW_OK; i++)
        status = fill_tensor(checkpoint, &tensors[i]);
    return conclude(checkpoint, status);
}

static rw_status verify_piece(source *from, int share, int shares)
{
    size_t block_bytes = from->checkpoint->manifest.block_bytes;
    for (int part = 0; part < from->tensor->parts; part++) {
        rw_range range = rwi_part_range(from->piece->region->elements, from->tensor->parts, part);
        if (range.start == range.stop || rwi_part_writer(from->piece, from->tensor, part) % shares != share)
            continue;
        RWI_TRY(choose_part(from, part));
        for (uint64_t at = 0; at < from->extent->bytes; at += block_bytes)
            RWI_TRY(read_block(from, at, RWI_MIN(block_bytes, from->extent->bytes - at),
                               from->checkpoint->block));
    }
    return RW_OK;
}

rw_status rwi_checkpoint_verify_share(rw_checkpoint *checkpoint, int share, int shares)
{
    forget_headers(checkpoint);
    rw_status status = RW_OK;
    source from = {0};
    for (size_t i = 0; i < checkpoint->manifest.tensor_count && status == RW_OK; i++) {
        if (checkpoint->manifest.tensors[i].stored != i)
            continue;
        start_tensor(checkpoint, i, &from);
        const rwi_layout *layout = &checkpoint->manifest.layouts[from.tensor->layout];
        for (size_t j = 0; j < layout->piece_count && status == RW_OK; j++) {
            from.piece = &layout->pieces[j];
            status = verify_piece(&from, share, shares);
        }
    }
    return conclude(checkpoint, status);
}

rw_status rw_checkpoint_verify(rw_checkpoint *checkpoint)
{
    RWI_REQUIRE(checkpoint);
    return rwi_checkpoint_verify_share(checkpoint, 0, 1);
}

rw_status rwi_checkpoint_check_sizes(rw_checkpoint *checkpoint)
{
    rw_status status = RW_OK;
    for (size_t i = 0; i < checkpoint->manifest.file_count && status == RW_OK; i++) {
        int fd;
        status = descriptor_of(checkpoint, &checkpoint->manifest.files[i], &fd);
    }
    return conclude(checkpoint, status);
}
