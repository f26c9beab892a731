/* Opening a step, and what its manifest tells. */
#include "checkpoint/reader.h"

#include "base/memory.h"
#include "checkpoint/tags.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static rw_status adopt_manifest(rw_checkpoint *checkpoint, const char *text, size_t bytes)
{
    rwi_manifest *manifest = &checkpoint->manifest;
    RWI_TRY(rwi_manifest_parse(checkpoint->directory.text, text, bytes, manifest));
    checkpoint->indexes = rwi_calloc(manifest->file_count, sizeof *checkpoint->indexes);
    checkpoint->block = rwi_calloc(manifest->block_bytes, 1);
    return checkpoint->indexes && checkpoint->block ? RW_OK : RW_ERR_NOMEM;
}

rw_status rwi_checkpoint_open_text(const rwi_path *directory, uint64_t step, const char *text, size_t bytes,
                                   rw_checkpoint **out)
{
    *out = NULL;
    rw_checkpoint *checkpoint = rwi_calloc(1, sizeof *checkpoint);
    if (!checkpoint)
        return RW_ERR_NOMEM;
    checkpoint->directory = *directory;
    rw_status status = adopt_manifest(checkpoint, text, bytes);
    if (status == RW_OK && step != RW_NEWEST_STEP && step != checkpoint->manifest.info.step)
        status = rwi_fail(RW_ERR_FORMAT, "%s holds step %" PRIu64 ", not step %" PRIu64, directory->text,
                          checkpoint->manifest.info.step, step);
    if (status == RW_OK)
        *out = checkpoint;
    else
        rw_checkpoint_close(checkpoint);
    return status;
}

static rw_status open_directory(const rwi_path *directory, uint64_t step, rw_checkpoint **out)
{
    *out = NULL;
    char *text;
    size_t bytes;
    rw_status status = rwi_manifest_load(directory->text, &text, &bytes);
    if (status == RW_OK)
        status = rwi_checkpoint_open_text(directory, step, text, bytes, out);
    free(text);
    return status;
}

rw_status rwi_checkpoint_open_step(const char *run_dir, uint64_t step, rw_checkpoint **out)
{
    rwi_path directory = rwi_step_path(run_dir, step);
    return open_directory(&directory, step, out);
}

/* Such a directory may have any name, so another number is the caller's mistake and not damage. */
static rw_status open_by_own_directory(const rwi_path *directory, uint64_t step, rw_checkpoint **out)
{
    RWI_TRY(open_directory(directory, RW_NEWEST_STEP, out));
    uint64_t held = (*out)->manifest.info.step;
    if (step == RW_NEWEST_STEP || step == held)
        return RW_OK;
    rw_checkpoint_close(*out);
    *out = NULL;
    return rwi_fail(RW_ERR_NOT_FOUND, "%s is step %" PRIu64 "; name the run directory to open step %" PRIu64,
                    directory->text, held, step);
}

static rw_status choose_step(const char *run_dir, uint64_t *step)
{
    uint64_t *steps;
    size_t count;
    RWI_TRY(rwi_list_steps_checked(run_dir, RWI_STEP_COMMITTED | RWI_STEP_ORPHANED, &steps, &count));
    uint64_t newest = count ? steps[count - 1] : 0;
    *step = *step == RW_NEWEST_STEP ? newest : *step;
    bool found = false;
    for (size_t i = 0; i < count; i++)
        found |= steps[i] == *step;
    free(steps);
    if (count == 0)
        return rwi_fail(RW_ERR_NOT_FOUND, "%s has no saved step; name a run directory, or one step's",
                        run_dir);
    if (!found)
        return rwi_fail(RW_ERR_NOT_FOUND, "%s has no step %" PRIu64 "; its newest is %" PRIu64, run_dir,
                        *step, newest);
    return RW_OK;
}

