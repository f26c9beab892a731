/* Text built with stdio. Only what a call returns tells that memory ran out, so check each one for a text
 * that is to be saved. */
#ifndef RWI_OPTIONS_STREAM_H
#define RWI_OPTIONS_STREAM_H

#include <rankwise/base.h>

#include <stdio.h>

typedef struct rwi_stream {
    FILE *file;
    char *text;
    size_t bytes;
} rwi_stream;

RW_NODISCARD rw_status rwi_stream_open(rwi_stream *stream);

/* Closes the stream and hands over its text. That is NULL on failure, as when `written` is one. */
RW_NODISCARD rw_status rwi_stream_close(rwi_stream *stream, rw_status written, char **out);

/* Closes the stream. If anything was written, fails with `status` and that text between the other two. */
RW_NODISCARD rw_status rwi_stream_complain(rwi_stream *stream, rw_status status, const char *before,
                                           const char *after);

#endif
