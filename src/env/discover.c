/* Choosing which launcher to believe. */
#include "base/log.h"
#include "base/memory.h"
#include "env/launchers.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define OVERRIDE_REMEDY "RANKWISE_RANK and RANKWISE_WORLD_SIZE"

static const char *const meanings[RWI_FIELD_COUNT] = {"rank",       "world size", "local rank",
                                                      "local size", "node rank",  "node count"};

static bool is_size(int field)
{
    return field == RWI_WORLD_SIZE || field == RWI_LOCAL_SIZE || field == RWI_NODE_COUNT;
}

static bool is_present(rwi_reader *reader, const rwi_launcher *launcher)
{
    return rwi_reader_first(reader, launcher->markers) &&
           (!launcher->has_started_ranks || launcher->has_started_ranks(reader));
}

static const rwi_launcher *find_process_manager(rwi_reader *reader)
{
    for (const rwi_launcher *launcher = rwi_process_managers; launcher->name; launcher++) {
        if (is_present(reader, launcher))
            return launcher;
    }
    return NULL;
}

static rw_status read_claim(rwi_reader *reader, const rwi_launcher *launcher, rwi_claim *claim)
{
    *claim = (rwi_claim){0};
    for (int field = 0; field < RWI_FIELD_COUNT; field++) {
        RWI_TRY(rwi_reader_number(reader, rwi_reader_first(reader, launcher->fields[field]), is_size(field),
                                  meanings[field], &claim->facts[field]));
    }
    return launcher->complete ? launcher->complete(reader, claim) : RW_OK;
}

static rw_status check_complete(const rwi_reader *reader, const rwi_launcher *launcher,
                                const rwi_claim *claim)
{
    rwi_fact rank = claim->facts[RWI_RANK];
    if (!rank.variable)
        return rwi_fail(RW_ERR_INVALID,
                        "%s is set, but %s does not give this process's rank; set both or neither",
                        rwi_reader_first(reader, launcher->markers), launcher->fields[RWI_RANK][0]);
    if (!claim->facts[RWI_WORLD_SIZE].variable)
        return rwi_fail(RW_ERR_INVALID,
                        "%s=%d gives a rank, but no variable gives the world size; set %s to the "
                        "number of ranks",
                        rank.variable, rank.value,
                        launcher == &rwi_override ? "RANKWISE_WORLD_SIZE" : "WORLD_SIZE");
    return RW_OK;
}

/* Every other node holds a rank at least, and an only node holds them all. */
static rw_status check_nodes_add_up(const rwi_claim *claim)
{
    const rwi_fact *facts = claim->facts;
    rwi_field local = facts[RWI_LOCAL_SIZE].variable ? RWI_LOCAL_SIZE : RWI_LOCAL_RANK;
    rwi_field node = facts[RWI_NODE_COUNT].variable ? RWI_NODE_COUNT : RWI_NODE_RANK;
    if (!facts[local].variable || !facts[node].variable)
        return RW_OK;
    int ranks_elsewhere = facts[RWI_WORLD_SIZE].value - facts[local].value - (local == RWI_LOCAL_RANK);
    int other_nodes = facts[node].value - (node == RWI_NODE_COUNT);
    bool both_are_exact = local == RWI_LOCAL_SIZE && node == RWI_NODE_COUNT;
    bool too_many = both_are_exact && other_nodes == 0 && ranks_elsewhere > 0;
    if (!too_many && ranks_elsewhere >= other_nodes)
        return RW_OK;
    return rwi_fail(RW_ERR_INVALID,
                    "the world size, %d (from %s), is too %s for the %s, %d (from %s), and the %s, %d (from "
                    "%s); correct one",
                    facts[RWI_WORLD_SIZE].value, facts[RWI_WORLD_SIZE].variable, too_many ? "large" : "small",
                    meanings[local], facts[local].value, facts[local].variable, meanings[node],
                    facts[node].value, facts[node].variable);
}

