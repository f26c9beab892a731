/* --async-save and tags. The ranks' files are held back or failed here, so nothing depends on timing. */
#include "toy.h"

#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#define EVERY_2 "--async-save --save-interval 2"

/* Creating a file whose path has such a part waits, or fails. */
static _Atomic(const char *) held, failing;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
int __real_open64(const char *path, int flags, mode_t mode);
int __wrap_open64(const char *path, int flags, mode_t mode);

int __wrap_open64(const char *path, int flags, mode_t mode)
{
    for (const char *part; (flags & O_CREAT) && (part = held) && strstr(path, part);)
        usleep(200);
    const char *part = failing;
    if (!(flags & O_CREAT) || !part || !strstr(path, part))
        return __real_open64(path, flags, mode);
    errno = EIO;
    return -1;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static int let_files_be(void **state)
{
    (void)state;
    held = failing = NULL;
    return 0;
}

static int run_reference(void **state)
{
    (void)state;
    return toy_run((toy_plan){"reference", "--save-interval 2"}).status;
}

static void assert_same_trace(const char *name, const char *other)
{
    char *expected = strdup(toy_read(other, "trace.jsonl"));
    assert_string_equal(toy_read(name, "trace.jsonl"), expected);
    free(expected);
}

static void read_step(const char *name, uint64_t step, uint32_t values[2][TOY_ELEMENTS])
{
    rw_checkpoint *checkpoint;
    rw_shard *whole;
    assert_ok(rw_checkpoint_open(testing_path(name), step, &checkpoint));
    assert_ok(rw_shard_create_whole((int64_t[]){TOY_ELEMENTS}, 1, NULL, &whole));
    rw_tensor tensors[] = {{"model/whole", RW_UINT32, whole, values[0]},
                           {"model/cut", RW_UINT32, whole, values[1]}};
    assert_ok(rw_checkpoint_read(checkpoint, tensors, 2));
    rw_shard_destroy(whole);
    rw_checkpoint_close(checkpoint);
}

static void assert_step_is_the_references(const char *name, uint64_t step)
{
    uint32_t expected[2][TOY_ELEMENTS], found[2][TOY_ELEMENTS];
    read_step("reference", step, expected);
    read_step(name, step, found);
    assert_memory_equal(found, expected, sizeof found);
}

static bool has_step(const toy *self, uint64_t step)
{
    const char *run_dir;
    rw_checkpoint *checkpoint = NULL;
    bool found = rw_options_text(rw_run_options(self->run), "run-dir", &run_dir) == RW_OK &&
                 rw_checkpoint_open(run_dir, step, &checkpoint) == RW_OK;
    rw_checkpoint_close(checkpoint);
    return found;
}

/* No file is written before the next two steps have changed every weight. */
static rw_status hold_each_save(toy *self, uint64_t step, void *context)
{
    (void)context;
    static const char *const files[] = {"000000002/rank-", "000000004/rank-", "000000006/rank-",
                                        "000000008/rank-", "000000010/rank-", NULL};
    uint64_t saving = 0;
    rank_expect(rw_run_is_saving(self->run, &saving) == (step > 2));
    rank_expect(step <= 2 || (saving == (step - 1) / 2 * 2 && !has_step(self, saving)));
    rank_expect(step <= 4 || has_step(self, saving - 2));
    RWI_TRY(rw_comm_barrier(rw_run_comm(self->run), "the test"));
    if (step % 2 == 0 && self->rank == 0)
        held = files[step / 2 - 1];
    return rw_comm_barrier(rw_run_comm(self->run), "the test");
}

TEST(a_step_keeps_its_own_values_and_the_trace_its_bytes_on_every_layout)
{
    const toy_plan layouts[] = {
        {"one", EVERY_2, 1},
        {"dp3", EVERY_2, 3},
        {"tp2", EVERY_2 " --tensor-model-parallel-size 2", 4},
        {"pp2", EVERY_2 " --tensor-model-parallel-size 2 --pipeline-model-parallel-size 2", 4},
    };
    for (size_t i = 0; i < RWI_COUNT(layouts); i++) {
        toy_plan plan = layouts[i];
        plan.hook = hold_each_save;
        assert_true(toy_ok(plan).progress[0].saved);
        assert_string_equal(toy_saved_steps(plan.name), "2 4 6 8 10 12");
        for (uint64_t step = 2; step <= 12; step += 2)
            assert_step_is_the_references(plan.name, step);
        assert_same_trace(plan.name, "reference");
    }
}

static rw_status release_late(toy *self, uint64_t step, void *context)
{
    (void)self, (void)context;
    if (step == 590)
        held = NULL;
    return RW_OK;
}

TEST(the_trace_is_whole_though_a_save_outlasts_many_flushes)
{
#define LONG "--train-iters 600 --save-interval 300 --trace-interval 70"
    toy_ok((toy_plan){"long", LONG});
    held = "/rank-";
    toy_ok((toy_plan){"long-async", LONG " --async-save", 2, .hook = release_late});
    assert_same_trace("long-async", "long");
}

TEST(a_stop_waits_for_the_save_in_flight_and_a_resume_carries_on)
{
    toy_result stopped = toy_ok((toy_plan){"stopped", EVERY_2 " --exit-interval 5", 2});
    assert_true(stopped.progress[1].saved);
    assert_string_equal(toy_saved_steps("stopped"), "2 4 5");
    toy_ok((toy_plan){"stopped", EVERY_2 " --keep-last 2", 3});
    assert_string_equal(toy_saved_steps("stopped"), "10 12");
    assert_step_is_the_references("stopped", 10);
}

/* From step 1000 to 2000 nothing but the ends of ordinary steps can take the save on. Those steps are slowed,
 * so that it has a minute. */
#define RARELY "--async-save --train-iters 3000 --save-interval 1000"

static rw_status stop_after_the_commit(toy *self, uint64_t step, void *context)
{
    (void)context;
    if (step <= 1000)
        return RW_OK;
    rank_expect(step < 2000);
    if (rw_run_is_saving(self->run, NULL)) {
        usleep((useconds_t)(step - 1000) * 120);
        return RW_OK;
    }
    rank_expect(has_step(self, 1000));
    rw_run_request_stop(self->run);
    return RW_OK;
}

TEST(the_ends_of_later_steps_commit_it)
{
    toy_result result = toy_ok((toy_plan){"later", RARELY, 2, .hook = stop_after_the_commit});
    assert_int_equal(result.progress[0].stop, RW_STOP_REQUEST);
}

TEST(a_failure_behind_the_loop_is_raised_on_every_rank)
{
    failing = "000001000/rank-00001";
    toy_result result = toy_run(
        (toy_plan){"failed", RARELY " --tensor-model-parallel-size 3", 3, .hook = stop_after_the_commit});
    for (int rank = 0; rank < 3; rank++) {
        assert_int_equal(result.outcomes[rank].status, RW_ERR_IO);
        assert_non_null(strstr(result.outcomes[rank].error, "step 1000 is not saved"));
    }
    assert_int_equal(result.exit_code, 1);
    assert_int_not_equal(access(testing_path("failed/checkpoints/step-000001000"), F_OK), 0);
}

static rw_status drift_for_one_step(toy *self, uint64_t step, void *context)
{
    (void)context;
    /* Each step triples a weight, so this takes the change back before the next save could see it. */
    if (self->rank == 1 && (step == 4 || step == 5))
        self->whole[TOY_ELEMENTS - 1] += step == 4 ? 1 : -3u;
    return RW_OK;
}

TEST(a_step_whose_replicas_differed_is_never_committed)
{
    assert_fails(toy_run((toy_plan){"drift", EVERY_2, 2, .hook = drift_for_one_step}).status, RW_ERR_MISMATCH,
                 "after step 4, replicas of \"model/whole\" differ");
    assert_string_equal(toy_saved_steps("drift"), "2");
    assert_int_not_equal(access(testing_path("drift/checkpoints/step-000000004"), F_OK), 0);
}

static rw_status give_up(toy *self, uint64_t step, void *context)
{
    (void)self, (void)context;
    return step == 3 ? rwi_fail(RW_ERR_STATE, "the program's own fault") : RW_OK;
}

TEST(after_a_programs_failure_one_rank_commits_and_several_leave_the_step_unfinished)
{
    assert_fails(toy_run((toy_plan){"alone", EVERY_2, 1, .hook = give_up}).status, RW_ERR_STATE, "own fault");
    assert_step_is_the_references("alone", 2);
    toy_ok((toy_plan){"alone", EVERY_2});
    assert_same_trace("alone", "reference");
    assert_fails(toy_run((toy_plan){"several", EVERY_2, 2, .hook = give_up}).status, RW_ERR_STATE,
                 "own fault");
    assert_string_equal(toy_saved_steps("several"), "");
    toy_ok((toy_plan){"several", EVERY_2});
    assert_same_trace("several", "reference");
}

static const char *tags_of(const char *name)
{
    static char text[256];
    rw_tag *tags;
    size_t count, length = 0;
    assert_ok(rw_checkpoint_list_tags(testing_path(name), &tags, &count));
    text[0] = '\0';
    for (size_t i = 0; i < count; i++)
        length +=
            (size_t)snprintf(text + length, sizeof text - length, "%s=%d ", tags[i].name, (int)tags[i].step);
    rw_free(tags);
    return text;
}

static rw_status tag_some(toy *self, uint64_t step, void *context)
{
    (void)context;
    if (step == 1)
        RWI_TRY(rw_run_save_tagged(self->run, "first"));
    return step == 1 || step == 3 || step == 6 ? rw_run_save_tagged(self->run, "best") : RW_OK;
}

TEST(retention_spares_the_steps_that_tags_name_now)
{
    toy_ok((toy_plan){"tags", EVERY_2 " --keep-last 1 --exit-interval 5", 2, .hook = tag_some});
    assert_string_equal(toy_saved_steps("tags"), "1 3 5");
    toy_ok((toy_plan){"tags", EVERY_2 " --keep-last 1", 3, .hook = tag_some});
    assert_string_equal(toy_saved_steps("tags"), "1 6 12");
    assert_string_equal(tags_of("tags"), "best=6 first=1 ");
    char options[4096];
    snprintf(options, sizeof options, "--load %s", testing_path("tags/checkpoints/tags/best"));
    assert_int_equal(toy_ok((toy_plan){"from-best", options, 2}).first_step, 6);
    assert_step_is_the_references("from-best", 12);
}

TEST(a_promise_of_a_step_that_never_came_does_not_move_the_tag_later)
{
    toy_ok((toy_plan){"promise", "--exit-interval 3"});
    testing_write("promise/checkpoints/tags/best", "{\"step\": 4, \"until_then\": 3}");
    testing_write("promise/checkpoints/tags/new", "{\"step\": 4, \"until_then\": null}");
    assert_string_equal(tags_of("promise"), "best=3 ");
    toy_ok((toy_plan){"promise", "--exit-interval 4 --keep-last 1"});
    assert_string_equal(tags_of("promise"), "best=3 ");
    assert_string_equal(toy_saved_steps("promise"), "3 4");
}

TEST(with_a_damaged_tag_retention_removes_nothing)
{
    toy_ok((toy_plan){"damaged", "--exit-interval 3"});
    testing_write("damaged/checkpoints/tags/best", "{\"st");
    toy_ok((toy_plan){"damaged", "--keep-last 1"});
    assert_string_equal(toy_saved_steps("damaged"), "3 12");
    rw_checkpoint *checkpoint;
    assert_fails(rw_checkpoint_open_tagged(testing_path("damaged"), "best", &checkpoint), RW_ERR_FORMAT,
                 "is damaged");
}

static rw_status tag_by_rank(toy *self, uint64_t step, void *names)
{
    (void)step;
    return rw_run_save_tagged(self->run, ((const char **)names)[self->rank]);
}

TEST(bad_tags_and_ranks_that_differ_are_refused)
{
    const char *bad[] = {"",
                         "../best",
                         ".hidden",
                         "best.tmp-1",
                         "a b",
                         NULL,
                         "0123456789012345678901234567890123456789012345678901234567890123"};
    for (size_t i = 0; i < RWI_COUNT(bad); i++)
        assert_fails(toy_run((toy_plan){"bad", .hook = tag_by_rank, .context = &bad[i]}).status,
                     RW_ERR_INVALID, "cannot be a tag");
    const char *two[] = {"best", "last"};
    assert_fails(toy_run((toy_plan){"bad", "", 2, .hook = tag_by_rank, .context = two}).status,
                 RW_ERR_MISMATCH, "the tag \"last\"");
    assert_fails(toy_run((toy_plan){.hook = tag_by_rank, .context = two}).status, RW_ERR_STATE,
                 "nowhere to save");
}

TEST(a_program_that_marks_nothing_cannot_leave_out_frozen_tensors)
{
    assert_fails(toy_run((toy_plan){"unmarked", "--no-save-frozen"}).status, RW_ERR_UNSUPPORTED,
                 "does not say which of its tensors are frozen");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_step_keeps_its_own_values_and_the_trace_its_bytes_on_every_layout,
                                  let_files_be),
        cmocka_unit_test_teardown(the_trace_is_whole_though_a_save_outlasts_many_flushes, let_files_be),
        cmocka_unit_test_teardown(a_stop_waits_for_the_save_in_flight_and_a_resume_carries_on, let_files_be),
        cmocka_unit_test_teardown(the_ends_of_later_steps_commit_it, let_files_be),
        cmocka_unit_test_teardown(a_failure_behind_the_loop_is_raised_on_every_rank, let_files_be),
        cmocka_unit_test_teardown(a_step_whose_replicas_differed_is_never_committed, let_files_be),
        cmocka_unit_test_teardown(
            after_a_programs_failure_one_rank_commits_and_several_leave_the_step_unfinished, let_files_be),
        cmocka_unit_test_teardown(retention_spares_the_steps_that_tags_name_now, let_files_be),
        cmocka_unit_test_teardown(a_promise_of_a_step_that_never_came_does_not_move_the_tag_later,
                                  let_files_be),
        cmocka_unit_test_teardown(with_a_damaged_tag_retention_removes_nothing, let_files_be),
        cmocka_unit_test_teardown(bad_tags_and_ranks_that_differ_are_refused, let_files_be),
        cmocka_unit_test_teardown(a_program_that_marks_nothing_cannot_leave_out_frozen_tensors, let_files_be),
    };
    return cmocka_run_group_tests(tests, run_reference, NULL);
}
