/* Each source's share and epochs, for a run's status. */
#include "base/memory.h"
#include "base/printable.h"
#include "inspect/run_data.h"
#include "run/starts.h"

#include <stdlib.h>
#include <string.h>

#define MOST_ROWS 32
#define WIDEST_NAME 40

static json_t *describe(const rw_source *source, rw_source_use use)
{
    bool is_stream = rwi_is_stream(source);
    return json_pack("{s:s?, s:o, s:f, s:I, s:o}", "name", *source->name ? source->name : NULL, "size",
                     is_stream ? json_null() : json_integer((json_int_t)source->size), "share", use.share,
                     "samples", (json_int_t)use.samples, "epochs",
                     is_stream ? json_null() : json_real((double)use.samples / (double)source->size));
}

static rw_status list_sources(const rwi_run_data *data, uint64_t step, json_t **sources)
{
    rwi_start now;
    RWI_TRY(rwi_starts_find(data->starts, step, &now));
    size_t count = rw_blend_source_count(data->blend);
    rw_source_use *uses = rwi_calloc(count, sizeof *uses);
    rw_status status = uses ? rw_blend_usage(data->blend, now.position, uses) : RW_ERR_NOMEM;
    *sources = status == RW_OK ? json_array() : NULL;
    for (size_t i = 0; i < count && status == RW_OK; i++) {
        if (json_array_append_new(*sources, describe(rw_blend_source(data->blend, i), uses[i])) != 0)
            status = rwi_fail(RW_ERR_NOMEM, "out of memory for the run's sources");
    }
    free(uses);
    return status;
}

/* The rest of a status is worth having without this, and `rankwise samples` says what is wrong. */
rw_status rwi_sources_read(const char *run_dir, uint64_t step, json_t **sources)
{
    *sources = NULL;
    rwi_run_data data;
    rw_status status = rwi_run_data_read(run_dir, &data);
    if (status == RW_OK)
        status = list_sources(&data, step, sources);
    rwi_run_data_release(&data);
    return status == RW_ERR_NOMEM ? status : RW_OK;
}

static rwi_printable_text name_of(const json_t *source)
{
    const char *name = json_string_value(json_object_get(source, "name"));
    bool is_stream = json_is_null(json_object_get(source, "size"));
    return rwi_printable(name ? name : is_stream ? "a stream" : "a data set");
}

/* printf() pads by bytes. */
static int characters_in(const char *text)
{
    int count = 0;
    for (; *text; text++)
        count += (*text & 0xC0) != 0x80;
    return count;
}

static void print_table(FILE *page, const json_t *sources)
{
    size_t count = json_array_size(sources), rows = RWI_MIN(count, MOST_ROWS);
    int width = (int)strlen("source");
    for (size_t i = 0; i < rows; i++)
        width = RWI_MAX(width, RWI_MIN(characters_in(name_of(json_array_get(sources, i)).text), WIDEST_NAME));
    fprintf(page, "\ndata:       %-*s  %9s  %14s  %9s", width, "source", "share", "samples", "epochs");
    for (size_t i = 0; i < rows; i++) {
        const json_t *source = json_array_get(sources, i), *epochs = json_object_get(source, "epochs");
        rwi_printable_text name = name_of(source);
        fprintf(page, "\n            %s%*s  %8.3g%%  %14lld", name.text,
                RWI_MAX(width - characters_in(name.text), 0), "",
                100 * json_number_value(json_object_get(source, "share")),
                json_integer_value(json_object_get(source, "samples")));
        if (json_is_real(epochs))
            fprintf(page, "  %9.4g", json_real_value(epochs));
    }
    if (count > rows)
        fprintf(page, "\n            and %zu more, which --json lists", count - rows);
}

void rwi_sources_print(FILE *page, const json_t *sources)
{
    const json_t *first = json_array_get(sources, 0), *size = json_object_get(first, "size");
    if (json_array_size(sources) > 1 || json_is_string(json_object_get(first, "name")))
        print_table(page, sources);
    else if (json_is_integer(size))
        fprintf(page, "\ndata:       %.4g epochs of %lld samples",
                json_real_value(json_object_get(first, "epochs")), json_integer_value(size));
    else if (first)
        fprintf(page, "\ndata:       %lld samples of a stream",
                json_integer_value(json_object_get(first, "samples")));
}
