/* Each step's digests. All are wrapping sums of terms that depend on positions and names, never on ranks. */
#include "run/trace.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/printable.h"
#include "comm/comm.h"
#include "comm/digest_ranks.h"
#include "comm/kernels/hash.h"
#include "run/files.h"

#include <rankwise/digest.h>

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define FLUSH_INTERVAL_NS 30000000000
#define INDICES_AT_ONCE 256
#define WHAT "writing the trace"

rw_status rwi_run_create_trace(rw_run *run)
{
    if (!run->store || !run->settings.trace)
        return RW_OK;
    rwi_run_trace *trace = run->trace = rwi_calloc(1, sizeof *trace);
    if (!trace)
        return RW_ERR_NOMEM;
    int stage_size = rw_comm_size(run->dp_comm) * rw_comm_size(run->tp_comm), rank = rw_comm_rank(run->comm);
    trace->speaks_for_samples = rw_comm_rank(run->tp_comm) == 0 && rank < stage_size;
    trace->speaks_for_loss = rw_comm_rank(run->tp_comm) == 0 && rank >= rw_comm_size(run->comm) - stage_size;
    run->step.traced = true;
    return RW_OK;
}

static void forget_first(rwi_run_trace *trace, size_t count)
{
    for (size_t i = 0; i < count; i++)
        json_decref(trace->pending[i].notes);
    trace->pending_count -= count;
    memmove(trace->pending, trace->pending + count, trace->pending_count * sizeof *trace->pending);
    trace->flushed_ns = rwi_monotonic_ns();
}

static void forget_pending(rwi_run_trace *trace)
{
    forget_first(trace, trace->pending_count);
}

void rwi_run_destroy_trace(rwi_run_trace *trace)
{
    if (!trace)
        return;
    forget_pending(trace);
    json_decref(trace->current.notes);
    json_decref(trace->hyperparameters);
    free(trace);
}

rw_status rwi_trace_note(rwi_trace_line *line, const char *key, json_t *value)
{
    if (!line->notes)
        line->notes = json_object();
    return json_object_set_new(line->notes, key, value) == 0
               ? RW_OK
               : rwi_fail(RW_ERR_NOMEM, "out of memory for the trace");
}

static json_t *describe_setup(const rw_run *run)
{
    char *text;
    if (rw_options_to_json(rwi_run_options_in_force(run), &text) != RW_OK)
        return NULL;
    json_t *options = json_loads(text, 0, NULL);
    free(text);
    if (!options)
        return NULL;
    const rw_option *row;
    for (size_t i = 0; (row = rw_options_at(run->options, i)); i++) {
        if (!(row->marks & RW_OPTION_CHANGES_RESULTS) || json_is_null(json_object_get(options, row->name)))
            json_object_del(options, row->name);
    }
    json_t *setup = json_pack("{s:i, s:o, s:I, s:o, s:O}", "format", RWI_TRACE_FORMAT, "options", options,
                              "dataset_size", (json_int_t)run->dataset.size, "dataset_fingerprint",
                              rwi_trace_hex(run->dataset.fingerprint), "platform", run->platform);
    if (run->dataset.has_former &&
        json_object_set_new(setup, "former_fingerprint", rwi_trace_hex(run->dataset.former)) != 0) {
        json_decref(setup);
        return NULL;
    }
    return setup;
}

/* With --no-trace too, since lines of the lost attempt would otherwise pass for this one's. */
static rw_status cut_file(const rw_run *run, uint8_t *is_empty)
{
    rwi_run_path path = rwi_run_file(run->directory, RWI_TRACE_FILE);
    bool empty = false;
    if (rw_comm_rank(run->comm) == 0 && (run->trace || access(path.text, F_OK) == 0)) {
        RWI_TRY(rwi_run_check_lease(run));
        RWI_TRY(rwi_trace_remove_parts(run->directory));
        RWI_TRY(rwi_trace_cut(path.text, run->progress.step, &empty));
    }
    *is_empty = empty;
    return RW_OK;
}

rw_status rwi_run_rewind_trace(rw_run *run)
{
    if (!run->store)
        return RW_OK;
    uint8_t is_empty = false;
    rw_status status = cut_file(run, &is_empty);
    RWI_TRY(rwi_comm_call(run->comm, status, &is_empty, "cutting the trace back"));
    rwi_run_trace *trace = run->trace;
    if (!trace)
        return RW_OK;
    forget_pending(trace);
    json_decref(trace->current.notes);
    trace->current = (rwi_trace_line){0};
    trace->attempt = (uint64_t)(rwi_unix_time_s() * 1e6);
    trace->kept_step = 0;
    /* The lines that held them may have been cut. */
    if (trace->hyperparameters)
        status = rwi_trace_note(&trace->current, "hyperparameters", json_deep_copy(trace->hyperparameters));
    RWI_TRY(rw_comm_agree(run->comm, WHAT, status));
    RWI_TRY(rw_comm_broadcast(run->comm, WHAT, 0, &trace->attempt, sizeof trace->attempt));
    trace->owes_setup = is_empty;
    return is_empty ? rwi_run_trace_initial_tensors(run) : RW_OK;
}

