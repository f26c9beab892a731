/* The check that every rank was given the same options. */
#include "base/memory.h"
#include "comm/rank_list.h"
#include "options/stream.h"
#include "options/table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define WHAT "comparing options"
#define MAX_VALUES_SHOWN 4

/* A rank's list is these four strings for each option, each ending in NUL. */
typedef struct setting {
    const char *name;
    const char *value; /* A hash, which also tells credentials apart. */
    const char *shown, *origin;
} setting;

static uint64_t hash_value(const char *name, const rwi_value *value)
{
    uint64_t hash = XXH3_64bits_withSeed(name, strlen(name), value->json != NULL);
    for (size_t i = 0; i < value->items.count; i++)
        hash = XXH3_64bits_withSeed(value->items.items[i], strlen(value->items.items[i]), hash);
    return hash;
}

/* The digest ignores origins, and the order of declaration. */
static rw_status list_settings(const rw_options *options, char **list, size_t *bytes, uint64_t *digest)
{
    rwi_stream stream;
    RWI_TRY(rwi_stream_open(&stream));
    for (size_t i = 0; i < options->count; i++) {
        const rwi_option_entry *entry = &options->entries[i];
        const char *name = entry->row.name;
        if ((entry->row.marks & RW_OPTION_PER_RANK) || strcmp(name, RWI_LAUNCHER_OPTION) == 0)
            continue;
        const rwi_value *value = rwi_option_value(entry);
        uint64_t hash = hash_value(name, value);
        fprintf(stream.file, "%s%c%" PRIx64 "%c%s%c%s%c", name, 0, hash, 0,
                value->json ? value->json : "unset", 0, value->origin ? value->origin : "", 0);
        *digest += hash;
    }
    RWI_TRY(rwi_stream_close(&stream, RW_OK, list));
    *bytes = stream.bytes;
    return RW_OK;
}

static bool next_setting(rw_blob list, size_t *offset, setting *out)
{
    const char **fields[] = {&out->name, &out->value, &out->shown, &out->origin};
    for (size_t i = 0; i < RWI_COUNT(fields); i++) {
        if (*offset >= list.bytes)
            return false;
        *fields[i] = (const char *)list.data + *offset;
        *offset += strlen(*fields[i]) + 1;
    }
    return true;
}

static bool find_setting(rw_blob list, const char *name, setting *out)
{
    for (size_t offset = 0; next_setting(list, &offset, out);)
        if (strcmp(out->name, name) == 0)
            return true;
    *out = (setting){name, "", "not an option", ""};
    return false;
}

typedef struct side {
    const setting *held;
    const char *value;
} side;

static bool takes_side(const void *context, int rank)
{
    const side *dispute = context;
    return dispute->held[rank].value && strcmp(dispute->held[rank].value, dispute->value) == 0;
}

/* Prints the ranks that hold `value`, and strikes them from `held`. */
static void print_holders(FILE *file, setting *held, int size, const char *value)
{
    side holders = {held, value};
    rwi_rank_list list = rwi_list_ranks(size, takes_side, &holders);
    fputs(list.text, file);
    for (int rank = 0; rank < size; rank++)
        if (takes_side(&holders, rank))
            held[rank].value = NULL;
}

static void print_if_disputed(FILE *file, const char *name, const rw_blob *lists, int size, setting *held)
{
    bool disputed = false;
    for (int rank = 0; rank < size; rank++) {
        find_setting(lists[rank], name, &held[rank]);
        disputed |= strcmp(held[rank].value, held[0].value) != 0;
    }
    if (!disputed)
        return;
    fprintf(file, "%s %s is", ftell(file) > 0 ? "." : "", name);
    for (int rank = 0, shown = 0; rank < size; rank++) {
        if (!held[rank].value)
            continue;
        if (shown++ == MAX_VALUES_SHOWN) {
            fputs("; and has more values", file);
            return;
        }
        fprintf(file, "%s %.200s on ", shown > 1 ? ";" : "", held[rank].shown);
        print_holders(file, held, size, held[rank].value);
        if (*held[rank].origin)
            fprintf(file, " (%s)", held[rank].origin);
    }
}

static bool listed_before(const rw_blob *lists, int rank, const char *name)
{
    setting found;
    for (int earlier = 0; earlier < rank; earlier++)
        if (find_setting(lists[earlier], name, &found))
            return true;
    return false;
}

static rw_status name_disputes(const rw_blob *lists, int size)
{
    setting *held = rwi_calloc((size_t)size, sizeof *held);
    rwi_stream disputes;
    rw_status status = held ? rwi_stream_open(&disputes) : RW_ERR_NOMEM;
    if (status == RW_OK) {
        for (int rank = 0; rank < size; rank++) {
            setting each;
            for (size_t offset = 0; next_setting(lists[rank], &offset, &each);)
                if (!listed_before(lists, rank, each.name))
                    print_if_disputed(disputes.file, each.name, lists, size, held);
        }
        status = rwi_stream_complain(&disputes, RW_ERR_MISMATCH, "the ranks disagree on their options:",
                                     ". Give every rank the same flags, variables and files");
    }
    free(held);
    return status;
}

/* The lists travel only when the digests differ, so that agreeing costs the same at any scale. */
static rw_status compare_ranks(rw_comm *comm, const char *list, size_t bytes, uint64_t digest)
{
    uint64_t first = digest;
    RWI_TRY(rw_comm_broadcast(comm, WHAT, 0, &first, sizeof first));
    uint8_t differs = first != digest;
    RWI_TRY(rw_comm_any(comm, WHAT, &differs));
    if (!differs)
        return RW_OK;
    rw_blob *lists;
    RWI_TRY(rw_comm_gather(comm, WHAT, RW_EVERY_RANK, list, bytes, &lists));
    rw_status status = name_disputes(lists, rw_comm_size(comm));
    rw_free(lists);
    return status;
}

rw_status rw_options_agree(const rw_options *options, rw_comm *comm)
{
    RWI_REQUIRE(comm);
    char *list = NULL;
    size_t bytes = 0;
    uint64_t digest = 0;
    rw_status status = options ? list_settings(options, &list, &bytes, &digest)
                               : rwi_fail(RW_ERR_INVALID, "rw_options_agree: options is NULL");
    status = rw_comm_agree(comm, WHAT, status);
    if (status == RW_OK)
        status = compare_ranks(comm, list, bytes, digest);
    free(list);
    return status;
}
