/* A set of options: its declarations, the names that lead to them, and their values. */
#ifndef RWI_OPTIONS_TABLE_H
#define RWI_OPTIONS_TABLE_H

#include "options/value.h"

#include <jansson.h>

#define RWI_OPTION_NAME_BYTES 96
#define RWI_FILE_OPTION "options-file"

/* Launchers add this flag to each rank's command. They also set LOCAL_RANK, which is what we read. */
#define RWI_LAUNCHER_OPTION "local-rank"

typedef struct rwi_option_entry {
    rw_option row;
    rwi_words strings; /* What `row` points into. */
    rwi_value fallback;
    rwi_value chosen; /* From any source stronger than the default. */
} rwi_option_entry;

typedef struct rwi_spelling {
    char name[RWI_OPTION_NAME_BYTES];
    size_t entry;
    bool negated;
} rwi_spelling;

struct rw_options {
    rwi_option_entry *entries;
    size_t count, capacity;
    rwi_spelling *spellings;
    size_t spelling_count, spelling_capacity;
    rwi_words unknown;
    bool wants_help;
};

static inline const rwi_value *rwi_option_value(const rwi_option_entry *entry)
{
    return entry->chosen.source != RW_SOURCE_UNSET ? &entry->chosen : &entry->fallback;
}

/* Values on their way in, one for each entry, so that a reader that fails has changed nothing. */
typedef struct rwi_draft {
    const rw_options *options;
    rwi_value *values;
} rwi_draft;

RW_NODISCARD rw_status rwi_draft_begin(const rw_options *options, rwi_draft *draft);
void rwi_draft_discard(rwi_draft *draft);

/* Commits the draft if `status` is RW_OK, releases it, and returns `status`. */
RW_NODISCARD rw_status rwi_draft_finish(rwi_draft *draft, rw_options *options, rw_status status);

/* Takes `value`, which replaces `target` unless that has a stronger source. */
void rwi_value_offer(rwi_value *value, rwi_value *target);

/* names.c. A name ends at `length` or a NUL; case, leading dashes and underscores do not matter. */

bool rwi_option_name_is(const char *name, size_t length, const char *canonical);
const rwi_spelling *rwi_options_lookup(const rw_options *options, const char *name, size_t length);

/* The name that this one most likely means, or NULL. Without `generous`, only a slip of the finger counts. */
const char *rwi_options_suggest(const rw_options *options, const char *name, size_t length, bool generous);

/* How much of an unknown name a message may quote: what follows may be its value, and a credential. */
int rwi_option_name_quotable(const char *name);

/* Like the lookup, with a suggestion in the error. */
RW_NODISCARD rw_status rwi_options_resolve(const rw_options *options, const char *name,
                                           const rwi_spelling **out);

/* Adds every name of the entry at `index`. */
RW_NODISCARD rw_status rwi_options_add_spellings(rw_options *options, size_t index);

/* Takes values from a YAML or JSON document. */
RW_NODISCARD rw_status rwi_draft_read_file(rwi_draft *draft, const char *path);

/* The public functions of these names, for stored options that have been parsed already. */
RW_NODISCARD rw_status rwi_options_compare(const rw_options *options, json_t *stored, const char *where,
                                           const char *const *allowed, size_t allowed_count);
RW_NODISCARD rw_status rwi_options_inherit(rw_options *options, json_t *stored, const char *where,
                                           const char *name);

#endif
