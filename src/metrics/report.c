/* Merging the ranks' timers by name. */
#include "metrics/report.h"

#include "base/memory.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WHAT "reporting timers"

/* A rank sends its thresholds, then for each timer its seconds and two strings that end in NUL: its name,
 * and that of the nearest timer around it that the rank also sends, or "". */
typedef struct thresholds {
    double ratio, margin_s;
} thresholds;

typedef struct reading {
    double seconds;
    const char *name, *parent;
} reading;

static bool is_sent(const rw_timer *timer)
{
    return timer->selected && (timer->running || timer->stops != timer->stops_at_reset);
}

static rw_status pack(const rw_timers *timers, double normalizer, char **data, size_t *bytes)
{
    size_t most = sizeof(double) + 2 * (RWI_TIMER_NAME_MAX + 1);
    char *end = *data = rwi_calloc(1, sizeof(thresholds) + timers->selected_count * most);
    if (!end)
        return RW_ERR_NOMEM;
    thresholds limits = {timers->options.straggler_ratio, timers->options.straggler_margin_s / normalizer};
    end = mempcpy(end, &limits, sizeof limits);
    for (size_t i = 0; i < timers->selected_count; i++) {
        const rw_timer *timer = timers->selected[i], *parent = timer->parent;
        if (!is_sent(timer))
            continue;
        while (parent && !is_sent(parent))
            parent = parent->parent;
        double seconds = rwi_timer_seconds(timer, normalizer);
        end = mempcpy(end, &seconds, sizeof seconds);
        end = stpcpy(end, timer->name) + 1;
        end = stpcpy(end, parent ? parent->name : "") + 1;
    }
    *bytes = (size_t)(end - *data);
    return RW_OK;
}

static bool unpack(rw_blob sent, size_t *offset, reading *out)
{
    if (*offset + sizeof(double) >= sent.bytes)
        return false;
    const char *start = (const char *)sent.data + *offset;
    memcpy(&out->seconds, start, sizeof(double));
    out->name = start + sizeof(double);
    out->parent = out->name + strlen(out->name) + 1;
    *offset += (size_t)(out->parent - start) + strlen(out->parent) + 1;
    return true;
}

/* Ranks mostly send the same names in the same order, so the search begins at a guess. */
static size_t find_row(const rw_timer_report *report, const char *name, size_t guess)
{
    for (size_t i = 0; i < report->count; i++)
        if (strcmp(report->rows[(guess + i) % report->count].name, name) == 0)
            return (guess + i) % report->count;
    return RWI_NO_ROW;
}

static rw_status add_row(rw_timer_report *report, const reading *first)
{
    RWI_TRY(rwi_reserve(&report->rows, &report->capacity, report->count + 1, sizeof *report->rows));
    rwi_report_row *row = &report->rows[report->count++];
    *row = (rwi_report_row){.rank_s = rwi_calloc((size_t)report->size, sizeof(double)),
                            .stragglers = rwi_calloc((size_t)report->size, sizeof(int))};
    if (!row->rank_s || !row->stragglers)
        return RW_ERR_NOMEM;
    snprintf(row->name, sizeof row->name, "%s", first->name);
    snprintf(row->parent_name, sizeof row->parent_name, "%s", first->parent);
    for (int rank = 0; rank < report->size; rank++)
        row->rank_s[rank] = NAN;
    return RW_OK;
}

static rw_status add_rank(rw_timer_report *report, int rank, rw_blob sent)
{
    reading each;
    for (size_t offset = sizeof(thresholds), row = 0; unpack(sent, &offset, &each); row++) {
        row = find_row(report, each.name, row);
        if (row == RWI_NO_ROW) {
            row = report->count;
            RWI_TRY(add_row(report, &each));
        }
        report->rows[row].rank_s[rank] = each.seconds;
    }
    return RW_OK;
}

static int slowest_first(const void *a, const void *b, void *rank_s)
{
    int left = *(const int *)a, right = *(const int *)b;
    const double *seconds = rank_s;
    int order = (seconds[left] < seconds[right]) - (seconds[left] > seconds[right]);
    return order ? order : left - right;
}

