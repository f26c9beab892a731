/* What reads a run directory from outside, and the doctor. */
#include "small_run.h"

#include "base/file.h"

#include <rankwise/diff.h>
#include <rankwise/inspect.h>
#include <rankwise/job.h>

static const char *one, *other, *exported;

static int set_up(void **state)
{
    (void)state;
    one = testing_path("one");
    other = testing_path("other");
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
                                       cmocka_unit_test(status), cmocka_unit_test(doctor)};
    return cmocka_run_group_tests(tests, set_up, NULL);
}
