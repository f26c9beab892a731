/* Works on the parser's events and builds no tree, so a hostile file is refused at its first bad line. */
#include "run/options/document.h"

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#define MAX_ANCHORS 1024
#define MAX_SECTIONS 256
#define NO_BREAK_SPACE "\xC2\xA0"

typedef enum node_kind {
    NOTHING,
    SCALAR,
    LIST
} node_kind;

/* A value, as far as options can have one. */
typedef struct node {
    node_kind kind;
    rwi_words items;
} node;

typedef struct anchor {
    char *name;
    node value;
} anchor;

typedef struct reader {
    yaml_parser_t parser;
    yaml_event_t event;
    const char *text, *where;
    rwi_draft *draft;
    rw_option_source source;
    size_t *first_lines; /* For each option, where this document gave it, or 0. */
    anchor *anchors;
    size_t anchor_count, anchor_capacity;
    size_t expanded_bytes;
} reader;

static size_t line_of(const reader *in)
{
    return in->event.start_mark.line + 1;
}

/* What pasting or an editor may have left on a line, unseen. */
static const char *likely_cause(const reader *in, size_t line)
{
    const char *start = in->text;
    for (const char *end; line > 1 && (end = strchr(start, '\n')); line--)
        start = end + 1;
    if (memmem(start, strcspn(start, "\n"), NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)))
        return " (the line has a no-break space; type a plain one)";
    if (strncmp(start, "```", 3) == 0)
        return " (remove the Markdown fence)";
    bool tabbed = in->parser.error == YAML_SCANNER_ERROR && start[strspn(start, " ")] == '\t';
    return tabbed ? " (YAML indents with spaces, not tabs)" : "";
}

/* Puts the file and the line in front of the latest failure. */
static rw_status locate(const reader *in, size_t line, rw_status status)
{
    return rwi_fail(status, "%s:%zu: %s%s", in->where, line, rw_last_error(), likely_cause(in, line));
}

#define refuse(in, status, ...) (rwi_record(__VA_ARGS__), locate(in, line_of(in), status))

static rw_status syntax_error(const reader *in)
{
    const yaml_parser_t *parser = &in->parser;
    if (parser->error == YAML_MEMORY_ERROR)
        return rwi_fail(RW_ERR_NOMEM, "out of memory while reading %s", in->where);
    if (parser->error == YAML_READER_ERROR) {
        size_t line = 1;
        for (size_t i = 0; i < parser->problem_offset; i++)
            line += in->text[i] == '\n';
        return locate(in, line, rwi_fail(RW_ERR_FORMAT, "%s; save the file as UTF-8", parser->problem));
    }
    if (parser->context)
        rwi_record("not valid YAML or JSON: %s, %s from line %zu", parser->problem, parser->context,
                   parser->context_mark.line + 1);
    else
        rwi_record("not valid YAML or JSON: %s", parser->problem);
    return locate(in, parser->problem_mark.line + 1, RW_ERR_FORMAT);
}

static rw_status advance(reader *in)
{
    yaml_event_delete(&in->event);
    return yaml_parser_parse(&in->parser, &in->event) ? RW_OK : syntax_error(in);
}

static bool at_null(const reader *in)
{
    if (in->event.type != YAML_SCALAR_EVENT || !in->event.data.scalar.plain_implicit)
        return false;
    const char *text = (const char *)in->event.data.scalar.value;
    return !*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0;
}

/* Every copy of a text passes here, so aliases cannot multiply a small file into a large one. */
static rw_status add_item(reader *in, rwi_words *items, const char *text)
{
    size_t length = strlen(text);
    in->expanded_bytes += length + 1;
    if (in->expanded_bytes > RW_OPTIONS_MAX_FILE_BYTES)
        return refuse(in, RW_ERR_OVERFLOW, "with aliases expanded, the file is past the limit of %zu bytes",
                      RW_OPTIONS_MAX_FILE_BYTES);
    return rwi_words_add(items, text, length);
}

static rw_status copy_node(reader *in, const node *from, node *to)
{
    to->kind = from->kind;
    for (size_t i = 0; i < from->items.count; i++)
        RWI_TRY(add_item(in, &to->items, from->items.items[i]));
    return RW_OK;
}

static rw_status remember(reader *in, const yaml_char_t *name, const node *value)
{
    if (!name)
        return RW_OK;
    if (in->anchor_count == MAX_ANCHORS)
        return refuse(in, RW_ERR_OVERFLOW, "the file is past the limit of %d anchors", MAX_ANCHORS);
    RWI_TRY(rwi_reserve(&in->anchors, &in->anchor_capacity, in->anchor_count + 1, sizeof *in->anchors));
    anchor *added = &in->anchors[in->anchor_count++];
    *added = (anchor){.name = rwi_strdup((const char *)name)};
    return added->name ? copy_node(in, value, &added->value) : RW_ERR_NOMEM;
}

static rw_status read_alias(reader *in, node *out)
{
    const char *name = (const char *)in->event.data.alias.anchor;
    for (size_t i = in->anchor_count; i-- > 0;)
        if (strcmp(in->anchors[i].name, name) == 0)
            return copy_node(in, &in->anchors[i].value, out);
    return refuse(in, RW_ERR_FORMAT, "the alias *%.200s names no earlier value or list", name);
}

