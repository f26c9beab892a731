/* Finishing a tree sum across ranks. At each stage a rank receives its slice of the subtrees that its team's
 * parts hold, and joins them. After the last stage each slice is finished, and returns the way it came.
 *
 * The tensor goes through in rounds, which bound the memory and keep a slice in cache. Rounds follow each
 * other through the stages like a pipeline, so one exchange carries a different round for each. */
#include "base/memory.h"
#include "comm/tree_sum.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Elements of the tensor. */
typedef struct span {
    size_t first, end;
} span;

/* What one trip through the stages does. */
typedef struct trip {
    bool reduces;
    bool finishes; /* Otherwise what it has joined is carried to the next turn. */
    char *whole;   /* Where it gathers the finished slices, or NULL. */
} trip;

/* One stage's work on one round. */
typedef struct task {
    rw_tree_sum *sum;
    const trip *trip;
    const rwi_tree_stage *stage;
    span round;
    span held; /* What this rank has of its part's subtrees. */
    span own;  /* What it joins for the team. */
} task;

typedef struct message_list {
    rw_message *items;
    size_t count;
} message_list;

static span slice_of(span round, const rwi_team *team, int rank)
{
    size_t first = RWI_MIN(round.first + (size_t)(rank - team->first_rank) * team->slice_elements, round.end);
    return (span){first, RWI_MIN(first + team->slice_elements, round.end)};
}

static span overlap(span one, span other)
{
    return (span){RWI_MAX(one.first, other.first), RWI_MIN(one.end, other.end)};
}

static bool is_empty(span elements)
{
    return elements.first >= elements.end;
}

/* False while the pipeline fills or drains, and has no round for the stage. */
static bool find_task(rw_tree_sum *sum, const trip *way, int index, int64_t round, task *out)
{
    size_t first = (size_t)round * sum->round_elements;
    if (round < 0 || first >= sum->options.elements)
        return false;
    const rwi_tree_stage *stage = &sum->stages[index];
    span all = {first, RWI_MIN(first + sum->round_elements, sum->options.elements)};
    *out = (task){sum,
                  way,
                  stage,
                  all,
                  slice_of(all, &stage->parts[stage->own_part], sum->comm->rank),
                  slice_of(all, &stage->team, sum->comm->rank)};
    return true;
}

static char *row_memory(const rwi_tree_stage *stage, int row)
{
    return stage->rows.memory + (size_t)row * stage->row_bytes;
}

static char *joined_memory(const rwi_tree_stage *stage, int subtree)
{
    return row_memory(stage, stage->first_rows[stage->part_count] + subtree);
}

static char *held_memory(const task *work, int subtree)
{
    if (work->stage != work->sum->stages)
        return joined_memory(work->stage - 1, subtree);
    return (char *)work->sum->values[subtree] + work->held.first * work->sum->element_bytes;
}

static char *whole_memory(const task *work, span elements)
{
    return work->trip->whole + elements.first * work->sum->element_bytes;
}

/* The result of a sum that scatters doubles as its first carry. */
static char *carry_memory(const task *work, int depth)
{
    const rw_tree_sum *sum = work->sum;
    if (depth == 0 && sum->options.scatters)
        return sum->result;
    return sum->carries[depth].memory + work->round.first / sum->round_elements * work->stage->row_bytes;
}

/* Lists a message for each other rank of `team` whose slice overlaps `elements`, which are at `memory`. */
static void list_overlaps(message_list *list, const task *work, const rwi_team *team, span elements,
                          char *memory)
{
    int rank = work->sum->comm->rank;
    size_t bytes = work->sum->element_bytes;
    size_t first = (elements.first - work->round.first) / team->slice_elements;
    size_t count = (elements.end - 1 - work->round.first) / team->slice_elements + 1 - first;
    for (size_t i = 0; i < count; i++) {
        /* Each rank starts somewhere else, so that they do not all call on the same one first. */
        int peer = team->first_rank + (int)(first + ((size_t)rank + i) % count);
        span shared = overlap(elements, slice_of(work->round, team, peer));
        if (peer != rank)
            list->items[list->count++] = (rw_message){peer, memory + (shared.first - elements.first) * bytes,
                                                      (shared.end - shared.first) * bytes};
    }
}

static void list_subtrees(const task *work, message_list *sends, message_list *receives)
{
    const rwi_tree_stage *stage = work->stage;
    int held_count = stage->first_rows[stage->own_part + 1] - stage->first_rows[stage->own_part];
    for (int subtree = 0; subtree < held_count && !is_empty(work->held); subtree++)
        list_overlaps(sends, work, &stage->team, work->held, held_memory(work, subtree));
    for (int part = 0; part < stage->part_count && !is_empty(work->own); part++) {
        for (int row = stage->first_rows[part]; row < stage->first_rows[part + 1]; row++)
            list_overlaps(receives, work, &stage->parts[part], work->own, row_memory(stage, row));
    }
}

