/* The tree sum on jobs large enough for several stages: its bits, its mistakes and its cost. */
#include "scale.h"

#include "../comm/sum_check.h"

#include "comm/tree_sum.h"

#include <rankwise/data.h>

#include <math.h>

#define KINDS 61 /* Leaves are windows onto one array, so that many need little memory. */

typedef struct trial {
    size_t elements;
    int64_t total;
    int64_t *starts; /* By rank, and then the total. */
    float *pool, *expected;
} trial;

static const float *leaf_at(const trial *self, int64_t number)
{
    return self->pool + number * number % KINDS + number % 7;
}

static float recursive_sum(const trial *self, size_t element, int64_t first, int64_t count)
{
    if (count == 1)
        return leaf_at(self, first)[element];
    int64_t half = 1;
    while (2 * half < count)
        half *= 2;
    return recursive_sum(self, element, first, half) +
           recursive_sum(self, element, first + half, count - half);
}

static rw_status sum_and_compare(rw_comm *comm, void *context)
{
    const trial *self = context;
    const int64_t *start = &self->starts[rw_comm_rank(comm)];
    rw_leaf_range range = {self->total, start[0], start[1] - start[0]};
    rw_tree_sum *sum = NULL;
    float *result = rwi_calloc(self->elements, sizeof *result);
    rw_status status = result ? rw_tree_sum_create(comm, RW_FLOAT32, self->elements, &sum) : RW_ERR_NOMEM;
    if (status == RW_OK)
        status = rw_tree_sum_begin(sum, range, result);
    for (int64_t i = 0; status == RW_OK && i < range.count; i++)
        status = rw_tree_sum_add(sum, RW_FLOAT32, leaf_at(self, range.first + i));
    if (status == RW_OK)
        status = rw_tree_sum_finish(sum);
    if (status == RW_OK && memcmp((void *)result, self->expected, self->elements * sizeof *result) != 0)
        status = rwi_fail(RW_ERR_MISMATCH, "rank %d of %d has another sum of %" PRId64 " leaves",
                          rw_comm_rank(comm), rw_comm_size(comm), self->total);
    rw_tree_sum_destroy(sum);
    free(result);
    return status;
}

static int compare_numbers(const void *left, const void *right)
{
    return (int)(*(const int64_t *)left - *(const int64_t *)right);
}

static traffic check_sum(int ranks, int64_t total, size_t elements, bool even)
{
    trial self = {elements, total, calloc((size_t)ranks + 1, sizeof(int64_t)),
                  calloc(2 * (elements + KINDS), sizeof(float)), calloc(elements + 1, sizeof(float))};
    assert_true(self.starts && self.pool && self.expected);
    uint64_t seed = (uint64_t)total;
    for (size_t i = 0; i < 2 * (elements + KINDS); i++) {
        uint64_t bits = testing_random(&seed);
        self.pool[i] = ldexpf((float)(int32_t)bits, (int)(bits >> 60) - 40);
    }
    for (size_t i = 0; i < elements; i++)
        self.expected[i] = recursive_sum(&self, i, 0, total);
    for (int rank = 1; rank < ranks; rank++) {
        int64_t count;
        if (even)
            assert_ok(rw_microbatch_range(total, rank, ranks, &self.starts[rank], &count));
        else
            self.starts[rank] = (int64_t)(testing_random(&seed) % (uint64_t)(total + 1));
    }
    self.starts[ranks] = total;
    qsort(self.starts, (size_t)ranks, sizeof *self.starts, compare_numbers);
    traffic most;
    assert_ok(simulation_run((simulation){ranks, sum_and_compare, &self, false}, &most));
    free(self.starts);
    free(self.pool);
    free(self.expected);
    return most;
}

/* A round is 32,768 elements here, so 70,001 take three, the last of them short. */
TEST(equals_a_recursive_sum_on_teams_of_every_shape)
{
    const int sizes[] = {63, 64, 95, 131};
    for (size_t i = 0; i < RWI_COUNT(sizes); i++) {
        check_sum(sizes[i], 1, 5, false);
        check_sum(sizes[i], 40, 0, true);
        check_sum(sizes[i], 40, 9001, true);
        check_sum(sizes[i], 128, 9001, true);
        check_sum(sizes[i], 201, 70001, false);
    }
    check_sum(2047, 5000, 3, false);
    check_sum(2100, 3001, 2100, false);
}

static rw_status check_form(rw_comm *comm, void *form)
{
    int size = rw_comm_size(comm);
    if (size > 200)
        return check_dealt_sums(comm, (int[]){size + 100, 0}, 3, *(int *)form);
    RWI_TRY(check_dealt_sums(comm, (int[]){2 * size + 40, 0}, *(int *)form % 4 ? 2100 : 40001, *(int *)form));
    return check_dealt_sums(comm, (int[]){1, 40, 3 * size, 0}, 5, *(int *)form);
}

TEST(every_order_dealing_and_form_passes_through_stages_among_few_peers)
{
    for (int form = 0; form < SUM_FORMS; form++)
        assert_ok(simulation_run((simulation){form % 2 ? 64 : 99, check_form, &form, false}, NULL));
    traffic most;
    int serial_on_a_device = 11;
    assert_ok(simulation_run((simulation){2100, check_form, &serial_on_a_device, false}, &most));
    assert_true(most.peers < 160);
}

