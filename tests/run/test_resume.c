/* Saving, resuming, and the rules for what may change in between. */
#include "toy.h"

#include <stdio.h>
#include <unistd.h>

static const char *with_path(const char *before, const char *name)
{
    static char words[4096];
    snprintf(words, sizeof words, "%s %s", before, testing_path(name));
    return words;
}

TEST(a_run_that_stops_on_one_layout_after_another_ends_on_the_same_digest)
{
    uint64_t expected = toy_ok((toy_plan){0}).digest;
    const toy_plan legs[] = {
        {"hops", "--exit-interval 3 --tensor-model-parallel-size 2", 4},
        {"hops", "--exit-interval 3", 7},
        {"hops", "--exit-interval 3 --pipeline-model-parallel-size 2 --tensor-model-parallel-size 3", 6},
    };
    for (uint64_t i = 0; i < 3; i++) {
        toy_result leg = toy_ok(legs[i]);
        assert_int_equal(leg.first_step, 3 * i);
        assert_int_equal(leg.progress[0].resumed, i > 0);
        assert_true(leg.progress[0].saved && !leg.progress[0].finished);
        assert_int_equal(leg.exit_code, RW_EXIT_STOPPED);
        assert_int_not_equal(leg.digest, expected);
    }
    toy_result last = toy_ok((toy_plan){"hops", "--exit-interval 3"});
    assert_true(last.progress[0].finished);
    assert_int_equal(last.progress[0].stop, RW_STOP_NONE);
    assert_int_equal(last.progress[0].samples, 72);
    assert_int_equal(last.exit_code, 0);
    assert_int_equal(last.digest, expected);
}

TEST(a_finished_run_takes_no_step_until_it_is_extended)
{
    uint64_t digest = toy_ok((toy_plan){"done"}).digest;
    toy_result again = toy_ok((toy_plan){"done", .ranks = 2});
    assert_int_equal(again.steps_taken, 0);
    assert_int_equal(again.digest, digest);
    toy_result longer = toy_ok((toy_plan){"done", "--train-iters 15 --save-interval 2 --log-interval 3"});
    assert_int_equal(longer.steps_taken, 3);
    assert_int_equal(longer.digest, toy_ok((toy_plan){NULL, "--train-iters 15"}).digest);
    assert_string_equal(toy_saved_steps("done"), "12 14 15");
}

TEST(a_length_in_samples_follows_the_ramp_across_a_resume)
{
    /* Batches of 2, 2, 2, 4, 4, then 6 until 30 samples are reached. */
    toy_ok((toy_plan){"ramp", "--train-samples 30 --rampup-batch-size 2 2 12 --exit-interval 4", 3});
    rw_progress end = toy_ok((toy_plan){"ramp", "--train-samples 30 --rampup-batch-size 2 2 12"}).progress[0];
    assert_int_equal(end.step, 8);
    assert_int_equal(end.total_steps, 8);
    assert_int_equal(end.samples, 32);
}

TEST(retention_keeps_the_last_and_every_nth)
{
    toy_ok((toy_plan){"kept", "--save-interval 1 --keep-last 2 --keep-every 5", 2});
    assert_string_equal(toy_saved_steps("kept"), "5 10 11 12");
}

static rw_status dawdle_on_one_rank(toy *self, uint64_t step, void *context)
{
    (void)context;
    if (step == 3 && self->rank == 1)
        usleep(400000);
    return RW_OK;
}

TEST(saves_come_by_time_as_well_as_by_steps)
{
    toy_ok(
        (toy_plan){"timed", "--train-iters 4 --save-interval-in-mins 0.005", 3, .hook = dawdle_on_one_rank});
    assert_non_null(strstr(toy_saved_steps("timed"), "3 4"));
    toy_ok((toy_plan){"untimed", "--train-iters 4 --save-interval-in-mins 60 --save-interval 2", 3});
    assert_string_equal(toy_saved_steps("untimed"), "2 4");
}

