/* Setting values from code, and reading them. */
#include "options/table.h"

#include "base/error.h"
#include "base/secrets.h"
#include "options/credentials.h"
#include "options/stream.h"

#include <string.h>

static rw_status set_text(rw_options *options, const char *name, const char *text, rw_option_source source)
{
    const rwi_spelling *spelling;
    RWI_TRY(rwi_options_resolve(options, name, &spelling));
    rwi_option_entry *entry = &options->entries[spelling->entry];
    bool from_code = source == RW_SOURCE_CODE;
    rwi_given given = {
        .source = source, .origin = from_code ? "code" : "default", .negated = spelling->negated};
    rwi_value value = {0};
    if (text)
        RWI_TRY(rwi_value_parse_text(&entry->row, given, text, &value));
    rwi_value_move(&value, from_code ? &entry->chosen : &entry->fallback);
    return RW_OK;
}

rw_status rw_options_set(rw_options *options, const char *name, const char *value)
{
    return set_text(options, name, value, RW_SOURCE_CODE);
}

rw_status rw_options_set_default(rw_options *options, const char *name, const char *value)
{
    return set_text(options, name, value, RW_SOURCE_DEFAULT);
}

static rw_status set_number(rw_options *options, const char *name, rw_option_type type, rwi_number number)
{
    char text[RWI_NUMBER_BYTES];
    rwi_number_print(type, number, text);
    return rw_options_set(options, name, text);
}

rw_status rw_options_set_integer(rw_options *options, const char *name, int64_t value)
{
    return set_number(options, name, RW_OPTION_INTEGER, (rwi_number){.integer = value});
}

rw_status rw_options_set_seed(rw_options *options, const char *name, uint64_t value)
{
    return set_number(options, name, RW_OPTION_SEED, (rwi_number){.seed = value});
}

rw_status rw_options_set_real(rw_options *options, const char *name, double value)
{
    return set_number(options, name, RW_OPTION_REAL, (rwi_number){.real = value});
}

static rw_status set_items(rw_options *options, const char *name, rwi_given given)
{
    const rwi_spelling *spelling;
    RWI_TRY(rwi_options_resolve(options, name, &spelling));
    rwi_option_entry *entry = &options->entries[spelling->entry];
    if (!given.verbatim && !rwi_option_is_list(&entry->row))
        return rwi_fail(RW_ERR_INVALID, "%s takes one value, not a list", entry->row.name);
    for (size_t i = 0; i < given.count; i++)
        if (!given.items || !given.items[i])
            return rwi_fail(RW_ERR_INVALID, "item %zu for %s is NULL", i, entry->row.name);
    given.negated = spelling->negated;
    rwi_value value;
    RWI_TRY(rwi_value_parse(&entry->row, given, &value));
    rwi_value_move(&value, &entry->chosen);
    return RW_OK;
}

rw_status rw_options_set_list(rw_options *options, const char *name, const char *const *items, size_t count)
{
    return set_items(options, name, (rwi_given){RW_SOURCE_CODE, "code", .items = items, .count = count});
}

rw_status rw_options_set_verbatim(rw_options *options, const char *name, const char *const *items,
                                  size_t count)
{
    return set_items(options, name,
                     (rwi_given){RW_SOURCE_CODE, "code", .items = items, .count = count, .verbatim = true});
}

/* Either fault is mended by a stronger source, so neither is an error when the value is given. */
static rw_status check_usable(const rwi_option_entry *entry)
{
    const rwi_value *value = rwi_option_value(entry);
    if (value->problem)
        return rwi_fail(RW_ERR_INVALID, "%s", value->problem);
    size_t length;
    for (size_t i = 0; value->source == RW_SOURCE_FILE && i < value->items.count; i++) {
        const char *secret = rwi_find_secret(value->items.items[i], false, &length);
        if ((secret && length == strlen(RWI_HIDDEN) && strncmp(secret, RWI_HIDDEN, length) == 0) ||
            (strcmp(value->items.items[i], RWI_HIDDEN) == 0 &&
             rwi_option_is_secret_item(&entry->row, &value->items, i)))
            return rwi_fail(RW_ERR_INVALID,
                            "%s: %s was saved without its credential; give it again, as a flag or a variable",
                            value->origin, entry->row.name);
    }
    return RW_OK;
}

rw_status rw_options_check(const rw_options *options)
{
    RWI_REQUIRE(options);
    for (size_t i = 0; i < options->count; i++)
        RWI_TRY(check_usable(&options->entries[i]));
    rwi_stream missing;
    RWI_TRY(rwi_stream_open(&missing));
    const char *gap = "";
    for (size_t i = 0; i < options->count; i++) {
        const rwi_option_entry *entry = &options->entries[i];
        if ((entry->row.marks & RW_OPTION_REQUIRED) && rwi_option_value(entry)->source == RW_SOURCE_UNSET) {
            fprintf(missing.file, "%s--%s", gap, entry->row.name);
            gap = ", ";
        }
    }
    return rwi_stream_complain(&missing, RW_ERR_INVALID, "required, but not given: ", "");
}

