#include "checkpoint/safetensors.h"

#include "base/file.h"
#include "base/memory.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#define FLUSH_BYTES ((uint64_t)8 << 20)

const char *rwi_safetensors_dtype(rw_dtype dtype)
{
    static const char *const names[] = {
        [RW_FLOAT32] = "F32",
        [RW_FLOAT64] = "F64",
        [RW_FLOAT16] = "F16",
        [RW_BFLOAT16] = "BF16",
        [RW_INT8] = "I8",
        [RW_INT16] = "I16",
        [RW_INT32] = "I32",
        [RW_INT64] = "I64",
        [RW_UINT8] = "U8",
        [RW_UINT16] = "U16",
        [RW_UINT32] = "U32",
        [RW_UINT64] = "U64",
        [RW_BOOL] = "BOOL",
        [RW_FLOAT8_E4M3] = "F8_E4M3",
        [RW_FLOAT8_E5M2] = "F8_E5M2",
    };
    return names[dtype];
}

static int widest_first(const void *a, const void *b)
{
    const rwi_safetensor *left = a, *right = b;
    int wider = (int)rw_dtype_size(right->dtype) - (int)rw_dtype_size(left->dtype);
    return wider ? wider : (left->number > right->number) - (left->number < right->number);
}

void rwi_safetensors_sort(rwi_safetensor *tensors, size_t count)
{
    qsort(tensors, count, sizeof *tensors, widest_first);
}

static json_t *describe(const rwi_safetensor *tensor, uint64_t offset)
{
    json_t *shape = json_array();
    for (int d = 0; d < tensor->ndim; d++) {
        if (json_array_append_new(shape, json_integer(tensor->shape[d])) != 0) {
            json_decref(shape);
            return NULL;
        }
    }
    uint64_t end = offset + tensor->bytes;
    return json_pack("{s:s, s:o, s:[II]}", "dtype", rwi_safetensors_dtype(tensor->dtype), "shape", shape,
                     "data_offsets", (json_int_t)offset, (json_int_t)end);
}

static rw_status serialise(const json_t *root, char **header, size_t *bytes)
{
    size_t text_bytes = json_dumpb(root, NULL, 0, JSON_COMPACT), padded = (text_bytes + 7) / 8 * 8;
    if (padded > RWI_SAFETENSORS_MAX_HEADER_BYTES)
        return rwi_fail(RW_ERR_OVERFLOW,
                        "a safetensors header of %zu bytes is past that format's limit; put fewer tensors in "
                        "one file",
                        padded);
    uint64_t length = htole64(padded);
    *bytes = sizeof length + padded;
    *header = rwi_calloc(*bytes, 1);
    if (!*header)
        return RW_ERR_NOMEM;
    memcpy(*header, &length, sizeof length);
    memset(*header + sizeof length, ' ', padded);
    if (text_bytes > 0 && json_dumpb(root, *header + sizeof length, padded, JSON_COMPACT) == text_bytes)
        return RW_OK;
    free(*header);
    *header = NULL;
    return rwi_fail(RW_ERR_NOMEM, "out of memory for a safetensors header");
}

rw_status rwi_safetensors_header(const rwi_safetensor *tensors, size_t count, json_t *metadata, char **header,
                                 size_t *bytes)
{
    *header = NULL;
    json_t *root = json_object();
    bool built = json_object_set(root, RWI_SAFETENSORS_METADATA, metadata) == 0;
    uint64_t offset = 0;
    for (size_t i = 0; i < count && built; offset += tensors[i++].bytes)
        built = json_object_set_new(root, tensors[i].name, describe(&tensors[i], offset)) == 0;
    rw_status status = built ? serialise(root, header, bytes)
                             : rwi_fail(RW_ERR_NOMEM, "out of memory for a safetensors header");
    json_decref(root);
    return status;
}

rw_status rwi_output_write(rwi_output *output, const void *data, size_t bytes)
{
    RWI_TRY(rwi_write_all(output->fd, output->path, data, bytes));
    output->offset += bytes;
    /* Only whole pages: one that is on its way to the disk may have to be waited for, to be changed. */
    uint64_t ready = output->offset / FLUSH_BYTES * FLUSH_BYTES;
    if (ready <= output->flushed)
        return RW_OK;
    int result = sync_file_range(output->fd, (off_t)output->flushed, (off_t)(ready - output->flushed),
                                 SYNC_FILE_RANGE_WRITE);
    output->flushed = ready;
    /* Any other error only means that this system does not take the hint. */
    if (result != 0 && (errno == EIO || errno == ENOSPC || errno == EDQUOT))
        return rwi_fail_errno(RW_ERR_IO, "cannot write %s", output->path);
    return RW_OK;
}
