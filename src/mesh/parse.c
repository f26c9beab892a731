/* Meshes and placements as people type them. */
#include "base/memory.h"
#include "mesh/grid.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SPACES " \t\r\n"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

/* Passes any spaces, and then `mark` if that comes next. */
static bool accept(const char **text, char mark)
{
    *text += strspn(*text, SPACES);
    if (**text != mark)
        return false;
    *text += mark != '\0';
    return true;
}

static bool read_number(const char **text, int *out)
{
    char *end;
    errno = 0;
    long number = strtol(*text, &end, 10);
    if (end == *text || errno != 0 || number < INT_MIN || number > INT_MAX)
        return false;
    *text = end;
    *out = (int)number;
    return true;
}

/* `names` is a copy of `text`, in which each name gets its final NUL. */
static bool read_axes(const char *text, char *names, rw_mesh_axis *axes, int *count)
{
    const char *at = text;
    do {
        at += strspn(at, SPACES);
        size_t length = strcspn(at, SPACES ",=:");
        rw_mesh_axis *axis = &axes[(*count)++];
        axis->name = names + (at - text);
        names[(size_t)(at - text) + length] = '\0';
        at += length;
        if (!(accept(&at, '=') || accept(&at, ':')) || !read_number(&at, &axis->size))
            return false;
        if (*at && !strchr(SPACES ",", *at))
            return false;
        accept(&at, ',');
    } while (!accept(&at, '\0'));
    return true;
}

rw_status rw_mesh_parse(const char *text, rw_mesh **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(text);
    char *names = rwi_strdup(text);
    rw_mesh_axis *axes = rwi_calloc(strlen(text) / 2 + 1, sizeof *axes);
    int count = 0;
    rw_status status = RW_ERR_NOMEM;
    if (names && axes && read_axes(text, names, axes, &count))
        status = rw_mesh_create(axes, count, out);
    else if (names && axes)
        status =
            rwi_fail(RW_ERR_INVALID, "cannot read the mesh \"%.200s\"; write it like \"dp=2,tp=4\"", text);
    free(names);
    free(axes);
    return status;
}

typedef struct spelling {
    const char *names[3];
    rw_placement_kind kind;
    int arguments;
} spelling;

static const spelling *read_name(const char **text)
{
    static const spelling spellings[] = {
        {{"R", "Replicate"}, RW_PLACEMENT_REPLICATE, 0},
        {{"P", "Partial"}, RW_PLACEMENT_PARTIAL, 0},
        {{"S", "Shard"}, RW_PLACEMENT_SHARD, 1},
        {{"Strided", "StridedShard", "_StridedShard"}, RW_PLACEMENT_STRIDED, 2},
        {{"Z", "ZigZag", "ZigZagShard"}, RW_PLACEMENT_ZIGZAG, 1},
        {{"F", "Flat", "FlatShard"}, RW_PLACEMENT_FLAT, 0},
    };
    *text += strspn(*text, SPACES);
    size_t length = strspn(*text, LETTERS);
    for (const spelling *entry = spellings; entry < spellings + RWI_COUNT(spellings); entry++) {
        for (size_t i = 0; i < RWI_COUNT(entry->names) && entry->names[i]; i++) {
            if (strlen(entry->names[i]) == length && strncasecmp(*text, entry->names[i], length) == 0) {
                *text += length;
                return entry;
            }
        }
    }
    return NULL;
}

/* PyTorch prints its placements with keywords, as in "Shard(dim=1)". */
static bool read_argument(const char **text, const char *keyword, const char *short_keyword, int *out)
{
    *text += strspn(*text, SPACES);
    size_t length = strspn(*text, LETTERS);
    if (length > 0) {
        const char *expected = length == strlen(keyword) ? keyword : short_keyword;
        if (length != strlen(expected) || strncmp(*text, expected, length) != 0)
            return false;
        *text += length;
        if (!accept(text, '='))
            return false;
    }
    return read_number(text, out);
}

static bool read_placement(const char **text, rw_placement *out)
{
    const spelling *name = read_name(text);
    if (!name)
        return false;
    int dim = 0, split_factor = 0;
    bool bracketed = accept(text, '(');
    if (bracketed && name->kind == RW_PLACEMENT_PARTIAL) /* PyTorch prints "Partial(sum)". */
        *text += strspn(*text, LETTERS);
    if (name->arguments >= 1 && !read_argument(text, "dim", "d", &dim))
        return false;
    if (name->arguments >= 2 &&
        !(accept(text, ',') && read_argument(text, "split_factor", "sf", &split_factor)))
        return false;
    *out = (rw_placement){name->kind, dim, split_factor};
    return !bracketed || accept(text, ')');
}

/* Counts the placements, and writes them unless `placements` is NULL. */
static rw_status read_placements(const char *text, rw_placement *placements, int *count)
{
    char close = (char)(accept(&text, '[') ? ']' : accept(&text, '(') ? ')' : '\0');
    for (*count = 0; !accept(&text, close) && *text; ++*count) {
        const char *start = text;
        rw_placement placement;
        if (!read_placement(&text, &placement))
            return rwi_fail(RW_ERR_INVALID,
                            "cannot read a placement at \"%.200s\"; use Replicate, Partial, Shard(DIM), "
                            "StridedShard(DIM,FACTOR), ZigZagShard(DIM) or FlatShard",
                            start);
        if (placements)
            placements[*count] = placement;
        accept(&text, ',');
    }
    if (!accept(&text, '\0'))
        return rwi_fail(RW_ERR_INVALID, "\"%.200s\" follows the placements; remove it", text);
    return RW_OK;
}

rw_status rw_placements_parse(const rw_mesh *mesh, const char *text, rw_placement *placements)
{
    RWI_REQUIRE(mesh);
    RWI_REQUIRE(text);
    RWI_REQUIRE(placements);
    int count;
    RWI_TRY(read_placements(text, NULL, &count));
    RWI_TRY(rwi_check_placement_count(mesh, count));
    return read_placements(text, placements, &count);
}
