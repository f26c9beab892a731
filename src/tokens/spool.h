/* Files with no name, beside the output, for what must wait and need not take up memory. */
#ifndef RWI_TOKENS_SPOOL_H
#define RWI_TOKENS_SPOOL_H

#include "tokens/chunk.h"

/* `output` is a path in the folder to use. It also stands for the spool in messages. */
RW_NODISCARD rw_status rwi_spool_open(const char *output, int *fd);

RW_NODISCARD rw_status rwi_write_at(int fd, const char *path, const void *data, size_t bytes,
                                    uint64_t offset);

/* These take a chunk that is encoded, and whose ids are packed to `id_bytes` each. */
uint64_t rwi_spooled_bytes(const rwi_chunk *chunk, size_t id_bytes);
RW_NODISCARD rw_status rwi_spool_put(int fd, const char *output, uint64_t offset, const rwi_chunk *chunk,
                                     size_t id_bytes);
RW_NODISCARD rw_status rwi_spool_get(int fd, const char *output, uint64_t offset, rwi_chunk *chunk,
                                     size_t id_bytes);

#endif
