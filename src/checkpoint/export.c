/* Writing an export, as one file or as shards with an index. */
#include "checkpoint/export.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/printable.h"
#include "checkpoint/directory.h"
#include "checkpoint/parts.h"
#include "checkpoint/process.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WINDOW_BYTES ((size_t)32 << 20)
#define SUFFIX ".safetensors"
#define INDEX_SUFFIX ".index.json"

typedef struct exporter {
    rw_checkpoint *checkpoint;
    rwi_export_list list;
    char *window;
    rwi_path destination;
    /* For shards: the first entry of each, and then the count of all. */
    size_t *starts, shard_count;
} exporter;

static rw_status stream_tensor(exporter *job, const rwi_safetensor *entry, rwi_output *output)
{
    size_t element_bytes = rw_dtype_size(entry->dtype);
    for (uint64_t done = 0; done < entry->bytes; done += WINDOW_BYTES) {
        size_t bytes = RWI_MIN(WINDOW_BYTES, entry->bytes - done);
        rw_range range = {(int64_t)(done / element_bytes), (int64_t)((done + bytes) / element_bytes)};
        rwi_region *region;
        RWI_TRY(rwi_region_create(entry->shape, entry->ndim, true, &(rw_dim_ranges){&range, 1}, &region));
        rw_status status = rwi_checkpoint_read_region(job->checkpoint, entry->number, region, job->window);
        free(region);
        RWI_TRY(status);
        RWI_TRY(rwi_output_write(output, job->window, bytes));
    }
    return RW_OK;
}

static rw_status stream(exporter *job, rwi_safetensor *entries, size_t count, rwi_output *output)
{
    char *header;
    size_t bytes;
    rwi_safetensors_sort(entries, count);
    RWI_TRY(rwi_safetensors_header(entries, count, job->list.metadata, &header, &bytes));
    rw_status status = rwi_output_write(output, header, bytes);
    free(header);
    for (size_t i = 0; i < count && status == RW_OK; i++)
        status = stream_tensor(job, &entries[i], output);
    return status;
}

static rwi_path draft_of(const char *path)
{
    return rwi_path_join("", "%s.tmp-%.64s-%ld", path + 1, rwi_process_self().host, (long)gettid());
}

