/* Binding this very process, as the kernel reports it. */
#include "testing.h"

#include <rankwise/hw.h>

#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define THREADS 4

static atomic_bool stopping;

static void *idle(void *unused)
{
    (void)unused;
    while (!stopping)
        usleep(1000);
    return NULL;
}

static void *return_at_once(void *unused)
{
    return unused;
}

/* Keeps threads coming and going while the others are being bound. */
static void *churn(void *unused)
{
    for (pthread_t child; !stopping && pthread_create(&child, NULL, return_at_once, NULL) == 0; usleep(100))
        pthread_join(child, NULL);
    return unused;
}

/* Copies the first line that contains `key`, from the key on. */
static bool find_line(const char *path, const char *key, char line[4096])
{
    FILE *stream = fopen(path, "re");
    const char *found = NULL;
    while (stream && !found && fgets(line, 4096, stream))
        found = strstr(line, key);
    if (found)
        memmove(line, found, strlen(found) + 1);
    if (stream)
        fclose(stream);
    return found != NULL;
}

static void assert_threads_run_on(const char *cpu_list)
{
    glob_t statuses;
    assert_int_equal(glob("/proc/self/task/*/status", 0, NULL, &statuses), 0);
    char expected[4096], line[4096];
    snprintf(expected, sizeof expected, "Cpus_allowed_list:\t%s\n", cpu_list);
    int checked = 0;
    for (size_t i = 0; i < statuses.gl_pathc; i++) {
        if (find_line(statuses.gl_pathv[i], "Cpus_allowed_list:", line)) {
            assert_string_equal(line, expected);
            checked++;
        }
    }
    assert_true(checked > THREADS);
    globfree(&statuses);
}

static void assert_memory_policy(const rw_binding *binding)
{
    int policy;
    char line[4096];
    if (binding->numa_node_count > 1 || syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) != 0) {
        puts("skipped: the memory policy is forbidden here, or names several nodes");
        return;
    }
    char expected[64];
    snprintf(expected, sizeof expected, binding->numa_node_count ? " prefer:%s " : " default %s",
             binding->numa_list);
    assert_true(find_line("/proc/thread-self/numa_maps", expected, line));
}

static rw_binding *bind_as(int local_rank, rw_bind_strategy strategy, bool again)
{
    rw_bind_options options = RW_BIND_OPTIONS_INIT;
    options.local_rank = local_rank;
    options.local_world_size = 2;
    options.strategy = strategy;
    options.again = again;
    rw_binding *binding;
    assert_ok(rw_bind(&options, &binding));
    assert_threads_run_on(binding->cpu_list);
    assert_memory_policy(binding);
    return binding;
}

TEST(running_threads_are_bound_once_or_again_from_the_original_mask)
{
    rw_topology *machine;
    assert_ok(rw_topology_create(NULL, &machine));
    if (machine->allowed_core_count < 2) {
        rw_topology_destroy(machine);
        puts("skipped: this needs two cores");
        skip();
        return;
    }
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, i ? idle : churn, NULL), 0);

    rw_binding *first = bind_as(0, RW_BIND_EXCLUSIVE, false), *cached = bind_as(1, RW_BIND_EXCLUSIVE, false);
    assert_string_equal(first->outcome, "bound");
    assert_true(first->core_count < machine->allowed_core_count);
    assert_string_equal(cached->cpu_list, first->cpu_list);

    rw_binding *second = bind_as(1, RW_BIND_EXCLUSIVE, true);
    for (int i = 0; i < first->cpu_count; i++) {
        for (int j = 0; j < second->cpu_count; j++)
            assert_int_not_equal(first->cpus[i], second->cpus[j]);
    }
    rw_binding *freed = bind_as(1, RW_BIND_NONE, true);
    assert_string_equal(freed->outcome, "unbound");
    assert_string_equal(freed->cpu_list, machine->allowed_cpu_list);

    stopping = true;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    rw_free(first);
    rw_free(cached);
    rw_free(second);
    rw_free(freed);
    rw_topology_destroy(machine);
}

TEST(a_rank_beyond_the_node_is_refused)
{
    rw_bind_options options = RW_BIND_OPTIONS_INIT;
    options.again = true;
    options.local_rank = options.local_world_size = 2;
    assert_fails(rw_bind(&options, NULL), RW_ERR_INVALID, "local rank 2 of 2");
}

TEST(variables_that_miss_ranks_which_have_met_are_not_believed)
{
    rw_bind_options options = RW_BIND_OPTIONS_INIT;
    options.again = true;
    options.known_world_size = 2;
    /* First no variable speaks of the ranks, and then one is left alone, as by Lightning's ddp_spawn. */
    for (int round = 0; round < 2; round++) {
        rw_binding *binding;
        assert_ok(rw_bind(&options, &binding));
        assert_string_equal(binding->outcome, "unbound");
        assert_int_equal(binding->local_rank, RW_UNKNOWN);
        assert_int_equal(binding->threads, 1);
        rw_free(binding);
        setenv("LOCAL_RANK", "1", 1);
    }
    options.known_world_size = 1;
    assert_fails(rw_bind(&options, NULL), RW_ERR_INVALID, "LOCAL_RANK=1");
    unsetenv("LOCAL_RANK");
}

int main(void)
{
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    setenv("ROCR_VISIBLE_DEVICES", "", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(running_threads_are_bound_once_or_again_from_the_original_mask),
        cmocka_unit_test(a_rank_beyond_the_node_is_refused),
        cmocka_unit_test(variables_that_miss_ranks_which_have_met_are_not_believed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
