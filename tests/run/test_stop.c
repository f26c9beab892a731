/* The stop decision, its reasons, and auto-resume through callbacks. */
#include "toy.h"

#include "comm/comm.h"
#include "run/files.h"

#include <rankwise/job.h>

#include "base/clock.h"
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/time.h>
#include <unistd.h>

static void assert_stopped(const toy_result *result, int ranks, rw_stop_reason reason, uint64_t step)
{
    for (int rank = 0; rank < ranks; rank++) {
        assert_int_equal(result->progress[rank].stop, reason);
        assert_int_equal(result->progress[rank].step, step);
        assert_false(result->progress[rank].finished);
    }
    assert_int_equal(result->exit_code, RW_EXIT_STOPPED);
}

static rw_status request_on_rank_2(toy *self, uint64_t step, void *context)
{
    (void)context;
    if (step == 5 && self->rank == 2)
        rw_run_request_stop(self->run);
    return RW_OK;
}

TEST(one_ranks_request_saves_and_stops_them_all)
{
    toy_result result = toy_ok((toy_plan){"asked", "--exit-interval 5", 4, .hook = request_on_rank_2});
    assert_stopped(&result, 4, RW_STOP_REQUEST, 5);
    assert_string_equal(result.stop_text, "the program's request on rank 2");
    assert_string_equal(toy_saved_steps("asked"), "5");

    result = toy_ok((toy_plan){.ranks = 3, .hook = request_on_rank_2});
    assert_stopped(&result, 3, RW_STOP_REQUEST, 5);
    assert_false(result.progress[0].saved);
}

static rw_status finish_on_the_last_rank(toy *self, uint64_t step, void *context)
{
    (void)context;
    bool is_last = self->rank == rw_comm_size(rw_run_comm(self->run)) - 1;
    return step == 5 && is_last ? rw_run_finish(self->run) : RW_OK;
}

static void assert_finished_at_step_5(const toy_result *result, int ranks)
{
    for (int rank = 0; rank < ranks; rank++) {
        assert_int_equal(result->progress[rank].stop, RW_STOP_NONE);
        assert_int_equal(result->progress[rank].step, 5);
        assert_true(result->progress[rank].finished);
    }
    assert_int_equal(result->exit_code, 0);
}

TEST(one_ranks_finish_ends_the_run_for_good_though_a_stop_is_due)
{
    toy_result result = toy_ok((toy_plan){"early", "--exit-interval 5", 3, .hook = finish_on_the_last_rank});
    assert_finished_at_step_5(&result, 3);
    assert_string_equal(toy_saved_steps("early"), "5");

    toy_result again = toy_ok((toy_plan){"early", "--train-iters 20", 2});
    assert_finished_at_step_5(&again, 2);
    assert_int_equal(again.steps_taken, 0);
    assert_int_equal(again.digest, result.digest);
    rw_job_status *status;
    assert_ok(rw_job_status_read(testing_path("early"), &status));
    assert_int_equal(status->state, RW_JOB_FINISHED);
    assert_string_equal(status->reason, "the program finished it early");
    rw_job_status_destroy(status);

    char words[512];
    snprintf(words, sizeof words, "--load %s", testing_path("early"));
    assert_int_equal(toy_ok((toy_plan){"later", words}).digest, toy_ok((toy_plan){0}).digest);
}

TEST(a_finish_holds_in_the_last_step_and_without_a_directory)
{
    toy_ok((toy_plan){"last", "--train-iters 5", 2, .hook = finish_on_the_last_rank});
    toy_result result = toy_ok((toy_plan){"last"});
    assert_finished_at_step_5(&result, 1);
    result = toy_ok((toy_plan){.ranks = 2, .hook = finish_on_the_last_rank});
    assert_finished_at_step_5(&result, 2);
}

TEST(between_steps_a_finish_is_refused_and_only_an_urgent_stop_is_made)
{
    rw_options *options;
    rw_run *run;
    const rw_step *step;
    assert_ok(toy_options("--exit-signal-handler", &options));
    assert_ok(rw_options_set(options, "run-dir", testing_path("urgent")));
    assert_ok(rw_run_open(options, NULL, &run));
    assert_ok(rw_run_attach(run, NULL, 0));
    assert_ok(rw_run_begin_step(run, &step));
    assert_ok(rw_run_end_step(run));
    assert_fails(rw_run_finish(run), RW_ERR_STATE, "inside the step that should be its last");

    rw_run_request_stop(run);
    assert_false(rw_run_stop_is_urgent(run));
    assert_ok(rw_run_stop_if_urgent(run));
    assert_int_equal(rw_run_progress(run)->stop, RW_STOP_NONE);
    raise(SIGTERM);
    assert_true(rw_run_stop_is_urgent(run));
    assert_ok(rw_run_stop_if_urgent(run));
    assert_string_equal(rw_run_progress(run)->stop_text, "SIGTERM on rank 0");
    assert_string_equal(toy_saved_steps("urgent"), "1");
    assert_ok(rw_run_begin_step(run, &step));
    assert_null(step);
    rw_run_close(run);
    rw_options_destroy(options);
}

