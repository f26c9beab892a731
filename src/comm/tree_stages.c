/* Planning a tree sum's stages. A rank learns only which leaves the parts of its own teams hold, so neither
 * its memory nor its messages grow faster than the logarithm of the job. */
#include "base/memory.h"
#include "comm/tree_sum.h"

#include <inttypes.h>
#include <stdlib.h>

#define DEFAULT_SLICE_BYTES ((size_t)1 << 20)
#define MIN_SLICE_BYTES 4096
#define MAX_INBOX_BYTES ((size_t)64 << 20)
#define CACHE_LINE_BYTES 64

/* A rank whose leaves do not start where they should. All zero for none. */
typedef struct gap {
    int64_t rank, first, expected;
} gap;

/* The leaves of a rank or a team. */
typedef struct holding {
    int64_t first, end;
    int32_t first_holder; /* The rank with the first of them, or -1 if there are none. */
    int32_t most_rows;    /* The most subtrees that one of its first-stage teams joins. */
    gap first_gap;
} holding;

typedef struct survey {
    holding parts[RWI_TREE_MAX_STAGES][RWI_TREE_MAX_PARTS];
    holding team;
} survey;

static size_t divide_up(size_t number, size_t divisor)
{
    return (number + divisor - 1) / divisor;
}

/* The team of `width` ranks that holds `rank`, among `size`. */
static rwi_team team_of(int rank, int size, int64_t width)
{
    int64_t last = RWI_MAX(size / width, 1) - 1, index = RWI_MIN(rank / width, last);
    return (rwi_team){(int)(index * width), (int)(index == last ? size - index * width : width), 0};
}

static void form_teams(rw_tree_sum *sum)
{
    int rank = sum->comm->rank, size = sum->comm->size;
    sum->stage_count = 0;
    for (int64_t width = 1;; width *= RWI_TREE_FAN_OUT) {
        rwi_tree_stage *stage = &sum->stages[sum->stage_count++];
        stage->team = team_of(rank, size, width * RWI_TREE_FAN_OUT);
        stage->part_count = (int)(stage->team.ranks / width);
        stage->own_part = (int)RWI_MIN((rank - stage->team.first_rank) / width, stage->part_count - 1);
        for (int part = 0; part < stage->part_count; part++)
            stage->parts[part] = team_of(stage->team.first_rank + (int)(part * width), size, width);
        if (stage->team.ranks == size)
            return;
    }
}

/* Every rank of a part knows what that part holds, and tells the ranks at its own place in the others. */
static rw_status hear_from_parts(rw_comm *comm, const rwi_tree_stage *stage, holding *parts)
{
    rw_message sends[2 * RWI_TREE_MAX_PARTS], receives[RWI_TREE_MAX_PARTS];
    size_t send_count = 0, receive_count = 0;
    rwi_team own = stage->parts[stage->own_part];
    int place = comm->rank - own.first_rank;
    for (int part = 0; part < stage->part_count; part++) {
        if (part == stage->own_part)
            continue;
        rwi_team other = stage->parts[part];
        for (int64_t theirs = place; theirs < other.ranks; theirs += own.ranks)
            sends[send_count++] =
                (rw_message){other.first_rank + (int)theirs, &parts[stage->own_part], sizeof *parts};
        receives[receive_count++] =
            (rw_message){other.first_rank + place % other.ranks, &parts[part], sizeof *parts};
    }
    return rwi_comm_exchange(comm, RWI_TREE_WHAT, sends, send_count, receives, receive_count);
}

/* In serial order only the last stage adds, so until then each leaf stays by itself. */
static int64_t subtree_at(const rw_tree_sum *sum, int64_t first, int64_t end)
{
    if (sum->options.order == RW_SUM_TREE)
        return rwi_tree_largest_node(sum->leaves.total, first, end);
    return sum->takes_turns ? 1 : end - first;
}

static int count_subtrees(const rw_tree_sum *sum, holding held)
{
    int count = 0;
    for (int64_t first = held.first; first < held.end; count++)
        first += subtree_at(sum, first, held.end);
    return count;
}

static bool is_gap(gap found)
{
    return found.first != found.expected;
}

