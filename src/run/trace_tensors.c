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

typedef struct survey {
    uint64_t *digests;
    char *text; /* This rank's names and digests, as a JSON object. */
    rwi_distinct all;
} survey;

static rw_status describe_own(survey *self, const rw_tensor *tensors, size_t count)
{
    json_t *object = json_object();
    for (size_t i = 0; object && i < count; i++) {
        if (json_object_set_new(object, tensors[i].name, rwi_trace_hex(self->digests[i])) != 0) {
            json_decref(object);
            if (rwi_is_utf8(tensors[i].name))
                return rwi_fail(RW_ERR_NOMEM, "out of memory for the trace");
            return rwi_fail(RW_ERR_INVALID, "cannot trace \"%s\"; a tensor's name must be UTF-8",
                            tensors[i].name);
        }
    }
    self->text = json_dumps(object, JSON_COMPACT);
    json_decref(object);
    return self->text ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for the trace");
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
static rw_status note_digests(rw_comm *comm, survey *self, rw_status local, rwi_trace_line *line,
                              const char *key)
{
    size_t bytes = self->text ? strlen(self->text) : 0;
    rwi_offer own = {XXH3_64bits(self->text, bytes), self->text, bytes};
    RWI_TRY(rwi_gather_distinct(comm, WHAT, 0, local, own, &self->all));
    const rw_blob *texts = self->all.blobs;
    return rw_comm_agree(comm, WHAT,
                         texts ? rwi_trace_note(line, key, merge(texts, rw_comm_size(comm))) : RW_OK);
}

/* Without a line it only compares the replicas. */
static rw_status digest_into(rw_run *run, const rw_state_listing *listing, rwi_state_digest *found,
                             rwi_trace_line *line, const char *key)
{
    rw_comm *comm = run->comm;
    size_t count = listing->count - listing->unchecked_count;
    found->is_common = line || rw_comm_size(comm) > 1;
    if (!line)
        return rw_comm_size(comm) > 1 ? rwi_run_digest_listing(run, listing, NULL, &found->common) : RW_OK;
    survey self = {.digests = rwi_calloc(count, sizeof *self.digests)};
    rw_status status = rw_comm_agree(comm, WHAT, self.digests ? RW_OK : RW_ERR_NOMEM);
    if (status == RW_OK && self.digests) {
        status = rwi_run_digest_listing(run, listing, self.digests, &found->common);
        if (status == RW_OK)
            status = note_digests(comm, &self, describe_own(&self, listing->tensors, count), line, key);
    }
    rwi_distinct_release(&self.all);
    free(self.text);
    free(self.digests);
    return status;
}

rw_status rwi_run_trace_initial_tensors(rw_run *run)
{
    rw_state_listing listing;
    RWI_TRY(rwi_run_list_state(run, &listing));
    return digest_into(run, &listing, &(rwi_state_digest){0}, &run->trace->current, "initial");
}

static rw_status report_drift(rw_run *run, rwi_trace_line *line)
{
    run->last_digest.is_common = false;
    char drift[RWI_MESSAGE_BYTES];
    snprintf(drift, sizeof drift, "%s", rw_last_error());
    bool is_first = rw_comm_rank(run->comm) == 0;
    RWI_TRY(rw_comm_agree(run->comm, WHAT,
                          line && is_first ? rwi_trace_note(line, "drift", rwi_json_message(drift)) : RW_OK));
    RWI_TRY(rwi_run_flush_trace(run, false));
    if (!run->settings.allow_drift)
        return rw_comm_agree(run->comm, WHAT,
                             rwi_fail(RW_ERR_MISMATCH,
                                      "after step %" PRIu64 ", %s. %s, or give --allow-drift",
                                      run->progress.step, drift,
                                      run->store ? "Start again to resume from the last checkpoint"
                                                 : "Make every rank change the state alike"));
    if (is_first && !run->warned_of_drift)
        rwi_log(RW_LOG_WARNING, "after step %" PRIu64 ", %s", run->progress.step, drift);
    run->warned_of_drift = true;
    return RW_OK;
}

rw_status rwi_run_trace_tensors(rw_run *run, const rw_state_listing *listing)
{
    rwi_run_trace *trace = run->trace;
    bool is_pending = trace && run->has_stepped && trace->pending_count > 0;
    rwi_trace_line *line = is_pending ? &trace->pending[trace->pending_count - 1] : NULL;
    rw_status status = digest_into(run, listing, &run->last_digest, line, "tensors");
    return status == RW_ERR_MISMATCH ? report_drift(run, line) : status;
}