static volatile sig_atomic_t own_deliveries;

static void count_delivery(int number)
{
    (void)number;
    own_deliveries++;
}

static rw_status raise_usr2(toy *self, uint64_t step, void *context)
{
    (void)self;
    (void)context;
    if (step == 3)
        raise(SIGUSR2);
    return RW_OK;
}

TEST(a_chosen_signal_stops_the_run_and_its_earlier_handler_comes_back)
{
    signal(SIGUSR2, count_delivery);
    toy_result result =
        toy_ok((toy_plan){"signal", "--exit-signal-handler --exit-signal usr2", .hook = raise_usr2});
    assert_stopped(&result, 1, RW_STOP_SIGNAL, 3);
    assert_string_equal(result.stop_text, "SIGUSR2 on rank 0");
    assert_int_equal(own_deliveries, 0);
    raise(SIGUSR2);
    assert_int_equal(own_deliveries, 1);

    assert_true(toy_ok((toy_plan){NULL, "--exit-signal-handler", .hook = raise_usr2}).progress[0].finished);
    assert_int_equal(own_deliveries, 2);
    assert_fails(toy_run((toy_plan){NULL, "--exit-signal SIGKILL"}).status, RW_ERR_INVALID,
                 "\"SIGKILL\" is not a signal");
}

static rw_status start_a_storm(toy *self, uint64_t step, void *context)
{
    (void)self;
    (void)context;
    if (step != 3)
        return RW_OK;
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    raise(SIGALRM);
    rank_expect(setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL) == 0);
    return RW_OK;
}

TEST(more_signals_during_the_save_do_not_spoil_it)
{
    /* Only the rank's thread can take them, so each one lands in the middle of the save's own calls. */
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &alarm, NULL);
    signal(SIGALRM, SIG_IGN);
    toy_result result =
        toy_run((toy_plan){"storm", "--exit-signal-handler --exit-signal SIGALRM", .hook = start_a_storm});
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    assert_ok(result.status);
    assert_stopped(&result, 1, RW_STOP_SIGNAL, 3);
    toy_result resumed = toy_ok((toy_plan){"storm"});
    assert_int_equal(resumed.first_step, 3);
    assert_int_equal(resumed.digest, toy_ok((toy_plan){0}).digest);
}

static rw_status log_and_press_ctrl_c(toy *self, uint64_t step, void *context)
{
    (void)context;
    if (step == 3 && self->rank == 1)
        raise(SIGINT);
    return rw_run_log_scalar(self->run, self->rank ? "others" : "first", 1);
}

static rw_status note_request(void *asked)
{
    *(bool *)asked = true;
    return RW_OK;
}

TEST(ctrl_c_saves_and_tells_every_rank_and_is_not_requeued)
{
    signal(SIGINT, SIG_DFL);
    bool asked = false;
    rw_auto_resume service = {sizeof service, &asked, .request_resume = note_request};
    toy_result result = toy_ok((toy_plan){"pressed", "--exit-signal-handler", 3, .auto_resume = &service,
                                          .hook = log_and_press_ctrl_c});
    assert_stopped(&result, 3, RW_STOP_SIGNAL, 3);
    for (int rank = 0; rank < 3; rank++)
        assert_true(result.progress[rank].interrupted && result.progress[rank].saved);
    assert_false(asked);
    assert_true(signal(SIGINT, SIG_DFL) == SIG_DFL);
}

TEST(the_list_of_signals_has_a_limit)
{
    char words[512] = "--exit-signal 15";
    for (int i = 1; i < 64; i++)
        snprintf(words + strlen(words), sizeof words - strlen(words), ",15");
    toy_ok((toy_plan){NULL, words});
    snprintf(words + strlen(words), sizeof words - strlen(words), ",15");
    assert_fails(toy_run((toy_plan){NULL, words}).status, RW_ERR_OVERFLOW, "the limit is 64");
}

TEST(a_duration_stops_the_run)
{
    toy_result result = toy_ok((toy_plan){"brief", "--exit-duration-in-mins 1e-9", 3});
    assert_stopped(&result, 3, RW_STOP_DURATION, 1);
    assert_true(toy_ok((toy_plan){"brief", "--exit-duration-in-mins 60"}).progress[0].finished);
}

