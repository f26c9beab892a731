/* The record of where a run stands, and the rules for taking it up again. docs/run.md has its format. */
#include "run/run.h"

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define RECORD_FORMAT 1
#define ANY_JSON (JSON_DECODE_ANY | JSON_ALLOW_NUL)
#define DATA "data"

rw_status rwi_run_write_record(const rw_run *run, const char *state_json, char **record)
{
    /* JSON that a resume could not read must fail now. */
    json_error_t error;
    state_json = state_json ? state_json : "null";
    json_t *parsed;
    if (rwi_json_parse(state_json, strlen(state_json), ANY_JSON, &error, &parsed) == RW_ERR_NOMEM)
        return RW_ERR_NOMEM;
    if (!parsed)
        return rwi_fail(RW_ERR_INVALID, "the state's JSON is not valid at byte %d: %s", error.position,
                        error.text);
    json_decref(parsed);

    char *options;
    RWI_TRY(rw_options_to_json(run->options, &options));
    *record = rwi_format("{\"rankwise_run\": %d, \"step\": %" PRIu64 ", \"samples\": %" PRIu64
                         ", \"dataset_size\": %" PRIu64 ", \"dataset_fingerprint\": \"%016" PRIx64
                         "\", \"options\": %s, \"state\": %s}",
                         RECORD_FORMAT, run->progress.step, run->progress.samples, run->dataset.size,
                         run->dataset.fingerprint, options, state_json);
    free(options);
    return *record ? RW_OK : RW_ERR_NOMEM;
}

static bool allows_other_data(const rw_run *run)
{
    const char *const *names = NULL;
    size_t count = 0;
    bool listed = false;
    for (rw_status status = rw_options_texts(run->options, "allow-change", &names, &count);
         status == RW_OK && count--;)
        listed |= strcmp(names[count], DATA) == 0;
    return listed;
}

static rw_status check_options(rw_run *run, const json_t *options, const char *where)
{
    const char *const *names = NULL;
    size_t count = 0, kept = 0;
    RWI_TRY(rw_options_texts(run->options, "allow-change", &names, &count));
    const char **allowed = rwi_calloc(count, sizeof *allowed);
    char *stored = rwi_json_dump(options, 0);
    rw_status status =
        allowed && stored ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for the stored options");
    if (status == RW_OK)
        status = rw_options_inherit(run->options, stored, where, "threads");
    /* Inheriting has changed the set, and with it the list's address. */
    if (status == RW_OK)
        status = rw_options_texts(run->options, "allow-change", &names, &count);
    for (size_t i = 0; status == RW_OK && i < count; i++) {
        const rw_option *declared;
        if (strcmp(names[i], DATA) != 0 || rw_options_find(run->options, DATA, &declared) == RW_OK)
            allowed[kept++] = names[i];
    }
    if (status == RW_OK)
        status = rw_options_compare(run->options, stored, where, allowed, kept);
    run->setup_changed =
        status == RW_OK && kept > 0 && rw_options_compare(run->options, stored, where, NULL, 0) != RW_OK;
    free(stored);
    free(allowed);
    return status;
}

static rw_status take_record(rw_run *run, json_t *record, const char *where, char **state_json)
{
    json_int_t format = json_integer_value(json_object_get(record, "rankwise_run")), step, samples,
               dataset_size;
    const char *fingerprint;
    json_t *options, *state;
    if (format > RECORD_FORMAT)
        return rwi_fail(RW_ERR_UNSUPPORTED, "%s is from a newer rankwise than %s; upgrade", where,
                        RW_VERSION_STRING);
    rw_status status = rwi_json_unpack(
        record, NULL, "{s:I, s:I, s:I, s:s, s:o, s:o}", "step", &step, "samples", &samples, "dataset_size",
        &dataset_size, "dataset_fingerprint", &fingerprint, "options", &options, "state", &state);
    if (status == RW_ERR_NOMEM)
        return status;
    if (format != RECORD_FORMAT || status != RW_OK || step < 0 || samples < 0 || dataset_size < 0 ||
        !json_is_object(options))
        return rwi_fail(RW_ERR_INVALID, "%s was not saved by a run, so no run can resume from it", where);

    RWI_TRY(check_options(run, options, where));
    RWI_TRY(rwi_run_move_to(run, (uint64_t)step, (uint64_t)samples));
    run->dataset = (rwi_dataset){(uint64_t)dataset_size, strtoull(fingerprint, NULL, 16)};
    run->progress.resumed = true;
    run->has_stepped = false;
    if (state_json && !(*state_json = rwi_json_dump(state, JSON_ENCODE_ANY | JSON_COMPACT)))
        return rwi_fail(RW_ERR_NOMEM, "out of memory for the stored state");
    return RW_OK;
}