TEST(equals_a_recursive_sum_on_the_largest_job)
{
    traffic most = check_sum(RANKS, 3 * RANKS + 5, 4, true);
    print_traffic("planning and summing 4 numbers", RANKS, most);
    assert_true(most.received_messages < 1024 && most.received_bytes < 16 * KIB);
}

static rw_status shift_one_range(rw_comm *comm, void *culprit)
{
    int rank = rw_comm_rank(comm);
    float leaf = 1, result;
    rw_tree_sum *sum;
    RWI_TRY(rw_tree_sum_create(comm, RW_FLOAT32, 1, &sum));
    rw_leaf_range range = {rw_comm_size(comm), rank, 1};
    rw_status status = rw_tree_sum_reduce(sum, range, (const void *[]){&leaf}, &result);
    range.first -= rank >= *(int *)culprit;
    if (status == RW_OK)
        status = rw_tree_sum_reduce(sum, range, (const void *[]){&leaf}, &result);
    rw_tree_sum_destroy(sum);
    return status;
}

TEST(a_range_that_changes_is_checked_again_within_teams_and_between_them)
{
    assert_fails(simulation_run((simulation){100, shift_one_range, &(int){64}, false}, NULL), RW_ERR_MISMATCH,
                 "rank 64's leaves start at 63, but the ranks before it hold 64");
    assert_fails(simulation_run((simulation){100, shift_one_range, &(int){70}, false}, NULL), RW_ERR_MISMATCH,
                 "rank 70's leaves start at 69");
}

static void add_nothing(void *out, const void *left, const void *right, rw_dtype dtype, size_t elements)
{
    (void)out, (void)left, (void)right, (void)dtype, (void)elements;
}

typedef struct load {
    size_t elements;
    int64_t leaves_per_rank;
} load;

/* Counts one step after the first, which plans. Nothing is added or copied. */
static rw_status sum_hollow_gradient(rw_comm *comm, void *context)
{
    static const rwi_comm_kernels idle = {.add = add_nothing};
    const load *wanted = context;
    int64_t count = wanted->leaves_per_rank;
    rw_leaf_range range = {count * rw_comm_size(comm), count * rw_comm_rank(comm), count};
    rw_tree_sum *sum;
    RWI_TRY(rw_tree_sum_create(comm, RW_FLOAT32, wanted->elements, &sum));
    rw_status status = rw_tree_sum_begin(sum, range, simulation_hollow_memory());
    sum->kernels = &idle;
    if (status == RW_OK)
        status = rwi_tree_sum_plan(sum);
    simulation_restart_count();
    for (int64_t i = 0; status == RW_OK && i < count; i++)
        status = rw_tree_sum_add(sum, RW_FLOAT32, simulation_hollow_memory());
    if (status == RW_OK)
        status = rw_tree_sum_finish(sum);
    rw_tree_sum_destroy(sum);
    return status;
}

static traffic count_step(const char *what, int ranks, load wanted)
{
    traffic most;
    assert_ok(simulation_run((simulation){ranks, sum_hollow_gradient, &wanted, true}, &most));
    print_traffic(what, ranks, most);
    return most;
}

TEST(a_round_moves_an_all_reduces_bytes_among_few_peers)
{
    traffic most = count_step("a sum of 32 MiB, 1 leaf a rank", RANKS, (load){8 * MIB, 1});
    assert_true(most.sent_bytes + most.received_bytes < 128 * MIB * 101 / 100);
    assert_true(most.peers < 160 && most.sent_messages < 192 && most.received_messages < 192);
    assert_true(most.exchanges <= LOG_RANKS + 6 && most.buffer_bytes < 36 * MIB);
}

TEST(awkward_ranges_cost_what_the_plan_says)
{
    static int64_t leaves[2048];
    for (size_t rank = 0; rank < RWI_COUNT(leaves); rank++)
        leaves[rank] = 3;
    rw_tree_plan *plan;
    assert_ok(rw_tree_plan_create(leaves, RWI_COUNT(leaves), &plan));
    assert_true(plan->traffic == 1.5);
    traffic most = count_step("a sum of 32 MiB, 3 leaves a rank", RWI_COUNT(leaves), (load){8 * MIB, 3});
    assert_true((double)most.sent_bytes < 64 * MIB * plan->traffic * 1.02);
    assert_true(most.peers < 160 && most.sent_messages < 288 && most.buffer_bytes < 102 * MIB);
    rw_free(plan);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equals_a_recursive_sum_on_teams_of_every_shape),
        cmocka_unit_test(every_order_dealing_and_form_passes_through_stages_among_few_peers),
        cmocka_unit_test(equals_a_recursive_sum_on_the_largest_job),
        cmocka_unit_test(a_range_that_changes_is_checked_again_within_teams_and_between_them),
        cmocka_unit_test(a_round_moves_an_all_reduces_bytes_among_few_peers),
        cmocka_unit_test(awkward_ranges_cost_what_the_plan_says),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