static toy_result run_with_time_left(const char *name, double seconds, const char *more)
{
    char words[256];
    snprintf(words, sizeof words, "--end-time %.3f %s", rwi_unix_time_s() + seconds, more);
    return toy_ok((toy_plan){name, words, 2});
}

TEST(the_time_limit_leaves_the_margin)
{
    toy_result result = run_with_time_left("limit", 20, "");
    assert_stopped(&result, 2, RW_STOP_TIME_LIMIT, 1);
    result = run_with_time_left("limit", -5, "--exit-margin 0");
    assert_stopped(&result, 2, RW_STOP_TIME_LIMIT, 2);
    result = run_with_time_left("limit", 20, "--no-exit-before-time-limit --exit-interval 4");
    assert_stopped(&result, 2, RW_STOP_INTERVAL, 4);
    assert_true(run_with_time_left("limit", 600, "").progress[0].finished);
}

TEST(the_time_limit_leaves_room_for_saves_as_slow_as_the_last_start_had)
{
    testing_write("slow/status.json", "{\"save_seconds\": 400}");
    toy_result result = run_with_time_left("slow", 700, "--exit-margin 0");
    assert_stopped(&result, 2, RW_STOP_TIME_LIMIT, 1);
    /* This start's save was quick, and the next start knows it. */
    assert_true(run_with_time_left("slow", 700, "--exit-margin 0").progress[0].finished);
}

static rw_status stop_from_outside(toy *self, uint64_t step, void *run_dir)
{
    if (step != 4 || self->rank != 0)
        return RW_OK;
    RWI_TRY(rw_job_request_stop(run_dir));
    /* Longer than the time between two looks at the file. */
    usleep(600000);
    return RW_OK;
}

TEST(the_stop_file_stops_the_run_once)
{
    const char *run_dir = testing_path("file");
    toy_result result =
        toy_ok((toy_plan){"file", .ranks = 3, .hook = stop_from_outside, .context = (void *)run_dir});
    assert_stopped(&result, 3, RW_STOP_FILE, 4);
    assert_fails(rw_job_request_stop(run_dir), RW_ERR_STATE, "it has stopped");
    assert_true(toy_ok((toy_plan){"file"}).progress[0].finished);
}

typedef struct service {
    atomic_int inits, polls, resumes;
    int polls_before_yes;
    rw_status init_status, poll_status;
    const char *watched;
    char saved_at_resume[64];
} service;

static rw_status service_init(void *context)
{
    service *self = context;
    self->inits++;
    return rw_set_error(self->init_status, "the service is down");
}

static rw_status service_poll(void *context, bool *requested)
{
    service *self = context;
    *requested = self->polls++ == self->polls_before_yes;
    return self->poll_status;
}

static rw_status service_resume(void *context)
{
    service *self = context;
    self->resumes++;
    rw_job_status *status;
    RWI_TRY(rw_job_status_read(self->watched, &status));
    snprintf(self->saved_at_resume, sizeof self->saved_at_resume, "%s at %d",
             status->state == RW_JOB_STOPPED ? "stopped" : "busy", (int)status->saved_step);
    rw_job_status_destroy(status);
    return RW_OK;
}

static toy_result run_with_service(service *self, toy_plan plan)
{
    self->watched = testing_path(plan.name);
    plan.auto_resume =
        &(rw_auto_resume){sizeof(rw_auto_resume), self, service_init, service_poll, service_resume};
    plan.ranks = 3;
    return toy_run(plan);
}

TEST(auto_resume_is_asked_at_its_interval_and_told_after_the_save)
{
    service asked = {.polls_before_yes = 4};
    toy_result result = run_with_service(&asked, (toy_plan){"service", "--adlr-autoresume-interval 3"});
    assert_ok(result.status);
    assert_stopped(&result, 3, RW_STOP_AUTO_RESUME, 6);
    assert_int_equal(asked.inits, 3);
    assert_int_equal(asked.polls, 6);
    assert_int_equal(asked.resumes, 1);
    assert_string_equal(asked.saved_at_resume, "stopped at 6");
}

static rw_status write_stop_file(toy *self, uint64_t step, void *run_dir)
{
    return step == 2 && self->rank == 0 ? rw_job_request_stop(run_dir) : RW_OK;
}

