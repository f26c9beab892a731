/* Rewriting a pattern for PCRE2. Only what is known to mean the same gets through. */
#include "text/regex.h"

#include "base/memory.h"
#include "text/refusal.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* PCRE2's own \s also matches U+180E. */
#define WHITE "\\t-\\r\\x{85}\\p{Z}"
#define PREAMBLE "(*LF)"
#define MAX_GROWTH 16

typedef struct translator {
    const char *in;
    char *out;
    rwi_dialect dialect;
    bool in_class;
    int depth, caseless_depth; /* The depth of the outermost (?i: group that is open, or 0. */
} translator;

/* Each of these consumes `bytes` of the pattern, and is true, as is any step that could translate its part.
 */
static bool replace(translator *t, size_t bytes, const char *replacement)
{
    t->in += bytes;
    t->out = stpcpy(t->out, replacement);
    return true;
}

static bool copy(translator *t, size_t bytes)
{
    t->out = mempcpy(t->out, t->in, bytes);
    t->in += bytes;
    return true;
}

static bool begins(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_one_of(char byte, const char *set)
{
    return byte != '\0' && strchr(set, byte);
}

static size_t hex_digits(const char *text)
{
    return strspn(text, "0123456789abcdefABCDEF");
}

/* A general category, or a script. PCRE2 would take a script's bare name to include its extensions. */
static bool translate_property(translator *t)
{
    if (t->in[2] != '{')
        return false;
    const char *name = t->in + 3;
    size_t bytes = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ");
    if (name[bytes] != '}')
        return false;
    bool is_category = bytes <= 2 && is_one_of(name[0], "CLMNPSZ");
    return copy(t, 3) && replace(t, 0, is_category ? "" : "sc:") && copy(t, bytes + 1);
}

static bool translate_escape(translator *t)
{
    char letter = t->in[1];
    if (is_one_of(letter, "rntf !\"#$%&'()*+,-./:;=?@[\\]^_`{|}~") ||
        (is_one_of(letter, "<>") && t->dialect == RWI_DIALECT_TOKENIZERS))
        return copy(t, 2);
    if (t->caseless_depth)
        return false;
    switch (letter) {
    case 's':
        return !(t->in_class && t->in[2] == '-' && t->in[3] != ']') &&
               replace(t, 2, t->in_class ? WHITE : "[" WHITE "]");
    case 'S':
        return replace(t, 2, t->in_class ? "\\P{White_Space}" : "[^" WHITE "]");
    case 'd':
    case 'D':
        return replace(t, 2, letter == 'd' ? "\\p{Nd}" : "\\P{Nd}");
    case 'p':
    case 'P':
        return translate_property(t);
    case 'u':
        return hex_digits(t->in + 2) >= 4 && replace(t, 2, "\\x{") && copy(t, 4) && replace(t, 0, "}");
    case 'x': /* To Oniguruma, \x80 and above are bytes. */
        if (t->in[2] == '{')
            return t->in[3 + hex_digits(t->in + 3)] == '}' && copy(t, 4 + hex_digits(t->in + 3));
        return hex_digits(t->in + 2) >= 2 && t->in[2] < '8' && copy(t, 4);
    default:
        return false;
    }
}

static bool translate_group(translator *t)
{
    static const char *const openings[] = {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"};
    t->depth++;
    if (begins(t->in, "(?i:") && !t->caseless_depth)
        t->caseless_depth = t->depth;
    for (size_t i = 0; i < RWI_COUNT(openings); i++) {
        if (begins(t->in, openings[i]))
            return copy(t, strlen(openings[i]));
    }
    return !is_one_of(t->in[1], "?*") && replace(t, 1, "(?:");
}

/* {n}, {n,} or {n,m}. To Oniguruma, a + after any of them and a ? after the first repeat the whole. */
static bool translate_count(translator *t)
{
    size_t digits = strspn(t->in + 1, "0123456789"), end = 1 + digits;
    bool is_range = t->in[end] == ',';
    if (is_range)
        end += 1 + strspn(t->in + end + 1, "0123456789");
    if (digits == 0 || t->in[end] != '}')
        return false;
    bool repeats = t->in[end + 1] == '+' || (t->in[end + 1] == '?' && !is_range);
    return !(repeats && t->dialect == RWI_DIALECT_TOKENIZERS) && copy(t, end + 1);
}

/* Oniguruma lets one character match several, as ß does ss, and PCRE2 does not. */
static bool folds_differently(const char *text)
{
    static const char *const ligatures[] = {"ss", "st", "ff", "fi", "fl"};
    for (size_t i = 0; i < RWI_COUNT(ligatures); i++) {
        if (strncasecmp(text, ligatures[i], 2) == 0)
            return true;
    }
    return (uint8_t)*text >= 0x80 || begins(text, "[^");
}

/* The others nest classes and take && as their intersection. Rust also has -- and ~~. */
static bool translate_in_class(translator *t)
{
    if (*t->in == '[' || begins(t->in, "&&") || begins(t->in, "--") || begins(t->in, "~~") ||
        begins(t->in, "-\\s"))
        return false;
    t->in_class = *t->in != ']';
    return copy(t, 1);
}

static bool translate_next(translator *t)
{
    if (*t->in == '\\')
        return translate_escape(t);
    if (t->caseless_depth && folds_differently(t->in))
        return false;
    if (t->in_class)
        return translate_in_class(t);
    switch (*t->in) {
    case '[': {
        size_t opening = t->in[1] == '^' ? 2 : 1;
        t->in_class = true;
        return t->in[opening] != ']' && copy(t, opening);
    }
    case '(':
        return translate_group(t);
    case ')':
        if (t->depth-- == t->caseless_depth)
            t->caseless_depth = 0;
        return copy(t, 1);
    case '{':
        return translate_count(t);
    case '$':
        return replace(t, 1, t->dialect == RWI_DIALECT_TOKENIZERS ? "(?![^\\n])" : "\\z");
    default:
        return *t->in != '^' && copy(t, 1);
    }
}

rw_status rwi_regex_translate(const char *pattern, rwi_dialect dialect, char **out)
{
    *out = rwi_calloc(strlen(pattern) + 1, MAX_GROWTH);
    if (!*out)
        return RW_ERR_NOMEM;
    translator t = {.in = pattern, .out = stpcpy(*out, PREAMBLE), .dialect = dialect};
    while (*t.in) {
        const char *part = t.in;
        if (!translate_next(&t)) {
            free(*out);
            *out = NULL;
            return rwi_refuse("the pattern \"%.200s\", which PCRE2 could read differently at \"%.8s\",",
                              pattern, part);
        }
    }
    return RW_OK;
}
