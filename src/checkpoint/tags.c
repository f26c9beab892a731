#include "checkpoint/tags.h"

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"

#include <fcntl.h>
#include <jansson.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DIRECTORY "/checkpoints/tags"
#define FILE_BYTES 4096
#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

typedef struct tag_file {
    uint64_t step;
    bool is_promise;
    uint64_t until_then; /* For a promise; RWI_NO_STEP if the tag is new. */
} tag_file;

static rwi_path tags_path(const char *run_dir)
{
    return rwi_path_join(run_dir, "%s", &DIRECTORY[1]);
}

static rwi_path tag_path(const char *run_dir, const char *name)
{
    return rwi_path_join(tags_path(run_dir).text, "%s", name);
}

/* Drafts and hidden files lie among the tags, and must not pass for some. */
static bool is_tag(const char *name)
{
    size_t length = strspn(name, ALPHANUMERIC "._-");
    return strspn(name, ALPHANUMERIC) > 0 && !name[length] && length < RW_TAG_BYTES && !strstr(name, ".tmp-");
}

rw_status rwi_tag_check(const char *name)
{
    if (name && is_tag(name))
        return RW_OK;
    return rwi_fail(
        RW_ERR_INVALID,
        "\"%.100s\" cannot be a tag; use a word such as \"best\": a letter or a digit, and then up "
        "to %d more, or '.', '_' or '-', without \".tmp-\"",
        name ? name : "", RW_TAG_BYTES - 2);
}

const char *rwi_tag_at(const rwi_path *path, rwi_path *run_dir)
{
    rwi_path parent = *path;
    if (!realpath(dirname(parent.text), run_dir->text))
        return NULL;
    /* Its own spelling comes first, since checkpoints/ may be a link to a directory of another name. */
    for (const rwi_path *spelt = &parent; spelt; spelt = spelt == &parent ? run_dir : NULL) {
        size_t length = strlen(spelt->text), own = strlen(DIRECTORY);
        if (length >= own && strcmp(spelt->text + length - own, DIRECTORY) == 0) {
            *run_dir = *spelt;
            run_dir->text[RWI_MAX(length - own, 1)] = '\0';
            return strrchr(path->text, '/') + 1;
        }
    }
    return NULL;
}

static uint64_t step_in(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0 ? (uint64_t)json_integer_value(value)
                                                                    : RWI_NO_STEP;
}

static rw_status read_file(const char *run_dir, const char *name, tag_file *out)
{
    rwi_path path = tag_path(run_dir, name);
    int fd;
    uint64_t bytes;
    char text[FILE_BYTES];
    RWI_TRY(rwi_open_regular(path.text, O_RDONLY, &fd, &bytes));
    bytes = RWI_MIN(bytes, sizeof text);
    rw_status status = rwi_read_at(fd, path.text, text, bytes, 0);
    close(fd);
    RWI_TRY(status);
    errno = 0;
    json_t *root = json_loadb(text, bytes, 0, NULL), *until_then = json_object_get(root, "until_then");
    if (!root && errno == ENOMEM)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for %s", path.text);
    *out = (tag_file){step_in(json_object_get(root, "step")), until_then != NULL, step_in(until_then)};
    json_decref(root);
    if (out->step == RWI_NO_STEP)
        return rwi_fail(RW_ERR_FORMAT, "the tag %s is damaged; remove it, or write {\"step\": N} in it",
                        path.text);
    return RW_OK;
}

static rw_status write_file(const char *run_dir, const char *name, tag_file tag)
{
    char text[96], earlier[24] = "null";
    if (tag.is_promise && tag.until_then != RWI_NO_STEP)
        snprintf(earlier, sizeof earlier, "%" PRIu64, tag.until_then);
    snprintf(text, sizeof text, "{\"step\": %" PRIu64 "%s%s}\n", tag.step,
             tag.is_promise ? ", \"until_then\": " : "", tag.is_promise ? earlier : "");
    return rwi_publish_file(tag_path(run_dir, name).text, text, strlen(text));
}

/* Gives RWI_NO_STEP for a new tag whose step has not come. */
static rw_status resolve(const char *run_dir, const char *name, tag_file *tag, uint64_t *step)
{
    rwi_step_kind kind = RWI_STEP_COMMITTED;
    RWI_TRY(read_file(run_dir, name, tag));
    if (tag->is_promise)
        RWI_TRY(rwi_classify_step(rwi_step_path(run_dir, tag->step).text, &kind));
    *step = kind == RWI_STEP_COMMITTED ? tag->step : tag->until_then;
    return RW_OK;
}

