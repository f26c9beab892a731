/* First finds the line that gives each option, through sections and merge keys, and then reads those. */
#include "options/table.h"

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "options/tree.h"

#include <stdlib.h>
#include <string.h>

#define MAX_SECTIONS 256

/* The key that gives an option its value, which is the key's next node. */
typedef struct claim {
    const rwi_node *key;
    const rwi_node *rival; /* Another merged key for the option, which no rule puts before or after it. */
    bool negated, merged;
} claim;

typedef struct reader {
    rwi_tree tree;
    rwi_draft *draft;
    claim *claims; /* One for each option. */
} reader;

/* A key that a mapping has, itself or by a merge. */
typedef struct taken_key {
    const char *text;
    const rwi_spelling *spelling; /* NULL for a section. */
} taken_key;

/* One mapping, as YAML sees it once its merges are made. */
typedef struct section {
    int depth;
    taken_key *keys;
    size_t count, capacity, section_count;
} section;

#define refuse(in, node, status, ...) rwi_tree_refuse(&(in)->tree, (node)->line, status, __VA_ARGS__)

static const char *name_of(const reader *in, size_t entry)
{
    return in->draft->options->entries[entry].row.name;
}

static rw_status refuse_repeat(const reader *in, size_t entry, const rwi_node *first, const rwi_node *second)
{
    return refuse(in, second, RW_ERR_FORMAT, "%s is repeated from line %zu; keep one of them",
                  name_of(in, entry), first->line);
}

/* Sections only group lines, so a line in any of them overrides one that a merge brings. */
static rw_status stake_claim(reader *in, const rwi_node *key, const rwi_spelling *spelling, bool merged)
{
    claim *held = &in->claims[spelling->entry];
    if (!held->key || (held->merged && !merged))
        *held = (claim){.key = key, .negated = spelling->negated, .merged = merged};
    else if (!merged)
        return refuse_repeat(in, spelling->entry, held->key, key);
    else if (held->merged && held->key != key)
        held->rival = key;
    return RW_OK;
}

static size_t find_key(const section *within, taken_key key)
{
    size_t i = 0;
    for (const taken_key *each = within->keys; i < within->count; i++, each++)
        if (key.spelling ? each->spelling && each->spelling->entry == key.spelling->entry
                         : strcmp(each->text, key.text) == 0)
            break;
    return i;
}

static rw_status read_section(reader *in, const rwi_node *mapping, int depth, bool merged);

/* The first `stronger` keys are from mappings that override this one. */
static rw_status read_pair(reader *in, section *within, size_t stronger, const rwi_node *key, bool merged)
{
    const rw_options *options = in->draft->options;
    const rwi_node *value = key->next;
    /* Such a mapping counts where it is used, and not where it is defined. */
    if (value->kind == RWI_NODE_MAPPING && value->is_aliased)
        return RW_OK;
    taken_key taken = {key->text, rwi_options_lookup(options, key->text, SIZE_MAX)};
    if (!taken.spelling && rwi_node_follow(value)->kind != RWI_NODE_MAPPING)
        return rwi_tree_locate(&in->tree, key->line,
                               rwi_options_resolve(options, key->text, &taken.spelling));
    size_t earlier = find_key(within, taken);
    if (earlier < stronger)
        return RW_OK;
    if (earlier < within->count && !taken.spelling)
        return refuse(in, key, RW_ERR_FORMAT, "the section %.200s is repeated; merge them", key->text);
    if (earlier < within->count)
        return refuse_repeat(in, taken.spelling->entry, in->claims[taken.spelling->entry].key, key);

    RWI_TRY(rwi_reserve(&within->keys, &within->capacity, within->count + 1, sizeof *within->keys));
    within->keys[within->count++] = taken;
    if (taken.spelling)
        return stake_claim(in, key, taken.spelling, merged);
    if (within->section_count++ == MAX_SECTIONS)
        return refuse(in, key, RW_ERR_OVERFLOW, "the file is past the limit of %d sections", MAX_SECTIONS);
    return read_section(in, rwi_node_follow(value), within->depth + 1,
                        merged || value->kind == RWI_NODE_ALIAS);
}

/* YAML's order: a mapping's own keys, wherever they stand, and then those of each merged one in turn. */
static rw_status read_mapping(reader *in, section *within, const rwi_node *mapping, bool merged)
{
    if (mapping->kind != RWI_NODE_MAPPING)
        return refuse(in, mapping, RW_ERR_FORMAT, "<< merges a mapping, or a list of them");
    size_t stronger = within->count;
    const rwi_node *sources = NULL;
    for (const rwi_node *key = mapping->first; key; key = key->next->next) {
        if (key->kind != RWI_NODE_MERGE_KEY)
            RWI_TRY(read_pair(in, within, stronger, key, merged));
        else if (sources)
            return refuse(in, key, RW_ERR_FORMAT, "<< is repeated; list them, strongest first: <<: [*a, *b]");
        else
            sources = rwi_node_follow(key->next);
    }
    if (!sources || sources->kind != RWI_NODE_LIST)
        return sources ? read_mapping(in, within, sources, true) : RW_OK;
    for (const rwi_node *source = sources->first; source; source = source->next)
        RWI_TRY(read_mapping(in, within, rwi_node_follow(source), true));
    return RW_OK;
}

