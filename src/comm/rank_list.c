#include "comm/rank_list.h"

#include <stdio.h>

#define MAX_RANGES 4

rwi_rank_list rwi_list_ranks(int size, bool (*chosen)(const void *context, int rank), const void *context)
{
    rwi_rank_list list = {.count = 0};
    char ranges[MAX_RANGES * 24] = "";
    int length = 0, range_count = 0, listed = 0;
    for (int rank = 0; rank < size; rank++) {
        if (!chosen(context, rank))
            continue;
        int first = rank;
        while (rank + 1 < size && chosen(context, rank + 1))
            rank++;
        list.count += rank - first + 1;
        if (range_count++ >= MAX_RANGES)
            continue;
        listed = list.count;
        length +=
            snprintf(ranges + length, sizeof ranges - (size_t)length, "%s%d", length ? ", " : "", first);
        if (rank > first)
            length += snprintf(ranges + length, sizeof ranges - (size_t)length, "-%d", rank);
    }
    if (listed < list.count)
        snprintf(list.text, sizeof list.text, "ranks %s and %d more", ranges, list.count - listed);
    else
        snprintf(list.text, sizeof list.text, "rank%s %s", list.count == 1 ? "" : "s", ranges);
    return list;
}
