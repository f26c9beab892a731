#include "cli.h"

#include <rankwise/diff.h>

#include <stdio.h>

enum {
    SAME = 0,
    DIFFERENT = 1,
    TROUBLE = 2
};

static int run(int argc, char **argv)
{
    bool json = false;
    if (!cli_parse(argc, argv, (cli_flag[]){{"json", .on = &json}, {0}}, true))
        return CLI_USAGE;
    if (argc - optind != 2)
        return cli_usage("give two run directories");
    const char *one = argv[optind], *other = argv[optind + 1];
    if (!cli_expand_path(&one) || !cli_expand_path(&other))
        return CLI_USAGE;
    rw_diff *diff;
    if (rw_diff_runs(one, other, &diff) != RW_OK) {
        cli_fail_library();
        return TROUBLE;
    }
    cli_print_report(json, diff->json, diff->page);
    int exit_code = diff->cause == RW_DIFF_SAME ? SAME : DIFFERENT;
    rw_diff_destroy(diff);
    if (fflush(stdout) == 0)
        return exit_code;
    cli_fail("cannot write the output");
    return TROUBLE;
}

const cli_command cli_diff = {
    .summary = "find where two runs part, and why",
    .help = "usage: rankwise diff [--json] RUN_DIR RUN_DIR\n"
            "\n"
            "Compares the steps that both runs have traced, whatever their layouts. It names the first step\n"
            "that differs, the first tensor known to differ, and the cause: data, options, hyperparameters,\n"
            "platform or arithmetic.\n"
            "It exits 0 if they are the same, 1 if they differ, and 2 if it cannot tell.\n"
            "\n"
            "  --json  print one JSON object\n",
    .run = run,
};
