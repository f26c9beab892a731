/* rw_bind(): from the launcher's variables to a bound process. */
#include "base/log.h"
#include "base/memory.h"
#include "hw/affinity.h"
#include "hw/binding.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* One attempt, and what it holds. */
typedef struct attempt {
    rw_bind_options options;
    rw_launch *launch;
    hwloc_bitmap_t mask, launcher_mask;
    bool launcher_has_bound;
    rw_topology *topology;
    rw_plan *plan;
    rw_binding *result;
} attempt;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rw_binding *latest;

/* The thread that held the lock does not exist in a forked child. */
static void reset_lock(void)
{
    pthread_mutex_init(&lock, NULL);
}

static void prepare_for_fork(void)
{
    pthread_atfork(NULL, NULL, reset_lock);
}

static rw_status find_launcher(attempt *self)
{
    int64_t known_size = self->options.known_world_size;
    rw_status status = rw_launch_discover(NULL, &self->launch);
    if (status == RW_OK ? self->launch->world_size >= known_size : status != RW_ERR_INVALID || known_size < 2)
        return status;
    rw_launch_destroy(self->launch);
    RWI_TRY(rw_launch_discover((const char *[]){NULL}, &self->launch));
    self->launch->local_rank = self->launch->local_world_size = RW_UNKNOWN;
    return RW_OK;
}

static rw_status load_topology(attempt *self)
{
    rwi_original_mask(self->mask);
    self->launcher_has_bound = rwi_launcher_has_bound(self->launch, self->mask, self->launcher_mask);
    bool overrides = self->launcher_has_bound && self->options.override_launcher;
    char *cpu_list = overrides ? rwi_set_text(self->launcher_mask) : NULL;
    if (overrides && !cpu_list)
        return RW_ERR_NOMEM;
    self->launcher_has_bound &= !overrides;

    rw_topology_options options = RW_TOPOLOGY_OPTIONS_INIT;
    options.cpu_list = cpu_list;
    rw_status status = rw_topology_create(&options, &self->topology);
    free(cpu_list);
    return status;
}

static rw_status find_place(attempt *self)
{
    rw_bind_options *options = &self->options;
    const rw_launch *launch = self->launch;
    /* A caller who gives a rank, alone or as Slurm's only task, has spawned ranks that no variable counts. */
    bool is_alone = strcmp(launch->launcher, "none") == 0 ||
                    (strcmp(launch->launcher, "slurm") == 0 && launch->world_size == 1);
    bool is_counted = options->local_rank == RW_UNKNOWN || !is_alone;
    if (options->local_rank == RW_UNKNOWN)
        options->local_rank = launch->local_rank;
    if (options->local_world_size == RW_UNKNOWN && is_counted &&
        launch->local_world_size > options->local_rank)
        options->local_world_size = launch->local_world_size;
    if (options->local_rank < RW_UNKNOWN || (options->local_world_size != RW_UNKNOWN &&
                                             options->local_world_size <= RWI_MAX(options->local_rank, 0)))
        return rwi_fail(RW_ERR_INVALID,
                        "cannot bind local rank %d of %d; give a rank from 0 to one below the size",
                        options->local_rank, options->local_world_size);

    /* Where no variable counts the ranks on this node, one for each GPU is the convention. */
    int gpu_count = self->topology->gpus->visible_count;
    if (options->local_world_size == RW_UNKNOWN && options->local_rank != RW_UNKNOWN &&
        options->local_rank < gpu_count)
        options->local_world_size = gpu_count;
    return RW_OK;
}

static int own_gpu(const attempt *self)
{
    int count = self->topology->gpus->visible_count, local_rank = self->options.local_rank;
    if (count > 1 && local_rank == RW_UNKNOWN) {
        rwi_log(RW_LOG_WARNING,
                "%d GPUs are visible, but no variable says which is this rank's; set LOCAL_RANK", count);
        return RW_UNKNOWN;
    }
    return count ? RWI_MAX(local_rank, 0) % count : RW_UNKNOWN;
}

/* How many local ranks probably have these same CPUs, or RW_UNKNOWN. */
static int estimate_sharers(attempt *self)
{
    int size = self->options.local_world_size;
    if (!self->launcher_has_bound)
        return size;
    int own = hwloc_bitmap_weight(self->mask), all = hwloc_bitmap_weight(self->launcher_mask);
    return size == RW_UNKNOWN ? 1 : (int)RWI_MIN(((int64_t)size * own + all - 1) / all, size);
}