static rw_status check_consistent(const rwi_claim *claim)
{
    static const struct {
        rwi_field part, whole;
        bool may_equal;
    } bounds[] = {
        {RWI_RANK, RWI_WORLD_SIZE, false},       {RWI_LOCAL_RANK, RWI_LOCAL_SIZE, false},
        {RWI_LOCAL_RANK, RWI_WORLD_SIZE, false}, {RWI_LOCAL_SIZE, RWI_WORLD_SIZE, true},
        {RWI_NODE_RANK, RWI_NODE_COUNT, false},  {RWI_NODE_RANK, RWI_WORLD_SIZE, false},
        {RWI_NODE_COUNT, RWI_WORLD_SIZE, true},
    };
    for (size_t i = 0; i < RWI_COUNT(bounds); i++) {
        rwi_fact part = claim->facts[bounds[i].part], whole = claim->facts[bounds[i].whole];
        if (part.variable && whole.variable && part.value - bounds[i].may_equal >= whole.value)
            return rwi_fail(RW_ERR_INVALID,
                            "the %s, %d (from %s), must be %s the %s, %d (from %s); correct one",
                            meanings[bounds[i].part], part.value, part.variable,
                            bounds[i].may_equal ? "at most" : "less than", meanings[bounds[i].whole],
                            whole.value, whole.variable);
    }
    return check_nodes_add_up(claim);
}

/* NODE_RANK is a job script's word to a launcher, so it may outlive the world that it described. */
static rw_status check_without_stale_node(rwi_reader *reader, rwi_claim *claim)
{
    rwi_fact node = claim->facts[RWI_NODE_RANK];
    rw_status status = check_consistent(claim);
    if (status == RW_OK || !node.variable || strcmp(node.variable, "NODE_RANK") != 0)
        return status;
    claim->facts[RWI_NODE_RANK] = (rwi_fact){RW_UNKNOWN, NULL};
    RWI_TRY(check_consistent(claim));
    rwi_reader_note(reader, node.variable, false, "contradicts the launcher");
    rwi_log(RW_LOG_WARNING, "ignoring NODE_RANK=%d, since this world has no such node; unset it", node.value);
    return RW_OK;
}

static void set_aside(rwi_reader *reader, const rwi_claim *claim, const rwi_claim *believed,
                      const char *reason)
{
    for (int field = 0; field < RWI_FIELD_COUNT; field++) {
        const char *variable = claim->facts[field].variable, *kept = believed->facts[field].variable;
        if (variable && !(kept && strcmp(variable, kept) == 0))
            rwi_reader_note(reader, variable, false, reason);
    }
}

/* Lists the ranks that enclosing launchers gave, so that the evidence shows what was passed over. */
static void note_enclosing(rwi_reader *reader, const rwi_launcher *first)
{
    for (const rwi_launcher *launcher = first; launcher->name; launcher++) {
        const char *variable = rwi_reader_first(reader, launcher->fields[RWI_RANK]);
        bool noted = false;
        for (size_t i = 0; variable && i < reader->launch.evidence_count; i++)
            noted |= strcmp(reader->evidence[i].variable, variable) == 0;
        if (!noted)
            rwi_reader_note(reader, variable, false, "comes from an enclosing launcher, or repeats the rank");
    }
}

/* Compares a plain variable with a process manager's answer, which wins, or takes it if there is none. */
static void merge_plain_fact(rwi_reader *reader, rwi_fact plain, rwi_fact *managed)
{
    if (!managed->variable) {
        *managed = plain;
    } else if (plain.variable && plain.value != managed->value) {
        rwi_reader_note(reader, plain.variable, false, "contradicts the launcher");
        rwi_log(RW_LOG_WARNING, "ignoring %s=%d, since the launcher's %s gives %d; unset it", plain.variable,
                plain.value, managed->variable, managed->value);
    }
}

/* A spawner inside a process manager has its rank 0 on the manager's first host. */
static void believe_spawner(rwi_reader *reader, const char *name, rwi_claim spawned, rwi_claim *claim)
{
    set_aside(reader, claim, &spawned, "describes the process that spawned this one");
    reader->launch.launcher = reader->launch.started_by = name;
    spawned.first_host = claim->first_host;
    *claim = spawned;
}

