#include "layout_page.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MAX_LISTED 6 /* Items of one list in the table. The JSON has them all. */
#define MAX_CUTS 32  /* Rows or columns of the picture. */
#define MAX_PICTURE_WIDTH 110

typedef struct label {
    char text[512];
    int length;
} label;

__attribute__((format(printf, 2, 3))) static void append(label *to, const char *format, ...)
{
    int room = (int)sizeof to->text - to->length;
    va_list args;
    va_start(args, format);
    int added = vsnprintf(to->text + to->length, (size_t)room, format, args);
    va_end(args);
    to->length += added < room ? added : room - 1;
}

static label shape_label(const int64_t *shape, int ndim)
{
    label out = {0};
    for (int dim = 0; dim < ndim; dim++)
        append(&out, "%s%" PRId64, dim ? " x " : "", shape[dim]);
    if (ndim == 0)
        append(&out, "scalar");
    return out;
}

static label holders_label(const layout *plan, int piece, int max_items)
{
    const int *ranks = holders_of(plan, piece);
    label out = {0};
    int first = 0;
    for (int items = 0; first < plan->holder_count && items < max_items; items++, first++) {
        int last = first;
        while (last + 1 < plan->holder_count && ranks[last + 1] - 1 == ranks[last])
            last++;
        append(&out, "%s%d", items ? "," : "", ranks[first]);
        if (last - first >= 2) {
            append(&out, "-%d", ranks[last]);
            first = last;
        }
    }
    if (first < plan->holder_count)
        append(&out, ",...");
    return out;
}

static label ranges_label(const rw_shard *shard)
{
    label out = {0};
    append(&out, "%s[", rw_shard_is_flat(shard) ? "flat" : "");
    for (int dim = 0; dim < rw_shard_local_ndim(shard); dim++) {
        size_t count;
        const rw_range *ranges = rw_shard_ranges(shard, dim, &count);
        append(&out, "%s%s", dim ? ", " : "", count ? "" : "nothing");
        for (size_t i = 0; i < count && i < MAX_LISTED; i++)
            append(&out, "%s%" PRId64 ":%" PRId64, i ? " + " : "", ranges[i].start, ranges[i].stop);
        if (count > MAX_LISTED)
            append(&out, " + %zu more", count - MAX_LISTED);
    }
    append(&out, "]");
    return out;
}

static int wider(int width, int length)
{
    return length > width ? length : width;
}

static void print_table(const layout *plan)
{
    int ranks_width = (int)strlen("ranks"), shape_width = (int)strlen("local shape");
    for (int pass = 0; pass < 2; pass++) {
        if (pass == 1)
            printf("%-*s  %-*s  holds\n", ranks_width, "ranks", shape_width, "local shape");
        for (int piece = 0; piece < plan->piece_count; piece++) {
            const rw_shard *shard = plan->pieces[piece];
            label ranks = holders_label(plan, piece, MAX_LISTED);
            label shape = shape_label(rw_shard_local_shape(shard), rw_shard_local_ndim(shard));
            ranks_width = wider(ranks_width, ranks.length);
            shape_width = wider(shape_width, shape.length);
            if (pass == 1)
                printf("%-*s  %-*s  %s\n", ranks_width, ranks.text, shape_width, shape.text,
                       ranges_label(shard).text);
        }
    }
}

/* The rows or the columns of the picture: every index of a dimension at which some piece begins. */
typedef struct ruler {
    int dim; /* -1 for the only row of a picture of one dimension. */
    int count;
    int64_t starts[MAX_CUTS], end;
} ruler;

static bool add_cut(ruler *side, int64_t start)
{
    int at = 0;
    while (at < side->count && side->starts[at] < start)
        at++;
    if (at < side->count && side->starts[at] == start)
        return true;
    if (side->count == MAX_CUTS)
        return false;
    memmove(side->starts + at + 1, side->starts + at, (size_t)(side->count++ - at) * sizeof start);
    side->starts[at] = start;
    return true;
}

static bool measure(const layout *plan, int dim, ruler *side)
{
    *side = (ruler){.dim = dim, .count = 1};
    for (int piece = 0; piece < plan->piece_count; piece++) {
        size_t count;
        const rw_range *ranges = rw_shard_ranges(plan->pieces[piece], dim, &count);
        for (size_t i = 0; i < count; i++) {
            side->end = ranges[i].stop > side->end ? ranges[i].stop : side->end;
            if (!add_cut(side, ranges[i].start))
                return false;
        }
    }
    return true;
}