static holding join_parts(const rw_tree_sum *sum, rwi_tree_stage *stage, const holding *parts)
{
    holding team = {.first_holder = -1};
    for (int part = 0; part < stage->part_count; part++) {
        holding next = parts[part];
        stage->first_rows[part + 1] = stage->first_rows[part] + count_subtrees(sum, next);
        if (next.first_holder < 0)
            continue;
        if (team.first_holder < 0)
            team = next;
        else if (!is_gap(team.first_gap))
            team.first_gap =
                next.first == team.end ? next.first_gap : (gap){next.first_holder, next.first, team.end};
        team.end = next.end;
        team.most_rows = RWI_MAX(team.most_rows, next.most_rows);
    }
    return team;
}

static rw_status survey_leaves(rw_tree_sum *sum, survey *found)
{
    rw_leaf_range own = sum->leaves;
    found->team =
        (holding){own.first, own.first + own.count, .first_holder = own.count ? sum->comm->rank : -1};
    for (int index = 0; index < sum->stage_count; index++) {
        rwi_tree_stage *stage = &sum->stages[index];
        found->parts[index][stage->own_part] = found->team;
        RWI_TRY(hear_from_parts(sum->comm, stage, found->parts[index]));
        found->team = join_parts(sum, stage, found->parts[index]);
        if (index == 0)
            found->team.most_rows = stage->first_rows[stage->part_count];
    }
    return RW_OK;
}

static rw_status check_cover(holding all, int64_t total)
{
    gap found = all.first ? (gap){all.first_holder, all.first, 0} : all.first_gap;
    if (is_gap(found))
        return rwi_fail(RW_ERR_MISMATCH,
                        "rank %" PRId64 "'s leaves start at %" PRId64
                        ", but the ranks before it hold %" PRId64
                        "; the ranges must follow each other in rank order",
                        found.rank, found.first, found.expected);
    if (all.end != total)
        return rwi_fail(RW_ERR_MISMATCH,
                        "the ranks hold %" PRId64 " of a sum's %" PRId64 " leaves; cover them all", all.end,
                        total);
    return RW_OK;
}

/* One of `count` equal slices, in whole cache lines, and long enough to be worth a message. */
static size_t cut(const rw_tree_sum *sum, size_t elements, size_t count)
{
    size_t line = CACHE_LINE_BYTES / sum->element_bytes;
    return RWI_MAX(divide_up(divide_up(elements, count), line) * line, MIN_SLICE_BYTES / sum->element_bytes);
}

/* Equal rounds, whose first slices are as long as the transport likes but no longer than the inbox allows. */
static size_t choose_round_elements(const rw_tree_sum *sum, int most_rows)
{
    size_t size = (size_t)sum->comm->size;
    if (sum->options.scatters)
        return RWI_MAX(divide_up(sum->options.elements, size), 1) *
               size; /* One round, so that slices are whole. */
    size_t liked = sum->device.add ? MAX_INBOX_BYTES : sum->comm->link->transport.slice_bytes;
    size_t bytes =
        RWI_MIN(liked ? liked : DEFAULT_SLICE_BYTES, MAX_INBOX_BYTES / (size_t)RWI_MAX(most_rows, 1));
    size_t ranks = sum->stage_count == 1 ? size : RWI_TREE_FAN_OUT;
    size_t rounds =
        divide_up(sum->options.elements, RWI_MAX(bytes, MIN_SLICE_BYTES) / sum->element_bytes * ranks);
    return cut(sum, sum->options.elements, RWI_MAX(rounds, 1) * ranks) * ranks;
}

/* Returns how many subtrees the team ends with. The leaves before `earlier` went in earlier turns. */
static int list_additions(const rw_tree_sum *sum, rwi_tree_stage *stage, const holding *parts,
                          int64_t earlier)
{
    rwi_tree_stack stack = {.total = sum->leaves.total, .order = sum->options.order};
    bool is_last = stage->team.ranks == sum->comm->size, is_serial = stack.order == RW_SUM_SERIAL;
    if (is_serial && !is_last)
        return stage->first_rows[stage->part_count];
    for (int64_t first = 0, count; is_last && first < earlier; first += count) {
        count = is_serial ? earlier : subtree_at(sum, first, earlier);
        rwi_tree_push(&stack, first, count);
    }
    stage->carried = stack.depth;
    uint8_t *additions = stage->additions;
    for (int part = 0; part < stage->part_count; part++) {
        for (int64_t first = parts[part].first, count; first < parts[part].end; first += count) {
            count = subtree_at(sum, first, parts[part].end);
            *additions++ = (uint8_t)rwi_tree_push(&stack, first, count);
        }
    }
    return stack.depth;
}

