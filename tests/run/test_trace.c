/* The trace, the replica check, and what rw_diff_runs() makes of them. */
#include "toy.h"

#include <rankwise/diff.h>

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* Valid until the next call. */
static const rw_diff *diff_of(const char *one, const char *other)
{
    static rw_diff *diff;
    rw_diff_destroy(diff);
    assert_ok(rw_diff_runs(testing_path(one), testing_path(other), &diff));
    return diff;
}

static const rw_diff *assert_parts(const char *one, const char *other, uint64_t step, rw_diff_cause cause,
                                   const char *text)
{
    const rw_diff *diff = diff_of(one, other);
    if (diff->step != step || diff->cause != cause || !strstr(diff->page, text))
        fail_msg("expected step %d, cause %d and \"%s\" in:\n%s", (int)step, cause, text, diff->page);
    return diff;
}

static int run_reference(void **state)
{
    (void)state;
    return toy_run((toy_plan){"reference", "--trace-interval 4"}).status;
}

static size_t count_of(const char *text, const char *part)
{
    size_t count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

TEST(the_trace_is_a_line_a_step_with_the_same_bytes_on_every_layout)
{
    char *expected = strdup(toy_read("reference", "trace.jsonl"));
    assert_int_equal(count_of(expected, "\n"), 12);
    const char *each_step[] = {"\"indices\"", "\"contents\"", "\"loss\"", "\"gradients\""};
    for (size_t i = 0; i < 4; i++)
        assert_int_equal(count_of(expected, each_step[i]), 12);
    assert_int_equal(count_of(expected, "\"tensors\""), 3);
    const toy_plan layouts[] = {
        {"dp8", "--trace-interval 4", 8},
        {"tp2", "--trace-interval 4 --tensor-model-parallel-size 2", 6},
        {"tp5", "--trace-interval 4 --tensor-model-parallel-size 5", 5},
        {"pp2", "--trace-interval 4 --tensor-model-parallel-size 2 --pipeline-model-parallel-size 2", 8},
    };
    for (size_t i = 0; i < 4; i++) {
        toy_ok(layouts[i]);
        assert_string_equal(toy_read(layouts[i].name, "trace.jsonl"), expected);
    }
    free(expected);
    assert_int_equal(assert_parts("reference", "pp2", 0, RW_DIFF_SAME, "same")->steps_compared, 12);
}

static rw_status trace_the_second_sample(toy *self, uint64_t step, void *context)
{
    (void)context;
    return self->rank == 0 ? rw_run_trace_loss(self->run, 6 * (step - 1) + 1, 0) : RW_OK;
}

TEST(the_trace_does_not_depend_on_the_dealing)
{
    char *expected = strdup(toy_read("reference", "trace.jsonl"));
    toy_ok((toy_plan){"dealt", "--trace-interval 4", 4, .round_robin = true});
    assert_string_equal(toy_read("dealt", "trace.jsonl"), expected);
    free(expected);
    toy_ok((toy_plan){"pairs", "--micro-batch-size 2"});
    toy_ok((toy_plan){"dealt-pairs", "--micro-batch-size 2", 2, .round_robin = true});
    assert_parts("pairs", "dealt-pairs", 0, RW_DIFF_SAME, "same");

    toy_plan foreign = {.ranks = 2, .round_robin = true, .hook = trace_the_second_sample};
    assert_fails(toy_run(foreign).status, RW_ERR_INVALID, "dealt round-robin");
}

TEST(serial_order_is_refused_to_a_program_that_does_not_follow_it)
{
    toy_result refused = toy_run((toy_plan){NULL, "--sum-order serial", 2});
    assert_fails(refused.status, RW_ERR_UNSUPPORTED, "rw_run_create_sum()");
    assert_int_equal(refused.outcomes[1].status, RW_ERR_UNSUPPORTED);
    toy_ok((toy_plan){NULL, "--sum-order serial", 2, .round_robin = true});
}

TEST(more_steps_than_are_held_back_all_arrive)
{
    toy_ok((toy_plan){"long1", "--train-iters 250 --trace-interval 0"});
    toy_ok((toy_plan){"long3", "--train-iters 250 --trace-interval 33", 3});
    assert_int_equal(count_of(toy_read("long1", "trace.jsonl"), "\"tensors\""), 1);
    assert_int_equal(assert_parts("long1", "long3", 0, RW_DIFF_SAME, "same")->steps_compared, 250);
    assert_parts("reference", "long1", 0, RW_DIFF_SAME, "long1 has steps 1 to 250");
}

static rw_status crash_in_step_11(toy *self, uint64_t step, void *context)
{
    (void)context;
    /* A crash also has each rank write what it alone has logged. */
    RWI_TRY(rw_run_log_scalar(self->run, self->rank ? "others" : "first", 1));
    return step == 11 ? rw_set_error(RW_ERR_SYSTEM, "crashed") : RW_OK;
}

TEST(the_ranks_parts_of_a_crashed_trace_add_up_on_any_layout)
{
    toy_plan crashed = {"parts", "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2", 8,
                        .hook = crash_in_step_11};
    assert_fails(toy_run(crashed).status, RW_ERR_SYSTEM, "crashed");
    assert_int_equal(assert_parts("parts", "reference", 0, RW_DIFF_SAME, "same")->steps_compared, 10);
}

static void append_to_trace(const char *path, const char *bytes, size_t count)
{
    FILE *file = fopen(testing_path(path), "a");
    assert_true(file && fwrite(bytes, 1, count, file) == count && fclose(file) == 0);
}

TEST(a_resume_cuts_back_lost_steps_and_a_torn_tail)
{
    toy_plan lost = {"cut", "--trace-interval 2 --save-interval 6", 2, .hook = crash_in_step_11};
    assert_fails(toy_run(lost).status, RW_ERR_SYSTEM, "crashed");
    assert_int_equal(count_of(toy_read("cut", "trace.jsonl"), "\n"), 10);
    append_to_trace("cut/trace.jsonl", "{\"step\": 1\0\0\0", 13);
    assert_int_equal(diff_of("cut", "reference")->steps_compared, 10);

    toy_ok((toy_plan){"cut", "--exit-interval 7"});
    assert_int_equal(count_of(toy_read("cut", "trace.jsonl"), "\n"), 7);
    append_to_trace("cut/trace.jsonl", "\0\0\n{\"step\": 1", 13);
    toy_ok((toy_plan){"cut", .ranks = 3});
    assert_int_equal(assert_parts("cut", "reference", 0, RW_DIFF_SAME, "same")->steps_compared, 12);
}

TEST(steps_without_a_trace_are_reported_as_missing)
{
    toy_ok((toy_plan){"gap", "--no-trace --exit-interval 2"});
    assert_int_not_equal(access(testing_path("gap/trace.jsonl"), F_OK), 0);
    toy_ok((toy_plan){"gap", "--exit-interval 4"});
    toy_ok((toy_plan){"gap", "--no-trace --exit-interval 7"});
    toy_ok((toy_plan){"gap"});
    assert_parts("gap", "reference", 0, RW_DIFF_SAME, "gap has steps 3 to 12, but for 3 that are missing");
}

TEST(other_data_is_blamed_on_the_data)
{
    toy_ok((toy_plan){"salted", .data_salt = 1});
    assert_parts("reference", "salted", 1, RW_DIFF_DATA, "differs: sample contents, loss, gradients");
    toy_ok((toy_plan){"larger", "--gain 2", .data_size = 600});
    assert_parts("reference", "larger", 1, RW_DIFF_DATA, "sample indices");

    /* The fingerprint stands in for contents that are not traced. */
    toy_ok((toy_plan){"hidden", .hides_contents = true});
    assert_parts("reference", "hidden", 0, RW_DIFF_SAME, "same");
    toy_ok(
        (toy_plan){"hidden", "--train-iters 14 --allow-change data", .data_salt = 1, .hides_contents = true});
    toy_ok((toy_plan){"longer", "--train-iters 14"});
    assert_parts("longer", "hidden", 13, RW_DIFF_DATA, "differs: loss, gradients");
}

TEST(other_options_are_blamed_from_the_step_where_they_changed)
{
    toy_ok((toy_plan){"seeded", "--seed 7"});
    assert_parts("reference", "seeded", 1, RW_DIFF_OPTIONS, "seed is 1234 in");
    toy_ok((toy_plan){"skipping", "--skip-steps 6"});
    assert_parts("reference", "skipping", 7, RW_DIFF_OPTIONS, "skip-steps is unset in");

    toy_ok((toy_plan){"changed", "--exit-interval 5"});
    toy_ok((toy_plan){"changed", "--gain 2 --allow-change gain --trace-interval 4", 2});
    const rw_diff *diff = assert_parts("reference", "changed", 7, RW_DIFF_OPTIONS, "gain is 1 in");
    assert_string_equal(diff->tensor, "model/whole");
    assert_int_equal(diff->tensor_step, 8);

    toy_ok((toy_plan){"harmless", "--threads 2"});
    assert_parts("reference", "harmless", 0, RW_DIFF_SAME, "threads is 1 in");
}

static rw_status flip_a_bit(toy *self, uint64_t step, void *rank)
{
    if (step == 6 && self->rank == *(int *)rank)
        self->cut[5] ^= 1u << 13;
    return RW_OK;
}

TEST(a_flipped_bit_without_a_replica_is_found_by_diff)
{
    toy_ok((toy_plan){"flipped", "--trace-interval 4 --tensor-model-parallel-size 2", 2, .hook = flip_a_bit,
                      .context = &(int){1}});
    const rw_diff *diff =
        assert_parts("reference", "flipped", 7, RW_DIFF_ARITHMETIC, "at step 8 (1 of 2 do)");
    assert_string_equal(diff->tensor, "model/cut");
}

TEST(a_flipped_bit_on_one_replica_is_named_and_never_saved)
{
    toy_plan plan = {"drift", "--trace-interval 4 --save-interval 5 --tensor-model-parallel-size 2", 6,
                     .hook = flip_a_bit, .context = &(int){3}};
    toy_result result = toy_run(plan);
    assert_fails(result.status, RW_ERR_MISMATCH, "after step 8, replicas of \"model/cut\" differ");
    for (int rank = 0; rank < 6; rank++) {
        assert_non_null(strstr(result.outcomes[rank].error, "on ranks 1, 5, but"));
        assert_non_null(strstr(result.outcomes[rank].error, "on rank 3;"));
    }
    const rw_diff *diff = diff_of("reference", "drift");
    assert_int_equal(diff->cause, RW_DIFF_ARITHMETIC);
    assert_string_equal(diff->tensor, "model/cut");
    assert_non_null(strstr(diff->page, "on rank 3;"));

    /* A save looks too, whatever the interval. */
    plan.options = "--trace-interval 0 --no-trace --save-interval 1 --tensor-model-parallel-size 2";
    assert_fails(toy_run(plan).status, RW_ERR_MISMATCH, "after step 6, replicas");
    assert_string_equal(toy_saved_steps("drift"), "5");

    toy_ok((toy_plan){"drift", .ranks = 2});
    assert_parts("reference", "drift", 0, RW_DIFF_SAME, "same");
}

static void count_warning(void *count, rw_log_level level, const char *message)
{
    *(int *)count += level == RW_LOG_WARNING && strstr(message, "replicas of \"model/cut\" differ");
}

TEST(drift_is_found_without_a_run_directory_and_may_be_allowed)
{
    toy_plan plan = {NULL, "--trace-interval 3", 3, .hook = flip_a_bit, .context = &(int){2}};
    assert_fails(toy_run(plan).status, RW_ERR_MISMATCH, "on rank 2;");
    int warnings = 0;
    rw_log_set_sink(RW_LOG_WARNING, count_warning, &warnings);
    plan.name = "allowed";
    plan.options = "--trace-interval 3 --allow-drift";
    toy_result result = toy_run(plan);
    rw_log_set_sink(RW_LOG_OFF, NULL, NULL);
    assert_true(result.progress[0].finished);
    assert_int_equal(warnings, 1);
    assert_int_equal(count_of(toy_read("allowed", "trace.jsonl"), "\"drift\""), 3);
}

static rw_status block_the_trace(toy *self, uint64_t step, void *path)
{
    rank_expect(step != 5 || self->rank != 0 || (remove(path) == 0 && mkdir(path, 0777) == 0));
    return RW_OK;
}

TEST(a_trace_that_cannot_be_written_fails_every_rank)
{
    toy_result result = toy_run((toy_plan){"blocked", "--save-interval 3", 3, .hook = block_the_trace,
                                           .context = (void *)testing_path("blocked/trace.jsonl")});
    for (int rank = 0; rank < 3; rank++) {
        assert_int_equal(result.outcomes[rank].status, RW_ERR_IO);
        assert_non_null(strstr(result.outcomes[rank].error, "trace.jsonl"));
    }
    assert_string_equal(toy_saved_steps("blocked"), "3");
}

static rw_status diff_with_text(const char *text)
{
    testing_write("written/trace.jsonl", text);
    rw_diff *diff;
    rw_status status = rw_diff_runs(testing_path("reference"), testing_path("written"), &diff);
    assert_true((status == RW_OK) == (diff != NULL));
    rw_diff_destroy(diff);
    return status;
}

TEST(traces_that_cannot_be_compared_say_why)
{
#define STEP_1 "{\"step\": 1, \"samples\": 6}\n"
    assert_ok(diff_with_text("\r\n{\"samples\":6,\"step\":1}\r\n\n"));
    assert_fails(diff_with_text(""), RW_ERR_NOT_FOUND, "has no step yet");
    assert_fails(diff_with_text(STEP_1 "nonsense\n"), RW_ERR_FORMAT, "trace.jsonl:2 is not a step");
    assert_fails(diff_with_text("[1]\n"), RW_ERR_FORMAT, "trace.jsonl:1");
    assert_fails(diff_with_text("{\"step\": 1, \"samples\": 6, \"loss\": \"12\"}\n"), RW_ERR_FORMAT, ":1");
    assert_fails(diff_with_text("{\"step\": 1, \"samples\": 6, \"drift\": 4}\n"), RW_ERR_FORMAT, ":1");
    assert_fails(diff_with_text(STEP_1 STEP_1), RW_ERR_FORMAT, "has step 1 after step 1");
    assert_fails(diff_with_text("{\"setup\": {\"format\": 2}}\n"), RW_ERR_UNSUPPORTED, "newer rankwise");
    assert_fails(diff_with_text("{\"step\": 40, \"samples\": 6}\n"), RW_ERR_MISMATCH, "no step in common");
    rw_diff *diff;
    assert_fails(rw_diff_runs(testing_path("absent"), testing_path("reference"), &diff), RW_ERR_NOT_FOUND,
                 "absent");
}

TEST(different_initial_tensors_part_at_step_0)
{
    assert_ok(diff_with_text(
        "{\"step\": 1, \"samples\": 6, \"initial\": {\"model/whole\": \"0000000000000000\"}}\n"));
    assert_string_equal(
        assert_parts("reference", "written", 0, RW_DIFF_ARITHMETIC, "before the first step")->tensor,
        "model/whole");
    assert_parts("reference", "written", 0, RW_DIFF_ARITHMETIC, "seed the generators before building");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_trace_is_a_line_a_step_with_the_same_bytes_on_every_layout),
        cmocka_unit_test(the_trace_does_not_depend_on_the_dealing),
        cmocka_unit_test(serial_order_is_refused_to_a_program_that_does_not_follow_it),
        cmocka_unit_test(more_steps_than_are_held_back_all_arrive),
        cmocka_unit_test(the_ranks_parts_of_a_crashed_trace_add_up_on_any_layout),
        cmocka_unit_test(a_resume_cuts_back_lost_steps_and_a_torn_tail),
        cmocka_unit_test(steps_without_a_trace_are_reported_as_missing),
        cmocka_unit_test(other_data_is_blamed_on_the_data),
        cmocka_unit_test(other_options_are_blamed_from_the_step_where_they_changed),
        cmocka_unit_test(a_flipped_bit_without_a_replica_is_found_by_diff),
        cmocka_unit_test(a_flipped_bit_on_one_replica_is_named_and_never_saved),
        cmocka_unit_test(drift_is_found_without_a_run_directory_and_may_be_allowed),
        cmocka_unit_test(a_trace_that_cannot_be_written_fails_every_rank),
        cmocka_unit_test(traces_that_cannot_be_compared_say_why),
        cmocka_unit_test(different_initial_tensors_part_at_step_0),
    };
    return cmocka_run_group_tests(tests, run_reference, NULL);
}
