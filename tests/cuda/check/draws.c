/* Every kernel of the random module against the CPU's. Whole buffers are compared, so a stray write shows. */
#include "check.h"

#include <math.h>

#define MARGIN_ELEMENTS 40

typedef enum kind {
    BITS,
    UNIT,
    UNIFORM,
    NORMAL,
    TRUNCATED,
    WIDE_TRUNCATED,
    FAR_TAIL,
    NEGATIVE_TAIL,
    SUBNORMAL,
    BERNOULLI,
    INTEGERS,
    DROPOUT,
    KIND_COUNT
} kind;

typedef struct draw {
    kind kind;
    rw_dtype dtype;
    rw_key key;
    double p;
    const rw_shard *shard;
    rw_random_options options;
} draw;

/* Where a tensor lies in a buffer, in elements. */
typedef struct layout {
    int64_t strides[RW_MAX_DIMS];
    size_t first, span, total;
} layout;

static bool makes(kind which, rw_dtype dtype)
{
    if (which == BITS || which == INTEGERS)
        return dtype >= RW_INT8 && dtype <= RW_UINT64;
    return which == BERNOULLI || dtype <= RW_BFLOAT16;
}

static rw_status run(const draw *d, const void *in, size_t in_bytes, void *out, size_t bytes)
{
#define REST d->dtype, out, bytes, &d->options
    double tiny = d->dtype == RW_FLOAT64 ? 1e-310 : d->dtype == RW_FLOAT16 ? 1e-5 : 1e-39;
    switch (d->kind) {
    case BITS:
        return rw_random_bits(d->key, d->shard, REST);
    case UNIT:
        return rw_random_uniform(d->key, d->shard, 0, 1, REST);
    case UNIFORM:
        return rw_random_uniform(d->key, d->shard, -0.3, d->p, REST);
    case NORMAL:
        return rw_random_normal(d->key, d->shard, d->p, 0.7, REST);
    case TRUNCATED:
        return rw_random_truncated_normal(d->key, d->shard, 0, 0.02, -2, 2, REST);
    case WIDE_TRUNCATED:
        return rw_random_truncated_normal(d->key, d->shard, 1, 3, 7 * d->p - 1, INFINITY, REST);
    case FAR_TAIL:
        return rw_random_truncated_normal(d->key, d->shard, 0, 1, 9, 11, REST);
    case NEGATIVE_TAIL:
        return rw_random_truncated_normal(d->key, d->shard, 2, 0.5, -INFINITY, -40, REST);
    case SUBNORMAL:
        return rw_random_normal(d->key, d->shard, 0, tiny, REST);
    case BERNOULLI:
        return rw_random_bernoulli(d->key, d->shard, d->p, REST);
    case INTEGERS:
        return rw_random_integers_inclusive(
            d->key, d->shard, d->dtype <= RW_INT64 ? (uint64_t)-100 : 0,
            UINT64_MAX >> (64 - 8 * rw_dtype_size(d->dtype) + (d->dtype <= RW_INT64)), REST);
    default:
        return rw_random_dropout(d->key, d->shard, d->p, d->dtype, in, in_bytes, out, bytes, &d->options);
    }
}

/* Half are row-major, at any offset. The others are padded, reversed or transposed. */
static layout random_layout(uint64_t *seed, const rw_shard *shard, bool plain)
{
    int ndim = rw_shard_local_ndim(shard);
    bool transposed = !plain && next_random(seed) % 3 == 0;
    layout made = {.first = next_random(seed) % 2 ? 16 : next_random(seed) % 19, .span = 1};
    for (int at = 0; at < ndim && rw_shard_local_count(shard) > 0; at++) {
        int dim = transposed ? at : ndim - 1 - at;
        size_t step = made.span + (plain ? 0 : next_random(seed) % 3);
        size_t reach = step * (size_t)(rw_shard_local_shape(shard)[dim] - 1);
        bool reversed = !plain && next_random(seed) % 5 == 0;
        made.strides[dim] = reversed ? -(int64_t)step : (int64_t)step;
        made.first += reversed ? reach : 0;
        made.span += reach;
    }
    made.total = made.span + MARGIN_ELEMENTS;
    return made;
}

/* A GPU does not keep a NaN's payload. */
static bool is_nan(rw_dtype dtype, uint64_t bits)
{
    static const uint64_t infinity[] = {[RW_FLOAT32] = 0x7F800000,
                                        [RW_FLOAT64] = 0x7FF0000000000000,
                                        [RW_FLOAT16] = 0x7C00,
                                        [RW_BFLOAT16] = 0x7F80};
    return dtype <= RW_BFLOAT16 && (bits & UINT64_MAX >> (65 - 8 * rw_dtype_size(dtype))) > infinity[dtype];
}

static void expect_equal(const gpu *on, rw_dtype dtype, const unsigned char *expected, const void *device,
                         size_t count)
{
    size_t size = rw_dtype_size(dtype);
    unsigned char *found = malloc(count * size);
    CHECK(found);
    OK(rw_cuda_to_host(on->stream, device, found, count * size));
    for (size_t i = 0; i < count; i++) {
        uint64_t cpu = 0, gpu_bits = 0;
        memcpy(&cpu, expected + i * size, size);
        memcpy(&gpu_bits, found + i * size, size);
        bool same = cpu == gpu_bits || (is_nan(dtype, cpu) && is_nan(dtype, gpu_bits));
        if (!same)
            printf("word %zu is %llx, but the CPU's is %llx; ", i, (unsigned long long)gpu_bits,
                   (unsigned long long)cpu);
        CHECK(same);
    }
    free(found);
}

