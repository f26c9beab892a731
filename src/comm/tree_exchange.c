/* Finishing a tree sum across ranks. The tensor is cut into slices, dealt to the ranks in rounds. In each
 * round a rank receives its slice of every subtree, finishes the tree on it, and sends the result to all.
 * Rounds bound the memory and keep a slice in cache; one round's results travel with the next one's subtrees.
 */
#include "base/memory.h"
#include "comm/tree_sum.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define WHAT "the tree sum"
#define DEFAULT_SLICE_BYTES ((size_t)1 << 20)
#define MIN_SLICE_BYTES 4096
#define MAX_INBOX_BYTES ((size_t)64 << 20)
#define CACHE_LINE_BYTES 64

static rw_status count_leaves(const rw_leaf_range *ranges, int size, int64_t *leaves_by_rank)
{
    int64_t next = 0;
    for (int rank = 0; rank < size; rank++) {
        if (ranges[rank].count > 0 && ranges[rank].first != next)
            return rwi_fail(RW_ERR_MISMATCH,
                            "rank %d's leaves start at %" PRId64 ", but the ranks before it hold %" PRId64
                            "; the ranges must follow each other in rank order",
                            rank, ranges[rank].first, next);
        leaves_by_rank[rank] = ranges[rank].count;
        next += ranges[rank].count;
    }
    if (next != ranges[0].total)
        return rwi_fail(RW_ERR_MISMATCH,
                        "the ranks hold %" PRId64 " of a sum's %" PRId64 " leaves; cover them all", next,
                        ranges[0].total);
    return RW_OK;
}

/* Equal slices, as long as the transport likes but no longer than the inbox allows. */
static size_t choose_slice_elements(const rw_tree_sum *sum)
{
    size_t liked = sum->comm->link->transport.slice_bytes;
    size_t bytes = RWI_MIN(liked ? liked : DEFAULT_SLICE_BYTES, MAX_INBOX_BYTES / sum->plan->subtree_count);
    size_t size = (size_t)sum->comm->size, line = CACHE_LINE_BYTES / sum->element_bytes;
    size_t round_elements = RWI_MAX(bytes, MIN_SLICE_BYTES) / sum->element_bytes * size;
    size_t slices = RWI_MAX((sum->elements + round_elements - 1) / round_elements, 1) * size;
    size_t elements = ((sum->elements + slices - 1) / slices + line - 1) / line * line;
    return RWI_MAX(elements, MIN_SLICE_BYTES / sum->element_bytes);
}

/* The most messages that a round sends, or receives. */
static size_t message_limit(const rw_tree_sum *sum)
{
    size_t size = (size_t)sum->comm->size;
    return RWI_MAX((size_t)sum->stack.depth * size, sum->plan->subtree_count) + size;
}

static rw_status make_plan(rw_tree_sum *sum)
{
    int size = sum->comm->size;
    int64_t *leaves_by_rank = rwi_calloc((size_t)size, sizeof *leaves_by_rank);
    rw_status status = leaves_by_rank ? count_leaves(sum->ranges, size, leaves_by_rank) : RW_ERR_NOMEM;
    if (status == RW_OK)
        status = rw_tree_plan_create(leaves_by_rank, size, &sum->plan);
    free(leaves_by_rank);
    RWI_TRY(status);

    sum->slice_elements = choose_slice_elements(sum);
    free(sum->messages);
    sum->messages = rwi_calloc(2 * message_limit(sum), sizeof *sum->messages);
    if (!sum->messages)
        return RW_ERR_NOMEM;
    if (size == 1)
        return RW_OK;
    return rwi_tree_sum_reserve(sum, &sum->inbox,
                                sum->plan->subtree_count * sum->slice_elements * sum->element_bytes);
}

/* Learns every rank's range, and plans again only if one has changed. */
static rw_status update_plan(rw_tree_sum *sum)
{
    rw_comm *comm = sum->comm;
    rw_leaf_range *latest = sum->ranges + comm->size;
    size_t bytes = (size_t)comm->size * sizeof *latest;
    latest[comm->rank] = sum->leaves;
    RWI_TRY(rwi_comm_share_blocks(comm, WHAT, latest, NULL, sizeof *latest));
    if (sum->plan && memcmp(latest, sum->ranges, bytes) == 0)
        return RW_OK;

    memcpy(sum->ranges, latest, bytes);
    free(sum->plan);
    sum->plan = NULL;
    rw_status planned = make_plan(sum), status = rw_comm_agree(comm, "planning " WHAT, planned);
    if (status == RW_OK)
        return planned;
    free(sum->plan);
    sum->plan = NULL;
    return status;
}

