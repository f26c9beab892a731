/* The public draws on bad input: a message that names the value, and an untouched output. */
#include "testing.h"

#include <rankwise/random.h>

#include <math.h>

#define UNTOUCHED 0x5A

static const rw_key key = {{1, 2, 3, 4}};
static unsigned char out[4 * 6 * sizeof(double)];
static rw_shard *matrix;
static rw_random_options options;

static int set_up(void **state)
{
    (void)state;
    memset(out, UNTOUCHED, sizeof out);
    options = (rw_random_options)RW_RANDOM_OPTIONS_INIT;
    return rw_shard_create_whole((int64_t[]){4, 6}, 2, NULL, &matrix) != RW_OK;
}

static int check_untouched(void **state)
{
    (void)state;
    rw_shard_destroy(matrix);
    for (size_t i = 0; i < sizeof out; i++)
        assert_int_equal(out[i], UNTOUCHED);
    return 0;
}

#define assert_refused(draw, text, ...)                                                                      \
    assert_fails(rw_random_##draw(key, matrix, __VA_ARGS__, out, sizeof out, &options), RW_ERR_INVALID, text)

TEST(probabilities_lie_from_0_to_1)
{
    static const float in[24];
    assert_refused(bernoulli, "p is -0.001", -0.001, RW_BOOL);
    assert_refused(bernoulli, "p is nan", NAN, RW_BOOL);
    assert_refused(dropout, "p is 1.0000001", 1.0000001, RW_FLOAT32, in, sizeof in);
    assert_refused(dropout, "p is nan", NAN, RW_FLOAT32, in, sizeof in);
}

TEST(bounds_are_ordered_numbers_that_the_type_holds)
{
    assert_refused(uniform, "low (2) is above high (1)", 2, 1, RW_FLOAT32);
    assert_refused(uniform, "low is nan", NAN, 1, RW_FLOAT32);
    assert_refused(uniform, "high is inf", 0, INFINITY, RW_FLOAT64);
    assert_refused(uniform, "high is 70000", 0, 70000, RW_FLOAT16);
    assert_refused(uniform, "high - low is 6e+38", -3e38, 3e38, RW_FLOAT32);
    assert_refused(uniform, "bfloat16 has no value in [1.001, 1.002)", 1.001, 1.002, RW_BFLOAT16);
    assert_refused(normal, "mean is nan", NAN, 1, RW_FLOAT32);
    assert_refused(normal, "std is -1", 0, -1, RW_FLOAT32);
    assert_refused(truncated_normal, "lower is 2 and upper is -2", 0, 1, 2, -2, RW_FLOAT32);
    assert_refused(truncated_normal, "upper is nan", 0, 1, 0, NAN, RW_FLOAT32);
    assert_refused(truncated_normal, "lower is inf", 0, 1, INFINITY, INFINITY, RW_FLOAT32);
    assert_refused(truncated_normal, "float16 has no value", 0, 1, 1e5, 2e5, RW_FLOAT16);
    assert_refused(integers, "[3, 3) is empty", 3, 3, RW_INT32);
    assert_refused(integers, "int8 cannot hold 128", 0, 129, RW_INT8);
    assert_refused(integers, "uint64 cannot hold -1", -1, 5, RW_UINT64);
    assert_refused(integers_inclusive, "min (5) is above max (-1)", 5, UINT64_MAX, RW_INT64);
}

TEST(each_draw_has_its_types)
{
    assert_refused(bits, "cannot make float32", RW_FLOAT32);
    assert_refused(normal, "cannot make int32", 0, 1, RW_INT32);
    assert_refused(integers, "cannot make bool", 0, 2, RW_BOOL);
    assert_refused(bernoulli, "cannot make float8", 0.5, RW_FLOAT8_E5M2);
    assert_refused(uniform, "cannot make unknown", 0, 1, (rw_dtype)99);
}

TEST(buffers_must_hold_the_shard)
{
    assert_fails(rw_random_bits(key, matrix, RW_UINT32, out, 95, NULL), RW_ERR_INVALID, "has 95 bytes");
    assert_fails(rw_random_bits(key, matrix, RW_UINT32, NULL, 96, NULL), RW_ERR_INVALID, "output is NULL");
    assert_fails(rw_random_bits(key, NULL, RW_UINT32, out, 95, NULL), RW_ERR_INVALID, "multiple of 4");
    static const float in[24];
    assert_refused(dropout, "input has 92 bytes", 0.5, RW_FLOAT32, in, 92);
    assert_refused(dropout, "input is NULL", 0.5, RW_FLOAT32, NULL, 96);
    assert_refused(dropout, "overlap", 0.5, RW_FLOAT32, out + 92, 96);
}

TEST(strides_must_fit_and_not_overlap)
{
    options.strides = (int64_t[]){15, 1};
    assert_refused(bits, "need 204", RW_UINT32);
    options.strides = (int64_t[]){0, 1};
    assert_refused(bits, "overlap", RW_UINT32);
    options.strides = (int64_t[]){5, 1};
    assert_refused(bits, "overlap", RW_UINT32);
    options.strides = (int64_t[]){1, 4};
    assert_refused(dropout, "overlap", 0.5, RW_FLOAT32, out, sizeof out);
    assert_fails(rw_random_bits(key, NULL, RW_UINT32, out, sizeof out, &options), RW_ERR_INVALID,
                 "need a shape");
    options.strides = (int64_t[]){INT64_MAX / 2, 1};
    assert_fails(rw_random_bits(key, matrix, RW_UINT32, out, SIZE_MAX, &options), RW_ERR_OVERFLOW, "strides");
}

TEST(row_ids_and_threads_are_checked)
{
    options.threads = -1;
    assert_refused(bits, "threads is -1", RW_UINT32);
    options.threads = 0;
    options.row_count = 3;
    assert_refused(bits, "needs row_ids", RW_UINT32);
    options.row_ids = (uint64_t[]){1, 2, 3};
    assert_refused(bits, "3 row ids for 4 local rows", RW_UINT32);
    options.row_dims = 3;
    assert_refused(bits, "row_dims is 3", RW_UINT32);
}

TEST(an_empty_shard_needs_no_memory)
{
    rw_shard *empty;
    assert_ok(rw_shard_create_whole((int64_t[]){4, 0}, 2, NULL, &empty));
    assert_ok(rw_random_normal(key, empty, 0, 1, RW_FLOAT32, NULL, 0, NULL));
    assert_ok(rw_random_dropout(key, empty, 0.5, RW_FLOAT32, NULL, 0, out, sizeof out, NULL));
    rw_shard_destroy(empty);
}

#define CHECKED(test) cmocka_unit_test_setup_teardown(test, set_up, check_untouched)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CHECKED(probabilities_lie_from_0_to_1),    CHECKED(bounds_are_ordered_numbers_that_the_type_holds),
        CHECKED(each_draw_has_its_types),          CHECKED(buffers_must_hold_the_shard),
        CHECKED(strides_must_fit_and_not_overlap), CHECKED(row_ids_and_threads_are_checked),
        CHECKED(an_empty_shard_needs_no_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
