/* A report as text. Each piece begins its own line, so the whole has no final newline. */
#include "metrics/report.h"

#include "base/memory.h"
#include "base/printable.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define MEGATRON_LABEL_WIDTH 48
#define MAX_STRAGGLERS_SHOWN 8

static void print_extremes(FILE *file, const rw_timer_report *report, bool with_min)
{
    fprintf(file, "%s time across ranks (ms):", with_min ? "(min, max)" : "max");
    for (size_t i = 0; i < report->count; i++) {
        const rw_timer_summary *timer = &report->rows[i].summary;
        fprintf(file, "\n    %s ", rwi_printable(timer->name).text);
        for (size_t column = strlen(rwi_printable(timer->name).text) + 1; column < MEGATRON_LABEL_WIDTH;
             column++)
            fputc('.', file);
        if (with_min)
            fprintf(file, ": (%.2f, %.2f)", 1e3 * timer->min_s, 1e3 * timer->max_s);
        else
            fprintf(file, ": %.2f", 1e3 * timer->max_s);
    }
}

static void print_every_rank(FILE *file, const rw_timer_report *report)
{
    fputs("times across ranks (ms):", file);
    for (size_t i = 0; i < report->count; i++) {
        const rw_timer_summary *timer = &report->rows[i].summary;
        fprintf(file, "\n  %s:", rwi_printable(timer->name).text);
        for (int rank = 0; rank < report->size; rank++)
            if (!isnan(timer->rank_s[rank]))
                fprintf(file, "\n     rank %2d: %.2f", rank, 1e3 * timer->rank_s[rank]);
    }
}

static void print_stragglers(FILE *file, const rw_timer_report *report)
{
    for (size_t i = 0; i < report->count; i++) {
        const rw_timer_summary *timer = &report->rows[i].summary;
        if (timer->straggler_count == 0)
            continue;
        fprintf(file, "%sstragglers in %s (median %.2f ms):", ftell(file) > 0 ? "\n" : "",
                rwi_printable(timer->name).text, 1e3 * timer->median_s);
        int shown = RWI_MIN(timer->straggler_count, MAX_STRAGGLERS_SHOWN);
        for (int n = 0; n < shown; n++)
            fprintf(file, "%s rank %d took %.2f", n ? "," : "", timer->stragglers[n],
                    1e3 * timer->rank_s[timer->stragglers[n]]);
        if (shown < timer->straggler_count)
            fprintf(file, ", and %d more", timer->straggler_count - shown);
    }
}

static void print_children(FILE *file, const rw_timer_report *report, size_t parent, int width)
{
    for (size_t i = 0; i < report->count; i++) {
        if (report->rows[i].parent != parent)
            continue;
        const rw_timer_summary *timer = &report->rows[i].summary;
        int indent = 2 * timer->depth;
        fprintf(file, "\n%*s%-*s %10.2f %5d %10.2f %10.2f %5d %6d", indent, "", width - indent,
                rwi_printable(timer->name).text, 1e3 * timer->min_s, timer->min_rank, 1e3 * timer->mean_s,
                1e3 * timer->max_s, timer->max_rank, timer->ranks);
        print_children(file, report, i, width);
    }
}

static void print_table(FILE *file, const rw_timer_report *report)
{
    const char *corner = "time (ms)";
    int width = (int)strlen(corner);
    for (size_t i = 0; i < report->count; i++)
        width = RWI_MAX(width, 2 * report->rows[i].summary.depth +
                                   (int)strlen(rwi_printable(report->rows[i].name).text));
    fprintf(file, "%-*s %10s %5s %10s %10s %5s %6s", width, corner, "min", "rank", "mean", "max", "rank",
            "ranks");
    print_children(file, report, RWI_NO_ROW, width);
    print_stragglers(file, report);
}

static void print_report(FILE *file, const rw_timer_report *report, rw_report_style style)
{
    if (report->count == 0)
        return;
    if (style == RW_REPORT_ALL)
        print_every_rank(file, report);
    else if (style == RW_REPORT_TABLE)
        print_table(file, report);
    else if (style == RW_REPORT_STRAGGLERS)
        print_stragglers(file, report);
    else
        print_extremes(file, report, style == RW_REPORT_MINMAX);
}

rw_status rw_timer_report_text(const rw_timer_report *report, rw_report_style style, char **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(report);
    if (style < RW_REPORT_MAX || style > RW_REPORT_STRAGGLERS)
        return rwi_fail(RW_ERR_INVALID, "a report cannot have style %d; give an rw_report_style", (int)style);
    size_t bytes;
    FILE *file = open_memstream(out, &bytes);
    if (file) {
        print_report(file, report, style);
        fclose(file);
    }
    return *out ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for a report's text");
}
