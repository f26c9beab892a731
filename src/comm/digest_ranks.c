/* Digests of tensors that are spread over ranks, and the check that replicas agree. Ranks first compare a
 * hash of all that they hold, and only the first of each kind sends its list, so replicas cost 8 bytes. */
#include <rankwise/digest.h>

#include "base/memory.h"
#include "comm/comm.h"
#include "comm/rank_list.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#define WHAT "comparing digests"

/* One shard of one tensor. A list of these travels with the names, one after another, behind it. */
typedef struct term {
    uint64_t name_hash;
    uint64_t form; /* A hash of the type and the global shape. */
    int64_t first; /* The first element's global index, which tells a tensor's shards apart; -1 if empty. */
    int64_t count, global_count;
    uint64_t digest;
    uint64_t name_offset;
} term;

typedef struct held_term {
    term term;
    const char *name;
    int rank;
} held_term;

typedef struct survey {
    rw_comm *comm;
    char *list;
    size_t list_bytes;
    uint64_t *list_hashes; /* By rank. */
    rw_blob *lists;
    held_term *terms;
    size_t term_count;
} survey;

static rw_status describe(const rw_tensor *tensor, term *out)
{
    RWI_TRY(rw_digest_shard(tensor->shard, tensor->dtype, tensor->data, &out->digest));
    out->name_hash = XXH3_64bits(tensor->name, strlen(tensor->name));
    size_t shape_bytes = (size_t)rw_shard_global_ndim(tensor->shard) * sizeof(int64_t);
    out->form = XXH3_64bits_withSeed(rw_shard_global_shape(tensor->shard), shape_bytes, tensor->dtype);
    out->count = rw_shard_local_count(tensor->shard);
    out->global_count = rw_shard_global_count(tensor->shard);
    out->first = -1;
    return out->count ? rw_shard_indices(tensor->shard, 0, &out->first, 1) : RW_OK;
}

static rw_status list_own_terms(survey *self, const rw_tensor *tensors, size_t count)
{
    if (count > 0)
        RWI_REQUIRE(tensors);
    size_t offset = self->list_bytes = count * sizeof(term);
    for (size_t i = 0; i < count; i++) {
        RWI_REQUIRE(tensors[i].name);
        self->list_bytes += strlen(tensors[i].name) + 1;
    }
    self->list = rwi_calloc(self->list_bytes, 1);
    self->list_hashes = rwi_calloc((size_t)self->comm->size, sizeof *self->list_hashes);
    if (!self->list || !self->list_hashes)
        return RW_ERR_NOMEM;
    for (size_t i = 0; i < count; i++) {
        term described = {.name_offset = offset};
        rw_status status = describe(&tensors[i], &described);
        if (status != RW_OK)
            return rwi_fail(status, "\"%s\": %s", tensors[i].name, rw_last_error());
        memcpy(self->list + i * sizeof described, &described, sizeof described);
        offset = (size_t)(stpcpy(self->list + offset, tensors[i].name) - self->list) + 1;
    }
    return RW_OK;
}

static int compare_terms(const void *left, const void *right)
{
    const held_term *a = left, *b = right;
    if (a->term.name_hash != b->term.name_hash)
        return a->term.name_hash < b->term.name_hash ? -1 : 1;
    if (a->term.first != b->term.first)
        return a->term.first < b->term.first ? -1 : 1;
    return a->rank - b->rank;
}

static rw_status sort_terms(survey *self)
{
    size_t capacity = 0;
    for (int rank = 0; rank < self->comm->size; rank++) {
        const char *list = self->lists[rank].data;
        /* The terms end where the first name begins. */
        for (size_t offset = 0, end = self->lists[rank].bytes; offset < end; offset += sizeof(term)) {
            RWI_TRY(rwi_reserve(&self->terms, &capacity, self->term_count + 1, sizeof *self->terms));
            held_term *held = &self->terms[self->term_count++];
            memcpy(&held->term, list + offset, sizeof(term));
            held->name = list + held->term.name_offset;
            held->rank = rank;
            end = RWI_MIN(end, held->term.name_offset);
        }
    }
    if (self->terms)
        qsort(self->terms, self->term_count, sizeof *self->terms, compare_terms);
    return RW_OK;
}

static rw_status gather_terms(survey *self)
{
    rw_comm *comm = self->comm;
    uint64_t own = self->list_hashes[comm->rank] = XXH3_64bits(self->list, self->list_bytes);
    RWI_TRY(rwi_comm_share_blocks(comm, WHAT, self->list_hashes, NULL, sizeof own));
    bool speaks = true;
    for (int rank = 0; rank < comm->rank; rank++)
        speaks &= self->list_hashes[rank] != own;
    RWI_TRY(
        rw_comm_gather(comm, WHAT, RW_EVERY_RANK, self->list, speaks ? self->list_bytes : 0, &self->lists));
    return rw_comm_agree(comm, WHAT, sort_terms(self));
}