static rw_status open_by_tag(const char *run_dir, const char *tag, uint64_t wanted, rw_checkpoint **out)
{
    uint64_t step;
    RWI_TRY(rwi_tag_read(run_dir, tag, &step));
    if (wanted != RW_NEWEST_STEP && wanted != step)
        return rwi_fail(RW_ERR_NOT_FOUND, "the tag \"%s\" is step %" PRIu64 "; name %s to open step %" PRIu64,
                        tag, step, run_dir, wanted);
    rw_status status = rwi_checkpoint_open_step(run_dir, step, out);
    if (status == RW_ERR_NOT_FOUND)
        rwi_record("the tag \"%s\" names step %" PRIu64 ", which %s no longer has", tag, step, run_dir);
    return status;
}

rw_status rw_checkpoint_open_tagged(const char *run_dir, const char *tag, rw_checkpoint **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(run_dir);
    rwi_path absolute;
    RWI_TRY(rwi_path_absolute(run_dir, &absolute));
    return open_by_tag(absolute.text, tag, RW_NEWEST_STEP, out);
}

rw_status rw_checkpoint_open(const char *path, uint64_t step, rw_checkpoint **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(path);
    rwi_path absolute;
    RWI_TRY(rwi_path_absolute(path, &absolute));
    rwi_path run_dir;
    const char *tag = rwi_tag_at(&absolute, &run_dir);
    if (tag)
        return open_by_tag(run_dir.text, tag, step, out);
    if (access(rwi_path_join(absolute.text, RWI_MANIFEST_NAME).text, F_OK) == 0 &&
        access(rwi_steps_path(absolute.text).text, F_OK) != 0)
        return open_by_own_directory(&absolute, step, out);
    /* Listing the steps to open each of them would take their square. */
    if (step == RW_NEWEST_STEP ||
        access(rwi_path_join(rwi_step_path(absolute.text, step).text, RWI_MANIFEST_NAME).text, F_OK) != 0)
        RWI_TRY(choose_step(path, &step));
    return rwi_checkpoint_open_step(absolute.text, step, out);
}

void rw_checkpoint_close(rw_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    for (size_t i = 0; checkpoint->indexes && i < checkpoint->manifest.file_count; i++)
        rwi_file_index_clear(&checkpoint->indexes[i]);
    free(checkpoint->indexes);
    free(checkpoint->block);
    rwi_manifest_clear(&checkpoint->manifest);
    free(checkpoint);
}

const rw_checkpoint_info *rw_checkpoint_get_info(const rw_checkpoint *checkpoint)
{
    return &checkpoint->manifest.info;
}

const char *rw_checkpoint_path(const rw_checkpoint *checkpoint)
{
    return checkpoint->directory.text;
}

int rw_checkpoint_world_size(const rw_checkpoint *checkpoint)
{
    return checkpoint->manifest.world_size;
}

uint64_t rw_checkpoint_bytes(const rw_checkpoint *checkpoint)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < checkpoint->manifest.file_count; i++)
        bytes += checkpoint->manifest.files[i].bytes;
    return bytes;
}

size_t rw_checkpoint_tensor_count(const rw_checkpoint *checkpoint)
{
    return checkpoint->manifest.tensor_count;
}

const rw_saved_tensor *rw_checkpoint_tensor_at(const rw_checkpoint *checkpoint, size_t index)
{
    return index < checkpoint->manifest.tensor_count ? &checkpoint->manifest.tensors[index].view : NULL;
}

const rw_saved_tensor *rw_checkpoint_find_tensor(const rw_checkpoint *checkpoint, const char *name)
{
    size_t index;
    bool found = name && rwi_table_find(&checkpoint->manifest.names, name, strlen(name), &index);
    return found ? rw_checkpoint_tensor_at(checkpoint, index) : NULL;
}

rw_status rw_checkpoint_frozen(const rw_checkpoint *checkpoint, char **json)
{
    RWI_REQUIRE(json);
    *json = NULL;
    RWI_REQUIRE(checkpoint);
    const json_t *frozen = checkpoint->manifest.frozen;
    *json = frozen ? json_dumps(frozen, JSON_COMPACT) : rwi_strdup("{}");
    return *json ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for the names of the frozen tensors");
}
