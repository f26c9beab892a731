/* The planner. two-sockets.xml has cores 0-3 (CPUs c and c + 8) with memory node 0 and GPUs 2 and 3 on one
 * socket, cores 4-7 with node 2 and GPUs 0 and 1 on the other, a GPU's memory as node 1, and two management
 * controllers. */
#include "testing.h"

#include <rankwise/hw.h>

#include <stdio.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static rw_plan *make_plan(const char *synthetic, const char *cpus, int ranks, rw_bind_strategy strategy)
{
    rw_topology_options options = RW_TOPOLOGY_OPTIONS_INIT;
    options.synthetic = synthetic;
    options.xml_path = synthetic ? NULL : TWO_SOCKETS;
    options.cpu_list = cpus;
    rw_topology *topology;
    rw_plan *plan;
    assert_ok(rw_topology_create(&options, &topology));
    assert_ok(rw_plan_create(topology, ranks, strategy, &plan));
    rw_topology_destroy(topology);
    return plan;
}

/* Takes the plan. Each rank is written "CPUS@NODES", then * if it shares cores and ! if its GPU is far. */
static void assert_plan(rw_plan *plan, const char *expected)
{
    char text[512] = "";
    for (int i = 0; i < plan->rank_count; i++) {
        const rw_binding *rank = plan->ranks[i];
        size_t used = strlen(text);
        snprintf(text + used, sizeof text - used, "%s%s@%s%s%s", i ? " " : "", rank->cpu_list,
                 rank->numa_list, rank->shares_cores ? "*" : "", rank->far_from_gpu ? "!" : "");
    }
    rw_plan_destroy(plan);
    assert_string_equal(text, expected);
}

TEST(ranks_get_whole_cores_beside_their_own_gpus)
{
    static const struct {
        const char *visible, *cpus;
        int ranks;
        rw_bind_strategy strategy;
        const char *expected;
    } rows[] = {
        {"0,1,2,3", NULL, 0, RW_BIND_DEFAULT, "4-5,12-13@2 6-7,14-15@2 0-1,8-9@0 2-3,10-11@0"},
        {"3,0,2", NULL, 0, RW_BIND_DEFAULT, "0-1,8-9@0 4-7,12-15@2 2-3,10-11@0"},
        {"3,0", NULL, 3, RW_BIND_DEFAULT, "0-1,8-9@0 4-7,12-15@2 2-3,10-11@0"},
        {"0,1,2,3", "1-2,4,5,13", 0, RW_BIND_DEFAULT, "4@2 5,13@2 1@0 2@0"},
        {"0,1,2,3", "0-3", 0, RW_BIND_DEFAULT, "0@0! 1@0! 2@0 3@0"},
        {"0,1,2,3", "0,4,5", 0, RW_BIND_DEFAULT, "4@2 5@2 0@0* 0@0*"},
        {"0", "4,5", 4, RW_BIND_DEFAULT, "4@2* 5@2* 4@2* 5@2*"},
        {"0", "4,5", 3, RW_BIND_DEFAULT, "4-5@2* 4-5@2* 4-5@2*"},
        {"0,1,2", "0-7", 0, RW_BIND_NODE, "4-7@2* 4-7@2* 0-3@0"},
        {"0,2", NULL, 0, RW_BIND_SOCKET, "4-7,12-15@2 0-3,8-11@0"},
        {"0,2", NULL, 0, RW_BIND_NONE, "0-15@* 0-15@*"},
        {"", NULL, 0, RW_BIND_DEFAULT, "0-15@0,2"},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        setenv("CUDA_VISIBLE_DEVICES", rows[i].visible, 1);
        assert_plan(make_plan(NULL, rows[i].cpus, rows[i].ranks, rows[i].strategy), rows[i].expected);
    }
    unsetenv("CUDA_VISIBLE_DEVICES");
}

