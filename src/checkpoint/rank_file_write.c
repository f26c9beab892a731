#include "checkpoint/rank_file.h"

#include "base/file.h"
#include "base/memory.h"
#include "checkpoint/checksum.h"
#include "checkpoint/directory.h"
#include "checkpoint/safetensors.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Small enough to be still in the cache for the write after it has been hashed. */
#define CHUNK_BYTES (4 * RWI_BLOCK_BYTES)

typedef struct contents {
    const rw_tensor *tensors;
    const rw_range *shares;
    const rwi_stage *stage;
    rwi_nonfinite *nonfinite;
    rwi_safetensor *entries;
    size_t count;
    int64_t *lengths; /* The shapes of parts, by tensor. */
    char *digits;     /* Every block's checksum, in the file's order. */
} contents;

static size_t digits_for(uint64_t bytes)
{
    return (bytes + RWI_BLOCK_BYTES - 1) / RWI_BLOCK_BYTES * RWI_CHECKSUM_DIGITS;
}

static rw_status list_contents(contents *file, size_t tensor_count)
{
    file->entries = rwi_calloc(tensor_count, sizeof *file->entries);
    file->lengths = rwi_calloc(tensor_count, sizeof *file->lengths);
    if (!file->entries || !file->lengths)
        return RW_ERR_NOMEM;
    size_t digit_count = 0;
    for (size_t i = 0; i < tensor_count; i++) {
        const rw_tensor *tensor = &file->tensors[i];
        int64_t length = file->lengths[i] = file->shares[i].stop - file->shares[i].start;
        if (length == 0)
            continue;
        bool whole = length == rw_shard_local_count(tensor->shard);
        uint64_t bytes = (uint64_t)length * rw_dtype_size(tensor->dtype);
        file->entries[file->count++] = (rwi_safetensor){
            .name = tensor->name,
            .dtype = tensor->dtype,
            .ndim = whole ? rw_shard_local_ndim(tensor->shard) : 1,
            .shape = whole ? rw_shard_local_shape(tensor->shard) : &file->lengths[i],
            .bytes = bytes,
            .number = i,
        };
        digit_count += digits_for(bytes);
    }
    rwi_safetensors_sort(file->entries, file->count);
    file->digits = rwi_calloc(digit_count, 1);
    if (!file->digits)
        return RW_ERR_NOMEM;
    memset(file->digits, '0', digit_count);
    return RW_OK;
}

static rw_status make_header(const contents *file, char **header, size_t *bytes)
{
    json_t *checksums = json_object();
    const char *digits = file->digits;
    bool built = true;
    for (size_t i = 0; i < file->count && built; i++) {
        size_t length = digits_for(file->entries[i].bytes);
        built = json_object_set_new(checksums, file->entries[i].name, json_stringn(digits, length)) == 0;
        digits += length;
    }
    rw_status status = built ? rwi_safetensors_header(file->entries, file->count, checksums, header, bytes)
                             : rwi_fail(RW_ERR_NOMEM, "out of memory for checksums");
    json_decref(checksums);
    return status;
}

typedef struct tensor_output {
    rwi_output *output;
    char *digits; /* Where the next block's checksum is to be spelt. */
    rw_dtype dtype;
    rwi_nonfinite *nonfinite;
} tensor_output;

static rw_status write_blocks(void *context, const char *data, size_t bytes)
{
    tensor_output *to = context;
    for (size_t done = 0; done < bytes; done += CHUNK_BYTES) {
        size_t end = RWI_MIN(done + CHUNK_BYTES, bytes);
        for (size_t at = done; at < end; at += RWI_BLOCK_BYTES, to->digits += RWI_CHECKSUM_DIGITS) {
            size_t block_bytes = RWI_MIN(end - at, RWI_BLOCK_BYTES);
            rwi_checksum_spell(rwi_checksum(data + at, block_bytes), to->digits);
            rwi_nonfinite_count(to->dtype, data + at, block_bytes, to->nonfinite);
        }
        RWI_TRY(rwi_output_write(to->output, data + done, end - done));
    }
    return RW_OK;
}

static rw_status write_header(const contents *file, rwi_output *output, uint64_t *checksum)
{
    char *header;
    size_t bytes;
    RWI_TRY(make_header(file, &header, &bytes));
    *checksum = rwi_checksum(header, bytes);
    rw_status status = rwi_output_write(output, header, bytes);
    free(header);
    return status;
}

/* The header is written twice, at one length, so that the data is passed over only once. */
static rw_status fill(contents *file, int fd, const char *path, rwi_listed_file *out)
{
    rwi_output output = {.fd = fd, .path = path}, again = output;
    RWI_TRY(write_header(file, &output, &out->header_checksum));
    tensor_output to = {.output = &output, .digits = file->digits};
    for (size_t i = 0; i < file->count; i++) {
        size_t number = file->entries[i].number;
        to.dtype = file->entries[i].dtype;
        to.nonfinite = &file->nonfinite[number];
        RWI_TRY(
            rwi_stage_visit(file->stage, &file->tensors[number], file->shares[number], write_blocks, &to));
    }
    out->bytes = output.offset;
    if (lseek(fd, 0, SEEK_SET) != 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot seek in %s", path);
    return write_header(file, &again, &out->header_checksum);
}

static rw_status create(contents *file, const char *path, rwi_listed_file *out)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot create %s", path);
    return rwi_finish_file(fd, path, fill(file, fd, path, out));
}

rw_status rwi_rank_file_write(const char *step_dir, int rank, const rw_tensor *tensors,
                              const rw_range *shares, size_t count, const rwi_stage *stage,
                              rwi_nonfinite *nonfinite, rwi_listed_file *out)
{
    *out = (rwi_listed_file){.rank = rank};
    contents file = {.tensors = tensors, .shares = shares, .stage = stage, .nonfinite = nonfinite};
    rw_status status = list_contents(&file, count);
    if (status == RW_OK && file.count > 0)
        status = create(&file, rwi_path_join(step_dir, RWI_RANK_FILE_NAME, rank).text, out);
    free(file.entries);
    free(file.lengths);
    free(file.digits);
    return status;
}
