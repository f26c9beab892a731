#include "ranks.h"
#include "sum_check.h"
#include "testing.h"

#include "base/half.h"

#include <rankwise/tree_sum.h>

#include <math.h>

#define TRY(call) rank_expect((call) == RW_OK)

static rw_status check_short_and_long(rw_comm *comm, void *unused)
{
    (void)unused;
    rw_status status = check_tree_sums(comm, 40, 3);
    return status == RW_OK ? check_tree_sums(comm, 40, 9001) : status;
}

TEST(equals_a_recursive_sum_for_1_to_40_leaves_on_1_to_8_ranks)
{
    for (int size = 1; size <= 8; size++)
        assert_ok(testing_run_ranks(size, check_short_and_long, NULL, NULL));
    assert_ok(rw_kernel_select("portable"));
    assert_ok(testing_run_ranks(3, check_short_and_long, NULL, NULL));
    assert_ok(rw_kernel_select(NULL));
}

static rw_leaf_range even_range(const rw_comm *comm, int total)
{
    int first = total * rw_comm_rank(comm) / rw_comm_size(comm);
    return (rw_leaf_range){total, first, total * (rw_comm_rank(comm) + 1) / rw_comm_size(comm) - first};
}

static rw_status sum_special_values(rw_comm *comm, void *unused)
{
    (void)unused;
    const float first[] = {-0.0f, 0.0f, INFINITY, rwi_float_from_bits(0xFFC12345), 1};
    const uint16_t brain[] = {0xFF80, 0x3F80, 0x3B80}; /* -inf, 1, 2^-8 */
    const uint16_t half[] = {0x1000};                  /* 2^-11 */
    const rw_leaf_piece leaves[4] = {
        {0, 5, RW_FLOAT32, first}, {0}, {2, 3, RW_BFLOAT16, brain}, {4, 1, RW_FLOAT16, half}};
    const uint32_t expected[] = {0x80000000, 0, 0x7FC00000, 0x7FC00000, 0x3F809000, 0x80000000};

    rw_tree_sum *sum;
    uint32_t result[6];
    rw_leaf_range range = even_range(comm, 4);
    TRY(rw_tree_sum_create(comm, RW_FLOAT32, 6, &sum));
    TRY(rw_tree_sum_begin(sum, range, result));
    for (int64_t leaf = range.first; leaf < range.first + range.count; leaf++)
        TRY(rw_tree_sum_add_pieces(sum, &leaves[leaf], leaf != 1));
    TRY(rw_tree_sum_finish(sum));
    rw_tree_sum_destroy(sum);
    rank_expect(memcmp(result, expected, sizeof result) == 0);
    return RW_OK;
}

TEST(absent_values_add_nothing_and_16_bit_leaves_sum_in_float32)
{
    for (int size = 1; size <= 5; size++)
        assert_ok(testing_run_ranks(size, sum_special_values, NULL, NULL));
}

static rw_status sum_doubles(rw_comm *comm, void *unused)
{
    (void)unused;
    const double leaves[][2] = {{1, -NAN}, {0x1p-53, 0}, {0x1p-53, 0}, {0x1p-53, 0}};
    const void *pointers[] = {leaves[0], leaves[1], leaves[2], leaves[3], NULL};
    uint64_t result[2];
    rw_tree_sum *sum;
    TRY(rw_tree_sum_create(comm, RW_FLOAT64, 2, &sum));
    for (int total = 1; total <= 5; total += 4) {
        rw_leaf_range range = even_range(comm, total);
        TRY(rw_tree_sum_reduce(sum, range, pointers + range.first, result));
        rank_expect(result[0] == 0x3FF0000000000000u + (total > 1) && result[1] == 0x7FF8000000000000u);
    }
    rw_tree_sum_destroy(sum);
    return RW_OK;
}

TEST(float64_sums_pairwise_and_even_a_lone_nan_is_canonical)
{
    for (int size = 1; size <= 3; size++)
        assert_ok(testing_run_ranks(size, sum_doubles, NULL, NULL));
}

typedef enum mistake {
    OTHER_LENGTH,
    MISSING_LEAF,
    OVERLAPPING_RANGES,
    WRONG_TYPE,
    NEVER_BEGUN
} mistake;

/* Rank 1 makes the mistake and ignores its own failures, as a careless program would. */
static rw_status make_mistake(rw_comm *comm, void *context)
{
    int made = rw_comm_rank(comm) == 1 ? (int)*(mistake *)context : -1;
    float leaf[8] = {0}, result[8];
    rw_leaf_range range = even_range(comm, 3);
    range.first -= made == OVERLAPPING_RANGES;
    rw_tree_sum *sum;
    TRY(rw_tree_sum_create(comm, RW_FLOAT32, made == OTHER_LENGTH ? 8 : 4, &sum));
    rw_status status = made == NEVER_BEGUN ? RW_ERR_STATE : rw_tree_sum_begin(sum, range, result);
    if (status == RW_OK && made != MISSING_LEAF)
        rank_expect((rw_tree_sum_add(sum, made == WRONG_TYPE ? RW_INT32 : RW_FLOAT32, leaf) == RW_OK) ==
                    (made != WRONG_TYPE));
    status = rw_tree_sum_finish(sum);
    rw_tree_sum_destroy(sum);
    return status;
}

