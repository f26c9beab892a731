/* Fails the library's Nth allocation, for every N: the answer must be the right one or RW_ERR_NOMEM. */
#include "testing.h"

#include <rankwise/hw.h>

static long until_failure = -1;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
void *__real_calloc(size_t count, size_t size), *__real_realloc(void *memory, size_t bytes);
void *__wrap_calloc(size_t count, size_t size), *__wrap_realloc(void *memory, size_t bytes);

void *__wrap_calloc(size_t count, size_t size)
{
    return until_failure-- == 0 ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *memory, size_t bytes)
{
    return until_failure-- == 0 ? NULL : __real_realloc(memory, bytes);
}
// NOLINTEND(bugprone-reserved-identifier)

static void fail_each_allocation(rw_status (*attempt)(void))
{
    long failures = 0;
    for (bool has_failed = true; has_failed; failures += has_failed) {
        until_failure = failures;
        rw_status status = attempt();
        has_failed = until_failure < 0;
        until_failure = -1;
        assert_int_equal(status, has_failed ? RW_ERR_NOMEM : RW_OK);
    }
    assert_true(failures > 5);
}

static rw_status discover(void)
{
    static const char *const step[] = {"SLURM_STEP_ID=0", "SLURM_PROCID=1", "SLURM_NTASKS=2",
                                       "SLURM_STEP_NODELIST=n[1-2]", NULL};
    rw_launch *launch;
    rw_status status = rw_launch_discover(step, &launch);
    if (status == RW_OK)
        assert_string_equal(launch->master_addr, "n1");
    rw_launch_destroy(launch);
    return status;
}

static rw_status list_gpus(void)
{
    rw_gpus_options options = RW_GPUS_OPTIONS_INIT;
    options.nvml_library = TEST_LIB "/nvml/libnvidia-ml.so.1";
    rw_gpus *gpus;
    rw_status status = rw_gpus_create(&options, &gpus);
    if (status == RW_OK)
        assert_true(gpus->visible[0]->is_mig_instance);
    rw_gpus_destroy(gpus);
    return status;
}

static rw_status plan_ranks(void)
{
    rw_topology_options options = RW_TOPOLOGY_OPTIONS_INIT;
    options.xml_path = TWO_SOCKETS;
    rw_topology *topology;
    rw_plan *plan = NULL;
    rw_status status = rw_topology_create(&options, &topology);
    if (status == RW_OK)
        status = rw_plan_create(topology, 2, RW_BIND_EXCLUSIVE, &plan);
    if (status == RW_OK)
        assert_int_equal(plan->ranks[1]->cpus[0], getenv("CUDA_VISIBLE_DEVICES") ? 4 : 6);
    rw_plan_destroy(plan);
    rw_topology_destroy(topology);
    return status;
}

static rw_status bind_again(void)
{
    rw_bind_options options = RW_BIND_OPTIONS_INIT;
    options.again = true;
    rw_binding *binding;
    rw_status status = rw_bind(&options, &binding);
    rw_free(binding);
    return status;
}

TEST(any_allocation_may_fail)
{
    setenv("HWLOC_PLUGINS_PATH", "/nonexistent", 1); /* Loading them would be most of this test's time. */
    setenv("FAKE_NVML", "gpus=3;handle.0=15;mig.1=3", 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    fail_each_allocation(discover);
    fail_each_allocation(list_gpus);
    fail_each_allocation(plan_ranks);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    fail_each_allocation(plan_ranks);
    fail_each_allocation(bind_again);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
