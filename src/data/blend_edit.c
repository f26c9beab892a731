/* Carrying a blend on with other sources or weights. */
#include "base/memory.h"
#include "data/blend.h"
#include "data/schedule.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define REMEDY "use the same data, or name \"data\" in --allow-change"

/* A source of the past. */
typedef struct known {
    const rwi_source *source;
    uint64_t read;
    rwi_source *becomes; /* Its entry in the new blend. NULL until it has one. */
} known;

typedef struct edit {
    const rw_blend *past, *wanted;
    uint64_t position;
    bool allow_change, follows_positions;
    known *known;    /* By the past's numbers. */
    known **sorted;  /* The same, to search in. */
    known **matches; /* By the wanted numbers. NULL for a new source. */
    uint64_t *read;  /* By the new numbers. */
    rw_blend *blend;
} edit;

/* Of the stages that began before the position. */
static size_t history_length(const edit *self)
{
    return self->position
               ? (size_t)(rwi_blend_stage_at(self->past, self->position - 1) - self->past->stages) + 1
               : 0;
}

static void recall(edit *self)
{
    const rw_blend *past = self->past;
    for (size_t s = 0, count = history_length(self); s < count; s++)
        rwi_mixture_count(past, &past->stages[s], s + 1 < count ? past->stages[s + 1].start : self->position,
                          self->read);
    for (size_t i = 0; i < past->source_count; i++) {
        self->known[i] = (known){.source = &past->sources[i], .read = self->read[i]};
        self->sorted[i] = &self->known[i];
        self->read[i] = 0;
    }
}

static bool has_content_of(const rw_source *now, const rw_source *before)
{
    return now->size == before->size &&
           (!now->fingerprint || !before->fingerprint || now->fingerprint == before->fingerprint ||
            (now->has_former && now->former == before->fingerprint));
}

static void match(edit *self, size_t number, known *found)
{
    self->matches[number] = found;
    found->becomes = &self->blend->sources[number];
}

static rw_status check_unchanged(const edit *self, const rw_source *now, const known *found)
{
    const rw_source *before = &found->source->given;
    bool is_same = has_content_of(now, before) && now->in_order == before->in_order;
    if (is_same || (found->read == 0 && self->allow_change))
        return RW_OK;
    const char *remedy = found->read == 0
                             ? REMEDY
                             : "restore it, or give it a new name, under which it starts afresh, "
                               "and name \"data\" in --allow-change";
    if (now->in_order != before->in_order)
        return rwi_fail(RW_ERR_MISMATCH, "the run has the source \"%.200s\" %s, and now it is not; %s",
                        now->name, before->in_order ? "in order" : "shuffled", remedy);
    if (now->size != before->size)
        return rwi_fail(RW_ERR_MISMATCH,
                        "the source \"%.200s\" has changed: it has %" PRIu64 " samples, and had %" PRIu64
                        "; %s",
                        now->name, now->size, before->size, remedy);
    return rwi_fail(
        RW_ERR_MISMATCH,
        "the source \"%.200s\" has changed: its content differs from what the run has recorded; %s",
        now->name, remedy);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp((*(known *const *)left)->source->given.name, (*(known *const *)right)->source->given.name);
}

static rw_status match_names(edit *self)
{
    size_t count = self->past->source_count;
    qsort(self->sorted, count, sizeof(known *), compare_names);
    for (size_t i = 0; i < self->wanted->present_count; i++) {
        const known *sought = &(known){.source = &self->wanted->sources[i]};
        known **found = bsearch(&sought, self->sorted, count, sizeof(known *), compare_names);
        if (found) {
            RWI_TRY(check_unchanged(self, &sought->source->given, *found));
            match(self, i, *found);
        }
    }
    return RW_OK;
}

/* The latest sources come first in a blend, and so among equals here. */
static int compare_sizes(const void *left, const void *right)
{
    const rwi_source *a = (*(known *const *)left)->source, *b = (*(known *const *)right)->source;
    if (a->given.size != b->given.size)
        return a->given.size < b->given.size ? -1 : 1;
    return (a > b) - (a < b);
}