/* `*out` is NULL for an unset option. */
static rw_status get(const rw_options *options, const char *name, rw_option_type type, const rwi_value **out)
{
    static const char *const getters[] = {
        [RW_OPTION_FLAG] = "flag",         [RW_OPTION_INTEGER] = "integer", [RW_OPTION_SEED] = "seed",
        [RW_OPTION_REAL] = "real",         [RW_OPTION_TEXT] = "text",       [RW_OPTION_CHOICE] = "text",
        [RW_OPTION_INTEGERS] = "integers", [RW_OPTION_TEXTS] = "texts"};
    const rwi_spelling *spelling;
    RWI_TRY(rwi_options_resolve(options, name, &spelling));
    const rwi_option_entry *entry = &options->entries[spelling->entry];
    if (type != (entry->row.type == RW_OPTION_CHOICE ? RW_OPTION_TEXT : entry->row.type))
        return rwi_fail(RW_ERR_INVALID, "read %s with rw_options_%s(), not rw_options_%s()", entry->row.name,
                        getters[entry->row.type], getters[type]);
    RWI_TRY(check_usable(entry));
    const rwi_value *value = rwi_option_value(entry);
    *out = value->source == RW_SOURCE_UNSET ? NULL : value;
    return RW_OK;
}

rw_status rw_options_flag(const rw_options *options, const char *name, bool *out)
{
    RWI_REQUIRE(out);
    const rwi_value *value;
    RWI_TRY(get(options, name, RW_OPTION_FLAG, &value));
    if (value)
        *out = value->number.integer != rwi_options_lookup(options, name, SIZE_MAX)->negated;
    return RW_OK;
}

rw_status rw_options_integer(const rw_options *options, const char *name, int64_t *out)
{
    RWI_REQUIRE(out);
    const rwi_value *value;
    RWI_TRY(get(options, name, RW_OPTION_INTEGER, &value));
    if (value)
        *out = value->number.integer;
    return RW_OK;
}

rw_status rw_options_seed(const rw_options *options, const char *name, uint64_t *out)
{
    RWI_REQUIRE(out);
    const rwi_value *value;
    RWI_TRY(get(options, name, RW_OPTION_SEED, &value));
    if (value)
        *out = value->number.seed;
    return RW_OK;
}

rw_status rw_options_real(const rw_options *options, const char *name, double *out)
{
    RWI_REQUIRE(out);
    const rwi_value *value;
    RWI_TRY(get(options, name, RW_OPTION_REAL, &value));
    if (value)
        *out = value->number.real;
    return RW_OK;
}

rw_status rw_options_text(const rw_options *options, const char *name, const char **out)
{
    RWI_REQUIRE(out);
    const rwi_value *value;
    RWI_TRY(get(options, name, RW_OPTION_TEXT, &value));
    if (value)
        *out = value->items.items[0];
    return RW_OK;
}

rw_status rw_options_integers(const rw_options *options, const char *name, const int64_t **items,
                              size_t *count)
{
    RWI_REQUIRE(items);
    RWI_REQUIRE(count);
    const rwi_value *value;
    RWI_TRY(get(options, name, RW_OPTION_INTEGERS, &value));
    if (value) {
        *items = value->integers;
        *count = value->items.count;
    }
    return RW_OK;
}

rw_status rw_options_texts(const rw_options *options, const char *name, const char *const **items,
                           size_t *count)
{
    RWI_REQUIRE(items);
    RWI_REQUIRE(count);
    const rwi_value *value;
    RWI_TRY(get(options, name, RW_OPTION_TEXTS, &value));
    if (value) {
        *items = rwi_words_view(&value->items);
        *count = value->items.count;
    }
    return RW_OK;
}

static const rwi_value *value_or_null(const rw_options *options, const char *name)
{
    const rwi_spelling *spelling = options && name ? rwi_options_lookup(options, name, SIZE_MAX) : NULL;
    return spelling ? rwi_option_value(&options->entries[spelling->entry]) : NULL;
}

rw_option_source rw_options_source(const rw_options *options, const char *name)
{
    const rwi_value *value = value_or_null(options, name);
    return value ? value->source : RW_SOURCE_UNSET;
}

const char *rw_options_origin(const rw_options *options, const char *name)
{
    const rwi_value *value = value_or_null(options, name);
    return value ? rwi_value_origin(value) : NULL;
}