static rw_status read_scalar(reader *in, node *out)
{
    const char *text = (const char *)in->event.data.scalar.value;
    const char *tag = (const char *)in->event.data.scalar.tag;
    if (tag && strcmp(tag, YAML_STR_TAG) != 0 && strcmp(tag, YAML_INT_TAG) != 0 &&
        strcmp(tag, YAML_FLOAT_TAG) != 0 && strcmp(tag, YAML_BOOL_TAG) != 0)
        return refuse(in, RW_ERR_FORMAT, "the tag %.200s is not supported; write the value itself", tag);
    if (strlen(text) != in->event.data.scalar.length)
        return refuse(in, RW_ERR_FORMAT, "a value cannot hold a NUL character");
    if (!at_null(in)) {
        out->kind = SCALAR;
        RWI_TRY(add_item(in, &out->items, text));
    }
    return remember(in, in->event.data.scalar.anchor, out);
}

static rw_status read_list_item(reader *in, node *list)
{
    node item = {0};
    rw_status status = RW_OK;
    if (in->event.type == YAML_SCALAR_EVENT)
        status = read_scalar(in, &item);
    else if (in->event.type == YAML_ALIAS_EVENT)
        status = read_alias(in, &item);
    if (status == RW_OK && item.kind != SCALAR)
        status = refuse(in, RW_ERR_FORMAT, "a list holds plain values: none empty, and nothing nested");
    if (status == RW_OK)
        status = rwi_words_add(&list->items, item.items.items[0], strlen(item.items.items[0]));
    rwi_words_clear(&item.items);
    return status;
}

static rw_status read_list(reader *in, node *out)
{
    yaml_event_t start = in->event;
    in->event = (yaml_event_t){0};
    out->kind = LIST;
    rw_status status = advance(in);
    while (status == RW_OK && in->event.type != YAML_SEQUENCE_END_EVENT) {
        status = read_list_item(in, out);
        if (status == RW_OK)
            status = advance(in);
    }
    if (status == RW_OK)
        status = remember(in, start.data.sequence_start.anchor, out);
    yaml_event_delete(&start);
    return status;
}

static rw_status read_node(reader *in, node *out)
{
    if (in->event.type == YAML_SCALAR_EVENT)
        return read_scalar(in, out);
    return in->event.type == YAML_ALIAS_EVENT ? read_alias(in, out) : read_list(in, out);
}

static rw_status assign(reader *in, const rwi_spelling *spelling, size_t line, const node *given_node)
{
    const rw_option *row = &in->draft->options->entries[spelling->entry].row;
    rwi_value value, *target = &in->draft->values[spelling->entry];
    if (given_node->kind == NOTHING) {
        if (in->source == RW_SOURCE_STORED)
            target->source = RW_SOURCE_STORED;
        return RW_OK;
    }
    if (given_node->kind == LIST && !rwi_option_is_list(row))
        return locate(in, line, rwi_fail(RW_ERR_INVALID, "%s takes one value, not a list", row->name));

    char *origin = rwi_format("%s:%zu", in->where, line);
    if (!origin)
        return RW_ERR_NOMEM;
    const char *const *items = rwi_words_view(&given_node->items);
    rwi_given given = {in->source, origin, spelling->negated, items, given_node->items.count};
    rw_status status = given_node->kind == LIST ? rwi_value_parse(row, given, &value)
                                                : rwi_value_parse_text(row, given, items[0], &value);
    if (status == RW_OK)
        rwi_value_offer(&value, target);
    free(origin);
    return status;
}

/* Finds the option that a key names. `*out` is NULL for a stored one that this program does not have. */
static rw_status claim(reader *in, const char *key, size_t line, const rwi_spelling **out)
{
    const rw_options *options = in->draft->options;
    *out = rwi_options_lookup(options, key, SIZE_MAX);
    if (!*out)
        return in->source == RW_SOURCE_STORED ? RW_OK
                                              : locate(in, line, rwi_options_resolve(options, key, out));

    const char *name = options->entries[(*out)->entry].row.name;
    size_t *first = &in->first_lines[(*out)->entry];
    if (*first)
        return locate(
            in, line,
            rwi_fail(RW_ERR_FORMAT, "%s is repeated from line %zu; keep one of them", name, *first));
    *first = line;
    if (in->event.type == YAML_MAPPING_START_EVENT)
        return locate(in, line, rwi_fail(RW_ERR_INVALID, "%s takes a value, not a mapping", name));
    return RW_OK;
}

static rw_status read_option(reader *in, const char *key, size_t line)
{
    const rwi_spelling *spelling;
    RWI_TRY(claim(in, key, line, &spelling));
    node value = {0};
    rw_status status = read_node(in, &value);
    if (status == RW_OK && spelling)
        status = assign(in, spelling, line, &value);
    rwi_words_clear(&value.items);
    return status;
}

static rw_status read_mapping(reader *in, int depth);