static rw_status equip_stage(rw_tree_sum *sum, rwi_tree_stage *stage, const holding *parts, int64_t earlier)
{
    bool is_last = stage->team.ranks == sum->comm->size;
    size_t slice = stage->team.slice_elements =
        is_last && sum->options.scatters ? sum->round_elements / (size_t)stage->team.ranks
                                         : cut(sum, sum->round_elements, (size_t)stage->team.ranks);
    for (int part = 0; part < stage->part_count; part++)
        stage->parts[part].slice_elements = cut(sum, sum->round_elements, (size_t)stage->parts[part].ranks);

    /* A part's slice spans `spread` of the team's, and a team's slice at most two of any part's. */
    size_t rows = (size_t)stage->first_rows[stage->part_count];
    size_t own_rows = (size_t)(stage->first_rows[stage->own_part + 1] - stage->first_rows[stage->own_part]);
    size_t spread = stage->parts[stage->own_part].slice_elements / slice + 2;
    sum->message_limit += RWI_MAX(own_rows * spread + 2 * (size_t)stage->part_count, 2 * rows + spread);

    free(stage->additions);
    stage->additions = rwi_calloc(rows, 1);
    if (!stage->additions)
        return RW_ERR_NOMEM;
    int joined = list_additions(sum, stage, parts, earlier);
    if (is_last)
        sum->carry_count = joined;
    else
        rows += (size_t)joined;

    stage->row_bytes = slice * sum->element_bytes;
    size_t start = (size_t)(sum->comm->rank - stage->team.first_rank) * slice;
    bool has_slice = sum->comm->size > 1 && start < RWI_MIN(sum->round_elements, sum->options.elements);
    stage->all_rows_bytes = has_slice ? rows * stage->row_bytes : 0;
    return RW_OK;
}

static rw_status equip_stages(rw_tree_sum *sum, const survey *found, int64_t earlier)
{
    sum->round_elements = choose_round_elements(sum, found->team.most_rows);
    sum->message_limit = 0;
    for (int index = 0; index < sum->stage_count; index++)
        RWI_TRY(equip_stage(sum, &sum->stages[index], found->parts[index], earlier));
    free(sum->messages);
    sum->messages = rwi_calloc(2 * sum->message_limit, sizeof *sum->messages);
    return sum->messages ? RW_OK : RW_ERR_NOMEM;
}

static rw_status equip_for_survey(rw_tree_sum *sum, const survey *found)
{
    RWI_TRY(check_cover(found->team, sum->leaves.total));
    RWI_TRY(equip_stages(sum, found, 0));
    return rwi_tree_sum_reserve_rows(sum);
}

rw_status rwi_tree_sum_reserve_rows(rw_tree_sum *sum)
{
    for (rwi_tree_stage *stage = sum->stages; stage < sum->stages + sum->stage_count; stage++) {
        if (!stage->all_rows_bytes)
            continue;
        rwi_tree_sum_borrow(sum, &stage->rows);
        RWI_TRY(rwi_tree_sum_reserve(sum, &stage->rows, stage->all_rows_bytes));
    }
    return RW_OK;
}

rw_status rwi_tree_sum_plan(rw_tree_sum *sum)
{
    survey found;
    sum->is_planned = false;
    form_teams(sum);
    RWI_TRY(survey_leaves(sum, &found));
    RWI_TRY(rw_comm_agree(sum->comm, "planning " RWI_TREE_WHAT, equip_for_survey(sum, &found)));
    sum->is_planned = true;
    sum->planned_leaves = sum->leaves;
    return RW_OK;
}

rw_status rwi_tree_sum_plan_evenly(rw_tree_sum *sum, int64_t first, int64_t count)
{
    survey found;
    int size = sum->comm->size;
    sum->is_planned = false;
    form_teams(sum);
    for (int index = 0; index < sum->stage_count; index++) {
        rwi_tree_stage *stage = &sum->stages[index];
        for (int part = 0; part < stage->part_count; part++) {
            rwi_team team = stage->parts[part];
            found.parts[index][part] =
                (holding){.first = first + rwi_tree_leaves_before(count, team.first_rank, size),
                          .end = first + rwi_tree_leaves_before(count, team.first_rank + team.ranks, size)};
        }
        found.team = join_parts(sum, stage, found.parts[index]);
    }
    /* This decides where slices lie, so it must be the same on every rank and in every turn. */
    found.team.most_rows = RWI_MIN(size, RWI_TREE_MAX_PARTS);
    return equip_stages(sum, &found, first);
}