static rw_status read_section(reader *in, const rwi_node *mapping, int depth, bool merged)
{
    if (depth > RW_OPTIONS_MAX_DEPTH)
        return refuse(in, mapping, RW_ERR_OVERFLOW, "the nesting is past the limit of %d levels",
                      RW_OPTIONS_MAX_DEPTH);
    section within = {.depth = depth};
    rw_status status = read_mapping(in, &within, mapping, merged);
    free(within.keys);
    return status;
}

static rw_status list_items(const reader *in, const rw_option *row, const rwi_node *key, rwi_words *items)
{
    const rwi_node *value = rwi_node_follow(key->next);
    if (value->text)
        return rwi_words_add_value(items, row, value->text);
    if (value->kind == RWI_NODE_MAPPING)
        return refuse(in, key, RW_ERR_INVALID, "%s takes a value, not a mapping", row->name);
    if (!rwi_option_is_list(row))
        return refuse(in, key, RW_ERR_INVALID, "%s takes one value, not a list", row->name);
    for (const rwi_node *item = value->first; item; item = item->next) {
        const char *text = rwi_node_follow(item)->text;
        if (!text)
            return refuse(in, item, RW_ERR_FORMAT,
                          "a list holds plain values: none empty, and nothing nested");
        RWI_TRY(rwi_words_add(items, text, strlen(text)));
    }
    return RW_OK;
}

static rw_status assign(reader *in, size_t entry)
{
    const claim *held = &in->claims[entry];
    const rw_option *row = &in->draft->options->entries[entry].row;
    rwi_value value, *target = &in->draft->values[entry];
    if (held->rival)
        return refuse_repeat(in, entry, held->key, held->rival);
    if (rwi_node_follow(held->key->next)->kind == RWI_NODE_NULL)
        return RW_OK;
    char *origin = rwi_format("%s:%zu", in->tree.where, held->key->line);
    rwi_words items = {0};
    rw_status status = origin ? list_items(in, row, held->key, &items) : RW_ERR_NOMEM;
    rwi_given given = {RW_SOURCE_FILE, origin, held->negated, rwi_words_view(&items), .count = items.count};
    if (status == RW_OK)
        status = rwi_value_parse(row, given, &value);
    if (status == RW_OK)
        rwi_value_offer(&value, target);
    rwi_words_clear(&items);
    free(origin);
    return status;
}

static rw_status read_tree(reader *in)
{
    if (!in->tree.root) {
        rwi_log(RW_LOG_WARNING, "the option file %s gives no options", in->tree.where);
        return RW_OK;
    }
    RWI_TRY(read_section(in, in->tree.root, 1, false));
    for (size_t i = 0; i < in->draft->options->count; i++)
        if (in->claims[i].key)
            RWI_TRY(assign(in, i));
    return RW_OK;
}

/* Takes `text`, which has a NUL after its `bytes`. */
static rw_status read_document(rwi_draft *draft, char *text, size_t bytes, const char *where)
{
    reader in = {.draft = draft};
    in.claims = rwi_calloc(draft->options->count, sizeof *in.claims);
    rw_status status = in.claims ? rwi_tree_parse(text, bytes, where, &in.tree) : RW_ERR_NOMEM;
    if (status == RW_OK)
        status = read_tree(&in);
    rwi_tree_clear(&in.tree);
    free(in.claims);
    free(text);
    return status;
}

rw_status rwi_draft_read_file(rwi_draft *draft, const char *path)
{
    char *expanded, *text;
    size_t bytes;
    rw_status status = rw_path_expand(path, &expanded);
    if (status != RW_OK)
        return rwi_fail(status, "the option file cannot be \"%.200s\"; %s", path, rw_last_error());
    status = rwi_read_file(expanded, RW_OPTIONS_MAX_FILE_BYTES, &text, &bytes);
    if (status == RW_OK)
        status = read_document(draft, text, bytes, expanded);
    free(expanded);
    return status;
}

rw_status rw_options_read_file(rw_options *options, const char *path)
{
    RWI_REQUIRE(options);
    RWI_REQUIRE(path);
    rwi_draft draft;
    RWI_TRY(rwi_draft_begin(options, &draft));
    return rwi_draft_finish(&draft, options, rwi_draft_read_file(&draft, path));
}
