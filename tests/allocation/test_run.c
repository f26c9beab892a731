/* A whole run on two ranks. */
#include "small_run.h"

#include "base/file.h"

static const char *run_dir, *saved_dir, *trace_path;
static char *whole_trace;

static void empty_directory(void)
{
    remove_tree(run_dir);
}

static void restore_first_step(void)
{
    copy_tree(saved_dir, run_dir);
}

static rw_status train_one_step(rw_comm *comm)
{
    return small_run(comm, run_dir, "7", "1");
}

static rw_status train_two_steps(rw_comm *comm)
{
    return small_run(comm, run_dir, "7", "2");
}

/* The trace may be short after a failure, but never wrong. */
static rw_status check_trace(rw_status outcome)
{
    char *trace;
    rw_status status = rwi_read_file(trace_path, 1 << 20, &trace, NULL);
    if (status != RW_OK)
        return outcome == RW_OK ? status : RW_OK;
    bool is_right = strncmp(trace, whole_trace, strlen(trace)) == 0 && (outcome != RW_OK || *trace);
    free(trace);
    return is_right ? RW_OK : rwi_fail(RW_ERR_STATE, "the trace is wrong");
}

static rw_status check_start(rw_status outcome)
{
    RWI_TRY(small_run_check_steps(run_dir, outcome == RW_OK, 1));
    return check_trace(outcome);
}

static rw_status check_resume(rw_status outcome)
{
    RWI_TRY(small_run_check_steps(run_dir, 1 + (outcome == RW_OK), 2));
    return check_trace(outcome);
}

static int set_up(void **state)
{
    (void)state;
    run_dir = testing_path("run");
    saved_dir = testing_path("saved");
    trace_path = testing_path("run/trace.jsonl");
    small_run_prepare(saved_dir, "7", "1");
    small_run_prepare(run_dir, "7", "2");
    return rwi_read_file(trace_path, 1 << 20, &whole_trace, NULL);
}

TEST(a_start)
{
    fail_each_allocation((scenario){train_one_step, 2, empty_directory, check_start, .is_long = true});
}

TEST(a_resume_on_more_ranks)
{
    fail_each_allocation((scenario){train_two_steps, 2, restore_first_step, check_resume, .is_long = true});
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_start), cmocka_unit_test(a_resume_on_more_ranks)};
    return cmocka_run_group_tests(tests, set_up, NULL);
}
