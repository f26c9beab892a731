/* One event file, which stays readable however its writes fail. */
#ifndef RWI_METRICS_EVENT_FILE_H
#define RWI_METRICS_EVENT_FILE_H

#include "metrics/event.h"

#include <rankwise/metrics.h>

typedef struct rwi_event_file {
    char *directory, *path;
    int fd; /* -1 while the disk has no room for even an empty file. */
    bool name_is_durable;
    /* What a failed write left that must still come first: the rest of a torn record, and the records that
     * are not points. A torn record is finished, never cut off, because a reader may hold its beginning. */
    rwi_records owed;
    bool owes_a_point;
    bool broken; /* What is owed could not be kept, so nothing more can be read. */
    rw_tensorboard_stats stats;
} rwi_event_file;

/* A full disk is no failure here. Release the file whatever the result. */
RW_NODISCARD rw_status rwi_event_file_open(rwi_event_file *file, const char *directory);

/* On failure, the points that were not written are dropped. */
RW_NODISCARD rw_status rwi_event_file_append(rwi_event_file *file, const rwi_records *records);
RW_NODISCARD rw_status rwi_event_file_sync(rwi_event_file *file);

/* Ends the writing. `path` and `stats` remain until the release. */
void rwi_event_file_close(rwi_event_file *file);
void rwi_event_file_release(rwi_event_file *file);

#endif
