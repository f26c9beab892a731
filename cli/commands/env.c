#include "cli.h"

#include <rankwise/env.h>

#include <stdio.h>
#include <string.h>

static int print_json(const rw_launch *launch)
{
    json_t *evidence = json_array();
    for (size_t i = 0; i < launch->evidence_count; i++) {
        const rw_evidence *item = &launch->evidence[i];
        cli_json_append(&evidence, json_pack("{ss so sb ss}", "variable", item->variable, "value",
                                             cli_json_text(item->value), "believed", item->believed, "reason",
                                             item->reason));
    }
    /* clang-format off */
    return cli_print_json(json_pack("{ss ss si si so so so so si so so so so}",
        "launcher", launch->launcher,
        "started_by", launch->started_by,
        "rank", launch->rank,
        "world_size", launch->world_size,
        "local_rank", cli_json_number(launch->local_rank),
        "local_world_size", cli_json_number(launch->local_world_size),
        "node_rank", cli_json_number(launch->node_rank),
        "node_count", cli_json_number(launch->node_count),
        "restart_count", launch->restart_count,
        "master_addr", cli_json_text(launch->master_addr),
        "master_port", cli_json_number(launch->master_port),
        "job_id", cli_json_text(launch->job_id),
        "evidence", evidence));
    /* clang-format on */
}

static int print_exports(const rw_launch *launch)
{
    if (!launch->master_addr && launch->node_count != 1)
        cli_warn("no variable names rank 0's host; set MASTER_ADDR to it");
    /* A shell needs the exact text, so text that cannot be shown as it is cannot be exported. */
    char shown[1024];
    rw_printable(launch->master_addr, shown, sizeof shown);
    if (launch->master_addr && strcmp(shown, launch->master_addr) != 0)
        return cli_fail("\"%s\" is no host's name; set MASTER_ADDR to rank 0's host", shown);
    rw_variable *variables;
    size_t count;
    char *text = NULL;
    rw_status status = rw_launch_variables(launch, &variables, &count);
    if (status == RW_OK)
        status = rw_env_format(variables, count, RW_ENV_EXPORT, &text);
    if (status == RW_OK)
        fputs(text, stdout);
    rw_free(text);
    rw_free(variables);
    return status == RW_OK ? CLI_OK : cli_fail_library();
}

static void print_place(const char *label, int index, int count)
{
    printf("%-13s", label);
    if (index == RW_UNKNOWN)
        fputs("unknown", stdout);
    else
        printf("%d", index);
    if (count != RW_UNKNOWN)
        printf(" of %d", count);
    putchar('\n');
}

static int print_page(const rw_launch *launch)
{
    printf("%-13s%s", "launcher", launch->launcher);
    if (strcmp(launch->launcher, launch->started_by) != 0)
        printf(", in agreement with %s", launch->started_by);
    putchar('\n');
    print_place("rank", launch->rank, launch->world_size);
    print_place("local rank", launch->local_rank, launch->local_world_size);
    print_place("node", launch->node_rank, launch->node_count);
    print_place("restarts", launch->restart_count, RW_UNKNOWN);
    cli_print_line("%-13s%s", "master", launch->master_addr ? launch->master_addr : "unknown");
    print_place("master port", launch->master_port, RW_UNKNOWN);

    for (size_t i = 0; i < launch->evidence_count; i++) {
        const rw_evidence *item = &launch->evidence[i];
        if (i == 0)
            putchar('\n');
        cli_print_line("%-13s%s=%s: %s", item->believed ? "believed" : "set aside", item->variable,
                       item->value, item->reason);
    }
    return CLI_OK;
}

static int run(int argc, char **argv)
{
    bool json = false, shell = false;
    if (!cli_parse(argc, argv, (cli_flag[]){{"json", .on = &json}, {"shell", .on = &shell}, {0}}, false))
        return CLI_USAGE;
    if (json && shell)
        return cli_usage("choose one of --json and --shell");

    rw_launch *launch;
    if (rw_launch_discover(NULL, &launch) != RW_OK)
        return cli_fail_library();
    /* One write even to a terminal, so that the pages of several ranks do not interleave. */
    static char buffer[1 << 16];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    int exit_code = json ? print_json(launch) : shell ? print_exports(launch) : print_page(launch);
    rw_launch_destroy(launch);
    return exit_code;
}

const cli_command cli_env = {
    .summary = "show the launcher and this process's rank",
    .help = "usage: rankwise env [--json | --shell]\n"
            "\n"
            "Shows which launcher started this process, its rank, and the variables that say so.\n"
            "\n"
            "  --json    print one JSON object, with null for what is unknown\n"
            "  --shell   print torchrun's variables, for: eval \"$(rankwise env --shell)\"\n",
    .run = run,
};