/* The only number of ranks on each node that leaves room for this one, or RW_UNKNOWN. */
static int only_local_size(const rwi_fact *facts)
{
    int world_size = facts[RWI_WORLD_SIZE].value, found = RW_UNKNOWN;
    for (int divisor = 1; divisor <= world_size / divisor; divisor++) {
        for (int side = 0; side < 2 && world_size % divisor == 0; side++) {
            int size = side ? world_size / divisor : divisor;
            if (size == found || size <= facts[RWI_LOCAL_RANK].value ||
                world_size / size <= facts[RWI_NODE_RANK].value)
                continue;
            if (found != RW_UNKNOWN)
                return RW_UNKNOWN;
            found = size;
        }
    }
    return found;
}

/* Lightning puts as many ranks on each node, and numbers them node by node. */
static rw_status derive_lightning_rank(rwi_claim *claim)
{
    rwi_fact *facts = claim->facts, nodes = facts[RWI_NODE_COUNT];
    RWI_TRY(check_consistent(claim));
    int world_size = facts[RWI_WORLD_SIZE].value, node = facts[RWI_NODE_RANK].value;
    if (!facts[RWI_LOCAL_SIZE].variable && nodes.variable && world_size % nodes.value == 0)
        facts[RWI_LOCAL_SIZE] = (rwi_fact){world_size / nodes.value, nodes.variable};
    int size = facts[RWI_LOCAL_SIZE].variable ? facts[RWI_LOCAL_SIZE].value : only_local_size(facts);
    int64_t rank = (int64_t)node * size + facts[RWI_LOCAL_RANK].value;
    if (node > 0 && (size == RW_UNKNOWN || rank >= world_size))
        return rwi_fail(RW_ERR_INVALID,
                        "NODE_RANK=%d and LOCAL_RANK=%d do not settle a rank in WORLD_SIZE=%d; set "
                        "LOCAL_WORLD_SIZE to the number of ranks on each node, or set RANK",
                        node, facts[RWI_LOCAL_RANK].value, world_size);
    facts[RWI_RANK] = (rwi_fact){(int)rank, facts[RWI_LOCAL_RANK].variable};
    return RW_OK;
}

/* Inside a process manager, Lightning has started ranks if it has more, from one task or from one a node. */
static rw_status look_for_lightning(rwi_reader *reader, rwi_claim *claim, bool *found)
{
    rwi_claim inner;
    RWI_TRY(read_claim(reader, &rwi_lightning, &inner));
    rwi_fact tasks = claim->facts[RWI_WORLD_SIZE];
    bool may_be_nodes = tasks.variable ? tasks.value > 1 : !claim->facts[RWI_LOCAL_RANK].variable;
    bool task_a_node = may_be_nodes && claim->facts[RWI_RANK].value == inner.facts[RWI_NODE_RANK].value;
    *found = (tasks.value == 1 || task_a_node) && inner.facts[RWI_WORLD_SIZE].value > tasks.value;
    if (!*found) {
        set_aside(reader, &inner, claim, "comes with no RANK, and the launcher's own variables are used");
        return RW_OK;
    }
    if (task_a_node)
        inner.facts[RWI_NODE_COUNT] = tasks;
    RWI_TRY(derive_lightning_rank(&inner));
    believe_spawner(reader, rwi_lightning.name, inner, claim);
    return RW_OK;
}

/* RANK beside a process manager either repeats it, or comes from a spawner inside it, or is stale. */
static rw_status reconcile(rwi_reader *reader, const rwi_launcher *manager, rwi_claim *claim)
{
    rwi_claim plain;
    RWI_TRY(read_claim(reader, &rwi_plain_variables, &plain));
    rwi_fact rank = plain.facts[RWI_RANK], size = plain.facts[RWI_WORLD_SIZE];
    rwi_fact outer_rank = claim->facts[RWI_RANK], outer_size = claim->facts[RWI_WORLD_SIZE];
    bool same_size = !size.variable || !outer_size.variable || size.value == outer_size.value;
    reader->launch.launcher = rwi_plain_variables.name;

    if (rank.value == outer_rank.value && same_size) {
        for (int field = 0; field < RWI_FIELD_COUNT; field++)
            merge_plain_fact(reader, plain.facts[field], &claim->facts[field]);
        return RW_OK;
    }
    /* Ray numbers its workers as it likes, and they inherit the variables of the task that started Ray. */
    bool has_place = plain.facts[RWI_LOCAL_RANK].variable;
    if ((size.value > outer_size.value && (has_place || outer_size.value == 1)) ||
        (has_place && rwi_reader_get(reader, "RAY_RAYLET_PID"))) {
        believe_spawner(reader, rwi_plain_variables.name, plain, claim);
        return RW_OK;
    }
    if (!outer_rank.variable)
        return check_complete(reader, manager, claim);
    bool ranks_differ = rank.value != outer_rank.value;
    rwi_fact stale = ranks_differ ? rank : size, fresh = ranks_differ ? outer_rank : outer_size;
    return rwi_fail(RW_ERR_INVALID,
                    "%s=%d contradicts %s's %s, %d (from %s), and is probably left over from the job script; "
                    "unset RANK and WORLD_SIZE, set LOCAL_RANK too if each task spawns ranks, or settle it "
                    "with " OVERRIDE_REMEDY,
                    stale.variable, stale.value, manager->name,
                    meanings[ranks_differ ? RWI_RANK : RWI_WORLD_SIZE], fresh.value, fresh.variable);
}

