/* The bytes of one input: a file or a pipe, plain or gzipped. */
#ifndef RWI_TOKENS_STREAM_H
#define RWI_TOKENS_STREAM_H

#include <rankwise/base.h>

#include <stdatomic.h>

typedef struct rwi_input rwi_input;

/* How messages name an input. */
const char *rwi_input_name(const char *path);

/* "-" is standard input. A wait for a pipe fails soon after `*stop` is set. */
RW_NODISCARD rw_status rwi_input_open(const char *path, const atomic_bool *stop, rwi_input **out);
void rwi_input_close(rwi_input *stream);

/* Fewer than `bytes` come only at the end. */
RW_NODISCARD rw_status rwi_input_read(rwi_input *stream, char *data, size_t bytes, size_t *count);

/* How much has been read, before decompression. */
uint64_t rwi_input_stored_bytes(const rwi_input *stream);

#endif
