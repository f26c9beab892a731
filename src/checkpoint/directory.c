#include "checkpoint/directory.h"

#include <rankwise/checkpoint.h>

#include "base/file.h"
#include "base/memory.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* More than the longest name that is ever put below a caller's directory. */
#define ROOM_BELOW_BYTES 160
#define RANK_FILES "rank-*.safetensors"

rw_status rwi_path_absolute(const char *path, rwi_path *out)
{
    if (!*path)
        return rwi_fail(RW_ERR_INVALID, "the path is empty; use \".\" for the current directory");
    RWI_TRY(rwi_refuse_url(path));
    rwi_path base = {""};
    if (*path != '/' && !getcwd(base.text, sizeof base.text))
        return rwi_fail_errno(RW_ERR_IO, "cannot find the current directory, which %s is under", path);
    if (strlen(base.text) + strlen(path) + ROOM_BELOW_BYTES > sizeof out->text)
        return rwi_fail(RW_ERR_INVALID, "the path %.100s... is too long; use a shorter one", path);
    *out = rwi_path_join(base.text, "%s", path + (*path == '/'));
    for (size_t length = strlen(out->text); length > 1 && out->text[length - 1] == '/'; length--)
        out->text[length - 1] = '\0';
    return RW_OK;
}

rwi_path rwi_path_join(const char *directory, const char *format, ...)
{
    rwi_path path;
    size_t length = strnlen(directory, sizeof path.text - 2);
    memcpy(path.text, directory, length);
    if (length == 0 || directory[length - 1] != '/')
        path.text[length++] = '/';
    va_list args;
    va_start(args, format);
    vsnprintf(path.text + length, sizeof path.text - length, format, args);
    va_end(args);
    return path;
}

rwi_path rwi_steps_path(const char *run_dir)
{
    return rwi_path_join(run_dir, "checkpoints");
}

rwi_path rwi_step_path(const char *run_dir, uint64_t step)
{
    return rwi_path_join(run_dir, "checkpoints/step-%09" PRIu64, step);
}

rw_status rwi_visit_names(const char *directory, rwi_name_visitor visit, void *context)
{
    DIR *listing = opendir(directory);
    if (!listing)
        return errno == ENOENT ? RW_OK : rwi_fail_errno(RW_ERR_IO, "cannot list %s", directory);
    rw_status status = RW_OK;
    while (status == RW_OK) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        if (!entry) {
            status = errno ? rwi_fail_errno(RW_ERR_IO, "cannot list %s", directory) : RW_OK;
            break;
        }
        status = visit(context, entry->d_name);
    }
    closedir(listing);
    return status;
}

typedef struct numbered_names {
    const char *prefix, *suffix;
    uint64_t *numbers;
    size_t count, capacity;
} numbered_names;

static rw_status collect_number(void *context, const char *name)
{
    numbered_names *found = context;
    if (strncmp(name, found->prefix, strlen(found->prefix)) != 0)
        return RW_OK;
    uint64_t number = strtoull(name + strlen(found->prefix), NULL, 10);
    char canonical[NAME_MAX + 1];
    snprintf(canonical, sizeof canonical, "%s%09" PRIu64 "%s", found->prefix, number, found->suffix);
    if (number > INT64_MAX || strcmp(name, canonical) != 0)
        return RW_OK;
    RWI_TRY(rwi_reserve(&found->numbers, &found->capacity, found->count + 1, sizeof number));
    found->numbers[found->count++] = number;
    return RW_OK;
}