TEST(skipped_steps_consume_their_samples_but_do_not_run)
{
    toy_result whole = toy_ok((toy_plan){NULL, "--skip-steps 0 4 5 11"});
    assert_int_equal(whole.steps_taken, 8);
    assert_int_equal(whole.progress[0].samples, 72);
    assert_int_not_equal(whole.digest, toy_ok((toy_plan){NULL, "--train-iters 8"}).digest);

    assert_int_equal(
        toy_ok((toy_plan){"skips", "--skip-steps 0 4 5 11 --exit-interval 5", 2}).progress[1].step, 5);
    assert_int_equal(toy_ok((toy_plan){"skips", "--skip-steps 0 4 5 11", 3}).digest, whole.digest);
    assert_string_equal(toy_saved_steps("skips"), "5 12");
    assert_non_null(
        strstr(toy_read("skips", "trace.jsonl"), "{\"step\": 6, \"samples\": 36, \"skipped\": true}\n"));
}

TEST(an_option_that_changes_results_is_refused_until_it_is_allowed)
{
    toy_ok((toy_plan){"rules", "--exit-interval 4"});
    char *options = strdup(toy_read("rules", "options.json")),
         *status = strdup(toy_read("rules", "status.json"));
    toy_result refused = toy_run((toy_plan){"rules", "--gain 3 --seed 5", 3});
    assert_fails(refused.status, RW_ERR_MISMATCH, "seed was 1234, and is now 5");
    for (int rank = 0; rank < 3; rank++)
        assert_non_null(strstr(refused.outcomes[rank].error, "gain was 1, and is now 3"));
    assert_int_equal(refused.exit_code, 1);
    assert_string_equal(toy_read("rules", "options.json"), options);
    assert_string_equal(toy_read("rules", "status.json"), status);
    free(options);
    free(status);

    assert_fails(toy_run((toy_plan){"rules", "--gain 3 --seed 5 --allow-change gain"}).status,
                 RW_ERR_MISMATCH, "seed");
    assert_fails(toy_run((toy_plan){"rules", "--gain 3 --allow-change gian"}).status, RW_ERR_INVALID, "gian");
    toy_ok((toy_plan){"rules", "--gain 3 --allow-change gain --exit-interval 4"});
    /* From here on the new value is the run's. */
    assert_fails(toy_run((toy_plan){"rules"}).status, RW_ERR_MISMATCH, "gain was 3, and is now 1");
    assert_non_null(strstr(toy_read("rules", "options.json"), "\"gain\": 3"));
    assert_true(toy_ok((toy_plan){"rules", "--gain 3"}).progress[0].finished);
}

TEST(another_data_set_is_refused_until_it_is_allowed)
{
    toy_ok((toy_plan){"data", "--exit-interval 4"});
    assert_fails(toy_run((toy_plan){"data", .ranks = 2, .data_size = 51}).status, RW_ERR_MISMATCH,
                 "has 51 samples, but the run has trained on one of 50");
    assert_fails(toy_run((toy_plan){"data", .data_salt = 1}).status, RW_ERR_MISMATCH,
                 "name \"data\" in --allow-change");
    assert_string_equal(toy_saved_steps("data"), "4");
    assert_non_null(strstr(toy_read("data", "options.json"), "\"exit-interval\": 4"));
    toy_ok((toy_plan){"data", "--allow-change data --exit-interval 4", .data_salt = 1});
    assert_fails(toy_run((toy_plan){"data"}).status, RW_ERR_MISMATCH, "content differs");
    toy_ok((toy_plan){"data", .data_salt = 1});
}

TEST(a_resume_restores_the_thread_count)
{
    assert_int_equal(toy_ok((toy_plan){0}).threads, 1);
    toy_ok((toy_plan){"threads", "--threads 3 --exit-interval 4"});
    assert_int_equal(toy_ok((toy_plan){"threads", "--exit-interval 4", 2}).threads, 3);
    assert_fails(toy_run((toy_plan){"threads", "--threads 2"}).status, RW_ERR_MISMATCH,
                 "threads was 3, and is now 2");
    assert_int_equal(toy_ok((toy_plan){"threads"}).threads, 3);
}

