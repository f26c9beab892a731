#include "inspect/run_data.h"

#include "base/file.h"
#include "base/log.h"
#include "checkpoint/manifest.h"
#include "data/blend.h"
#include "run/files.h"
#include "run/starts.h"

#include <rankwise/checkpoint.h>

#include <stdlib.h>
#include <sys/stat.h>

void rwi_run_data_release(rwi_run_data *data)
{
    rw_blend_destroy(data->blend);
    json_decref(data->starts);
    *data = (rwi_run_data){0};
}

static rw_status take(json_t *stored, rwi_run_data *out)
{
    RWI_TRY(rwi_blend_unpack(json_object_get(stored, "blend"), &out->blend));
    json_t *starts = json_object_get(stored, "starts");
    out->starts = json_is_array(starts) ? json_incref(starts) : NULL;
    return RW_OK;
}

static rw_status read_file(const char *path, rwi_run_data *out)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return RW_ERR_NOT_FOUND;
    char *text;
    size_t bytes;
    RWI_TRY(rwi_read_file(path, RWI_MANIFEST_MAX_BYTES, &text, &bytes));
    json_t *stored = json_loadb(text, bytes, 0, NULL);
    free(text);
    rw_status status = take(stored, out);
    json_decref(stored);
    return status;
}

static rw_status take_record(json_t *record, const rw_checkpoint_info *info, rwi_run_data *out)
{
    json_t *stored = json_object_get(record, "data");
    rw_source plain = {.size = (uint64_t)json_integer_value(json_object_get(record, "dataset_size"))};
    out->is_from_0_1 = !json_is_object(stored);
    if (out->is_from_0_1 && plain.size == 0)
        return RW_ERR_NOT_FOUND;
    RWI_TRY(out->is_from_0_1 ? rw_blend_create(&plain, 1, NULL, 0, &out->blend) : take(stored, out));
    bool changed;
    return rwi_starts_note(&out->starts, (rwi_start){info->step, info->samples, info->seed, info->schedule},
                           &changed);
}

static rw_status read_checkpoint(const char *run_dir, rwi_run_data *out)
{
    rw_checkpoint *checkpoint;
    RWI_TRY(rw_checkpoint_open(run_dir, RW_NEWEST_STEP, &checkpoint));
    const rw_checkpoint_info *info = rw_checkpoint_get_info(checkpoint);
    json_t *record = json_loads(info->metadata, JSON_ALLOW_NUL, NULL);
    rw_status status = take_record(record, info, out);
    json_decref(record);
    rw_checkpoint_close(checkpoint);
    return status;
}

rw_status rwi_run_data_read(const char *run_dir, rwi_run_data *out)
{
    *out = (rwi_run_data){0};
    rwi_run_path path = rwi_run_file(run_dir, RWI_DATA_FILE);
    rw_status status = read_file(path.text, out);
    /* It is written without a sync, so a power cut can leave it empty. */
    if (status == RW_ERR_FORMAT)
        rwi_log(RW_LOG_WARNING, "%s is damaged, so the last save answers for the data", path.text);
    if (status == RW_ERR_FORMAT || status == RW_ERR_NOT_FOUND)
        status = read_checkpoint(run_dir, out);
    if (status == RW_ERR_NOT_FOUND)
        return rwi_fail(
            status,
            "%s holds no run that has described its data; name the --run-dir of a run that has begun "
            "its steps",
            run_dir);
    return status;
}
