/* Writing safetensors files: a little-endian length, a JSON header of that length, and the tensors' bytes. */
#ifndef RWI_CHECKPOINT_SAFETENSORS_H
#define RWI_CHECKPOINT_SAFETENSORS_H

#include <rankwise/base.h>

#include <jansson.h>

#define RWI_SAFETENSORS_METADATA "__metadata__"
#define RWI_SAFETENSORS_MAX_HEADER_BYTES 100000000

typedef struct rwi_safetensor {
    const char *name;
    rw_dtype dtype;
    int ndim;
    const int64_t *shape;
    uint64_t bytes;
    size_t number; /* The caller's, and distinct. */
} rwi_safetensor;

/* The type's name in a header. */
const char *rwi_safetensors_dtype(rw_dtype dtype);

/* Puts wider types first, which aligns every tensor with no gap between them, and otherwise by number. */
void rwi_safetensors_sort(rwi_safetensor *tensors, size_t count);

/* All that precedes the tensors, which are to follow in the order given. free() `*header`. */
RW_NODISCARD rw_status rwi_safetensors_header(const rwi_safetensor *tensors, size_t count, json_t *metadata,
                                              char **header, size_t *bytes);

/* A file being written in order. It starts the disk on what it has, so that the final sync has little left.
 */
typedef struct rwi_output {
    int fd;
    const char *path;
    uint64_t offset, flushed;
} rwi_output;

RW_NODISCARD rw_status rwi_output_write(rwi_output *output, const void *data, size_t bytes);

#endif
