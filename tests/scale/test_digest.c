/* The replica check on a large job: its answer, its message and its cost. */
#include "scale.h"

#include <rankwise/digest.h>

#define TENSORS 16
#define TERM_BYTES 56

typedef struct model {
    int ranks, shards; /* Each tensor is cut into `shards`, which the ranks hold in turn. */
    int drifter;       /* The rank with one wrong element, or -1. */
    uint32_t values[RANKS + TENSORS];
    char names[TENSORS][24];
    uint64_t expected;
} model;

static rw_status digest_model(rw_comm *comm, void *context)
{
    model *self = context;
    int64_t index = rw_comm_rank(comm) % self->shards;
    rw_shard *shard;
    RWI_TRY(rw_shard_create_flat((int64_t[]){self->shards}, 1, (rw_range){index, index + 1}, NULL, &shard));
    rw_tensor tensors[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        tensors[i] = (rw_tensor){self->names[i], RW_UINT32, shard, &self->values[index + i]};
    if (rw_comm_rank(comm) == self->drifter)
        tensors[5].data = &self->values[index];
    uint64_t total = 0;
    rw_status status = rw_digest_tensors(comm, tensors, TENSORS, NULL, &total);
    rw_shard_destroy(shard);
    RWI_TRY(status);
    rank_expect(total == self->expected);
    return RW_OK;
}

static rw_status check_model(int ranks, int shards, int drifter, traffic *most)
{
    static model self;
    self = (model){.ranks = ranks, .shards = shards, .drifter = drifter};
    uint64_t seed = 1, digest;
    for (size_t i = 0; i < RWI_COUNT(self.values); i++)
        self.values[i] = (uint32_t)testing_random(&seed);
    for (int i = 0; i < TENSORS; i++) {
        snprintf(self.names[i], sizeof self.names[i], "layers.%d", i);
        assert_ok(rw_digest_array(RW_UINT32, &self.values[i], (size_t)shards, &digest));
        self.expected += rw_digest_named(self.names[i], digest);
    }
    return simulation_run((simulation){ranks, digest_model, &self, false}, most);
}

static void check_cost(const char *what, int ranks, int shards)
{
    traffic most;
    assert_ok(check_model(ranks, shards, -1, &most));
    print_traffic(what, ranks, most);
    assert_true(most.peers <= LOG_RANKS + LOG_RANKS && most.sent_messages <= (uint64_t)9 * LOG_RANKS);
    assert_true(most.received_bytes < (uint64_t)3 * LOG_RANKS * TENSORS * TERM_BYTES);
}

TEST(the_cost_follows_the_tensors_when_every_rank_has_other_shards)
{
    check_cost("checking 16 tensors, cut over all ranks", RANKS, RANKS);
}

TEST(the_cost_follows_the_tensors_when_most_ranks_are_replicas)
{
    check_cost("checking 16 tensors, cut in 8 and replicated", 2048, 8);
}

TEST(one_drifting_rank_is_named_on_a_job_of_odd_size)
{
    assert_ok(check_model(301, 7, -1, NULL));
    assert_fails(check_model(301, 7, 200, NULL), RW_ERR_MISMATCH, "replicas of \"layers.5\" differ");
    assert_non_null(strstr(rw_last_error(), "on rank 200;"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cost_follows_the_tensors_when_every_rank_has_other_shards),
        cmocka_unit_test(the_cost_follows_the_tensors_when_most_ranks_are_replicas),
        cmocka_unit_test(one_drifting_rank_is_named_on_a_job_of_odd_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
