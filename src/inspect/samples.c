/* The samples behind one step of a run. The page is printed from the JSON. */
#include <rankwise/job.h>

#include "base/memory.h"
#include "base/printable.h"
#include "inspect/documents.h"
#include "inspect/run_data.h"
#include "run/files.h"
#include "run/starts.h"

#include <inttypes.h>
#include <stdlib.h>

#define MOST_SAMPLES (1 << 20)
#define NO_MEMORY "out of memory for a step's samples"

/* A source's token files, which are opened when a sample first needs them. */
typedef struct opened {
    rw_token_dataset *dataset;
    bool was_tried;
} opened;

typedef struct inquiry {
    const rw_tokenizer *tokenizer;
    rwi_run_data data;
    opened *sources;
    rw_pick *picks;
    json_t *samples, *notes;
} inquiry;

static rw_status add_note(inquiry *self, json_t *note)
{
    return json_array_append_new(self->notes, note) == 0 ? RW_OK : rwi_fail(RW_ERR_NOMEM, NO_MEMORY);
}

/* Files that have gone or changed leave the source and the sample worth knowing. */
static rw_status open_source(inquiry *self, const rw_source *source, opened *files)
{
    const char *name = *source->name ? source->name : "the data set";
    files->was_tried = true;
    if (!source->origin)
        return self->tokenizer ? add_note(self, json_sprintf("no text is shown for %s, which is not a token "
                                                             "data set that the run could record",
                                                             name))
                               : RW_OK;
    rw_status status = rw_token_dataset_reopen(source->origin, &files->dataset);
    if (status == RW_OK && rw_token_dataset_size(files->dataset) != source->size) {
        rw_token_dataset_destroy(files->dataset);
        files->dataset = NULL;
        status = rwi_fail(RW_ERR_MISMATCH, "it has other samples than its token files");
    }
    if (status == RW_OK || status == RW_ERR_NOMEM)
        return status;
    return add_note(self, json_sprintf("no documents are shown for %s: %s", name, rw_last_error()));
}

static rw_status add_sample(inquiry *self, uint64_t position, int64_t microbatch, rw_pick pick)
{
    const rw_source *source = rw_blend_source(self->data.blend, pick.source);
    opened *files = &self->sources[pick.source];
    if (!files->was_tried)
        RWI_TRY(open_source(self, source, files));
    json_t *sample = json_pack("{s:I, s:I, s:s?, s:I, s:o, s:o}", "position", (json_int_t)position,
                               "microbatch", (json_int_t)microbatch, "source",
                               *source->name ? source->name : NULL, "sample", (json_int_t)pick.index, "epoch",
                               rwi_is_stream(source) ? json_null() : json_integer((json_int_t)pick.epoch),
                               "documents", files->dataset ? json_array() : json_null());
    if (json_array_append_new(self->samples, sample) != 0)
        return rwi_fail(RW_ERR_NOMEM, NO_MEMORY);
    return files->dataset ? rwi_documents_list(files->dataset, pick.index, self->tokenizer,
                                               json_object_get(sample, "documents"))
                          : RW_OK;
}

static rw_status add_samples(inquiry *self, uint64_t step)
{
    rwi_start start;
    rw_schedule *schedule;
    if (step < 1 || step > RW_MAX_SAMPLES)
        return rwi_fail(RW_ERR_INVALID, "there is no step %" PRIu64 "; steps count from 1, as in the logs",
                        step);
    RWI_TRY(rwi_starts_find(self->data.starts, step - 1, &start));
    RWI_TRY(rw_schedule_parse(start.schedule, &schedule));
    int64_t count = rw_schedule_batch_size(schedule, start.position),
            micro = rw_schedule_micro_batch_size(schedule);
    rw_schedule_destroy(schedule);
    if (count > MOST_SAMPLES)
        return rwi_fail(RW_ERR_OVERFLOW, "the step has %" PRId64 " samples, and at most %d can be listed",
                        count, MOST_SAMPLES);
    if (!(self->picks = rwi_calloc((size_t)count, sizeof *self->picks)) ||
        !(self->sources = rwi_calloc(rw_blend_source_count(self->data.blend), sizeof *self->sources)))
        return RW_ERR_NOMEM;
    RWI_TRY(rw_blend_read(self->data.blend, rw_key_from_seed(start.seed), start.position, self->picks,
                          (size_t)count));
    for (int64_t i = 0; i < count; i++)
        RWI_TRY(add_sample(self, start.position + (uint64_t)i, i / micro, self->picks[i]));
    return RW_OK;
}