static rw_status read_managed(rwi_reader *reader, const rwi_launcher *manager, rwi_claim *claim)
{
    RWI_TRY(read_claim(reader, manager, claim));
    if (is_present(reader, &rwi_plain_variables))
        return reconcile(reader, manager, claim);
    bool spawned = false;
    if (is_present(reader, &rwi_lightning))
        RWI_TRY(look_for_lightning(reader, claim, &spawned));
    if (spawned)
        return RW_OK;

    /* A job script often exports the size that torchrun's workers will have, so a mismatch is no error. */
    rwi_fact size;
    RWI_TRY(rwi_reader_number(reader, "WORLD_SIZE", 1, meanings[RWI_WORLD_SIZE], &size));
    merge_plain_fact(reader, size, &claim->facts[RWI_WORLD_SIZE]);
    return RW_OK;
}

/* With no launcher present, a variable may say only what is true of rank 0 of 1. */
static rw_status refuse_stray(rwi_reader *reader, const char *name, int field)
{
    rwi_fact fact;
    RWI_TRY(rwi_reader_number(reader, name, is_size(field), meanings[field], &fact));
    rwi_reader_note(reader, name, false, "no launcher started ranks");
    if (fact.value <= is_size(field))
        return RW_OK;
    if (strcmp(name, "NODE_RANK") != 0)
        return rwi_fail(
            RW_ERR_INVALID,
            "%s=%d speaks of several ranks, but no launcher's variables are all here; start it with a "
            "launcher and pass its variables on, set RANK and WORLD_SIZE, or unset %s to run alone",
            name, fact.value, name);
    rwi_log(RW_LOG_WARNING, "running alone in spite of NODE_RANK=%d, since no launcher gave a rank",
            fact.value);
    return RW_OK;
}

static rw_status refuse_strays(rwi_reader *reader, const rwi_launcher *launcher)
{
    for (int field = 0; field < RWI_FIELD_COUNT; field++) {
        if (launcher->describes_allocations && field != RWI_RANK && field != RWI_LOCAL_RANK)
            continue;
        for (const char *const *name = launcher->fields[field]; *name; name++)
            RWI_TRY(refuse_stray(reader, *name, field));
    }
    return RW_OK;
}

static rw_status read_alone(rwi_reader *reader, rwi_claim *claim)
{
    *claim = (rwi_claim){.facts = {{0, NULL}, {1, NULL}, {0, NULL}, {1, NULL}, {0, NULL}, {1, NULL}}};
    RWI_TRY(refuse_strays(reader, &rwi_override));
    RWI_TRY(refuse_strays(reader, &rwi_plain_variables));
    for (const rwi_launcher *launcher = rwi_process_managers; launcher->name; launcher++)
        RWI_TRY(refuse_strays(reader, launcher));
    return rwi_refuse_pods_without_torchrun(reader);
}

static void read_job_id(rwi_reader *reader, const rwi_launcher *launcher)
{
    char id[256] = "";
    for (const char *const *name = launcher->job_id; *name; name++) {
        const char *part = rwi_reader_get(reader, *name);
        size_t used = strlen(id);
        if (part)
            snprintf(id + used, sizeof id - used, "%s%s", used ? "." : "", part);
    }
    if (*id)
        reader->launch.job_id = rwi_reader_keep(reader, id);
}

