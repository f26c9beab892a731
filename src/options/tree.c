/* libyaml's own loader has no limits, so the tree is built from its events, and a file that is too deep or
 * that aliases make too large is refused at that line. */
#include "options/tree.h"

#include <rankwise/options.h>

#include "base/memory.h"
#include "base/secrets.h"

#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#define MAX_ANCHORS 1024
#define NO_BREAK_SPACE "\xC2\xA0"
#define MERGE_TAG "tag:yaml.org,2002:merge"

typedef struct anchor {
    char *name;
    rwi_node *node;
} anchor;

typedef struct builder {
    rwi_tree *tree;
    yaml_parser_t parser;
    yaml_event_t event;
    anchor *anchors;
    size_t anchor_count, anchor_capacity;
    size_t expanded_bytes;
    const char *key; /* The latest. */
} builder;

#define refuse(in, status, ...)                                                                              \
    rwi_tree_refuse((in)->tree, (in)->event.start_mark.line + 1, status, __VA_ARGS__)

static const char *line_start(const rwi_tree *tree, size_t line)
{
    const char *start = tree->text;
    for (const char *end; line > 1 && (end = strchr(start, '\n')); line--)
        start = end + 1;
    return start;
}

static bool has_no_break_space(const char *line)
{
    return memmem(line, strcspn(line, "\n"), NO_BREAK_SPACE, strlen(NO_BREAK_SPACE));
}

/* What pasting or an editor may have left on a line, unseen. */
static const char *likely_cause(const char *line)
{
    if (has_no_break_space(line))
        return " (the line has a no-break space; type a plain one)";
    return strncmp(line, "```", 3) == 0 ? " (remove the Markdown fence)" : "";
}

rw_status rwi_tree_locate(const rwi_tree *tree, size_t line, rw_status status)
{
    return rwi_fail(status, "%s:%zu: %s%s", tree->where, line, rw_last_error(),
                    likely_cause(line_start(tree, line)));
}

static rw_status syntax_error(const builder *in)
{
    const yaml_parser_t *parser = &in->parser;
    if (parser->error == YAML_MEMORY_ERROR)
        return rwi_fail(RW_ERR_NOMEM, "out of memory while reading %s", in->tree->where);
    if (parser->error == YAML_READER_ERROR) {
        size_t line = 1;
        for (size_t i = 0; i < parser->problem_offset; i++)
            line += in->tree->text[i] == '\n';
        return rwi_tree_refuse(in->tree, line, RW_ERR_FORMAT, "%s; save the file as UTF-8", parser->problem);
    }
    size_t line = parser->problem_mark.line + 1;
    /* After a colon, one makes the key run on, and the parser stumbles only on the next line. */
    if (line > 1 && strstr(in->tree->text, ":" NO_BREAK_SPACE) &&
        has_no_break_space(line_start(in->tree, line - 1)))
        line--;
    const char *start = line_start(in->tree, line);
    bool tabbed = parser->error == YAML_SCANNER_ERROR && start[strspn(start, " ")] == '\t';
    char context[128] = "";
    if (parser->context)
        snprintf(context, sizeof context, ", %s from line %zu", parser->context,
                 parser->context_mark.line + 1);
    return rwi_tree_refuse(in->tree, line, RW_ERR_FORMAT, "not valid YAML or JSON: %s%s%s", parser->problem,
                           context, tabbed ? " (YAML indents with spaces, not tabs)" : "");
}

static rw_status advance(builder *in)
{
    yaml_event_delete(&in->event);
    return yaml_parser_parse(&in->parser, &in->event) ? RW_OK : syntax_error(in);
}

static bool at_null(const builder *in)
{
    if (in->event.type != YAML_SCALAR_EVENT || !in->event.data.scalar.plain_implicit)
        return false;
    const char *text = (const char *)in->event.data.scalar.value;
    return !*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0;
}

/* An unquoted password that begins with * or ! reads as an alias or a tag. */
static const char *quotable(const builder *in, const char *text)
{
    return in->key && rwi_names_secret(in->key, SIZE_MAX, text) ? RWI_HIDDEN : text;
}

