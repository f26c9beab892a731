#include <rankwise/scratch.h>

#include "base/memory.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define DEFAULT_ALIGNMENT 64

struct rw_scratch_block {
    atomic_size_t holders;
    rw_allocator allocator;
    void *data;
    size_t bytes;
};

typedef struct buffer {
    uint64_t hash;
    rw_scratch_buffer info;
    rw_scratch_block *block;
} buffer;

struct rw_scratch {
    rw_allocator allocator;
    size_t alignment;
    buffer *buffers;
    size_t capacity;
    rw_scratch_stats stats;
};

rw_status rw_scratch_create(const rw_scratch_options *options, rw_scratch **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    rw_scratch_options opts = RW_SCRATCH_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&opts, sizeof opts, options));
    if (opts.alignment & (opts.alignment - 1))
        return rwi_fail(RW_ERR_INVALID, "the alignment is %zu; give a power of two", opts.alignment);
    if (opts.allocator && (!opts.allocator->allocate || !opts.allocator->release))
        return rwi_fail(RW_ERR_INVALID, "an allocator needs both allocate and release");

    *out = rwi_calloc(1, sizeof **out);
    if (!*out)
        return RW_ERR_NOMEM;
    (*out)->allocator = rwi_allocator_or_heap(opts.allocator);
    (*out)->alignment = opts.alignment ? opts.alignment : DEFAULT_ALIGNMENT;
    return RW_OK;
}

void rw_scratch_block_retain(rw_scratch_block *block)
{
    if (block)
        atomic_fetch_add(&block->holders, 1);
}

void rw_scratch_block_release(rw_scratch_block *block)
{
    if (!block || atomic_fetch_sub(&block->holders, 1) > 1)
        return;
    block->allocator.release(block->allocator.context, block->data, block->bytes);
    free(block);
}

static void release(rw_scratch *scratch, rw_scratch_block *block)
{
    scratch->stats.bytes -= block->bytes;
    rw_scratch_block_release(block);
}

void rw_scratch_clear(rw_scratch *scratch)
{
    while (scratch && scratch->stats.buffers > 0) {
        buffer last = scratch->buffers[--scratch->stats.buffers];
        free((char *)last.info.name);
        release(scratch, last.block);
    }
}

void rw_scratch_destroy(rw_scratch *scratch)
{
    if (!scratch)
        return;
    rw_scratch_clear(scratch);
    free(scratch->buffers);
    free(scratch);
}

/* Allocates before it releases, so that a failure loses nothing. */
static rw_status grow(rw_scratch *scratch, buffer *held, size_t bytes)
{
    size_t alignment = RWI_MAX(scratch->alignment, rw_dtype_size(held->info.dtype));
    rw_scratch_block *block = malloc(sizeof *block);
    void *data = block ? scratch->allocator.allocate(scratch->allocator.context, bytes, alignment) : NULL;
    if (!data) {
        free(block);
        return rwi_fail(RW_ERR_NOMEM,
                        "out of memory for %zu bytes of the scratch buffer \"%s\"; the set holds %zu", bytes,
                        held->info.name, scratch->stats.bytes);
    }
    *block = (rw_scratch_block){1, scratch->allocator, data, bytes};
    scratch->stats.bytes += bytes;
    if ((uintptr_t)data & (alignment - 1)) {
        release(scratch, block);
        return rwi_fail(RW_ERR_INVALID,
                        "the allocator gave the scratch buffer \"%s\" memory not aligned to %zu",
                        held->info.name, alignment);
    }
    scratch->stats.peak_bytes = RWI_MAX(scratch->stats.peak_bytes, scratch->stats.bytes);
    scratch->stats.allocations++;
    if (held->block)
        release(scratch, held->block);
    held->block = block;
    held->info.bytes = bytes;
    held->info.allocations++;
    return RW_OK;
}

static rw_status add(rw_scratch *scratch, const char *name, uint64_t hash, rw_dtype dtype, size_t bytes)
{
    RWI_TRY(rwi_reserve(&scratch->buffers, &scratch->capacity, scratch->stats.buffers + 1, sizeof(buffer)));
    char *copy = rwi_strdup(name);
    buffer added = {.hash = hash, .info = {.name = copy, .dtype = dtype}};
    rw_status status = copy ? grow(scratch, &added, bytes) : RW_ERR_NOMEM;
    if (status == RW_OK)
        scratch->buffers[scratch->stats.buffers++] = added;
    else
        free(copy);
    return status;
}

