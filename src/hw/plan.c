/* The planner. Each rank first gets a domain, the span of cores that suits it: those near its GPU, or its
 * part of the tree. Two domains are disjoint or one holds the other, so they can then be shared out fairly.
 */
#include "base/memory.h"
#include "hw/affinity.h"
#include "hw/binding.h"

#include <stdlib.h>

/* Consecutive entries of rwi_topology.cores. */
typedef struct span {
    int first, end;
} span;

/* The ranks that have one domain. */
typedef struct group {
    span domain;
    int members;
    int claimed; /* Cores promised to them and to the groups inside. */
    int granted; /* Cores promised to them alone. */
} group;

typedef struct planner {
    const rwi_topology *topology;
    int rank_count, core_count, gpu_count, group_count;
    span *domains;         /* By rank. */
    group *groups;         /* Smallest domain first. */
    hwloc_bitmap_t *cores; /* By rank: entries of rwi_topology.cores. */
    int *users;            /* By core. */
} planner;

typedef struct owned_plan {
    rw_plan plan;
    rw_binding **ranks;
    bool is_this_machine, memory_matters;
} owned_plan;

static int size_of(span cores)
{
    return cores.end - cores.first;
}

static bool holds(span outer, span inner)
{
    return outer.first <= inner.first && inner.end <= outer.end;
}

static span cores_under(const planner *self, hwloc_obj_t object)
{
    span found = {0, 0};
    for (int i = 0; i < self->core_count; i++) {
        if (hwloc_bitmap_intersects(self->topology->cores[i].object->cpuset, object->cpuset))
            found = (span){found.end ? found.first : i, i + 1};
        else if (found.end)
            break;
    }
    return found;
}

static bool has_spare_core(const planner *self, span domain)
{
    int inside = 0;
    for (int rank = 0; rank < self->rank_count; rank++)
        inside += size_of(self->domains[rank]) > 0 && holds(domain, self->domains[rank]);
    return size_of(domain) > inside;
}

static void place_near_gpus(planner *self)
{
    for (int rank = 0; rank < self->rank_count; rank++)
        self->domains[rank] = rank < self->gpu_count
                                  ? cores_under(self, rwi_topology_gpu_home(self->topology, rank))
                                  : self->domains[rank % self->gpu_count];
    /* A rank whose GPU has no allowed core nearby looks outward until there is room. */
    for (int rank = 0; rank < self->rank_count; rank++) {
        if (size_of(self->domains[rank]) > 0)
            continue;
        hwloc_obj_t object = rwi_topology_gpu_home(self->topology, rank % self->gpu_count);
        while (object->parent && !has_spare_core(self, cores_under(self, object)))
            object = object->parent;
        self->domains[rank] = object->parent ? cores_under(self, object) : (span){0, self->core_count};
    }
}

/* A child of an object in the tree. */
typedef struct branch {
    hwloc_obj_t object;
    span cores;
    int ranks;
} branch;

/* Gives each rank in turn to the branch where it would have the most cores. */
static void apportion(branch *branches, int count, int ranks)
{
    while (ranks-- > 0) {
        branch *best = branches;
        for (branch *other = branches + 1; other < branches + count; other++) {
            if (size_of(other->cores) * (best->ranks + 1) > size_of(best->cores) * (other->ranks + 1))
                best = other;
        }
        best->ranks++;
    }
}

/* Sets the domains of `ranks` ranks that have no GPU, so that none straddles NUMA nodes or caches needlessly.
 */
static rw_status spread(const planner *self, hwloc_obj_t object, span whole, span *domains, int ranks)
{
    for (int rank = 0; rank < ranks; rank++)
        domains[rank] = whole;
    if (ranks < 2 || size_of(whole) < 2)
        return RW_OK;
    branch *branches = rwi_calloc(object->arity, sizeof *branches);
    if (!branches)
        return RW_ERR_NOMEM;
    int count = 0;
    bool even = true;
    for (hwloc_obj_t child = object->first_child; child; child = child->next_sibling) {
        branches[count] = (branch){child, cores_under(self, child), 0};
        if (size_of(branches[count].cores) > 0)
            even &= size_of(branches[count++].cores) == size_of(branches[0].cores);
    }

    const rwi_core *first = &self->topology->cores[whole.first],
                   *last = &self->topology->cores[whole.end - 1];
    rw_status status = RW_OK;
    if (ranks < count && even) {
        for (int rank = 0; rank < ranks; rank++)
            domains[rank] = (span){branches[rank * count / ranks].cores.first,
                                   branches[(rank + 1) * count / ranks - 1].cores.end};
    } else if (count == 1 || (count > 1 && first->memory != last->memory)) {
        apportion(branches, count, ranks);
        for (int i = 0; i < count && status == RW_OK; domains += branches[i++].ranks)
            status = spread(self, branches[i].object, branches[i].cores, domains, branches[i].ranks);
    }
    free(branches);
    return status;
}

