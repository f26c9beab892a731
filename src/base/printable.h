/* Other people's text, for a page that the library composes. Messages and the log need no such care. */
#ifndef RWI_BASE_PRINTABLE_H
#define RWI_BASE_PRINTABLE_H

#include "base/error.h"

/* The length of the UTF-8 character at `text`, or 0 if there is none. */
size_t rwi_decode_character(const char *text, uint32_t *character);

bool rwi_is_utf8(const char *text);

/* Controls, the separators of lines and paragraphs, and the characters that reorder a line. */
bool rwi_steers_terminal(uint32_t c);

typedef struct rwi_printable_text {
    char text[RWI_MESSAGE_BYTES];
} rwi_printable_text;

/* rw_printable() as a value: fprintf(page, "%s\n", rwi_printable(name).text). Longer text is cut. */
static inline rwi_printable_text rwi_printable(const char *text)
{
    rwi_printable_text shown;
    rw_printable(text, shown.text, sizeof shown.text);
    return shown;
}

/* `what` is for the message, such as "a tag". */
RW_NODISCARD rw_status rwi_require_utf8(const char *what, const char *text);

/* Also refuses an empty one. A tag that is not UTF-8 would stop TensorBoard from reading its whole file. */
RW_NODISCARD rw_status rwi_require_label(const char *what, const char *text);

#endif
