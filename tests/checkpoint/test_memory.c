/* Fails allocation N of a save and of a resume, for every N, Jansson's included. */
#include "fixture.h"

#include "checkpoint/store.h"

#include <glob.h>
#include <jansson.h>
#include <math.h>

static long allocations, failing;

static bool is_refused(void)
{
    return ++allocations == failing;
}

/* The linker's --wrap fixes these names. */
/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t bytes);
void *__wrap_malloc(size_t bytes);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *memory, size_t bytes);

void *__wrap_malloc(size_t bytes)
{
    return is_refused() ? NULL : __real_malloc(bytes);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return is_refused() ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *memory, size_t bytes)
{
    return is_refused() ? NULL : __real_realloc(memory, bytes);
}

/* Nothing here outlives the process, so nothing need wait for the disk. */
int __wrap_fsync(int fd);
int __wrap_fsync(int fd)
{
    (void)fd;
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */

#define METADATA "{\"a text that is longer than Jansson's first buffer\": [1, 2]}"

typedef struct scene {
    rw_store *store;
    rw_tensor tensors[2];
    rw_checkpoint_info info;
} scene;

static void reopen(scene *setting, const char *run_dir)
{
    rw_store_close(setting->store);
    rw_store_options options = RW_STORE_OPTIONS_INIT;
    options.keep_last = 2;
    assert_ok(rw_store_open(NULL, run_dir, &options, &setting->store));
}

static scene set_up(const char *name)
{
    scene made = {.info = RW_CHECKPOINT_INFO_INIT};
    made.info.metadata = METADATA;
    made.tensors[0] = make_tensor("model/a.name.of.some.length", RW_INT64, flat_shard(9, 0, 9), 0);
    made.tensors[1] = make_tensor("model/b", RW_INT8, flat_shard(5, 0, 5), 1);
    reopen(&made, testing_path(name));
    return made;
}

static void tear_down(scene *setting)
{
    rw_store_close(setting->store);
    drop_tensor(setting->tensors[0]);
    drop_tensor(setting->tensors[1]);
}

/* Returns whether the allocation that was to fail was reached. */
static bool stop_failing(void)
{
    bool reached = allocations >= failing;
    failing = 0;
    return reached;
}

static void fail_allocation(long number)
{
    allocations = 0;
    failing = number;
}

static void expect_whole(const scene *setting, rw_checkpoint *checkpoint)
{
    assert_string_equal(rw_checkpoint_get_info(checkpoint)->metadata, METADATA);
    assert_ok(read_and_compare(checkpoint, setting->tensors[0]));
    assert_ok(read_and_compare(checkpoint, setting->tensors[1]));
}

static void expect_nothing_moved_aside(const char *run_dir)
{
    char pattern[4096];
    glob_t found;
    snprintf(pattern, sizeof pattern, "%s/checkpoints/damaged-*", run_dir);
    assert_int_equal(glob(pattern, 0, NULL, &found), GLOB_NOMATCH);
}

TEST(a_save_is_whole_or_absent)
{
    scene setting = set_up("saves");
    const char *run_dir = testing_path("saves");
    for (setting.info.step = 0; setting.info.step < 2; setting.info.step++)
        assert_ok(rw_store_save(setting.store, &setting.info, setting.tensors, 2));
    bool reached = true;
    for (long number = 1; reached; number++) {
        fail_allocation(number);
        rw_status status = rw_store_save(setting.store, &setting.info, setting.tensors, 2);
        reached = stop_failing();
        if (!reached)
            assert_ok(status);
        /* A lack of memory inside a collective ends the communicator. */
        if (status != RW_OK)
            reopen(&setting, run_dir);
        setting.info.step += status == RW_OK;
        rw_checkpoint *checkpoint;
        assert_ok(rw_checkpoint_open(run_dir, RW_NEWEST_STEP, &checkpoint));
        assert_int_equal(rw_checkpoint_get_info(checkpoint)->step, setting.info.step - 1);
        expect_whole(&setting, checkpoint);
        rw_checkpoint_close(checkpoint);
        expect_nothing_moved_aside(run_dir);
    }
    tear_down(&setting);
}

/* Like a job's first, each save must read the step before, which may have been saved without counts. */
TEST(a_lack_of_memory_never_costs_the_last_finite_step)
{
    scene setting = set_up("diverged");
    float values[] = {0, 0, 0};
    rw_tensor weights = {"model/w", RW_FLOAT32, flat_shard(3, 0, 3), values};
    for (setting.info.step = 1; setting.info.step <= 2; setting.info.step++)
        assert_ok(rw_store_save(setting.store, &setting.info, &weights, 1));
    values[1] = NAN;
    bool reached = true;
    for (long number = 1; reached; number++, setting.info.step++) {
        setting.store->latest.has_counts = false;
        fail_allocation(number);
        rw_status status = rw_store_save(setting.store, &setting.info, &weights, 1);
        reached = stop_failing();
        assert_true(status == RW_OK || reached);
        if (status != RW_OK)
            reopen(&setting, testing_path("diverged"));
        /* A save that could not judge removes nothing, and each step left would add allocations to the next.
         */
        setting.info.step++;
        assert_ok(rw_store_save(setting.store, &setting.info, &weights, 1));
        assert_true(exists("diverged/checkpoints/step-000000002/manifest.json"));
    }
    char kept[64];
    snprintf(kept, sizeof kept, "2 %d %d", (int)setting.info.step - 1, (int)setting.info.step);
    assert_ok(rw_store_save(setting.store, &setting.info, &weights, 1));
    assert_string_equal(steps_in(testing_path("diverged")), kept);
    rw_shard_destroy((rw_shard *)weights.shard);
    tear_down(&setting);
}

TEST(a_resume_never_takes_a_lack_of_memory_for_damage)
{
    scene setting = set_up("resumes");
    for (setting.info.step = 1; setting.info.step <= 2; setting.info.step++)
        assert_ok(rw_store_save(setting.store, &setting.info, setting.tensors, 2));
    bool reached = true;
    for (long number = 1; reached; number++) {
        rw_checkpoint *checkpoint;
        fail_allocation(number);
        rw_status status = rw_store_resume(setting.store, NULL, NULL, &checkpoint);
        reached = stop_failing();
        if (status != RW_OK) {
            assert_fails(status, RW_ERR_NOMEM, "memory");
            continue;
        }
        assert_int_equal(rw_checkpoint_get_info(checkpoint)->step, 2);
        expect_whole(&setting, checkpoint);
        rw_checkpoint_close(checkpoint);
    }
    tear_down(&setting);
}

int main(void)
{
    json_set_alloc_funcs(__wrap_malloc, free);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_save_is_whole_or_absent),
        cmocka_unit_test(a_lack_of_memory_never_costs_the_last_finite_step),
        cmocka_unit_test(a_resume_never_takes_a_lack_of_memory_for_damage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
