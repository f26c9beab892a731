#include "layouts.h"

#include "random/fill.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TRIALS 1500
#define MAX_NDIM 3
#define UNTOUCHED 0xA5

/* Of every value in the trials. Stream format 1 is frozen, so only a change to the trials may change it. */
#define DIGEST UINT64_C(0xafb1c792c1b8c12c)

static uint64_t seed, digest;
static bool comparing;

static int64_t below(int64_t limit)
{
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (int64_t)((seed >> 24) % (uint64_t)limit);
}

static rw_status choose_draw(rwi_draw *draw)
{
    static const double bounds[][2] = {{-2, 2}, {-INFINITY, INFINITY}, {0, 0.5}, {3, 9}, {-8.5, -7},
                                       {9, 10}, {-INFINITY, -20}};
    rw_dtype real = (rw_dtype)(RW_FLOAT32 + below(4)), whole = (rw_dtype)(RW_INT8 + below(8));
    const double *cut = bounds[below(7)];
    double p = (double)below(11) / 10, scale = below(2) ? 1 : 0.00003;
    switch (below(9)) {
    case 0:
        return rwi_draw_bits(whole, draw);
    case 1:
        return p < 0.5 ? rwi_draw_uniform(0, 1, real, draw)
                       : rwi_draw_uniform(-p * scale, 3 * scale, real, draw);
    case 2:
    case 3:
        return rwi_draw_normal(p * scale, scale, real, draw);
    case 4:
    case 5:
        return rwi_draw_truncated(p * scale, scale, cut[0], cut[1], real, draw);
    case 6:
        return below(2) ? rwi_draw_signed(3, 100, whole, draw)
                        : rwi_draw_bernoulli(p, (rw_dtype)(1 + below(RW_BOOL)), draw);
    default:
        return rwi_draw_dropout(p, real, draw);
    }
}

static rw_status choose_on_mesh(const int64_t *shape, int ndim, rw_shard **out)
{
    rw_mesh_axis axes[] = {{"a", 0}, {"b", 0}};
    rw_placement placements[2];
    for (int axis = 0; axis < 2; axis++) {
        axes[axis].size = 1 + (int)below(3);
        placements[axis].kind = (rw_placement_kind)below(RW_PLACEMENT_FLAT);
        placements[axis].dim = (int)below(ndim);
        placements[axis].split_factor = 1 + below(3);
    }
    rw_mesh *mesh;
    rw_status status = rw_mesh_create(axes, 2, &mesh);
    if (status == RW_OK)
        status = rw_shard_create(mesh, (int)below(rw_mesh_size(mesh)), shape, ndim, placements, 2, out);
    rw_mesh_destroy(mesh);
    return status;
}

/* Columns of a matrix with far more than 2^32 elements, in rows on both sides of a carry in the counter. */
static rw_status choose_columns(int64_t rows, rw_shard **out)
{
    int64_t columns = below(2) ? 1024 : 200 + below(900), width = below(2) ? 64 : 1 + below(130);
    int64_t column = below(2) ? 64 : below(70), row = (INT64_C(1) << 40) / columns - below(rows);
    rw_range ranges[] = {{row, row + rows}, {column, column + width}};
    rw_dim_ranges dims[] = {{&ranges[0], 1}, {&ranges[1], 1}};
    return rw_shard_create_ranges((int64_t[]){INT64_C(1) << 50, columns}, 2, dims, NULL, out);
}

static rw_status choose_shard(bool large, rw_shard **out)
{
    int ndim = 1 + (int)below(MAX_NDIM);
    int64_t shape[MAX_NDIM];
    for (int dim = 0; dim < ndim; dim++)
        shape[dim] = 1 + below(ndim == 1 ? 3000 : dim == ndim - 1 ? 150 : 7);
    int64_t first = (INT64_C(1) << 38) - below(2000);
    switch (below(4)) {
    case 0:
        return choose_columns(large ? 2500 : 1 + below(45), out);
    case 1:
        return rw_shard_create_flat((int64_t[]){INT64_MAX}, 1,
                                    (rw_range){first, first + (large ? 160000 : below(3000))}, NULL, out);
    default:
        return choose_on_mesh(shape, ndim, out);
    }
}

typedef struct buffer {
    unsigned char *memory, *first;
    size_t bytes;
    int64_t strides[MAX_NDIM];
    bool strided;
} buffer;

/* Row-major, or else padded, spread, reversed or transposed. Exactly as large as it must be. */
static buffer choose_buffer(const rw_shard *shard, size_t element_bytes)
{
    buffer made = {.strided = below(3) == 0};
    int ndim = rw_shard_local_ndim(shard);
    bool transposed = made.strided && below(3) == 0;
    int64_t step = made.strided ? 1 + below(3) / 2 : 1, span = 1, first = 0;
    for (int i = 0; i < ndim; i++) {
        int dim = transposed ? i : ndim - 1 - i;
        int64_t size = rw_shard_local_shape(shard)[dim], reach = size ? step * (size - 1) : 0;
        bool reversed = made.strided && below(4) == 0;
        made.strides[dim] = reversed ? -step : step;
        first += reversed ? reach : 0;
        span += reach;
        step += reach + (made.strided ? below(3) : 0);
    }
    made.bytes = (size_t)span * element_bytes;
    made.memory = malloc(made.bytes);
    if (!made.memory)
        abort();
    made.first = made.memory + (size_t)first * element_bytes;
    memset(made.memory, UNTOUCHED, made.bytes);
    return made;
}

