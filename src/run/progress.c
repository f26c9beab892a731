/* The record of where a run stands, and the rules for taking it up again. See docs/formats.md. */
#include "run/run.h"

#include "base/file.h"
#include "base/memory.h"
#include "options/table.h"
#include "run/files.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

/* A release that knows only the first format would read a blend, or a second data set, in the wrong order. */
#define FIRST_FORMAT 1
#define FORMAT_WITH_STAGES 2
#define ANY_JSON (JSON_DECODE_ANY | JSON_ALLOW_NUL)

rw_status rwi_run_write_record(const rw_run *run, const char *state_json, char **record)
{
    /* JSON that a resume could not read must fail now. */
    json_error_t error;
    state_json = state_json ? state_json : "null";
    json_t *parsed = json_loads(state_json, ANY_JSON, &error);
    if (!parsed)
        return rwi_fail(RW_ERR_INVALID, "the state's JSON is not valid at byte %d: %s", error.position,
                        error.text);
    json_decref(parsed);

    char *options;
    RWI_TRY(rw_options_to_json(rwi_run_options_in_force(run), &options));
    json_t *history =
        json_pack("{s:o, s:I, s:O, s:o}", "loaded_from",
                  run->loaded_from ? rwi_json_message(run->loaded_from) : json_null(), "loaded_digest",
                  (json_int_t)run->loaded_digest, "platform",
                  run->platform ? run->platform : run->own_platform, "data", rwi_run_pack_data(run));
    bool is_last = run->finished_early || (run->in_step && run->finish_requested);
    bool is_whole = !is_last || json_object_set_new(history, "finished_early", json_true()) == 0;
    char *fields = is_whole ? json_dumps(history, JSON_EMBED) : NULL;
    json_decref(history);
    *record = NULL;
    if (fields)
        *record = rwi_format("{\"rankwise_run\": %d, \"step\": %" PRIu64 ", \"samples\": %" PRIu64
                             ", \"dataset_size\": %" PRIu64 ", \"dataset_fingerprint\": \"%016" PRIx64
                             "\", %s, \"options\": %s, \"state\": %s}",
                             rwi_run_data_follows_positions(run) ? FIRST_FORMAT : FORMAT_WITH_STAGES,
                             run->progress.step, run->progress.samples, run->dataset.size,
                             run->dataset.fingerprint, fields, options, state_json);
    free(fields);
    free(options);
    return *record ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for the run's record");
}

static rw_status check_options(rw_run *run, json_t *stored, const char *where)
{
    RWI_TRY(rwi_options_inherit(run->options, stored, where, "threads"));
    RWI_TRY(rwi_run_read_settings(run->options, &run->settings));
    if (run->in_force)
        RWI_TRY(rwi_options_inherit(run->in_force, stored, where, "threads"));
    const char *const *names = run->settings.allow_change;
    const char **allowed = rwi_calloc(run->settings.allow_change_count, sizeof *allowed);
    if (!allowed)
        return RW_ERR_NOMEM;
    size_t kept = 0;
    for (size_t i = 0; i < run->settings.allow_change_count; i++) {
        const rw_option *declared;
        if (strcmp(names[i], RWI_ALLOW_DATA) != 0 ||
            rw_options_find(run->options, RWI_ALLOW_DATA, &declared) == RW_OK)
            allowed[kept++] = names[i];
    }
    const rw_options *now = rwi_run_options_in_force(run);
    rw_status status = rwi_options_compare(now, stored, where, allowed, kept);
    free(allowed);
    RWI_TRY(status);
    run->setup_changed = kept > 0 && rwi_options_compare(now, stored, where, NULL, 0) != RW_OK;
    free(run->stored_options);
    run->stored_options = json_dumps(stored, 0);
    return run->stored_options ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for the stored options");
}

/* A record without the field has only the --load of the start that saved it. */
static rw_status recall_load(rw_run *run, const json_t *record)
{
    const json_t *field = json_object_get(record, "loaded_from");
    const char *path =
        json_string_value(field ? field : json_object_get(json_object_get(record, "options"), "load"));
    run->loaded_digest = (uint64_t)json_integer_value(json_object_get(record, "loaded_digest"));
    free(run->loaded_from);
    run->loaded_from = path ? rwi_strdup(path) : NULL;
    return path && !run->loaded_from ? RW_ERR_NOMEM : RW_OK;
}

static bool has_changed(const json_t *stored, const char *name, uint64_t limit)
{
    const json_t *before = json_object_get(stored, name);
    return limit != (json_is_integer(before) ? (uint64_t)json_integer_value(before) : UINT64_MAX);
}

static rw_status take_record(rw_run *run, json_t *record, const char *where, char **state_json)
{
    json_int_t format = json_integer_value(json_object_get(record, "rankwise_run")), step, samples,
               dataset_size;
    const char *fingerprint;
    json_t *options, *state;
    if (format > FORMAT_WITH_STAGES)
        return rwi_fail(RW_ERR_UNSUPPORTED, "%s is from a newer rankwise than %s; upgrade", where,
                        RW_VERSION_STRING);
    int unpacked = json_unpack(record, "{s:I, s:I, s:I, s:s, s:o, s:o}", "step", &step, "samples", &samples,
                               "dataset_size", &dataset_size, "dataset_fingerprint", &fingerprint, "options",
                               &options, "state", &state);
    if (format < FIRST_FORMAT || unpacked != 0 || step < 0 || samples < 0 || dataset_size < 0 ||
        !json_is_object(options))
        return rwi_fail(RW_ERR_INVALID, "%s was not saved by a run, so no run can resume from it", where);

    RWI_TRY(check_options(run, options, where));
    RWI_TRY(recall_load(run, record));
    RWI_TRY(rwi_run_recall_data(run, json_object_get(record, "data")));
    run->length_changed = has_changed(options, "train-iters", run->limits.train_iters) ||
                          has_changed(options, "train-samples", run->limits.train_samples);
    run->finished_early = json_is_true(json_object_get(record, "finished_early"));
    run->finish_requested = false;
    RWI_TRY(rwi_run_move_to(run, (uint64_t)step, (uint64_t)samples));
    run->dataset =
        (rwi_dataset){.size = (uint64_t)dataset_size, .fingerprint = strtoull(fingerprint, NULL, 16)};
    json_decref(run->platform);
    run->platform = json_incref(json_object_get(record, "platform"));
    run->progress.resumed = true;
    run->has_stepped = false;
    if (state_json && !(*state_json = json_dumps(state, JSON_ENCODE_ANY | JSON_COMPACT)))
        return rwi_fail(RW_ERR_NOMEM, "out of memory for the stored state");
    return RW_OK;
}

rw_status rwi_run_read_record(rw_run *run, const char *record, const char *where, char **state_json)
{
    errno = 0;
    json_t *parsed = json_loads(record, ANY_JSON, NULL);
    if (!parsed && errno == ENOMEM)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for %s", where);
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
    if (run->in_flight)
        return rwi_fail(RW_ERR_STATE,
                        "cannot restore a run's progress while a save is in flight; do it before the loop");
    return rwi_run_read_record(run, json, "the saved progress", NULL);
}

rw_status rwi_run_write_options_file(const rw_run *run)
{
    if (!run->store || rw_comm_rank(run->comm) != 0)
        return RW_OK;
    RWI_TRY(rwi_run_check_lease(run));
    char *json;
    RWI_TRY(rw_options_to_json(rwi_run_options_in_force(run), &json));
    rw_status status =
        rwi_publish_file(rwi_run_file(run->directory, "options.json").text, json, strlen(json));
    free(json);
    return status;
}
