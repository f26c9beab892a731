/* What reads a run directory from outside, and the doctor. */
#include "small_run.h"

#include "base/file.h"

#include <rankwise/diff.h>
#include <rankwise/inspect.h>
#include <rankwise/job.h>

static const char *one, *other, *exported, *on_tokens;

static int set_up(void **state)
{
    (void)state;
    one = testing_path("one");
    other = testing_path("other");
    on_tokens = testing_path("on_tokens");
    exported = testing_path("model.safetensors");
    small_run_prepare(one, "1", "2");
    small_run_prepare(other, "2", "2");
    return 0;
}

static rw_status verify_and_export(rw_comm *unused)
{
    (void)unused;
    size_t count;
    MAKE(uint64_t, steps, rw_checkpoint_list(one, &steps, &count), rw_free);
    observe(steps, count * sizeof *steps);
    MAKE(rw_checkpoint, checkpoint, rw_checkpoint_open(one, RW_NEWEST_STEP, &checkpoint),
         rw_checkpoint_close);
    observe_text(rw_checkpoint_get_info(checkpoint)->metadata);
    RWI_TRY(rw_checkpoint_verify(checkpoint));
    RWI_TRY(rw_checkpoint_export(checkpoint, exported, NULL));
    MAKE(char, content, rwi_read_file(exported, 1 << 20, &content, &count), free);
    observe(content, count);

    rw_lease_holder holder;
    MAKE(rw_store, store, rw_store_open(NULL, one, NULL, &store), rw_store_close);
    RWI_TRY(rw_store_holder(one, &holder));
    observe_number(holder.held);
    observe_text(holder.host);
    return RW_OK;
}

static rw_status check_steps(rw_status outcome)
{
    (void)outcome;
    return small_run_check_steps(one, 2, 2);
}

TEST(checkpoint)
{
    fail_each_allocation((scenario){.attempt = verify_and_export, .inspect = check_steps});
}

static rw_status compare_runs(rw_comm *unused)
{
    (void)unused;
    MAKE(rw_diff, diff, rw_diff_runs(one, other, &diff), rw_diff_destroy);
    observe_text(diff->page);
    observe_text(diff->json);
    return RW_OK;
}

TEST(diff)
{
    fail_each_allocation((scenario){.attempt = compare_runs});
}

static rw_status trace_for_a_trainer(rw_comm *unused)
{
    (void)unused;
    bool is_empty;
    RWI_TRY(rw_trace_rewind(other, 1, &is_empty));
    observe_number(is_empty);
    RWI_TRY(rw_trace_append(other, "{\"samples\": 9, \"step\": 2, \"tensors\": {\"w\": \"00\"}}", false));
    return compare_runs(NULL);
}

TEST(a_trainers_trace)
{
    fail_each_allocation((scenario){.attempt = trace_for_a_trainer});
}

static size_t count_lines(const char *text)
{
    size_t count = 0;
    for (; (text = strchr(text, '\n')); text++)
        count++;
    return count;
}

/* These pages tell the time, or how much is free, so only their shape is the same each time. */
static rw_status read_status(rw_comm *unused)
{
    (void)unused;
    MAKE(rw_job_status, status, rw_job_status_read(one, &status), rw_job_status_destroy);
    observe_number(status->state);
    observe_number(status->saved_step);
    observe_number(count_lines(status->page));
    observe_number(count_lines(status->json));
    return RW_OK;
}

TEST(status)
{
    fail_each_allocation((scenario){.attempt = read_status});
}

static rw_status name_samples(rw_comm *unused)
{
    (void)unused;
    rw_tokenizer_options options = RW_TOKENIZER_OPTIONS_INIT;
    options.type = "NullTokenizer";
    options.vocab_size = 10;
    MAKE(rw_tokenizer, tokenizer, rw_tokenizer_create(&options, &tokenizer), rw_tokenizer_destroy);
    MAKE(rw_job_samples, samples, rw_job_samples_read(on_tokens, 1, tokenizer, &samples),
         rw_job_samples_destroy);
    observe_text(samples->page);
    observe_text(samples->json);
    return RW_OK;
}

static rw_status begin_a_run_on_tokens(rw_comm *comm)
{
    const char *prefix = testing_path("tokens");
    MAKE(rw_token_writer, writer, rw_token_writer_create(prefix, RW_TOKENS_MEGATRON, 10, &writer),
         rw_token_writer_destroy);
    for (int i = 0; i < 2; i++)
        RWI_TRY(rw_token_writer_add(writer, (int32_t[]){1, 2, 3}, 3));
    RWI_TRY(rw_token_writer_finish(writer));
    MAKE(rw_tokens, file, rw_tokens_open(prefix, &file), rw_tokens_close);
    rw_token_dataset_options cut = RW_TOKEN_DATASET_OPTIONS_INIT;
    cut.seq_length = 4;
    MAKE(rw_token_dataset, dataset, rw_token_dataset_create((const rw_tokens *[]){file}, 1, &cut, &dataset),
         rw_token_dataset_destroy);
    MAKE(char, origin, rw_token_dataset_describe(dataset, &origin), rw_free);
    const rw_source source = {.name = "web", .size = 1, .origin = origin};
    MAKE(rw_blend, blend, rw_blend_create(&source, 1, NULL, 0, &blend), rw_blend_destroy);

    const char *arguments[] = {"--run-dir", on_tokens, "--micro-batch-size=1"};
    MAKE(rw_options, options, rw_run_options_create(&options), rw_options_destroy);
    RWI_TRY(rw_options_parse(options, arguments, RWI_COUNT(arguments), RW_PARSE_NO_ENVIRONMENT));
    rw_run_setup setup = RW_RUN_SETUP_INIT;
    setup.comm = comm;
    MAKE(rw_run, run, rw_run_open(options, &setup, &run), rw_run_close);
    RWI_TRY(rw_run_attach(run, NULL, 0));
    RWI_TRY(rw_run_set_blend(run, blend));
    const rw_step *step;
    return rw_run_begin_step(run, &step);
}

TEST(samples)
{
    run_undisturbed((scenario){.attempt = begin_a_run_on_tokens, .ranks = 1});
    fail_each_allocation((scenario){.attempt = name_samples});
}

static rw_status examine(rw_comm *comm)
{
    rw_doctor_options options = RW_DOCTOR_OPTIONS_INIT;
    options.comm = comm;
    MAKE(rw_doctor_report, report, rw_doctor_examine(&options, &report), rw_doctor_report_destroy);
    observe_number(report->finding_count);
    observe_number(count_lines(report->page));
    observe_number(count_lines(report->json));
    return RW_OK;
}

TEST(doctor)
{
    setenv("HWLOC_PLUGINS_PATH", "/nonexistent", 1);
    setenv("HWLOC_SYNTHETIC", "core:2 pu:1", 1); /* Reading a large machine would be most of the time. */
    fail_each_allocation((scenario){.attempt = examine, .ranks = 1});
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(checkpoint), cmocka_unit_test(diff),
                                       cmocka_unit_test(status),     cmocka_unit_test(samples),
                                       cmocka_unit_test(doctor),     cmocka_unit_test(a_trainers_trace)};
    return cmocka_run_group_tests(tests, set_up, NULL);
}
