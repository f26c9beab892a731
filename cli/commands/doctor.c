#include "cli.h"

#include <rankwise/inspect.h>

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_TIMEOUT_S 86400
/* Lets the library's own deadline, which can name the silent ranks, pass first. */
#define GRACE_S 3

/* Starting MPI waits for every rank, and a sick driver can block a call, both with no deadline. */
static void give_up(int signal_number)
{
    (void)signal_number;
    static const char message[] = "rankwise doctor: no answer in time: a rank has not joined MPI, or the GPU "
                                  "driver hangs; check that every "
                                  "rank runs this command, try --local on each node, or raise --timeout\n";
    (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(CLI_FAILED);
}

static int show(const rw_doctor_report *report, bool json, bool strict)
{
    bool fails = false;
    for (size_t i = 0; i < report->finding_count; i++)
        fails |= strict || report->findings[i].is_error;
    if (!report->is_covered_by_rank_0)
        cli_print_report(json, report->json, report->page);
    /* Before MPI's exit handler, after which a failing rank may have this one killed. */
    fflush(stdout);
    return fails ? CLI_FAILED : CLI_OK;
}

static int run(int argc, char **argv)
{
    rw_doctor_options asked = RW_DOCTOR_OPTIONS_INIT;
    bool json = false, strict = false;
    int64_t timeout_s = 60;
    const cli_flag flags[] = {{"json", .on = &json},
                              {"strict", .on = &strict},
                              {"local", .on = &asked.local_only},
                              {"timeout", .number = &timeout_s, .min = 1, .max = MAX_TIMEOUT_S},
                              {0}};
    if (!cli_parse(argc, argv, flags, false))
        return CLI_USAGE;
    asked.timeout_ms = timeout_s * 1000;

    sigaction(SIGALRM, &(struct sigaction){.sa_handler = give_up}, NULL);
    alarm((unsigned)timeout_s + GRACE_S);
    rw_doctor_report *report;
    rw_status status = rw_doctor_examine(&asked, &report);
    alarm(0);
    if (status != RW_OK)
        return cli_fail_library();
    int exit_code = show(report, json, strict);
    rw_doctor_report_destroy(report);
    return exit_code;
}

const cli_command cli_doctor = {
    .summary = "check the launcher, CPUs, GPUs, MPI and shared memory",
    .help = "usage: rankwise doctor [--json] [--strict] [--local] [--timeout SECONDS]\n"
            "\n"
            "Describes this process's surroundings, with a remedy beside each warning. Under MPI it also\n"
            "checks that every rank answers and compares them, and rank 0 prints for all.\n"
            "It exits 1 if a job could not start this way.\n"
            "\n"
            "  --json             print one JSON object\n"
            "  --strict           exit 1 on a warning too\n"
            "  --local            compare no ranks, and start no MPI\n"
            "  --timeout SECONDS  how long the ranks have to answer (default: 60)\n",
    .run = run,
};