static void list_results(const task *work, message_list *sends, message_list *receives)
{
    const rwi_tree_stage *stage = work->stage;
    for (int turn = 1; turn <= stage->part_count && !is_empty(work->own); turn++)
        list_overlaps(sends, work, &stage->parts[(stage->own_part + turn) % stage->part_count], work->own,
                      whole_memory(work, work->own));
    if (!is_empty(work->held))
        list_overlaps(receives, work, &stage->team, work->held, whole_memory(work, work->held));
}

/* Round r's subtrees reach stage s at tick r + s, and its results pass the stages again in reverse. */
static rw_status exchange(rw_tree_sum *sum, const trip *way, int64_t tick)
{
    message_list sends = {sum->messages, 0}, receives = {sum->messages + sum->message_limit, 0};
    task work;
    for (int index = 0; index < sum->stage_count; index++) {
        if (way->whole && find_task(sum, way, index, tick - (2 * sum->stage_count - 1 - index), &work))
            list_results(&work, &sends, &receives);
        if (way->reduces && find_task(sum, way, index, tick - index, &work))
            list_subtrees(&work, &sends, &receives);
    }
    if (!sum->device.exchange)
        return rwi_comm_exchange(sum->comm, RWI_TREE_WHAT, sends.items, sends.count, receives.items,
                                 receives.count);
    if (sum->device_failure != RW_OK || sends.count + receives.count == 0)
        return sum->device_failure;
    return sum->device.exchange(sum->device.allocator.context, sends.items, sends.count, receives.items,
                                receives.count);
}

static void copy(rw_tree_sum *sum, char *out, const char *value, span elements)
{
    rwi_tree_sum_add(sum, out, NULL, value, elements.end - elements.first);
}

/* Where a row's slice is, once whatever this rank holds of it has joined what the others sent. */
static const char *complete_row(const task *work, int row)
{
    const rwi_tree_stage *stage = work->stage;
    int subtree = row - stage->first_rows[stage->own_part];
    span kept = overlap(work->held, work->own);
    if (subtree < 0 || row >= stage->first_rows[stage->own_part + 1] || is_empty(kept))
        return row_memory(stage, row);
    size_t bytes = work->sum->element_bytes;
    const char *value = held_memory(work, subtree) + (kept.first - work->held.first) * bytes;
    if (kept.first == work->own.first && kept.end == work->own.end)
        return value;
    copy(work->sum, row_memory(stage, row) + (kept.first - work->own.first) * bytes, value, kept);
    return row_memory(stage, row);
}

typedef struct operand {
    const char *value;
    char *home; /* Where a sum with it may land, or NULL for a carry that has to stay. */
} operand;

/* A sum lands where an operand lives, and the root of the whole tree in the result. */
static void join_rows(const task *work)
{
    rw_tree_sum *sum = work->sum;
    const rwi_tree_stage *stage = work->stage;
    bool is_last_stage = stage->team.ranks == sum->comm->size,
         finishes = is_last_stage && work->trip->finishes;
    char *result = !finishes ? NULL : work->trip->whole ? whole_memory(work, work->own) : sum->result;
    operand stack[RWI_TREE_MAX_STACK] = {{NULL, NULL}};
    int depth = 0, rows = stage->first_rows[stage->part_count];
    for (; depth < stage->carried; depth++)
        stack[depth] = (operand){carry_memory(work, depth), finishes ? NULL : carry_memory(work, depth)};
    for (int row = 0; row < rows; row++) {
        stack[depth++] = (operand){complete_row(work, row), row_memory(stage, row)};
        for (int left = stage->additions[row]; left > 0 && depth > 1; left--, depth--) {
            operand *pair = &stack[depth - 2];
            bool is_root = finishes && row == rows - 1 && depth == 2;
            char *out = is_root ? result : pair[0].home ? pair[0].home : pair[1].home;
            rwi_tree_sum_add(sum, out, pair[0].value, pair[1].value, work->own.end - work->own.first);
            pair[0] = (operand){out, out};
        }
    }
    for (int subtree = 0; subtree < depth; subtree++) {
        char *out = finishes        ? result
                    : is_last_stage ? carry_memory(work, subtree)
                                    : joined_memory(stage, subtree);
        /* A lone subtree has been through the kernel, and so has canonical NaNs, unless it is a borrowed
         * leaf. */
        if (stack[subtree].value != out || sum->leaves.total == 1)
            copy(sum, out, stack[subtree].value, work->own);
    }
}

static void pass_rows_on(const task *work)
{
    for (int row = 0; row < work->stage->first_rows[work->stage->part_count]; row++)
        copy(work->sum, joined_memory(work->stage, row), complete_row(work, row), work->own);
}

static int64_t count_rounds(const rw_tree_sum *sum)
{
    return (int64_t)((sum->options.elements + sum->round_elements - 1) / sum->round_elements);
}