rw_status rwi_tag_read(const char *run_dir, const char *name, uint64_t *step)
{
    RWI_TRY(rwi_tag_check(name));
    rw_status status = resolve(run_dir, name, &(tag_file){0}, step);
    if (status == RW_ERR_NOT_FOUND || (status == RW_OK && *step == RWI_NO_STEP))
        return rwi_fail(RW_ERR_NOT_FOUND,
                        "%s has no tag \"%s\"; `rankwise checkpoint list` shows those it has", run_dir, name);
    return status;
}

rw_status rwi_tags_promise(const char *run_dir, const rwi_table *names, uint64_t step)
{
    for (size_t i = 0; names && i < names->count; i++) {
        tag_file tag = {step, true, RWI_NO_STEP};
        RWI_TRY(rwi_make_directories(tags_path(run_dir).text));
        rw_status status = resolve(run_dir, names->keys[i].data, &(tag_file){0}, &tag.until_then);
        if (status != RW_ERR_NOT_FOUND && status != RW_ERR_FORMAT)
            RWI_TRY(status);
        RWI_TRY(write_file(run_dir, names->keys[i].data, tag));
    }
    return RW_OK;
}

typedef struct settling {
    const char *run_dir;
    uint64_t newest;
} settling;

static rw_status settle(void *context, const char *name)
{
    const settling *job = context;
    tag_file tag;
    uint64_t step;
    rw_status status = is_tag(name) ? resolve(job->run_dir, name, &tag, &step) : RW_ERR_NOT_FOUND;
    /* Retention warns of a damaged one. */
    if (status != RW_OK)
        return status == RW_ERR_NOT_FOUND || status == RW_ERR_FORMAT ? RW_OK : status;
    if (job->newest != RWI_NO_STEP && step <= job->newest)
        return tag.is_promise ? write_file(job->run_dir, name, (tag_file){.step = step}) : RW_OK;
    if (step != RWI_NO_STEP)
        rwi_log(RW_LOG_WARNING, "the tag \"%s\" goes, since the run no longer has its step %" PRIu64, name,
                step);
    rwi_path path = tag_path(job->run_dir, name);
    RWI_TRY(rwi_remove_file(path.text));
    return rwi_sync_parent(path.text);
}

rw_status rwi_tags_settle(const char *run_dir, uint64_t newest)
{
    return rwi_visit_names(tags_path(run_dir).text, settle, &(settling){run_dir, newest});
}

typedef struct tag_list {
    const char *run_dir;
    rw_tag *tags;
    size_t count, capacity;
} tag_list;

static rw_status collect(void *context, const char *name)
{
    tag_list *list = context;
    rw_tag tag = {0};
    rw_status status =
        is_tag(name) ? resolve(list->run_dir, name, &(tag_file){0}, &tag.step) : RW_ERR_NOT_FOUND;
    if (status != RW_OK || tag.step == RWI_NO_STEP)
        return status == RW_ERR_NOT_FOUND ? RW_OK : status;
    RWI_TRY(rwi_reserve(&list->tags, &list->capacity, list->count + 1, sizeof tag));
    snprintf(tag.name, sizeof tag.name, "%s", name);
    list->tags[list->count++] = tag;
    return RW_OK;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const rw_tag *)a)->name, ((const rw_tag *)b)->name);
}

rw_status rw_checkpoint_list_tags(const char *run_dir, rw_tag **tags, size_t *count)
{
    RWI_REQUIRE(tags);
    RWI_REQUIRE(count);
    *tags = NULL;
    *count = 0;
    RWI_REQUIRE(run_dir);
    rwi_path absolute;
    RWI_TRY(rwi_path_absolute(run_dir, &absolute));
    tag_list list = {.run_dir = absolute.text};
    rw_status status = rwi_visit_names(tags_path(absolute.text).text, collect, &list);
    if (status != RW_OK) {
        free(list.tags);
        return status;
    }
    if (list.count)
        qsort(list.tags, list.count, sizeof *list.tags, by_name);
    *tags = list.tags;
    *count = list.count;
    return RW_OK;
}
