/* The digest of each tensor of the state, for the trace, and what becomes of replicas that differ. */
#include "run/trace.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/printable.h"
#include "run/files.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define WHAT "tracing the tensors"

static rw_status out_of_memory(void)
{
    return rwi_fail(RW_ERR_NOMEM, "out of memory for the tensors' digests");
}

rw_status rwi_describe_digests(const rw_tensor *tensors, const uint64_t *digests, size_t count, json_t **out)
{
    *out = json_object();
    for (size_t i = 0; *out && i < count; i++) {
        if (json_object_set_new(*out, tensors[i].name, rwi_trace_hex(digests[i])) == 0)
            continue;
        json_decref(*out);
        *out = NULL;
        if (!rwi_is_utf8(tensors[i].name))
            return rwi_fail(RW_ERR_INVALID, "cannot trace \"%s\"; a tensor's name must be UTF-8",
                            tensors[i].name);
    }
    return *out ? RW_OK : out_of_memory();
}

static json_t *merge(const rw_blob *texts, int count)
{
    json_t *merged = json_object();
    for (int rank = 0; merged && rank < count; rank++) {
        if (texts[rank].bytes &&
            json_object_update_new(merged, json_loadb(texts[rank].data, texts[rank].bytes, 0, NULL)) != 0) {
            json_decref(merged);
            merged = NULL;
        }
    }
    return merged;
}

/* Pipeline stages hold different tensors. */
rw_status rwi_gather_digests(rw_comm *comm, const char *what, const rw_tensor *tensors,
                             const uint64_t *digests, size_t count, json_t **out)
{
    *out = NULL;
    json_t *own;
    rw_status status = rwi_describe_digests(tensors, digests, count, &own);
    char *text = status == RW_OK ? json_dumps(own, JSON_COMPACT) : NULL;
    json_decref(own);
    if (status == RW_OK && !text)
        status = out_of_memory();
    size_t bytes = text ? strlen(text) : 0;
    rwi_distinct all;
    status =
        rwi_gather_distinct(comm, what, 0, status, (rwi_offer){XXH3_64bits(text, bytes), text, bytes}, &all);
    if (status == RW_OK) {
        *out = all.blobs ? merge(all.blobs, rw_comm_size(comm)) : NULL;
        status = rw_comm_agree(comm, what, all.blobs && !*out ? out_of_memory() : RW_OK);
    }
    rwi_distinct_release(&all);
    free(text);
    return status;
}

/* Without a line it only compares the replicas. */
static rw_status digest_into(rw_run *run, const rw_state_listing *listing, const uint64_t *shards,
                             rwi_state_digest *found, rwi_trace_line *line, const char *key)
{
    rw_comm *comm = run->comm;
    size_t count = listing->count - listing->unchecked_count;
    found->is_common = line || rw_comm_size(comm) > 1;
    if (!line)
        return found->is_common ? rwi_run_digest_listing(run, listing, shards, NULL, &found->common) : RW_OK;
    json_t *all = NULL;
    uint64_t *each = rwi_calloc(count, sizeof *each);
    rw_status status = rw_comm_agree(comm, WHAT, each ? RW_OK : RW_ERR_NOMEM);
    if (status == RW_OK)
        status = rwi_run_digest_listing(run, listing, shards, each, &found->common);
    if (status == RW_OK && each)
        status = rwi_gather_digests(comm, WHAT, listing->tensors, each, count, &all);
    if (status == RW_OK)
        status = rw_comm_agree(comm, WHAT, all ? rwi_trace_note(line, key, json_incref(all)) : RW_OK);
    json_decref(all);
    free(each);
    return status;
}

rw_status rwi_run_trace_initial_tensors(rw_run *run)
{
    rw_state_listing listing;
    RWI_TRY(rwi_run_list_state(run, &listing));
    return digest_into(run, &listing, NULL, &(rwi_state_digest){0}, &run->trace->current, "initial");
}

static rw_status report_drift(rw_run *run, rwi_trace_line *line, uint64_t step)
{
    run->last_digest.is_common = false;
    char drift[RWI_MESSAGE_BYTES];
    snprintf(drift, sizeof drift, "%s", rw_last_error());
    bool is_first = rw_comm_rank(run->comm) == 0;
    RWI_TRY(rw_comm_agree(run->comm, WHAT,
                          line && is_first ? rwi_trace_note(line, "drift", rwi_json_message(drift)) : RW_OK));
    RWI_TRY(rwi_run_flush_trace_before(run, step + 1));
    if (!run->settings.allow_drift)
        return rw_comm_agree(run->comm, WHAT,
                             rwi_fail(RW_ERR_MISMATCH,
                                      "after step %" PRIu64 ", %s. %s, or give --allow-drift", step, drift,
                                      run->store ? "Start again to resume from the last checkpoint"
                                                 : "Make every rank change the state alike"));
    if (is_first && !run->warned_of_drift)
        rwi_log(RW_LOG_WARNING, "after step %" PRIu64 ", %s", step, drift);
    run->warned_of_drift = true;
    return RW_OK;
}

/* The steps may have gone on since, behind an asynchronous save. */
static rwi_trace_line *pending_line(const rw_run *run, uint64_t step)
{
    for (size_t i = run->trace && run->has_stepped ? run->trace->pending_count : 0; i-- > 0;) {
        if (run->trace->pending[i].step == step)
            return &run->trace->pending[i];
    }
    return NULL;
}

rw_status rwi_run_trace_tensors(rw_run *run, const rw_state_listing *listing, const uint64_t *shards,
                                uint64_t step)
{
    rwi_trace_line *line = pending_line(run, step);
    rw_status status = digest_into(run, listing, shards, &run->last_digest, line, "tensors");
    return status == RW_ERR_MISMATCH ? report_drift(run, line, step) : status;
}

rw_status rwi_run_trace_state(rw_run *run)
{
    rw_state_listing listing;
    RWI_TRY(rwi_run_list_state(run, &listing));
    return rwi_run_trace_tensors(run, &listing, NULL, run->progress.step);
}
