#include "run/options/stream.h"

#include "base/error.h"
#include "base/text_stream.h"

#include <stdlib.h>

rw_status rwi_stream_open(rwi_stream *stream)
{
    *stream = (rwi_stream){0};
    stream->file = rwi_text_stream_open(&stream->text, &stream->bytes);
    return stream->file ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for a string");
}

rw_status rwi_stream_close(rwi_stream *stream, char **out)
{
    *out = NULL;
    bool failed = ferror(stream->file);
    if (fclose(stream->file) != 0 || failed || !stream->text) {
        free(stream->text);
        return rwi_fail(RW_ERR_NOMEM, "out of memory for a string");
    }
    *out = stream->text;
    return RW_OK;
}

rw_status rwi_stream_complain(rwi_stream *stream, rw_status status, const char *before, const char *after)
{
    char *text;
    RWI_TRY(rwi_stream_close(stream, &text));
    /* A long list is cut here, so that the remedy after it is never lost. */
    int room = RWI_MESSAGE_BYTES * 3 / 4;
    const char *cut = stream->bytes > (size_t)room ? "..." : "";
    status = *text ? rwi_fail(status, "%s%.*s%s%s", before, room, text, cut, after) : RW_OK;
    free(text);
    return status;
}
