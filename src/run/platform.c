/* The hardware, libraries and settings that a run computes with. Equal results are promised only on equal
 * ones, so a run records them and says when they differ. */
#include "run/run.h"

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/printable.h"
#include "comm/rank_list.h"
#include "run/files.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define WHAT "comparing the ranks' platforms"
#define NO_MEMORY "out of memory for the run's platform"

rw_status rw_run_set_platform(rw_run *run, const char *name, const char *value)
{
    RWI_REQUIRE(run);
    RWI_REQUIRE(name);
    RWI_REQUIRE(value);
    if (!*name || !rwi_is_utf8(name))
        return rwi_fail(RW_ERR_INVALID, "\"%s\" cannot name a part of the platform; give UTF-8 text", name);
    if (run->has_stepped)
        return rwi_fail(RW_ERR_STATE, "describe the platform's \"%s\" before the first step", name);
    if (!run->own_platform)
        run->own_platform = json_object();
    return json_object_set_new(run->own_platform, name, rwi_json_message(value)) == 0
               ? RW_OK
               : rwi_fail(RW_ERR_NOMEM, NO_MEMORY);
}

/* Such as "AMD EPYC, cpu family 26, model 2", since a virtual machine's name may leave the generation out. */
static rw_status describe_cpu(char *text, size_t bytes)
{
    static const char *const keys[] = {"model name", "cpu family", "model", "CPU implementer", "CPU part"};
    char info[2048] = "\n";
    if (!rwi_sysfs_read(info + 1, sizeof info - 1, "/proc/cpuinfo") && errno == ENOMEM)
        return rwi_fail(RW_ERR_NOMEM, NO_MEMORY);
    for (size_t i = 0; i < RWI_COUNT(keys); i++) {
        char opening[32];
        snprintf(opening, sizeof opening, "\n%s\t", keys[i]);
        const char *line = strstr(info, opening), *colon = line ? strstr(line, ": ") : NULL;
        size_t used = strlen(text);
        if (colon)
            snprintf(text + used, bytes - used, "%s%s%s%.*s", used ? ", " : "", i ? keys[i] : "",
                     i ? " " : "", (int)strcspn(colon + 2, "\n"), colon + 2);
    }
    return RW_OK;
}

rw_status rwi_run_describe_host(rw_run *run)
{
    char cpu[256] = "", libc[64] = "";
    RWI_TRY(describe_cpu(cpu, sizeof cpu));
#ifdef _CS_GNU_LIBC_VERSION
    confstr(_CS_GNU_LIBC_VERSION, libc, sizeof libc);
#endif
    RWI_TRY(rw_run_set_platform(run, "CPU", *cpu ? cpu : "unknown"));
    /* Its exp(), log() and the like round differently from one version to another. */
    return rw_run_set_platform(run, "C library", *libc ? libc : "unknown");
}

typedef struct sameness {
    const uint64_t *kinds;
    uint64_t kind;
} sameness;

static bool is_of_kind(const void *context, int rank)
{
    const sameness *wanted = context;
    return wanted->kinds[rank] == wanted->kind;
}

/* Adds what some `ranks` have to what other ranks have. A part that differs becomes "ONE and OTHER". */
static rw_status add_platform(json_t *merged, json_t *theirs, const char *ranks, bool warns)
{
    const char *name;
    json_t *value;
    json_object_foreach(theirs, name, value)
    {
        const char *others = json_string_value(json_object_get(merged, name)),
                   *own = json_string_value(value);
        if (others && strcmp(others, own) == 0)
            continue;
        if (others && warns)
            rwi_log(RW_LOG_WARNING,
                    "%s is %s on %s, but %s on others, so results may depend on which rank computes what",
                    name, own, ranks, others);
        if (json_object_set_new(merged, name,
                                others ? json_sprintf("%s and %s", others, own) : json_incref(value)))
            return rwi_fail(RW_ERR_NOMEM, NO_MEMORY);
    }
    return RW_OK;
}

static rw_status merge(const rw_comm *comm, const rwi_distinct *all, json_t *merged)
{
    int size = rw_comm_size(comm);
    for (int rank = 0; rank < size; rank++) {
        if (!all->blobs[rank].bytes)
            continue;
        json_t *theirs = json_loadb(all->blobs[rank].data, all->blobs[rank].bytes, 0, NULL);
        if (!theirs)
            return rwi_fail(RW_ERR_NOMEM, NO_MEMORY);
        rwi_rank_list ranks = rwi_list_ranks(size, is_of_kind, &(sameness){all->kinds, all->kinds[rank]});
        rw_status status = add_platform(merged, theirs, ranks.text, rw_comm_rank(comm) == 0);
        json_decref(theirs);
        RWI_TRY(status);
    }
    return RW_OK;
}

static void warn_of_changes(const rw_run *run, json_t *now)
{
    char changes[RWI_MESSAGE_BYTES] = "";
    const char *name;
    json_t *value;
    json_object_foreach(now, name, value)
    {
        const char *before = json_string_value(json_object_get(run->platform, name));
        size_t used = strlen(changes);
        if (before && strcmp(before, json_string_value(value)) != 0)
            snprintf(changes + used, sizeof changes - used, "%s%s was %s, and is now %s", used ? "; " : "",
                     name, before, json_string_value(value));
    }
    if (*changes && rw_comm_rank(run->comm) == 0)
        rwi_log(RW_LOG_WARNING,
                "the run resumes on another platform, so its results may differ from here on: %s", changes);
}

rw_status rwi_run_settle_platform(rw_run *run)
{
    char *text = json_dumps(run->own_platform, JSON_COMPACT);
    size_t bytes = text ? strlen(text) : 0;
    json_t *merged = json_object();
    rwi_distinct all;
    rw_status status = rwi_gather_distinct(run->comm, WHAT, RW_EVERY_RANK,
                                           text && merged ? RW_OK : rwi_fail(RW_ERR_NOMEM, NO_MEMORY),
                                           (rwi_offer){XXH3_64bits(text, bytes), text, bytes}, &all);
    if (status == RW_OK)
        status = rw_comm_agree(run->comm, WHAT, merge(run->comm, &all, merged));
    if (status == RW_OK && !json_equal(merged, run->platform)) {
        warn_of_changes(run, merged);
        json_decref(run->platform);
        run->platform = json_incref(merged);
        run->setup_changed = true;
    }
    rwi_distinct_release(&all);
    json_decref(merged);
    free(text);
    return status;
}
