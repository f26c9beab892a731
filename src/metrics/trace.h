/* The trace file: one line of JSON a step. docs/formats.md has its format. */
#ifndef RWI_METRICS_TRACE_H
#define RWI_METRICS_TRACE_H

#include <rankwise/base.h>

#include <jansson.h>

#define RWI_TRACE_FILE "trace.jsonl"
#define RWI_TRACE_FORMAT 1

/* In the order in which a step makes them. */
typedef enum rwi_trace_digest {
    RWI_TRACE_INDICES,
    RWI_TRACE_CONTENTS,
    RWI_TRACE_LOSS,
    RWI_TRACE_GRADIENTS,
    RWI_TRACE_DIGESTS,
} rwi_trace_digest;

extern const char *const rwi_trace_digest_names[RWI_TRACE_DIGESTS];

/* Ranks add these up word by word. A digest whose count of terms is 0 is absent. */
typedef struct rwi_trace_sums {
    uint64_t digests[RWI_TRACE_DIGESTS], terms[RWI_TRACE_DIGESTS];
} rwi_trace_sums;

typedef struct rwi_trace_line {
    uint64_t step, samples; /* Completed and consumed, counting this step. */
    bool skipped;
    rwi_trace_sums sums;
    json_t *notes; /* An object that may hold "setup", "initial", "tensors" and "drift"; or NULL. */
} rwi_trace_line;

/* A digest as the trace writes it. NULL for lack of memory. */
json_t *rwi_trace_hex(uint64_t digest);

/* Removes the lines after `step`, and a torn last one. Creates the file if need be. */
RW_NODISCARD rw_status rwi_trace_cut(const char *path, uint64_t step, bool *is_empty);

/* Adds all the lines, or none. */
RW_NODISCARD rw_status rwi_trace_append(const char *path, const rwi_trace_line *lines, size_t count,
                                        bool durably);

/* The same for one line, which is a JSON object with its fields in any order. */
RW_NODISCARD rw_status rwi_trace_append_json(const char *path, const char *json, bool durably);

typedef struct rwi_trace_reader rwi_trace_reader;

RW_NODISCARD rw_status rwi_trace_open(const char *path, rwi_trace_reader **out);
void rwi_trace_close(rwi_trace_reader *reader);

/* `*line` lasts until the next call. It is NULL at the end, and at a last line that is still being written.
 */
RW_NODISCARD rw_status rwi_trace_next(rwi_trace_reader *reader, const rwi_trace_line **line);

#endif