static rw_status identify(rwi_reader *reader, rwi_claim *claim)
{
    const rwi_launcher *manager = NULL, *launcher = NULL;
    if (is_present(reader, &rwi_override))
        launcher = &rwi_override;
    else if (is_present(reader, &rwi_torchrun))
        launcher = &rwi_torchrun;
    else if ((manager = find_process_manager(reader)))
        launcher = manager;
    else if (is_present(reader, &rwi_plain_variables))
        launcher = &rwi_plain_variables;
    else if (is_present(reader, &rwi_lightning))
        launcher = &rwi_lightning;

    reader->launch.launcher = reader->launch.started_by = launcher ? launcher->name : "none";
    if (!launcher)
        return read_alone(reader, claim);
    rwi_reader_note(reader, rwi_reader_first(reader, launcher->markers), true, "identifies the launcher");
    RWI_TRY(manager ? read_managed(reader, manager, claim) : read_claim(reader, launcher, claim));
    if (launcher == &rwi_lightning)
        RWI_TRY(derive_lightning_rank(claim));
    RWI_TRY(check_complete(reader, launcher, claim));
    RWI_TRY(check_without_stale_node(reader, claim));
    read_job_id(reader, launcher);
    note_enclosing(reader, manager ? manager + 1 : rwi_process_managers);
    return RW_OK;
}

/* A world that is all on one node needs no variable to say where its ranks are. */
static void infer_single_node(rw_launch *launch)
{
    if (launch->world_size != 1 && launch->local_world_size != launch->world_size &&
        (launch->node_count != 1 || launch->local_world_size != RW_UNKNOWN))
        return;
    launch->local_world_size = launch->world_size;
    launch->node_rank = 0;
    launch->node_count = 1;
    if (launch->local_rank == RW_UNKNOWN)
        launch->local_rank = launch->rank;
}

static rw_status read_rendezvous(rwi_reader *reader, const rwi_claim *claim)
{
    rw_launch *launch = &reader->launch;
    const char *address = rwi_reader_get(reader, "MASTER_ADDR");
    rwi_reader_note(reader, "MASTER_ADDR", true, "rendezvous address");
    launch->master_addr = address ? rwi_reader_keep(reader, address) : claim->first_host;

    rwi_fact port;
    RWI_TRY(rwi_reader_number(reader, "MASTER_PORT", 0, "rendezvous port", &port));
    if (port.value > UINT16_MAX)
        return rwi_fail(RW_ERR_INVALID, "MASTER_PORT is %d; choose a port up to 65535", port.value);
    launch->master_port = port.value;
    return RW_OK;
}

static rw_status discover(rwi_reader *reader)
{
    rw_launch *launch = &reader->launch;
    rwi_claim claim;
    RWI_TRY(identify(reader, &claim));
    launch->rank = claim.facts[RWI_RANK].value;
    launch->world_size = claim.facts[RWI_WORLD_SIZE].value;
    launch->local_rank = claim.facts[RWI_LOCAL_RANK].value;
    launch->local_world_size = claim.facts[RWI_LOCAL_SIZE].value;
    launch->node_rank = claim.facts[RWI_NODE_RANK].value;
    launch->node_count = claim.facts[RWI_NODE_COUNT].value;
    infer_single_node(launch);
    RWI_TRY(read_rendezvous(reader, &claim));

    static const char *const restart_counts[] = {"TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT", NULL};
    rwi_fact restarts;
    RWI_TRY(
        rwi_reader_number(reader, rwi_reader_first(reader, restart_counts), 0, "restart count", &restarts));
    launch->restart_count = RWI_MAX(restarts.value, 0);
    return reader->out_of_memory ? rwi_fail(RW_ERR_NOMEM, "out of memory while reading the environment")
                                 : RW_OK;
}

rw_status rw_launch_discover(const char *const *environment, rw_launch **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    rwi_reader *reader = rwi_calloc(1, sizeof *reader);
    if (!reader)
        return RW_ERR_NOMEM;
    reader->environment = environment ? environment : (const char *const *)environ;
    rw_status status = discover(reader);
    reader->environment = NULL;
    if (status == RW_OK)
        *out = &reader->launch;
    else
        rw_launch_destroy(&reader->launch);
    return status;
}
