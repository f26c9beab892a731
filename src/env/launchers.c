#include "env/launchers.h"

#include "base/error.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Slurm numbers its interactive shell, batch script and adopted ssh sessions above this. It prints them with
 * or without a sign, and strtoull() makes both large. */
#define SLURM_MAX_NORMAL_STEP_ID 0xfffffff0

static bool slurm_is_in_step(rwi_reader *reader)
{
    const char *name = rwi_reader_first(reader, (const char *[]){"SLURM_STEP_ID", "SLURM_STEPID", NULL});
    if (name && strtoull(rwi_reader_get(reader, name), NULL, 10) <= SLURM_MAX_NORMAL_STEP_ID) {
        rwi_reader_note(reader, name, true, "marks a step that srun started");
        return true;
    }
    rwi_reader_note(reader, name, true, "marks a shell, not a step with ranks");
    rwi_reader_note(reader, "SLURM_PROCID", false, "outside an srun step there is one process");
    rwi_reader_note(reader, "SLURM_NTASKS", false, "counts what was requested, not what srun started");
    return false;
}

static bool read_count(const char **at, long *out)
{
    size_t digits = strspn(*at, "0123456789");
    *out = strtol(*at, NULL, 10);
    *at += digits;
    return digits > 0 && digits < 10;
}

static rw_status slurm_count_tasks_here(const char *tasks, int *out)
{
    *out = 0;
    for (const char *at = tasks;; at++) {
        long task;
        if (!read_count(&at, &task) || (*at && *at != ','))
            return rwi_fail(RW_ERR_INVALID,
                            "SLURM_GTIDS is \"%.200s\", not a list like \"0,3,4\"; leave it as "
                            "srun set it",
                            tasks);
        ++*out;
        if (!*at)
            return RW_OK;
    }
}

/* Looks a node up in a list like "2(x3),1". */
static rw_status slurm_tasks_on_node(const char *counts, long node, int *out)
{
    long nodes_before = 0;
    for (const char *at = counts;; at++) {
        long tasks, repeats = 1;
        if (!read_count(&at, &tasks))
            break;
        if (strncmp(at, "(x", 2) == 0) {
            at += 2;
            if (!read_count(&at, &repeats) || *at++ != ')')
                break;
        }
        nodes_before += repeats;
        if (node < nodes_before && (!*at || *at == ',')) {
            *out = (int)tasks;
            return RW_OK;
        }
        if (*at != ',')
            break;
    }
    return rwi_fail(RW_ERR_INVALID,
                    "SLURM_STEP_TASKS_PER_NODE is \"%.200s\", not a list like \"2(x3),1\" that covers "
                    "SLURM_NODEID=%ld; leave both as srun set them",
                    counts, node);
}

static rw_status slurm_local_size(rwi_reader *reader, rwi_claim *claim)
{
    rwi_fact *size = &claim->facts[RWI_LOCAL_SIZE];
    int node = claim->facts[RWI_NODE_RANK].value;
    const char *tasks = rwi_reader_get(reader, "SLURM_GTIDS");
    const char *counts = rwi_reader_get(reader, "SLURM_STEP_TASKS_PER_NODE");
    if (tasks) {
        size->variable = "SLURM_GTIDS";
        RWI_TRY(slurm_count_tasks_here(tasks, &size->value));
    } else if (counts && node != RW_UNKNOWN && !rwi_reader_get(reader, "SLURM_HET_SIZE")) {
        size->variable = "SLURM_STEP_TASKS_PER_NODE";
        RWI_TRY(slurm_tasks_on_node(counts, node, &size->value));
    }
    rwi_reader_note(reader, size->variable, true, "local size");
    return RW_OK;
}