TEST(only_a_stop_that_nobody_chose_asks_to_resume)
{
    service interval = {0}, finished = {0}, request = {0}, by_hand = {0};
    assert_ok(run_with_service(&interval, (toy_plan){"r1", "--exit-interval 2"}).status);
    assert_int_equal(interval.resumes, 1);
    assert_ok(run_with_service(&finished, (toy_plan){"r2"}).status);
    assert_ok(run_with_service(&request, (toy_plan){"r3", .hook = request_on_rank_2}).status);
    toy_result both =
        run_with_service(&by_hand, (toy_plan){"r4", "--exit-interval 2", .hook = write_stop_file,
                                              .context = (void *)testing_path("r4")});
    assert_stopped(&both, 3, RW_STOP_FILE, 2);
    assert_int_equal(finished.resumes + request.resumes + by_hand.resumes, 0);
}

TEST(a_failing_service_refuses_the_start_but_never_ends_a_run)
{
    service down = {.init_status = RW_ERR_SYSTEM}, flaky = {.poll_status = RW_ERR_IO};
    assert_fails(run_with_service(&down, (toy_plan){"down"}).status, RW_ERR_SYSTEM, "the service is down");
    assert_true(
        run_with_service(&flaky, (toy_plan){"flaky", "--adlr-autoresume-interval 1"}).progress[0].finished);
    assert_fails(toy_run((toy_plan){"alone", "--adlr-autoresume"}).status, RW_ERR_INVALID,
                 "SLURM_JOB_ID is unset");
}

typedef struct traffic {
    rw_transport inner;
    size_t messages, bytes;
} traffic;

static rw_status count_exchange(void *context, const rw_message *sends, size_t send_count,
                                const rw_message *receives, size_t receive_count, int64_t timeout_ms,
                                const char **error)
{
    traffic *self = context;
    self->messages += send_count;
    for (size_t i = 0; i < send_count; i++)
        self->bytes += sends[i].bytes;
    return self->inner.exchange(self->inner.context, sends, send_count, receives, receive_count, timeout_ms,
                                error);
}

static rw_status count_steps_2_to_11(toy *self, uint64_t step, void *context)
{
    traffic *counted = (traffic *)context + self->rank;
    rw_transport *transport = &rw_run_comm(self->run)->link->transport;
    if (step == 2) {
        counted->inner = *transport;
        *transport = (rw_transport){
            .rank = transport->rank, .size = transport->size, .context = counted, .exchange = count_exchange};
    } else if (step == 12) {
        *transport = counted->inner;
    }
    return RW_OK;
}

TEST(a_traced_step_with_every_stop_armed_costs_one_8_byte_all_reduce)
{
    traffic counted[4] = {0};
    rw_auto_resume quiet = {.struct_size = sizeof quiet};
    toy_ok((toy_plan){"cost",
                      "--exit-signal-handler --exit-duration-in-mins 60 --exit-interval 99 --end-time 9e10 "
                      "--save-interval-in-mins 60 --adlr-autoresume-interval 1",
                      4, .auto_resume = &quiet, .hook = count_steps_2_to_11, .context = counted});
    /* An all-reduce over 4 ranks is 2 rounds of one message each. */
    for (int rank = 0; rank < 4; rank++) {
        assert_int_equal(counted[rank].messages, 10 * 2);
        assert_int_equal(counted[rank].bytes, 10 * 2 * 8);
    }
}

int main(void)
{
    unsetenv("SLURM_JOB_ID");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_ranks_request_saves_and_stops_them_all),
        cmocka_unit_test(one_ranks_finish_ends_the_run_for_good_though_a_stop_is_due),
        cmocka_unit_test(a_finish_holds_in_the_last_step_and_without_a_directory),
        cmocka_unit_test(between_steps_a_finish_is_refused_and_only_an_urgent_stop_is_made),
        cmocka_unit_test(a_chosen_signal_stops_the_run_and_its_earlier_handler_comes_back),
        cmocka_unit_test(more_signals_during_the_save_do_not_spoil_it),
        cmocka_unit_test(ctrl_c_saves_and_tells_every_rank_and_is_not_requeued),
        cmocka_unit_test(the_list_of_signals_has_a_limit),
        cmocka_unit_test(a_duration_stops_the_run),
        cmocka_unit_test(the_time_limit_leaves_the_margin),
        cmocka_unit_test(the_time_limit_leaves_room_for_saves_as_slow_as_the_last_start_had),
        cmocka_unit_test(the_stop_file_stops_the_run_once),
        cmocka_unit_test(auto_resume_is_asked_at_its_interval_and_told_after_the_save),
        cmocka_unit_test(only_a_stop_that_nobody_chose_asks_to_resume),
        cmocka_unit_test(a_failing_service_refuses_the_start_but_never_ends_a_run),
        cmocka_unit_test(a_traced_step_with_every_stop_armed_costs_one_8_byte_all_reduce),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
