/* Reading UTF-8, and recognising files that are something else. */
#ifndef RWI_TEXT_UTF8_H
#define RWI_TEXT_UTF8_H

#include <rankwise/base.h>

#define RWI_REPLACEMENT_CHARACTER 0xFFFD

/* A character and its width in bytes. A byte that begins no character is a U+FFFD of width 1. */
typedef struct rwi_char {
    int32_t code;
    uint32_t bytes;
} rwi_char;

rwi_char rwi_utf8_wide_char(const uint8_t *text, size_t bytes);

/* The first character of a text that is not empty. */
static inline rwi_char rwi_utf8_first(const uint8_t *text, size_t bytes)
{
    if (*text < 0x80)
        return (rwi_char){*text, 1};
    /* Nearly all other text is made of the sequences that are valid whatever their last bytes hold. */
    if (bytes >= 3 && (text[1] & 0xC0) == 0x80) {
        if (*text >= 0xC2 && *text < 0xE0)
            return (rwi_char){(*text & 0x1F) << 6 | (text[1] & 0x3F), 2};
        if (*text > 0xE0 && *text < 0xED && (text[2] & 0xC0) == 0x80)
            return (rwi_char){(*text & 0x0F) << 12 | (text[1] & 0x3F) << 6 | (text[2] & 0x3F), 3};
    }
    return rwi_utf8_wide_char(text, bytes);
}

/* The last character of a text that is not empty. */
rwi_char rwi_utf8_last(const uint8_t *text, size_t bytes);

/* The length of the longest prefix that is valid UTF-8 and has no NUL, which UTF-16 is full of. */
size_t rwi_utf8_valid_bytes(const char *text, size_t bytes);

/* 3 if the text begins with a byte-order mark, otherwise 0. */
size_t rwi_utf8_mark_bytes(const char *text, size_t bytes);

/* Unicode's White_Space property. */
static inline bool rwi_is_white(int32_t code)
{
    if (code < 0x80)
        return code == ' ' || (code >= '\t' && code <= '\r');
    return code == 0x85 || code == 0xA0 || code == 0x1680 || (code >= 0x2000 && code <= 0x200A) ||
           code == 0x2028 || code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000;
}

/* How many bytes of whitespace the text begins or ends with. */
size_t rwi_leading_white_bytes(const uint8_t *text, size_t bytes);
size_t rwi_trailing_white_bytes(const uint8_t *text, size_t bytes);

/* How much of a file rwi_require_plain_text() wants to see. */
#define RWI_SIGNATURE_BYTES 512

/* RW_ERR_FORMAT, naming the format and a remedy, if `head` begins UTF-16, an archive or the like. */
RW_NODISCARD rw_status rwi_require_plain_text(const char *name, const char *head, size_t bytes);

#endif
