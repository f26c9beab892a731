#include "ranks.h"
#include "testing.h"

#include <rankwise/digest.h>

#define TRY(call) rank_expect((call) == RW_OK)

enum {
    ROWS = 5,
    COLUMNS = 43,
    ELEMENTS = ROWS * COLUMNS
};
static const int64_t shape[] = {ROWS, COLUMNS};
static uint64_t whole[ELEMENTS];

static uint64_t digest_of(rw_dtype dtype, const void *data, size_t elements)
{
    uint64_t digest;
    assert_ok(rw_digest_array(dtype, data, elements, &digest));
    return digest;
}

TEST(kernels_agree_on_every_width_length_and_alignment)
{
    const rw_dtype types[] = {RW_UINT8, RW_BFLOAT16, RW_FLOAT32, RW_FLOAT64};
    for (size_t elements = 0; elements < 100; elements++) {
        for (int type = 0; type < 4; type++) {
            const char *data = (const char *)whole + elements % 7;
            assert_ok(rw_kernel_select("portable"));
            uint64_t portable = digest_of(types[type], data, elements);
            assert_ok(rw_kernel_select(NULL));
            assert_int_equal(digest_of(types[type], data, elements), portable);
        }
    }
}

static int ascending(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* Two flips cancel if one's change to the sum is the other's negative, so the magnitudes must all differ. */
TEST(no_two_bit_flips_cancel_even_in_a_constant_tensor)
{
    enum {
        COUNT = 2048,
        FLIPS = COUNT * 32
    };
    static uint32_t data[COUNT];
    static uint64_t changes[FLIPS];
    uint64_t before = digest_of(RW_FLOAT32, data, COUNT);
    for (size_t flip = 0; flip < FLIPS; flip++) {
        data[flip / 32] ^= 1u << flip % 32;
        uint64_t change = digest_of(RW_FLOAT32, data, COUNT) - before;
        changes[flip] = change >> 63 ? -change : change;
        data[flip / 32] = 0;
    }
    qsort(changes, FLIPS, sizeof *changes, ascending);
    for (size_t flip = 0; flip < FLIPS; flip++)
        assert_true(changes[flip] > (flip ? changes[flip - 1] : 0));
}

typedef struct layout {
    const char *mesh, *placements;
    int drifting_rank; /* -1 for none */
    uint64_t total;
} layout;

/* Every rank holds a shard of "weight"; the last alone holds "bias", as a pipeline stage would. */
static rw_status digest_on_layout(rw_comm *comm, void *context)
{
    const layout *self = context;
    int rank = rw_comm_rank(comm);
    rw_mesh *mesh;
    rw_shard *shard, *bias;
    rw_placement placements[2];
    uint32_t local[ELEMENTS] = {0};
    TRY(rw_mesh_parse(self->mesh, &mesh));
    TRY(rw_placements_parse(mesh, self->placements, placements));
    TRY(rw_shard_create(mesh, rank, shape, 2, placements, 2, &shard));
    TRY(rw_shard_create_whole(shape, 1, NULL, &bias));
    TRY(rw_shard_take(shard, 4, whole, sizeof local, local, (size_t)rw_shard_local_count(shard) * 4));
    local[0] ^= rank == self->drifting_rank;

    rw_tensor tensors[] = {{"weight", RW_FLOAT32, shard, local}, {"bias", RW_INT64, bias, whole}};
    uint64_t each[2], total, expected;
    rw_status status = rw_digest_tensors(comm, tensors, rank == rw_comm_size(comm) - 1 ? 2 : 1, each, &total);
    rw_shard_destroy(bias);
    rw_shard_destroy(shard);
    rw_mesh_destroy(mesh);
    TRY(rw_digest_array(RW_FLOAT32, whole, ELEMENTS, &expected));
    rank_expect(status != RW_OK || (each[0] == expected && total == self->total));
    return status;
}

TEST(every_layout_gives_the_whole_tensors_digest)
{
    uint64_t total = rw_digest_named("weight", digest_of(RW_FLOAT32, whole, ELEMENTS)) +
                     rw_digest_named("bias", digest_of(RW_INT64, whole, ROWS));
    const char *placements[] = {"R,R", "R,S1", "S0,S1", "S1,R", "S0,S0", "S1,S1"};
    for (size_t i = 0; i < sizeof placements / sizeof *placements; i++) {
        assert_ok(
            testing_run_ranks(1, digest_on_layout, &(layout){"a=1,b=1", placements[i], -1, total}, NULL));
        assert_ok(
            testing_run_ranks(8, digest_on_layout, &(layout){"a=2,b=4", placements[i], -1, total}, NULL));
    }
}

TEST(a_drifting_replica_is_named_on_every_rank)
{
    testing_outcome outcomes[8];
    testing_run_ranks(8, digest_on_layout, &(layout){"dp=4,tp=2", "R,S1", 3, 0}, outcomes);
    for (int rank = 0; rank < 8; rank++) {
        assert_int_equal(outcomes[rank].status, RW_ERR_MISMATCH);
        assert_non_null(strstr(outcomes[rank].error, "replicas of \"weight\" differ"));
        assert_non_null(strstr(outcomes[rank].error, "on ranks 1, 5, 7, but"));
        assert_non_null(strstr(outcomes[rank].error, "on rank 3;"));
    }
}

TEST(partial_values_and_missing_shards_are_refused)
{
    assert_fails(testing_run_ranks(2, digest_on_layout, &(layout){"a=1,b=2", "R,P", -1, 0}, NULL),
                 RW_ERR_INVALID, "\"weight\": partial values");
    assert_fails(testing_run_ranks(2, digest_on_layout, &(layout){"a=1,b=5", "R,S0", -1, 0}, NULL),
                 RW_ERR_MISMATCH, "hold 86 of its 215 elements");
}

int main(void)
{
    uint64_t seed = 5;
    for (size_t i = 0; i < ELEMENTS; i++)
        whole[i] = testing_random(&seed);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_agree_on_every_width_length_and_alignment),
        cmocka_unit_test(no_two_bit_flips_cancel_even_in_a_constant_tensor),
        cmocka_unit_test(every_layout_gives_the_whole_tensors_digest),
        cmocka_unit_test(a_drifting_replica_is_named_on_every_rank),
        cmocka_unit_test(partial_values_and_missing_shards_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