static void add_term(rw_run *run, rwi_trace_digest digest, uint64_t term)
{
    run->trace->current.sums.digests[digest] += term;
    run->trace->current.sums.terms[digest]++;
}

/* Where this rank's micro-batch `own` of the step begins. */
static uint64_t position_of(const rw_step *step, int64_t own)
{
    const rw_batch *batch = &step->batch;
    return batch->position +
           (uint64_t)((batch->local_first + own * step->local_stride) * batch->micro_batch_size);
}

/* In a blend, the name of a sample's source is part of what is traced. */
static rw_status identify_samples(const rw_run *run, uint64_t position, uint64_t *indices, size_t count)
{
    if (rwi_run_data_follows_positions(run))
        return rw_sample_indices(rw_run_key(run), run->dataset.size, position, indices, count);
    rw_pick picks[INDICES_AT_ONCE];
    RWI_TRY(rw_blend_read(run->blend, rw_run_key(run), position, picks, count));
    for (size_t i = 0; i < count; i++) {
        const char *name = rw_blend_source(run->blend, picks[i].source)->name;
        indices[i] = picks[i].index + (*name ? XXH3_64bits(name, strlen(name)) : 0);
    }
    return RW_OK;
}

static rw_status add_indices_between(rw_run *run, uint64_t position, uint64_t end)
{
    while (position < end) {
        uint64_t indices[INDICES_AT_ONCE];
        size_t count = RWI_MIN(end - position, INDICES_AT_ONCE);
        RWI_TRY(identify_samples(run, position, indices, count));
        add_term(run, RWI_TRACE_INDICES, rwi_hash_run(indices, sizeof *indices, position, count));
        position += count;
    }
    return RW_OK;
}

static rw_status add_indices(rw_run *run)
{
    const rw_batch *batch = &run->step.batch;
    int64_t together = run->step.local_stride == 1 ? batch->local_count : 1;
    for (int64_t own = 0; own < batch->local_count; own += together) {
        uint64_t position = position_of(&run->step, own);
        RWI_TRY(
            add_indices_between(run, position, position + (uint64_t)(together * batch->micro_batch_size)));
    }
    return RW_OK;
}

static rw_status complete_line(rw_run *run, bool skipped)
{
    rwi_run_trace *trace = run->trace;
    trace->current.step = run->progress.step + 1;
    trace->current.samples = run->progress.samples + (uint64_t)run->step.batch.batch_size;
    trace->current.skipped = skipped;
    if (trace->speaks_for_samples && run->dataset.size && !skipped)
        RWI_TRY(add_indices(run));
    if ((trace->owes_setup || run->setup_changed) && rw_comm_rank(run->comm) == 0)
        RWI_TRY(rwi_trace_note(&trace->current, "setup", describe_setup(run)));
    trace->owes_setup = run->setup_changed = false;
    return RW_OK;
}

rw_status rwi_run_end_traced_step(rw_run *run, bool skipped, uint8_t *due)
{
    rwi_run_trace *trace = run->trace;
    if (!trace)
        return RW_OK;
    /* Only a program that has carried on after failures gets here with no room. */
    if (trace->pending_count == RWI_TRACE_PENDING_LINES)
        forget_pending(trace);
    rw_status status = complete_line(run, skipped);
    if (status != RW_OK)
        return rwi_comm_break(run->comm, status);
    trace->pending[trace->pending_count++] = trace->current;
    trace->current = (rwi_trace_line){0};
    if (trace->pending_count == RWI_TRACE_PENDING_LINES ||
        rwi_monotonic_ns() - trace->flushed_ns >= FLUSH_INTERVAL_NS)
        *due |= RWI_DUE_TRACE;
    return RW_OK;
}

void rwi_run_forget_traced_step(rw_run *run)
{
    if (run->trace)
        run->trace->current.sums = (rwi_trace_sums){0};
}

