#include "ranks.h"
#include "testing.h"

#include "base/memory.h"

#include <rankwise/metrics.h>

#include <math.h>
#include <stdatomic.h>
#include <time.h>

/* The linker sends the library's calls here. Each thread, and so each rank, has its own clock. */
static _Thread_local int64_t now_ms;
int __real_clock_gettime(clockid_t clock, struct timespec *out);
int __wrap_clock_gettime(clockid_t clock, struct timespec *out);

int __wrap_clock_gettime(clockid_t clock, struct timespec *out)
{
    if (clock != CLOCK_MONOTONIC)
        return __real_clock_gettime(clock, out);
    *out = (struct timespec){now_ms / 1000, now_ms % 1000 * 1000000};
    return 0;
}

static rw_status spend(rw_timers *timers, const char *name, int64_t ms)
{
    RWI_TRY(rw_timers_start(timers, name));
    now_ms += ms;
    return rw_timers_stop(timers, name);
}

static double elapsed(rw_timer *timer, bool reset)
{
    double seconds = NAN;
    assert_ok(rw_timer_elapsed(timer, reset, &seconds));
    return seconds;
}

static rw_timers *make(int level)
{
    rw_timers_options options = RW_TIMERS_OPTIONS_INIT;
    options.level = level;
    rw_timers *timers;
    assert_ok(rw_timers_create(&options, &timers));
    return timers;
}

TEST(time_adds_up_and_can_be_read_while_running)
{
    rw_timers *timers = make(2);
    rw_timer *timer;
    assert_ok(spend(timers, "step", 250));
    now_ms += 999;
    assert_ok(rw_timers_get(timers, "step", RW_TIMER_ANY_LEVEL, &timer));
    assert_ok(rw_timer_start(timer));
    now_ms += 500;
    assert_true(elapsed(timer, false) == 0.75 && elapsed(timer, true) == 0.75);
    now_ms += 125;
    assert_ok(rw_timer_stop(timer));
    assert_true(elapsed(timer, false) == 0.125);

    assert_ok(rw_timer_start(timer));
    rw_timer_reset(timer);
    rw_timer_info info = rw_timer_describe(timer);
    assert_true(elapsed(timer, false) == 0 && !info.running && info.count == 2 && info.active_s == 0.875);
    rw_timers_destroy(timers);
}

TEST(starting_twice_or_stopping_unstarted_is_an_error_that_loses_nothing)
{
    rw_timers *timers = make(2);
    assert_fails(rw_timers_stop(timers, "a"), RW_ERR_STATE, "\"a\" was never started");
    assert_ok(rw_timers_start(timers, "a"));
    now_ms += 500;
    assert_fails(rw_timers_start(timers, "a"), RW_ERR_STATE, "\"a\" is already running");
    assert_ok(rw_timers_stop(timers, "a"));
    now_ms += 500;
    assert_fails(rw_timers_stop(timers, "a"), RW_ERR_STATE, "\"a\" is not running");
    assert_true(elapsed(rw_timers_at(timers, 0), false) == 0.5);
    assert_fails(rw_timers_start(timers, ""), RW_ERR_INVALID, "empty");
    assert_fails(rw_timers_start(timers, "\xC3"), RW_ERR_INVALID, "UTF-8");
    rw_timers_destroy(timers);
}

TEST(timers_above_the_level_are_off)
{
    rw_timers *timers = make(1);
    rw_timer *on, *off;
    assert_ok(rw_timers_get(timers, "on", 1, &on));
    assert_fails(rw_timers_get(timers, "on", 0, &off), RW_ERR_INVALID, "has level 1, not 0");
    assert_fails(rw_timers_get(timers, "x", 3, &off), RW_ERR_INVALID, "0 to 2");
    assert_ok(rw_timers_get(timers, "off", RW_TIMER_ANY_LEVEL, &off));
    assert_ok(rw_timer_stop(off));
    assert_ok(spend(timers, "off", 5));
    assert_ok(spend(timers, "on", 5));
    double seconds;
    assert_fails(rw_timer_elapsed(off, false, &seconds), RW_ERR_STATE, "is off");
    const char *line;
    assert_ok(rw_timers_line(timers, NULL, &line));
    assert_string_equal(line, "time (ms) | on: 5.00");
    rw_timers_destroy(timers);
}

