/* The check that opens every collective: has any rank failed, and are all making the same call? */
#include "base/memory.h"
#include "comm/comm.h"
#include "comm/rank_list.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

/* The word that is or-ed across ranks holds the caller's flags, a failure bit, a hash of the call and that
 * hash's complement. If two ranks' hashes differ, some bit comes back set in both. */
#define FAILED_BIT ((uint64_t)1 << 8)
#define HASH_BITS 27
#define HASH_SHIFT 9
#define HASH_MASK (((uint64_t)1 << HASH_BITS) - 1)

/* What ranks tell each other once the check has failed. */
typedef struct account {
    uint64_t call_hash, error_hash;
    int32_t status;
    char call[236];
} account;

/* Dissemination: or is idempotent, so log2(size) rounds serve any size. */
static rw_status or_across_ranks(rw_comm *comm, const char *what, uint64_t *word)
{
    for (int64_t distance = 1; distance < comm->size; distance *= 2) {
        uint64_t theirs = 0;
        rw_message send = {(int)((comm->rank + distance) % comm->size), word, sizeof *word};
        rw_message receive = {(int)((comm->rank - distance + comm->size) % comm->size), &theirs,
                              sizeof theirs};
        RWI_TRY(rwi_comm_exchange(comm, what, &send, 1, &receive, 1));
        *word |= theirs;
    }
    return RW_OK;
}

static bool has_failed(const void *accounts, int rank)
{
    return ((const account *)accounts)[rank].status != RW_OK;
}

static rw_status explain_failure(rw_comm *comm, const account *accounts)
{
    int first = 0;
    while (first + 1 < comm->size && !has_failed(accounts, first))
        first++;
    char message[RWI_MESSAGE_BYTES] = "";
    if (comm->rank == first)
        snprintf(message, sizeof message, "%s", rw_last_error());
    RWI_TRY(rwi_comm_spread(comm, accounts[comm->rank].call, first, message, sizeof message));

    rw_status status = (rw_status)accounts[first].status;
    rwi_rank_list failed = rwi_list_ranks(comm->size, has_failed, accounts);
    bool alike = true;
    for (int rank = first; rank < comm->size; rank++)
        alike &= !has_failed(accounts, rank) || accounts[rank].error_hash == accounts[first].error_hash;
    if (!alike)
        return rwi_fail(status, "%s failed; on rank %d: %s", failed.text, first, message);
    if (failed.count < comm->size)
        return rwi_fail(status, "%s: %s", failed.text, message);
    return rwi_fail(status, "%s", message);
}

typedef struct camp {
    const account *accounts;
    int leader;
} camp;

static bool is_in_camp(const void *context, int rank)
{
    const camp *side = context;
    return side->accounts[rank].call_hash == side->accounts[side->leader].call_hash;
}

static rw_status explain_mismatch(const rw_comm *comm, const account *accounts)
{
    camp one = {accounts, 0}, other = {accounts, 1};
    while (other.leader + 1 < comm->size && is_in_camp(&one, other.leader))
        other.leader++;
    rwi_rank_list ones = rwi_list_ranks(comm->size, is_in_camp, &one);
    rwi_rank_list others = rwi_list_ranks(comm->size, is_in_camp, &other);
    bool same_words = strcmp(accounts[0].call, accounts[other.leader].call) == 0;
    return rwi_fail(RW_ERR_MISMATCH,
                    "ranks disagree: %s in \"%s\", but %s in \"%s\"%s; every rank must make the same calls, "
                    "in the same order, with the same sizes",
                    ones.text, accounts[0].call, others.text, accounts[other.leader].call,
                    same_words ? " on another group" : "");
}

static rw_status explain(rw_comm *comm, const account *mine, bool any_failed)
{
    account *accounts = rwi_calloc((size_t)comm->size, sizeof *accounts);
    if (!accounts)
        return rwi_comm_break(comm, RW_ERR_NOMEM);
    accounts[comm->rank] = *mine;
    accounts[comm->rank].error_hash = XXH3_64bits(rw_last_error(), strlen(rw_last_error()));
    rw_status status = rwi_comm_share_blocks(comm, mine->call, accounts, NULL, sizeof *accounts);
    if (status == RW_OK)
        status = any_failed ? explain_failure(comm, accounts) : explain_mismatch(comm, accounts);
    free(accounts);
    rwi_link *link = comm->link;
    if (link->broken == RW_OK && comm->size == link->transport.size)
        snprintf(link->shared_error, sizeof link->shared_error, "%s", rw_last_error());
    return status;
}

rw_status rwi_comm_call(rw_comm *comm, rw_status local, uint8_t *flags, const char *format, ...)
{
    if (comm->link->broken != RW_OK)
        return local != RW_OK ? local : rwi_fail(comm->link->broken, "%s", comm->link->reason);
    if (comm->size == 1)
        return local;

    char call[RWI_MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(call, sizeof call, format, args);
    va_end(args);
    account mine = {.status = (int32_t)local,
                    .call_hash = XXH3_64bits_withSeed(call, strlen(call), comm->id)};
    memcpy(mine.call, call, RWI_MIN(strlen(call), sizeof mine.call - 1));

    uint64_t hash = mine.call_hash & HASH_MASK;
    uint64_t word = (hash | (hash ^ HASH_MASK) << HASH_BITS) << HASH_SHIFT;
    word |= (local != RW_OK ? FAILED_BIT : 0) | (flags ? *flags : 0);
    RWI_TRY(or_across_ranks(comm, call, &word));

    uint64_t hashes = word >> HASH_SHIFT;
    if ((word & FAILED_BIT) || (hashes & hashes >> HASH_BITS))
        return explain(comm, &mine, word & FAILED_BIT);
    if (flags)
        *flags = (uint8_t)word;
    return RW_OK;
}
