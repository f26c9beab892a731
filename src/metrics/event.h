/* TensorBoard's records: an Event in protobuf's encoding, framed by its length and two checksums. */
#ifndef RWI_METRICS_EVENT_H
#define RWI_METRICS_EVENT_H

#include "metrics/histogram.h"

typedef struct rwi_records {
    uint8_t *data;
    size_t bytes, capacity;
} rwi_records;

typedef enum rwi_event_kind {
    RWI_EVENT_VERSION,
    RWI_EVENT_START,
    RWI_EVENT_SCALAR,
    RWI_EVENT_HISTOGRAM,
    RWI_EVENT_TEXT,
    RWI_EVENT_ENCODED, /* A `record` that rwi_records_add() has made before. */
} rwi_event_kind;

typedef struct rwi_event {
    rwi_event_kind kind;
    double wall_time_s;
    uint64_t step;
    const char *tag;
    float scalar;
    const rwi_histogram *histogram;
    const char *text;
    const uint8_t *record;
} rwi_event;

/* On failure `records` is as it was. */
RW_NODISCARD rw_status rwi_records_add(rwi_records *records, const rwi_event *event);

/* Of a record that rwi_records_add() made. A point is a scalar, a histogram or a text. */
size_t rwi_record_bytes(const uint8_t *record);
bool rwi_record_is_point(const uint8_t *record);

#endif