static rw_status run_pipeline(rw_tree_sum *sum, trip way)
{
    for (int64_t tick = 0; tick < count_rounds(sum) + 2 * (int64_t)sum->stage_count - 1; tick++) {
        if (sum->comm->size > 1)
            RWI_TRY(exchange(sum, &way, tick));
        /* Last stage first: each reads what the one before it is about to overwrite. */
        task work;
        for (int index = sum->stage_count - 1; index >= 0 && way.reduces; index--) {
            bool only_passes = sum->options.order == RW_SUM_SERIAL && index < sum->stage_count - 1;
            if (find_task(sum, &way, index, tick - index, &work) && !is_empty(work.own))
                (only_passes ? pass_rows_on : join_rows)(&work);
        }
    }
    return sum->device_failure;
}

static rw_status reserve_carries(rw_tree_sum *sum)
{
    const rwi_tree_stage *stage = &sum->stages[sum->stage_count - 1];
    for (int depth = sum->options.scatters; depth < sum->carry_count && stage->all_rows_bytes; depth++)
        RWI_TRY(
            rwi_tree_sum_reserve(sum, &sum->carries[depth], (size_t)count_rounds(sum) * stage->row_bytes));
    return RW_OK;
}

static rw_status prepare_dealt(rw_tree_sum *sum, int64_t turn)
{
    int64_t first = turn * sum->comm->size, left = sum->leaves.total - first;
    RWI_TRY(rwi_tree_sum_plan_evenly(sum, first, sum->takes_turns ? RWI_MIN(left, sum->comm->size) : left));
    RWI_TRY(rwi_tree_sum_reserve_rows(sum));
    return turn < rwi_tree_sum_last_turn(sum) ? reserve_carries(sum) : RW_OK;
}

static rw_status agree(rw_tree_sum *sum, rw_status local, uint8_t *flags, const char *step)
{
    if (sum->options.is_unchecked)
        return local == RW_OK || sum->comm->size == 1 ? local : rwi_comm_break(sum->comm, local);
    const rw_tree_sum_options *options = &sum->options;
    return rwi_comm_call(sum->comm, local, flags, "%s of %zu %s elements%s", step, options->elements,
                         rw_dtype_name(options->dtype), options->scatters ? ", in slices" : "");
}

rw_status rwi_tree_sum_exchange(rw_tree_sum *sum, int64_t turn, rw_status local)
{
    bool is_dealt = sum->options.round_robin || sum->options.is_unchecked;
    uint8_t replan = !is_dealt && (!sum->is_planned ||
                                   memcmp(&sum->leaves, &sum->planned_leaves, sizeof sum->leaves) != 0);
    if (local == RW_OK && !replan)
        local = is_dealt ? prepare_dealt(sum, turn) : rwi_tree_sum_reserve_rows(sum);
    char step[96], turn_text[32] = "";
    if (sum->takes_turns)
        snprintf(turn_text, sizeof turn_text, "turn %" PRId64 " of ", turn);
    snprintf(step, sizeof step, "%sa %s sum of %" PRId64 " leaves", turn_text,
             sum->options.order == RW_SUM_SERIAL ? "serial" : "tree", sum->leaves.total);
    RWI_TRY(agree(sum, local, &replan, step));
    if (replan)
        RWI_TRY(rwi_tree_sum_plan(sum));

    bool finishes = turn == rwi_tree_sum_last_turn(sum);
    RWI_TRY(
        run_pipeline(sum, (trip){true, finishes, finishes && !sum->options.scatters ? sum->result : NULL}));
    for (int index = 0; index < sum->stage_count && sum->options.frees_buffers; index++)
        rwi_tree_sum_lend(sum, &sum->stages[index].rows);
    return RW_OK;
}

static rw_status prepare_gather(rw_tree_sum *sum, const char *slice, char *whole)
{
    if (!sum->options.scatters)
        return rwi_fail(RW_ERR_STATE, "this sum gathers as it finishes; create one that scatters");
    RWI_REQUIRE(slice);
    RWI_REQUIRE(whole);
    RWI_TRY(rwi_comm_kernels_current(&sum->kernels));
    if (!sum->is_planned)
        RWI_TRY(rwi_tree_sum_plan_evenly(sum, 0, 0));
    sum->device_failure = RW_OK;
    span own =
        slice_of((span){0, sum->options.elements}, &sum->stages[sum->stage_count - 1].team, sum->comm->rank);
    char *place = whole + own.first * sum->element_bytes;
    if (place != slice)
        copy(sum, place, slice, own);
    return RW_OK;
}

rw_status rw_tree_sum_gather(rw_tree_sum *sum, const void *slice, void *whole)
{
    RWI_REQUIRE(sum);
    RWI_TRY(agree(sum, prepare_gather(sum, slice, whole), NULL, "gathering a sum"));
    return run_pipeline(sum, (trip){.whole = whole});
}
