/* Which tensors an export holds, and under what names. */
#include "checkpoint/export.h"

#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PEFT_WRAPPER ".modules_to_save"

typedef struct choosing {
    const rw_checkpoint *checkpoint;
    const rwi_manifest *manifest;
    const rw_export_options *options;
    const char *object;
    const char **first_names; /* By stored tensor: the name that it has been exported under. */
    bool has_adapter;
    rwi_export_list *list;
} choosing;

/* The name without its object's, or NULL if it is another object's. */
static const char *name_within(const char *object, const char *name)
{
    size_t length = strlen(object);
    if (length == 0)
        return name;
    return strncmp(name, object, length) == 0 && name[length] == '/' ? name + length + 1 : NULL;
}

/* The dot before the last part of `name` that is the adapter's, or NULL. */
static const char *adapter_in(const char *adapter, const char *name)
{
    const char *found = NULL;
    size_t length = adapter ? strlen(adapter) : 0;
    for (const char *dot = name; length && (dot = strchr(dot, '.')); dot++) {
        if (strncmp(dot + 1, adapter, length) == 0 && (dot[length + 1] == '.' || !dot[length + 1]))
            found = dot;
    }
    return found;
}

static bool is_wanted(const choosing *job, const char *full_name)
{
    const char *name = name_within(job->object, full_name);
    if (!name || !(job->options->trainable || job->options->adapter))
        return name != NULL;
    json_t *frozen = job->manifest->frozen;
    return adapter_in(job->options->adapter, name) || (frozen && !json_object_get(frozen, full_name));
}

static rw_status no_such_object(const choosing *job)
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
                    rw_checkpoint_path(job->checkpoint), job->object, objects, length ? "or " : "");
}

static rw_status check_all_are_written(const choosing *job)
{
    const char *name;
    const json_t *digest;
    json_object_foreach(job->manifest->frozen, name, digest)
    {
        if (is_wanted(job, name) && !rw_checkpoint_find_tensor(job->checkpoint, name))
            return rwi_fail(
                RW_ERR_NOT_FOUND,
                "%s holds only a digest of the frozen \"%s\"; export the rest with --trainable, or "
                "load it into the model with load_weights()",
                rw_checkpoint_path(job->checkpoint), name);
    }
    return RW_OK;
}

/* PEFT's files leave out the adapter's name, and the wrapper of a module that is trained whole. */
static rw_status keep_name(choosing *job, const char *saved, const char **name)
{
    const char *cut = adapter_in(job->options->adapter, saved);
    size_t head = cut ? (size_t)(cut - saved) : strlen(saved), wrapper = strlen(PEFT_WRAPPER);
    if (cut && head >= wrapper && strncmp(cut - wrapper, PEFT_WRAPPER, wrapper) == 0)
        head -= wrapper;
    job->has_adapter |= cut != NULL;
    char *text = rwi_format("%.*s%s", (int)head, saved, cut ? cut + 1 + strlen(job->options->adapter) : "");
    rwi_table *names = &job->list->names;
    size_t known = names->count, number;
    rw_status status = text ? rwi_table_add(names, text, strlen(text), &number) : RW_ERR_NOMEM;
    free(text);
    RWI_TRY(status);
    *name = names->keys[number].data;
    if (number < known)
        return rwi_fail(RW_ERR_INVALID, "two tensors would be named \"%s\"; export with --trainable instead",
                        *name);
    if (strcmp(*name, RWI_SAFETENSORS_METADATA) == 0)
        return rwi_fail(RW_ERR_INVALID, "safetensors reserves the name \"%s\"; export the object \"\"",
                        *name);
    return RW_OK;
}

/* A name left out is recorded as safetensors' own save_model() does it: as a key for the name kept. */
static rw_status add_entry(choosing *job, size_t number)
{
    rwi_export_list *list = job->list;
    const rwi_listed_tensor *tensor = &job->manifest->tensors[number];
    const rw_saved_tensor *view = &tensor->view;
    const char *name, **first_name = &job->first_names[tensor->stored];
    RWI_TRY(keep_name(job, name_within(job->object, view->name), &name));
    /* PEFT wants every one of its names. */
    bool unties = job->options->untie || job->options->adapter;
    if (*first_name && !unties && !json_object_get(list->metadata, name)) {
        bool added = json_object_set_new(list->metadata, name, json_string(*first_name)) == 0;
        return added ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for the name \"%s\"", name);
    }
    *first_name = name;
    uint64_t bytes = (uint64_t)job->manifest->layouts[tensor->layout].elements * rw_dtype_size(view->dtype);
    list->entries[list->count++] =
        (rwi_safetensor){name, view->dtype, view->ndim, view->shape, bytes, number};
    return RW_OK;
}

static rw_status choose(choosing *job)
{
    const char *path = rw_checkpoint_path(job->checkpoint), *adapter = job->options->adapter;
    if (job->options->trainable && !adapter && !job->manifest->frozen)
        return rwi_fail(RW_ERR_UNSUPPORTED,
                        "%s does not record which tensors were frozen; export all of them", path);
    RWI_TRY(check_all_are_written(job));
    bool has_object = !*job->object;
    for (size_t i = 0; i < job->manifest->tensor_count; i++) {
        const char *name = job->manifest->tensors[i].view.name;
        has_object |= name_within(job->object, name) != NULL;
        if (is_wanted(job, name))
            RWI_TRY(add_entry(job, i));
    }
    if (!has_object)
        return no_such_object(job);
    if (adapter && !job->has_adapter)
        return rwi_fail(RW_ERR_NOT_FOUND,
                        "%s has no adapter \"%s\" in the object \"%s\"; PEFT names its first one \"default\"",
                        path, adapter, job->object);
    if (job->list->count == 0 && *job->object)
        return rwi_fail(RW_ERR_NOT_FOUND, "every tensor of \"%s\" in %s is frozen; choose another --object",
                        job->object, path);
    return RW_OK;
}

rw_status rwi_export_list_make(const rw_checkpoint *checkpoint, const rw_export_options *options,
                               rwi_export_list *out)
{
    const rwi_manifest *manifest = &checkpoint->manifest;
    /* Transformers refuses a file whose metadata names no framework. */
    *out = (rwi_export_list){.entries = rwi_calloc(manifest->tensor_count, sizeof *out->entries),
                             .metadata = json_pack("{s:s}", "format", "pt")};
    choosing job = {.checkpoint = checkpoint,
                    .manifest = manifest,
                    .options = options,
                    .object = options->object ? options->object : "model",
                    .first_names = rwi_calloc(manifest->tensor_count, sizeof *job.first_names),
                    .list = out};
    rw_status status = out->entries && out->metadata && job.first_names
                           ? choose(&job)
                           : rwi_fail(RW_ERR_NOMEM, "out of memory for an export");
    free((void *)job.first_names);
    return status;
}

void rwi_export_list_clear(rwi_export_list *list)
{
    free(list->entries);
    json_decref(list->metadata);
    rwi_table_clear(&list->names);
}
