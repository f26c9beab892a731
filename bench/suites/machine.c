/* What every rank pays at its start: asking who it is, and planning where to run. */
#include "bench.h"

#include <rankwise/hw.h>

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define RANKS 16

typedef struct program {
    char *argv[4];
    char **environment;
} program;

static rw_status run_program(void *context)
{
    const program *self = context;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    pid_t child;
    int exit_status = -1;
    if (posix_spawn(&child, self->argv[0], &actions, NULL, self->argv, self->environment) == 0)
        waitpid(child, &exit_status, 0);
    posix_spawn_file_actions_destroy(&actions);
    return exit_status == 0 ? RW_OK : rw_set_error(RW_ERR_SYSTEM, "rankwise env or true did not run");
}

static rw_status compare_start(const char *title, char *format, char **environment)
{
    program ours = {{RANKWISE_COMMAND, "env", format}, environment}, peer = {{"/bin/true"}, environment};
    return bench_compare(&(bench_case){.title = title,
                                       .ours = {"rankwise env", run_program, &ours},
                                       .peer = {"/bin/true", run_program, &peer},
                                       .show = format ? BENCH_TABLE : BENCH_DETAIL});
}

static rw_status load_topology(void *options)
{
    rw_topology *topology;
    rw_status status = rw_topology_create(options, &topology);
    rw_topology_destroy(topology);
    return status;
}

static rw_status plan_ranks(void *topology)
{
    rw_plan *plan;
    rw_status status = rw_plan_create(topology, RANKS, RW_BIND_EXCLUSIVE, &plan);
    rw_plan_destroy(plan);
    return status;
}

/* The topology that is kept also keeps hwloc's plug-ins loaded, so the peer is loading at its cheapest. */
static rw_status compare_plan(const char *machine, rw_topology_options options)
{
    char title[128];
    snprintf(title, sizeof title, "Planning %d ranks on %s", RANKS, machine);
    options.struct_size = sizeof options;
    rw_topology *topology;
    rw_status status = rw_topology_create(&options, &topology);
    if (status == RW_OK)
        status = bench_compare(&(bench_case){.title = title,
                                             .ours = {"planning", plan_ranks, topology},
                                             .peer = {"loading the topology", load_topology, &options}});
    rw_topology_destroy(topology);
    return status;
}

static rw_status compare_recorded_plans(void)
{
    static const char *const files[] = {"nvidiaDGX2.xml", "eas-tioga.xml"};
    const char *data = getenv("RANKWISE_TEST_DATA");
    rw_status status = RW_OK;
    for (size_t i = 0; i < sizeof files / sizeof *files && status == RW_OK; i++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/topologies/%s", data ? data : "", files[i]);
        if (data && access(path, R_OK) == 0)
            status = compare_plan(files[i], (rw_topology_options){.xml_path = path});
        else
            printf("  skipped: RANKWISE_TEST_DATA has no topologies/%s\n", files[i]);
    }
    return status;
}

static rw_status run(void)
{
    static char *slurm[] = {"SLURM_STEP_ID=0",
                            "SLURM_PROCID=9",
                            "SLURM_LOCALID=1",
                            "SLURM_GTIDS=8,9,10,11,12,13,14,15",
                            "SLURM_STEP_NUM_TASKS=4096",
                            "SLURM_STEP_NODELIST=node[0001-0512]",
                            NULL};
    rw_status status = compare_start("rankwise env, alone", NULL, environ);
    if (status == RW_OK)
        status = compare_start("rankwise env --json, among 512 nodes", "--json", slurm);
    if (status == RW_OK)
        status = compare_plan("this machine", (rw_topology_options){0});
    if (status == RW_OK)
        status = compare_plan("128 cores",
                              (rw_topology_options){.synthetic = "package:2 numa:4 l3:2 core:8 pu:2"});
    return status == RW_OK ? compare_recorded_plans() : status;
}

const bench_suite bench_machine = {"starting rankwise env, and planning a node's ranks", run};