static rw_status write_draft(exporter *job, const char *path, size_t first, size_t end)
{
    rwi_output output = {.fd = open(draft_of(path).text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666),
                         .path = path};
    if (output.fd < 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot create %s", path);
    return rwi_finish_file(output.fd, path, stream(job, job->list.entries + first, end - first, &output));
}

/* The length of the path of model.safetensors without that suffix. */
static int stem_length(const char *path)
{
    size_t length = strlen(path), suffix = strlen(SUFFIX);
    return (int)(length > suffix && strcmp(path + length - suffix, SUFFIX) == 0 ? length - suffix : length);
}

static rwi_path shard_path(const exporter *job, size_t shard)
{
    const char *path = job->destination.text;
    return rwi_path_join("", "%.*s-%05zu-of-%05zu" SUFFIX, stem_length(path) - 1, path + 1, shard + 1,
                         job->shard_count);
}

/* A tensor is never split, so one that is past the limit has a shard to itself. */
static rw_status plan_shards(exporter *job, uint64_t limit_bytes)
{
    if (!(job->starts = rwi_calloc(job->list.count + 2, sizeof *job->starts)))
        return RW_ERR_NOMEM;
    uint64_t bytes = 0;
    job->shard_count = 1;
    for (size_t i = 0; i < job->list.count; i++) {
        uint64_t own = job->list.entries[i].bytes;
        if (bytes > 0 && bytes + own > limit_bytes) {
            job->starts[job->shard_count++] = i;
            bytes = 0;
        }
        bytes += own;
    }
    job->starts[job->shard_count] = job->list.count;
    return RW_OK;
}

/* free() `*text`. */
static rw_status make_index(const exporter *job, char **text)
{
    json_t *files = json_object();
    uint64_t bytes = 0;
    bool built = files != NULL;
    for (size_t shard = 0; shard < job->shard_count && built; shard++) {
        rwi_path path = shard_path(job, shard);
        for (size_t i = job->starts[shard]; i < job->starts[shard + 1] && built; i++) {
            const rwi_safetensor *entry = &job->list.entries[i];
            built = json_object_set_new(files, entry->name, json_string(strrchr(path.text, '/') + 1)) == 0;
            bytes += entry->bytes;
        }
    }
    json_t *index =
        built ? json_pack("{s:{s:I}, s:O}", "metadata", "total_size", (json_int_t)bytes, "weight_map", files)
              : NULL;
    *text = json_dumps(index, JSON_INDENT(2));
    json_decref(index);
    json_decref(files);
    return *text ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for an export's index");
}

static rw_status remove_if_a_shard(void *context, const char *name)
{
    rwi_path path = ((const exporter *)context)->destination;
    const char *own = strrchr(path.text, '/') + 1;
    size_t stem = (size_t)stem_length(own);
    if (strncmp(name, own, stem) != 0 ||
        fnmatch("-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]" SUFFIX, name + stem, 0) != 0)
        return RW_OK;
    return rwi_remove_file(rwi_path_join(dirname(path.text), "%s", name).text);
}

/* An earlier export goes once the new shards are durable, and its index first, so that no reader ever gets
 * shards of both. Transformers would prefer a single file to the index, so that goes too. */
static rw_status replace_earlier(exporter *job, const char *index)
{
    const char *path = job->destination.text;
    rwi_path index_path = rwi_path_join("", "%s" INDEX_SUFFIX, path + 1), parent = job->destination;
    const char *directory = dirname(parent.text);
    RWI_TRY(rwi_remove_file(index_path.text));
    RWI_TRY(rwi_sync_directory(directory));
    RWI_TRY(rwi_visit_names(directory, remove_if_a_shard, job));
    RWI_TRY(rwi_remove_file(path));
    for (size_t shard = 0; shard < job->shard_count; shard++) {
        rwi_path final = shard_path(job, shard);
        RWI_TRY(rwi_commit_draft(draft_of(final.text).text, final.text, RW_OK));
    }
    return rwi_publish_file(index_path.text, index, strlen(index));
}

static rw_status write_shards(exporter *job, uint64_t limit_bytes)
{
    if (!rwi_is_utf8(strrchr(job->destination.text, '/')))
        return rwi_fail(RW_ERR_INVALID,
                        "an index cannot hold the name of %s, which is not UTF-8; choose another",
                        job->destination.text);
    char *index;
    RWI_TRY(plan_shards(job, limit_bytes));
    RWI_TRY(make_index(job, &index));
    rw_status status = RW_OK;
    for (size_t shard = 0; shard < job->shard_count && status == RW_OK; shard++)
        status = write_draft(job, shard_path(job, shard).text, job->starts[shard], job->starts[shard + 1]);
    if (status == RW_OK)
        status = replace_earlier(job, index);
    for (size_t shard = 0; shard < job->shard_count && status != RW_OK; shard++)
        unlink(draft_of(shard_path(job, shard).text).text);
    free(index);
    return status;
}

/* Some readers prefer an index to the one file. Its shards may be another model's only copy, so they stay. */
static rw_status check_no_index(const char *path)
{
    rwi_path index;
    RWI_TRY(rwi_path_absolute(path, &index));
    index = rwi_path_join("", "%s" INDEX_SUFFIX, index.text + 1);
    if (access(index.text, F_OK) != 0)
        return RW_OK;
    return rwi_fail(
        RW_ERR_INVALID,
        "readers might load the shards that %s names instead of this export; remove them and that "
        "index, or export to another folder",
        index.text);
}

/* The rename must replace a link's target and not the link, and never a device or a step's own file. */
static rw_status resolve_destination(const char *path, rwi_path *out)
{
    RWI_TRY(rwi_path_absolute(path, out));
    struct stat info;
    if (stat(path, &info) != 0)
        return RW_OK;
    if (!S_ISREG(info.st_mode))
        return rwi_fail(RW_ERR_INVALID, "%s is not a regular file; name a file such as model.safetensors",
                        path);
    if (!realpath(path, out->text))
        return rwi_fail_errno(RW_ERR_IO, "cannot resolve %s", path);
    rwi_path parent = *out;
    const char *name = strrchr(out->text, '/') + 1;
    if ((strncmp(name, "rank-", 5) == 0 || strcmp(name, RWI_MANIFEST_NAME) == 0) &&
        access(rwi_path_join(dirname(parent.text), RWI_MANIFEST_NAME).text, F_OK) == 0)
        return rwi_fail(RW_ERR_INVALID, "%s is part of a saved step; export to another file", path);
    return RW_OK;
}

rw_status rw_checkpoint_export(rw_checkpoint *checkpoint, const char *path, const rw_export_options *options)
{
    RWI_REQUIRE(checkpoint);
    RWI_REQUIRE(path);
    rw_export_options opts = RW_EXPORT_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&opts, sizeof opts, options));
    exporter job = {.checkpoint = checkpoint};
    RWI_TRY(resolve_destination(path, &job.destination));
    /* Shards belong beside the name that was given, wherever a link of that name leads. */
    RWI_TRY(opts.max_shard_bytes ? rwi_path_absolute(path, &job.destination) : check_no_index(path));

    const char *whole = job.destination.text;
    rw_status status = rwi_export_list_make(checkpoint, &opts, &job.list);
    if (status == RW_OK && !(job.window = rwi_calloc(WINDOW_BYTES, 1)))
        status = RW_ERR_NOMEM;
    if (status == RW_OK && opts.max_shard_bytes)
        status = write_shards(&job, opts.max_shard_bytes);
    else if (status == RW_OK)
        status = rwi_commit_draft(draft_of(whole).text, whole, write_draft(&job, whole, 0, job.list.count));
    rwi_export_list_clear(&job.list);
    free(job.window);
    free(job.starts);
    return status;
}