typedef struct slice {
    size_t offset, bytes;
} slice;

static slice slice_of(const rw_tree_sum *sum, size_t round, int owner)
{
    size_t first =
        RWI_MIN((round * (size_t)sum->comm->size + (size_t)owner) * sum->slice_elements, sum->elements);
    return (slice){first * sum->element_bytes,
                   RWI_MIN(sum->slice_elements, sum->elements - first) * sum->element_bytes};
}

static char *inbox_row(const rw_tree_sum *sum, size_t subtree)
{
    return sum->inbox.memory + subtree * sum->slice_elements * sum->element_bytes;
}

/* Sends round - 1's results and this round's subtrees. Past the last round the slices are empty. */
static rw_status exchange_round(rw_tree_sum *sum, size_t round)
{
    rw_comm *comm = sum->comm;
    rw_message *sends = sum->messages, *receives = sends + message_limit(sum);
    size_t send_count = 0, receive_count = 0;
    /* Each rank starts with its neighbour, so that they do not all call on rank 0 first. */
    for (int64_t distance = 1; distance < comm->size; distance++) {
        int peer = (int)((comm->rank + distance) % comm->size);
        if (round > 0) {
            slice mine = slice_of(sum, round - 1, comm->rank), theirs = slice_of(sum, round - 1, peer);
            sends[send_count++] = (rw_message){peer, sum->result + mine.offset, mine.bytes};
            receives[receive_count++] = (rw_message){peer, sum->result + theirs.offset, theirs.bytes};
        }
        slice theirs = slice_of(sum, round, peer);
        for (int level = 0; level < sum->stack.depth; level++)
            sends[send_count++] =
                (rw_message){peer, (char *)sum->values[level] + theirs.offset, theirs.bytes};
    }
    size_t bytes = slice_of(sum, round, comm->rank).bytes;
    for (size_t i = 0; i < sum->plan->subtree_count; i++) {
        if (sum->plan->subtrees[i].rank != comm->rank)
            receives[receive_count++] = (rw_message){sum->plan->subtrees[i].rank, inbox_row(sum, i), bytes};
    }
    return rwi_comm_exchange(comm, WHAT, sends, send_count, receives, receive_count);
}

/* A sum lands in its left operand's row of the inbox, and the last one in the result. */
static void finish_slice(rw_tree_sum *sum, slice mine)
{
    struct {
        const char *value;
        size_t row;
    } stack[RWI_TREE_MAX_STACK] = {{NULL, 0}};
    size_t elements = mine.bytes / sum->element_bytes, last = sum->plan->subtree_count - 1;
    int depth = 0, next_own = 0;
    for (size_t i = 0; i <= last; i++) {
        const rw_subtree *subtree = &sum->plan->subtrees[i];
        bool own = subtree->rank == sum->comm->rank;
        stack[depth].value = own ? sum->values[next_own++] + mine.offset : inbox_row(sum, i);
        stack[depth++].row = i;
        for (int left = subtree->additions; left > 0 && depth > 1; left--, depth--) {
            char *out =
                i == last && depth == 2 ? sum->result + mine.offset : inbox_row(sum, stack[depth - 2].row);
            sum->kernels->add(out, stack[depth - 2].value, stack[depth - 1].value, sum->dtype, elements);
            stack[depth - 2].value = out;
        }
    }
    /* A lone subtree has been through the kernel, and so has canonical NaNs, unless it is a borrowed leaf. */
    if (last == 0 && (stack[0].value != sum->result + mine.offset || sum->leaves.total == 1))
        sum->kernels->add(sum->result + mine.offset, NULL, stack[0].value, sum->dtype, elements);
}

rw_status rwi_tree_sum_exchange(rw_tree_sum *sum, rw_status local)
{
    rw_comm *comm = sum->comm;
    RWI_TRY(rwi_comm_call(comm, local, NULL, "a tree sum of %" PRId64 " leaves of %zu %s elements",
                          sum->leaves.total, sum->elements, rw_dtype_name(sum->dtype)));
    RWI_TRY(update_plan(sum));
    for (size_t round = 0;; round++) {
        RWI_TRY(exchange_round(sum, round));
        if (slice_of(sum, round, 0).bytes == 0)
            return RW_OK;
        finish_slice(sum, slice_of(sum, round, comm->rank));
    }
}