static rw_status slurm_complete(rwi_reader *reader, rwi_claim *claim)
{
    RWI_TRY(slurm_local_size(reader, claim));
    const char *list = rwi_reader_get(reader, "SLURM_STEP_NODELIST");
    if (!list || rwi_reader_get(reader, "MASTER_ADDR"))
        return RW_OK;

    char **hosts;
    size_t count;
    rw_status status = rw_hostlist_expand(list, &hosts, &count);
    if (status != RW_OK)
        return rwi_fail(status, "SLURM_STEP_NODELIST: %s, or set MASTER_ADDR", rw_last_error());
    const char *layout = rwi_reader_get(reader, "SLURM_DISTRIBUTION");
    if (count > 1 && (rwi_reader_get(reader, "SLURM_HET_SIZE") || (layout && strstr(layout, "arbitrary")))) {
        rwi_reader_note(reader, "SLURM_STEP_NODELIST", false,
                        "in an arbitrary or heterogeneous step, rank 0 may be on any host");
    } else {
        rwi_reader_note(reader, "SLURM_STEP_NODELIST", true, "rank 0 is on the step's first host");
        claim->first_host = rwi_reader_keep(reader, hosts[0]);
    }
    rw_free(hosts);
    return RW_OK;
}

/* Open MPI gives a process that starts MPI without a launcher a PMIX_RANK of its own. */
static bool pmi_is_not_singleton(rwi_reader *reader)
{
    const char *mode = rwi_reader_get(reader, "OMPI_MCA_ess");
    return rwi_reader_get(reader, "PMI_RANK") || !mode || strcmp(mode, "singleton") != 0;
}

/* In a cluster of several instance groups, the hosts outside those that train only help, each by itself. */
static bool sagemaker_host_trains(rwi_reader *reader)
{
    const char *groups = rwi_reader_get(reader, "SM_DISTRIBUTION_INSTANCE_GROUPS");
    const char *own = rwi_reader_get(reader, "SM_CURRENT_INSTANCE_GROUP");
    if (!groups || !own || !strchr(groups, '"'))
        return true;
    char quoted[256];
    snprintf(quoted, sizeof quoted, "\"%s\"", own);
    return strstr(groups, quoted);
}

static rw_status sagemaker_complete(rwi_reader *reader, rwi_claim *claim)
{
    const char *current = rwi_reader_get(reader, "SM_CURRENT_HOST");
    const char *listed = rwi_reader_get(reader, "SM_HOSTS");
    json_t *hosts = listed ? json_loads(listed, 0, NULL) : NULL;
    int count = (int)json_array_size(hosts), rank = RW_UNKNOWN;
    for (int i = 0; i < count && current && rank == RW_UNKNOWN; i++) {
        const char *host = json_string_value(json_array_get(hosts, (size_t)i));
        if (!host)
            break;
        if (i == 0)
            claim->first_host = rwi_reader_keep(reader, host);
        if (strcmp(host, current) == 0)
            rank = i;
    }
    json_decref(hosts);
    if (rank == RW_UNKNOWN)
        return rwi_fail(
            RW_ERR_INVALID,
            "SM_HOSTS (%.200s) is not a JSON list of names that includes SM_CURRENT_HOST (%.200s); "
            "leave both as SageMaker set them",
            listed ? listed : "unset", current ? current : "unset");

    rwi_reader_note(reader, "SM_CURRENT_HOST", true, "rank, by its place among the hosts");
    rwi_reader_note(reader, "SM_HOSTS", true, "world size, at one process a host");
    claim->facts[RWI_RANK] = claim->facts[RWI_NODE_RANK] = (rwi_fact){rank, "SM_CURRENT_HOST"};
    claim->facts[RWI_WORLD_SIZE] = claim->facts[RWI_NODE_COUNT] = (rwi_fact){count, "SM_HOSTS"};
    claim->facts[RWI_LOCAL_RANK] = (rwi_fact){0, "SM_CURRENT_HOST"};
    claim->facts[RWI_LOCAL_SIZE] = (rwi_fact){1, "SM_HOSTS"};
    return RW_OK;
}

/* Kubeflow's operator sets RANK to the pod's number and WORLD_SIZE to the number of processes, and counts on
 * torchrun to replace RANK. */
