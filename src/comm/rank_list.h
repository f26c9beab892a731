/* Sets of ranks in messages: "rank 3", "ranks 0-2, 5", "ranks 1, 3, 5 and 40 more". */
#ifndef RWI_COMM_RANK_LIST_H
#define RWI_COMM_RANK_LIST_H

#include <stdbool.h>

typedef struct rwi_rank_list {
    char text[128];
    int count;
} rwi_rank_list;

/* Lists the ranks below `size` for which `chosen` holds. */
rwi_rank_list rwi_list_ranks(int size, bool (*chosen)(const void *context, int rank), const void *context);

#endif
