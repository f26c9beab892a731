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

static rw_status check_every_form(rw_comm *comm, void *unused)
{
    (void)unused;
    const int totals[] = {1, 2, 3, 4, 5, 7, 8, 12, 13, 30, 6, 0};
    for (int form = 0; form < SUM_FORMS; form++) {
        TRY(check_dealt_sums(comm, totals, (size_t)form % 4, form));
        TRY(check_dealt_sums(comm, totals + 4, 9001, form));
    }
    return RW_OK;
}

TEST(every_order_dealing_and_form_equals_a_plain_sum_on_1_to_5_ranks)
{
    for (int size = 1; size <= 5; size++)
        assert_ok(testing_run_ranks(size, check_every_form, NULL, NULL));
}

/* Each addition rounds 256 + 1 back to 256 in bfloat16, and 2048 + 1 to 2048 in float16. */
static rw_status sum_in_16_bits(rw_comm *comm, void *dtype)
{
    bool is_brain = *(rw_dtype *)dtype == RW_BFLOAT16;
    const uint16_t large = is_brain ? 0x4380 : 0x6800, one = is_brain ? 0x3F80 : 0x3C00;
    rw_tree_sum_options options = {sizeof options, *(rw_dtype *)dtype, 3, .order = RW_SUM_SERIAL};
    int rank = rw_comm_rank(comm), size = rw_comm_size(comm);
    uint16_t result[3];
    rw_tree_sum *sum;
    TRY(rw_tree_sum_create_with(comm, &options, &sum));
    TRY(rw_tree_sum_begin(sum, (rw_leaf_range){6, rank, 6 / size}, result));
    for (int leaf = rank; leaf < 6; leaf += size) {
        const uint16_t values[] = {leaf ? one : large, one};
        TRY(rw_tree_sum_add_pieces(sum, &(rw_leaf_piece){0, 2, options.dtype, values}, 1));
    }
    TRY(rw_tree_sum_finish(sum));
    rw_tree_sum_destroy(sum);
    rank_expect(result[0] == large && result[1] == (is_brain ? 0x40C0 : 0x4600) && result[2] == 0x8000);
    return RW_OK;
}

TEST(a_serial_sum_in_16_bits_rounds_after_each_addition)
{
    for (int size = 1; size <= 3; size++) {
        assert_ok(testing_run_ranks(size, sum_in_16_bits, &(rw_dtype){RW_BFLOAT16}, NULL));
        assert_ok(testing_run_ranks(size, sum_in_16_bits, &(rw_dtype){RW_FLOAT16}, NULL));
    }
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

/* Rank 1 makes the mistake in the first of two turns. */
static rw_status make_mistake_in_a_turn(rw_comm *comm, void *context)
{
    int rank = rw_comm_rank(comm), made = rank == 1 ? (int)*(mistake *)context : -1;
    float leaf[4] = {0}, result[4];
    rw_tree_sum_options options = {sizeof options, RW_FLOAT32, 4, .order = RW_SUM_SERIAL};
    rw_tree_sum *sum;
    TRY(rw_tree_sum_create_with(comm, &options, &sum));
    rw_status status =
        rw_tree_sum_begin(sum, (rw_leaf_range){6, made == OVERLAPPING_RANGES ? 2 : rank, 2}, result);
    if (status == RW_OK && made != MISSING_LEAF)
        status = rw_tree_sum_add(sum, made == WRONG_TYPE ? RW_INT32 : RW_FLOAT32, leaf);
    else
        status = rw_tree_sum_finish(sum);
    rw_tree_sum_destroy(sum);
    return status;
}

TEST(one_ranks_mistake_fails_a_turn_on_every_rank)
{
    const mistake mistakes[] = {OVERLAPPING_RANGES, MISSING_LEAF, WRONG_TYPE};
    const char *const texts[] = {"round-robin deals it 2 from number 1", "only 0 of this rank's 2", "int32"};
    for (int i = 0; i < 3; i++) {
        testing_outcome outcomes[3];
        testing_run_ranks(3, make_mistake_in_a_turn, (void *)&mistakes[i], outcomes);
        for (int rank = 0; rank < 3; rank++)
            assert_non_null(strstr(outcomes[rank].error, texts[i]));
    }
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
        cmocka_unit_test(every_order_dealing_and_form_equals_a_plain_sum_on_1_to_5_ranks),
        cmocka_unit_test(a_serial_sum_in_16_bits_rounds_after_each_addition),
        cmocka_unit_test(one_ranks_mistake_fails_a_turn_on_every_rank),
        cmocka_unit_test(absent_values_add_nothing_and_16_bit_leaves_sum_in_float32),
        cmocka_unit_test(float64_sums_pairwise_and_even_a_lone_nan_is_canonical),
        cmocka_unit_test(one_ranks_mistake_fails_the_sum_on_every_rank),
        cmocka_unit_test(buffers_come_from_the_callers_allocator_and_grow_with_the_logarithm),
        cmocka_unit_test(the_plan_lists_subtrees_and_their_cost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