TEST(without_gpus_ranks_spread_over_nodes_and_caches)
{
    const char *machine = "package:2 numa:2 l3:2 core:3 pu:1";
    assert_plan(make_plan(machine, NULL, 2, RW_BIND_DEFAULT), "0-11@0-1 12-23@2-3");
    assert_plan(make_plan(machine, NULL, 3, RW_BIND_DEFAULT), "0-5@0 6-11@1 12-23@2-3");
    assert_plan(make_plan(machine, NULL, 6, RW_BIND_DEFAULT), "0-2@0 3-5@0 6-11@1 12-14@2 15-17@2 18-23@3");
    assert_plan(make_plan(machine, "0,12-17", 2, RW_BIND_DEFAULT), "12-14@2 15-17@2");
    assert_plan(make_plan(machine, NULL, 4, RW_BIND_NODE), "0-5@0 6-11@1 12-17@2 18-23@3");
    assert_plan(make_plan(machine, NULL, 3, RW_BIND_SOCKET), "0-11@0-1* 0-11@0-1* 12-23@2-3");
    assert_plan(make_plan("pu:4", NULL, 2, RW_BIND_DEFAULT), "0-1@0 2-3@0");
}

TEST(threads_fit_the_rank_s_share)
{
    rw_plan *plan = make_plan("package:1 core:12 pu:2", NULL, 3, RW_BIND_SOCKET);
    assert_int_equal(plan->ranks[2]->core_count, 12);
    assert_int_equal(plan->ranks[2]->threads, 4);
    rw_plan_destroy(plan);
    plan = make_plan("package:1 core:12 pu:2", NULL, RW_PLAN_MAX_RANKS, RW_BIND_DEFAULT);
    assert_int_equal(plan->ranks[RW_PLAN_MAX_RANKS - 1]->threads, 1);
    rw_plan_destroy(plan);
}

TEST(any_cpuset_with_enough_cores_gives_disjoint_whole_cores)
{
    static const char *const machines[] = {"package:2 numa:2 l3:2 core:4 pu:2", "package:4 core:8 pu:2",
                                           "package:1 numa:1 l3:8 l2:2 core:2 pu:2"};
    uint64_t seed = 4;
    for (int trial = 0; trial < 300; trial++) {
        uint64_t allowed = testing_random(&seed), covered = 0;
        allowed = (allowed & (trial % 2 ? testing_random(&seed) >> trial % 48 : UINT64_MAX)) | 1;
        char cpus[256] = "0";
        for (int cpu = 1; cpu < 64; cpu++) {
            if (allowed >> cpu & 1)
                sprintf(cpus + strlen(cpus), ",%d", cpu);
        }
        int cores = __builtin_popcountll((allowed | allowed >> 1) & 0x5555555555555555);
        int ranks = 1 + (int)(testing_random(&seed) % 34);
        rw_plan *plan = make_plan(machines[trial % 3], cpus, ranks, RW_BIND_EXCLUSIVE);
        for (int rank = 0; rank < ranks; rank++) {
            uint64_t own = 0;
            for (int i = 0; i < plan->ranks[rank]->cpu_count; i++)
                own |= (uint64_t)1 << plan->ranks[rank]->cpus[i];
            uint64_t whole = ((own | own >> 1) & 0x5555555555555555) * 3;
            assert_true(own != 0);
            assert_int_equal(own, whole & allowed);
            assert_true(ranks > cores || ((own & covered) == 0 && !plan->ranks[rank]->shares_cores));
            covered |= own;
        }
        rw_plan_destroy(plan);
    }
}