static rw_status obtain(rw_scratch *scratch, const char *name, rw_dtype dtype, int64_t count,
                        rw_scratch_block **block)
{
    size_t bytes, element = rw_dtype_size(dtype);
    if (element == 0)
        return rwi_fail(RW_ERR_INVALID, "the scratch buffer \"%s\" has type %d; give an rw_dtype", name,
                        (int)dtype);
    if (!rwi_mul_fits(RWI_MAX(count, 1), element, &bytes) || bytes > PTRDIFF_MAX)
        return rwi_fail(RW_ERR_OVERFLOW, "%" PRId64 " elements of the scratch buffer \"%s\" overflow a size",
                        count, name);

    uint64_t hash = XXH3_64bits_withSeed(name, strlen(name), dtype);
    size_t index = 0;
    for (; index < scratch->stats.buffers; index++) {
        const buffer *each = &scratch->buffers[index];
        if (each->hash == hash && each->info.dtype == dtype && strcmp(each->info.name, name) == 0)
            break;
    }
    if (index == scratch->stats.buffers)
        RWI_TRY(add(scratch, name, hash, dtype, bytes));
    buffer *held = &scratch->buffers[index];
    if (held->info.bytes < bytes)
        RWI_TRY(grow(scratch, held, bytes));
    held->info.requests++;
    scratch->stats.requests++;
    *block = held->block;
    return RW_OK;
}

static rw_status lay_out(const char *name, const int64_t *shape, int ndim, rw_scratch_view *view)
{
    if (ndim < 0 || ndim > RW_SCRATCH_MAX_DIMS)
        return rwi_fail(RW_ERR_INVALID, "a view of the scratch buffer \"%s\" has %d dimensions; give 0 to %d",
                        name, ndim, RW_SCRATCH_MAX_DIMS);
    int64_t stride = 1;
    bool empty = false;
    for (int dim = ndim - 1; dim >= 0; dim--) {
        if (shape[dim] < 0)
            return rwi_fail(RW_ERR_INVALID,
                            "a view of the scratch buffer \"%s\" has size %" PRId64
                            " in dimension %d; give 0 or more",
                            name, shape[dim], dim);
        view->shape[dim] = shape[dim];
        view->strides[dim] = stride;
        empty |= shape[dim] == 0;
        if (!rwi_mul_fits(stride, RWI_MAX(shape[dim], 1), &stride))
            return rwi_fail(RW_ERR_OVERFLOW, "the shape of the scratch buffer \"%s\" overflows a size", name);
    }
    view->ndim = ndim;
    view->count = empty ? 0 : stride;
    return RW_OK;
}

rw_status rw_scratch_get(rw_scratch *scratch, const char *name, rw_dtype dtype, const int64_t *shape,
                         int ndim, rw_scratch_view *out)
{
    RWI_REQUIRE(out);
    out->data = NULL;
    out->block = NULL;
    RWI_REQUIRE(scratch);
    RWI_REQUIRE(name);
    if (ndim > 0)
        RWI_REQUIRE(shape);
    RWI_TRY(lay_out(name, shape, ndim, out));
    RWI_TRY(obtain(scratch, name, dtype, out->count, &out->block));
    out->data = out->block->data;
    out->dtype = dtype;
    out->bytes = (size_t)out->count * rw_dtype_size(dtype);
    return RW_OK;
}

rw_status rw_scratch_get_flat(rw_scratch *scratch, const char *name, rw_dtype dtype, int64_t count,
                              void **data)
{
    RWI_REQUIRE(data);
    rw_scratch_view view;
    rw_status status = rw_scratch_get(scratch, name, dtype, &count, 1, &view);
    *data = view.data;
    return status;
}

rw_scratch_stats rw_scratch_statistics(const rw_scratch *scratch)
{
    return scratch ? scratch->stats : (rw_scratch_stats){0};
}

const rw_scratch_buffer *rw_scratch_at(const rw_scratch *scratch, size_t index)
{
    return scratch && index < scratch->stats.buffers ? &scratch->buffers[index].info : NULL;
}