TEST(load_continues_another_run_only_while_this_one_has_no_step)
{
    uint64_t expected = toy_ok((toy_plan){"parent", "--save-interval 4"}).digest;
    const char *step_4 = "parent/checkpoints/step-000000004";
    toy_result child = toy_ok((toy_plan){"child", with_path("--exit-interval 6 --load", step_4), 3});
    assert_int_equal(child.first_step, 4);
    child = toy_ok((toy_plan){"child", with_path("--load", step_4), 2});
    assert_int_equal(child.first_step, 6);
    assert_int_equal(child.digest, expected);
    assert_string_equal(toy_saved_steps("parent"), "4 8 12");

    assert_int_equal(toy_ok((toy_plan){NULL, with_path("--train-iters 13 --load", "parent"), 2}).first_step,
                     12);
    assert_int_equal(toy_ok((toy_plan){"own", with_path("--load", "own")}).digest, expected);
    assert_fails(toy_run((toy_plan){"orphan", with_path("--load", "absent"), 2}).status, RW_ERR_NOT_FOUND,
                 "absent");
    assert_fails(toy_run((toy_plan){"orphan", with_path("--seed 1 --load", "parent")}).status,
                 RW_ERR_MISMATCH, "seed");
}

TEST(a_damaged_step_is_redone_and_the_trace_with_it)
{
    uint64_t expected = toy_ok((toy_plan){"hurt", "--save-interval 4"}).digest;
    char *trace = strdup(toy_read("hurt", "trace.jsonl"));
    assert_int_equal(truncate(testing_path("hurt/checkpoints/step-000000012/rank-00000.safetensors"), 40), 0);
    toy_result again = toy_ok((toy_plan){"hurt", .ranks = 2});
    assert_int_equal(again.first_step, 8);
    assert_int_equal(again.digest, expected);
    assert_string_equal(toy_read("hurt", "trace.jsonl"), trace);
    free(trace);
}

TEST(load_names_the_older_steps_when_the_newest_is_damaged)
{
    toy_ok((toy_plan){"source", "--save-interval 4"});
    const char *files[] = {"source/checkpoints/step-000000012/rank-00000.safetensors",
                           "source/checkpoints/step-000000012/manifest.json"};
    for (int i = 0; i < 2; i++) {
        assert_int_equal(i ? unlink(testing_path(files[i])) : truncate(testing_path(files[i]), 40), 0);
        toy_result result = toy_run((toy_plan){NULL, with_path("--load", "source"), 2});
        assert_fails(result.status, RW_ERR_FORMAT, "Older steps: 8, 4;");
        assert_non_null(strstr(result.outcomes[1].error, "source/checkpoints/step-000000008"));
    }
}

static rw_status save_again(toy *self, uint64_t step, void *context)
{
    (void)context;
    if (step != 3)
        return RW_OK;
    rw_run_cancel_step(self->run);
    /* Step 2 is saved, and the step just cancelled has changed the weights. */
    return rw_run_save(self->run);
}

TEST(every_rank_learns_that_a_saved_step_has_changed)
{
    toy_result result = toy_run((toy_plan){"changed", "--save-interval 2 --no-trace", 3, .hook = save_again});
    for (int rank = 0; rank < 3; rank++)
        assert_non_null(strstr(result.outcomes[rank].error, "changed since step 2 was saved"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_that_stops_on_one_layout_after_another_ends_on_the_same_digest),
        cmocka_unit_test(a_finished_run_takes_no_step_until_it_is_extended),
        cmocka_unit_test(a_length_in_samples_follows_the_ramp_across_a_resume),
        cmocka_unit_test(retention_keeps_the_last_and_every_nth),
        cmocka_unit_test(saves_come_by_time_as_well_as_by_steps),
        cmocka_unit_test(skipped_steps_consume_their_samples_but_do_not_run),
        cmocka_unit_test(an_option_that_changes_results_is_refused_until_it_is_allowed),
        cmocka_unit_test(another_data_set_is_refused_until_it_is_allowed),
        cmocka_unit_test(a_resume_restores_the_thread_count),
        cmocka_unit_test(load_continues_another_run_only_while_this_one_has_no_step),
        cmocka_unit_test(load_names_the_older_steps_when_the_newest_is_damaged),
        cmocka_unit_test(every_rank_learns_that_a_saved_step_has_changed),
        cmocka_unit_test(a_damaged_step_is_redone_and_the_trace_with_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