static int compare_groups(const void *left, const void *right)
{
    span a = ((const group *)left)->domain, b = ((const group *)right)->domain;
    return size_of(a) != size_of(b) ? size_of(a) - size_of(b) : a.first - b.first;
}

static bool is_member(const planner *self, const group *team, int rank)
{
    return team->domain.first == self->domains[rank].first && team->domain.end == self->domains[rank].end;
}

static void form_groups(planner *self)
{
    for (int rank = 0; rank < self->rank_count; rank++) {
        int index = 0;
        while (index < self->group_count && !is_member(self, &self->groups[index], rank))
            index++;
        self->group_count = RWI_MAX(self->group_count, index + 1);
        self->groups[index].domain = self->domains[rank];
        self->groups[index].members++;
    }
    qsort(self->groups, (size_t)self->group_count, sizeof(group), compare_groups);
}

/* Promises a group one more core, if its domain and every domain around it have one left. */
static bool grant_core(planner *self, group *team)
{
    group *end = self->groups + self->group_count;
    for (group *outer = team; outer < end; outer++) {
        if (holds(outer->domain, team->domain) && outer->claimed == size_of(outer->domain))
            return false;
    }
    for (group *outer = team; outer < end; outer++)
        outer->claimed += holds(outer->domain, team->domain);
    team->granted++;
    return true;
}

/* One core a rank each round, so that no rank gets a second while a neighbour could have a first. */
static void grant_cores(planner *self)
{
    for (bool progress = true; progress;) {
        progress = false;
        for (group *team = self->groups; team < self->groups + self->group_count; team++) {
            for (int member = 0; member < team->members && grant_core(self, team); member++)
                progress = true;
        }
    }
}

/* With too few cores, ranks double up if that comes out even. Otherwise all float over the domain, since a
 * synchronous job runs at the pace of its most crowded core. */
static void hand_out(planner *self, const group *team, hwloc_bitmap_t taken)
{
    int size = size_of(team->domain), next = team->domain.first;
    bool doubles_up = team->granted == size && team->members % size == 0;
    for (int rank = 0, member = 0; member < team->members; rank++) {
        if (!is_member(self, team, rank))
            continue;
        hwloc_bitmap_t cores = self->cores[rank];
        if (team->granted >= team->members) {
            int share = team->granted / team->members + (member < team->granted % team->members);
            for (; share > 0; share--) {
                next = hwloc_bitmap_next_unset(taken, next - 1);
                hwloc_bitmap_set(cores, (unsigned)next);
                hwloc_bitmap_set(taken, (unsigned)next);
            }
        } else if (doubles_up) {
            hwloc_bitmap_set(cores, (unsigned)(team->domain.first + member % size));
        } else {
            hwloc_bitmap_set_range(cores, (unsigned)team->domain.first, team->domain.end - 1);
        }
        member++;
    }
    if (team->granted < team->members)
        hwloc_bitmap_set_range(taken, (unsigned)team->domain.first, team->domain.end - 1);
}

static hwloc_obj_t unit_of(const rwi_core *core, rw_bind_strategy strategy)
{
    return strategy == RW_BIND_NODE ? core->memory : strategy == RW_BIND_SOCKET ? core->socket : NULL;
}

/* Grows a rank's cores to every NUMA node or socket that they touch, or to the whole machine. */
static void widen(const planner *self, rw_bind_strategy strategy, hwloc_bitmap_t cores)
{
    const rwi_core *all = self->topology->cores;
    for (int own = -1; (own = hwloc_bitmap_next(cores, own)) >= 0;) {
        hwloc_obj_t unit = unit_of(&all[own], strategy);
        for (int other = 0; other < self->core_count; other++) {
            if (unit_of(&all[other], strategy) == unit)
                hwloc_bitmap_set(cores, (unsigned)other);
        }
        while (own + 1 < self->core_count && unit_of(&all[own + 1], strategy) == unit)
            own++;
    }
}

static rw_status describe_rank(const planner *self, int rank, bool with_memory, hwloc_bitmap_t cpus,
                               rw_binding **out)
{
    double own_cores = 0;
    bool shares = false;
    hwloc_bitmap_zero(cpus);
    for (int core = -1; (core = hwloc_bitmap_next(self->cores[rank], core)) >= 0;) {
        hwloc_bitmap_or(cpus, cpus, self->topology->cores[core].object->cpuset);
        own_cores += 1.0 / self->users[core];
        shares |= self->users[core] > 1;
    }
    hwloc_bitmap_and(cpus, cpus, self->topology->allowed);
    int gpu_ordinal = self->gpu_count ? rank % self->gpu_count : RW_UNKNOWN;
    if (!(*out = rwi_binding_create(self->topology, rank, gpu_ordinal, cpus, with_memory)))
        return RW_ERR_NOMEM;
    (*out)->shares_cores = shares;
    (*out)->threads = RWI_MAX((int)(own_cores + 1e-6), 1);
    return RW_OK;
}

