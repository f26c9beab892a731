#include "cli.h"

#include <rankwise/job.h>

static int run(int argc, char **argv)
{
    bool json = false;
    const char *run_dir = cli_run_directory(argc, argv, (cli_flag[]){{"json", .on = &json}, {0}});
    if (!run_dir)
        return CLI_USAGE;
    rw_job_status *status;
    if (rw_job_status_read(run_dir, &status) != RW_OK)
        return cli_fail_library();
    cli_print_report(json, status->json, status->page);
    rw_job_status_destroy(status);
    return CLI_OK;
}

const cli_command cli_status = {
    .summary = "show whether a run is running, stopped, finished or failed",
    .help = "usage: rankwise status [--json] RUN_DIR\n"
            "\n"
            "Shows a run's state, its step, its rate, its last save and why it stopped, and each source's\n"
            "share and epochs. It changes nothing.\n"
            "\n"
            "  --json  print one JSON object\n",
    .run = run,
};