/* Describes the original mask as the result, and returns to it if an earlier call has left it. */
static rw_status stay(attempt *self, const char *outcome, bool restore)
{
    const rwi_topology *topology = (const rwi_topology *)self->topology;
    rw_binding *result =
        rwi_binding_create(topology, self->options.local_rank, own_gpu(self), topology->allowed, false);
    if (!(self->result = result))
        return RW_ERR_NOMEM;
    int sharers = estimate_sharers(self);
    result->outcome = outcome;
    result->shares_cores = sharers > 1;
    result->threads = sharers == RW_UNKNOWN ? 1 : RWI_MAX(result->core_count / sharers, 1);
    if (restore && rwi_has_applied_binding())
        RWI_TRY(rwi_apply_binding(result, false));
    rwi_binding_log(result, outcome);
    return RW_OK;
}

/* A rank that sees one GPU cannot tell whether the others see that one too, unless it is told. */
static rw_status has_private_gpu(const attempt *self, bool *out)
{
    bool by_slurm = strcmp(self->launch->started_by, "slurm") == 0 && getenv("SLURM_GPUS_PER_TASK");
    RWI_TRY(rw_env_flag("RANKWISE_PRIVATE_GPU", by_slurm, out));
    *out &= self->topology->gpus->visible_count == 1;
    return RW_OK;
}

/* The cores near a private GPU are cut into a share for each GPU there, rather than for each local rank. */
static rw_status choose_share(const attempt *self, int *share, int *shares)
{
    bool is_private;
    *shares = 0;
    RWI_TRY(has_private_gpu(self, &is_private));
    if (is_private)
        RWI_TRY(rwi_topology_gpu_place((const rwi_topology *)self->topology, share, shares));
    if (*shares == 0 || *shares >= self->options.local_world_size) {
        *share = self->options.local_rank;
        *shares = self->options.local_world_size;
    }
    return RW_OK;
}

static rw_status follow_plan(attempt *self)
{
    int share, shares;
    RWI_TRY(choose_share(self, &share, &shares));
    RWI_TRY(rw_plan_create(self->topology, shares, self->options.strategy, &self->plan));
    if (rwi_plan_apply_quietly(self->plan, share) != RW_OK) {
        rwi_log(RW_LOG_WARNING, "running unbound: %s", rw_last_error());
        return stay(self, "refused", false);
    }
    if (!(self->result = rwi_binding_copy(self->plan->ranks[share])))
        return RW_ERR_NOMEM;
    self->result->local_rank = self->options.local_rank;
    self->result->outcome = "bound";
    rwi_binding_log(self->result, "bound");
    return RW_OK;
}

static rw_status bind_process(attempt *self)
{
    const rw_bind_options *options = &self->options;
    RWI_TRY(rwi_resolve_strategy(&self->options.strategy));
    RWI_TRY(find_launcher(self));
    RWI_TRY(load_topology(self));
    RWI_TRY(find_place(self));

    if (self->launcher_has_bound)
        RWI_TRY(stay(self, "kept", true));
    else if (options->local_rank == RW_UNKNOWN || options->local_world_size == RW_UNKNOWN ||
             (options->strategy == RW_BIND_NONE && !options->override_launcher))
        RWI_TRY(stay(self, "unbound", true));
    else
        RWI_TRY(follow_plan(self));

    rw_binding *result = self->result;
    double quota = rw_cpu_quota() / RWI_MAX(options->local_world_size, 1);
    if (quota > 0 && quota < result->threads)
        result->threads = RWI_MAX((int)quota, 1);
    if (result->far_from_gpu)
        rwi_log(RW_LOG_WARNING, "local rank %d runs on CPUs %s, far from its GPU %s; %s", result->local_rank,
                result->cpu_list, result->gpu_address,
                self->launcher_has_bound
                    ? "turn the launcher's binding off (mpirun --bind-to none, srun --cpu-bind=none)"
                    : "ask the scheduler for CPUs beside the GPUs");
    return RW_OK;
}

static rw_status bind_afresh(const rw_bind_options *options)
{
    attempt self = {.options = *options, .mask = rwi_set_create(), .launcher_mask = rwi_set_create()};
    rw_status status = self.mask && self.launcher_mask
                           ? bind_process(&self)
                           : rwi_fail(RW_ERR_NOMEM, "out of memory for a CPU mask");
    if (status == RW_OK) {
        rw_binding *previous = latest;
        latest = self.result;
        self.result = previous;
    }
    free(self.result);
    rw_plan_destroy(self.plan);
    rw_topology_destroy(self.topology);
    rw_launch_destroy(self.launch);
    hwloc_bitmap_free(self.launcher_mask);
    hwloc_bitmap_free(self.mask);
    return status;
}

rw_status rw_bind(const rw_bind_options *options, rw_binding **out)
{
    if (out)
        *out = NULL;
    rw_bind_options opts = RW_BIND_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&opts, sizeof opts, options));

    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_for_fork);
    pthread_mutex_lock(&lock);
    rw_status status = latest && !opts.again ? RW_OK : bind_afresh(&opts);
    if (status == RW_OK && out && !(*out = rwi_binding_copy(latest)))
        status = RW_ERR_NOMEM;
    pthread_mutex_unlock(&lock);
    return status;
}
