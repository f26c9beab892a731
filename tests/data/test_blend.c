/* The C interface. tests/python/test_blend.py compares the order with a plain reference. */
#include "testing.h"

#include "base/memory.h"

#include <rankwise/blend.h>

#include <math.h>

static const rw_source SOURCES[] = {{.name = "web", .size = 100, .fingerprint = 1, .origin = "there"},
                                    {.name = "code", .size = 7, .fingerprint = 2},
                                    {.name = "math", .size = 1000, .fingerprint = 3}};

static rw_blend *make(const rw_source *sources, size_t count, const double *weights)
{
    rw_blend *blend;
    assert_ok(rw_blend_create(sources, count, &(rw_blend_stage){0, weights}, 1, &blend));
    return blend;
}

TEST(a_plain_data_set_has_the_order_of_sample_indices)
{
    static rw_pick picks[9000];
    static uint64_t indices[9000];
    rw_key key = rw_key_from_seed(3);
    uint64_t start = (UINT64_C(1) << 50) + 5;
    rw_blend *blend = make(&(rw_source){.size = 1300}, 1, NULL);
    assert_ok(rw_blend_read(blend, key, start, picks, RWI_COUNT(picks)));
    assert_ok(rw_sample_indices(key, 1300, start, indices, RWI_COUNT(indices)));
    for (size_t i = 0; i < RWI_COUNT(picks); i++)
        assert_memory_equal(&picks[i], (&(rw_pick){0, indices[i], (start + i) / 1300}), sizeof *picks);
    rw_blend_destroy(blend);
}

TEST(positions_read_the_same_alone_in_bulk_and_from_the_stored_form)
{
    static rw_pick picks[10000], scattered[10000];
    static uint64_t positions[10000];
    const rw_blend_stage stages[] = {
        {0, (double[]){0.7, 0.3, 0}}, {4500, (double[]){1e-3, 1, 2}}, {4501, NULL}};
    rw_key key = rw_key_from_seed(3);
    rw_blend *blend, *parsed;
    char *json;
    assert_ok(rw_blend_create(SOURCES, 3, stages, 3, &blend));
    assert_ok(rw_blend_to_json(blend, &json));
    assert_ok(rw_blend_parse(json, &parsed));
    assert_string_equal(rw_blend_source(parsed, 0)->origin, "there");
    assert_null(rw_blend_source(parsed, 1)->origin);
    assert_null(rw_blend_source(parsed, 3));
    assert_ok(rw_blend_read(blend, key, 0, picks, RWI_COUNT(picks)));
    for (uint64_t i = 0, seed = 1; i < RWI_COUNT(positions); i++)
        positions[i] = i % 3 ? positions[i - 1] + 1 : testing_random(&seed) % 9990;
    assert_ok(rw_blend_look_up(parsed, key, positions, scattered, RWI_COUNT(positions)));
    for (size_t i = 0; i < RWI_COUNT(positions); i++)
        assert_memory_equal(&scattered[i], &picks[positions[i]], sizeof *picks);
    rw_free(json);
    rw_blend_destroy(parsed);
    rw_blend_destroy(blend);
}

TEST(an_edit_keeps_the_past_and_gives_the_sources_their_new_numbers)
{
    rw_blend *past = make(SOURCES, 2, (double[]){3, 1}), *wanted = make(SOURCES + 1, 2, (double[]){1, 1}),
             *blend;
    assert_fails(rw_blend_continue(past, 40, wanted, false, &blend), RW_ERR_MISMATCH, "\"math\" is new");
    assert_null(blend);
    assert_ok(rw_blend_continue(past, 40, wanted, true, &blend));
    rw_source_use uses[3];
    assert_int_equal(rw_blend_source_count(blend), 3);
    assert_string_equal(rw_blend_source(blend, 2)->name, "web");
    assert_ok(rw_blend_usage(blend, 50, uses));
    assert_memory_equal(uses, ((rw_source_use[]){{15, 0.5}, {5, 0.5}, {30, 0}}), sizeof uses);

    rw_blend *again;
    assert_fails(rw_blend_continue(past, 0, blend, true, &again), RW_ERR_INVALID, "has left out");
    rw_blend_destroy(blend);
    rw_blend_destroy(wanted);
    rw_blend_destroy(past);
}

