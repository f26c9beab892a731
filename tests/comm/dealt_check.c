/* Sums in both orders and every form, against plain recursive and serial ones. */
#include "sum_check.h"

#include "ranks.h"
#include "testing.h"

#include "base/half.h"
#include "base/memory.h"
#include "comm/comm.h"

#include <rankwise/data.h>
#include <rankwise/tree_sum.h>

#include <math.h>

#define TRY(call) rank_expect((call) == RW_OK)

/* Magnitudes far apart, so that almost any other order of addition rounds differently. */
static float value_at(int64_t leaf, size_t element)
{
    uint64_t seed = (uint64_t)leaf * 1009 + element % 97, bits = testing_random(&seed);
    return ldexpf((float)(int32_t)bits, (int)(bits >> 60) - 40);
}

static float plain_sum(rw_sum_order order, size_t element, int64_t first, int64_t count)
{
    float total = value_at(first, element);
    if (order == RW_SUM_SERIAL || count == 1) {
        for (int64_t leaf = 1; leaf < count; leaf++)
            total += value_at(first + leaf, element);
        return total;
    }
    int64_t half = 1;
    while (2 * half < count)
        half *= 2;
    return plain_sum(order, element, first, half) + plain_sum(order, element, first + half, count - half);
}

/* A device whose addresses are the host's with a bit flipped, so that touching one would crash. */
static void *flip(const void *address)
{
    return address ? (void *)((uintptr_t)address ^ (uintptr_t)1 << 62) : NULL; /* NOLINT(*-int-to-ptr) */
}

static void *device_allocate(void *comm, size_t bytes, size_t alignment)
{
    (void)comm, (void)alignment;
    return flip(malloc(bytes));
}

static void device_release(void *comm, void *memory, size_t bytes)
{
    (void)comm, (void)bytes;
    free(flip(memory));
}

static rw_status device_add(void *comm, void *out, const void *left, const rw_leaf_piece *pieces,
                            size_t count, size_t elements)
{
    (void)comm;
    for (size_t i = 0; i < elements; i++) {
        float total = left ? ((const float *)flip(left))[i] : -0.0f;
        for (const rw_leaf_piece *piece = pieces; piece < pieces + count; piece++) {
            if (i >= piece->offset && i < piece->offset + piece->elements)
                total += ((const float *)flip(piece->data))[i - piece->offset];
        }
        ((float *)flip(out))[i] = total;
    }
    return RW_OK;
}

static rw_status device_exchange(void *comm, const rw_message *sends, size_t send_count,
                                 const rw_message *receives, size_t receive_count)
{
    rw_message *all = calloc(send_count + receive_count, sizeof *all);
    if (!all)
        abort();
    for (size_t i = 0; i < send_count + receive_count; i++) {
        all[i] = i < send_count ? sends[i] : receives[i - send_count];
        all[i].data = flip(all[i].data);
    }
    rw_status status = rwi_comm_exchange(comm, "a device", all, send_count, all + send_count, receive_count);
    free(all);
    return status;
}

typedef struct trial {
    rw_comm *comm;
    rw_tree_sum_options options;
    rw_tree_sum *sum;
    float *leaf, *whole, *slice;
    rw_leaf_piece pieces[2];
} trial;

static void *address_of(const trial *self, void *memory)
{
    return self->options.device ? flip(memory) : memory;
}

/* Odd leaves come in two pieces. Returns how many there are. */
static size_t make_leaf(trial *self, int64_t number)
{
    size_t elements = self->options.elements, cut = number % 2 ? elements / 3 : elements;
    for (size_t i = 0; i < elements; i++)
        self->leaf[i] = value_at(number, i);
    self->pieces[0] = (rw_leaf_piece){0, cut, RW_FLOAT32, address_of(self, self->leaf)};
    self->pieces[1] = (rw_leaf_piece){cut, elements - cut, RW_FLOAT32, address_of(self, self->leaf + cut)};
    return 1 + (size_t)(number % 2);
}

static bool holds_sum(const trial *self, int64_t total)
{
    for (size_t i = 0; i < self->options.elements; i++) {
        float expected = i < 97 ? plain_sum(self->options.order, i, 0, total) : self->whole[i - 97];
        if (rwi_float_bits(self->whole[i]) != rwi_float_bits(expected))
            return false;
    }
    return true;
}

static rw_status check_total(trial *self, int64_t total)
{
    int rank = rw_comm_rank(self->comm), size = rw_comm_size(self->comm);
    rw_leaf_range range = {.total = total};
    TRY(rw_microbatch_range(total, rank, size, &range.first, &range.count));
    bool takes_turns = self->options.round_robin, scatters = self->options.scatters;
    int64_t stride = takes_turns ? size : 1;
    range.first = takes_turns ? rank : range.first;
    bool keeps_last = range.count > 0 && (total % 3 || self->options.repeatable) &&
                      (!takes_turns || range.count == (total + size - 1) / size);

    memset(self->whole, 0xFF, self->options.elements * sizeof(float));
    TRY(rw_tree_sum_begin(self->sum, range, address_of(self, scatters ? self->slice : self->whole)));
    for (int64_t i = 0; i < range.count - keeps_last; i++)
        TRY(rw_tree_sum_add_pieces(self->sum, self->pieces, make_leaf(self, range.first + i * stride)));
    if (self->options.repeatable) /* A wrong guess comes first. */
        TRY(rw_tree_sum_finish_with(self->sum, self->pieces, keeps_last ? make_leaf(self, total + rank) : 0));
    size_t count = keeps_last ? make_leaf(self, range.first + (range.count - 1) * stride) : 0;
    TRY(total % 3 || self->options.repeatable ? rw_tree_sum_finish_with(self->sum, self->pieces, count)
                                              : rw_tree_sum_finish(self->sum));
    if (scatters)
        TRY(rw_tree_sum_gather(self->sum, address_of(self, self->slice), address_of(self, self->whole)));
    rank_expect(holds_sum(self, total));
    return RW_OK;
}

rw_status check_dealt_sums(rw_comm *comm, const int *totals, size_t elements, int form)
{
    size_t slice = (elements + (size_t)rw_comm_size(comm) - 1) / (size_t)rw_comm_size(comm);
    rw_sum_device device = {
        sizeof device, {comm, device_allocate, device_release}, device_add, device_exchange};
    trial self = {.comm = comm,
                  .options = {.struct_size = sizeof self.options,
                              .dtype = RW_FLOAT32,
                              .elements = elements,
                              .round_robin = form % 3 > 0,
                              .order = form % 3 == 2 ? RW_SUM_SERIAL : RW_SUM_TREE,
                              .scatters = form / 3 % 3 == 1,
                              .repeatable = form / 3 % 3 == 2,
                              .frees_buffers = form % 2,
                              .is_unchecked = form % 4 == 3,
                              .device = form / 9 ? &device : NULL},
                  .leaf = malloc((elements + 1) * sizeof(float)),
                  .whole = malloc((elements + 1) * sizeof(float)),
                  .slice = malloc(RWI_MAX(slice, 1) * sizeof(float))};
    if (!self.leaf || !self.whole || !self.slice)
        abort();
    rw_status status = rw_tree_sum_create_with(comm, &self.options, &self.sum);
    for (; *totals && status == RW_OK; totals++)
        status = check_total(&self, *totals);
    rw_tree_sum_destroy(self.sum);
    free(self.leaf);
    free(self.whole);
    free(self.slice);
    return status;
}
