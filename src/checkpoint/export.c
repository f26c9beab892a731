#include "base/file.h"
#include "base/memory.h"
#include "checkpoint/directory.h"
#include "checkpoint/parts.h"
#include "checkpoint/process.h"
#include "checkpoint/safetensors.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WINDOW_BYTES ((size_t)32 << 20)

typedef struct exporter {
    rw_checkpoint *checkpoint;
    const rwi_manifest *manifest;
    rwi_safetensor *entries;
    size_t count;
    const char **first_names; /* By stored tensor: the name that it has been exported under. */
    json_t *metadata;
    char *window;
} exporter;

static bool is_within(const char *object, const char *name)
{
    size_t length = strlen(object);
    return length == 0 || (strncmp(name, object, length) == 0 && name[length] == '/');
}

static rw_status no_such_object(const exporter *job, const char *object)
{
    char objects[400] = "";
    size_t length = 0;
    rwi_table seen = {0};
    for (size_t i = 0; i < job->manifest->tensor_count && length < sizeof objects; i++) {
        const char *name = job->manifest->tensors[i].view.name, *slash = strchr(name, '/');
        size_t known = seen.count, number;
        if (slash && rwi_table_add(&seen, name, (size_t)(slash - name), &number) == RW_OK && number == known)
            length += (size_t)snprintf(objects + length, sizeof objects - length, "\"%s\", ",
                                       (const char *)seen.keys[number].data);
    }
    rwi_table_clear(&seen);
    return rwi_fail(RW_ERR_NOT_FOUND,
                    "%s has no tensors in the object \"%s\"; choose %s%s\"\" for every tensor",
                    rw_checkpoint_path(job->checkpoint), object, objects, length ? "or " : "");
}

/* A name left out is recorded as safetensors' own save_model() does it: as a key for the name kept. */
static rw_status add_entry(exporter *job, size_t number, const char *name, bool untie)
{
    const rwi_listed_tensor *tensor = &job->manifest->tensors[number];
    const char **first_name = &job->first_names[tensor->stored];
    if (strcmp(name, RWI_SAFETENSORS_METADATA) == 0)
        return rwi_fail(RW_ERR_INVALID, "safetensors reserves the name \"%s\"; export the object \"\"", name);
    if (*first_name && !untie && !json_object_get(job->metadata, name)) {
        bool added = json_object_set_new(job->metadata, name, json_string(*first_name)) == 0;
        return added ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for the name \"%s\"", name);
    }
    *first_name = name;
    const rw_saved_tensor *view = &tensor->view;
    uint64_t bytes = (uint64_t)job->manifest->layouts[tensor->layout].elements * rw_dtype_size(view->dtype);
    job->entries[job->count++] = (rwi_safetensor){name, view->dtype, view->ndim, view->shape, bytes, number};
    return RW_OK;
}

static rw_status choose_tensors(exporter *job, const rw_export_options *options)
{
    job->entries = rwi_calloc(job->manifest->tensor_count, sizeof *job->entries);
    job->first_names = rwi_calloc(job->manifest->tensor_count, sizeof *job->first_names);
    job->window = rwi_calloc(WINDOW_BYTES, 1);
    /* Transformers refuses a file whose metadata names no framework. */
    job->metadata = json_pack("{s:s}", "format", "pt");
    if (!job->entries || !job->first_names || !job->window || !job->metadata)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for an export");
    const char *object = options->object ? options->object : "model";
    for (size_t i = 0; i < job->manifest->tensor_count; i++) {
        const char *name = job->manifest->tensors[i].view.name;
        if (is_within(object, name))
            RWI_TRY(add_entry(job, i, *object ? name + strlen(object) + 1 : name, options->untie));
    }
    if (job->count == 0 && *object)
        return no_such_object(job, object);
    rwi_safetensors_sort(job->entries, job->count);
    return RW_OK;
}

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

static rw_status stream(exporter *job, rwi_output *output)
{
    char *header;
    size_t bytes;
    RWI_TRY(rwi_safetensors_header(job->entries, job->count, job->metadata, &header, &bytes));
    rw_status status = rwi_output_write(output, header, bytes);
    free(header);
    for (size_t i = 0; i < job->count && status == RW_OK; i++)
        status = stream_tensor(job, &job->entries[i], output);
    return status;
}

static rw_status publish(exporter *job, const char *path, const char *temporary)
{
    rwi_output output = {.fd = open(temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666), .path = path};
    if (output.fd < 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot create %s", path);
    return rwi_commit_draft(temporary, path, rwi_finish_file(output.fd, path, stream(job, &output)));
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
    rwi_path destination;
    RWI_TRY(resolve_destination(path, &destination));

    exporter job = {.checkpoint = checkpoint, .manifest = &checkpoint->manifest};
    char *temporary =
        rwi_format("%s.tmp-%.64s-%ld", destination.text, rwi_process_self().host, (long)gettid());
    rw_status status = temporary ? choose_tensors(&job, &opts) : RW_ERR_NOMEM;
    if (status == RW_OK)
        status = publish(&job, destination.text, temporary);
    free(temporary);
    free(job.entries);
    free((void *)job.first_names);
    free(job.window);
    json_decref(job.metadata);
    return status;
}
