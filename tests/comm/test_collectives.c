#include "ranks.h"
#include "testing.h"

#include "comm/rank_list.h"

#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#define TRY(call) rank_expect((call) == RW_OK)

static rw_status check_gather(rw_comm *comm, int root)
{
    int rank = rw_comm_rank(comm);
    const char *alphabet = "abcdefghijklmnopqrstuvwxyz";
    rw_blob *blobs;
    TRY(rw_comm_gather(comm, "letters", root, alphabet + rank, (size_t)rank % 4, &blobs));
    bool right = (blobs != NULL) == (root == RW_EVERY_RANK || root == rank);
    for (int from = 0; blobs && from < rw_comm_size(comm); from++) {
        right &= blobs[from].bytes == (size_t)from % 4 && strlen(blobs[from].data) == blobs[from].bytes;
        right &= memcmp(blobs[from].data, alphabet + from, blobs[from].bytes) == 0;
    }
    rw_free(blobs);
    rank_expect(right);
    return RW_OK;
}

static rw_status use_every_collective(rw_comm *comm, void *unused)
{
    (void)unused;
    int rank = rw_comm_rank(comm), size = rw_comm_size(comm);
    uint8_t flags = rank == size - 1 ? 0x81 : 0;
    TRY(rw_comm_any(comm, "flags", &flags));
    rank_expect(flags == 0x81);

    int square = rank * rank, squares[TESTING_MAX_RANKS];
    TRY(rw_comm_allgather(comm, "squares", &square, sizeof square, squares));
    for (int root = 0; root < size; root++) {
        int value = 100 + rank;
        TRY(rw_comm_broadcast(comm, "value", root, &value, sizeof value));
        rank_expect(value == 100 + root && squares[root] == root * root);
    }
    TRY(check_gather(comm, size / 2));
    return check_gather(comm, RW_EVERY_RANK);
}

TEST(collectives_deliver_on_any_number_of_ranks)
{
    for (int size = 1; size <= 13; size++)
        assert_ok(testing_run_ranks(size, use_every_collective, NULL, NULL));
}

static rw_status use_groups(rw_comm *comm, void *unused)
{
    int rank = rw_comm_rank(comm), column[] = {rank % 2 + 4, rank % 2 + 2, rank % 2}, all[3];
    rw_comm *group;
    rank_expect(rw_comm_create_group(comm, (int[]){rank, rank}, 2, &group) == RW_ERR_INVALID);
    rank_expect(rw_comm_create_group(comm, (int[]){rank, 6}, 2, &group) == RW_ERR_INVALID);
    rank_expect(rw_comm_create_group(comm, (int[]){rank ^ 1}, 1, &group) == RW_ERR_INVALID);
    TRY(rw_comm_create_group(comm, column, 3, &group));
    TRY(rw_comm_allgather(group, "ranks", &rank, sizeof rank, all));
    rank_expect(memcmp(all, column, sizeof all) == 0);
    rw_status status = use_every_collective(group, unused);
    rw_comm_destroy(group);
    return status;
}

TEST(a_group_numbers_its_ranks_in_the_order_given)
{
    assert_ok(testing_run_ranks(6, use_groups, NULL, NULL));
}

static void assert_all_fail(int size, testing_rank_body body, rw_status status, const char *text)
{
    testing_outcome outcomes[TESTING_MAX_RANKS];
    testing_run_ranks(size, body, NULL, outcomes);
    for (int rank = 0; rank < size; rank++)
        assert_fails(rw_set_error(outcomes[rank].status, outcomes[rank].error), status, text);
}

static rw_status fail_on_odd_ranks(rw_comm *comm, void *unused)
{
    (void)unused;
    char message[32];
    snprintf(message, sizeof message, "disk %d is full", rw_comm_rank(comm));
    rw_status local = rw_comm_rank(comm) % 2 ? rw_set_error(RW_ERR_IO, message) : RW_OK;
    rw_status status = rw_comm_agree(comm, "saving", local);
    TRY(rw_comm_barrier(comm, "going on"));
    return status;
}

TEST(one_ranks_failure_reaches_all_and_leaves_the_communicator_usable)
{
    assert_all_fail(5, fail_on_odd_ranks, RW_ERR_IO, "ranks 1, 3 failed; on rank 1: disk 1 is full");
    assert_all_fail(3, fail_on_odd_ranks, RW_ERR_IO, "rank 1: disk 1 is full");
}

static rw_status disagree_on_a_size(rw_comm *comm, void *unused)
{
    (void)unused;
    char data[16] = "";
    return rw_comm_broadcast(comm, "the seed", 0, data, rw_comm_rank(comm) == 2 ? 16 : 8);
}

