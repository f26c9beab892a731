#include "comm/tree.h"

#include "base/memory.h"

#include <inttypes.h>

int rwi_tree_push(rwi_tree_stack *stack, int64_t first, int64_t count)
{
    int additions = 0;
    for (; stack->depth > 0; additions++) {
        int64_t left_first = stack->nodes[stack->depth - 1].first;
        int64_t left_count = stack->nodes[stack->depth - 1].count;
        bool is_left_child = left_first % (2 * left_count) == 0;
        bool completes_it = count == left_count || first + count == stack->total;
        if (stack->order == RW_SUM_TREE && !(is_left_child && completes_it))
            break;
        first = left_first;
        count += left_count;
        stack->depth--;
    }
    stack->nodes[stack->depth].first = first;
    stack->nodes[stack->depth++].count = count;
    return additions;
}

int64_t rwi_tree_largest_node(int64_t total, int64_t first, int64_t end)
{
    int64_t width = first ? first & -first : RW_TREE_MAX_LEAVES;
    while (RWI_MIN(first + width, total) > end)
        width /= 2;
    return RWI_MIN(width, total - first);
}

int64_t rwi_tree_leaves_before(int64_t count, int rank, int size)
{
    return rank * (count / size) + RWI_MIN(rank, count % size);
}

/* Counts the subtrees into `plan`, and lists them too unless `subtrees` is NULL. */
static void walk_subtrees(const int64_t *leaves_by_rank, int ranks, int64_t total, rw_subtree *subtrees,
                          rw_tree_plan *plan)
{
    *plan = (rw_tree_plan){.subtrees = subtrees};
    rwi_tree_stack stack = {.total = total};
    int64_t first = 0;
    for (int rank = 0; rank < ranks; rank++) {
        int held = 0;
        for (int64_t end = first + leaves_by_rank[rank]; first < end; held++) {
            int64_t count = rwi_tree_largest_node(total, first, end);
            if (subtrees)
                subtrees[plan->subtree_count] =
                    (rw_subtree){first, count, rank, rwi_tree_push(&stack, first, count)};
            plan->subtree_count++;
            first += count;
        }
        plan->most_subtrees = RWI_MAX(plan->most_subtrees, held);
    }
    /* Half of an all-reduce's traffic scatters one tensor from each rank, and half gathers the result. */
    plan->traffic = ranks > 1 ? ((double)plan->subtree_count / ranks + 1) / 2 : 0;
}

rw_status rw_tree_plan_create(const int64_t *leaves_by_rank, int ranks, rw_tree_plan **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(leaves_by_rank);
    int64_t total = 0;
    for (int rank = 0; rank < ranks; rank++) {
        if (leaves_by_rank[rank] < 0 || leaves_by_rank[rank] > RW_TREE_MAX_LEAVES - total)
            return rwi_fail(RW_ERR_INVALID,
                            "rank %d holds %" PRId64 " leaves; a sum has 1 to %" PRId64 " in all", rank,
                            leaves_by_rank[rank], RW_TREE_MAX_LEAVES);
        total += leaves_by_rank[rank];
    }
    if (total == 0)
        return rwi_fail(RW_ERR_INVALID, "no rank holds a leaf; a sum needs at least one");

    rw_tree_plan counted;
    walk_subtrees(leaves_by_rank, ranks, total, NULL, &counted);
    rw_tree_plan *plan = rwi_calloc(1, sizeof *plan + counted.subtree_count * sizeof(rw_subtree));
    if (!plan)
        return RW_ERR_NOMEM;
    walk_subtrees(leaves_by_rank, ranks, total, (rw_subtree *)(plan + 1), plan);
    *out = plan;
    return RW_OK;
}