static size_t first_of_size(const edit *self, uint64_t size)
{
    size_t low = 0, high = self->past->source_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (self->sorted[middle]->source->given.size < size)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Only plain data sets are taken for one another without a fingerprint, since they have nothing else. */
static bool is_renamed(const rw_source *now, const rw_source *before)
{
    bool is_told = (now->fingerprint && before->fingerprint) || (!*now->name && !*before->name);
    return is_told && has_content_of(now, before) && now->in_order == before->in_order;
}

static void match_contents(edit *self)
{
    size_t count = self->past->source_count;
    qsort(self->sorted, count, sizeof(known *), compare_sizes);
    for (size_t i = 0; i < self->wanted->present_count; i++) {
        const rw_source *now = &self->wanted->sources[i].given;
        for (size_t k = first_of_size(self, now->size);
             !self->matches[i] && k < count && self->sorted[k]->source->given.size == now->size; k++) {
            if (!self->sorted[k]->becomes && is_renamed(now, &self->sorted[k]->source->given))
                match(self, i, self->sorted[k]);
        }
    }
}

/* A replacement of the same size takes the old set's place in its order. It gets an entry of its own, so that
 * the earlier stages still say what they read. All streams have one size, which says nothing of them. */
static rw_status match_plain(edit *self)
{
    const rw_source *now = &self->wanted->sources[0].given, *before = &self->past->sources[0].given;
    bool was_plain = rwi_blend_is_plain(self->past);
    bool is_same = was_plain && has_content_of(now, before) && now->in_order == before->in_order;
    bool is_stream = now->size == RW_MAX_SAMPLES;
    if (was_plain && !self->allow_change && is_stream != (before->size == RW_MAX_SAMPLES))
        return rwi_fail(RW_ERR_MISMATCH, "the data is %s stream, unlike what the run has trained on; " REMEDY,
                        is_stream ? "a" : "no");
    if (was_plain && !self->allow_change && now->size != before->size)
        return rwi_fail(RW_ERR_MISMATCH,
                        "the data set has %" PRIu64 " samples, but the run has trained on one of %" PRIu64
                        "; " REMEDY,
                        now->size, before->size);
    if (was_plain && !self->allow_change && !is_same)
        return rwi_fail(RW_ERR_MISMATCH,
                        "the data set's content differs from what the run has trained on; " REMEDY);
    bool has_followed = !*self->past->sources[0].first_name && self->known[0].read == self->position;
    if (self->follows_positions && !(is_same && has_followed))
        self->read[0] = self->position;
    else if (is_same)
        match(self, 0, &self->known[0]);
    else if (was_plain && now->size == before->size && !is_stream)
        self->matches[0] = &self->known[0];
    else
        match_contents(self);
    return RW_OK;
}

static rw_status add_sources(edit *self)
{
    rw_blend *blend = self->blend;
    for (size_t i = 0; i < self->wanted->present_count; i++) {
        rw_source source = self->wanted->sources[i].given;
        const known *found = self->matches[i];
        if (found && found->becomes && !source.fingerprint && source.size == found->source->given.size)
            source.fingerprint = found->source->given.fingerprint;
        if (found)
            self->read[i] = found->read;
        RWI_TRY(rwi_blend_add_source(blend, &source, found ? found->source->first_name : source.name));
    }
    blend->present_count = blend->source_count;
    for (known *left = self->known; left < self->known + self->past->source_count; left++) {
        if (!left->becomes) {
            left->becomes = &blend->sources[blend->source_count];
            RWI_TRY(rwi_blend_add_source(blend, &left->source->given, left->source->first_name));
        }
    }
    return RW_OK;
}

static rwi_source *successor(const edit *self, const rwi_part *past_part)
{
    return self->known[past_part->source - self->past->sources].becomes;
}

static rw_status add_stages(edit *self)
{
    const rw_blend *past = self->past, *wanted = self->wanted;
    rwi_mixture *stage;
    for (const rwi_mixture *old = past->stages; old < past->stages + history_length(self); old++) {
        RWI_TRY(rwi_blend_begin_stage(self->blend, old->start, old->count, &stage));
        for (const rwi_part *part = old->parts; part < old->parts + old->count; part++)
            rwi_mixture_add(stage, successor(self, part), part->weight, part->first);
    }
    for (const rwi_mixture *next = rwi_blend_stage_at(wanted, self->position);
         next < wanted->stages + wanted->stage_count; next++) {
        RWI_TRY(
            rwi_blend_begin_stage(self->blend, RWI_MAX(next->start, self->position), next->count, &stage));
        for (const rwi_part *part = next->parts; part < next->parts + next->count; part++)
            rwi_mixture_add(stage, &self->blend->sources[part->source - wanted->sources], part->weight, 0);
        rwi_blend_end_stage(self->blend, self->read);
    }
    return RW_OK;
}

static bool keeps_stage(const edit *self, const rwi_mixture *old, const rwi_mixture *now)
{
    bool same = old->start == now->start && old->count == now->count;
    for (size_t i = 0; same && i < old->count; i++)
        same = successor(self, &old->parts[i]) == now->parts[i].source &&
               old->parts[i].weight == now->parts[i].weight && old->parts[i].first == now->parts[i].first;
    return same;
}

static rw_status refuse_changes(const edit *self)
{
    const rw_blend *past = self->past, *blend = self->blend;
    if (rwi_blend_is_plain(past) != rwi_blend_is_plain(blend))
        return rwi_fail(RW_ERR_MISMATCH, "the run has trained on %s; " REMEDY,
                        rwi_blend_is_plain(past) ? "a plain data set, and this is a blend"
                                                 : "a blend, and this is a plain data set");
    for (size_t i = 0; i < blend->present_count && !rwi_blend_is_plain(blend); i++) {
        const char *name = blend->sources[i].given.name;
        if (!self->matches[i] || strcmp(self->matches[i]->source->given.name, name) != 0)
            return rwi_fail(RW_ERR_MISMATCH, "the source \"%.200s\" is new to the run; " REMEDY, name);
    }
    for (size_t i = 0; i < past->present_count && !rwi_blend_is_plain(blend); i++) {
        if (self->known[i].becomes >= blend->sources + blend->present_count)
            return rwi_fail(RW_ERR_MISMATCH, "the run's source \"%.200s\" is missing; " REMEDY,
                            past->sources[i].given.name);
    }
    for (size_t s = 0; s < RWI_MAX(past->stage_count, blend->stage_count); s++) {
        uint64_t old_start = s < past->stage_count ? past->stages[s].start : UINT64_MAX;
        uint64_t start = s < blend->stage_count ? blend->stages[s].start : UINT64_MAX;
        if (old_start != start || !keeps_stage(self, &past->stages[s], &blend->stages[s]))
            return rwi_fail(RW_ERR_MISMATCH, "from sample %" PRIu64 " on, the %s from the run's; " REMEDY,
                            RWI_MIN(old_start, start),
                            rwi_blend_is_plain(blend) ? "data set's order differs"
                                                      : "blend's weights differ");
    }
    return RW_OK;
}

static rw_status apply(edit *self)
{
    recall(self);
    if (rwi_blend_is_plain(self->wanted)) {
        RWI_TRY(match_plain(self));
    } else {
        RWI_TRY(match_names(self));
        match_contents(self);
    }
    RWI_TRY(add_sources(self));
    RWI_TRY(add_stages(self));
    return self->allow_change ? RW_OK : refuse_changes(self);
}

rw_status rwi_blend_continue(const rw_blend *past, uint64_t position, const rw_blend *wanted,
                             bool allow_change, bool follows_positions, rw_blend **out)
{
    *out = NULL;
    RWI_TRY(rwi_check_position(position));
    const rwi_mixture *end = wanted->stages + wanted->stage_count;
    for (const rwi_mixture *stage = rwi_blend_stage_at(wanted, position); stage < end; stage++) {
        for (const rwi_part *part = stage->parts; part < stage->parts + stage->count; part++) {
            if (part->source >= wanted->sources + wanted->present_count)
                return rwi_fail(RW_ERR_INVALID,
                                "the wanted blend reads \"%.200s\", which it has left out; make it with "
                                "rw_blend_create()",
                                part->source->given.name);
        }
    }
    size_t most_sources = past->source_count + wanted->present_count;
    edit self = {.past = past,
                 .wanted = wanted,
                 .position = position,
                 .allow_change = allow_change,
                 .follows_positions = follows_positions,
                 .known = rwi_calloc(past->source_count, sizeof(known)),
                 .sorted = rwi_calloc(past->source_count, sizeof(known *)),
                 .matches = rwi_calloc(wanted->present_count, sizeof(known *)),
                 .read = rwi_calloc(most_sources, sizeof(uint64_t))};
    rw_status status = RW_ERR_NOMEM;
    if (self.known && self.sorted && self.matches && self.read)
        status = rwi_blend_allocate(most_sources, past->stage_count + wanted->stage_count, &self.blend);
    if (status == RW_OK)
        status = apply(&self);
    free(self.known);
    free(self.sorted);
    free(self.matches);
    free(self.read);
    *out = self.blend;
    return rwi_blend_finish(status, out);
}

rw_status rw_blend_continue(const rw_blend *past, uint64_t position, const rw_blend *wanted,
                            bool allow_change, rw_blend **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(past);
    RWI_REQUIRE(wanted);
    return rwi_blend_continue(past, position, wanted, allow_change, false, out);
}