static void add_row_ids(uint64_t *seed, draw *d)
{
    d->options.row_dims = (int)(next_random(seed) % (uint64_t)(rw_shard_local_ndim(d->shard) + 1));
    d->options.row_count = 1;
    for (int dim = 0; dim < d->options.row_dims; dim++)
        d->options.row_count *= (size_t)rw_shard_local_shape(d->shard)[dim];
    d->options.row_ids = (const void *)random_bytes(seed, 8 * d->options.row_count);
}

static void compare(const gpu *on, uint64_t *seed, draw d, bool plain)
{
    static const double probabilities[] = {0.1, 0.5, 0.9, 0.37, 0.999, 0, 1};
    d.p = probabilities[next_random(seed) % (plain ? 4 : COUNT(probabilities))];
    d.key = rw_key_fold(rw_key_from_seed(next_random(seed)), 1);
    d.options = (rw_random_options)RW_RANDOM_OPTIONS_INIT;
    size_t size = rw_dtype_size(d.dtype);
    bool in_place = d.kind != DROPOUT || next_random(seed) % 3 == 0;
    layout to = random_layout(seed, d.shard, plain),
           from = in_place ? to : random_layout(seed, d.shard, plain);
    if (!plain) {
        d.options.strides = to.strides;
        d.options.input_strides = from.strides;
    }
    if (!rw_shard_is_flat(d.shard) && next_random(seed) % 4 == 0)
        add_row_ids(seed, &d);

    unsigned char *out = random_bytes(seed, to.total * size),
                  *in = in_place ? out : random_bytes(seed, from.total * size);
    unsigned char *device_out = upload(on, out, to.total * size);
    unsigned char *device_in = in_place ? device_out : upload(on, in, from.total * size);
    void *ids = (void *)d.options.row_ids, *device_ids = upload(on, ids, 8 * d.options.row_count);
    void *device_key = upload(on, &d.key, sizeof d.key);
    OK(run(&d, in + from.first * size, from.span * size, out + to.first * size, to.span * size));

    d.options.cuda = &on->stream;
    d.options.row_ids = ids ? device_ids : NULL;
    if (next_random(seed) % 3 == 0) {
        d.options.device_key = device_key;
        d.key = rw_key_from_seed(0);
    }
    OK(run(&d, device_in + from.first * size, from.span * size, device_out + to.first * size,
           to.span * size));
    expect_equal(on, d.dtype, out, device_out, to.total);

    if (!in_place) {
        release(on, device_in);
        free(in);
    }
    release(on, device_out);
    release(on, device_ids);
    release(on, device_key);
    free(ids);
    free(out);
}

/* A NULL shard takes a new random one each time. */
static void compare_every_draw(const gpu *on, uint64_t seed, const rw_shard *shard, bool plain)
{
    for (kind which = 0; which < KIND_COUNT; which++) {
        for (rw_dtype dtype = RW_FLOAT32; dtype <= RW_BOOL; dtype++) {
            if (!makes(which, dtype))
                continue;
            snprintf(check_case, sizeof check_case, "kind %d of %s, from seed %llu", which,
                     rw_dtype_name(dtype), (unsigned long long)seed);
            rw_shard *own = shard ? NULL : random_shard(&seed);
            compare(on, &seed, (draw){which, dtype, .shard = shard ? shard : own}, plain);
            rw_shard_destroy(own);
        }
    }
}

void check_draws_on_random_layouts(const gpu *on)
{
    for (uint64_t round = 0; round < (on->quick ? 30 : 200); round++)
        compare_every_draw(on, round, NULL, round % 2);
}

void check_large_draws(const gpu *on)
{
    rw_shard *shard;
    OK(rw_shard_create_whole((int64_t[]){on->quick ? 3 : 1021, 8200}, 2, NULL, &shard));
    compare_every_draw(on, 1000, shard, true);
    rw_shard_destroy(shard);

    /* Enough that each thread takes several chunks. */
    uint64_t seed = 5;
    OK(rw_shard_create_whole((int64_t[]){(1 << 20) + 77}, 1, NULL, &shard));
    compare(on, &seed, (draw){BITS, RW_UINT64, .shard = shard}, true);
    rw_shard_destroy(shard);
}

void check_graph_replays(const gpu *on)
{
    enum {
        LENGTH = 1000
    };
    float expected[2][LENGTH] = {0};
    rw_key key = rw_key_from_seed(3), *device_key = upload(on, &key, sizeof key);
    void *out = upload(on, expected[0], sizeof expected[0]);
    rw_random_options options = {sizeof options, .cuda = &on->stream, .device_key = device_key};

    extra_graph graph;
    extra_graph_exec executable;
    OK(driver.cuStreamBeginCapture_v2(on->stream.handle, EXTRA_CAPTURE_GLOBAL));
    OK(rw_cuda_key_fold(on->stream, device_key, 9, device_key));
    OK(rw_random_normal(key, NULL, 0, 1, RW_FLOAT32, out, sizeof expected[0], &options));
    CHECK(rw_cuda_synchronize(on->stream) == RW_ERR_STATE);
    OK(driver.cuStreamEndCapture(on->stream.handle, &graph));
    OK(driver.cuGraphInstantiateWithFlags(&executable, graph, 0));
    for (int replay = 0; replay < 2; replay++) {
        OK(driver.cuGraphLaunch(executable, on->stream.handle));
        key = rw_key_fold(key, 9);
        OK(rw_random_normal(key, NULL, 0, 1, RW_FLOAT32, expected[replay], sizeof expected[0], NULL));
        expect_equal(on, RW_FLOAT32, (const void *)expected[replay], out, LENGTH);
    }
    CHECK(expected[0][0] != expected[1][0]);
    OK(driver.cuGraphExecDestroy(executable));
    OK(driver.cuGraphDestroy(graph));
    release(on, out);
    release(on, device_key);
}