static rw_status add_doubts(inquiry *self, const char *run_dir, uint64_t step)
{
    if (self->data.is_from_0_1)
        RWI_TRY(add_note(self, json_string("version 0.1 saved this run, so it is taken to have read one data "
                                           "set, shuffled, under one seed")));
    json_t *report;
    rw_status status = rwi_run_file_read(run_dir, RWI_STATUS_FILE, &report);
    if (status != RW_OK)
        return status == RW_ERR_NOMEM ? status : RW_OK;
    json_int_t reported = json_integer_value(json_object_get(report, "step"));
    json_decref(report);
    return (json_int_t)step <= reported
               ? RW_OK
               : add_note(self,
                          json_sprintf("the run has reported only %lld steps; this is what the step reads "
                                       "if the data and the batch sizes stay as they are",
                                       reported));
}

static rw_status print_sample(FILE *page, const json_t *sample)
{
    const char *source = json_string_value(json_object_get(sample, "source"));
    const json_t *epoch = json_object_get(sample, "epoch");
    fprintf(page, "  position %lld, micro-batch %lld: sample %lld",
            json_integer_value(json_object_get(sample, "position")),
            json_integer_value(json_object_get(sample, "microbatch")),
            json_integer_value(json_object_get(sample, "sample")));
    if (source)
        fprintf(page, " of %s", rwi_printable(source).text);
    if (json_is_integer(epoch))
        fprintf(page, ", epoch %lld\n", json_integer_value(epoch));
    else
        fputs(" of a stream\n", page);
    return rwi_documents_print(page, json_object_get(sample, "documents"));
}

static rw_status make_page(const inquiry *self, uint64_t step, char **text)
{
    size_t bytes, count = json_array_size(self->samples);
    FILE *page = open_memstream(text, &bytes);
    if (!page)
        return rwi_fail(RW_ERR_NOMEM, NO_MEMORY);
    fprintf(page, "step %" PRIu64 " has %zu sample%s; --skip-steps %" PRIu64 " passes over it\n", step, count,
            count == 1 ? "" : "s", step - 1);
    rw_status status = RW_OK;
    for (size_t i = 0; i < count && status == RW_OK; i++)
        status = print_sample(page, json_array_get(self->samples, i));
    for (size_t i = 0; i < json_array_size(self->notes); i++)
        fprintf(page, "note: %s\n", rwi_printable(json_string_value(json_array_get(self->notes, i))).text);
    bool is_whole = !ferror(page);
    is_whole &= fclose(page) == 0 && *text;
    return status != RW_OK || is_whole ? status : rwi_fail(RW_ERR_NOMEM, NO_MEMORY);
}

static rw_status answer(inquiry *self, const char *run_dir, uint64_t step, rw_job_samples *out)
{
    RWI_TRY(rwi_run_data_read(run_dir, &self->data));
    RWI_TRY(add_samples(self, step));
    RWI_TRY(add_doubts(self, run_dir, step));
    RWI_TRY(make_page(self, step, (char **)&out->page));
    json_t *object = json_pack("{s:I, s:O, s:O}", "step", (json_int_t)step, "samples", self->samples, "notes",
                               self->notes);
    out->json = json_dumps(object, JSON_INDENT(2));
    json_decref(object);
    return out->json ? RW_OK : rwi_fail(RW_ERR_NOMEM, NO_MEMORY);
}

rw_status rw_job_samples_read(const char *run_dir, uint64_t step, const rw_tokenizer *tokenizer,
                              rw_job_samples **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(run_dir);
    inquiry self = {.tokenizer = tokenizer, .samples = json_array(), .notes = json_array()};
    rw_job_samples *found = rwi_calloc(1, sizeof *found);
    rw_status status = found ? answer(&self, run_dir, step, found) : RW_ERR_NOMEM;
    for (size_t i = 0; self.sources && i < rw_blend_source_count(self.data.blend); i++)
        rw_token_dataset_destroy(self.sources[i].dataset);
    free(self.sources);
    free(self.picks);
    json_decref(self.samples);
    json_decref(self.notes);
    rwi_run_data_release(&self.data);
    if (status == RW_OK)
        *out = found;
    else
        rw_job_samples_destroy(found);
    return status;
}

void rw_job_samples_destroy(rw_job_samples *samples)
{
    if (!samples)
        return;
    free((char *)samples->page);
    free((char *)samples->json);
    free(samples);
}
