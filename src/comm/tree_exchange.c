/* Finishing a tree sum across ranks. At each stage a rank receives its slice of the subtrees that its team's
 * parts hold, and joins them. After the last stage each slice is finished, and returns the way it came.
 *
 * The tensor goes through in rounds, which bound the memory and keep a slice in cache. Rounds follow each
 * other through the stages like a pipeline, so one exchange carries a different round for each. */
#include "base/memory.h"
#include "comm/tree_sum.h"

#include <inttypes.h>
#include <string.h>

/* Elements of the tensor. */
typedef struct span {
    size_t first, end;
} span;

/* One stage's work on one round. */
typedef struct task {
    rw_tree_sum *sum;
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
static bool find_task(rw_tree_sum *sum, int index, int64_t round, task *out)
{
    size_t first = (size_t)round * sum->round_elements;
    if (round < 0 || first >= sum->elements)
        return false;
    const rwi_tree_stage *stage = &sum->stages[index];
    span all = {first, RWI_MIN(first + sum->round_elements, sum->elements)};
    *out = (task){sum, stage, all, slice_of(all, &stage->parts[stage->own_part], sum->comm->rank),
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

static char *result_memory(const task *work, span elements)
{
    return work->sum->result + elements.first * work->sum->element_bytes;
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
                      result_memory(work, work->own));
    if (!is_empty(work->held))
        list_overlaps(receives, work, &stage->team, work->held, result_memory(work, work->held));
}

/* Round r's subtrees reach stage s at tick r + s, and its results pass the stages again in reverse. */
static rw_status exchange(rw_tree_sum *sum, int64_t tick)
{
    message_list sends = {sum->messages, 0}, receives = {sum->messages + sum->message_limit, 0};
    task work;
    for (int index = 0; index < sum->stage_count; index++) {
        if (find_task(sum, index, tick - (2 * sum->stage_count - 1 - index), &work))
            list_results(&work, &sends, &receives);
        if (find_task(sum, index, tick - index, &work))
            list_subtrees(&work, &sends, &receives);
    }
    return rwi_comm_exchange(sum->comm, RWI_TREE_WHAT, sends.items, sends.count, receives.items,
                             receives.count);
}

static void copy(const rw_tree_sum *sum, char *out, const char *value, span elements)
{
    sum->kernels->add(out, NULL, value, sum->dtype, elements.end - elements.first);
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

/* A sum lands in its left operand's row, and the root of the whole tree in the result. */
static void join_rows(const task *work)
{
    const rw_tree_sum *sum = work->sum;
    const rwi_tree_stage *stage = work->stage;
    struct {
        const char *value;
        int row;
    } stack[RWI_TREE_MAX_STACK] = {{NULL, 0}};
    bool is_last_stage = stage->team.ranks == sum->comm->size;
    char *result = result_memory(work, work->own);
    int depth = 0, rows = stage->first_rows[stage->part_count];
    for (int row = 0; row < rows; row++) {
        stack[depth].value = complete_row(work, row);
        stack[depth++].row = row;
        for (int left = stage->additions[row]; left > 0 && depth > 1; left--, depth--) {
            bool is_root = is_last_stage && row == rows - 1 && depth == 2;
            char *out = is_root ? result : row_memory(stage, stack[depth - 2].row);
            sum->kernels->add(out, stack[depth - 2].value, stack[depth - 1].value, sum->dtype,
                              work->own.end - work->own.first);
            stack[depth - 2].value = out;
        }
    }
    for (int subtree = 0; subtree < depth && !is_last_stage; subtree++)
        copy(sum, joined_memory(stage, subtree), stack[subtree].value, work->own);
    /* A lone subtree has been through the kernel, and so has canonical NaNs, unless it is a borrowed leaf. */
    if (is_last_stage && (stack[0].value != result || sum->leaves.total == 1))
        copy(sum, result, stack[0].value, work->own);
}

static rw_status run_pipeline(rw_tree_sum *sum)
{
    int64_t rounds = (int64_t)((sum->elements + sum->round_elements - 1) / sum->round_elements);
    for (int64_t tick = 0; tick < rounds + 2 * (int64_t)sum->stage_count - 1; tick++) {
        if (sum->comm->size > 1)
            RWI_TRY(exchange(sum, tick));
        /* Last stage first: each reads what the one before it is about to overwrite. */
        task work;
        for (int index = sum->stage_count - 1; index >= 0; index--) {
            if (find_task(sum, index, tick - index, &work) && !is_empty(work.own))
                join_rows(&work);
        }
    }
    return RW_OK;
}

rw_status rwi_tree_sum_exchange(rw_tree_sum *sum, rw_status local)
{
    uint8_t replan = !sum->is_planned || memcmp(&sum->leaves, &sum->planned_leaves, sizeof sum->leaves) != 0;
    RWI_TRY(rwi_comm_call(sum->comm, local, &replan, "a tree sum of %" PRId64 " leaves of %zu %s elements",
                          sum->leaves.total, sum->elements, rw_dtype_name(sum->dtype)));
    if (replan)
        RWI_TRY(rwi_tree_sum_plan(sum));
    return run_pipeline(sum);
}
