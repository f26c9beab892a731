#include "checkpoint/rank_file.h"

#include "base/file.h"
#include "base/memory.h"
#include "checkpoint/checksum.h"
#include "checkpoint/directory.h"
#include "checkpoint/safetensors.h"

#include <endian.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LENGTH_BYTES sizeof(uint64_t)

typedef struct header {
    const char *path;
    const rwi_manifest *manifest;
    uint64_t data_offset, data_bytes;
    const json_t *checksums;
} header;

rw_status rwi_rank_file_open(const char *path, const rwi_listed_file *file, int *fd)
{
    uint64_t bytes;
    RWI_TRY(rwi_open_regular(path, O_RDONLY, fd, &bytes));
    if (bytes == file->bytes)
        return RW_OK;
    close(*fd);
    *fd = -1;
    return rwi_fail(RW_ERR_FORMAT, "%s is %s: it has %" PRIu64 " bytes, but was saved with %" PRIu64, path,
                    bytes < file->bytes ? "truncated" : "damaged", bytes, file->bytes);
}

static rw_status bad_entry(const header *from, const char *name, const char *fault)
{
    return rwi_fail(RW_ERR_FORMAT, "%s is damaged: the tensor \"%.200s\" %s", from->path, name, fault);
}

static rw_status add_checksums(const header *from, const char *name, uint64_t bytes, rwi_file_index *out)
{
    const json_t *digits = json_object_get(from->checksums, name);
    size_t blocks = (bytes + from->manifest->block_bytes - 1) / from->manifest->block_bytes;
    if (json_string_length(digits) != blocks * RWI_CHECKSUM_DIGITS)
        return bad_entry(from, name, "does not have one checksum for each block");
    RWI_TRY(rwi_reserve(&out->checksums, &out->checksum_capacity, out->checksum_count + blocks,
                        sizeof *out->checksums));
    for (size_t i = 0; i < blocks; i++) {
        if (!rwi_checksum_parse(json_string_value(digits) + i * RWI_CHECKSUM_DIGITS,
                                &out->checksums[out->checksum_count++]))
            return bad_entry(from, name, "has a checksum that is not hexadecimal");
    }
    return RW_OK;
}

static rw_status add_extent(const header *from, const char *name, json_t *entry, rwi_file_index *out)
{
    size_t tensor;
    /* Not json_unpack(), which allocates, and would make a lack of memory look like damage. */
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    const json_t *offsets = json_object_get(entry, "data_offsets");
    const json_t *first = json_array_get(offsets, 0), *second = json_array_get(offsets, 1);
    json_int_t begin = json_integer_value(first), end = json_integer_value(second);
    if (!rwi_table_find(&from->manifest->names, name, strlen(name), &tensor))
        return bad_entry(from, name, "is not in the manifest");
    if (!dtype || json_array_size(offsets) != 2 || !json_is_integer(first) || !json_is_integer(second))
        return bad_entry(from, name, "lacks its type or its offsets");
    if (strcmp(dtype, rwi_safetensors_dtype(from->manifest->tensors[tensor].view.dtype)) != 0)
        return bad_entry(from, name, "has another type in the manifest");
    if (begin < 0 || end < begin || (uint64_t)end > from->data_bytes)
        return bad_entry(from, name, "lies outside the file");
    uint64_t bytes = (uint64_t)(end - begin);
    out->extents[out->extent_count++] =
        (rwi_extent){tensor, from->data_offset + (uint64_t)begin, bytes, out->checksum_count};
    return add_checksums(from, name, bytes, out);
}

static int by_tensor(const void *a, const void *b)
{
    size_t left = ((const rwi_extent *)a)->tensor, right = ((const rwi_extent *)b)->tensor;
    return (left > right) - (left < right);
}

static rw_status index_entries(header *from, json_t *root, rwi_file_index *out)
{
    from->checksums = json_object_get(root, RWI_SAFETENSORS_METADATA);
    out->extents = rwi_calloc(json_object_size(root), sizeof *out->extents);
    if (!out->extents)
        return RW_ERR_NOMEM;
    for (void *at = json_object_iter(root); at; at = json_object_iter_next(root, at)) {
        if (json_object_iter_value(at) != from->checksums)
            RWI_TRY(add_extent(from, json_object_iter_key(at), json_object_iter_value(at), out));
    }
    qsort(out->extents, out->extent_count, sizeof *out->extents, by_tensor);
    return RW_OK;
}

static rw_status parse_header(header *from, const char *text, uint64_t checksum, rwi_file_index *out)
{
    if (rwi_checksum(text, from->data_offset) != checksum)
        return rwi_fail(RW_ERR_FORMAT, "%s is damaged: its header does not match its checksum", from->path);
    json_t *root;
    RWI_TRY(rwi_parse_sound_json(text + LENGTH_BYTES, from->data_offset - LENGTH_BYTES, from->path, &root));
    rw_status status = index_entries(from, root, out);
    json_decref(root);
    return status;
}

rw_status rwi_file_index_read(int fd, const char *path, const rwi_manifest *manifest,
                              const rwi_listed_file *file, rwi_file_index *out)
{
    uint64_t length;
    RWI_TRY(rwi_read_at(fd, path, &length, LENGTH_BYTES, 0));
    length = le64toh(length);
    if (length > RWI_SAFETENSORS_MAX_HEADER_BYTES || LENGTH_BYTES + length > file->bytes)
        return rwi_fail(RW_ERR_FORMAT, "%s is damaged: a header of %" PRIu64 " bytes is too large for it",
                        path, length);
    header from = {path, manifest, LENGTH_BYTES + length, file->bytes - LENGTH_BYTES - length, NULL};
    char *text = rwi_calloc(from.data_offset, 1);
    rw_status status = text ? rwi_read_at(fd, path, text, from.data_offset, 0) : RW_ERR_NOMEM;
    if (status == RW_OK)
        status = parse_header(&from, text, file->header_checksum, out);
    free(text);
    if (status != RW_OK)
        rwi_file_index_clear(out);
    return status;
}

const rwi_extent *rwi_file_index_find(const rwi_file_index *index, size_t tensor)
{
    rwi_extent wanted = {.tensor = tensor};
    return bsearch(&wanted, index->extents, index->extent_count, sizeof wanted, by_tensor);
}

void rwi_file_index_clear(rwi_file_index *index)
{
    free(index->extents);
    free(index->checksums);
    *index = (rwi_file_index){0};
}
