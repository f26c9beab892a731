/* What a run directory says of its data. */
#ifndef RWI_INSPECT_RUN_DATA_H
#define RWI_INSPECT_RUN_DATA_H

#include "base/error.h"

#include <rankwise/blend.h>

#include <jansson.h>
#include <stdio.h>

typedef struct rwi_run_data {
    rw_blend *blend;
    json_t *starts;   /* See run/starts.h. */
    bool is_from_0_1; /* Such a record does not say whether the data was shuffled. */
} rwi_run_data;

/* From the run's own file, or else from its newest checkpoint. RW_ERR_NOT_FOUND if neither describes data.
 * Release `out` on failure too. */
RW_NODISCARD rw_status rwi_run_data_read(const char *run_dir, rwi_run_data *out);
void rwi_run_data_release(rwi_run_data *data);

/* A stream is recorded as a data set that no run can exhaust. */
static inline bool rwi_is_stream(const rw_source *source)
{
    return source->size == RW_MAX_SAMPLES;
}

/* sources.c. How each source stands after `step` steps: a list for json_decref(), or NULL if that is unknown.
 */
RW_NODISCARD rw_status rwi_sources_read(const char *run_dir, uint64_t step, json_t **sources);
void rwi_sources_print(FILE *page, const json_t *sources);

#endif