static rw_status make_plan(planner *self, rw_bind_strategy strategy, hwloc_bitmap_t scratch,
                           rw_binding **ranks)
{
    if (self->gpu_count > 0)
        place_near_gpus(self);
    else
        RWI_TRY(spread(self, hwloc_get_root_obj(self->topology->hwloc), (span){0, self->core_count},
                       self->domains, self->rank_count));
    form_groups(self);
    grant_cores(self);
    for (int i = 0; i < self->group_count; i++)
        hand_out(self, &self->groups[i], scratch);

    for (int rank = 0; rank < self->rank_count; rank++) {
        if (strategy != RW_BIND_EXCLUSIVE)
            widen(self, strategy, self->cores[rank]);
        for (int core = -1; (core = hwloc_bitmap_next(self->cores[rank], core)) >= 0;)
            self->users[core]++;
    }
    for (int rank = 0; rank < self->rank_count; rank++)
        RWI_TRY(describe_rank(self, rank, strategy != RW_BIND_NONE, scratch, &ranks[rank]));
    return RW_OK;
}

static rw_status run_planner(const rwi_topology *topology, int rank_count, rw_bind_strategy strategy,
                             rw_binding **ranks)
{
    planner self = {.topology = topology,
                    .rank_count = rank_count,
                    .core_count = topology->topology.allowed_core_count,
                    .gpu_count = topology->gpus->visible_count};
    self.domains = rwi_calloc((size_t)rank_count, sizeof(span));
    self.groups = rwi_calloc((size_t)rank_count, sizeof(group));
    self.cores = rwi_calloc((size_t)rank_count, sizeof(hwloc_bitmap_t));
    self.users = rwi_calloc((size_t)self.core_count, sizeof(int));
    hwloc_bitmap_t scratch = rwi_set_create();
    bool allocated = self.domains && self.groups && self.cores && self.users && scratch;
    for (int rank = 0; allocated && rank < rank_count; rank++)
        allocated = (self.cores[rank] = rwi_set_create()) != NULL;

    rw_status status = allocated
                           ? make_plan(&self, strategy, scratch, ranks)
                           : rwi_fail(RW_ERR_NOMEM, "out of memory for a plan for %d ranks", rank_count);
    for (int rank = 0; self.cores && rank < rank_count; rank++)
        hwloc_bitmap_free(self.cores[rank]);
    hwloc_bitmap_free(scratch);
    free(self.users);
    free(self.cores);
    free(self.groups);
    free(self.domains);
    return status;
}

rw_status rw_plan_create(const rw_topology *topology, int rank_count, rw_bind_strategy strategy,
                         rw_plan **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(topology);
    RWI_TRY(rwi_resolve_strategy(&strategy));
    if (rank_count < 0 || rank_count > RW_PLAN_MAX_RANKS)
        return rwi_fail(RW_ERR_INVALID, "cannot plan for %d ranks on one node; give 1 to %d", rank_count,
                        RW_PLAN_MAX_RANKS);
    if (rank_count == 0)
        rank_count = RWI_MAX(topology->gpus->visible_count, 1);

    owned_plan *self = rwi_calloc(1, sizeof *self + (size_t)rank_count * sizeof(rw_binding *));
    if (!self)
        return RW_ERR_NOMEM;
    self->ranks = (rw_binding **)(self + 1);
    self->plan = (rw_plan){(const rw_binding *const *)self->ranks, rank_count};
    self->is_this_machine = topology->is_this_machine;
    self->memory_matters = topology->numa_node_count > 1;
    rw_status status = run_planner((const rwi_topology *)topology, rank_count, strategy, self->ranks);
    if (status == RW_OK)
        *out = &self->plan;
    else
        rw_plan_destroy(&self->plan);
    return status;
}

void rw_plan_destroy(rw_plan *plan)
{
    owned_plan *self = (owned_plan *)plan;
    for (int rank = 0; self && rank < self->plan.rank_count; rank++)
        free(self->ranks[rank]);
    free(self);
}

rw_status rwi_plan_apply_quietly(const rw_plan *plan, int local_rank)
{
    RWI_REQUIRE(plan);
    const owned_plan *self = (const owned_plan *)plan;
    if (local_rank < 0 || local_rank >= self->plan.rank_count)
        return rwi_fail(RW_ERR_INVALID, "local rank %d is not in a plan for %d ranks", local_rank,
                        self->plan.rank_count);
    if (!self->is_this_machine)
        return rwi_fail(RW_ERR_STATE,
                        "the plan is for a recorded topology, not for this machine; if HWLOC_XMLFILE or "
                        "HWLOC_SYNTHETIC is set, unset it or set HWLOC_THISSYSTEM=1");
    return rwi_apply_binding(self->ranks[local_rank], self->memory_matters);
}

rw_status rw_plan_apply(const rw_plan *plan, int local_rank)
{
    RWI_TRY(rwi_plan_apply_quietly(plan, local_rank));
    rwi_binding_log(plan->ranks[local_rank], "bound");
    return RW_OK;
}
