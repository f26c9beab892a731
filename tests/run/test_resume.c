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

TEST(a_load_that_the_runs_own_steps_would_override_is_refused)
{
    toy_ok((toy_plan){"back", "--save-interval 2 --exit-interval 6"});
    toy_ok((toy_plan){"stranger", "--exit-interval 1"});
    const char *ignored[] = {"back/checkpoints/step-000000002", "back/checkpoints/step-000000003",
                             "stranger"};
    for (int i = 0; i < 3; i++)
        assert_fails(toy_run((toy_plan){"back", with_path("--load", ignored[i]), 2}).status, RW_ERR_STATE,
                     "from its own step 6. To start from what --load names, give a new --run-dir");
    assert_string_equal(toy_saved_steps("back"), "2 4 6");
    assert_int_equal(toy_ok((toy_plan){"back", with_path("--load", "back/")}).first_step, 6);
}

TEST(a_load_that_was_obeyed_may_be_repeated_and_loses_nothing)
{
    const char *own = "again/checkpoints/step-000000002", *words = "--exit-interval 2 --keep-last 1 --load";
    toy_ok((toy_plan){"again", "--exit-interval 2"});
    assert_int_equal(toy_ok((toy_plan){"again", with_path(words, own)}).first_step, 2);
    /* By now retention has removed that step. A start without --load in between does not forget it. */
    assert_int_equal(toy_ok((toy_plan){"again", with_path(words, own), 2}).first_step, 4);
    toy_ok((toy_plan){"again", "--exit-interval 2"});
    assert_int_equal(toy_ok((toy_plan){"again", with_path(words, own)}).first_step, 8);

    toy_ok((toy_plan){"heir", with_path("--exit-interval 11 --load", "again")});
    assert_int_equal(toy_ok((toy_plan){"heir", with_path("--load", "heir/../again/")}).first_step, 11);
}

TEST(an_earlier_step_of_this_run_may_be_named_again_only_by_a_restart)
{
    const char *own = "twice/checkpoints/step-000000004";
    toy_ok((toy_plan){"twice", "--train-iters 4"});
    assert_int_equal(toy_ok((toy_plan){"twice", with_path("--train-iters 8 --load", own)}).first_step, 4);
    toy_ok((toy_plan){"twice", with_path("--train-iters 8 --load", own), 2});
    assert_fails(toy_run((toy_plan){"twice", with_path("--train-iters 9 --load", own)}).status, RW_ERR_STATE,
                 "its own step 8");
    toy_plan changed = {"twice", with_path("--train-iters 8 --seed 9 --allow-change seed --load", own)};
    assert_fails(toy_run(changed).status, RW_ERR_STATE, "its own step 8");
    assert_string_equal(toy_saved_steps("twice"), "4 8");
}

TEST(a_step_that_has_moved_is_told_from_another_of_its_name)
{
    toy_ok((toy_plan){"origin", "--exit-interval 4"});
    toy_ok((toy_plan){"namesake", "--exit-interval 4"});
    toy_ok((toy_plan){"branch", with_path("--exit-interval 6 --load", "origin/checkpoints/step-000000004")});
    assert_int_equal(rename(testing_path("origin"), testing_path("moved")), 0);
    toy_plan other = {"branch", with_path("--load", "namesake/checkpoints/step-000000004"), 2};
    assert_fails(toy_run(other).status, RW_ERR_STATE, "its own step 6");
    toy_plan same = {"branch", with_path("--load", "moved/checkpoints/step-000000004"), 2};
    assert_int_equal(toy_ok(same).first_step, 6);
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

static rw_status list_with_unchecked(void *tensors, rw_state_listing *out)
{
    *out = (rw_state_listing){.tensors = tensors, .count = 2, .unchecked_count = 1};
    return RW_OK;
}

static rw_status load_nothing(void *context, rw_checkpoint *checkpoint, const char *json)
{
    (void)context;
    (void)checkpoint;
    (void)json;
    return RW_OK;
}

TEST(a_second_save_notices_a_change_to_an_unchecked_tensor)
{
    rw_options *options;
    rw_shard *shard;
    rw_run *run;
    assert_ok(toy_options(with_path("--run-dir", "unchecked"), &options));
    assert_ok(rw_shard_create_whole((int64_t[]){1}, 1, NULL, &shard));
    assert_ok(rw_run_open(options, NULL, &run));
    float weight = 1, mean = 2;
    rw_tensor tensors[] = {{"weight", RW_FLOAT32, shard, &weight}, {"mean", RW_FLOAT32, shard, &mean}};
    assert_ok(rw_run_attach_state(
        run, &(rw_run_state){sizeof(rw_run_state), tensors, list_with_unchecked, load_nothing}));
    assert_ok(rw_run_save(run));
    assert_ok(rw_run_save(run));
    mean = 3;
    assert_fails(rw_run_save(run), RW_ERR_STATE, "NOT saved");
    rw_run_close(run);
    rw_shard_destroy(shard);
    rw_options_destroy(options);
}

static rw_status drift_in_step_3(toy *self, uint64_t step, void *context)
{
    (void)context;
    self->whole[0] += step == 3 && self->rank == 1;
    return RW_OK;
}

TEST(replicas_are_compared_when_a_run_without_a_directory_ends)
{
    assert_fails(toy_run((toy_plan){NULL, "", 2, .hook = drift_in_step_3}).status, RW_ERR_MISMATCH,
                 "after step 12, replicas of \"model/whole\" differ");
    assert_fails(toy_run((toy_plan){NULL, "--exit-interval 5", 2, .hook = drift_in_step_3}).status,
                 RW_ERR_MISMATCH, "after step 5, replicas of \"model/whole\" differ");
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
        cmocka_unit_test(a_load_that_the_runs_own_steps_would_override_is_refused),
        cmocka_unit_test(a_load_that_was_obeyed_may_be_repeated_and_loses_nothing),
        cmocka_unit_test(a_second_save_notices_a_change_to_an_unchecked_tensor),
        cmocka_unit_test(replicas_are_compared_when_a_run_without_a_directory_ends),
        cmocka_unit_test(an_earlier_step_of_this_run_may_be_named_again_only_by_a_restart),
        cmocka_unit_test(a_step_that_has_moved_is_told_from_another_of_its_name),
        cmocka_unit_test(a_damaged_step_is_redone_and_the_trace_with_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