static void summarise(rwi_report_row *row, int size, thresholds limits)
{
    rw_timer_summary summary = {.name = row->name, .rank_s = row->rank_s, .stragglers = row->stragglers};
    int *order = row->stragglers;
    double total_s = 0;
    for (int rank = 0; rank < size; rank++) {
        if (isnan(row->rank_s[rank]))
            continue;
        if (summary.ranks == 0 || row->rank_s[rank] < row->rank_s[summary.min_rank])
            summary.min_rank = rank;
        order[summary.ranks++] = rank;
        total_s += row->rank_s[rank];
    }
    qsort_r(order, (size_t)summary.ranks, sizeof *order, slowest_first, row->rank_s);
    summary.max_rank = order[0];
    summary.min_s = row->rank_s[summary.min_rank];
    summary.max_s = row->rank_s[summary.max_rank];
    summary.mean_s = total_s / summary.ranks;
    /* The lower middle one, so that one slow rank of two stands out. */
    summary.median_s = row->rank_s[order[summary.ranks / 2]];
    for (; summary.straggler_count < summary.ranks; summary.straggler_count++) {
        double seconds = row->rank_s[order[summary.straggler_count]];
        if (!(seconds > summary.median_s * limits.ratio && seconds - summary.median_s >= limits.margin_s))
            break;
    }
    row->summary = summary;
}

/* A row's nesting is that of the first rank to send it, which sent its parent too: so there are no cycles. */
static void nest(rw_timer_report *report)
{
    for (size_t i = 0; i < report->count; i++)
        report->rows[i].parent = find_row(report, report->rows[i].parent_name, 0);
    for (size_t i = 0; i < report->count; i++)
        for (size_t row = report->rows[i].parent; row != RWI_NO_ROW; row = report->rows[row].parent)
            report->rows[i].summary.depth++;
}

static rw_status merge(const rw_blob *sent, int size, rw_timer_report **out)
{
    rw_timer_report *report = *out = rwi_calloc(1, sizeof *report);
    if (!report)
        return RW_ERR_NOMEM;
    report->size = size;
    for (int rank = 0; rank < size; rank++)
        RWI_TRY(add_rank(report, rank, sent[rank]));
    thresholds limits;
    memcpy(&limits, sent[0].data, sizeof limits);
    for (size_t i = 0; i < report->count; i++)
        summarise(&report->rows[i], size, limits);
    nest(report);
    return RW_OK;
}

static rw_status share(rw_comm *comm, rw_status local, rw_blob mine, rw_timer_report **out)
{
    if (!comm)
        return local == RW_OK ? merge(&mine, 1, out) : local;
    RWI_TRY(rw_comm_agree(comm, WHAT, local));
    rw_blob *sent;
    RWI_TRY(rw_comm_gather(comm, WHAT, RW_EVERY_RANK, mine.data, mine.bytes, &sent));
    rw_status status = merge(sent, rw_comm_size(comm), out);
    rw_free(sent);
    return status;
}

rw_status rw_timers_report(rw_timers *timers, const rw_timer_selection *selection, rw_timer_report **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(timers);
    rw_timer_selection chosen;
    char *data = NULL;
    size_t bytes = 0;
    rw_status status = rwi_timers_select(timers, selection, &chosen);
    if (status == RW_OK)
        status = pack(timers, chosen.normalizer, &data, &bytes);
    status = share(timers->options.comm, status, (rw_blob){data, bytes}, out);
    free(data);
    if (status == RW_OK) {
        rwi_timers_finish(timers, &chosen);
    } else {
        rw_timer_report_destroy(*out);
        *out = NULL;
    }
    return status;
}

void rw_timer_report_destroy(rw_timer_report *report)
{
    if (!report)
        return;
    for (size_t i = 0; i < report->count; i++) {
        free(report->rows[i].rank_s);
        free(report->rows[i].stragglers);
    }
    free(report->rows);
    free(report);
}

int rw_timer_report_world_size(const rw_timer_report *report)
{
    return report ? report->size : 0;
}

const rw_timer_summary *rw_timer_report_at(const rw_timer_report *report, size_t index)
{
    return report && index < report->count ? &report->rows[index].summary : NULL;
}

rw_status rw_timer_report_write(const rw_timer_report *report, rw_tensorboard *board, uint64_t step)
{
    RWI_REQUIRE(report);
    RWI_REQUIRE(board);
    for (size_t i = 0; i < report->count; i++)
        RWI_TRY(rwi_write_time(board, report->rows[i].name, report->rows[i].summary.max_s, step));
    return RW_OK;
}
