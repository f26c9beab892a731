/* The text of a step schedule, such as "0:768 250B:1536". */
#include "base/memory.h"
#include "data/batch_rule.h"

#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#define SEPARATORS ", \t\r\n"
#define DIGITS "0123456789"

static double suffix_scale(char suffix)
{
    static const char suffixes[] = "kKmMbBtT";
    static const double scales[] = {1e3, 1e6, 1e9, 1e12};
    const char *found = strchr(suffixes, suffix);
    return found && *found ? scales[(found - suffixes) / 2] : 1;
}

/* The product is a double and is truncated, as in Megatron. The host's locale must not move the point. */
static bool parse_scaled(const char *text, double scale, int64_t *out)
{
    if (text[strspn(text, DIGITS ".eE+-")] != '\0')
        return false;
    locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
    if (!plain)
        return false;
    char *end;
    double value = strtod_l(text, &end, plain) * scale;
    freelocale(plain);
    if (end == text || *end || !(value >= 0 && value < 0x1p63))
        return false;
    *out = (int64_t)value;
    return true;
}

static bool parse_number(const char *text, size_t length, int64_t *out)
{
    char number[64];
    size_t used = 0;
    if (length == 0 || length >= sizeof number)
        return false;
    double scale = suffix_scale(text[length - 1]);
    for (size_t i = 0; i < length - (scale > 1); i++)
        if (text[i] != '_')
            number[used++] = text[i];
    number[used] = '\0';
    /* 10.000 may mean ten or ten thousand. */
    size_t whole = strspn(number, DIGITS);
    if (scale == 1 && *number != '0' && whole <= 3 && number[whole] == '.' && used == whole + 4 &&
        strspn(number + whole + 1, DIGITS) == 3)
        return false;
    if (used == 0 || scale > 1 || strspn(number, DIGITS) < used)
        return parse_scaled(number, scale, out);
    errno = 0;
    *out = strtoll(number, NULL, 10);
    return errno == 0;
}

static rw_status parse_stage(const char *entry, size_t length, int64_t seq_length, rwi_stage *stage)
{
    const char *colon = memchr(entry, ':', length);
    int shown = (int)RWI_MIN(length, 200);
    if (!colon || !parse_number(entry, (size_t)(colon - entry), &stage->threshold) ||
        !parse_number(colon + 1, (size_t)(entry + length - colon - 1), &stage->batch))
        return rwi_fail(RW_ERR_INVALID,
                        "cannot read \"%.*s\" in the step schedule; write THRESHOLD:BATCH with numbers from "
                        "0 that may end in K, M, B or T and have no point between thousands, as in "
                        "\"0:768 250B:1536\"",
                        shown, entry);
    if (stage->batch < 1 || stage->batch > RWI_MAX_BATCH)
        return rwi_fail(RW_ERR_INVALID,
                        "the batch size of \"%.*s\" in the step schedule must be from 1 to 2^31 - 1", shown,
                        entry);
    if (seq_length > 0)
        stage->threshold /= seq_length;
    return RW_OK;
}

static int compare_stages(const void *left, const void *right)
{
    int64_t a = ((const rwi_stage *)left)->threshold, b = ((const rwi_stage *)right)->threshold;
    return (a > b) - (a < b);
}

rw_status rwi_parse_stages(const char *text, int64_t seq_length, rwi_batch_rule *rule)
{
    if (seq_length < 0)
        return rwi_fail(RW_ERR_INVALID, "the sequence length is %" PRId64 "; it must be at least 1",
                        seq_length);
    size_t capacity = 0;
    for (const char *entry = text + strspn(text, SEPARATORS); *entry; entry += strspn(entry, SEPARATORS)) {
        size_t length = strcspn(entry, SEPARATORS);
        RWI_TRY(rwi_reserve(&rule->stages, &capacity, rule->stage_count + 1, sizeof *rule->stages));
        RWI_TRY(parse_stage(entry, length, seq_length, &rule->stages[rule->stage_count++]));
        entry += length;
    }
    if (rule->stage_count > 0)
        qsort(rule->stages, rule->stage_count, sizeof *rule->stages, compare_stages);
    if (rule->stage_count == 0 || rule->stages[0].threshold != 0)
        return rwi_fail(RW_ERR_INVALID,
                        "the step schedule \"%.200s\" has no batch size for the start; add \"0:BATCH\"",
                        text);
    for (size_t i = 1; i < rule->stage_count; i++)
        if (rule->stages[i].threshold == rule->stages[i - 1].threshold)
            return rwi_fail(RW_ERR_INVALID,
                            "the step schedule \"%.200s\" has two entries at sample %" PRId64
                            "%s; give each its own threshold",
                            text, rule->stages[i].threshold,
                            seq_length > 0 ? " (with a sequence length, thresholds count tokens)" : "");
    return RW_OK;
}