static rw_status read_section(reader *in, const char *key, size_t line, int depth, rwi_words *sections)
{
    for (size_t i = 0; i < sections->count; i++)
        if (strcmp(sections->items[i], key) == 0)
            return locate(in, line,
                          rwi_fail(RW_ERR_FORMAT, "the section %.200s is repeated; merge them", key));
    if (sections->count == MAX_SECTIONS)
        return refuse(in, RW_ERR_OVERFLOW, "the file is past the limit of %d sections", MAX_SECTIONS);
    if (depth == RW_OPTIONS_MAX_DEPTH)
        return refuse(in, RW_ERR_OVERFLOW, "the nesting is past the limit of %d levels",
                      RW_OPTIONS_MAX_DEPTH);
    RWI_TRY(rwi_words_add(sections, key, strlen(key)));
    return read_mapping(in, depth + 1);
}

static rw_status read_pair(reader *in, int depth, rwi_words *sections)
{
    size_t line = line_of(in);
    node key = {0};
    rw_status status = in->event.type == YAML_SCALAR_EVENT ? read_scalar(in, &key) : RW_OK;
    if (status == RW_OK && key.kind != SCALAR)
        status = refuse(in, RW_ERR_FORMAT, "expected the name of an option");
    if (status == RW_OK)
        status = advance(in);
    if (status == RW_OK) {
        const char *name = key.items.items[0];
        bool section = in->event.type == YAML_MAPPING_START_EVENT &&
                       !rwi_options_lookup(in->draft->options, name, SIZE_MAX);
        status = section ? read_section(in, name, line, depth, sections) : read_option(in, name, line);
    }
    rwi_words_clear(&key.items);
    return status;
}

static rw_status read_mapping(reader *in, int depth)
{
    rwi_words sections = {0};
    rw_status status = advance(in);
    while (status == RW_OK && in->event.type != YAML_MAPPING_END_EVENT) {
        status = read_pair(in, depth, &sections);
        if (status == RW_OK)
            status = advance(in);
    }
    rwi_words_clear(&sections);
    return status;
}

static rw_status read_stream(reader *in)
{
    bool seen = false;
    do {
        RWI_TRY(advance(in));
        yaml_event_type_t type = in->event.type;
        if (type == YAML_MAPPING_START_EVENT && seen)
            return refuse(in, RW_ERR_FORMAT, "a second document begins; an option file holds one");
        if (type == YAML_MAPPING_START_EVENT) {
            seen = true;
            RWI_TRY(read_mapping(in, 1));
        } else if (type == YAML_SEQUENCE_START_EVENT || type == YAML_ALIAS_EVENT ||
                   (type == YAML_SCALAR_EVENT && !at_null(in))) {
            return refuse(in, RW_ERR_FORMAT, "expected lines such as \"seed: 1234\", or a JSON object");
        }
    } while (in->event.type != YAML_STREAM_END_EVENT);
    if (!seen && in->source == RW_SOURCE_STORED)
        return rwi_fail(RW_ERR_FORMAT, "%s is empty; it should hold a run's options", in->where);
    if (!seen)
        rwi_log(RW_LOG_WARNING, "the option file %s gives no options", in->where);
    return RW_OK;
}

/* Takes `text`, which has a NUL after its `bytes`. */
static rw_status read_document(rwi_draft *draft, char *text, size_t bytes, const char *where,
                               rw_option_source source)
{
    reader in = {.text = text, .where = where, .draft = draft, .source = source};
    in.first_lines = rwi_calloc(draft->options->count, sizeof *in.first_lines);
    rw_status status;
    if (in.first_lines && yaml_parser_initialize(&in.parser)) {
        yaml_parser_set_input_string(&in.parser, (const unsigned char *)text, rwi_json_as_yaml(text, bytes));
        status = read_stream(&in);
        yaml_event_delete(&in.event);
        yaml_parser_delete(&in.parser);
    } else {
        status = rwi_fail(RW_ERR_NOMEM, "out of memory while reading %s", where);
    }
    for (size_t i = 0; i < in.anchor_count; i++) {
        free(in.anchors[i].name);
        rwi_words_clear(&in.anchors[i].value.items);
    }
    free(in.anchors);
    free(in.first_lines);
    free(text);
    return status;
}

rw_status rwi_draft_read_file(rwi_draft *draft, const char *path)
{
    char *text;
    size_t bytes;
    RWI_TRY(rwi_read_file(path, RW_OPTIONS_MAX_FILE_BYTES, &text, &bytes));
    return read_document(draft, text, bytes, path, RW_SOURCE_FILE);
}

rw_status rwi_draft_read_stored(rwi_draft *draft, const char *stored, const char *where)
{
    char *text = rwi_strdup(stored);
    return text ? read_document(draft, text, strlen(text), where, RW_SOURCE_STORED) : RW_ERR_NOMEM;
}

rw_status rw_options_read_file(rw_options *options, const char *path)
{
    RWI_REQUIRE(options);
    RWI_REQUIRE(path);
    rwi_draft draft;
    RWI_TRY(rwi_draft_begin(options, &draft));
    return rwi_draft_finish(&draft, options, rwi_draft_read_file(&draft, path));
}
