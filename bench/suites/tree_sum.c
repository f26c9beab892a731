#include "bench.h"

#include <rankwise/tree_sum.h>

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

typedef bool (*allreduce_function)(const float *mine, float *sum, int elements);

typedef struct job {
    rw_comm *comm;
    rw_tree_sum *sum;
    allreduce_function allreduce;
    float *mine, *result;
    int elements;
} job;

static rw_status run_tree_sum(void *context)
{
    job *self = context;
    rw_leaf_range leaves = {rw_comm_size(self->comm), rw_comm_rank(self->comm), 1};
    return rw_tree_sum_reduce(self->sum, leaves, (const void *[]){self->mine}, self->result);
}

static rw_status run_allreduce(void *context)
{
    job *self = context;
    return self->allreduce(self->mine, self->result, self->elements)
               ? RW_OK
               : rw_set_error(RW_ERR_COMM, "MPI failed");
}

static rw_status compare(job *self, int mebibytes, int calls)
{
    self->elements = mebibytes << 18;
    self->mine = malloc(2 * sizeof(float) * self->elements);
    if (!self->mine)
        return rw_set_error(RW_ERR_NOMEM, "out of memory");
    self->result = self->mine + self->elements;
    for (int i = 0; i < self->elements; i++)
        self->mine[i] = (float)(i % 1000);

    char title[96], peer[64];
    snprintf(title, sizeof title, "Sum of %d MiB, %d ranks", mebibytes, rw_comm_size(self->comm));
    snprintf(peer, sizeof peer, "MPI_Allreduce (%s)", rw_comm_name(self->comm));
    rw_status status = rw_tree_sum_create(self->comm, RW_FLOAT32, self->elements, &self->sum);
    if (status == RW_OK)
        status = bench_compare(&(bench_case){.title = title,
                                             .ours = {"tree sum", run_tree_sum, self},
                                             .peer = {peer, run_allreduce, self},
                                             .show = BENCH_PLOT,
                                             .calls = calls,
                                             .silent = rw_comm_rank(self->comm) > 0});
    rw_tree_sum_destroy(self->sum);
    free(self->mine);
    return status;
}

static rw_status run_as_rank(rw_comm *comm)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, PEER_DIR "/allreduce-%s.so", rw_comm_name(comm));
    void *peer = dlopen(path, RTLD_NOW);
    const allreduce_function *allreduce = peer ? dlsym(peer, "bench_allreduce") : NULL;
    if (!allreduce)
        return rw_set_error(RW_ERR_SYSTEM, dlerror());
    job self = {.comm = comm, .allreduce = *allreduce};
    rw_status status = compare(&self, 1, 40);
    return status == RW_OK ? compare(&self, 64, 2) : status;
}

/* Started alone, the suite runs itself on two ranks under each launcher that is installed. */
static rw_status run_under_launchers(void)
{
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return rw_set_error(RW_ERR_SYSTEM, "cannot find this program's own file");
    char *const commands[][8] = {
        {"mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2", program, "tree_sum", NULL},
        {"mpiexec.hydra", "-bind-to", "core", "-n", "2", program, "tree_sum", NULL},
    };
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        pid_t child;
        int outcome = -1, error = posix_spawnp(&child, commands[i][0], NULL, NULL, commands[i], environ);
        if (error == ENOENT)
            printf("  skipped: no %s; start \"rankwise-bench tree_sum\" under your own launcher\n",
                   commands[i][0]);
        else if (error || waitpid(child, &outcome, 0) != child || outcome != 0)
            return rw_set_error(RW_ERR_SYSTEM, "the run under a launcher failed");
    }
    return RW_OK;
}

static rw_status run(void)
{
    rw_comm *comm;
    rw_status status = rw_comm_create(NULL, &comm);
    if (status == RW_OK)
        status = rw_comm_size(comm) > 1 ? run_as_rank(comm) : run_under_launchers();
    rw_comm_destroy(comm);
    return status;
}

const bench_suite bench_tree_sum = {"the tree sum beside MPI_Allreduce", run};
