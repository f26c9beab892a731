/* Digests of tensors that are spread over ranks, and the check that replicas agree.
 *
 * A hash of each shard picks a rank for its replicas to meet at. The distinct shards then add up on their way
 * to rank 0, which shares the totals. Terms merge wherever they meet, so no rank sees every shard. */
#include "comm/digest_ranks.h"

#include "base/memory.h"

#include <rankwise/digest.h>

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

typedef struct term_list {
    rwi_term *terms;
    size_t count, capacity;
} term_list;

typedef enum phase {
    MEETING_REPLICAS,
    ADDING_SHARDS
} phase;

static rw_status describe(const rw_tensor *tensor, const uint64_t *known, int rank, rwi_term *out)
{
    *out = (rwi_term){.first = -1, .holder = rank};
    if (known)
        out->digest = *known;
    else
        RWI_TRY(rw_digest_shard(tensor->shard, tensor->dtype, tensor->data, &out->digest));
    out->name_hash = XXH3_64bits(tensor->name, strlen(tensor->name));
    size_t shape_bytes = (size_t)rw_shard_global_ndim(tensor->shard) * sizeof(int64_t);
    out->form = XXH3_64bits_withSeed(rw_shard_global_shape(tensor->shard), shape_bytes, tensor->dtype);
    out->count = (uint64_t)rw_shard_local_count(tensor->shard);
    out->global_count = (uint64_t)rw_shard_global_count(tensor->shard);
    return out->count ? rw_shard_indices(tensor->shard, 0, &out->first, 1) : RW_OK;
}

/* Never leaves the list NULL. */
static rw_status reserve(term_list *list, size_t count)
{
    return rwi_reserve(&list->terms, &list->capacity, RWI_MAX(count, 1), sizeof *list->terms);
}

static rw_status describe_all(const rw_tensor *tensors, const uint64_t *known, size_t count, int rank,
                              term_list *own)
{
    if (count > 0)
        RWI_REQUIRE(tensors);
    RWI_TRY(reserve(own, count));
    for (; own->count < count; own->count++) {
        const rw_tensor *tensor = &tensors[own->count];
        RWI_REQUIRE(tensor->name);
        rw_status status = describe(tensor, known ? &known[own->count] : NULL, rank, &own->terms[own->count]);
        if (status != RW_OK)
            return rwi_fail(status, "\"%s\": %s", tensor->name, rw_last_error());
    }
    return RW_OK;
}

static void merge(term_list *list, phase now)
{
    qsort(list->terms, list->count, sizeof *list->terms, rwi_compare_terms);
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        rwi_term next = list->terms[i], *last = &list->terms[kept ? kept - 1 : 0];
        if (!kept || last->name_hash != next.name_hash || last->first != next.first) {
            list->terms[kept++] = next;
            continue;
        }
        last->is_faulty |= next.is_faulty || last->form != next.form;
        if (now == MEETING_REPLICAS) {
            last->is_faulty |= last->count != next.count || last->digest != next.digest;
        } else {
            last->is_faulty |= !rwi_add_fits(last->count, next.count, &last->count);
            last->digest += next.digest;
        }
    }
    list->count = kept;
}

/* How many ranks upward, wrapping round, the term has yet to go. */
static int64_t distance_left(const rw_comm *comm, const rwi_term *term, phase now)
{
    uint64_t size = (uint64_t)comm->size, home = 0;
    if (now == MEETING_REPLICAS)
        home = XXH3_64bits_withSeed(&term->first, sizeof term->first, term->name_hash) % size;
    return (int64_t)((home + size - (uint64_t)comm->rank) % size);
}

/* Passes on the terms whose way includes this hop, and takes in those of the rank as far below. */
static rw_status take_hop(rw_comm *comm, term_list *list, phase now, int64_t hop)
{
    size_t staying = 0;
    for (size_t i = 0; i < list->count; i++) {
        rwi_term term = list->terms[i];
        if (!(distance_left(comm, &term, now) & hop)) {
            list->terms[i] = list->terms[staying];
            list->terms[staying++] = term;
        }
    }
    int above = (int)((comm->rank + hop) % comm->size);
    int below = (int)((comm->rank - hop + comm->size) % comm->size);
    size_t leaving = list->count - staying, arriving = 0;
    RWI_TRY(rwi_comm_exchange(comm, RWI_DIGEST_WHAT, &(rw_message){above, &leaving, sizeof leaving}, 1,
                              &(rw_message){below, &arriving, sizeof arriving}, 1));
    rw_status status = reserve(list, list->count + arriving);
    if (status != RW_OK)
        return rwi_comm_break(comm, status);
    rw_message send = {above, list->terms + staying, leaving * sizeof(rwi_term)};
    rw_message receive = {below, list->terms + list->count, arriving * sizeof(rwi_term)};
    RWI_TRY(rwi_comm_exchange(comm, RWI_DIGEST_WHAT, &send, 1, &receive, 1));
    memmove(send.data, receive.data, receive.bytes);
    list->count = staying + arriving;
    return RW_OK;
}