/* Takes the dimensions that are cut, and the first others to make two. False if they make no picture. */
static bool choose_sides(const layout *plan, ruler *rows, ruler *columns)
{
    int ndim = rw_shard_local_ndim(plan->pieces[0]), spare = 2;
    ruler sides[RW_MAX_DIMS];
    for (int dim = 0; dim < ndim; dim++) {
        if (!measure(plan, dim, &sides[dim]))
            return false;
        spare -= sides[dim].count > 1;
    }
    if (spare < 0)
        return false;
    *rows = *columns = (ruler){.dim = -1, .count = 1};
    for (int dim = 0; dim < ndim; dim++) {
        if (sides[dim].count > 1 || spare-- > 0) {
            *rows = *columns;
            *columns = sides[dim];
        }
    }
    return true;
}

static bool holds(const rw_shard *shard, const ruler *side, int cut)
{
    size_t count;
    const rw_range *ranges = rw_shard_ranges(shard, side->dim, &count);
    for (size_t i = 0; i < count; i++)
        if (ranges[i].start <= side->starts[cut] && side->starts[cut] < ranges[i].stop)
            return true;
    return side->dim < 0;
}

static label cell_label(const layout *plan, const ruler *rows, int row, const ruler *columns, int column)
{
    for (int piece = 0; piece < plan->piece_count; piece++) {
        const rw_shard *shard = plan->pieces[piece];
        if (rw_shard_local_count(shard) > 0 && holds(shard, rows, row) && holds(shard, columns, column))
            return holders_label(plan, piece, 4);
    }
    return (label){0};
}

static label cut_label(const ruler *side, int cut)
{
    label out = {0};
    if (side->dim >= 0)
        append(&out, "%" PRId64 ":%" PRId64, side->starts[cut],
               cut + 1 < side->count ? side->starts[cut + 1] : side->end);
    return out;
}

static void print_border(int margin, int width, int columns)
{
    printf("%*s +", margin, "");
    for (int i = 1; i <= columns * (width + 3); i++)
        putchar(i % (width + 3) ? '-' : '+');
    putchar('\n');
}

static bool print_picture(const layout *plan, const ruler *rows, const ruler *columns)
{
    int margin = cut_label(rows, rows->count - 1).length;
    int width = cut_label(columns, columns->count - 1).length;
    for (int row = 0; row < rows->count; row++)
        for (int column = 0; column < columns->count; column++)
            width = wider(width, cell_label(plan, rows, row, columns, column).length);
    if (margin + 2 + columns->count * (width + 3) > MAX_PICTURE_WIDTH)
        return false;

    if (rows->dim >= 0)
        printf("Dimension %d runs down and dimension %d across. ", rows->dim, columns->dim);
    printf("A box names the ranks that hold it.\n\n%*s", margin, "");
    for (int column = 0; column < columns->count; column++)
        printf("   %-*s", column + 1 < columns->count ? width : 0, cut_label(columns, column).text);
    putchar('\n');
    for (int row = 0; row < rows->count; row++) {
        print_border(margin, width, columns->count);
        printf("%*s |", margin, cut_label(rows, row).text);
        for (int column = 0; column < columns->count; column++)
            printf(" %-*s |", width, cell_label(plan, rows, row, columns, column).text);
        putchar('\n');
    }
    print_border(margin, width, columns->count);
    return true;
}

static void print_axis(rw_mesh_axis axis, rw_placement placement)
{
    char name[256];
    rw_printable(axis.name, name, sizeof name);
    printf("  %s=%d ", name, axis.size);
    if (placement.kind == RW_PLACEMENT_REPLICATE)
        puts("replicates it");
    else if (placement.kind == RW_PLACEMENT_PARTIAL)
        puts("holds terms of it, not yet reduced");
    else if (placement.kind == RW_PLACEMENT_FLAT)
        puts("cuts it flattened");
    else if (placement.kind == RW_PLACEMENT_STRIDED)
        printf("cuts dimension %d, in each of %" PRId64 " stripes\n", placement.dim, placement.split_factor);
    else
        printf("cuts dimension %d%s\n", placement.dim,
               placement.kind == RW_PLACEMENT_ZIGZAG ? " in a zig-zag" : "");
}

void layout_print_page(const layout *plan)
{
    int size = rw_mesh_size(plan->mesh);
    printf("A tensor (%s) on %d rank%s:\n", shape_label(plan->shape, plan->ndim).text, size,
           size == 1 ? "" : "s");
    for (int axis = 0; axis < rw_mesh_axis_count(plan->mesh); axis++)
        print_axis(rw_mesh_axes(plan->mesh)[axis], plan->placements[axis]);
    putchar('\n');

    ruler rows, columns;
    if (plan->ndim > 0 && rw_shard_global_count(plan->pieces[0]) > 0) {
        if (!choose_sides(plan, &rows, &columns) || !print_picture(plan, &rows, &columns))
            puts("It is cut too finely, or along too many dimensions, to draw.");
        putchar('\n');
    }
    print_table(plan);
    if (plan->holder_count > 1)
        printf("\nThe %d ranks on each line share randomness: from one key they draw the same values.\n",
               plan->holder_count);
    else
        puts("\nNo two ranks share randomness: from one key each draws its own part of the tensor.");
}
