#include "options/table.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

rw_status rw_options_create(rw_options **out)
{
    RWI_REQUIRE(out);
    *out = rwi_calloc(1, sizeof **out);
    return *out ? RW_OK : RW_ERR_NOMEM;
}

static void drop_entries_from(rw_options *options, size_t first)
{
    while (options->count > first) {
        rwi_option_entry *entry = &options->entries[--options->count];
        rwi_words_clear(&entry->strings);
        rwi_value_clear(&entry->fallback);
        rwi_value_clear(&entry->chosen);
    }
    while (options->spelling_count > 0 && options->spellings[options->spelling_count - 1].entry >= first)
        options->spelling_count--;
}

void rw_options_destroy(rw_options *options)
{
    if (!options)
        return;
    drop_entries_from(options, 0);
    rwi_words_clear(&options->unknown);
    free(options->entries);
    free(options->spellings);
    free(options);
}

static rw_status check_bounds(const rw_option *row)
{
    bool numeric = row->type == RW_OPTION_INTEGER || row->type == RW_OPTION_INTEGERS ||
                   row->type == RW_OPTION_SEED || row->type == RW_OPTION_REAL;
    const char *bounds[] = {row->min, row->max, row->above, row->below};
    for (size_t i = 0; i < RWI_COUNT(bounds); i++) {
        rwi_number number;
        if (bounds[i] && !numeric)
            return rwi_fail(RW_ERR_INVALID, "%s is not a number, so it cannot have bounds", row->name);
        if (bounds[i] && rwi_number_parse(row->type, bounds[i], &number) != RW_OK)
            return rwi_fail(RW_ERR_INVALID, "a bound of %s cannot be \"%s\"; %s", row->name, bounds[i],
                            rw_last_error());
    }
    return RW_OK;
}

static rw_status check_row(const rw_option *row)
{
    if (!row->name)
        return rwi_fail(RW_ERR_INVALID, "an option is declared without a name");
    if (row->type < RW_OPTION_FLAG || row->type > RW_OPTION_TEXTS)
        return rwi_fail(RW_ERR_INVALID, "%s is declared with type %d; give an rw_option_type", row->name,
                        (int)row->type);
    if ((row->type == RW_OPTION_CHOICE) != (row->choices && row->choices[strspn(row->choices, " ")]))
        return rwi_fail(RW_ERR_INVALID, "%s must have choices if, and only if, it is a choice", row->name);
    if (row->negations && row->type != RW_OPTION_FLAG)
        return rwi_fail(RW_ERR_INVALID, "%s is not a flag, so it cannot have negations", row->name);
    bool is_text = row->type == RW_OPTION_TEXT || row->type == RW_OPTION_TEXTS;
    if ((row->marks & RW_OPTION_SECRET) && (!is_text || (row->marks & RW_OPTION_CHANGES_RESULTS)))
        return rwi_fail(RW_ERR_INVALID, "%s can be secret only if it is text that does not change results",
                        row->name);
    if (row->count < 0 || (row->count > 0 && !rwi_option_is_list(row)))
        return rwi_fail(RW_ERR_INVALID, "%s cannot have a count of %d; that is the length of a list",
                        row->name, row->count);
    return check_bounds(row);
}

static rw_status own_strings(rwi_option_entry *entry)
{
    rw_option *row = &entry->row;
    const char **fields[] = {&row->name,    &row->default_value, &row->help,    &row->group,
                             &row->aliases, &row->negations,     &row->choices, &row->min,
                             &row->max,     &row->above,         &row->below,   &row->metavar};
    for (size_t i = 0; i < RWI_COUNT(fields); i++) {
        if (*fields[i]) {
            RWI_TRY(rwi_words_add(&entry->strings, *fields[i], strlen(*fields[i])));
            *fields[i] = entry->strings.items[entry->strings.count - 1];
        }
    }
    return RW_OK;
}

