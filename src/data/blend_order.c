/* From positions to a blend's samples. This is frozen.
 *
 * A stage's parts are the leaves of a balanced tree. Of a node's first k positions its left half takes
 * k * left / total, rounded to the nearest, so each level strays by at most half a sample. */
#include "base/memory.h"
#include "data/blend.h"
#include "data/permutation.h"
#include "data/schedule.h"

#include <stdlib.h>
#include <string.h>

/* Positions are dealt down the tree this many at a time, so that each source permutes many at once. */
#define CHUNK 4096

__extension__ typedef unsigned __int128 wide;

/* The top of the tree over some parts. */
typedef struct node {
    size_t left_parts;
    uint64_t left_weight, weight;
    uint64_t left_taken; /* Of the positions that came before. */
    uint64_t remainder;  /* The left half takes the next position if its weight brings this to the whole. */
} node;

static node node_over(const rwi_part *parts, size_t count, uint64_t taken)
{
    const rwi_part *middle = &parts[count / 2], *last = &parts[count - 1];
    uint64_t left = middle->weight_before - parts->weight_before;
    uint64_t weight = last->weight_before + last->weight - parts->weight_before;
    wide owed = (wide)taken * left + weight / 2;
    uint64_t left_taken = (uint64_t)(owed / weight);
    return (node){count / 2, left, weight, left_taken, (uint64_t)owed - left_taken * weight};
}

static void count_below(const rw_blend *blend, const rwi_part *parts, size_t count, uint64_t taken,
                        uint64_t *read)
{
    if (count == 1) {
        read[parts->source - blend->sources] = parts->first + taken;
        return;
    }
    node top = node_over(parts, count, taken);
    count_below(blend, parts, top.left_parts, top.left_taken, read);
    count_below(blend, parts + top.left_parts, count - top.left_parts, taken - top.left_taken, read);
}

void rwi_mixture_count(const rw_blend *blend, const rwi_mixture *stage, uint64_t position, uint64_t *read)
{
    count_below(blend, stage->parts, stage->count, position - stage->start, read);
}

const rwi_mixture *rwi_blend_stage_at(const rw_blend *blend, uint64_t position)
{
    size_t low = 0, high = blend->stage_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(blend->stages[middle].start <= position ? &low : &high) = middle;
    }
    return &blend->stages[low];
}

rw_status rw_blend_usage(const rw_blend *blend, uint64_t consumed, rw_source_use *uses)
{
    RWI_REQUIRE(blend);
    RWI_REQUIRE(uses);
    RWI_TRY(rwi_check_position(consumed));
    uint64_t *read = rwi_calloc(blend->source_count, sizeof *read);
    if (!read)
        return RW_ERR_NOMEM;
    const rwi_mixture *now = rwi_blend_stage_at(blend, consumed);
    for (const rwi_mixture *stage = blend->stages; stage <= now; stage++)
        rwi_mixture_count(blend, stage, stage == now ? consumed : stage[1].start, read);
    for (size_t i = 0; i < blend->source_count; i++)
        uses[i] = (rw_source_use){.samples = read[i]};
    free(read);
    const rwi_part *last = &now->parts[now->count - 1];
    for (const rwi_part *part = now->parts; part <= last; part++)
        uses[part->source - blend->sources].share =
            (double)part->weight / (double)(last->weight_before + last->weight);
    return RW_OK;
}

/* A slot is a position's place in `picks`. */
typedef struct reading {
    const rw_blend *blend;
    rw_key key;
    rwi_feistel_kernel kernel;
    rw_pick *picks;
    uint16_t slots[CHUNK], right_slots[CHUNK];
} reading;

static void read_source(const reading *self, const rwi_source *source, uint64_t read, const uint16_t *slots,
                        size_t count)
{
    const uint64_t size = source->given.size, number = (uint64_t)(source - self->blend->sources);
    rw_key key = self->key;
    if (*source->first_name)
        key = rw_key_fold_name(rw_key_fold_name(key, "rankwise.source"), source->first_name);
    for (size_t done = 0, batch; done < count; done += batch) {
        uint64_t epoch = (read + done) / size, entry = (read + done) % size, indices[RWI_FEISTEL_BATCH];
        batch = RWI_MIN(RWI_MIN(count - done, size - entry), RWI_FEISTEL_BATCH);
        for (size_t i = 0; i < batch; i++)
            indices[i] = entry + i;
        if (!source->given.in_order)
            rwi_permute(self->kernel, rw_epoch_key(key, epoch), size, indices, batch);
        for (size_t i = 0; i < batch; i++)
            self->picks[slots[done + i]] = (rw_pick){number, indices[i], epoch};
    }
}

/* The slots are the next positions of these parts, which have had `taken` before. */
static void deal(reading *self, const rwi_part *parts, size_t part_count, uint64_t taken, uint16_t *slots,
                 size_t count)
{
    if (count == 0)
        return;
    if (part_count == 1) {
        read_source(self, parts->source, parts->first + taken, slots, count);
        return;
    }
    node top = node_over(parts, part_count, taken);
    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        top.remainder += top.left_weight;
        bool goes_left = top.remainder >= top.weight;
        top.remainder -= goes_left ? top.weight : 0;
        /* Writing to both sides spares a branch that could not be predicted. */
        slots[left] = self->right_slots[i - left] = slots[i];
        left += goes_left;
    }
    memcpy(slots + left, self->right_slots, (count - left) * sizeof *slots);
    deal(self, parts, top.left_parts, top.left_taken, slots, left);
    deal(self, parts + top.left_parts, part_count - top.left_parts, taken - top.left_taken, slots + left,
         count - left);
}

rw_status rw_blend_read(const rw_blend *blend, rw_key key, uint64_t position, rw_pick *picks, size_t count)
{
    RWI_REQUIRE(blend);
    RWI_TRY(rwi_check_position(position));
    if (count > 0)
        RWI_REQUIRE(picks);
    reading self; /* Clearing its slots would cost more than a short read. */
    self.blend = blend;
    self.key = key;
    RWI_TRY(rwi_feistel_select(&self.kernel));
    for (size_t done = 0, chunk; done < count; done += chunk) {
        const rwi_mixture *stage = rwi_blend_stage_at(blend, position + done);
        chunk = RWI_MIN(count - done, CHUNK);
        if (stage + 1 < blend->stages + blend->stage_count)
            chunk = RWI_MIN(chunk, stage[1].start - position - done);
        for (size_t i = 0; i < chunk; i++)
            self.slots[i] = (uint16_t)i;
        self.picks = picks + done;
        deal(&self, stage->parts, stage->count, position + done - stage->start, self.slots, chunk);
    }
    return RW_OK;
}

rw_status rw_blend_look_up(const rw_blend *blend, rw_key key, const uint64_t *positions, rw_pick *picks,
                           size_t count)
{
    if (count > 0) {
        RWI_REQUIRE(positions);
        RWI_REQUIRE(picks);
    }
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && positions[end] - positions[first] == end - first)
            end++;
        RWI_TRY(rw_blend_read(blend, key, positions[first], picks + first, end - first));
    }
    return RW_OK;
}