static bool same_shard(const term *a, const term *b)
{
    return a->name_hash == b->name_hash && a->first == b->first;
}

typedef struct witness {
    const survey *survey;
    const held_term *first_replica;
    uint64_t digest;
} witness;

static bool holds_digest(const void *context, int rank)
{
    const witness *seen = context;
    const survey *self = seen->survey;
    const held_term *end = self->terms + self->term_count;
    for (const held_term *at = seen->first_replica;
         at < end && same_shard(&at->term, &seen->first_replica->term); at++) {
        if (at->term.digest == seen->digest && self->list_hashes[at->rank] == self->list_hashes[rank])
            return true;
    }
    return false;
}

static rw_status report_drift(const survey *self, const held_term *one, const held_term *other)
{
    rwi_rank_list ones =
        rwi_list_ranks(self->comm->size, holds_digest, &(witness){self, one, one->term.digest});
    rwi_rank_list others =
        rwi_list_ranks(self->comm->size, holds_digest, &(witness){self, one, other->term.digest});
    return rwi_fail(RW_ERR_MISMATCH,
                    "replicas of \"%s\" differ: digest %016" PRIx64 " on %s, but %016" PRIx64
                    " on %s; replicas must start equal and take the same updates",
                    one->name, one->term.digest, ones.text, other->term.digest, others.text);
}

/* Adds up the tensor whose terms start at `*index`, moves past them, and leaves the digest in each. */
static rw_status add_up_tensor(survey *self, size_t *index, uint64_t *total)
{
    held_term *first = &self->terms[*index], *end = first, *shard = NULL;
    uint64_t digest = 0, covered = 0;
    for (; end < self->terms + self->term_count && end->term.name_hash == first->term.name_hash; end++) {
        bool is_replica = shard && same_shard(&shard->term, &end->term);
        if (end->term.form != first->term.form || (is_replica && end->term.count != shard->term.count))
            return rwi_fail(RW_ERR_MISMATCH,
                            "ranks %d and %d disagree on the type, shape or shards of \"%s\"",
                            (is_replica ? shard : first)->rank, end->rank, first->name);
        if (is_replica && end->term.digest != shard->term.digest)
            return report_drift(self, shard, end);
        if (!is_replica) {
            shard = end;
            digest += end->term.digest;
            covered += (uint64_t)end->term.count;
        }
    }
    if (covered != (uint64_t)first->term.global_count)
        return rwi_fail(RW_ERR_MISMATCH,
                        "the shards of \"%s\" hold %" PRIu64 " of its %" PRId64
                        " elements; they must cover it once",
                        first->name, covered, first->term.global_count);
    *total += rw_digest_named(first->name, digest);
    for (held_term *at = first; at < end; at++)
        at->term.digest = digest;
    *index = (size_t)(end - self->terms);
    return RW_OK;
}

static int compare_name_hash(const void *hash, const void *held)
{
    uint64_t wanted = *(const uint64_t *)hash, found = ((const held_term *)held)->term.name_hash;
    return (wanted > found) - (wanted < found);
}

static rw_status add_up(survey *self, size_t own_count, uint64_t *each, uint64_t *total)
{
    uint64_t sum = 0;
    for (size_t index = 0; index < self->term_count;)
        RWI_TRY(add_up_tensor(self, &index, &sum));
    for (size_t i = 0; each && self->terms && i < own_count; i++) {
        const held_term *found = bsearch(&((const term *)self->list)[i].name_hash, self->terms,
                                         self->term_count, sizeof *self->terms, compare_name_hash);
        each[i] = found ? found->term.digest : 0;
    }
    if (total)
        *total = sum;
    return RW_OK;
}

rw_status rw_digest_tensors(rw_comm *comm, const rw_tensor *tensors, size_t count, uint64_t *each,
                            uint64_t *total)
{
    RWI_REQUIRE(comm);
    survey self = {.comm = comm};
    rw_status listed = list_own_terms(&self, tensors, count);
    rw_status status = rw_comm_agree(comm, WHAT, listed);
    if (status == RW_OK && listed == RW_OK) {
        status = gather_terms(&self);
        if (status == RW_OK)
            status = rw_comm_agree(comm, WHAT, add_up(&self, count, each, total));
    }
    free(self.terms);
    free(self.lists);
    free(self.list_hashes);
    free(self.list);
    return status;
}