static rw_status finish_device_work(void *queued_ms)
{
    int64_t *queued = queued_ms;
    if (*queued < 0)
        return rw_set_error(RW_ERR_SYSTEM, "the device fell over");
    now_ms += *queued;
    *queued = 0;
    return RW_OK;
}

TEST(device_work_is_charged_to_the_timer_that_queued_it)
{
    rw_timers *timers = make(2);
    int64_t queued_ms = 1000;
    rw_timers_set_synchronize(timers, finish_device_work, &queued_ms);
    assert_ok(rw_timers_start(timers, "kernel"));
    queued_ms = 250;
    assert_true(elapsed(rw_timers_at(timers, 0), false) == 0.25);
    queued_ms = -1;
    assert_fails(rw_timers_stop(timers, "kernel"), RW_ERR_SYSTEM, "fell over");
    queued_ms = 250;
    assert_ok(rw_timers_stop(timers, "kernel"));
    assert_true(elapsed(rw_timers_at(timers, 0), false) == 0.5);
    rw_timers_destroy(timers);
}

TEST(the_line_has_the_chosen_names_normalized)
{
    rw_timers *timers = make(2);
    assert_ok(spend(timers, "forward", 100));
    assert_ok(spend(timers, "backward", 200));
    assert_ok(spend(timers, "other", 7));
    const char *names[] = {"backward", "absent", "forward", "backward"}, *line;
    rw_timer_selection chosen = {sizeof chosen, names, RWI_COUNT(names), .reset = true};
    const double bad[] = {0, -1, NAN, INFINITY};
    for (size_t i = 0; i < RWI_COUNT(bad); i++) {
        chosen.normalizer = bad[i];
        assert_fails(rw_timers_line(timers, &chosen, &line), RW_ERR_INVALID, "give a positive number");
    }
    chosen.normalizer = 3;
    assert_ok(rw_timers_line(timers, &chosen, &line));
    assert_string_equal(line, "time (ms) | backward: 66.67 | forward: 33.33");
    assert_ok(rw_timers_line(timers, NULL, &line));
    assert_string_equal(line, "time (ms) | forward: 0.00 | backward: 0.00 | other: 7.00");
    rw_timers_destroy(timers);
}

typedef rw_status (*timed_body)(rw_timers *timers, int rank);

static rw_status with_timers(rw_comm *comm, void *body)
{
    rw_timers_options options = RW_TIMERS_OPTIONS_INIT;
    options.comm = comm;
    options.skip_level_1_barriers = true;
    rw_timers *timers;
    RWI_TRY(rw_timers_create(&options, &timers));
    rw_status status = (*(timed_body *)body)(timers, rw_comm_rank(comm));
    rw_timers_destroy(timers);
    return status;
}

static rw_timer_report *reports[4];

/* Rank 2 computes slowly. Rank 0 alone loads, and odd ranks alone save, which they do first. */
static rw_status run_a_step(rw_timers *timers, int rank)
{
    if (rank % 2)
        RWI_TRY(spend(timers, "save", 8 + rank / 2 * 2));
    RWI_TRY(rw_timers_start(timers, "step"));
    RWI_TRY(spend(timers, "compute", rank == 2 ? 400 : 200 + 2 * rank));
    if (rank == 0)
        RWI_TRY(spend(timers, "load", 20));
    now_ms += rank == 2 ? 0 : 180;
    rw_timer *unused;
    RWI_TRY(rw_timers_get(timers, "unused", 0, &unused));

    rw_timer_selection chosen = {sizeof chosen, .normalizer = 2, .reset = true};
    RWI_TRY(rw_timers_report(timers, &chosen, &reports[rank]));
    rw_timer_report *after_reset;
    RWI_TRY(rw_timers_report(timers, NULL, &after_reset));
    bool only_step = rw_timer_report_at(after_reset, 0)->max_s == 0 && !rw_timer_report_at(after_reset, 1);
    rw_timer_report_destroy(after_reset);
    rank_expect(only_step);
    return RW_OK;
}

static void assert_text(const rw_timer_report *report, rw_report_style style, const char *expected)
{
    char *text;
    assert_ok(rw_timer_report_text(report, style, &text));
    assert_string_equal(text, expected);
    rw_free(text);
}