static rw_status send_home(rw_comm *comm, term_list *list, phase now)
{
    merge(list, now);
    for (int64_t hop = 1; hop < comm->size; hop *= 2) {
        RWI_TRY(take_hop(comm, list, now, hop));
        merge(list, now);
    }
    return RW_OK;
}

/* Turns this rank's terms into one for each tensor of the job, sorted by name hash, with `first` 0. */
static rw_status total_up(rw_comm *comm, term_list *list)
{
    RWI_TRY(send_home(comm, list, MEETING_REPLICAS));
    for (size_t i = 0; i < list->count; i++)
        list->terms[i].first = 0;
    RWI_TRY(send_home(comm, list, ADDING_SHARDS));
    RWI_TRY(rwi_comm_spread(comm, RWI_DIGEST_WHAT, 0, &list->count, sizeof list->count));
    RWI_TRY(rw_comm_agree(comm, RWI_DIGEST_WHAT, reserve(list, list->count)));
    return rwi_comm_spread(comm, RWI_DIGEST_WHAT, 0, list->terms, list->count * sizeof *list->terms);
}

static rw_status check_total(rw_comm *comm, const rwi_term *total, const rw_tensor *tensors, term_list *own)
{
    if (!total->is_faulty && total->count == total->global_count)
        return RW_OK;
    const char *name = "";
    size_t count = 0;
    for (size_t i = 0; i < own->count; i++) {
        if (own->terms[i].name_hash == total->name_hash) {
            name = tensors[i].name;
            own->terms[count++] = own->terms[i];
        }
    }
    return rwi_digest_explain(comm, total->holder, name, own->terms, count);
}

static int compare_name_hashes(const void *left, const void *right)
{
    uint64_t a = ((const rwi_term *)left)->name_hash, b = ((const rwi_term *)right)->name_hash;
    return (a > b) - (a < b);
}

/* Names never travel: each tensor's first holder adds its term of the whole digest. */
static rw_status name_totals(rw_comm *comm, term_list *totals, const rw_tensor *tensors, const term_list *own,
                             uint64_t *each, uint64_t *whole)
{
    uint64_t sum = 0, spare;
    for (size_t i = 0; i < own->count; i++) {
        rwi_term *total =
            bsearch(&own->terms[i], totals->terms, totals->count, sizeof *total, compare_name_hashes);
        if (each)
            each[i] = total ? total->digest : 0;
        if (total && total->holder == comm->rank) {
            sum += rw_digest_named(tensors[i].name, total->digest);
            total->holder = -1; /* A rank may list a name twice. */
        }
    }
    RWI_TRY(rwi_comm_add_up(comm, RWI_DIGEST_WHAT, &sum, &spare, 1));
    RWI_TRY(rwi_comm_spread(comm, RWI_DIGEST_WHAT, 0, &sum, sizeof sum));
    if (whole)
        *whole = sum;
    return RW_OK;
}

static rw_status digest_together(rw_comm *comm, const rw_tensor *tensors, term_list *own, term_list *totals,
                                 uint64_t *each, uint64_t *whole)
{
    memcpy(totals->terms, own->terms, own->count * sizeof *own->terms);
    totals->count = own->count;
    RWI_TRY(total_up(comm, totals));
    for (size_t i = 0; i < totals->count; i++)
        RWI_TRY(check_total(comm, &totals->terms[i], tensors, own));
    return name_totals(comm, totals, tensors, own, each, whole);
}

rw_status rwi_digest_tensors(rw_comm *comm, rw_status local, const rw_tensor *tensors, const uint64_t *known,
                             size_t count, uint64_t *each, uint64_t *total)
{
    term_list own = {0}, totals = {0};
    rw_status listed = local == RW_OK ? describe_all(tensors, known, count, comm->rank, &own) : local;
    if (listed == RW_OK)
        listed = reserve(&totals, count);
    rw_status status = rw_comm_agree(comm, RWI_DIGEST_WHAT, listed);
    if (status == RW_OK && listed == RW_OK)
        status = digest_together(comm, tensors, &own, &totals, each, total);
    free(totals.terms);
    free(own.terms);
    return status;
}

rw_status rw_digest_tensors(rw_comm *comm, const rw_tensor *tensors, size_t count, uint64_t *each,
                            uint64_t *total)
{
    RWI_REQUIRE(comm);
    return rwi_digest_tensors(comm, RW_OK, tensors, NULL, count, each, total);
}