static rw_status read_alias(builder *in, rwi_node *node)
{
    const char *name = (const char *)in->event.data.alias.anchor;
    node->kind = RWI_NODE_ALIAS;
    for (size_t i = in->anchor_count; i-- > 0;) {
        rwi_node *target = in->anchors[i].node;
        if (strcmp(in->anchors[i].name, name) != 0)
            continue;
        if (target->bytes == 0)
            return refuse(in, RW_ERR_FORMAT, "the alias *%.200s is inside what it names", name);
        target->is_aliased = true;
        node->target = target;
        in->expanded_bytes += target->bytes;
        return RW_OK;
    }
    return refuse(in, RW_ERR_FORMAT,
                  "the alias *%.200s names no earlier anchor; quote a value that begins so",
                  quotable(in, name));
}

static bool is_supported(const char *tag)
{
    static const char *const tags[] = {YAML_STR_TAG, YAML_INT_TAG, YAML_FLOAT_TAG, YAML_BOOL_TAG, MERGE_TAG};
    for (size_t i = 0; i < RWI_COUNT(tags); i++)
        if (strcmp(tag, tags[i]) == 0)
            return true;
    return false;
}

static rw_status read_scalar(builder *in, rwi_node *node)
{
    const char *text = (const char *)in->event.data.scalar.value;
    const char *tag = (const char *)in->event.data.scalar.tag;
    if (tag && !is_supported(tag))
        return refuse(in, RW_ERR_FORMAT, "the tag %.200s is not supported; write the value itself, in quotes",
                      quotable(in, tag));
    if (strlen(text) != in->event.data.scalar.length)
        return refuse(in, RW_ERR_FORMAT, "a value cannot hold a NUL character");
    if (at_null(in))
        return RW_OK;
    bool merges =
        tag ? strcmp(tag, MERGE_TAG) == 0 : in->event.data.scalar.plain_implicit && strcmp(text, "<<") == 0;
    node->kind = merges ? RWI_NODE_MERGE_KEY : RWI_NODE_SCALAR;
    in->expanded_bytes += strlen(text);
    return (node->text = rwi_strdup(text)) ? RW_OK : RW_ERR_NOMEM;
}

static rw_status remember_anchor(builder *in, rwi_node *node)
{
    yaml_event_type_t type = in->event.type;
    const yaml_char_t *name = type == YAML_SCALAR_EVENT           ? in->event.data.scalar.anchor
                              : type == YAML_SEQUENCE_START_EVENT ? in->event.data.sequence_start.anchor
                              : type == YAML_MAPPING_START_EVENT  ? in->event.data.mapping_start.anchor
                                                                  : NULL;
    if (!name)
        return RW_OK;
    if (in->anchor_count == MAX_ANCHORS)
        return refuse(in, RW_ERR_OVERFLOW, "the file is past the limit of %d anchors", MAX_ANCHORS);
    RWI_TRY(rwi_reserve(&in->anchors, &in->anchor_capacity, in->anchor_count + 1, sizeof *in->anchors));
    anchor *added = &in->anchors[in->anchor_count++];
    *added = (anchor){rwi_strdup((const char *)name), node};
    return added->name ? RW_OK : RW_ERR_NOMEM;
}

static rw_status read_node(builder *in, int depth, rwi_node **out);

static rw_status read_list(builder *in, int depth, rwi_node *list)
{
    list->kind = RWI_NODE_LIST;
    for (rwi_node **place = &list->first;; place = &(*place)->next) {
        RWI_TRY(advance(in));
        if (in->event.type == YAML_SEQUENCE_END_EVENT)
            return RW_OK;
        if (in->event.type == YAML_SEQUENCE_START_EVENT)
            return refuse(in, RW_ERR_FORMAT, "a list holds plain values: none empty, and nothing nested");
        RWI_TRY(read_node(in, depth, place));
    }
}

