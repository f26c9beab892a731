#include "base/text_stream.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

typedef struct sink {
    char **text;
    size_t *bytes, capacity;
    bool failed;
} sink;

static ssize_t append(void *cookie, const char *data, size_t bytes)
{
    sink *self = cookie;
    self->failed =
        self->failed || rwi_reserve(self->text, &self->capacity, *self->bytes + bytes + 1, 1) != RW_OK;
    if (self->failed)
        return 0;
    *(char *)mempcpy(*self->text + *self->bytes, data, bytes) = '\0';
    *self->bytes += bytes;
    return (ssize_t)bytes;
}

/* Enough for ftell(). */
static int tell(void *cookie, off64_t *offset, int whence)
{
    if (whence != SEEK_CUR || *offset != 0)
        return -1;
    *offset = (off64_t) * ((sink *)cookie)->bytes;
    return 0;
}

static int finish(void *cookie)
{
    bool failed = ((sink *)cookie)->failed;
    free(cookie);
    return failed ? EOF : 0;
}

FILE *rwi_text_stream_open(char **text, size_t *bytes)
{
    sink *self = rwi_calloc(1, sizeof *self);
    *text = rwi_calloc(1, 1);
    *bytes = 0;
    FILE *stream = NULL;
    if (self && *text) {
        *self = (sink){text, bytes, 1, false};
        stream =
            fopencookie(self, "w", (cookie_io_functions_t){.write = append, .seek = tell, .close = finish});
    }
    if (stream)
        return stream;
    free(self);
    free(*text);
    *text = NULL;
    return NULL;
}
