#include "options/number.h"

#include "base/memory.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_NUMBER_BYTES 128
#define DIGITS "0123456789"

/* Copies `text` without the blanks around it and the underscores between its digits. */
static bool strip(const char *text, char out[MAX_NUMBER_BYTES])
{
    text += strspn(text, " \t\r\n");
    size_t length = strcspn(text, " \t\r\n"), kept = 0;
    if (length >= MAX_NUMBER_BYTES || text[length + strspn(text + length, " \t\r\n")])
        return false;
    for (size_t i = 0; i < length; i++) {
        bool grouping = text[i] == '_' && i > 0 && isxdigit((unsigned char)text[i - 1]) &&
                        isxdigit((unsigned char)text[i + 1]);
        if (!grouping)
            out[kept++] = text[i];
    }
    out[kept] = '\0';
    return kept > 0;
}

typedef enum reading {
    EXACT,
    NOT_WHOLE,
    TOO_LARGE
} reading;

static reading read_hexadecimal(const char *digits, uint64_t *out)
{
    if (!*digits || digits[strspn(digits, DIGITS "abcdefABCDEF")])
        return NOT_WHOLE;
    errno = 0;
    *out = strtoull(digits, NULL, 16);
    return errno == ERANGE ? TOO_LARGE : EXACT;
}

static bool read_exponent(const char *text, long *out)
{
    *out = 0;
    if (*text != 'e' && *text != 'E')
        return !*text;
    const char *digits = text + 1 + (text[1] == '+' || text[1] == '-');
    if (!*digits || digits[strspn(digits, DIGITS)])
        return false;
    long exponent = strtol(text + 1, NULL, 10);
    *out = RWI_MAX(RWI_MIN(exponent, 1000), -1000);
    return true;
}

/* In integers throughout: a double would round 1.8446744073709551615e19. */
static reading read_decimal(const char *text, uint64_t *out)
{
    size_t whole = strspn(text, DIGITS);
    const char *fraction = text + whole + (text[whole] == '.');
    size_t total = whole + strspn(fraction, DIGITS);
    long exponent;
    if (total == 0 || !read_exponent(fraction + (total - whole), &exponent))
        return NOT_WHOLE;

    *out = 0;
    long point = (long)whole + exponent;
    for (size_t i = 0; i < total || (long)i < point; i++) {
        int digit = i < whole ? text[i] - '0' : i < total ? fraction[i - whole] - '0' : 0;
        if ((long)i >= point && digit != 0)
            return NOT_WHOLE;
        if ((long)i < point && !(rwi_mul_fits(*out, 10, out) && rwi_add_fits(*out, digit, out)))
            return TOO_LARGE;
    }
    return EXACT;
}

/* The length of the one to three digits at `text` that could lead a grouped number, or 0. */
static size_t leading_group(const char *text)
{
    size_t length = strspn(text, DIGITS);
    return *text != '0' && length <= 3 ? length : 0;
}

bool rwi_number_is_grouped(const char *text)
{
    size_t groups = 0, length = leading_group(text);
    for (text += length; length > 0 && (*text == '.' || *text == ',') && strspn(text + 1, DIGITS) == 3;
         text += 4)
        groups++;
    return groups > 0 && (!*text || strcmp(text, ",") == 0);
}

rw_status rwi_number_check_neighbours(const char *first, const char *second)
{
    if (!*first || first[leading_group(first)] || *second != '0' || strlen(second) != 3 ||
        strspn(second, DIGITS) != 3)
        return RW_OK;
    return rwi_fail(RW_ERR_INVALID, "after %s it is ambiguous; write %s%s or %s_%s for one number", first,
                    first, second, first, second);
}

static rw_status parse_whole(rw_option_type type, const char *text, rwi_number *out)
{
    bool negative = *text == '-';
    text += negative || *text == '+';
    if (rwi_number_is_grouped(text))
        return rwi_fail(RW_ERR_INVALID, "it is ambiguous, since a point or a comma may mark thousands or a "
                                        "fraction; give a whole number, such as 10000, 10_000 or 1e4");
    uint64_t magnitude = 0;
    reading outcome = strncasecmp(text, "0x", 2) == 0 ? read_hexadecimal(text + 2, &magnitude)
                                                      : read_decimal(text, &magnitude);
    if (outcome == NOT_WHOLE)
        return rwi_fail(RW_ERR_INVALID, "give a whole number, such as 10000, 10_000 or 1e4");
    if (type == RW_OPTION_SEED) {
        out->seed = magnitude;
        if (outcome == TOO_LARGE || (negative && magnitude != 0))
            return rwi_fail(RW_ERR_INVALID, "give a whole number from 0 to 2^64 - 1");
    } else if (outcome == TOO_LARGE || !rwi_mul_fits(magnitude, negative ? -1 : 1, &out->integer)) {
        return rwi_fail(RW_ERR_INVALID, "give a whole number from -2^63 to 2^63 - 1");
    }
    return RW_OK;
}

/* Returns what leave_c_locale() needs. The C libraries of Linux allocate nothing for this locale. */
static locale_t enter_c_locale(void)
{
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static void leave_c_locale(locale_t previous)
{
    locale_t ours = uselocale(previous);
    if (ours != previous)
        freelocale(ours);
}

rw_status rwi_number_parse(rw_option_type type, const char *text, rwi_number *out)
{
    char bare[MAX_NUMBER_BYTES] = "", *end;
    if (!strip(text, bare))
        bare[0] = '\0';
    if (type != RW_OPTION_REAL)
        return parse_whole(type, bare, out);

    locale_t previous = enter_c_locale();
    out->real = strtod(bare, &end) + 0.0; /* The sum turns -0 into 0, so that equal values print alike. */
    leave_c_locale(previous);
    if (end == bare || *end || !isfinite(out->real))
        return rwi_fail(RW_ERR_INVALID, "give a finite number, such as 0.5 or 3e-4");
    return RW_OK;
}

static void print_real(double real, char text[RWI_NUMBER_BYTES])
{
    locale_t previous = enter_c_locale();
    /* %g drops trailing zeros, so 15 digits cover every shorter form. */
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text, RWI_NUMBER_BYTES, "%.*g", digits, real);
        if (strtod(text, NULL) == real)
            break;
    }
    leave_c_locale(previous);
}

void rwi_number_print(rw_option_type type, rwi_number number, char text[RWI_NUMBER_BYTES])
{
    if (type == RW_OPTION_REAL)
        print_real(number.real, text);
    else if (type == RW_OPTION_SEED)
        snprintf(text, RWI_NUMBER_BYTES, "%" PRIu64, number.seed);
    else
        snprintf(text, RWI_NUMBER_BYTES, "%" PRId64, number.integer);
}

int rwi_number_compare(rw_option_type type, rwi_number a, rwi_number b)
{
    if (type == RW_OPTION_REAL)
        return (a.real > b.real) - (a.real < b.real);
    if (type == RW_OPTION_SEED)
        return (a.seed > b.seed) - (a.seed < b.seed);
    return (a.integer > b.integer) - (a.integer < b.integer);
}
