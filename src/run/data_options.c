/* The options that name data, and the reading of a split. */
#include <rankwise/data_options.h>

#include "base/memory.h"
#include "options/number.h"
#include "options/words.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* None is marked as changing results: a resume compares the data itself, wherever it now lies. */
/* clang-format off */
static const rw_option table[] = {
    {"data", RW_OPTION_TEXT, NULL, "One file to train on.",
     .group = "Data", .marks = RW_OPTION_PER_RANK, .metavar = "FILE"},
    {"data-path", RW_OPTION_TEXTS, NULL, "Files to blend by their sizes, or pairs of a weight and a file.",
     .marks = RW_OPTION_PER_RANK, .metavar = "PATH"},
    {"data-args-path", RW_OPTION_TEXT, NULL, "A file that holds such a list.",
     .marks = RW_OPTION_PER_RANK, .metavar = "FILE"},
    {"split", RW_OPTION_TEXT, NULL, "Shares of each file's documents for training, validation and test, as in 90,5,5.",
     .metavar = "SHARES"},
};
/* clang-format on */

rw_status rw_data_options_declare(rw_options *options)
{
    return RW_OPTIONS_DECLARE(options, table);
}

#define SHARE_MARKS ",;/:"

/* The brackets are those of a list that was pasted from Python. */
static bool read_shares(const char *at, double split[RW_SPLIT_PARTS])
{
    at += strspn(at, "[(" RWI_BLANKS);
    for (int part = 0; part < RW_SPLIT_PARTS; part++) {
        char word[RWI_NUMBER_BYTES];
        size_t length = strcspn(at, "%])" SHARE_MARKS RWI_BLANKS);
        rwi_number share;
        snprintf(word, sizeof word, "%.*s", (int)length, at);
        if (length >= sizeof word || rwi_number_parse(RW_OPTION_REAL, word, &share) != RW_OK ||
            share.real < 0)
            return false;
        split[part] = share.real;
        at += length + strspn(at + length, "%" RWI_BLANKS);
        at += *at && strchr(SHARE_MARKS, *at);
        at += strspn(at, RWI_BLANKS);
        if (!at[strspn(at, "])" RWI_BLANKS)])
            return true;
    }
    return false;
}

/* In "99,5 0,5" or "99,5;0,5" the commas may be decimal points. */
static bool may_have_decimal_commas(const char *text)
{
    bool has_bare_comma = false, has_other_mark = false;
    for (const char *at = text + strspn(text, RWI_BLANKS); *at; at++) {
        const char *next = at + 1 + strspn(at + 1, RWI_BLANKS);
        has_bare_comma |= *at == ',' && next == at + 1;
        has_other_mark |= *at != ',' && *next && !strchr(",%])", *next) &&
                          (strchr(SHARE_MARKS, *at) || (next > at + 1 && !strchr("[(" RWI_BLANKS, *at)));
    }
    return has_bare_comma && has_other_mark;
}

rw_status rw_split_parse(const char *text, double split[RW_SPLIT_PARTS])
{
    RWI_REQUIRE(text);
    RWI_REQUIRE(split);
    double shares[RW_SPLIT_PARTS] = {0};
    bool is_read = read_shares(text, shares) && !may_have_decimal_commas(text);
    double total = shares[0] + shares[1] + shares[2];
    if (!is_read || !isfinite(total) || total == 0)
        return rwi_fail(RW_ERR_INVALID,
                        "the split cannot be \"%.200s\"; give one to three shares that are not negative and "
                        "not all 0, such as 90,5,5 or 99.5,0.5",
                        text);
    memcpy(split, shares, sizeof shares);
    return RW_OK;
}
