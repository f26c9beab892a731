#include "checkpoint/store.h"

#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/parts.h"

#include <stdio.h>
#include <stdlib.h>

#define RESUMING "resuming"

typedef struct search {
    rw_store *store;
    rw_store_loader load;
    void *context;
    /* On rank 0: the steps that may have been committed, of which the first `untried` are still to be tried.
     */
    uint64_t *steps;
    size_t count, untried;
    char newest_damage[RWI_MESSAGE_BYTES];
} search;

/* Rank 0 alone reads the manifest, which grows with the ranks: the file system would serve their square. */
static rw_status share_manifest(const rw_store *store, const rwi_path *directory, char **text, size_t *bytes)
{
    rw_comm *comm = store->comm;
    RWI_TRY(rw_comm_agree(comm, RESUMING,
                          store->rank == 0 ? rwi_manifest_load(directory->text, text, bytes) : RW_OK));
    RWI_TRY(rw_comm_broadcast(comm, RESUMING, 0, bytes, sizeof *bytes));
    if (store->rank != 0)
        *text = rwi_calloc(*bytes, 1);
    RWI_TRY(rw_comm_agree(comm, RESUMING, *text ? RW_OK : RW_ERR_NOMEM));
    return rw_comm_broadcast(comm, RESUMING, 0, *text, *bytes);
}

/* A failure that is not `damaged` says nothing about the step: it may be this node's, or the caller's. */
static rw_status load_here(const search *job, uint64_t step, rw_checkpoint **out, bool *damaged)
{
    const rw_store *store = job->store;
    rwi_path directory = rwi_step_path(store->run_dir.text, step);
    char *text = NULL;
    size_t bytes = 0;
    rw_status status = share_manifest(store, &directory, &text, &bytes);
    if (status == RW_OK)
        status = rwi_checkpoint_open_text(&directory, step, text, bytes, out);
    free(text);
    *damaged = status == RW_ERR_FORMAT;
    RWI_TRY(status);
    status = job->load ? job->load(job->context, *out)
                       : rwi_checkpoint_verify_share(*out, store->rank, store->size);
    *damaged = (*out)->damage[0] != '\0';
    return *damaged ? rwi_fail(RW_ERR_FORMAT, "%s", (*out)->damage) : status;
}

/* Sets `*damaged` alike on every rank. If it is set, rw_last_error() describes the damage. */
static rw_status load_everywhere(const search *job, uint64_t step, rw_checkpoint **out, bool *damaged)
{
    rw_comm *comm = job->store->comm;
    rw_status status = load_here(job, step, out, damaged);
    char message[RWI_MESSAGE_BYTES];
    snprintf(message, sizeof message, "%s", rw_last_error());
    RWI_TRY(rw_comm_agree(comm, RESUMING, *damaged ? RW_OK : status));
    status = rw_comm_agree(comm, RESUMING, *damaged ? rw_set_error(status, message) : RW_OK);
    *damaged = status == RW_ERR_FORMAT;
    return *damaged ? RW_OK : status;
}

static rw_status set_aside_newer(const search *job, uint64_t resumed)
{
    for (size_t i = job->count; i > job->untried + 1; i--)
        RWI_TRY(rwi_store_set_aside(job->store, job->steps[i - 1]));
    if (job->newest_damage[0] && job->store->rank == 0)
        rwi_log(RW_LOG_WARNING,
                "resuming from the older step %" PRIu64 "; the work since then will be redone", resumed);
    return RW_OK;
}

/* Nothing is moved until a whole step is found: otherwise the next start would begin afresh in silence. */
static rw_status find_whole_step(search *job, rw_checkpoint **out)
{
    rw_store *store = job->store;
    for (;;) {
        uint64_t step = job->untried ? job->steps[--job->untried] : RWI_NO_STEP;
        RWI_TRY(rw_comm_broadcast(store->comm, RESUMING, 0, &step, sizeof step));
        if (step == RWI_NO_STEP && job->newest_damage[0])
            return rwi_fail(
                RW_ERR_FORMAT,
                "every step in %s is damaged; restore one from a copy, or, to start afresh, remove "
                "the whole run directory or name another. The newest: %s",
                rwi_steps_path(store->run_dir.text).text, job->newest_damage);
        bool damaged = false;
        if (step != RWI_NO_STEP)
            RWI_TRY(load_everywhere(job, step, out, &damaged));
        if (!damaged) {
            RWI_TRY(rw_comm_agree(store->comm, RESUMING, set_aside_newer(job, step)));
            store->newest_step = step;
            return RW_OK;
        }
        if (!job->newest_damage[0])
            snprintf(job->newest_damage, sizeof job->newest_damage, "%s", rw_last_error());
        if (store->rank == 0)
            rwi_log(RW_LOG_WARNING, "DAMAGED CHECKPOINT: cannot resume from step %" PRIu64 ": %s", step,
                    rw_last_error());
        rw_checkpoint_close(*out);
        *out = NULL;
    }
}

rw_status rw_store_resume(rw_store *store, rw_store_loader load, void *context, rw_checkpoint **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(store);
    search job = {.store = store, .load = load, .context = context};
    rw_status status = store->rank == 0
                           ? rwi_list_steps(store->run_dir.text, RWI_STEP_COMMITTED | RWI_STEP_ORPHANED,
                                            &job.steps, &job.count)
                           : RW_OK;
    job.untried = job.count;
    status = rw_comm_agree(store->comm, RESUMING, status);
    if (status == RW_OK)
        status = find_whole_step(&job, out);
    free(job.steps);
    if (status != RW_OK) {
        rw_checkpoint_close(*out);
        *out = NULL;
    }
    return status;
}
