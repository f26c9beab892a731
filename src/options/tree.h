/* A YAML or JSON document as a tree. One YAML parser reads both, so both get comments and line numbers. */
#ifndef RWI_OPTIONS_TREE_H
#define RWI_OPTIONS_TREE_H

#include "base/error.h"

typedef enum rwi_node_kind {
    RWI_NODE_NULL,
    RWI_NODE_SCALAR,
    RWI_NODE_MERGE_KEY,
    RWI_NODE_LIST,
    RWI_NODE_MAPPING,
    RWI_NODE_ALIAS,
} rwi_node_kind;

typedef struct rwi_node {
    rwi_node_kind kind;
    size_t line;
    char *text;                    /* Of a scalar or a merge key. */
    struct rwi_node *first, *next; /* A list's items, or a mapping's keys and values in turn. */
    const struct rwi_node *target; /* Of an alias. It is no alias itself, and has ended before this. */
    bool is_aliased;
    size_t bytes; /* With aliases expanded. */
    struct rwi_node *made_before;
} rwi_node;

typedef struct rwi_tree {
    const rwi_node *root; /* A mapping, or NULL for an empty document. */
    const char *text, *where;
    rwi_node *newest;
} rwi_tree;

/* Borrows `where` and `text`, which has a NUL after its `bytes`, and may rewrite the text. Clear the tree
 * even after a failure. Its size with aliases expanded is within RW_OPTIONS_MAX_FILE_BYTES. */
RW_NODISCARD rw_status rwi_tree_parse(char *text, size_t bytes, const char *where, rwi_tree *out);
void rwi_tree_clear(rwi_tree *tree);

/* Puts the file and the line in front of the latest failure. */
rw_status rwi_tree_locate(const rwi_tree *tree, size_t line, rw_status status);

#define rwi_tree_refuse(tree, line, status, ...)                                                             \
    (rwi_record(__VA_ARGS__), rwi_tree_locate(tree, line, status), rwi_status(status))

static inline const rwi_node *rwi_node_follow(const rwi_node *node)
{
    return node->kind == RWI_NODE_ALIAS ? node->target : node;
}

/* If `text` is a JSON object, rewrites in place what YAML lacks: surrogate pairs and the comments of JSONC.
 * Lines keep their numbers. Returns the new length. */
size_t rwi_json_as_yaml(char *text, size_t bytes);

#endif
