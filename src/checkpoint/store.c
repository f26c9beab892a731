#include "checkpoint/store.h"

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"

#include <stdlib.h>

#define OPENING "opening the run directory"

typedef struct announcement {
    rwi_lease_proof proof;
    uint64_t newest_step;
} announcement;

rw_status rwi_store_find_newest(const rw_store *store, uint64_t *step)
{
    uint64_t *steps;
    size_t count;
    RWI_TRY(rwi_list_steps(store->run_dir.text, RWI_STEP_COMMITTED, &steps, &count));
    *step = count ? steps[count - 1] : RWI_NO_STEP;
    free(steps);
    return RW_OK;
}

rw_status rwi_store_set_aside(const rw_store *store, uint64_t step)
{
    rwi_path moved;
    RWI_TRY(rwi_lease_check(store->lease));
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

static rw_status take_directory(rw_store *store, announcement *out)
{
    RWI_TRY(rwi_make_directories(rwi_steps_path(store->run_dir.text).text));
    RWI_TRY(rwi_lease_take(store->run_dir.text, store->options.lease_ms, &store->lease));
    /* A job that was killed may have made the steps' directory, and not synced its name. */
    RWI_TRY(rwi_sync_directory(store->run_dir.text));
    out->proof = rwi_lease_prove(store->lease);
    return rwi_store_find_newest(store, &out->newest_step);
}

static rw_status join(rw_store *store, rw_status local)
{
    announcement news = {0};
    if (local == RW_OK && store->rank == 0)
        local = take_directory(store, &news);
    RWI_TRY(rw_comm_agree(store->comm, OPENING, local));
    RWI_TRY(rw_comm_broadcast(store->comm, OPENING, 0, &news, sizeof news));
    store->newest_step = news.newest_step;
    return rw_comm_agree(store->comm, OPENING,
                         store->rank == 0 ? RW_OK : rwi_lease_witness(store->run_dir.text, &news.proof));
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
    rwi_lease_release(opened.lease);
    rw_comm_destroy(own_comm);
    free(store);
    return status;
}

void rw_store_close(rw_store *store)
{
    if (!store)
        return;
    rwi_lease_release(store->lease);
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
