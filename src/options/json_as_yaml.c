#include "options/tree.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The length of the // or block comment at `text`, or 0. An unclosed one is left for the parser to refuse. */
static size_t comment_length(const char *text)
{
    if (strncmp(text, "//", 2) == 0)
        return strcspn(text, "\r\n");
    if (strncmp(text, "/*", 2) != 0)
        return 0;
    const char *end = strstr(text + 2, "*/");
    return end ? (size_t)(end + 2 - text) : 0;
}

static bool opens_with_brace(const char *text)
{
    if (strncmp(text, "\xEF\xBB\xBF", 3) == 0)
        text += 3;
    for (size_t skipped = 1; skipped > 0; text += skipped) {
        text += strspn(text, " \t\r\n");
        skipped = *text == '#' ? strcspn(text, "\r\n") : comment_length(text);
    }
    return *text == '{';
}

/* The ten bits of the \uXXXX at `text` if it is a surrogate from `first` on, or else -1. */
static long surrogate(const char *text, long first)
{
    char digits[5] = "";
    if (strncmp(text, "\\u", 2) == 0 && strnlen(text + 2, 4) == 4)
        memcpy(digits, text + 2, 4);
    long bits = strtol(digits, NULL, 16) - first;
    return bits >= 0 && bits < 0x400 ? bits : -1;
}

typedef struct rewriter {
    const char *from, *end;
    char *to;
} rewriter;

static void keep(rewriter *text, size_t length)
{
    for (; length > 0 && text->from < text->end; length--)
        *text->to++ = *text->from++;
}

static void rewrite_string(rewriter *text)
{
    keep(text, 1);
    while (text->from < text->end && *text->from != '"') {
        long high = surrogate(text->from, 0xD800), low = high < 0 ? -1 : surrogate(text->from + 6, 0xDC00);
        if (low < 0) {
            keep(text, *text->from == '\\' ? 2 : 1);
            continue;
        }
        text->from += 12;
        text->to += sprintf(text->to, "\\U%08X", (unsigned)(0x10000 + (high << 10) + low));
    }
    keep(text, 1);
}

size_t rwi_json_as_yaml(char *text, size_t bytes)
{
    if (!opens_with_brace(text))
        return bytes;
    const char *last_closer = NULL;
    for (const char *found = text; (found = strstr(found, "*/")); found++)
        last_closer = found;

    rewriter rest = {text, text + bytes, text};
    while (rest.from < rest.end) {
        /* Only between tokens: YAML's unquoted values may hold any of these characters. */
        bool between = rest.to == text || strchr(" \t\r\n{[,\"\xBF", rest.to[-1]);
        bool unclosed =
            *rest.from == '/' && rest.from[1] == '*' && (!last_closer || last_closer < rest.from + 2);
        size_t comment = between && !unclosed ? comment_length(rest.from) : 0;
        if (comment > 0) {
            for (; comment > 0; comment--, rest.from++)
                *rest.to++ = *rest.from == '\n' ? '\n' : ' ';
        } else if (*rest.from == '"') {
            rewrite_string(&rest);
        } else if (between && *rest.from == '#') {
            keep(&rest, strcspn(rest.from, "\r\n"));
        } else if (between && *rest.from == '\'') {
            keep(&rest, strcspn(rest.from + 1, "'") + 2);
        } else {
            keep(&rest, 1);
        }
    }
    return (size_t)(rest.to - text);
}
