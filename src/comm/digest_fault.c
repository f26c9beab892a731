/* Saying what is wrong with a tensor that has failed the replica check, from every rank's terms of it. */
#include "base/memory.h"
#include "comm/digest_ranks.h"
#include "comm/rank_list.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int rwi_compare_terms(const void *left, const void *right)
{
    const rwi_term *a = left, *b = right;
    if (a->name_hash != b->name_hash)
        return a->name_hash < b->name_hash ? -1 : 1;
    if (a->first != b->first)
        return a->first < b->first ? -1 : 1;
    return a->holder - b->holder;
}

typedef struct witness {
    const rw_blob *lists;
    const rwi_term *wanted;
} witness;

static bool holds_term(const void *context, int rank)
{
    const witness *seen = context;
    const rw_blob *list = &seen->lists[rank];
    for (size_t offset = 0; offset < list->bytes; offset += sizeof(rwi_term)) {
        rwi_term term;
        memcpy(&term, (const char *)list->data + offset, sizeof term);
        if (term.first == seen->wanted->first && term.digest == seen->wanted->digest)
            return true;
    }
    return false;
}

static rw_status report_drift(int size, const rw_blob *lists, const char *name, const rwi_term *one,
                              const rwi_term *other)
{
    rwi_rank_list ones = rwi_list_ranks(size, holds_term, &(witness){lists, one});
    rwi_rank_list others = rwi_list_ranks(size, holds_term, &(witness){lists, other});
    return rwi_fail(RW_ERR_MISMATCH,
                    "replicas of \"%s\" differ: digest %016" PRIx64 " on %s, but %016" PRIx64
                    " on %s; replicas must start equal and take the same updates",
                    name, one->digest, ones.text, other->digest, others.text);
}

static rw_status find_fault(int size, const rw_blob *lists, const char *name, const rwi_term *terms,
                            size_t count)
{
    uint64_t covered = 0;
    for (const rwi_term *term = terms, *shard = NULL; term < terms + count; term++) {
        bool is_replica = shard && shard->first == term->first;
        if (term->form != terms->form || (is_replica && term->count != shard->count))
            return rwi_fail(RW_ERR_MISMATCH,
                            "ranks %d and %d disagree on the type, shape or shards of \"%s\"",
                            (is_replica ? shard : terms)->holder, term->holder, name);
        if (is_replica && term->digest != shard->digest)
            return report_drift(size, lists, name, shard, term);
        if (!is_replica) {
            shard = term;
            covered += term->count;
        }
    }
    return rwi_fail(RW_ERR_MISMATCH,
                    "the shards of \"%s\" hold %" PRIu64 " of its %" PRIu64
                    " elements; they must cover it once",
                    name, covered, terms->global_count);
}

static rw_status judge(int size, const rw_blob *lists, const char *name)
{
    size_t count = 0;
    for (int rank = 0; rank < size; rank++)
        count += lists[rank].bytes / sizeof(rwi_term);
    rwi_term *terms = rwi_calloc(count, sizeof *terms);
    if (!terms)
        return RW_ERR_NOMEM;
    char *next = (char *)terms;
    for (int rank = 0; rank < size; rank++)
        next = mempcpy(next, lists[rank].data, lists[rank].bytes);
    qsort(terms, count, sizeof *terms, rwi_compare_terms);
    rw_status status = find_fault(size, lists, name, terms, count);
    free(terms);
    return status;
}

rw_status rwi_digest_explain(rw_comm *comm, int holder, const char *name, const rwi_term *terms, size_t count)
{
    char shared_name[RWI_MESSAGE_BYTES / 2] = "";
    if (comm->rank == holder)
        snprintf(shared_name, sizeof shared_name, "%s", name);
    RWI_TRY(rwi_comm_spread(comm, RWI_DIGEST_WHAT, holder, shared_name, sizeof shared_name));
    rw_blob *lists;
    RWI_TRY(rw_comm_gather(comm, RWI_DIGEST_WHAT, RW_EVERY_RANK, terms, count * sizeof *terms, &lists));
    rw_status status = rw_comm_agree(comm, RWI_DIGEST_WHAT, judge(comm->size, lists, shared_name));
    free(lists);
    return status;
}
