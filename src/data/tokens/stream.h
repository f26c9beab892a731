/* The bytes of one input: a file or a pipe, plain or gzipped. */
#ifndef RWI_TOKENS_STREAM_H
#define RWI_TOKENS_STREAM_H

#include <rankwise/base.h>

#include <stdatomic.h>

typedef struct rwi_stream rwi_stream;

/* How messages name an input. */
const char *rwi_stream_name(const char *path);

/* "-" is standard input. A wait for a pipe fails soon after `*stop` is set. */
RW_NODISCARD rw_status rwi_stream_open(const char *path, const atomic_bool *stop, rwi_stream **out);
void rwi_stream_close(rwi_stream *stream);

/* Fewer than `bytes` come only at the end. */
RW_NODISCARD rw_status rwi_stream_read(rwi_stream *stream, char *data, size_t bytes, size_t *count);

/* How much has been read, before decompression. */
uint64_t rwi_stream_stored_bytes(const rwi_stream *stream);

#endif
