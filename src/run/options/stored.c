/* Today's options against those that a run was started with. */
#include "base/memory.h"
#include "run/options/document.h"
#include "run/options/stream.h"

#include <string.h>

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

static rw_status list_changes(const rwi_draft *stored, const char *where, const char *const *allowed,
                              size_t allowed_count)
{
    const rw_options *options = stored->options;
    char opening[256], remedy[256] = "\nRestore them, or accept other results with --allow-change";
    snprintf(opening, sizeof opening, "options that change results differ from %.200s:", where);
    rwi_stream changes;
    RWI_TRY(rwi_stream_open(&changes));
    for (size_t i = 0; i < options->count; i++) {
        const rwi_option_entry *entry = &options->entries[i];
        const rwi_value *now = rwi_option_value(entry);
        const rwi_value *then = stored->values[i].source ? &stored->values[i] : &entry->fallback;
        if (!(entry->row.marks & RW_OPTION_CHANGES_RESULTS) || strcmp(or_unset(now), or_unset(then)) == 0 ||
            is_allowed(options, i, allowed, allowed_count))
            continue;
        fprintf(changes.file, "\n  %s was %.200s, and is now %.200s", entry->row.name, or_unset(then),
                or_unset(now));
        if (now->origin)
            fprintf(changes.file, " (%s)", now->origin);
        size_t used = strlen(remedy);
        if (used + strlen(entry->row.name) + 1 < sizeof remedy)
            snprintf(remedy + used, sizeof remedy - used, " %s", entry->row.name);
    }
    return rwi_stream_complain(&changes, RW_ERR_MISMATCH, opening, remedy);
}

rw_status rw_options_compare(const rw_options *options, const char *stored, const char *where,
                             const char *const *allowed, size_t allowed_count)
{
    RWI_REQUIRE(options);
    RWI_REQUIRE(stored);
    RWI_REQUIRE(where);
    if (allowed_count > 0)
        RWI_REQUIRE(allowed);
    for (size_t i = 0; i < allowed_count; i++) {
        const rwi_spelling *spelling;
        if (rwi_options_resolve(options, allowed[i], &spelling) != RW_OK)
            return rwi_fail(RW_ERR_INVALID, "cannot allow a change: %s", rw_last_error());
    }
    rwi_draft draft;
    RWI_TRY(rwi_draft_begin(options, &draft));
    rw_status status = rwi_draft_read_stored(&draft, stored, where);
    if (status == RW_OK)
        status = list_changes(&draft, where, allowed, allowed_count);
    rwi_draft_discard(&draft);
    return status;
}

rw_status rw_options_inherit(rw_options *options, const char *stored, const char *where, const char *name)
{
    RWI_REQUIRE(stored);
    RWI_REQUIRE(where);
    const rwi_spelling *spelling;
    RWI_TRY(rwi_options_resolve(options, name, &spelling));
    rwi_draft draft;
    RWI_TRY(rwi_draft_begin(options, &draft));
    rw_status status = rwi_draft_read_stored(&draft, stored, where);
    if (status == RW_OK && draft.values[spelling->entry].json)
        rwi_value_offer(&draft.values[spelling->entry], &options->entries[spelling->entry].chosen);
    rwi_draft_discard(&draft);
    return status;
}
