#include "cli.h"

#include <rankwise/job.h>

#include <stdio.h>

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'}, {0}};
    bool json = false;
    for (int option; (option = cli_next_option(argc, argv, options)) != -1; json = true) {
        if (option == '?')
            return CLI_USAGE;
    }
    if (argc - optind != 1)
        return cli_usage("give one run directory");
    rw_job_status *status;
    if (rw_job_status_read(argv[optind], &status) != RW_OK)
        return cli_fail_library();
    printf("%s%s", json ? status->json : status->page, json ? "\n" : "");
    rw_job_status_destroy(status);
    return CLI_OK;
}

const cli_command cli_status = {
    .summary = "show whether a run is running, stopped, finished or failed",
    .help = "usage: rankwise status [--json] RUN_DIR\n"
            "\n"
            "Shows a run's state, its step, its rate, its last save and why it stopped. It changes nothing.\n"
            "\n"
            "  --json  print one JSON object\n",
    .run = run,
};
