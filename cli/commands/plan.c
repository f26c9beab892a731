#include "cli.h"

#include <rankwise/hw.h>

#include <stdio.h>
#include <string.h>

typedef struct request {
    rw_topology_options topology;
    int64_t ranks;
} request;

static int print_json(const rw_plan *plan)
{
    json_t *ranks = json_array();
    for (int i = 0; i < plan->rank_count; i++) {
        const rw_binding *rank = plan->ranks[i];
        /* clang-format off */
        cli_json_append(&ranks, json_pack("{si ss? so so so si si sb sb}",
            "local_rank", rank->local_rank,
            "gpu", rank->gpu_address[0] ? rank->gpu_address : NULL,
            "gpu_ordinal", cli_json_number(rank->gpu_ordinal),
            "cpus", cli_json_numbers(rank->cpus, rank->cpu_count),
            "numa_nodes", cli_json_numbers(rank->numa_nodes, rank->numa_node_count),
            "cores", rank->core_count,
            "threads", rank->threads,
            "shares_cores", rank->shares_cores,
            "far_from_gpu", rank->far_from_gpu));
        /* clang-format on */
    }
    return cli_print_json(ranks);
}

static int print_table(const rw_plan *plan)
{
    int cpus_width = (int)strlen("CPUs"), numa_width = (int)strlen("NUMA");
    for (int i = 0; i < plan->rank_count; i++) {
        int cpus = (int)strlen(plan->ranks[i]->cpu_list), numa = (int)strlen(plan->ranks[i]->numa_list);
        cpus_width = cpus > cpus_width ? cpus : cpus_width;
        numa_width = numa > numa_width ? numa : numa_width;
    }
    printf("rank  %-12s  %-*s  %-*s  cores  threads\n", "GPU", numa_width, "NUMA", cpus_width, "CPUs");
    for (int i = 0; i < plan->rank_count; i++) {
        const rw_binding *rank = plan->ranks[i];
        printf("%4d  %-12s  %-*s  %-*s  %5d  %7d%s%s\n", i, rank->gpu_address[0] ? rank->gpu_address : "-",
               numa_width, rank->numa_node_count ? rank->numa_list : "-", cpus_width, rank->cpu_list,
               rank->core_count, rank->threads, rank->shares_cores ? "  shared" : "",
               rank->far_from_gpu ? "  far from its GPU" : "");
    }
    return CLI_OK;
}

/* Under a launcher, the plan for this machine is by default for the ranks that it has put here. */
static rw_status count_launched_ranks(request *asked)
{
    if (asked->ranks || asked->topology.xml_path || asked->topology.synthetic)
        return RW_OK;
    rw_launch *launch;
    rw_status status = rw_launch_discover(NULL, &launch);
    if (status == RW_OK && strcmp(launch->launcher, "none") != 0 && launch->local_world_size != RW_UNKNOWN)
        asked->ranks = launch->local_world_size;
    rw_launch_destroy(launch);
    return status;
}

static int run(int argc, char **argv)
{
    request asked = {.topology = RW_TOPOLOGY_OPTIONS_INIT};
    const char *name = NULL;
    bool json = false;
    const cli_flag flags[] = {{"topology", .path = &asked.topology.xml_path},
                              {"synthetic", .text = &asked.topology.synthetic},
                              {"cpus", .text = &asked.topology.cpu_list},
                              {"ranks", .number = &asked.ranks, .min = 1, .max = RW_PLAN_MAX_RANKS},
                              {"strategy", .text = &name},
                              {"json", .on = &json},
                              {0}};
    if (!cli_parse(argc, argv, flags, false))
        return CLI_USAGE;
    rw_bind_strategy strategy = RW_BIND_DEFAULT;
    if (name && rw_bind_strategy_parse(name, &strategy) != RW_OK)
        return cli_usage("%s", rw_last_error());

    rw_topology *topology = NULL;
    rw_plan *plan = NULL;
    int exit_code;
    if (count_launched_ranks(&asked) != RW_OK || rw_topology_create(&asked.topology, &topology) != RW_OK ||
        rw_plan_create(topology, (int)asked.ranks, strategy, &plan) != RW_OK)
        exit_code = cli_fail_library();
    else
        exit_code = json ? print_json(plan) : print_table(plan);
    rw_plan_destroy(plan);
    rw_topology_destroy(topology);
    return exit_code;
}

const cli_command cli_plan = {
    .summary = "show which CPUs, memory and GPU each local rank would get",
    .help = "usage: rankwise plan [--topology XML | --synthetic TEXT] [--ranks N] [--cpus LIST]\n"
            "                     [--strategy NAME] [--json]\n"
            "\n"
            "Shows how a node would be shared among its ranks. It binds nothing.\n"
            "CUDA_VISIBLE_DEVICES and AMD's variables apply, to a file too.\n"
            "\n"
            "  --topology XML    a machine recorded by \"lstopo FILE.xml\", instead of this one\n"
            "  --synthetic TEXT  an imagined one, such as \"package:2 numa:2 core:8 pu:2\"\n"
            "  --ranks N         ranks on the node (default: the launcher's, or one for each GPU)\n"
            "  --cpus LIST       the job's CPUs, such as 0-15,64-79 (default: all that are allowed)\n"
            "  --strategy NAME   exclusive, node, socket or none (default: RANKWISE_BIND, or exclusive)\n"
            "  --json            print a list with one object for each rank\n",
    .run = run,
};
