#include "options/stream.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>

rw_status rwi_stream_open(rwi_stream *stream)
{
    *stream = (rwi_stream){0};
    stream->file = open_memstream(&stream->text, &stream->bytes);
    return stream->file ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for a string");
}

rw_status rwi_stream_close(rwi_stream *stream, rw_status written, char **out)
{
    fclose(stream->file);
    *out = written == RW_OK ? stream->text : NULL;
    if (written == RW_OK)
        return *out ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for a string");
    free(stream->text);
    return written;
}

rw_status rwi_stream_complain(rwi_stream *stream, rw_status status, const char *before, const char *after)
{
    char *text;
    RWI_TRY(rwi_stream_close(stream, RW_OK, &text));
    /* A long list is cut here, so that the remedy after it is never lost. */
    int room = RWI_MESSAGE_BYTES * 3 / 4;
    const char *cut = stream->bytes > (size_t)room ? "..." : "";
    status = *text ? rwi_fail(status, "%s%.*s%s%s", before, room, text, cut, after) : RW_OK;
    free(text);
    return status;
}
