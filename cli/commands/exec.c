#include "cli.h"

#include <rankwise/hw.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* As a shell's. */
enum {
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127
};

static int export_variable(const char *name, const char *value)
{
    return setenv(name, value, 1) == 0 ? CLI_OK : cli_fail("cannot set %s: %s", name, strerror(errno));
}

static int export_ranks(const rw_launch *launch)
{
    if (!launch->master_addr && launch->node_count != 1)
        return cli_fail(
            "under %s no variable names rank 0's host, and the ranks may be on several nodes; set "
            "MASTER_ADDR to that host for every rank (Open MPI: mpirun -x MASTER_ADDR=HOST)",
            launch->started_by);
    rw_variable *variables;
    size_t count;
    if (rw_launch_variables(launch, &variables, &count) != RW_OK)
        return cli_fail_library();
    int exit_code = CLI_OK;
    for (size_t i = 0; i < count && exit_code == CLI_OK; i++)
        exit_code = export_variable(variables[i].name, variables[i].value);
    rw_free(variables);
    return exit_code;
}

static int bind_and_export_threads(const rw_bind_options *options)
{
    rw_binding *binding;
    if (rw_bind(options, &binding) != RW_OK)
        return cli_fail_library();
    char threads[16];
    snprintf(threads, sizeof threads, "%d", binding->threads);
    const char *chosen = getenv("OMP_NUM_THREADS");
    int exit_code = chosen && *chosen ? CLI_OK : export_variable("OMP_NUM_THREADS", threads);
    if (exit_code == CLI_OK && strcmp(binding->outcome, "bound") == 0)
        exit_code = export_variable("RANKWISE_BOUND", binding->cpu_list);
    rw_free(binding);
    return exit_code;
}

/* Options end at the first word that is not one, so the command's own never reach getopt. */
static int count_own_arguments(int argc, char **argv)
{
    int count = 1;
    while (count < argc && argv[count][0] == '-' && strcmp(argv[count - 1], "--") != 0)
        count += strcmp(argv[count], "--strategy") == 0 && count + 1 < argc ? 2 : 1;
    return count;
}

static int run(int argc, char **argv)
{
    rw_bind_options binding = RW_BIND_OPTIONS_INIT;
    const char *strategy = NULL;
    const cli_flag flags[] = {
        {"strategy", .text = &strategy}, {"override-launcher", .on = &binding.override_launcher}, {0}};
    int own = count_own_arguments(argc, argv);
    if (!cli_parse(own, argv, flags, true))
        return CLI_USAGE;
    if (strategy && rw_bind_strategy_parse(strategy, &binding.strategy) != RW_OK)
        return cli_usage("%s", rw_last_error());
    /* So that a program which calls rw_bind() itself does not undo the choice. */
    if (strategy && export_variable("RANKWISE_BIND", strategy) != CLI_OK)
        return CLI_FAILED;
    if (own == argc)
        return cli_usage("give a command to run, as in: rankwise exec -- python train.py");

    rw_launch *launch;
    if (rw_launch_discover(NULL, &launch) != RW_OK)
        return cli_fail_library();
    int exit_code = export_ranks(launch);
    rw_launch_destroy(launch);
    if (exit_code == CLI_OK)
        exit_code = bind_and_export_threads(&binding);
    if (exit_code != CLI_OK)
        return exit_code;

    execvp(argv[own], argv + own);
    exit_code = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
    cli_fail("cannot run \"%s\": %s", argv[own], strerror(errno));
    return exit_code;
}

const cli_command cli_exec = {
    .summary = "bind this rank, export torchrun's variables, and run a command",
    .help = "usage: rankwise exec [--strategy NAME] [--override-launcher] -- COMMAND...\n"
            "\n"
            "Lets a program that was written for torchrun run under srun, mpirun or another launcher:\n"
            "\n"
            "  srun rankwise exec -- python train.py\n"
            "\n"
            "It binds this rank near its GPU; exports RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE,\n"
            "GROUP_RANK, GROUP_WORLD_SIZE, MASTER_ADDR and MASTER_PORT, and OMP_NUM_THREADS unless\n"
            "that is set; and then becomes the command. Under mpirun on several nodes, set MASTER_ADDR.\n"
            "\n"
            "  --strategy NAME      exclusive, node, socket or none (default: RANKWISE_BIND, or exclusive)\n"
            "  --override-launcher  bind even if the launcher has bound this rank\n",
    .run = run,
};