static rw_status refuse_forgotten_torchrun(rwi_reader *reader, rwi_claim *claim)
{
    const char *per_pod = rwi_reader_get(reader, "PET_NPROC_PER_NODE");
    const char *pods = rwi_reader_get(reader, "PET_NNODES");
    int world_size = claim->facts[RWI_WORLD_SIZE].value;
    if (!per_pod || strtol(per_pod, NULL, 10) <= 1 || claim->facts[RWI_LOCAL_RANK].variable ||
        (pods && strtol(pods, NULL, 10) == world_size) || world_size == RW_UNKNOWN)
        return RW_OK;
    return rwi_fail(RW_ERR_INVALID,
                    "RANK counts pods while WORLD_SIZE=%d counts PET_NPROC_PER_NODE=%.20s processes in each, "
                    "and nothing has started those; run the command under torchrun",
                    world_size, per_pod);
}

/* Kubeflow's elastic jobs, and all those of its Trainer, get only torchrun's settings: "4", or "2:4". */
rw_status rwi_refuse_pods_without_torchrun(rwi_reader *reader)
{
    const char *pods = rwi_reader_get(reader, "PET_NNODES");
    const char *range = pods ? strchr(pods, ':') : NULL;
    if (!pods || strtol(range ? range + 1 : pods, NULL, 10) <= 1)
        return RW_OK;
    return rwi_fail(
        RW_ERR_INVALID,
        "PET_NNODES=%.20s describes several nodes to torchrun, which has not started this process; "
        "run the command under torchrun, or unset PET_NNODES to run alone",
        pods);
}

static rw_status kubernetes_complete(rwi_reader *reader, rwi_claim *claim)
{
    (void)claim;
    return rwi_reader_get(reader, "WORLD_SIZE") ? RW_OK : rwi_refuse_pods_without_torchrun(reader);
}

static bool lightning_has_started_ranks(rwi_reader *reader)
{
    return rwi_reader_get(reader, "NODE_RANK") && rwi_reader_get(reader, "WORLD_SIZE") &&
           !rwi_reader_get(reader, "RANK");
}

const rwi_launcher rwi_override = {
    .name = "override",
    .markers = {"RANKWISE_RANK", "RANKWISE_WORLD_SIZE"},
    .fields = {{"RANKWISE_RANK"},
               {"RANKWISE_WORLD_SIZE"},
               {"RANKWISE_LOCAL_RANK"},
               {"RANKWISE_LOCAL_WORLD_SIZE"}},
};

const rwi_launcher rwi_torchrun = {
    .name = "torchrun",
    .markers = {"TORCHELASTIC_RUN_ID"},
    .fields = {{"RANK"},
               {"WORLD_SIZE"},
               {"LOCAL_RANK"},
               {"LOCAL_WORLD_SIZE"},
               {"GROUP_RANK"},
               {"GROUP_WORLD_SIZE"}},
    .job_id = {"TORCHELASTIC_RUN_ID"},
};

const rwi_launcher rwi_plain_variables = {
    .name = "env",
    .markers = {"RANK"},
    .fields = {{"RANK"},
               {"WORLD_SIZE"},
               {"LOCAL_RANK"},
               {"LOCAL_WORLD_SIZE", "LOCAL_SIZE"},
               {"GROUP_RANK", "CROSS_RANK", "NODE_RANK"},
               {"GROUP_WORLD_SIZE", "CROSS_SIZE"}},
    .complete = refuse_forgotten_torchrun,
};

/* It sets no rank, which discovery works out. */
const rwi_launcher rwi_lightning = {
    .name = "lightning",
    .markers = {"LOCAL_RANK"},
    .fields = {[RWI_WORLD_SIZE] = {"WORLD_SIZE"}, {"LOCAL_RANK"}, {"LOCAL_WORLD_SIZE"}, {"NODE_RANK"}},
    .has_started_ranks = lightning_has_started_ranks,
};

