/* Whole transforms against long double. <rankwise/random.h> states these limits. */
#include "testing.h"

#include "random/kernel.h"

#include <math.h>
#include <stdio.h>

#define BATCH 256

typedef struct samples {
    int width;
    uint64_t words[BATCH];
    long double values[BATCH];
} samples;

/* Half are uniform. The rest lie at every scale of distance from an eighth of the range. */
static uint64_t awkward_word(int width, uint64_t *seed)
{
    uint64_t choice = testing_random(seed), word = testing_random(seed) >> (64 - width);
    if (choice & 1) {
        word >>= (choice >> 8) % (unsigned)width;
        word = (choice & 2 ? ~word : word) + (choice & 4 ? 0 : choice >> 61 << (width - 3));
    }
    return word & UINT64_MAX >> (64 - width);
}

static samples transform(const rwi_draw *draw, uint64_t *seed)
{
    samples made = {.width = 8 * (int)draw->stream_bytes};
    unsigned char stream[BATCH * sizeof(uint64_t)];
    for (size_t i = 0; i < BATCH; i++) {
        made.words[i] = awkward_word(made.width, seed);
        memcpy(stream + i * draw->stream_bytes, &made.words[i], draw->stream_bytes);
    }
    union {
        float narrow[BATCH];
        double wide[BATCH];
        unsigned char bytes[BATCH * sizeof(double)];
    } out;
    const rwi_kernel *kernel;
    assert_ok(rwi_kernel_current(&kernel));
    kernel->transform(draw, &(rwi_piece){stream, out.bytes, out.bytes, BATCH}, 1);
    for (size_t i = 0; i < BATCH; i++) {
        made.values[i] = made.width == 32 ? out.narrow[i] : out.wide[i];
        assert_true(isfinite(made.values[i]));
    }
    return made;
}

/* The share of all words below the middle of this one's cell, and that above. */
static void shares(uint64_t word, int width, long double *below, long double *above)
{
    *below = ldexpl(word + 0.5L, -width);
    *above = ldexpl((~word & UINT64_MAX >> (64 - width)) + 0.5L, -width);
}

static long double box_muller(const samples *batch, size_t i)
{
    long double below, above;
    shares(batch->words[i & ~(size_t)1], batch->width, &below, &above);
    long double radius = sqrtl(-2 * (below < 0.5 ? logl(below) : log1pl(-above)));
    /* Whole quarter turns come off in integers, or the reference would be the less accurate next to them. */
    int shift = batch->width - 2;
    uint64_t turned = batch->words[i | 1] + (UINT64_C(1) << (shift - 1));
    int64_t rest = (int64_t)(turned % (UINT64_C(1) << shift)) - (INT64_C(1) << (shift - 1));
    long double angle = ldexpl(rest + 0.5L, -shift) * M_PI_2l;
    uint64_t quarter = ((turned >> shift) + 3 * (i & 1)) % 4;
    return radius * (quarter % 2 ? sinl(angle) : cosl(angle)) * (quarter == 1 || quarter == 2 ? -1 : 1);
}

static void report(const char *what, rw_dtype dtype, long double worst, double limit)
{
    double epsilons = (double)ldexpl(worst, dtype == RW_FLOAT64 ? 53 : 24);
    printf("%s in %s: at worst %.2f epsilon\n", what, rw_dtype_name(dtype), epsilons);
    assert_true(epsilons <= limit);
}

static void check_normal(rw_dtype dtype, double limit)
{
    rwi_draw draw;
    assert_ok(rwi_draw_normal(0, 1, dtype, &draw));
    uint64_t seed = 1;
    long double worst = 0;
    for (int round = 0; round < 4096; round++) {
        samples batch = transform(&draw, &seed);
        for (size_t i = 0; i < BATCH; i++)
            worst = fmaxl(worst, fabsl(batch.values[i] / box_muller(&batch, i) - 1));
    }
    report("normal", dtype, worst, limit);
}

TEST(the_normal_is_accurate_relative_to_each_value)
{
    check_normal(RW_FLOAT32, 4.6);
    check_normal(RW_FLOAT64, 4.2);
}

static long double mass_above(long double x)
{
    return erfcl(x * M_SQRT1_2l) / 2;
}

/* The distance from x to the quantile: the error in the mass on x's own side of 0, over the density. */
static long double quantile_error(long double x, double lower, double upper, long double below,
                                  long double above)
{
    int side = x < 0 ? -1 : 1;
    long double wanted = above * mass_above(side * lower) + below * mass_above(side * upper);
    return fabsl(mass_above(side * x) - wanted) * sqrtl(2 * M_PIl) * expl(x * x / 2);
}

static long double worst_truncated(rw_dtype dtype, double lower, double upper)
{
    rwi_draw draw;
    assert_ok(rwi_draw_truncated(0, 1, lower, upper, dtype, &draw));
    int unused_bits = dtype != RW_FLOAT64 && draw.distribution == RWI_TRUNCATED;
    uint64_t seed = 2;
    long double worst = 0;
    for (int round = 0; round < 256; round++) {
        samples batch = transform(&draw, &seed);
        for (size_t i = 0; i < BATCH; i++) {
            long double below, above, x = batch.values[i];
            shares(batch.words[i] >> unused_bits, batch.width - unused_bits, &below, &above);
            assert_true(x >= lower && x <= upper);
            worst = fmaxl(worst, quantile_error(x, lower, upper, below, above) / fmaxl(fabsl(x), 1));
        }
    }
    return worst;
}

static void check_truncated(rw_dtype dtype, double limit)
{
    static const double bounds[][2] = {
        {-2, 2},  {-INFINITY, INFINITY}, {0, INFINITY}, {-0.01, 0.5},  {0.9, 1.1},
        {-9, -3}, {7.99, INFINITY},      {8, 8.5},      {8, INFINITY}, {-INFINITY, -100}};
    long double worst = 0;
    for (size_t i = 0; i < sizeof bounds / sizeof bounds[0]; i++)
        worst = fmaxl(worst, worst_truncated(dtype, bounds[i][0], bounds[i][1]));
    report("truncated normal", dtype, worst, limit);
}

TEST(the_truncated_normal_is_accurate_into_the_far_tails)
{
    check_truncated(RW_FLOAT32, 5.5);
    check_truncated(RW_FLOAT64, 4.6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_normal_is_accurate_relative_to_each_value),
        cmocka_unit_test(the_truncated_normal_is_accurate_into_the_far_tails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
