/* The watchdog ends processes, so each case runs in a child. */
#include "toy.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define LIMIT "--watchdog-timeout 1 "
#define PAST_THE_LIMIT_US 1600000

static pid_t start(toy_plan plan)
{
    const char *log = testing_write("child/errors", "");
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        dup2(open(log, O_WRONLY | O_APPEND), STDERR_FILENO);
        toy_result result = toy_run(plan);
        fputs(result.outcomes[0].error, stderr);
        _exit(result.exit_code);
    }
    return child;
}

static int exit_code_of(pid_t child)
{
    int outcome;
    return waitpid(child, &outcome, 0) == child && WIFEXITED(outcome) ? WEXITSTATUS(outcome) : -1;
}

static void assert_child_said(const char *text)
{
    if (!strstr(toy_read("child", "errors"), text))
        fail_msg("expected \"%s\" in: %s", text, toy_read("child", "errors"));
}

static rw_status hang_on_the_last_rank(toy *self, uint64_t step, void *context)
{
    (void)context;
    while (step == 5 && self->rank == rw_comm_size(rw_run_comm(self->run)) - 1)
        pause();
    return RW_OK;
}

TEST(the_stuck_rank_is_ended_and_named_and_not_those_that_wait_for_it)
{
    assert_int_equal(exit_code_of(start((toy_plan){NULL, LIMIT, 3, .hook = hang_on_the_last_rank})),
                     RW_EXIT_HUNG);
    assert_child_said("watchdog: rank 2 (process ");
    assert_child_said("stuck for 1 s in step 5, and is not waiting");
}

TEST(on_several_ranks_it_is_on_by_default)
{
    assert_int_equal(exit_code_of(start((toy_plan){NULL, "--timeout 1", 2, .hook = hang_on_the_last_rank})),
                     RW_EXIT_HUNG);
    assert_child_said("stuck for 2 s");
}

static rw_status be_slow(toy *self, uint64_t step, void *how)
{
    if (step == 2 && strcmp(how, "paused") == 0)
        rw_run_pause_watchdog(self->run);
    for (int i = 0; step == 2 && i < 32; i++) {
        usleep(PAST_THE_LIMIT_US / 32);
        if (strcmp(how, "alive") == 0)
            rw_run_keep_alive(self->run);
    }
    return RW_OK;
}

TEST(slow_work_survives_if_it_says_so_or_the_watchdog_is_off)
{
    pid_t spared[] = {
        start((toy_plan){NULL, LIMIT, .hook = be_slow, .context = "alive"}),
        start((toy_plan){NULL, LIMIT, .hook = be_slow, .context = "paused"}),
        start((toy_plan){NULL, LIMIT "--no-watchdog", .hook = be_slow, .context = "silent"}),
        start((toy_plan){NULL, "--timeout 0.1", .hook = be_slow, .context = "silent"}),
    };
    for (size_t i = 0; i < 4; i++)
        assert_int_equal(exit_code_of(spared[i]), 0);
}

static rw_status suspend_the_process(toy *self, uint64_t step, void *context)
{
    (void)self;
    (void)context;
    if (step == 2) {
        usleep(150000);
        raise(SIGSTOP);
        usleep(150000);
    }
    return RW_OK;
}

TEST(time_spent_suspended_does_not_count)
{
    pid_t child = start((toy_plan){NULL, LIMIT, .hook = suspend_the_process});
    assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
    usleep(PAST_THE_LIMIT_US);
    kill(child, SIGCONT);
    assert_int_equal(exit_code_of(child), 0);
}

static rw_status fork_a_worker(toy *self, uint64_t step, void *status_path)
{
    if (step != 2)
        return RW_OK;
    rank_expect(remove(status_path) == 0);
    pid_t worker = fork();
    if (worker == 0) {
        usleep(PAST_THE_LIMIT_US);
        rw_run_close(self->run);
        _exit(0);
    }
    int outcome;
    while (waitpid(worker, &outcome, WNOHANG) == 0) {
        rw_run_keep_alive(self->run);
        usleep(20000);
    }
    rank_expect(outcome == 0 && access(status_path, F_OK) != 0);
    return RW_OK;
}

TEST(a_forked_worker_has_no_watchdog_and_leaves_the_run_alone)
{
    void *status_path = (void *)testing_path("forked/status.json");
    assert_int_equal(exit_code_of(start((toy_plan){"forked", "--watchdog-timeout 1.2", .hook = fork_a_worker,
                                                   .context = status_path})),
                     0);
    assert_string_equal(toy_saved_steps("forked"), "12");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_stuck_rank_is_ended_and_named_and_not_those_that_wait_for_it),
        cmocka_unit_test(on_several_ranks_it_is_on_by_default),
        cmocka_unit_test(slow_work_survives_if_it_says_so_or_the_watchdog_is_off),
        cmocka_unit_test(time_spent_suspended_does_not_count),
        cmocka_unit_test(a_forked_worker_has_no_watchdog_and_leaves_the_run_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