TEST(bad_requests_are_named)
{
    static const struct {
        const char *cpus, *message;
    } masks[] = {{"", "is empty"},
                 {"3-1", "malformed"},
                 {"1x", "malformed"},
                 {"1,,2", "malformed"},
                 {"-1", "malformed"},
                 {"0-", "malformed"},
                 {"0-99999999999", "below 8192"},
                 {"16-31", "mask is empty: the topology allows CPUs \"0-15\", and 16-31"}};
    rw_topology_options options = RW_TOPOLOGY_OPTIONS_INIT;
    rw_topology *topology;
    options.xml_path = TWO_SOCKETS;
    for (size_t i = 0; i < COUNT(masks); i++) {
        options.cpu_list = masks[i].cpus;
        assert_fails(rw_topology_create(&options, &topology), RW_ERR_INVALID, masks[i].message);
        assert_null(topology);
    }
    options.cpu_list = NULL;
    assert_ok(rw_topology_create(&options, &topology));
    rw_plan *plan;
    assert_fails(rw_plan_create(topology, RW_PLAN_MAX_RANKS + 1, RW_BIND_DEFAULT, &plan), RW_ERR_INVALID,
                 "4097");
    setenv("RANKWISE_BIND", "cores", 1);
    assert_fails(rw_plan_create(topology, 1, RW_BIND_DEFAULT, &plan), RW_ERR_INVALID,
                 "RANKWISE_BIND: \"cores\"");
    unsetenv("RANKWISE_BIND");
    assert_ok(rw_plan_create(topology, 2, RW_BIND_DEFAULT, &plan));
    assert_fails(rw_plan_apply(plan, 2), RW_ERR_INVALID, "local rank 2");
    assert_fails(rw_plan_apply(plan, 0), RW_ERR_STATE, "recorded topology");
    rw_plan_destroy(plan);
    rw_topology_destroy(topology);

    options.xml_path = testing_write("cut.xml", "<topology version=\"2.0\"><object type=");
    assert_fails(rw_topology_create(&options, &topology), RW_ERR_FORMAT, "cut.xml is damaged");
    options.xml_path = testing_path("absent.xml");
    assert_fails(rw_topology_create(&options, &topology), RW_ERR_NOT_FOUND, "absent.xml");
    options.xml_path = NULL;
    options.synthetic = "socks:2";
    assert_fails(rw_topology_create(&options, &topology), RW_ERR_INVALID, "socks:2");
}

static void an_imagined_machine_past_a_limit_is_refused_before_it_is_built(void **state)
{
    (void)state;
    static const char *const huge[] = {
        "core:10000 pu:2",
        "package:3 core:1024 pu:3",
        "100 100 100",
        "Package:0x100(memory=1GB) [numa] core:0400 pu:1",
        "core:4294967296 pu:4294967296",
        "core:-1 pu:1",
        "pu:1025",
        "l1i:1024 pu:8",
        "pu:2(indexes=0,4000000000)",
        "pu:2(indexes=0,-1)",
        "package:8 core:1024 [numa][numa] pu:1",
        "8 1024 1 1 1 1 1 1 1 1",
    };
    rw_topology *topology;
    rw_topology_options options = RW_TOPOLOGY_OPTIONS_INIT;
    for (size_t i = 0; i < COUNT(huge); i++) {
        options.synthetic = huge[i];
        assert_fails(rw_topology_create(&options, &topology), RW_ERR_OVERFLOW, "at most 8192 CPUs");
    }
    setenv("HWLOC_SYNTHETIC", huge[0], 1);
    assert_fails(rw_topology_create(NULL, &topology), RW_ERR_OVERFLOW, huge[0]);
    unsetenv("HWLOC_SYNTHETIC");

    options.synthetic = "package:16 [numa(memory=64GB)] l3:8(size=32MB) core:32 pu:2(indexes=2*4096:1*2)";
    assert_ok(rw_topology_create(&options, &topology));
    assert_int_equal(topology->allowed_cpu_count, 8192);
    rw_topology_destroy(topology);
}

int main(void)
{
    unsetenv("CUDA_VISIBLE_DEVICES");
    unsetenv("RANKWISE_BIND");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_get_whole_cores_beside_their_own_gpus),
        cmocka_unit_test(without_gpus_ranks_spread_over_nodes_and_caches),
        cmocka_unit_test(threads_fit_the_rank_s_share),
        cmocka_unit_test(any_cpuset_with_enough_cores_gives_disjoint_whole_cores),
        cmocka_unit_test(bad_requests_are_named),
        cmocka_unit_test(an_imagined_machine_past_a_limit_is_refused_before_it_is_built),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
