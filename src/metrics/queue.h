/* A bounded queue of records, and the thread that appends them to an event file. Thread-safe. */
#ifndef RWI_METRICS_QUEUE_H
#define RWI_METRICS_QUEUE_H

#include "metrics/event_file.h"

typedef struct rwi_queue rwi_queue;

RW_NODISCARD rw_status rwi_queue_create(const char *directory, size_t max_records, int64_t interval_ms,
                                        rwi_queue **out);
void rwi_queue_close(rwi_queue *queue);
void rwi_queue_destroy(rwi_queue *queue);

/* Waits while the queue is full. */
RW_NODISCARD rw_status rwi_queue_push(rwi_queue *queue, const rwi_event *event);
RW_NODISCARD rw_status rwi_queue_flush(rwi_queue *queue, bool durably);

bool rwi_queue_is_full(rwi_queue *queue);
rw_tensorboard_stats rwi_queue_stats(rwi_queue *queue);
const char *rwi_queue_path(const rwi_queue *queue);

#endif