/* On failure the entry may be half made, for the caller to drop. */
static rw_status add_entry(rw_options *options, const rw_option *row)
{
    RWI_TRY(check_row(row));
    RWI_TRY(rwi_reserve(&options->entries, &options->capacity, options->count + 1, sizeof *options->entries));
    rwi_option_entry *entry = &options->entries[options->count++];
    *entry = (rwi_option_entry){.row = *row};
    RWI_TRY(own_strings(entry));
    RWI_TRY(rwi_options_add_spellings(options, options->count - 1));

    const char *text = row->default_value;
    if (!text && row->type == RW_OPTION_FLAG && !(row->marks & RW_OPTION_REQUIRED))
        text = "false";
    rwi_given given = {.source = RW_SOURCE_DEFAULT, .origin = "default"};
    return text ? rwi_value_parse_text(row, given, text, &entry->fallback) : RW_OK;
}

rw_status rw_options_declare(rw_options *options, const rw_option *table, size_t count, size_t row_bytes)
{
    RWI_REQUIRE(options);
    if (count > 0)
        RWI_REQUIRE(table);
    if (row_bytes != sizeof *table)
        return rwi_fail(RW_ERR_UNSUPPORTED,
                        "rows of %zu bytes are not this library's %zu; pass sizeof(rw_option)", row_bytes,
                        sizeof *table);
    size_t first = options->count;
    const char *group = "Options";
    for (size_t i = 0; i < count; i++) {
        rw_option row = table[i];
        row.group = group = row.group ? row.group : group;
        rw_status status = add_entry(options, &row);
        if (status != RW_OK) {
            drop_entries_from(options, first);
            return status;
        }
    }
    return RW_OK;
}

static rw_status copy_into(const rw_options *options, rw_options *copy)
{
    for (size_t i = 0; i < options->count; i++) {
        const rwi_option_entry *entry = &options->entries[i];
        RWI_TRY(add_entry(copy, &entry->row));
        rwi_value_clear(&copy->entries[i].fallback);
        RWI_TRY(rwi_value_copy(&entry->row, &entry->fallback, &copy->entries[i].fallback));
        RWI_TRY(rwi_value_copy(&entry->row, &entry->chosen, &copy->entries[i].chosen));
    }
    RWI_TRY(rwi_words_append(&copy->unknown, rwi_words_view(&options->unknown), options->unknown.count));
    copy->wants_help = options->wants_help;
    return RW_OK;
}

rw_status rw_options_copy(const rw_options *options, rw_options **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(options);
    rw_options *copy;
    RWI_TRY(rw_options_create(&copy));
    rw_status status = copy_into(options, copy);
    if (status == RW_OK)
        *out = copy;
    else
        rw_options_destroy(copy);
    return status;
}

const rw_option *rw_options_at(const rw_options *options, size_t index)
{
    return options && index < options->count ? &options->entries[index].row : NULL;
}

rw_status rw_options_find(const rw_options *options, const char *name, const rw_option **out)
{
    RWI_REQUIRE(out);
    const rwi_spelling *spelling;
    RWI_TRY(rwi_options_resolve(options, name, &spelling));
    *out = &options->entries[spelling->entry].row;
    return RW_OK;
}

void rwi_value_offer(rwi_value *value, rwi_value *target)
{
    if (value->source >= target->source)
        rwi_value_move(value, target);
    else
        rwi_value_clear(value);
}

rw_status rwi_draft_begin(const rw_options *options, rwi_draft *draft)
{
    *draft = (rwi_draft){options, rwi_calloc(options->count, sizeof *draft->values)};
    return draft->values ? RW_OK : RW_ERR_NOMEM;
}

void rwi_draft_discard(rwi_draft *draft)
{
    for (size_t i = 0; i < draft->options->count; i++)
        rwi_value_clear(&draft->values[i]);
    free(draft->values);
}

rw_status rwi_draft_finish(rwi_draft *draft, rw_options *options, rw_status status)
{
    for (size_t i = 0; i < options->count && status == RW_OK; i++)
        rwi_value_offer(&draft->values[i], &options->entries[i].chosen);
    rwi_draft_discard(draft);
    return status;
}
