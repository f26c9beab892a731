#ifndef RWI_HW_SYSFS_H
#define RWI_HW_SYSFS_H

#include "base/error.h"

/* Reads the start of a small file as text, less its final newline. On failure the text is empty, and errno
 * says why. */
bool rwi_sysfs_read(char *text, size_t text_bytes, const char *path_format, ...) RWI_PRINTF(3);

#endif