static unsigned char *element_at(const buffer *tensor, const rw_shard *shard, int64_t offset, size_t bytes)
{
    int64_t position = 0;
    for (int dim = rw_shard_local_ndim(shard) - 1; dim >= 0; dim--) {
        position += offset % rw_shard_local_shape(shard)[dim] * tensor->strides[dim];
        offset /= rw_shard_local_shape(shard)[dim];
    }
    return tensor->first + position * (int64_t)bytes;
}

/* Any bits but a NaN's, whose payload may differ between machines: zeros, subnormals and huge values too. */
static uint64_t input_for(const rwi_draw *draw, int64_t offset)
{
    uint64_t bits = ((uint64_t)offset * 0x9E3779B97F4A7C15u) >> (64 - 8 * draw->element_bytes);
    return bits & ~(UINT64_C(1) << (8 * draw->element_bytes - 2 - offset % 5));
}

static uint64_t expected_element(const rwi_draw *draw, rw_key key, int64_t index, uint64_t input)
{
    size_t per_block = sizeof(rwi_block) / draw->stream_bytes, bytes = draw->element_bytes;
    size_t place = (size_t)index % per_block;
    rwi_block stream[4] = {rwi_philox(key, (uint64_t)index / per_block)};
    unsigned char elements[64] = {0};
    memcpy(elements + place * bytes, &input, bytes);
    rwi_random_portable.transform(draw, &(rwi_piece){(unsigned char *)stream, elements, elements, per_block},
                                  1);
    uint64_t bits = 0;
    memcpy(&bits, elements + place * bytes, bytes);
    return bits;
}

/* Checks every element, and puts UNTOUCHED back over it. */
static bool elements_match(const rwi_draw *draw, rw_key key, const rw_shard *shard, const buffer *out,
                           const uint64_t *row_ids)
{
    for (int64_t offset = 0, index; offset < rw_shard_local_count(shard); offset++) {
        if (rw_shard_indices(shard, offset, &index, 1) != RW_OK)
            return false;
        rw_key own = key;
        if (row_ids) {
            own = rwi_fold(key,
                           row_ids[offset / (rw_shard_local_count(shard) / rw_shard_local_shape(shard)[0])],
                           RWI_FOLD_NUMBER_TAG);
            index %= rw_shard_global_count(shard) / rw_shard_global_shape(shard)[0];
        }
        uint64_t actual = 0;
        unsigned char *element = element_at(out, shard, offset, draw->element_bytes);
        memcpy(&actual, element, draw->element_bytes);
        memset(element, UNTOUCHED, draw->element_bytes);
        uint64_t expected = comparing ? expected_element(draw, own, index, input_for(draw, offset)) : actual;
        if (actual != expected) {
            printf("element %" PRId64 " is %" PRIx64 ", not %" PRIx64 "\n", offset, actual, expected);
            return false;
        }
        digest = (digest ^ digest >> 32 ^ actual) * 0x9E3779B97F4A7C15u;
    }
    return true;
}

static bool trial_passes(const rwi_kernel *kernel, const rwi_draw *draw, const rw_shard *shard)
{
    rw_key key = rw_key_fold(rw_key_from_seed(0), seed);
    buffer out = choose_buffer(shard, draw->element_bytes);
    buffer in = below(2) ? out : choose_buffer(shard, draw->element_bytes);
    for (int64_t offset = 0; offset < rw_shard_local_count(shard); offset++)
        memcpy(element_at(&in, shard, offset, draw->element_bytes), &(uint64_t){input_for(draw, offset)},
               draw->element_bytes);

    static uint64_t row_ids[3000];
    rw_random_options options = RW_RANDOM_OPTIONS_INIT;
    options.threads = (int)below(5);
    options.strides = out.strided ? out.strides : NULL;
    options.input_strides = in.strided ? in.strides : NULL;
    if (below(6) == 0 && !rw_shard_is_flat(shard)) {
        options.row_ids = row_ids;
        options.row_count = (size_t)rw_shard_local_shape(shard)[0];
        for (size_t row = 0; row < options.row_count; row++)
            row_ids[row] = ~(uint64_t)below(50);
    }
    rwi_buffers buffers = {in.first, in.bytes, out.first, out.bytes};
    bool passed = rwi_fill(kernel, draw, key, shard, buffers, &options) == RW_OK &&
                  elements_match(draw, key, shard, &out, options.row_ids);
    for (size_t i = 0; passed && i < out.bytes; i++)
        passed = out.memory[i] == UNTOUCHED;
    if (in.memory != out.memory)
        free(in.memory);
    free(out.memory);
    return passed;
}

static bool trials_pass(const rwi_kernel *kernel, bool compare_elements)
{
    comparing = compare_elements;
    digest = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        seed = (uint64_t)trial * 0x9E3779B97F4A7C15u;
        rwi_draw draw = {0};
        rw_shard *shard = NULL;
        bool passed = choose_draw(&draw) == RW_OK && choose_shard(trial % 150 == 0, &shard) == RW_OK &&
                      trial_passes(kernel, &draw, shard);
        rw_shard_destroy(shard);
        if (!passed) {
            printf("trial %d failed: distribution %d, %s. %s\n", trial, draw.distribution,
                   rw_dtype_name(draw.dtype), rw_last_error());
            return false;
        }
    }
    if (digest != DIGEST)
        printf("the values' digest is %#" PRIx64 ", not %#" PRIx64 "\n", digest, DIGEST);
    return digest == DIGEST;
}

bool kernel_agrees_on_random_layouts(const rwi_kernel *kernel)
{
    bool portable = kernel == &rwi_random_portable, passed = trials_pass(kernel, portable);
    /* Comparing is slow under an emulator, so the other kernels do it only to name the element that differs.
     */
    if (!passed && !portable)
        trials_pass(kernel, true);
    return passed;
}
