/* Printing into memory. */
#ifndef RWI_BASE_TEXT_STREAM_H
#define RWI_BASE_TEXT_STREAM_H

#include <stdio.h>

/* Like open_memstream(), which in glibc drops output in silence when memory runs out. Here every later flush
 * fails then, and so does fclose(). It cannot seek. free() `*text`, whatever the outcome. */
FILE *rwi_text_stream_open(char **text, size_t *bytes);

#endif
