#include "cli.h"

#include <rankwise/auto_resume.h>

#include <limits.h>

static int run(int argc, char **argv)
{
    static const struct option options[] = {{"max-restarts-without-progress", required_argument, NULL, 'm'},
                                            {0}};
    int64_t max_restarts = 3;
    for (int option; (option = cli_next_option(argc, argv, options)) != -1;) {
        if (option == '?' ||
            !cli_parse_integer("--max-restarts-without-progress", optarg, 1, INT_MAX, &max_restarts))
            return CLI_USAGE;
    }
    if (argc - optind != 1)
        return cli_usage("give one run directory");
    return rw_slurm_requeue(argv[optind], (int)max_restarts) == RW_OK ? CLI_OK : cli_fail_library();
}

const cli_command cli_requeue = {
    .summary = "requeue this Slurm job, unless it has stopped making progress",
    .help =
        "usage: rankwise requeue [--max-restarts-without-progress N] RUN_DIR\n"
        "\n"
        "For a batch script whose training has crashed or hung: puts the job back in Slurm's queue.\n"
        "It exits 1 instead if the job has been cancelled, or N restarts in a row (default: 3) have added\n"
        "no checkpoint to RUN_DIR.\n",
    .run = run,
};