static rw_status flush_before(rw_run *run, uint64_t step, bool durably)
{
    rwi_run_trace *trace = run->trace;
    if (!trace || !run->has_stepped)
        return RW_OK;
    size_t count = 0;
    for (; count < trace->pending_count && trace->pending[count].step < step; count++)
        trace->sums[count] = trace->pending[count].sums;
    RWI_TRY(rwi_comm_call(run->comm, RW_OK, NULL, WHAT ", %zu lines", count));
    RWI_TRY(rwi_comm_add_up(run->comm, WHAT, (uint64_t *)trace->sums, (uint64_t *)trace->spare,
                            count * (sizeof(rwi_trace_sums) / sizeof(uint64_t))));
    rw_status status = RW_OK;
    if (rw_comm_rank(run->comm) == 0) {
        rwi_trace_line lines[RWI_TRACE_PENDING_LINES];
        for (size_t i = 0; i < count; i++) {
            lines[i] = trace->pending[i];
            lines[i].sums = trace->sums[i];
        }
        status = rwi_run_check_lease(run);
        if (status == RW_OK)
            status =
                rwi_trace_append(rwi_run_file(run->directory, RWI_TRACE_FILE).text, lines, count, durably);
    }
    RWI_TRY(rw_comm_agree(run->comm, WHAT, status));
    forget_first(trace, count);
    return RW_OK;
}

rw_status rwi_run_flush_trace(rw_run *run, bool durably)
{
    return flush_before(run, UINT64_MAX, durably);
}

rw_status rwi_run_flush_trace_before(rw_run *run, uint64_t step)
{
    return flush_before(run, step, false);
}

static rw_status keep_pending(rw_run *run)
{
    rwi_run_trace *trace = run->trace;
    rwi_trace_part part = {trace->attempt, rw_comm_rank(run->comm), rw_comm_size(run->comm)};
    if (part.rank == 0)
        RWI_TRY(rwi_run_check_lease(run));
    if (part.size > 1)
        return rwi_trace_write_part(run->directory, part, trace->pending, trace->pending_count);
    RWI_TRY(rwi_trace_append(rwi_run_file(run->directory, RWI_TRACE_FILE).text, trace->pending,
                             trace->pending_count, false));
    forget_pending(trace);
    return RW_OK;
}

/* The program is failing or leaving, so a failure here must not hide its own. */
void rwi_run_keep_trace(rw_run *run)
{
    rwi_run_trace *trace = run->trace;
    if (!trace || trace->pending_count == 0 || trace->kept_step == run->progress.step ||
        run->owner != getpid())
        return;
    char error[RWI_MESSAGE_BYTES];
    snprintf(error, sizeof error, "%s", rw_last_error());
    if (keep_pending(run) == RW_OK)
        trace->kept_step = run->progress.step;
    rwi_record("%s", error);
}

static rw_status check_in_step(rw_run *run, const char *what)
{
    if (!run)
        return rwi_fail(RW_ERR_INVALID, "cannot trace %s: the run is NULL", what);
    rw_run_keep_alive(run);
    return run->in_step
               ? RW_OK
               : rwi_fail(RW_ERR_STATE, "cannot trace %s between steps; do it before the step ends", what);
}

static rw_status check_position(rw_run *run, const char *what, uint64_t position)
{
    RWI_TRY(check_in_step(run, what));
    const rw_batch *batch = &run->step.batch;
    uint64_t first = position_of(&run->step, 0), stride = (uint64_t)run->step.local_stride;
    uint64_t count = (uint64_t)(batch->local_count * batch->micro_batch_size);
    uint64_t later = (position - first) / (uint64_t)batch->micro_batch_size;
    if (position >= first && later % stride == 0 && later / stride < (uint64_t)batch->local_count)
        return RW_OK;
    return rwi_fail(RW_ERR_INVALID,
                    "cannot trace %s at position %" PRIu64 "; in this step this rank has %" PRIu64
                    " samples from position %" PRIu64 "%s",
                    what, position, count, first, stride > 1 ? ", in micro-batches dealt round-robin" : "");
}

rw_status rw_run_trace_sample_digest(rw_run *run, uint64_t position, uint64_t digest)
{
    RWI_TRY(check_position(run, "samples", position));
    if (run->trace && run->trace->speaks_for_samples)
        add_term(run, RWI_TRACE_CONTENTS, rwi_hash_element(position, digest));
    return RW_OK;
}

rw_status rw_run_trace_samples(rw_run *run, uint64_t position, const void *data, size_t bytes)
{
    RWI_REQUIRE(run);
    if (bytes > 0)
        RWI_REQUIRE(data);
    bool counts = run->trace && run->trace->speaks_for_samples;
    return rw_run_trace_sample_digest(run, position, counts ? XXH3_64bits(data, bytes) : 0);
}

rw_status rw_run_trace_loss(rw_run *run, uint64_t position, double loss)
{
    bool is_whole = position == RW_WHOLE_STEP;
    RWI_TRY(is_whole ? check_in_step(run, "a loss") : check_position(run, "a loss", position));
    if (!run->trace || !run->trace->speaks_for_loss || (is_whole && rw_comm_rank(run->dp_comm) != 0))
        return RW_OK;
    uint64_t bits = UINT64_MAX; /* For every NaN, whose payload differs between machines. */
    if (!isnan(loss))
        memcpy(&bits, &loss, sizeof bits);
    add_term(run, RWI_TRACE_LOSS, rwi_hash_element(is_whole ? run->step.batch.position : position, bits));
    return RW_OK;
}

