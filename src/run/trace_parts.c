#include "run/trace_parts.h"

#include "base/error.h"
#include "checkpoint/directory.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DIRECTORY "trace-parts"
#define FIRST_RANK "-rank-0-of-"

static rwi_path path_of(const char *run_dir, rwi_trace_part part)
{
    return rwi_path_join(run_dir, DIRECTORY "/%" PRIu64 "-rank-%d-of-%d.jsonl", part.attempt, part.rank,
                         part.size);
}

rw_status rwi_trace_write_part(const char *run_dir, rwi_trace_part part, const rwi_trace_line *lines,
                               size_t count)
{
    rwi_path directory = rwi_path_join(run_dir, DIRECTORY), path = path_of(run_dir, part);
    if (mkdir(directory.text, 0777) != 0 && errno != EEXIST)
        return rwi_fail_errno(RW_ERR_IO, "cannot create %s", directory.text);
    if (unlink(path.text) != 0 && errno != ENOENT)
        return rwi_fail_errno(RW_ERR_IO, "cannot replace %s", path.text);
    return rwi_trace_append(path.text, lines, count, false);
}

/* `*listing` is NULL if there are no parts. */
static rw_status open_listing(const rwi_path *directory, DIR **listing)
{
    *listing = opendir(directory->text);
    return *listing || errno == ENOENT ? RW_OK : rwi_fail_errno(RW_ERR_IO, "cannot list %s", directory->text);
}

rw_status rwi_trace_remove_parts(const char *run_dir)
{
    rwi_path directory = rwi_path_join(run_dir, DIRECTORY);
    DIR *listing;
    RWI_TRY(open_listing(&directory, &listing));
    if (!listing)
        return RW_OK;
    rw_status status = RW_OK;
    for (const struct dirent *entry; status == RW_OK && (entry = readdir(listing));) {
        if (strstr(entry->d_name, "-rank-") && unlinkat(dirfd(listing), entry->d_name, 0) != 0 &&
            errno != ENOENT)
            status = rwi_fail_errno(RW_ERR_IO, "cannot remove %s/%s", directory.text, entry->d_name);
    }
    closedir(listing);
    rmdir(directory.text);
    return status;
}

/* Finds rank 0's part of the latest attempt. Its size stays 0 if there is none. */
static rw_status find_first_part(const char *run_dir, rwi_trace_part *first)
{
    rwi_path directory = rwi_path_join(run_dir, DIRECTORY);
    DIR *listing;
    RWI_TRY(open_listing(&directory, &listing));
    if (!listing)
        return RW_OK;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        char *rest;
        uint64_t attempt = strtoull(entry->d_name, &rest, 10);
        if (attempt < first->attempt || strncmp(rest, FIRST_RANK, strlen(FIRST_RANK)) != 0)
            continue;
        long size = strtol(rest + strlen(FIRST_RANK), &rest, 10);
        if (size > 0 && size <= INT_MAX && strcmp(rest, ".jsonl") == 0)
            *first = (rwi_trace_part){attempt, 0, (int)size};
    }
    closedir(listing);
    return RW_OK;
}

static void shorten(rwi_trace_tail *tail, size_t count)
{
    while (tail->count > count)
        json_decref(tail->lines[--tail->count].notes);
}

/* Rank 0's part begins the tail, and each other part cuts it to the steps that it has too. */
static rw_status add_part(rwi_trace_reader *reader, bool is_first, uint64_t step, rwi_trace_tail *tail)
{
    size_t count = 0;
    while (count < (is_first ? RWI_TRACE_PENDING_LINES : tail->count)) {
        const rwi_trace_line *line;
        RWI_TRY(rwi_trace_next(reader, &line));
        if (line && line->step <= step)
            continue;
        rwi_trace_line *sum = &tail->lines[count];
        if (!line || (!is_first && line->step != sum->step))
            break;
        if (is_first)
            tail->lines[tail->count++] =
                (rwi_trace_line){line->step, line->samples, line->skipped, .notes = json_incref(line->notes)};
        for (int digest = 0; digest < RWI_TRACE_DIGESTS; digest++) {
            sum->sums.digests[digest] += line->sums.digests[digest];
            sum->sums.terms[digest] += line->sums.terms[digest];
        }
        count++;
    }
    shorten(tail, count);
    return RW_OK;
}

rw_status rwi_trace_read_tail(const char *run_dir, uint64_t step, rwi_trace_tail *tail)
{
    rwi_trace_part part = {0};
    RWI_TRY(find_first_part(run_dir, &part));
    for (; part.rank < part.size && (part.rank == 0 || tail->count > 0); part.rank++) {
        rwi_trace_reader *reader;
        rw_status status = rwi_trace_open(path_of(run_dir, part).text, &reader);
        if (status == RW_OK)
            status = add_part(reader, part.rank == 0, step, tail);
        rwi_trace_close(reader);
        /* A rank that was killed has left none, and a sum without its terms would be wrong. */
        if (status == RW_ERR_NOT_FOUND)
            shorten(tail, 0);
        else
            RWI_TRY(status);
    }
    return RW_OK;
}

void rwi_trace_release_tail(rwi_trace_tail *tail)
{
    shorten(tail, 0);
}
