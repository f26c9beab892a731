/* The shape of the tree: which runs of leaves are nodes, and which nodes are siblings. */
#ifndef RWI_COMM_TREE_H
#define RWI_COMM_TREE_H

#include <rankwise/tree_sum.h>

/* A range of leaves is at most two subtrees of each height. */
#define RWI_TREE_MAX_STACK 66

/* Finished subtrees that wait for their siblings, like the set bits of a binary counter. */
typedef struct rwi_tree_stack {
    int64_t total;
    rw_sum_order order;
    int depth;
    struct {
        int64_t first, count;
    } nodes[RWI_TREE_MAX_STACK];
} rwi_tree_stack;

/* Pushes the next subtree, joins siblings, and returns how many additions that calls for. */
int rwi_tree_push(rwi_tree_stack *stack, int64_t first, int64_t count);

/* The leaves in the largest node that starts at `first` and ends by `end`. The last nodes are short. */
int64_t rwi_tree_largest_node(int64_t total, int64_t first, int64_t end);

/* The leaves that the ranks before `rank` hold of an even split, in which the first ranks take one more. */
int64_t rwi_tree_leaves_before(int64_t count, int rank, int size);

#endif