/* A line holds those that have changed since the line before. */
rw_status rw_run_trace_hyperparameter(rw_run *run, const char *name, double value)
{
    RWI_TRY(check_in_step(run, "a hyperparameter"));
    RWI_REQUIRE(name);
    rwi_run_trace *trace = run->trace;
    if (!trace || rw_comm_rank(run->comm) != 0)
        return RW_OK;
    if (!rwi_is_utf8(name))
        return rwi_fail(RW_ERR_INVALID, "cannot trace \"%s\"; a hyperparameter's name must be UTF-8", name);
    json_t *now = isfinite(value) ? json_real(value) : json_sprintf("%g", isnan(value) ? fabs(value) : value);
    bool failed = false;
    if (!json_equal(now, json_object_get(trace->hyperparameters, name))) {
        if (!trace->hyperparameters)
            trace->hyperparameters = json_object();
        const char *key = "hyperparameters";
        failed = (!json_object_get(trace->current.notes, key) &&
                  rwi_trace_note(&trace->current, key, json_object()) != RW_OK) ||
                 json_object_set(json_object_get(trace->current.notes, key), name, now) != 0 ||
                 json_object_set(trace->hyperparameters, name, now) != 0;
    }
    json_decref(now);
    return failed ? rwi_fail(RW_ERR_NOMEM, "out of memory for the trace") : RW_OK;
}

/* An odd factor keeps the sum linear, so that shards need not meet, and still tells tensors apart. */
static void add_gradient(rw_run *run, const char *name, uint64_t digest)
{
    add_term(run, RWI_TRACE_GRADIENTS, digest * (rw_digest_named(name, 0) | 1));
}

static rw_status check_gradient(const char *name, const rw_shard *shard)
{
    if (!name || !shard)
        return rwi_fail(RW_ERR_INVALID, "a traced gradient needs a name and a shard");
    if (rw_shard_is_partial(shard))
        return rwi_fail(RW_ERR_INVALID,
                        "the gradient \"%s\" is partial, so depends on the layout; sum it first", name);
    return RW_OK;
}

typedef struct replica {
    int index, count;
} replica;

/* A shard's own replica numbers will not do: many programs make shards from a mesh of the tp axis alone. */
static replica place_among_holders(const rw_run *run, const rw_shard *shard)
{
    replica dp = {rw_comm_rank(run->dp_comm), rw_comm_size(run->dp_comm)};
    if (rw_shard_local_count(shard) < rw_shard_global_count(shard))
        return dp;
    int tp_size = rw_comm_size(run->tp_comm);
    return (replica){dp.index * tp_size + rw_comm_rank(run->tp_comm), dp.count * tp_size};
}

static rw_status digest_own_part(const rw_tensor *tensor, replica place, uint64_t *digest)
{
    int64_t elements = rw_shard_local_count(tensor->shard), first, count;
    size_t element_bytes = rw_dtype_size(tensor->dtype);
    if (element_bytes == 0 || (elements > 0 && !tensor->data))
        return rwi_fail(RW_ERR_INVALID, "the gradient \"%s\" needs a type and data", tensor->name);
    RWI_TRY(rw_microbatch_range(elements, place.index, place.count, &first, &count));
    const char *data = count > 0 ? (const char *)tensor->data + (size_t)first * element_bytes : NULL;
    return rwi_digest_range(tensor->shard, tensor->dtype, (rw_range){first, first + count}, data, digest);
}

rw_status rw_run_trace_gradients(rw_run *run, const rw_tensor *gradients, size_t count)
{
    RWI_TRY(check_in_step(run, "gradients"));
    if (count > 0)
        RWI_REQUIRE(gradients);
    for (size_t i = 0; run->trace && i < count; i++) {
        uint64_t digest = 0;
        RWI_TRY(check_gradient(gradients[i].name, gradients[i].shard));
        RWI_TRY(digest_own_part(&gradients[i], place_among_holders(run, gradients[i].shard), &digest));
        add_gradient(run, gradients[i].name, digest);
    }
    return RW_OK;
}

rw_status rw_run_trace_gradient_term(rw_run *run, const char *name, uint64_t term)
{
    RWI_TRY(check_in_step(run, "gradients"));
    RWI_REQUIRE(name);
    if (run->trace)
        add_gradient(run, name, term);
    return RW_OK;
}

rw_status rw_run_trace_gradient_digest(rw_run *run, const char *name, const rw_shard *shard, uint64_t digest)
{
    RWI_TRY(check_in_step(run, "gradients"));
    RWI_TRY(check_gradient(name, shard));
    if (run->trace && place_among_holders(run, shard).index == 0)
        add_gradient(run, name, digest);
    return RW_OK;
}
