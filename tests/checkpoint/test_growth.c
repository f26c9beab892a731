/* Counts the names that are looked at, as steps pile up. */
#include "fixture.h"

#include "base/file.h"

#include <dirent.h>
#include <sys/stat.h>

#define FEW 20
#define MANY 200

static long looks;

/* The linker's --wrap fixes these names. */
/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses) */
#define COUNTED(type, name, parameters, arguments)                                                           \
    type __real_##name parameters;                                                                           \
    type __wrap_##name parameters;                                                                           \
    type __wrap_##name parameters                                                                            \
    {                                                                                                        \
        looks++;                                                                                             \
        return __real_##name arguments;                                                                      \
    }

COUNTED(int, open64, (const char *path, int flags, mode_t mode), (path, flags, mode))
COUNTED(int, stat64, (const char *path, struct stat *info), (path, info))
COUNTED(int, lstat64, (const char *path, struct stat *info), (path, info))
COUNTED(int, access, (const char *path, int mode), (path, mode))
COUNTED(struct dirent *, readdir64, (DIR * listing), (listing))

/* Nothing here outlives the process, so nothing need wait for the disk. */
int __wrap_fsync(int fd);
int __wrap_fsync(int fd)
{
    (void)fd;
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */

static rw_store *open_store(const char *run_dir, uint64_t keep_last, uint64_t keep_every)
{
    rw_store_options options = RW_STORE_OPTIONS_INIT;
    options.keep_last = keep_last;
    options.keep_every = keep_every;
    rw_store *store;
    assert_ok(rw_store_open(NULL, run_dir, &options, &store));
    return store;
}

/* The looks of the last two saves, in a run of `steps`. */
static long cost_of_saving(const char *run_dir, uint64_t steps, uint64_t keep_last, uint64_t keep_every)
{
    rw_store *store = open_store(run_dir, keep_last, keep_every);
    rw_tensor tensor = make_tensor("w", RW_INT8, flat_shard(4, 0, 4), 0);
    for (uint64_t step = 1; step <= steps; step++) {
        looks = step == steps - 1 ? 0 : looks;
        assert_ok(save_step(store, step, &tensor, 1));
    }
    long cost = looks;
    drop_tensor(tensor);
    rw_store_close(store);
    assert_true(cost > 0);
    return cost;
}

static long cost_of_listing(const char *run_dir)
{
    uint64_t *steps;
    size_t count;
    looks = 0;
    assert_ok(rw_checkpoint_list(run_dir, &steps, &count));
    for (size_t i = 0; i < count; i++) {
        rw_checkpoint *checkpoint;
        assert_ok(rw_checkpoint_open(run_dir, steps[i], &checkpoint));
        rw_checkpoint_close(checkpoint);
    }
    rw_free(steps);
    assert_true(looks >= 3 * (long)count);
    return looks;
}

TEST(a_save_costs_the_same_however_many_steps_are_kept_and_a_listing_is_linear)
{
    assert_int_equal(cost_of_saving("few", FEW, 0, 0), cost_of_saving("many", MANY, 0, 0));
    assert_int_equal(cost_of_saving("few-nth", FEW, 2, 2), cost_of_saving("many-nth", MANY, 2, 2));
    assert_int_equal(cost_of_saving("few-last", FEW, FEW - 5, 0),
                     cost_of_saving("many-last", MANY, MANY - 5, 0));
    assert_true(cost_of_listing("many") <= cost_of_listing("few") * MANY / FEW);
}

TEST(steps_that_others_add_or_remove_between_saves_are_noticed)
{
    rw_store *store = open_store("run", 3, 0);
    for (uint64_t step = 1; step <= 3; step++)
        assert_ok(save_step(store, step, NULL, 0));
    assert_int_equal(rename("run/checkpoints/step-000000003", "aside"), 0);
    assert_ok(save_step(store, 3, NULL, 0));
    assert_string_equal(steps_in("run"), "1 2 3");
    assert_int_equal(rename("aside", "run/checkpoints/step-000000009"), 0);
    assert_fails(save_step(store, 4, NULL, 0), RW_ERR_STATE, "already has step 9");
    assert_int_equal(rename("run/checkpoints/step-000000009", "aside"), 0);
    assert_ok(save_step(store, 4, NULL, 0));
    assert_ok(rwi_make_directories("run/checkpoints/step-000000007"));
    assert_ok(save_step(store, 5, NULL, 0));
    assert_string_equal(steps_in("run"), "3 4 5");
    assert_false(exists("run/checkpoints/step-000000007"));
    rw_store_close(store);
}

int main(void)
{
    if (chdir(testing_path(".")) != 0)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_save_costs_the_same_however_many_steps_are_kept_and_a_listing_is_linear),
        cmocka_unit_test(steps_that_others_add_or_remove_between_saves_are_noticed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
