/* Today's options against those that a run was started with. */

#include "base/memory.h"
#include "options/stream.h"
#include "options/table.h"

#include <string.h>

static rw_status add_item(rwi_words *items, const json_t *item)
{
    if (json_is_string(item))
        return rwi_words_add(items, json_string_value(item), json_string_length(item));
    char text[64];
    return rwi_words_add(items, text,
                         RWI_MIN(json_dumpb(item, text, sizeof text, JSON_ENCODE_ANY), sizeof text));
}

/* Into an empty draft. A null becomes a value that has a source and no JSON, unlike a name that is absent. */
static rw_status read_stored(rwi_draft *draft, json_t *stored, const char *where)
{
    const char *name;
    json_t *value;
    json_object_foreach(stored, name, value)
    {
        const rwi_spelling *spelling = rwi_options_lookup(draft->options, name, SIZE_MAX);
        if (!spelling)
            continue;
        const rw_option *row = &draft->options->entries[spelling->entry].row;
        rwi_value *target = &draft->values[spelling->entry];
        rwi_value_clear(target);
        target->source = RW_SOURCE_STORED;
        if (json_is_null(value))
            continue;
        rwi_words items = {0};
        rw_status status = json_is_array(value) ? RW_OK
                           : json_is_string(value)
                               ? rwi_words_add_value(&items, row, json_string_value(value))
                               : add_item(&items, value);
        for (size_t i = 0; status == RW_OK && i < json_array_size(value); i++)
            status = add_item(&items, json_array_get(value, i));
        rwi_given given = {RW_SOURCE_STORED,       where,       spelling->negated,
                           rwi_words_view(&items), items.count, .verbatim = true};
        if (status == RW_OK)
            status = rwi_value_parse(row, given, target);
        rwi_words_clear(&items);
        RWI_TRY(status);
    }
    return RW_OK;
}

static bool is_allowed(const rw_options *options, size_t index, const char *const *allowed, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (rwi_options_lookup(options, allowed[i], SIZE_MAX)->entry == index)
            return true;
    return false;
}

static const char *or_unset(const rwi_value *value)
{
    return value->json ? value->json : "unset";
}

/* Release 0.1 stored a path as it was typed. Jansson reads -0 as the integer 0. */
static bool is_unchanged(const rwi_value *then, const rwi_value *now)
{
    return strcmp(or_unset(now), or_unset(then)) == 0 ||
           (strcmp(or_unset(now), "-0") == 0 && strcmp(or_unset(then), "0") == 0) ||
           (now->typed.count > 0 && rwi_words_equal(&now->typed, &then->items));
}

static rw_status list_changes(const rwi_draft *stored, const char *where, const char *const *allowed,
                              size_t allowed_count)
{
    const rw_options *options = stored->options;
    char opening[256], remedy[256] = ". Restore them, or accept other results with --allow-change";
    snprintf(opening, sizeof opening, "options that change results differ from %.200s:", where);
    rwi_stream changes;
    RWI_TRY(rwi_stream_open(&changes));
    for (size_t i = 0; i < options->count; i++) {
        const rwi_option_entry *entry = &options->entries[i];
        const rwi_value *now = rwi_option_value(entry);
        const rwi_value *then = stored->values[i].source ? &stored->values[i] : &entry->fallback;
        if (!(entry->row.marks & RW_OPTION_CHANGES_RESULTS) || is_unchanged(then, now) ||
            is_allowed(options, i, allowed, allowed_count))
            continue;
        fprintf(changes.file, "%s %s was %.200s, and is now %.200s", ftell(changes.file) > 0 ? ";" : "",
                entry->row.name, or_unset(then), or_unset(now));
        if (now->origin)
            fprintf(changes.file, " (%s)", now->origin);
        size_t used = strlen(remedy);
        if (used + strlen(entry->row.name) + 1 < sizeof remedy)
            snprintf(remedy + used, sizeof remedy - used, " %s", entry->row.name);
    }
    return rwi_stream_complain(&changes, RW_ERR_MISMATCH, opening, remedy);
}

rw_status rwi_options_compare(const rw_options *options, json_t *stored, const char *where,
                              const char *const *allowed, size_t allowed_count)
{
    RWI_REQUIRE(options);
    if (allowed_count > 0)
        RWI_REQUIRE(allowed);
    for (size_t i = 0; i < allowed_count; i++) {
        const rwi_spelling *spelling;
        if (rwi_options_resolve(options, allowed[i], &spelling) != RW_OK)
            return rwi_fail(RW_ERR_INVALID, "cannot allow a change: %s", rw_last_error());
    }
    rwi_draft draft;
    RWI_TRY(rwi_draft_begin(options, &draft));
    rw_status status = read_stored(&draft, stored, where);
    if (status == RW_OK)
        status = list_changes(&draft, where, allowed, allowed_count);
    rwi_draft_discard(&draft);
    return status;
}

rw_status rwi_options_inherit(rw_options *options, json_t *stored, const char *where, const char *name)
{
    const rwi_spelling *spelling;
    RWI_TRY(rwi_options_resolve(options, name, &spelling));
    rwi_draft draft;
    RWI_TRY(rwi_draft_begin(options, &draft));
    rw_status status = read_stored(&draft, stored, where);
    if (status == RW_OK && draft.values[spelling->entry].json)
        rwi_value_offer(&draft.values[spelling->entry], &options->entries[spelling->entry].chosen);
    rwi_draft_discard(&draft);
    return status;
}

static rw_status parse(const char *stored, const char *where, json_t **out)
{
    RWI_REQUIRE(stored);
    RWI_REQUIRE(where);
    *out = json_loads(stored, JSON_REJECT_DUPLICATES, NULL);
    if (json_is_object(*out))
        return RW_OK;
    json_decref(*out);
    /* Jansson's own message quotes the text, which may hold a credential. */
    return rwi_fail(RW_ERR_FORMAT, "%s%s it should hold a run's options as a JSON object", where,
                    *stored ? ":" : " is empty;");
}

rw_status rw_options_compare(const rw_options *options, const char *stored, const char *where,
                             const char *const *allowed, size_t allowed_count)
{
    json_t *parsed;
    RWI_TRY(parse(stored, where, &parsed));
    rw_status status = rwi_options_compare(options, parsed, where, allowed, allowed_count);
    json_decref(parsed);
    return status;
}

rw_status rw_options_inherit(rw_options *options, const char *stored, const char *where, const char *name)
{
    json_t *parsed;
    RWI_TRY(parse(stored, where, &parsed));
    rw_status status = rwi_options_inherit(options, parsed, where, name);
    json_decref(parsed);
    return status;
}
