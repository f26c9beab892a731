#include "sum_check.h"

#include "ranks.h"
#include "testing.h"

#include <rankwise/tree_sum.h>

#include <math.h>

typedef struct trial {
    rw_comm *comm;
    rw_tree_sum *sum;
    size_t elements;
    float *leaves, *expected, *result;
    const void **pointers;
} trial;

static float recursive_sum(const float *leaves, size_t stride, int count)
{
    if (count == 1)
        return *leaves;
    int half = 1;
    while (2 * half < count)
        half *= 2;
    return recursive_sum(leaves, stride, half) + recursive_sum(leaves + half * stride, stride, count - half);
}

/* Random cuts leave some ranks empty, and give others awkward ranges. */
static rw_leaf_range own_range(const rw_comm *comm, int total, bool even)
{
    int rank = rw_comm_rank(comm), size = rw_comm_size(comm);
    uint64_t seed = (uint64_t)total;
    int first = 0, end = 0;
    for (int r = 0; r <= rank; r++) {
        first = end;
        end = even || r == size - 1 ? total * (r + 1) / size
                                    : first + (int)(testing_random(&seed) % (uint64_t)(total - first + 1));
    }
    return (rw_leaf_range){total, first, end - first};
}

static rw_status check_split(trial *self, rw_leaf_range range)
{
    size_t bytes = self->elements * sizeof(float);
    memset(self->result, 0xFF, bytes);
    rw_status status = rw_tree_sum_begin(self->sum, range, self->result);
    for (int64_t i = 0; i < range.count && status == RW_OK; i++)
        status = rw_tree_sum_add(self->sum, RW_FLOAT32, self->pointers[range.first + i]);
    status = rw_tree_sum_finish(self->sum);
    if (status != RW_OK)
        return status;
    rank_expect(memcmp(self->result, self->expected, bytes) == 0);

    memset(self->result, 0xFF, bytes);
    const void *first_leaf = self->pointers[range.first];
    if (first_leaf && range.count > 0 && range.total % 2)
        self->pointers[range.first] = memcpy(self->result, first_leaf, bytes);
    status = rw_tree_sum_reduce(self->sum, range, self->pointers + range.first, self->result);
    self->pointers[range.first] = first_leaf;
    rank_expect(status != RW_OK || memcmp(self->result, self->expected, bytes) == 0);
    return status;
}

static rw_status check_counts(trial *self, int most_leaves)
{
    /* Magnitudes far apart, so that almost any other order of addition rounds differently. */
    uint64_t seed = 1;
    for (size_t i = 0; i < (size_t)most_leaves * self->elements; i++) {
        uint64_t bits = testing_random(&seed);
        self->leaves[i] = ldexpf((float)(int32_t)bits, (int)(bits >> 60) - 40);
    }
    rw_status status = RW_OK;
    for (int total = 1; total <= most_leaves && status == RW_OK; total++) {
        self->pointers[total - 1] = self->leaves + (size_t)(total - 1) * self->elements;
        for (size_t i = 0; i < self->elements; i++)
            self->expected[i] = recursive_sum(self->leaves + i, self->elements, total);
        status = check_split(self, own_range(self->comm, total, true));
        if (status == RW_OK)
            status = check_split(self, own_range(self->comm, total, false));
    }
    return status;
}

rw_status check_tree_sums(rw_comm *comm, int most_leaves, size_t elements)
{
    trial self = {.comm = comm, .elements = elements};
    self.leaves = calloc(((size_t)most_leaves + 2) * elements, sizeof(float));
    self.pointers = calloc((size_t)most_leaves + 1, sizeof(void *));
    if (!self.leaves || !self.pointers)
        abort();
    self.expected = self.leaves + (size_t)most_leaves * elements;
    self.result = self.expected + elements;
    rw_status status = rw_tree_sum_create(comm, RW_FLOAT32, elements, &self.sum);
    if (status == RW_OK)
        status = check_counts(&self, most_leaves);
    rw_tree_sum_destroy(self.sum);
    free(self.pointers);
    free(self.leaves);
    return status;
}
