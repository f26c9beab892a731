#include "base/printable.h"

#include "base/secrets.h"

#include <stdio.h>
#include <string.h>

size_t rwi_decode_character(const char *text, uint32_t *character)
{
    const unsigned char *bytes = (const unsigned char *)text;
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = *bytes < 0x80                    ? 1
                    : *bytes < 0xC0 || *bytes > 0xF4 ? 0
                                                     : 2u + (*bytes >= 0xE0) + (*bytes >= 0xF0);
    *character = length > 1 ? *bytes & (0x7Fu >> length) : *bytes;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        *character = *character << 6 | (bytes[i] & 0x3Fu);
    }
    bool is_surrogate = *character >= 0xD800 && *character <= 0xDFFF;
    return *character < least[length] || *character > 0x10FFFF || is_surrogate ? 0 : length;
}

bool rwi_is_utf8(const char *text)
{
    uint32_t character;
    for (size_t length = 1; *text && length > 0; text += length)
        length = rwi_decode_character(text, &character);
    return !*text;
}

rw_status rwi_require_utf8(const char *what, const char *text)
{
    if (!text)
        return rwi_fail(RW_ERR_INVALID, "%s is NULL", what);
    uint32_t character;
    for (size_t at = 0, length; text[at]; at += length) {
        if (!(length = rwi_decode_character(text + at, &character)))
            return rwi_fail(RW_ERR_INVALID, "%s must be UTF-8, but has 0x%02X at byte %zu", what,
                            (uint8_t)text[at], at);
    }
    return RW_OK;
}

rw_status rwi_require_label(const char *what, const char *text)
{
    if (text && !*text)
        return rwi_fail(RW_ERR_INVALID, "%s cannot be empty", what);
    return rwi_require_utf8(what, text);
}

bool rwi_steers_terminal(uint32_t c)
{
    return c < 0x20 || (c >= 0x7F && c <= 0x9F) || c == 0x61C || c == 0x200E || c == 0x200F ||
           (c >= 0x2028 && c <= 0x202E) || (c >= 0x2066 && c <= 0x2069);
}

/* Writes what stands for the character at `text`, and returns how many bytes that has taken. */
static size_t spell(const char *text, char piece[12])
{
    uint32_t character;
    size_t length = rwi_decode_character(text, &character);
    if (length > 0 && !rwi_steers_terminal(character)) {
        memcpy(piece, text, length);
        piece[length] = '\0';
    } else if (length > 1) {
        snprintf(piece, 12, "\\u%04x", (unsigned)character);
    } else if (*text == '\n' || *text == '\r' || *text == '\t') {
        snprintf(piece, 12, "\\%c", *text == '\n' ? 'n' : *text == '\r' ? 'r' : 't');
    } else {
        snprintf(piece, 12, "\\x%02x", (unsigned char)*text);
    }
    return length > 0 ? length : 1;
}

size_t rw_printable(const char *text, char *out, size_t capacity)
{
    text = text ? text : "";
    size_t needed = 0, written = 0, secret_length;
    for (const char *secret = rwi_find_secret(text, false, &secret_length); *text;) {
        char piece[12] = RWI_HIDDEN;
        if (secret && text >= secret) {
            text = secret + secret_length;
            secret = rwi_find_secret(text, false, &secret_length);
        } else {
            text += spell(text, piece);
        }
        size_t length = strlen(piece);
        if (needed + length < capacity) {
            memcpy(out + needed, piece, length);
            written = needed + length;
        }
        needed += length;
    }
    if (capacity > 0)
        out[written] = '\0';
    return needed;
}