TEST(the_last_position_and_the_widest_weights_do_not_overflow)
{
    rw_blend *blend = make(SOURCES, 3, (double[]){1.7e308, 5e-324, 1.7e308});
    rw_source_use uses[3];
    rw_pick pick;
    assert_ok(rw_blend_usage(blend, RW_MAX_SAMPLES, uses));
    assert_true(uses[1].samples > 0 && uses[1].samples < 5);
    assert_int_equal(uses[0].samples + uses[1].samples + uses[2].samples, RW_MAX_SAMPLES);
    assert_ok(rw_blend_read(blend, rw_key_from_seed(1), RW_MAX_SAMPLES, &pick, 1));
    assert_fails(rw_blend_read(blend, rw_key_from_seed(1), UINT64_MAX, &pick, 1), RW_ERR_OVERFLOW,
                 "position");
    rw_blend_destroy(blend);
}

TEST(bad_sources_and_stages_are_named)
{
    rw_blend *blend;
    const rw_source huge[] = {{.name = "a", .size = RW_MAX_SAMPLES}, {.name = "b", .size = 1}};
    assert_fails(rw_blend_create(huge, 2, NULL, 0, &blend), RW_ERR_OVERFLOW, "\"b\"");
    assert_fails(rw_blend_create((rw_source[]){{.size = 1}, huge[1]}, 2, NULL, 0, &blend), RW_ERR_INVALID,
                 "no name");
    assert_fails(rw_blend_create(&(rw_source){.name = "\xff", .size = 1}, 1, NULL, 0, &blend), RW_ERR_INVALID,
                 "UTF-8");
    assert_fails(rw_blend_create(SOURCES, RW_MAX_SOURCES + 1, NULL, 0, &blend), RW_ERR_INVALID, "1000001");
    assert_fails(rw_blend_create(SOURCES, 1, &(rw_blend_stage){5, NULL}, 1, &blend), RW_ERR_INVALID,
                 "must start at 0");
    assert_fails(rw_blend_create(SOURCES, 1, (rw_blend_stage[]){{0, NULL}, {0, NULL}}, 2, &blend),
                 RW_ERR_INVALID, "stage 1");
    assert_fails(rw_blend_create(SOURCES, 1, &(rw_blend_stage){0, (double[]){NAN}}, 1, &blend),
                 RW_ERR_INVALID, "\"web\" is nan");
    assert_null(blend);
}

TEST(a_damaged_stored_blend_is_refused)
{
#define STORED(size, stages)                                                                                 \
    "{\"sources\": [{\"name\": \"\", \"first_name\": \"\", \"size\": " size                                  \
    ", \"fingerprint\": \"0\"}], \"present\": 1, \"stages\": [" stages "]}"
#define STAGE(start, parts) "{\"start\": " start ", \"parts\": [" parts "]}"
    const char *const texts[] = {"",
                                 "[]",
                                 STORED("0", STAGE("0", "[0, 1, 0]")),
                                 STORED("5", ""),
                                 STORED("5", STAGE("1", "[0, 1, 0]")),
                                 STORED("5", STAGE("0", "")),
                                 STORED("5", STAGE("0", "[1, 1, 0]")),
                                 STORED("5", STAGE("0", "[0, 0, 0]")),
                                 STORED("5", STAGE("0", "[0, 1, -1]")),
                                 STORED("5", STAGE("0", "[0, 9223372036854775807, 0], [0, 1, 0]")),
                                 STORED("5", STAGE("0", "[0, 1, 0]") "," STAGE("0", "[0, 1, 0]"))};
    rw_blend *blend;
    for (size_t i = 0; i < RWI_COUNT(texts); i++)
        assert_fails(rw_blend_parse(texts[i], &blend), RW_ERR_FORMAT, "damaged");
    assert_ok(rw_blend_parse(STORED("5", STAGE("0", "[0, 1, 0]")), &blend));
    rw_blend_destroy(blend);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plain_data_set_has_the_order_of_sample_indices),
        cmocka_unit_test(positions_read_the_same_alone_in_bulk_and_from_the_stored_form),
        cmocka_unit_test(an_edit_keeps_the_past_and_gives_the_sources_their_new_numbers),
        cmocka_unit_test(the_last_position_and_the_widest_weights_do_not_overflow),
        cmocka_unit_test(bad_sources_and_stages_are_named),
        cmocka_unit_test(a_damaged_stored_blend_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
