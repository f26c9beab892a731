#include "hw/sysfs.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

bool rwi_sysfs_read(char *text, size_t text_bytes, const char *path_format, ...)
{
    char path[PATH_MAX];
    va_list args;
    va_start(args, path_format);
    vsnprintf(path, sizeof path, path_format, args);
    va_end(args);

    text[0] = '\0';
    FILE *stream = fopen(path, "re");
    if (!stream)
        return false;
    size_t length = fread(text, 1, text_bytes - 1, stream);
    int error = ferror(stream) ? errno : 0;
    fclose(stream);
    if (length > 0 && text[length - 1] == '\n')
        length--;
    text[error ? 0 : length] = '\0';
    errno = error;
    return !error;
}
