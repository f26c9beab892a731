/* Megatron-LM's numbering of ranks, as a mesh. */
#include "base/memory.h"

#include <rankwise/mesh.h>

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    AXES = 5
};

/* Megatron lists the fastest axis first and a mesh lists it last, so `axes` fills from its end. */
static rw_status order_axes(const rw_mesh_axis known[AXES], const char *order, rw_mesh_axis axes[AXES])
{
    bool placed[AXES] = {false};
    int unfilled = AXES;
    for (const char *word = order;; word++) {
        size_t length = strcspn(word, "-");
        int axis = 0;
        while (axis < AXES && (length != 2 || strncasecmp(word, known[axis].name, length) != 0))
            axis++;
        if (axis == AXES || placed[axis])
            return rwi_fail(RW_ERR_INVALID,
                            "the order \"%s\" has %s axis \"%.*s\"; write it like \"tp-cp-ep-dp-pp\"", order,
                            axis == AXES ? "the unknown" : "a second", (int)length, word);
        placed[axis] = true;
        axes[--unfilled] = known[axis];
        word += length;
        if (!*word)
            break;
    }
    for (int axis = 0; axis < AXES; axis++) {
        if (placed[axis])
            continue;
        if (known[axis].size != 1)
            return rwi_fail(RW_ERR_INVALID, "%s is %d, but the order \"%s\" leaves it out; add it",
                            known[axis].name, known[axis].size, order);
        axes[--unfilled] = known[axis];
    }
    return RW_OK;
}

static rw_status create_from_offset(const rw_mesh_axis axes[AXES], int size, int offset, rw_mesh **out)
{
    if (offset < 0 || offset > INT_MAX - (size - 1))
        return rwi_fail(RW_ERR_INVALID, "the rank offset is %d; it must be from 0 to %d", offset,
                        INT_MAX - (size - 1));
    int *ranks = rwi_calloc((size_t)size, sizeof *ranks);
    if (!ranks)
        return RW_ERR_NOMEM;
    for (int index = 0; index < size; index++)
        ranks[index] = offset + index;
    rw_status status = rw_mesh_create_with_ranks(axes, AXES, ranks, size, out);
    free(ranks);
    return status;
}

rw_status rw_mesh_create_megatron(const rw_megatron_options *options, rw_mesh **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    rw_megatron_options opts = RW_MEGATRON_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&opts, sizeof opts, options));
    if (opts.cp > 1 && opts.ep > 1)
        return rwi_fail(RW_ERR_INVALID,
                        "cp is %d and ep is %d, but Megatron allows only one of them above 1; make one mesh "
                        "for the dense layers and one for the experts",
                        opts.cp, opts.ep);

    const rw_mesh_axis known[AXES] = {
        {"tp", opts.tp}, {"cp", opts.cp}, {"ep", opts.ep}, {"dp", opts.dp}, {"pp", opts.pp}};
    rw_mesh_axis axes[AXES];
    RWI_TRY(order_axes(known, opts.order ? opts.order : "tp-cp-ep-dp-pp", axes));
    RWI_TRY(rw_mesh_create(axes, AXES, out));
    if (opts.rank_offset == 0)
        return RW_OK;

    int size = rw_mesh_size(*out);
    rw_mesh_destroy(*out);
    *out = NULL;
    return create_from_offset(axes, size, opts.rank_offset, out);
}
