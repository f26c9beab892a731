#include "metrics/text.h"

#include "base/error.h"

#include <string.h>
#include <utf8proc.h>

rw_status rwi_require_utf8(const char *what, const char *text)
{
    if (!text)
        return rwi_fail(RW_ERR_INVALID, "%s is NULL", what);
    for (size_t at = 0; text[at];) {
        const uint8_t *rest = (const uint8_t *)text + at;
        int32_t character;
        ssize_t length =
            *rest < 0x80 ? 1 : utf8proc_iterate(rest, (ssize_t)strnlen(text + at, 4), &character);
        if (length < 1)
            return rwi_fail(RW_ERR_INVALID, "%s must be UTF-8, but has 0x%02X at byte %zu", what, *rest, at);
        at += (size_t)length;
    }
    return RW_OK;
}

rw_status rwi_require_label(const char *what, const char *text)
{
    if (text && !*text)
        return rwi_fail(RW_ERR_INVALID, "%s cannot be empty", what);
    return rwi_require_utf8(what, text);
}
