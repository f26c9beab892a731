/* The names that lead to an option, and what a misspelt one may have meant. */
#include "options/table.h"

#include "base/memory.h"
#include "base/secrets.h"

#include <string.h>

/* False if the name is too long to be any option's. */
static bool normalise(const char *name, size_t length, char out[RWI_OPTION_NAME_BYTES])
{
    size_t kept = 0, start = name[0] != '-' ? 0 : name[1] != '-' ? 1 : 2;
    for (size_t i = start; i < length && name[i]; i++) {
        if (kept + 1 == RWI_OPTION_NAME_BYTES)
            return false;
        int c = (unsigned char)name[i];
        out[kept++] = (char)(c == '_' ? '-' : c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
    }
    out[kept] = '\0';
    return true;
}

bool rwi_option_name_is(const char *name, size_t length, const char *canonical)
{
    char plain[RWI_OPTION_NAME_BYTES];
    return normalise(name, length, plain) && strcmp(plain, canonical) == 0;
}

const rwi_spelling *rwi_options_lookup(const rw_options *options, const char *name, size_t length)
{
    char plain[RWI_OPTION_NAME_BYTES];
    if (!normalise(name, length, plain))
        return NULL;
    for (size_t i = 0; i < options->spelling_count; i++)
        if (strcmp(options->spellings[i].name, plain) == 0)
            return &options->spellings[i];
    return NULL;
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t rows = strlen(a), columns = strlen(b);
    size_t recent[3][RWI_OPTION_NAME_BYTES] = {{0}};
    for (size_t i = 0; i <= rows; i++) {
        size_t *row = recent[i % 3], *above = recent[(i + 2) % 3], *two_above = recent[(i + 1) % 3];
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            row[j] = RWI_MIN(RWI_MIN(above[j], row[j - 1]) + 1, above[j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = RWI_MIN(row[j], two_above[j - 2] + 1);
        }
    }
    return recent[rows % 3][columns];
}

const char *rwi_options_suggest(const rw_options *options, const char *name, size_t length, bool generous)
{
    char plain[RWI_OPTION_NAME_BYTES] = "";
    if (!normalise(name, length, plain))
        return NULL;
    length = strlen(plain);
    size_t tolerance = generous ? (length + 1) / 3 : RWI_MIN(length / 4, 2), least = SIZE_MAX;
    const char *best = NULL;
    for (size_t i = 0; i <= options->spelling_count; i++) {
        const char *known = i < options->spelling_count ? options->spellings[i].name : RWI_FILE_OPTION;
        size_t distance = edit_distance(plain, known);
        bool part =
            generous && RWI_MIN(length, strlen(known)) >= 4 && (strstr(known, plain) || strstr(plain, known));
        if (distance > 0 && distance < least && (distance <= tolerance || part)) {
            least = distance;
            best = known;
        }
    }
    return best;
}

const char *rw_options_near_miss(const rw_options *options, const char *name)
{
    return options && name ? rwi_options_suggest(options, name, SIZE_MAX, false) : NULL;
}

int rwi_option_name_quotable(const char *name)
{
    size_t length = strcspn(name, "=:" RWI_BLANKS);
    bool is_secret = rwi_names_secret(name, length, name + length + (name[length] != '\0'));
    return (int)RWI_MIN(is_secret ? length : strcspn(name, "="), 200);
}

rw_status rwi_options_resolve(const rw_options *options, const char *name, const rwi_spelling **out)
{
    if (!options || !name)
        return rwi_fail(RW_ERR_INVALID, "%s is NULL", options ? "an option's name" : "the set of options");
    *out = rwi_options_lookup(options, name, SIZE_MAX);
    if (*out)
        return RW_OK;
    if (rwi_option_name_is(name, SIZE_MAX, RWI_FILE_OPTION))
        return rwi_fail(RW_ERR_INVALID, "%s cannot be given here; name each file with --" RWI_FILE_OPTION,
                        name);
    const char *guess = rwi_options_suggest(options, name, SIZE_MAX, true);
    int shown = rwi_option_name_quotable(name);
    const char *rest = name[shown] ? "..." : "";
    if (guess)
        return rwi_fail(RW_ERR_INVALID, "unknown option \"%.*s%s\"; did you mean \"%s\"?", shown, name, rest,
                        guess);
    return rwi_fail(RW_ERR_INVALID, "unknown option \"%.*s%s\"; --help lists the options", shown, name, rest);
}

static rw_status add_spelling(rw_options *options, size_t index, const char *prefix, const char *name,
                              bool negated)
{
    rwi_spelling spelling = {.entry = index, .negated = negated};
    int length = snprintf(spelling.name, sizeof spelling.name, "%s%s", prefix, name);
    if (length >= RWI_OPTION_NAME_BYTES || *name < 'a' || *name > 'z' ||
        name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-")])
        return rwi_fail(RW_ERR_INVALID,
                        "\"%.200s\" cannot name an option; give a lower-case letter, then up to 90 letters, "
                        "digits and dashes",
                        name);
    if (strcmp(name, "help") == 0 || strcmp(name, "h") == 0 || strcmp(name, RWI_FILE_OPTION) == 0)
        return rwi_fail(RW_ERR_INVALID, "the option name \"%s\" is reserved", name);

    const rwi_spelling *taken = rwi_options_lookup(options, spelling.name, SIZE_MAX);
    if (taken && taken->entry == index && taken->negated == negated)
        return RW_OK;
    if (taken)
        return rwi_fail(RW_ERR_INVALID, "the name \"%s\" already belongs to the option %s", spelling.name,
                        options->entries[taken->entry].row.name);
    RWI_TRY(rwi_reserve(&options->spellings, &options->spelling_capacity, options->spelling_count + 1,
                        sizeof spelling));
    options->spellings[options->spelling_count++] = spelling;
    return RW_OK;
}

static rw_status add_each(rw_options *options, size_t index, const char *prefix, const char *names,
                          bool negated)
{
    rwi_words words = {0};
    rw_status status = rwi_words_split(&words, names, " ");
    for (size_t i = 0; i < words.count && status == RW_OK; i++)
        status = add_spelling(options, index, prefix, words.items[i], negated);
    rwi_words_clear(&words);
    return status;
}

rw_status rwi_options_add_spellings(rw_options *options, size_t index)
{
    const rw_option *row = &options->entries[index].row;
    RWI_TRY(add_spelling(options, index, "", row->name, false));
    RWI_TRY(add_each(options, index, "", row->aliases, false));
    if (row->type != RW_OPTION_FLAG)
        return RW_OK;
    RWI_TRY(add_each(options, index, "", row->negations, true));
    RWI_TRY(add_spelling(options, index, "no-", row->name, true));
    return add_each(options, index, "no-", row->aliases, true);
}