static void assert_mistake(mistake made, rw_status status, const char *text)
{
    testing_outcome outcomes[3];
    testing_run_ranks(3, make_mistake, &made, outcomes);
    for (int rank = 0; rank < 3; rank++)
        assert_fails(rw_set_error(outcomes[rank].status, outcomes[rank].error), status, text);
}

TEST(one_ranks_mistake_fails_the_sum_on_every_rank)
{
    assert_mistake(OTHER_LENGTH, RW_ERR_MISMATCH,
                   "rank 1 in \"a tree sum of 3 leaves of 8 float32 elements\"");
    assert_mistake(MISSING_LEAF, RW_ERR_STATE, "rank 1: only 0 of this rank's 1 leaves");
    assert_mistake(OVERLAPPING_RANGES, RW_ERR_MISMATCH, "rank 1's leaves start at 0");
    assert_mistake(WRONG_TYPE, RW_ERR_INVALID, "int32");
    assert_mistake(NEVER_BEGUN, RW_ERR_STATE, "has not begun");
}

static void *count_allocate(void *live_bytes, size_t bytes, size_t alignment)
{
    *(size_t *)live_bytes += bytes;
    return aligned_alloc(alignment, bytes);
}

static void count_release(void *live_bytes, void *memory, size_t bytes)
{
    *(size_t *)live_bytes -= bytes;
    free(memory);
}

TEST(buffers_come_from_the_callers_allocator_and_grow_with_the_logarithm)
{
    size_t live_bytes = 0;
    rw_comm_options options = RW_COMM_OPTIONS_INIT;
    options.allocator = &(rw_allocator){&live_bytes, count_allocate, count_release};
    rw_comm *comm;
    rw_tree_sum *sum;
    float leaf[16] = {1}, result[16];
    assert_ok(rw_comm_create(&options, &comm));
    assert_fails(rw_tree_sum_create(comm, RW_FLOAT32, SIZE_MAX / 2, &sum), RW_ERR_OVERFLOW, "overflow");
    assert_ok(rw_tree_sum_create(comm, RW_FLOAT32, 16, &sum));
    assert_ok(rw_tree_sum_begin(sum, (rw_leaf_range){1024, 0, 1024}, result));
    for (int i = 0; i < 1024; i++)
        assert_ok(rw_tree_sum_add(sum, RW_FLOAT32, leaf));
    assert_ok(rw_tree_sum_finish(sum));
    assert_true(result[0] == 1024);
    assert_int_equal(live_bytes, 9 * sizeof leaf);
    rw_tree_sum_destroy(sum);
    rw_comm_destroy(comm);
    assert_int_equal(live_bytes, 0);
}

TEST(the_plan_lists_subtrees_and_their_cost)
{
    rw_tree_plan *plan;
    assert_ok(rw_tree_plan_create((int64_t[]){3, 0, 6, 2}, 4, &plan));
    const rw_subtree expected[] = {{0, 2, 0, 0}, {2, 1, 0, 0}, {3, 1, 2, 2}, {4, 4, 2, 1},
                                   {8, 1, 2, 0}, {9, 1, 3, 1}, {10, 1, 3, 2}};
    assert_int_equal(plan->subtree_count, 7);
    assert_memory_equal(plan->subtrees, expected, sizeof expected);
    assert_true(plan->most_subtrees == 3 && plan->traffic == 1.375);
    rw_free(plan);

    assert_ok(rw_tree_plan_create((int64_t[]){4, 4, 3}, 3, &plan));
    assert_true(plan->most_subtrees == 1 && plan->traffic == 1);
    rw_free(plan);
    assert_fails(rw_tree_plan_create((int64_t[]){0, 0}, 2, &plan), RW_ERR_INVALID, "at least one");
    assert_fails(rw_tree_plan_create((int64_t[]){1, INT64_MAX}, 2, &plan), RW_ERR_INVALID, "rank 1 holds");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equals_a_recursive_sum_for_1_to_40_leaves_on_1_to_8_ranks),
        cmocka_unit_test(absent_values_add_nothing_and_16_bit_leaves_sum_in_float32),
        cmocka_unit_test(float64_sums_pairwise_and_even_a_lone_nan_is_canonical),
        cmocka_unit_test(one_ranks_mistake_fails_the_sum_on_every_rank),
        cmocka_unit_test(buffers_come_from_the_callers_allocator_and_grow_with_the_logarithm),
        cmocka_unit_test(the_plan_lists_subtrees_and_their_cost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
