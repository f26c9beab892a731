#include "cli.h"

#include <rankwise/auto_resume.h>

#include <limits.h>

static int run(int argc, char **argv)
{
    int64_t max_restarts = 3;
    const cli_flag flags[] = {
        {"max-restarts-without-progress", .number = &max_restarts, .min = 1, .max = INT_MAX}, {0}};
    const char *run_dir = cli_run_directory(argc, argv, flags);
    if (!run_dir)
        return CLI_USAGE;
    return rw_slurm_requeue(run_dir, (int)max_restarts) == RW_OK ? CLI_OK : cli_fail_library();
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
