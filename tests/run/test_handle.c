/* Opening a run, calls out of order, state through callbacks, signals alone, and the process-wide run. */
#include "toy.h"

#include "base/file.h"

#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static rw_run *open_run(const char *words, const char *name)
{
    rw_options *options;
    rw_run *run;
    assert_ok(toy_options(words, &options));
    if (name)
        assert_ok(rw_options_set(options, "run-dir", testing_path(name)));
    assert_ok(rw_run_open(options, NULL, &run));
    rw_options_destroy(options);
    return run;
}

static void take_steps(rw_run *run, int count)
{
    for (const rw_step *step; count-- > 0;) {
        assert_ok(rw_run_begin_step(run, &step));
        assert_non_null(step);
        assert_ok(rw_run_end_step(run));
    }
}

TEST(options_that_cannot_work_are_refused_on_every_rank)
{
    const char *cases[][2] = {
        {"--train-iters 3 --train-samples 9", "keep one"},
        {"--save-interval 3", "--save-interval is set, but there is nowhere to save"},
        {"--save-interval-in-mins 3", "--save-interval-in-mins is set"},
        {"--tensor-model-parallel-size 2", "start a multiple of 2"},
        {"--run-dir=", "--run-dir is empty"},
        {"--micro-batch-size 4", "4"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        toy_result result = toy_run((toy_plan){NULL, cases[i][0], 3});
        assert_fails(result.status, RW_ERR_INVALID, cases[i][1]);
        assert_string_equal(result.outcomes[2].error, result.outcomes[0].error);
    }
    rw_options *bare;
    rw_run *run;
    assert_ok(rw_options_create(&bare));
    assert_fails(rw_run_open(bare, NULL, &run), RW_ERR_INVALID, "rw_run_options_create()");
    assert_null(run);
    rw_options_destroy(bare);
}

static rw_status disagree(rw_comm *comm, void *on_the_seed)
{
    bool is_odd = rw_comm_rank(comm) == 1;
    rw_options *options;
    rw_run *run;
    RWI_TRY(toy_options(is_odd && on_the_seed ? "--seed 9" : "", &options));
    rw_status status = rw_run_open(options, &(rw_run_setup){sizeof(rw_run_setup), comm}, &run);
    if (status == RW_OK)
        status = rw_run_set_dataset(run, is_odd ? 11 : 10, 0);
    rw_run_close(run);
    rw_options_destroy(options);
    return status;
}

TEST(ranks_with_other_options_or_other_data_are_named)
{
    assert_fails(testing_run_ranks(3, disagree, "seed", NULL), RW_ERR_MISMATCH, "rank 1");
    assert_non_null(strstr(rw_last_error(), "seed"));
    assert_fails(testing_run_ranks(3, disagree, NULL, NULL), RW_ERR_MISMATCH,
                 "rank 1 in \"a data set of 11 samples");
}

TEST(calls_out_of_order_say_what_comes_first)
{
    rw_run *run = open_run("", "order");
    const rw_step *step;
    assert_fails(rw_run_begin_step(run, &step), RW_ERR_STATE, "attach its state");
    assert_fails(rw_run_set_dataset(run, 5, 0), RW_ERR_STATE, "attach");
    assert_ok(rw_run_attach(run, NULL, 0));
    assert_fails(rw_run_attach(run, NULL, 0), RW_ERR_STATE, "in one call");
    assert_fails(rw_run_set_dataset(run, 0, 0), RW_ERR_INVALID, "has 0 samples");
    assert_fails(rw_run_end_step(run), RW_ERR_STATE, "rw_run_begin_step()");
    assert_fails(rw_run_trace_loss(run, RW_WHOLE_STEP, 1), RW_ERR_STATE, "between steps");

    assert_ok(rw_run_begin_step(run, &step));
    assert_true(step->traced);
    assert_fails(rw_run_begin_step(run, &step), RW_ERR_STATE, "rw_run_end_step()");
    assert_fails(rw_run_save(run), RW_ERR_STATE, "inside step 0");
    assert_fails(rw_run_seek(run, 6, false), RW_ERR_STATE, "inside a step");
    assert_fails(rw_run_trace_samples(run, 6, "x", 1), RW_ERR_INVALID, "6 samples from position 0");
    assert_fails(rw_run_trace_gradients(run, &(rw_tensor){.name = "w"}, 1), RW_ERR_INVALID, "a shard");
    assert_ok(rw_run_end_step(run));
    assert_ok(rw_run_save(run));
    assert_ok(rw_run_save(run));
    assert_string_equal(toy_saved_steps("order"), "1");
    rw_run_close(run);
    assert_non_null(strstr(toy_read("order", "status.json"), "the program, which left the loop"));
}

TEST(a_second_save_of_a_step_fails_if_the_state_has_changed)
{
    float values[] = {1, 2, 3};
    rw_shard *shard;
    assert_ok(rw_shard_create_whole((int64_t[]){3}, 1, NULL, &shard));
    rw_tensor tensor = {"model/w", RW_FLOAT32, shard, values};
    /* With a trace and without, and each again as a resume. */
    for (int start = 0; start < 4; start++) {
        rw_run *run = start % 2 ? open_run("--train-iters 2 --no-trace", "twice-untraced")
                                : open_run("--train-iters 2", "twice");
        assert_ok(rw_run_attach(run, &tensor, 1));
        values[0] += start < 2 ? 1.0F : 0.0F;
        take_steps(run, start < 2 ? 2 : 0);
        assert_ok(rw_run_save(run));
        values[1]++;
        assert_fails(rw_run_save(run), RW_ERR_STATE, "changed since step 2 was saved");
        values[1]--;
        assert_ok(rw_run_save(run));
        rw_run_close(run);
    }
    rw_shard_destroy(shard);
}

TEST(a_job_that_has_lost_its_lease_leaves_the_trace_the_status_and_the_options_alone)
{
    const char *files[] = {"trace.jsonl", "status.json", "options.json"};
    /* Before a new run's first step, in the loop, and before a resumed run's first step. */
    const char *names[] = {"lost-new", "lost", "lost"};
    for (int start = 0; start < 3; start++) {
        char path[4096];
        const rw_step *step;
        rw_run *run = open_run("", names[start]);
        assert_ok(rw_run_attach(run, NULL, 0));
        if (start == 1) {
            take_steps(run, 1);
            assert_ok(rw_run_save(run));
            take_steps(run, 1);
        }
        for (int i = 0; i < 3; i++) {
            snprintf(path, sizeof path, "%s/%s", testing_path(names[start]), files[i]);
            assert_ok(rwi_publish_file(path, "theirs", 6));
        }
        snprintf(path, sizeof path, "%s/lease/000000099.json", testing_path(names[start]));
        assert_ok(rwi_publish_file(path, "", 0));
        assert_fails(start == 1 ? rw_run_save(run) : rw_run_begin_step(run, &step), RW_ERR_STATE,
                     "lost its lease");
        rw_run_close(run);
        for (int i = 0; i < 3; i++)
            assert_string_equal(toy_read(names[start], files[i]), "theirs");
        assert_int_equal(unlink(path), 0);
    }
}

TEST(tensorboard_stays_in_its_directory_after_a_chdir)
{
    const char *words[] = {"--run-dir relative", "--run-dir other --tensorboard-dir board"};
    for (int i = 0; i < 2; i++) {
        assert_int_equal(chdir(testing_path(".")), 0);
        rw_run *run = open_run(words[i], NULL);
        assert_ok(rwi_make_directories("elsewhere"));
        assert_int_equal(chdir("elsewhere"), 0);
        assert_ok(rw_run_attach(run, NULL, 0));
        take_steps(run, 12);
        struct stat info;
        assert_int_equal(stat(rw_tensorboard_path(rw_run_tensorboard(run)), &info), 0);
        rw_run_close(run);
        assert_int_equal(chdir(".."), 0);
        assert_int_equal(rmdir("elsewhere"), 0);
    }
}

TEST(a_gradients_digest_from_elsewhere_gives_the_same_trace)
{
    float values[] = {1, 2, 3, 4, 5};
    rw_shard *shard;
    uint64_t digest;
    assert_ok(rw_shard_create_whole((int64_t[]){5}, 1, NULL, &shard));
    assert_ok(rw_digest_array(RW_FLOAT32, values, 5, &digest));
    for (int by_digest = 0; by_digest < 2; by_digest++) {
        rw_run *run = open_run("--train-iters 1", by_digest ? "digest" : "data");
        const rw_step *step;
        assert_ok(rw_run_attach(run, NULL, 0));
        assert_ok(rw_run_begin_step(run, &step));
        assert_ok(by_digest ? rw_run_trace_gradient_digest(run, "w", shard, digest)
                            : rw_run_trace_gradients(run, &(rw_tensor){"w", RW_FLOAT32, shard, values}, 1));
        assert_ok(rw_run_end_step(run));
        rw_run_close(run);
    }
    char *expected = strdup(toy_read("data", "trace.jsonl"));
    assert_non_null(strstr(expected, "\"gradients\""));
    assert_string_equal(toy_read("digest", "trace.jsonl"), expected);
    free(expected);
    rw_shard_destroy(shard);
}

/* "mean" differs by rank, as a batch norm's does. */
typedef struct listed {
    int32_t weight, mean;
    rw_tensor tensors[2];
    const char *json;
    char loaded[64];
} listed;

static rw_status list(void *context, rw_state_listing *out)
{
    listed *self = context;
    *out = (rw_state_listing){self->tensors, 2, self->json, .unchecked_count = 1};
    return RW_OK;
}

static rw_status load(void *context, rw_checkpoint *checkpoint, const char *json)
{
    listed *self = context;
    snprintf(self->loaded, sizeof self->loaded, "%s", json);
    return rw_checkpoint_read(checkpoint, self->tensors, 2);
}

static rw_status step_once(rw_run *run, listed *state)
{
    const rw_step *step;
    RWI_TRY(rw_run_attach_state(run, &(rw_run_state){sizeof(rw_run_state), state, list, load}));
    rank_expect(state->weight == (int32_t)rw_run_progress(run)->step);
    rank_expect(!rw_run_progress(run)->resumed || strcmp(state->loaded, "{\"lr\":0.5}") == 0);
    RWI_TRY(rw_run_begin_step(run, &step));
    state->weight++;
    return rw_run_end_step(run);
}

typedef struct listing_case {
    const char *run_dir, *json;
} listing_case;

static rw_status use_callbacks(rw_comm *comm, void *context)
{
    const listing_case *given = context;
    rw_options *options;
    rw_shard *shard;
    rw_run *run;
    RWI_TRY(toy_options("--exit-interval 1", &options));
    RWI_TRY(rw_options_set(options, "run-dir", given->run_dir));
    RWI_TRY(rw_shard_create_whole((int64_t[]){1}, 1, NULL, &shard));
    RWI_TRY(rw_run_open(options, &(rw_run_setup){sizeof(rw_run_setup), comm}, &run));
    listed state = {.mean = rw_comm_rank(comm), .json = given->json};
    state.tensors[0] = (rw_tensor){"model/weight", RW_INT32, shard, &state.weight};
    state.tensors[1] = (rw_tensor){"model/mean", RW_INT32, shard, &state.mean};
    rw_status status = step_once(run, &state);
    rw_run_close(run);
    rw_shard_destroy(shard);
    rw_options_destroy(options);
    return status;
}

TEST(callbacks_carry_json_and_tensors_that_may_differ_by_rank)
{
    listing_case good = {testing_path("listed"), "{\"lr\": 0.5}"}, bad = {good.run_dir, "{\"lr\": "};
    assert_ok(testing_run_ranks(3, use_callbacks, &good, NULL));
    assert_ok(testing_run_ranks(2, use_callbacks, &good, NULL));
    assert_fails(testing_run_ranks(2, use_callbacks, &bad, NULL), RW_ERR_INVALID, "JSON is not valid");
    assert_string_equal(toy_saved_steps("listed"), "1 2");
    assert_null(strstr(toy_read("listed", "trace.jsonl"), "model/mean"));
}

TEST(progress_travels_as_json_under_the_rules_of_a_resume)
{
    rw_run *first = open_run("--threads 2", NULL), *second = open_run("", NULL),
           *other = open_run("--seed 1", NULL);
    char *json;
    take_steps(first, 3);
    assert_ok(rw_run_export_progress(first, &json));
    assert_ok(rw_run_import_progress(second, json));
    assert_int_equal(rw_run_current_step(second)->batch.position, 18);
    assert_memory_equal(&rw_run_current_step(second)->key, &rw_run_current_step(first)->key, sizeof(rw_key));
    assert_int_equal(rw_run_threads(second), 2);
    assert_fails(rw_run_import_progress(other, json), RW_ERR_MISMATCH, "seed");
    assert_fails(rw_run_import_progress(other, "{}"), RW_ERR_INVALID, "not saved by a run");
    assert_fails(rw_run_import_progress(other, "{\"rankwise_run\": 3}"), RW_ERR_UNSUPPORTED, "newer");
    assert_int_equal(rw_run_progress(other)->step, 0);
    rw_free(json);
    rw_run_close(first);
    rw_run_close(second);
    rw_run_close(other);
}

TEST(signals_are_read_by_any_spelling)
{
    const char *spellings[] = {"SIGTERM", "sigterm", "Term", "15"},
               *refused[] = {"", "KILL", "9", "SIGSEGV", "-1", "15x"};
    int number = 0;
    for (size_t i = 0; i < 4; i++) {
        assert_ok(rw_signal_parse(spellings[i], &number));
        assert_int_equal(number, SIGTERM);
    }
    for (size_t i = 0; i < 6; i++)
        assert_fails(rw_signal_parse(refused[i], &number), RW_ERR_INVALID, "try SIGTERM");
    assert_string_equal(rw_signal_name(SIGUSR1), "SIGUSR1");
}

TEST(overlapping_handles_restore_the_handler_when_the_last_one_goes)
{
    rw_signals *first, *second;
    signal(SIGUSR1, SIG_IGN);
    assert_ok(rw_signals_create((int[]){SIGUSR1}, 1, &first));
    raise(SIGUSR1);
    assert_ok(rw_signals_create((int[]){SIGUSR1, SIGUSR1}, 2, &second));
    assert_int_equal(rw_signals_received(first), SIGUSR1);
    assert_int_equal(rw_signals_received(second), 0);
    rw_signals_destroy(first);
    raise(SIGUSR1);
    assert_int_equal(rw_signals_received(second), SIGUSR1);
    rw_signals_destroy(second);
    assert_fails(rw_signals_create((int[]){SIGUSR1, SIGKILL}, 2, &first), RW_ERR_INVALID, "signal 9");
    assert_true(signal(SIGUSR1, SIG_DFL) == SIG_IGN);
}

/* Threads share their signals, so only rank 1 listens for the one that comes. */
static rw_status share_a_signal(rw_comm *comm, void *context)
{
    (void)context;
    bool is_target = rw_comm_rank(comm) == 1, before, after;
    int by_rank[3];
    rw_signals *signals;
    RWI_TRY(rw_signals_create((int[]){is_target ? SIGUSR2 : SIGHUP}, 1, &signals));
    RWI_TRY(rw_signals_any(signals, comm, &before));
    if (is_target)
        raise(SIGUSR2);
    RWI_TRY(rw_signals_any(signals, comm, &after));
    RWI_TRY(rw_signals_gather(signals, comm, by_rank));
    rw_signals_destroy(signals);
    rank_expect(!before && after && by_rank[0] == 0 && by_rank[1] == SIGUSR2 && by_rank[2] == 0);
    return RW_OK;
}

TEST(the_signal_handler_works_without_a_run)
{
    assert_ok(testing_run_ranks(3, share_a_signal, NULL, NULL));
}

TEST(the_process_wide_run_serves_megatrons_getters)
{
    rw_options *options;
    rw_timers *timers;
    int64_t count, size;
    assert_ok(toy_options(
        "--micro-batch-size 2 --global-batch-size 8 --rampup-batch-size 4 4 100 --train-samples 999",
        &options));
    assert_fails(rw_globals_timers(&timers), RW_ERR_STATE, "rw_globals_open()");
    assert_ok(rw_globals_open(options, NULL));
    assert_fails(rw_globals_open(options, NULL), RW_ERR_STATE, "already");
    assert_ok(rw_globals_num_microbatches(&count));
    assert_int_equal(count, 2);
    assert_ok(rw_globals_update_num_microbatches(101, true));
    assert_ok(rw_globals_current_global_batch_size(&size));
    assert_int_equal(size, 8);

    rw_tensorboard *board;
    const rw_signals *signals;
    const rw_tokenizer *tokenizer;
    const rw_auto_resume *auto_resume;
    assert_ok(rw_globals_tensorboard_writer(&board));
    assert_ok(rw_globals_adlr_autoresume(&auto_resume));
    assert_true(!board && !auto_resume);
    assert_fails(rw_globals_signal_handler(&signals), RW_ERR_STATE, "--exit-signal-handler");
    assert_fails(rw_globals_tokenizer(&tokenizer), RW_ERR_STATE, "--tokenizer-type");
    assert_ok(rw_options_set(options, "tokenizer-type", "NullTokenizer"));
    assert_ok(rw_options_set(options, "vocab-size", "10"));
    assert_ok(rw_globals_set_args(options));
    assert_ok(rw_globals_rebuild_tokenizer(&tokenizer));
    assert_non_null(tokenizer);
    rw_globals_close();

    assert_ok(rw_options_set(options, "exit-signal-handler", "true"));
    assert_ok(rw_options_set(options, "tensorboard-dir", testing_path("board")));
    rw_auto_resume service = {sizeof service, &count};
    assert_ok(rw_globals_open(options, &(rw_run_setup){sizeof(rw_run_setup), .auto_resume = &service}));
    assert_ok(rw_globals_signal_handler(&signals));
    assert_ok(rw_globals_tensorboard_writer(&board));
    assert_ok(rw_globals_adlr_autoresume(&auto_resume));
    assert_true(board && auto_resume && auto_resume->context == &count);
    rw_globals_close();
    assert_fails(rw_globals_timers(&timers), RW_ERR_STATE, "not set up");
    rw_options_destroy(options);
}

TEST(a_timer_report_follows_the_options)
{
    rw_run *run = open_run("--timing-log-level 1 --log-interval 2", NULL);
    rw_timer *kept, *dropped;
    char *text;
    assert_ok(rw_timers_get(rw_run_timers(run), "kept", 1, &kept));
    assert_ok(rw_timers_get(rw_run_timers(run), "dropped", 2, &dropped));
    assert_ok(rw_timer_start(kept));
    assert_ok(rw_timer_start(dropped));
    assert_false(rw_run_current_step(run)->logs);
    take_steps(run, 1);
    assert_true(rw_run_current_step(run)->logs);
    assert_ok(rw_timer_stop(kept));
    assert_ok(rw_timer_stop(dropped));
    assert_ok(rw_run_report_timers(run, &text));
    assert_true(strstr(text, "kept") && !strstr(text, "dropped"));
    rw_free(text);
    rw_run_close(run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_that_cannot_work_are_refused_on_every_rank),
        cmocka_unit_test(ranks_with_other_options_or_other_data_are_named),
        cmocka_unit_test(calls_out_of_order_say_what_comes_first),
        cmocka_unit_test(a_second_save_of_a_step_fails_if_the_state_has_changed),
        cmocka_unit_test(a_job_that_has_lost_its_lease_leaves_the_trace_the_status_and_the_options_alone),
        cmocka_unit_test(tensorboard_stays_in_its_directory_after_a_chdir),
        cmocka_unit_test(a_gradients_digest_from_elsewhere_gives_the_same_trace),
        cmocka_unit_test(callbacks_carry_json_and_tensors_that_may_differ_by_rank),
        cmocka_unit_test(progress_travels_as_json_under_the_rules_of_a_resume),
        cmocka_unit_test(signals_are_read_by_any_spelling),
        cmocka_unit_test(overlapping_handles_restore_the_handler_when_the_last_one_goes),
        cmocka_unit_test(the_signal_handler_works_without_a_run),
        cmocka_unit_test(the_process_wide_run_serves_megatrons_getters),
        cmocka_unit_test(a_timer_report_follows_the_options),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
