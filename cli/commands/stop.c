#include "cli.h"

#include <rankwise/job.h>

#include <stdio.h>
#include <time.h>

#define POLL_NS 200000000

static int wait_for_end(const char *run_dir)
{
    for (;;) {
        rw_job_status *status;
        if (rw_job_status_read(run_dir, &status) != RW_OK)
            return cli_fail_library();
        rw_job_state state = status->state;
        if (state != RW_JOB_RUNNING)
            fputs(status->page, stdout);
        rw_job_status_destroy(status);
        if (state != RW_JOB_RUNNING)
            return state == RW_JOB_FAILED ? CLI_FAILED : CLI_OK;
        nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
    }
}

static int run(int argc, char **argv)
{
    bool waits = false;
    const char *run_dir = cli_run_directory(argc, argv, (cli_flag[]){{"wait", .on = &waits}, {0}});
    if (!run_dir)
        return CLI_USAGE;
    if (rw_job_request_stop(run_dir) != RW_OK)
        return cli_fail_library();
    if (waits)
        return wait_for_end(run_dir);
    puts("The run will save and stop after its current step.");
    return CLI_OK;
}

const cli_command cli_stop = {
    .summary = "have a running job save and stop",
    .help =
        "usage: rankwise stop [--wait] RUN_DIR\n"
        "\n"
        "Creates the file RUN_DIR/stop. The job saves, stops without asking to be resumed, and removes it.\n"
        "It exits 1 if no job is running there.\n"
        "\n"
        "  --wait  wait for the job to end, and show its status; exit 1 if it failed\n",
    .run = run,
};