rw_status rwi_run_read_record(rw_run *run, const char *record, const char *where, char **state_json)
{
    json_t *parsed;
    if (rwi_json_parse(record, strlen(record), ANY_JSON, NULL, &parsed) == RW_ERR_NOMEM)
        return RW_ERR_NOMEM;
    rw_status status = take_record(run, parsed, where, state_json);
    json_decref(parsed);
    return status;
}

rw_status rw_run_export_progress(const rw_run *run, char **json)
{
    RWI_REQUIRE(run);
    RWI_REQUIRE(json);
    *json = NULL;
    return rwi_run_write_record(run, NULL, json);
}

rw_status rw_run_import_progress(rw_run *run, const char *json)
{
    RWI_REQUIRE(run);
    RWI_REQUIRE(json);
    if (run->in_step)
        return rwi_fail(RW_ERR_STATE, "cannot restore a run's progress inside a step; do it before the loop");
    return rwi_run_read_record(run, json, "the saved progress", NULL);
}

static rw_status check_dataset(const rw_run *run, rwi_dataset given)
{
    rwi_dataset known = run->dataset;
    if (given.size < 1 || given.size > RW_MAX_SAMPLES)
        return rwi_fail(RW_ERR_INVALID, "the data set has %" PRIu64 " samples; it needs 1 to 2^63 - 1",
                        given.size);
    if (allows_other_data(run))
        return RW_OK;
    const char *remedy = "use the same data, or name \"" DATA "\" in --allow-change";
    if (known.size && known.size != given.size)
        return rwi_fail(RW_ERR_MISMATCH,
                        "the data set has %" PRIu64 " samples, but the run has trained on one of %" PRIu64
                        "; %s",
                        given.size, known.size, remedy);
    if (known.fingerprint && given.fingerprint && known.fingerprint != given.fingerprint)
        return rwi_fail(RW_ERR_MISMATCH,
                        "the data set's content differs from what the run has trained on; %s", remedy);
    return RW_OK;
}

rw_status rw_run_set_dataset(rw_run *run, uint64_t size, uint64_t fingerprint)
{
    RWI_REQUIRE(run);
    rwi_dataset given = {size, fingerprint};
    rw_status status = run->attached || !run->store
                           ? check_dataset(run, given)
                           : rwi_fail(RW_ERR_STATE, "attach the run's state before describing its data set");
    /* The description is the call's name, so ranks with different data are found and named. */
    char what[96];
    snprintf(what, sizeof what, "a data set of %" PRIu64 " samples, fingerprint %016" PRIx64, size,
             fingerprint);
    RWI_TRY(rw_comm_agree(run->comm, what, status));
    rwi_dataset known = run->dataset;
    if (!given.fingerprint && given.size == known.size)
        given.fingerprint = known.fingerprint;
    run->setup_changed |= given.size != known.size || given.fingerprint != known.fingerprint;
    run->dataset = given;
    return RW_OK;
}

rw_status rwi_run_write_options_file(const rw_run *run)
{
    if (!run->store || rw_comm_rank(run->comm) != 0)
        return RW_OK;
    RWI_TRY(rwi_run_check_lease(run));
    char *json;
    RWI_TRY(rw_options_to_json(run->options, &json));
    char *path = rwi_format("%s/options.json", run->directory);
    rw_status status = path ? rwi_publish_file(path, json, strlen(json)) : RW_ERR_NOMEM;
    free(path);
    free(json);
    return status;
}
