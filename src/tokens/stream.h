/* The bytes of one input: a file or a pipe, plain or compressed. */
#ifndef RWI_TOKENS_STREAM_H
#define RWI_TOKENS_STREAM_H

#include <rankwise/base.h>

typedef struct rwi_input rwi_input;

/* Asked before each read, and ten times a second while a pipe is silent. Its failure is the read's. */
typedef struct rwi_consent {
    rw_status (*ask)(void *context); /* May be NULL. */
    void *context;
} rwi_consent;

/* How messages name an input. */
const char *rwi_input_name(const char *path);

/* "-" is standard input. */
RW_NODISCARD rw_status rwi_input_open(const char *path, rwi_consent consent, rwi_input **out);
void rwi_input_close(rwi_input *stream);

/* Fewer than `bytes` come only at the end. */
RW_NODISCARD rw_status rwi_input_read(rwi_input *stream, char *data, size_t bytes, size_t *count);

/* How much has been read, before decompression. */
uint64_t rwi_input_stored_bytes(const rwi_input *stream);

/* The name of the format, which is also that of its command, or NULL for plain input. */
const char *rwi_input_compression(const rwi_input *stream);

/* What the window of a zstd or xz file may come to take; 0 for the others. */
uint64_t rwi_input_window_bytes(const rwi_input *stream);

#endif