static int ascending(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

rw_status rwi_list_numbered(const char *directory, const char *prefix, const char *suffix, uint64_t **numbers,
                            size_t *count)
{
    *numbers = NULL;
    *count = 0;
    numbered_names found = {.prefix = prefix, .suffix = suffix};
    rw_status status = rwi_visit_names(directory, collect_number, &found);
    if (status != RW_OK) {
        free(found.numbers);
        return status;
    }
    if (found.count)
        qsort(found.numbers, found.count, sizeof *found.numbers, ascending);
    *numbers = found.numbers;
    *count = found.count;
    return RW_OK;
}

/* A step that cannot be looked into must not pass for one that was never committed. */
static rw_status look_for(const char *step_dir, const char *name, bool *exists)
{
    rwi_path path = rwi_path_join(step_dir, "%s", name);
    struct stat info;
    *exists = lstat(path.text, &info) == 0;
    if (!*exists && errno != ENOENT && errno != ENOTDIR)
        return rwi_fail_errno(RW_ERR_IO, "cannot look for %s", path.text);
    return RW_OK;
}

static rw_status note_data(void *kind, const char *name)
{
    if (fnmatch(RANK_FILES, name, 0) == 0)
        *(rwi_step_kind *)kind = RWI_STEP_ORPHANED;
    return RW_OK;
}

static rw_status classify(const char *step_dir, rwi_step_kind *kind)
{
    bool exists;
    *kind = RWI_STEP_COMMITTED;
    RWI_TRY(look_for(step_dir, RWI_MANIFEST_NAME, &exists));
    if (exists)
        return RW_OK;
    *kind = RWI_STEP_UNFINISHED;
    RWI_TRY(look_for(step_dir, RWI_UNFINISHED_NAME, &exists));
    struct stat info;
    if (exists || lstat(step_dir, &info) != 0)
        return RW_OK;
    /* No save makes a link. It may lead to a disk that is not mounted. */
    if (S_ISLNK(info.st_mode))
        *kind = RWI_STEP_ORPHANED;
    return S_ISDIR(info.st_mode) ? rwi_visit_names(step_dir, note_data, kind) : RW_OK;
}

rw_status rwi_classify_step(const char *step_dir, rwi_step_kind *kind)
{
    RWI_TRY(classify(step_dir, kind));
    /* A running job may have committed the step between two of the looks. */
    return *kind == RWI_STEP_ORPHANED ? classify(step_dir, kind) : RW_OK;
}

rw_status rwi_list_steps(const char *run_dir, unsigned kinds, uint64_t **steps, size_t *count)
{
    size_t found;
    *count = 0;
    RWI_TRY(rwi_list_numbered(rwi_steps_path(run_dir).text, "step-", "", steps, &found));
    for (size_t i = 0; i < found; i++) {
        rwi_step_kind kind;
        rw_status status = rwi_classify_step(rwi_step_path(run_dir, (*steps)[i]).text, &kind);
        if (status != RW_OK) {
            free(*steps);
            *steps = NULL;
            *count = 0;
            return status;
        }
        if (kind & kinds)
            (*steps)[(*count)++] = (*steps)[i];
    }
    return RW_OK;
}

rw_status rwi_list_steps_checked(const char *run_dir, unsigned kinds, uint64_t **steps, size_t *count)
{
    RWI_REQUIRE(steps);
    RWI_REQUIRE(count);
    *steps = NULL;
    *count = 0;
    RWI_REQUIRE(run_dir);
    rwi_path absolute;
    RWI_TRY(rwi_path_absolute(run_dir, &absolute));
    struct stat info;
    if (stat(absolute.text, &info) != 0)
        return rwi_fail_errno(errno == ENOENT ? RW_ERR_NOT_FOUND : RW_ERR_IO,
                              "cannot open the run directory %s", run_dir);
    if (!S_ISDIR(info.st_mode))
        return rwi_fail(RW_ERR_INVALID, "%s is not a directory; name the run directory", run_dir);
    return rwi_list_steps(absolute.text, kinds, steps, count);
}

rw_status rw_checkpoint_list(const char *run_dir, uint64_t **steps, size_t *count)
{
    return rwi_list_steps_checked(run_dir, RWI_STEP_COMMITTED, steps, count);
}

rw_status rw_checkpoint_list_orphans(const char *run_dir, uint64_t **steps, size_t *count)
{
    return rwi_list_steps_checked(run_dir, RWI_STEP_ORPHANED, steps, count);
}

rw_status rwi_remove_file(const char *path)
{
    if (unlink(path) != 0 && errno != ENOENT)
        return rwi_fail_errno(RW_ERR_IO, "cannot remove %s", path);
    return RW_OK;
}

static rw_status remove_if_ours(void *directory, const char *name)
{
    if (fnmatch(RANK_FILES, name, 0) != 0 && fnmatch(RWI_MANIFEST_NAME ".tmp-*", name, 0) != 0)
        return RW_OK;
    return rwi_remove_file(rwi_path_join(directory, "%s", name).text);
}

rw_status rwi_remove_step(const char *run_dir, uint64_t step)
{
    rwi_path directory = rwi_step_path(run_dir, step);
    struct stat info;
    if (lstat(directory.text, &info) != 0)
        return errno == ENOENT ? RW_OK : rwi_fail_errno(RW_ERR_IO, "cannot look at %s", directory.text);
    /* A link's files belong to some other run. */
    if (S_ISLNK(info.st_mode))
        return rwi_remove_file(directory.text);

    rwi_path manifest = rwi_path_join(directory.text, RWI_MANIFEST_NAME);
    rwi_path mark = rwi_path_join(directory.text, RWI_UNFINISHED_NAME);
    if (rename(manifest.text, mark.text) != 0 && errno != ENOENT)
        return rwi_fail_errno(RW_ERR_IO, "cannot retire %s", manifest.text);
    RWI_TRY(rwi_sync_directory(directory.text));
    RWI_TRY(rwi_visit_names(directory.text, remove_if_ours, directory.text));
    /* Data that outlived the mark would pass for a step that has lost its manifest. */
    RWI_TRY(rwi_sync_directory(directory.text));
    RWI_TRY(rwi_remove_file(mark.text));
    if (rmdir(directory.text) != 0 && errno != ENOTEMPTY && errno != EEXIST)
        return rwi_fail_errno(RW_ERR_IO, "cannot remove %s", directory.text);
    return RW_OK;
}

rw_status rwi_move_step_aside(const char *run_dir, uint64_t step, rwi_path *moved)
{
    rwi_path steps = rwi_steps_path(run_dir), from = rwi_step_path(run_dir, step);
    struct stat info;
    *moved = rwi_path_join(steps.text, "damaged-step-%09" PRIu64, step);
    for (unsigned copy = 2; lstat(moved->text, &info) == 0; copy++)
        *moved = rwi_path_join(steps.text, "damaged-step-%09" PRIu64 ".%u", step, copy);
    if (rename(from.text, moved->text) != 0)
        return rwi_fail_errno(RW_ERR_IO, "cannot move the damaged %s aside", from.text);
    return rwi_sync_directory(steps.text);
}