static rw_status read_mapping(builder *in, int depth, rwi_node *mapping)
{
    mapping->kind = RWI_NODE_MAPPING;
    if (depth > RW_OPTIONS_MAX_DEPTH)
        return refuse(in, RW_ERR_OVERFLOW, "the nesting is past the limit of %d levels",
                      RW_OPTIONS_MAX_DEPTH);
    for (rwi_node **place = &mapping->first;; place = &(*place)->next->next) {
        RWI_TRY(advance(in));
        if (in->event.type == YAML_MAPPING_END_EVENT)
            return RW_OK;
        if (in->event.type != YAML_SCALAR_EVENT || at_null(in))
            return refuse(in, RW_ERR_FORMAT, "expected the name of an option");
        RWI_TRY(read_node(in, depth, place));
        in->key = (*place)->text;
        RWI_TRY(advance(in));
        RWI_TRY(read_node(in, depth, &(*place)->next));
    }
}

/* `depth` counts the mappings around it. */
static rw_status read_node(builder *in, int depth, rwi_node **out)
{
    rwi_node *node = *out = rwi_calloc(1, sizeof *node);
    if (!node)
        return RW_ERR_NOMEM;
    *node = (rwi_node){.line = in->event.start_mark.line + 1, .made_before = in->tree->newest};
    in->tree->newest = node;
    size_t bytes_before = in->expanded_bytes++;
    RWI_TRY(remember_anchor(in, node));
    yaml_event_type_t type = in->event.type;
    RWI_TRY(type == YAML_SCALAR_EVENT           ? read_scalar(in, node)
            : type == YAML_ALIAS_EVENT          ? read_alias(in, node)
            : type == YAML_SEQUENCE_START_EVENT ? read_list(in, depth, node)
                                                : read_mapping(in, depth + 1, node));
    node->bytes = in->expanded_bytes - bytes_before;
    if (in->expanded_bytes > RW_OPTIONS_MAX_FILE_BYTES)
        return refuse(in, RW_ERR_OVERFLOW, "with aliases expanded, the file is past the limit of %zu bytes",
                      RW_OPTIONS_MAX_FILE_BYTES);
    return RW_OK;
}

static rw_status read_stream(builder *in)
{
    rwi_node *root = NULL;
    do {
        RWI_TRY(advance(in));
        yaml_event_type_t type = in->event.type;
        if (type == YAML_MAPPING_START_EVENT && root)
            return refuse(in, RW_ERR_FORMAT, "a second document begins; an option file holds one");
        if (type == YAML_MAPPING_START_EVENT)
            RWI_TRY(read_node(in, 0, &root));
        else if (type == YAML_SEQUENCE_START_EVENT || type == YAML_ALIAS_EVENT ||
                 (type == YAML_SCALAR_EVENT && !at_null(in)))
            return refuse(in, RW_ERR_FORMAT, "expected lines such as \"seed: 1234\", or a JSON object");
    } while (in->event.type != YAML_STREAM_END_EVENT);
    in->tree->root = root;
    return RW_OK;
}

rw_status rwi_tree_parse(char *text, size_t bytes, const char *where, rwi_tree *out)
{
    *out = (rwi_tree){.text = text, .where = where};
    builder in = {.tree = out};
    if (!yaml_parser_initialize(&in.parser))
        return rwi_fail(RW_ERR_NOMEM, "out of memory while reading %s", where);
    yaml_parser_set_input_string(&in.parser, (const unsigned char *)text, rwi_json_as_yaml(text, bytes));
    rw_status status = read_stream(&in);
    yaml_event_delete(&in.event);
    yaml_parser_delete(&in.parser);
    for (size_t i = 0; i < in.anchor_count; i++)
        free(in.anchors[i].name);
    free(in.anchors);
    return status;
}

void rwi_tree_clear(rwi_tree *tree)
{
    for (rwi_node *node; (node = tree->newest);) {
        tree->newest = node->made_before;
        free(node->text);
        free(node);
    }
    tree->root = NULL;
}
