/* What a run knows of its data: the stages of its blend, and where its steps begin. */
#include "run/run.h"

#include "base/log.h"
#include "comm/comm.h"
#include "data/blend.h"
#include "run/files.h"
#include "run/starts.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool allows_other_data(const rw_run *run)
{
    bool listed = false;
    for (size_t i = 0; i < run->settings.allow_change_count; i++)
        listed |= strcmp(run->settings.allow_change[i], RWI_ALLOW_DATA) == 0;
    return listed;
}

/* What the trace and the record's first format say of the data. */
static rwi_dataset summary_of(const rw_blend *blend)
{
    const rw_source *first = rw_blend_source(blend, 0);
    if (rwi_blend_is_plain(blend))
        return (rwi_dataset){first->size, first->fingerprint, first->has_former, first->former};
    return (rwi_dataset){.size = rwi_blend_size(blend), .fingerprint = rwi_blend_digest(blend)};
}

static rw_status carry_on(const rw_run *run, const rw_blend *wanted, bool follows_positions, rw_blend **out)
{
    RWI_REQUIRE(wanted);
    if (!run->attached && run->store)
        return rwi_fail(RW_ERR_STATE, "attach the run's state before describing its data set");
    const rw_blend *past = run->blend ? run->blend : wanted;
    /* A record of 0.1 has one data set, read from the first position on. Its fingerprint covers the
     * shuffling. */
    rw_blend *of_record = NULL;
    if (!run->blend && run->dataset.size) {
        rw_source source = {.size = run->dataset.size,
                            .fingerprint = run->dataset.fingerprint,
                            .in_order = rw_blend_source(wanted, 0)->in_order};
        RWI_TRY(rw_blend_create(&source, 1, NULL, 0, &of_record));
        past = of_record;
    }
    rw_status status = rwi_blend_continue(past, run->progress.samples, wanted, allows_other_data(run),
                                          follows_positions, out);
    rw_blend_destroy(of_record);
    return status;
}

/* `status` is that of making `wanted`. */
static rw_status describe(rw_run *run, rw_status status, const rw_blend *wanted, rwi_dataset given,
                          bool follows_positions)
{
    rw_blend *blend = NULL;
    if (status == RW_OK)
        status = carry_on(run, wanted, follows_positions, &blend);
    /* The description is the call's name, so ranks with different data are found and named. */
    char what[96];
    snprintf(what, sizeof what, "a %s of %" PRIu64 " samples, fingerprint %016" PRIx64,
             wanted && !rwi_blend_is_plain(wanted) ? "blend" : "data set", given.size, given.fingerprint);
    RWI_TRY(rwi_blend_finish(rw_comm_agree(run->comm, what, status), &blend));
    rwi_dataset now = summary_of(blend);
    run->setup_changed |= now.size != run->dataset.size || now.fingerprint != run->dataset.fingerprint;
    run->dataset = now;
    rw_blend_destroy(run->blend);
    run->blend = blend;
    run->owes_data_file = true;
    return RW_OK;
}

rw_status rw_run_set_blend(rw_run *run, const rw_blend *blend)
{
    RWI_REQUIRE(run);
    return describe(run, RW_OK, blend, blend ? summary_of(blend) : (rwi_dataset){0}, false);
}

static rw_status set_dataset(rw_run *run, rwi_dataset given)
{
    RWI_REQUIRE(run);
    rw_source source = {.size = given.size,
                        .fingerprint = given.fingerprint,
                        .has_former = given.has_former,
                        .former = given.former};
    rw_blend *wanted;
    rw_status status = rw_blend_create(&source, 1, NULL, 0, &wanted);
    status = describe(run, status, wanted, given, true);
    rw_blend_destroy(wanted);
    return status;
}

rw_status rw_run_set_dataset(rw_run *run, uint64_t size, uint64_t fingerprint)
{
    return set_dataset(run, (rwi_dataset){.size = size, .fingerprint = fingerprint});
}

rw_status rw_run_set_dataset_replacing(rw_run *run, uint64_t size, uint64_t fingerprint, uint64_t former)
{
    return set_dataset(run, (rwi_dataset){size, fingerprint, true, former});
}

const rw_blend *rw_run_blend(const rw_run *run)
{
    return run->blend;
}

bool rwi_run_data_follows_positions(const rw_run *run)
{
    return !run->blend || rwi_blend_follows_positions(run->blend);
}

json_t *rwi_run_pack_data(const rw_run *run)
{
    if (!run->blend)
        return json_null();
    return json_pack("{s:o, s:O?}", "blend", rwi_blend_pack(run->blend), "starts", run->starts);
}

rw_status rwi_run_recall_data(rw_run *run, json_t *data)
{
    rw_blend *blend = NULL;
    if (json_is_object(data))
        RWI_TRY(rwi_blend_unpack(json_object_get(data, "blend"), &blend));
    rw_blend_destroy(run->blend);
    run->blend = blend;
    json_t *starts = json_object_get(data, "starts");
    json_decref(run->starts);
    run->starts = json_is_array(starts) ? json_incref(starts) : NULL;
    run->owes_data_file = true;
    return RW_OK;
}

/* The file lets the commands answer for steps that no checkpoint holds yet. The run does not need it. */
static void write_data_file(const rw_run *run)
{
    if (rwi_run_check_lease(run) == RW_OK &&
        rwi_run_file_write(run->directory, RWI_DATA_FILE, rwi_run_pack_data(run), false) != RW_OK)
        rwi_log(RW_LOG_WARNING, "rankwise samples may be out of date: %s", rw_last_error());
}

rw_status rwi_run_note_data(rw_run *run)
{
    if (!run->blend)
        return RW_OK;
    if (run->owes_starts || !run->starts) {
        rwi_start now = {run->progress.step, run->progress.samples, run->seed,
                         rw_schedule_text(run->schedule)};
        rw_status status = rwi_starts_note(&run->starts, now, &run->owes_data_file);
        if (status != RW_OK)
            return rwi_comm_break(run->comm, status);
    }
    if (run->owes_data_file && run->directory && rw_comm_rank(run->comm) == 0)
        write_data_file(run);
    run->owes_starts = run->owes_data_file = false;
    return RW_OK;
}