const rwi_launcher rwi_process_managers[] = {
    {
        .name = "openmpi",
        .markers = {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
        /* OMPI_COMM_WORLD_NODE_RANK is a rank within the node, not the node's number. */
        .fields = {{"OMPI_COMM_WORLD_RANK"},
                   {"OMPI_COMM_WORLD_SIZE"},
                   {"OMPI_COMM_WORLD_LOCAL_RANK"},
                   {"OMPI_COMM_WORLD_LOCAL_SIZE"},
                   [RWI_NODE_COUNT] = {"OMPI_MCA_orte_num_nodes"}},
        .job_id = {"PMIX_NAMESPACE"},
    },
    {
        .name = "mvapich",
        .markers = {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
        .fields = {{"MV2_COMM_WORLD_RANK"},
                   {"MV2_COMM_WORLD_SIZE"},
                   {"MV2_COMM_WORLD_LOCAL_RANK"},
                   {"MV2_COMM_WORLD_LOCAL_SIZE"}},
    },
    {
        .name = "jsrun",
        .markers = {"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"},
        .fields = {{"JSM_NAMESPACE_RANK"},
                   {"JSM_NAMESPACE_SIZE"},
                   {"JSM_NAMESPACE_LOCAL_RANK"},
                   {"JSM_NAMESPACE_LOCAL_SIZE"}},
        .job_id = {"LSB_JOBID"},
    },
    {
        .name = "pals",
        .markers = {"PALS_RANKID"},
        .fields =
            {{"PALS_RANKID"}, {"PMI_SIZE"}, {"PALS_LOCAL_RANKID"}, {"PALS_LOCAL_SIZE"}, {"PALS_NODEID"}},
        .job_id = {"PALS_APID"},
    },
    {
        .name = "flux",
        .markers = {"FLUX_TASK_RANK"},
        .fields = {{"FLUX_TASK_RANK"},
                   {"FLUX_JOB_SIZE"},
                   {"FLUX_TASK_LOCAL_ID"},
                   [RWI_NODE_COUNT] = {"FLUX_JOB_NNODES"}},
        .job_id = {"FLUX_JOB_ID"},
    },
    {
        .name = "hydra",
        /* Not PMI_RANK, which srun --mpi=pmi2 sets too. */
        .markers = {"MPI_LOCALRANKID"},
        .fields = {{"PMI_RANK", "PMI_ID"}, {"PMI_SIZE"}, {"MPI_LOCALRANKID"}, {"MPI_LOCALNRANKS"}},
    },
    {
        .name = "slurm",
        .markers = {"SLURM_PROCID", "SLURM_STEP_ID"},
        .fields = {{"SLURM_PROCID"},
                   {"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"},
                   {"SLURM_LOCALID"},
                   [RWI_NODE_RANK] = {"SLURM_NODEID"},
                   [RWI_NODE_COUNT] = {"SLURM_STEP_NUM_NODES"}},
        .job_id = {"SLURM_JOB_ID", "SLURM_STEP_ID"},
        .describes_allocations = true,
        .has_started_ranks = slurm_is_in_step,
        .complete = slurm_complete,
    },
    {
        .name = "pmi",
        .markers = {"PMI_RANK", "PMIX_RANK"},
        .fields = {{"PMI_RANK", "PMIX_RANK"}, {"PMI_SIZE"}, {"PMI_LOCAL_RANK"}, {"PMI_LOCAL_SIZE"}},
        .job_id = {"PMIX_NAMESPACE"},
        .has_started_ranks = pmi_is_not_singleton,
    },
    {
        .name = "kubernetes",
        .markers = {"JOB_COMPLETION_INDEX"},
        .fields = {{"JOB_COMPLETION_INDEX"}},
        .complete = kubernetes_complete,
    },
    {
        .name = "sagemaker",
        .markers = {"SM_HOSTS"},
        .has_started_ranks = sagemaker_host_trains,
        .complete = sagemaker_complete,
    },
    {.name = NULL},
};
