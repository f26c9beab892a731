#include "checkpoint/store.h"

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/directory.h"
#include "checkpoint/fresh_start.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OPENING "opening the run directory"

typedef struct announcement {
    rwi_lease_proof proof;
    uint64_t newest_step;
} announcement;

rw_status rwi_store_set_aside(rw_store *store, uint64_t step)
{
    rwi_path moved;
    RWI_TRY(rwi_lease_check(store->lease));
    store->index.is_current = false;
    RWI_TRY(rwi_move_step_aside(store->run_dir.text, step, &moved));
    rwi_log(RW_LOG_WARNING, "moved the damaged step %" PRIu64 " to %s", step, moved.text);
    return RW_OK;
}

static rw_status configure(rw_store *store, const char *run_dir, const rw_store_options *options)
{
    if (!run_dir)
        return rwi_fail(RW_ERR_INVALID, "rw_store_open: run_dir is NULL");
    store->options = (rw_store_options)RW_STORE_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&store->options, sizeof store->options, options));
    if (store->options.lease_ms < 0)
        return rwi_fail(RW_ERR_INVALID, "lease_ms is %" PRId64 "; use a positive time, or 0 for one minute",
                        store->options.lease_ms);
    return rwi_path_absolute(run_dir, &store->run_dir);
}

/* The length of the longest start of the path that exists. */
static size_t existing_length(rwi_path path)
{
    for (char *slash; access(path.text, F_OK) != 0 && (slash = strrchr(path.text, '/'));)
        *slash = '\0';
    return strlen(path.text);
}

/* Takes back what a failed opening has made in a directory that no job had used. Only empty directories go,
 * and none if another job has taken the lease in the meantime. */
static void remove_new_directories(const char *run_dir, size_t existing)
{
    if (rmdir(rwi_lease_directory(run_dir).text) != 0 && errno != ENOENT)
        return;
    for (rwi_path path = rwi_steps_path(run_dir); strlen(path.text) > existing;
         *strrchr(path.text, '/') = '\0')
        rmdir(path.text);
}

static rw_status probe(const char *run_dir)
{
    rwi_path steps = rwi_steps_path(run_dir);
    struct stat outer, inner;
    RWI_TRY(rwi_probe_directory(steps.text));
    bool is_one_disk =
        stat(run_dir, &outer) == 0 && stat(steps.text, &inner) == 0 && outer.st_dev == inner.st_dev;
    return is_one_disk ? RW_OK : rwi_probe_directory(run_dir);
}

static rw_status take_directory(rw_store *store, announcement *out)
{
    const char *run_dir = store->run_dir.text;
    bool is_fresh;
    RWI_TRY(rwi_check_fresh_start(run_dir, &is_fresh));
    RWI_TRY(rwi_make_directories(rwi_steps_path(run_dir).text));
    RWI_TRY(rwi_lease_take(run_dir, store->options.lease_ms, &store->lease));
    RWI_TRY(probe(run_dir));
    RWI_TRY(rwi_step_index_refresh(&store->index, run_dir));
    /* The job that was waited out may have saved. */
    if (is_fresh && store->index.count == 0)
        RWI_TRY(rwi_note_unsaved(run_dir));
    /* That note must be durable, and a job that was killed may not have synced the steps' directory's name.
     */
    RWI_TRY(rwi_sync_directory(run_dir));
    *out = (announcement){rwi_lease_prove(store->lease), rwi_step_index_newest(&store->index)};
    return RW_OK;
}

static rw_status witness(const char *run_dir, const rwi_lease_proof *proof)
{
    RWI_TRY(rwi_lease_witness(run_dir, proof));
    rwi_path steps = rwi_steps_path(run_dir);
    /* A network file system may be slow to show the directory, which by now is known to exist. */
    if (access(steps.text, W_OK) != 0 && errno != ENOENT)
        return rwi_fail_errno(RW_ERR_IO, "every rank writes its part of a step, but this one cannot in %s",
                              steps.text);
    return RW_OK;
}

static rw_status join_rank_0(rw_store *store, rw_status local)
{
    announcement news = {0};
    if (local == RW_OK && store->rank == 0)
        local = take_directory(store, &news);
    RWI_TRY(rw_comm_agree(store->comm, OPENING, local));
    RWI_TRY(rw_comm_broadcast(store->comm, OPENING, 0, &news, sizeof news));
    store->newest_step = news.newest_step;
    return rw_comm_agree(store->comm, OPENING,
                         store->rank == 0 ? RW_OK : witness(store->run_dir.text, &news.proof));
}

static void let_go(rw_store *store)
{
    rwi_lease_release(store->lease);
    rwi_step_index_clear(&store->index);
    rwi_manifest_clear(&store->latest);
    rwi_snapshot_clear(&store->snapshot);
}

static rw_status join(rw_store *store, rw_status local)
{
    const char *run_dir = store->run_dir.text;
    bool is_unused =
        local == RW_OK && store->rank == 0 && access(rwi_lease_directory(run_dir).text, F_OK) != 0;
    size_t existing = is_unused ? existing_length(rwi_steps_path(run_dir)) : 0;
    rw_status status = join_rank_0(store, local);
    if (status == RW_OK)
        return RW_OK;
    if (is_unused && store->lease)
        rwi_take_back_unsaved(run_dir);
    let_go(store);
    if (is_unused)
        remove_new_directories(run_dir, existing);
    return status;
}

rw_status rw_store_open(rw_comm *comm, const char *run_dir, const rw_store_options *options, rw_store **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    rw_comm *own_comm = NULL;
    if (!comm)
        RWI_TRY(rw_comm_create_single(&own_comm));
    comm = comm ? comm : own_comm;
    rw_store opened = {
        .comm = comm, .own_comm = own_comm, .rank = rw_comm_rank(comm), .size = rw_comm_size(comm)};
    rw_store *store = rwi_calloc(1, sizeof *store);
    rw_status status = join(&opened, store ? configure(&opened, run_dir, options) : RW_ERR_NOMEM);
    if (status == RW_OK && store) {
        *store = opened;
        *out = store;
        return RW_OK;
    }
    rw_comm_destroy(own_comm);
    free(store);
    return status;
}

void rw_store_close(rw_store *store)
{
    if (!store)
        return;
    let_go(store);
    rw_comm_destroy(store->own_comm);
    free(store);
}

bool rw_store_newest_step(const rw_store *store, uint64_t *step)
{
    bool any = store->newest_step != RWI_NO_STEP;
    if (any && step)
        *step = store->newest_step;
    return any;
}
