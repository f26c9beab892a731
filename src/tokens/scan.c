/* A corpus's documents, for a caller that encodes them itself. */
#include <rankwise/tokens.h>

#include "base/clock.h"
#include "tokens/corpus.h"
#include "tokens/request.h"
#include "tokens/tally.h"

#include <stdlib.h>

#define PROGRESS_INTERVAL_NS 100000000

typedef struct scan {
    rw_document_visitor visit;
    void *context;
    rw_status visit_status;
    rwi_tally tally;
    rwi_chunk chunk;
    rwi_bytes whole;
    int64_t reported_ns;
} scan;

static rw_status report_progress(const scan *job)
{
    const rw_tokenize_options *options = job->tally.options;
    return options->progress ? options->progress(options->progress_context, &job->tally.totals) : RW_OK;
}

static rw_status report_progress_if_due(void *context)
{
    scan *job = context;
    if (rwi_monotonic_ns() - job->reported_ns < PROGRESS_INTERVAL_NS)
        return RW_OK;
    job->reported_ns = rwi_monotonic_ns();
    return report_progress(job);
}

/* Whatever the caller's failure is, it must not pass for a bad line. */
static rw_status pass_on(void *context, const rw_corpus_text *texts, size_t count)
{
    scan *job = context;
    job->tally.totals.documents++;
    job->visit_status = job->visit(job->context, texts, count);
    return job->visit_status == RW_OK ? RW_OK : RW_ERR_STATE;
}

static rw_status gather_whole(scan *job)
{
    const rwi_chunk *chunk = &job->chunk;
    size_t limit = job->tally.options->max_line_bytes;
    RWI_TRY(rwi_bytes_append(&job->whole, chunk->text.data, chunk->text.count));
    size_t bytes = job->whole.count;
    if (bytes > limit)
        return rwi_fail(RW_ERR_OVERFLOW,
                        "%s is one document, and longer than the limit of %zu bytes; raise max_line_bytes",
                        chunk->input_name, limit);
    if (!chunk->ends_input || bytes == 0)
        return RW_OK;
    job->whole.count = 0;
    return pass_on(job, &(rw_corpus_text){job->whole.data, bytes}, 1);
}

static rw_status scan_input(scan *job, rwi_corpus *corpus)
{
    rwi_chunk *chunk = &job->chunk;
    do {
        RWI_TRY(rwi_corpus_next(corpus, chunk));
        if (job->tally.doubted_chunks == 0)
            RWI_TRY(rwi_chunk_parse(chunk, corpus->options, pass_on, job));
        RWI_TRY(rwi_tally_check(&job->tally, chunk));
        if (chunk->format == RW_CORPUS_WHOLE && job->tally.doubted_chunks == 0)
            RWI_TRY(gather_whole(job));
        rwi_tally_advance(&job->tally, chunk);
    } while (!chunk->ends_input);
    return RW_OK;
}

rw_status rw_corpus_scan(const char *const *inputs, size_t input_count, const rw_tokenize_options *options,
                         rw_document_visitor visit, void *context, rw_tokenize_report *report)
{
    RWI_REQUIRE(visit);
    rwi_request request;
    rw_status status = rwi_request_prepare(&request, inputs, input_count, options, report);
    scan job = {.visit = visit,
                .context = context,
                .tally = {.options = &request.options, .totals = request.totals},
                .reported_ns = rwi_monotonic_ns()};
    for (size_t i = 0; status == RW_OK && i < request.count; i++) {
        rwi_corpus corpus = {.path = request.sources[i].path,
                             .options = &request.options,
                             .consent = {report_progress_if_due, &job}};
        status = scan_input(&job, &corpus);
        rwi_corpus_clear(&corpus);
    }
    if (status == RW_OK)
        status = report_progress(&job);
    rwi_give_report(job.tally.totals, report);
    rwi_chunk_clear(&job.chunk);
    free(job.whole.data);
    rwi_request_clear(&request);
    return job.visit_status == RW_OK ? status : job.visit_status;
}