TEST(a_report_merges_differing_timers_and_names_the_straggler)
{
    assert_ok(testing_run_ranks(4, with_timers, &(timed_body){run_a_step}, NULL));
    for (int rank = 0; rank < 4; rank++)
        assert_text(reports[rank], RW_REPORT_TABLE,
                    "time (ms)        min  rank       mean        max  rank  ranks\n"
                    "step          191.00     1     196.00     200.00     0      4\n"
                    "  compute     100.00     0     126.00     200.00     2      4\n"
                    "  load         10.00     0      10.00      10.00     0      1\n"
                    "save            4.00     1       4.50       5.00     3      2\n"
                    "stragglers in compute (median 101.00 ms): rank 2 took 200.00");
    assert_text(reports[0], RW_REPORT_MINMAX,
                "(min, max) time across ranks (ms):\n"
                "    step ...........................................: (191.00, 200.00)\n"
                "    compute ........................................: (100.00, 200.00)\n"
                "    load ...........................................: (10.00, 10.00)\n"
                "    save ...........................................: (4.00, 5.00)");
    char *all;
    assert_ok(rw_timer_report_text(reports[0], RW_REPORT_ALL, &all));
    assert_non_null(strstr(all, "\n  save:\n     rank  1: 4.00\n     rank  3: 5.00"));
    rw_free(all);
    const rw_timer_summary *compute = rw_timer_report_at(reports[3], 1);
    assert_true(compute->depth == 1 && compute->straggler_count == 1 && compute->stragglers[0] == 2);
    assert_true(isnan(rw_timer_report_at(reports[3], 2)->rank_s[1]));
    for (int rank = 0; rank < 4; rank++)
        rw_timer_report_destroy(reports[rank]);
}

static rw_status nest_both_ways(rw_timers *timers, int rank)
{
    RWI_TRY(rw_timers_start(timers, rank ? "a" : "b"));
    RWI_TRY(spend(timers, rank ? "b" : "a", 1 + 9 * rank));
    const char *names[] = {"a", "b"};
    rw_timer_selection chosen = {sizeof chosen, names, 1 + (size_t)rank, 1, false};
    return rw_timers_report(timers, &chosen, &reports[rank]);
}

TEST(ranks_may_nest_and_select_differently)
{
    assert_ok(testing_run_ranks(2, with_timers, &(timed_body){nest_both_ways}, NULL));
    assert_true(rw_timer_report_at(reports[0], 0)->depth == 0 &&
                rw_timer_report_at(reports[0], 1)->depth == 1);
    assert_text(reports[0], RW_REPORT_STRAGGLERS, "stragglers in a (median 1.00 ms): rank 1 took 10.00");
    rw_timer_report_destroy(reports[0]);
    rw_timer_report_destroy(reports[1]);
}

static atomic_int arrived;

static rw_status meet_and_slip(rw_timers *timers, int rank)
{
    rw_timer *met, *unmet;
    RWI_TRY(rw_timers_get(timers, "met", 0, &met));
    RWI_TRY(rw_timers_get(timers, "unmet", 1, &unmet));
    if (rank == 0)
        RWI_TRY(rw_timer_start_together(unmet));
    if (rank == 1)
        nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    arrived++;
    RWI_TRY(rw_timer_start_together(met));
    rank_expect(arrived == 3);

    rw_timer_selection chosen = {sizeof chosen, .normalizer = rank == 2 ? 0 : 1};
    rw_timer_report *report;
    rank_expect(rw_timers_report(timers, &chosen, &report) == RW_ERR_INVALID && !report);
    if (rank == 1)
        RWI_TRY(rw_timer_stop(met));
    return rw_timer_stop_together(met);
}

TEST(barriers_wait_and_one_ranks_mistake_reaches_all)
{
    static testing_outcome outcomes[3];
    assert_fails(testing_run_ranks(3, with_timers, &(timed_body){meet_and_slip}, outcomes), RW_ERR_STATE,
                 "\"met\" is not running");
    for (int rank = 0; rank < 3; rank++)
        assert_non_null(strstr(outcomes[rank].error, "\"met\" is not running"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(time_adds_up_and_can_be_read_while_running),
        cmocka_unit_test(starting_twice_or_stopping_unstarted_is_an_error_that_loses_nothing),
        cmocka_unit_test(timers_above_the_level_are_off),
        cmocka_unit_test(device_work_is_charged_to_the_timer_that_queued_it),
        cmocka_unit_test(the_line_has_the_chosen_names_normalized),
        cmocka_unit_test(a_report_merges_differing_timers_and_names_the_straggler),
        cmocka_unit_test(ranks_may_nest_and_select_differently),
        cmocka_unit_test(barriers_wait_and_one_ranks_mistake_reaches_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