TEST(ranks_that_disagree_on_a_size_are_named)
{
    assert_all_fail(
        4, disagree_on_a_size, RW_ERR_MISMATCH,
        "ranks 0-1, 3 in \"the seed, a broadcast of 8 bytes from rank 0\", but rank 2 in \"the seed, "
        "a broadcast of 16 bytes from rank 0\"");
}

static rw_status pass_a_bad_root(rw_comm *comm, void *unused)
{
    (void)unused;
    char data = 0;
    return rw_comm_broadcast(comm, "the seed", rw_comm_rank(comm) == 1 ? 7 : 0, &data, 1);
}

static rw_status overflow_a_size(rw_comm *comm, void *unused)
{
    (void)unused;
    char data = 0;
    return rw_comm_allgather(comm, "blocks", &data, SIZE_MAX / 2, &data);
}

TEST(a_bad_argument_on_one_rank_fails_all)
{
    assert_all_fail(3, pass_a_bad_root, RW_ERR_INVALID, "rank 1: the seed: the root is 7");
    assert_all_fail(3, overflow_a_size, RW_ERR_OVERFLOW, "overflow");
}

static rw_status leave_early(rw_comm *comm, void *unused)
{
    (void)unused;
    if (rw_comm_rank(comm) == 0)
        return RW_OK;
    rank_expect(rw_comm_barrier(comm, "step 1") == RW_ERR_MISMATCH);
    return rw_comm_barrier(comm, "step 2");
}

TEST(a_rank_that_leaves_early_is_named_each_time)
{
    assert_fails(testing_run_ranks(3, leave_early, NULL, NULL), RW_ERR_MISMATCH,
                 "rank 0 in \"leaving the job\", but ranks 1-2 in \"step 2\"");
}

static rw_status abandon_on_the_last_rank(rw_comm *comm, void *unused)
{
    (void)unused;
    if (rw_comm_rank(comm) == rw_comm_size(comm) - 1)
        rw_comm_abandon(comm, "the loss is NaN");
    return rw_comm_barrier(comm, "step 7");
}

TEST(abandoning_ends_every_wait_with_the_reason)
{
    assert_all_fail(5, abandon_on_the_last_rank, RW_ERR_COMM, "the loss is NaN");
}

static rw_status stall_on_rank_one(rw_comm *comm, void *released)
{
    while (rw_comm_rank(comm) == 1 && !atomic_load((atomic_bool *)released))
        usleep(1000);
    rw_status status = rw_comm_rank(comm) == 0 ? rw_comm_barrier(comm, "step 7") : RW_OK;
    atomic_store((atomic_bool *)released, true);
    return status;
}

TEST(a_deadline_names_the_operation_and_the_silent_rank)
{
    atomic_bool released = false;
    setenv("RANKWISE_TIMEOUT", "0.05", 1);
    assert_fails(testing_run_ranks(2, stall_on_rank_one, &released, NULL), RW_ERR_TIMEOUT,
                 "rank 0 waited 0.05 s in step 7: no answer from rank 1");
    setenv("RANKWISE_TIMEOUT", "soon", 1);
    rw_comm *comm;
    assert_fails(rw_comm_create_single(&comm), RW_ERR_INVALID, "RANKWISE_TIMEOUT is \"soon\"");
    unsetenv("RANKWISE_TIMEOUT");
}

static bool is_not_a_multiple_of_three(const void *unused, int rank)
{
    (void)unused;
    return rank % 3 != 0;
}

TEST(a_long_list_of_ranks_is_cut_short)
{
    assert_string_equal(rwi_list_ranks(3000, is_not_a_multiple_of_three, NULL).text,
                        "ranks 1-2, 4-5, 7-8, 10-11 and 1992 more");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(collectives_deliver_on_any_number_of_ranks),
        cmocka_unit_test(a_group_numbers_its_ranks_in_the_order_given),
        cmocka_unit_test(one_ranks_failure_reaches_all_and_leaves_the_communicator_usable),
        cmocka_unit_test(ranks_that_disagree_on_a_size_are_named),
        cmocka_unit_test(a_bad_argument_on_one_rank_fails_all),
        cmocka_unit_test(a_rank_that_leaves_early_is_named_each_time),
        cmocka_unit_test(abandoning_ends_every_wait_with_the_reason),
        cmocka_unit_test(a_deadline_names_the_operation_and_the_silent_rank),
        cmocka_unit_test(a_long_list_of_ranks_is_cut_short),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
