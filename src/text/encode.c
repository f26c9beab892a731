#include "text/encode.h"

#include "base/memory.h"
#include "text/tokenizer.h"

#define ALL_FLAGS (RW_ENCODE_ALLOW_SPECIAL | RW_ENCODE_ADD_SPECIAL | RW_ENCODE_APPEND_EOD)

/* Both frames, the end of the document, a prefix space, and what a copy from the cache may overshoot. */
#define SPARE_IDS (2 * RWI_MAX_FRAME_IDS + 2 + RWI_MAX_COPIED_IDS)

/* A thread is worth starting for about this much text. */
#define BYTES_PER_THREAD 32768

rw_status rwi_encode_check_flags(const rw_tokenizer *tokenizer, unsigned flags)
{
    if (flags & ~(unsigned)ALL_FLAGS)
        return rwi_fail(RW_ERR_INVALID, "flags 0x%X are not a combination of the RW_ENCODE_ values", flags);
    if ((flags & RW_ENCODE_APPEND_EOD) && tokenizer->role_ids[RW_TOKEN_EOD] == RW_NO_TOKEN)
        return rwi_fail(RW_ERR_INVALID,
                        "this %s has no end-of-document token to append, or lacks the eos_token that its "
                        "folder names; leave that option out, or add the special tokens instead",
                        tokenizer->type);
    return RW_OK;
}

void rwi_encoder_release(rwi_encoder *encoder)
{
    if (encoder->workspace)
        rwi_workspace_return(encoder->tokenizer->workspaces, encoder->workspace);
    encoder->workspace = NULL;
}

static void put_frame(const rwi_encoder *encoder, const rwi_frame *frame, int32_t **cursor)
{
    for (size_t i = 0; (encoder->flags & RW_ENCODE_ADD_SPECIAL) && i < frame->count; i++)
        *(*cursor)++ = frame->ids[i];
}

void rwi_encode_opening(const rwi_encoder *encoder, int32_t **cursor)
{
    put_frame(encoder, &encoder->tokenizer->opening, cursor);
}

void rwi_encode_closing(const rwi_encoder *encoder, int32_t **cursor)
{
    put_frame(encoder, &encoder->tokenizer->closing, cursor);
    if (encoder->flags & RW_ENCODE_APPEND_EOD)
        *(*cursor)++ = encoder->tokenizer->role_ids[RW_TOKEN_EOD];
}

size_t rw_tokenizer_capacity(const rw_tokenizer *tokenizer, size_t bytes)
{
    if (tokenizer->normalizer.form == RWI_FORM_NFC && !rwi_mul_fits(bytes, RWI_NFC_GROWTH, &bytes))
        return SIZE_MAX;
    /* A space may be put after each added token. */
    bool adds_spaces =
        tokenizer->prefix_space == RWI_PREFIX_EACH_SEGMENT || tokenizer->normalizer.prepends_space;
    size_t capacity, spaces = adds_spaces ? bytes / 2 : 0;
    return rwi_add_fits(bytes, spaces + SPARE_IDS, &capacity) ? capacity : SIZE_MAX;
}

static rw_status run_job(rwi_encoder *encoder, rw_encode_job *job)
{
    job->count = 0;
    if (!job->ids || (!job->text && job->bytes > 0))
        return rwi_fail(RW_ERR_INVALID, "cannot encode: %s is NULL", job->ids ? "text" : "ids");
    size_t needed = rw_tokenizer_capacity(encoder->tokenizer, job->bytes);
    if (job->capacity < needed)
        return rwi_fail(RW_ERR_INVALID,
                        "room for %zu ids is too little for %zu bytes; give rw_tokenizer_capacity(), %zu",
                        job->capacity, job->bytes, needed);
    int32_t *cursor = job->ids;
    rwi_encode_opening(encoder, &cursor);
    RWI_TRY(rwi_encode_text(encoder, job->text, job->bytes, false, &cursor));
    rwi_encode_closing(encoder, &cursor);
    job->count = (size_t)(cursor - job->ids);
    return RW_OK;
}

static rw_status run_job_alone(const rw_tokenizer *tokenizer, unsigned flags, rw_encode_job *job)
{
    rwi_encoder encoder = {.tokenizer = tokenizer, .flags = flags};
    rw_status status = run_job(&encoder, job);
    rwi_encoder_release(&encoder);
    return status;
}

rw_status rw_tokenizer_encode(const rw_tokenizer *tokenizer, const char *text, size_t bytes, unsigned flags,
                              int32_t *ids, size_t capacity, size_t *count)
{
    RWI_REQUIRE(tokenizer);
    RWI_REQUIRE(count);
    *count = 0;
    RWI_TRY(rwi_encode_check_flags(tokenizer, flags));
    rw_encode_job job = {text, bytes, ids, capacity, 0};
    RWI_TRY(run_job_alone(tokenizer, flags, &job));
    *count = job.count;
    return RW_OK;
}

typedef struct batch {
    rw_encode_job *jobs;
    size_t count, jobs_per_task;
    rwi_encoder encoders[RWI_MAX_THREADS];
} batch;

#define FAILED SIZE_MAX

static void run_task(void *context, size_t task, int worker)
{
    batch *all = context;
    size_t first = task * all->jobs_per_task;
    for (size_t i = first; i < RWI_MIN(first + all->jobs_per_task, all->count); i++) {
        if (run_job(&all->encoders[worker], &all->jobs[i]) != RW_OK)
            all->jobs[i].count = FAILED;
    }
}

rw_status rw_tokenizer_encode_batch(const rw_tokenizer *tokenizer, rw_encode_job *jobs, size_t count,
                                    unsigned flags, int threads)
{
    RWI_REQUIRE(tokenizer);
    if (count > 0)
        RWI_REQUIRE(jobs);
    if (threads < 0)
        return rwi_fail(RW_ERR_INVALID, "threads is %d; give a count, or 0 for every core", threads);
    RWI_TRY(rwi_encode_check_flags(tokenizer, flags));

    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += jobs[i].bytes;
    size_t workers = RWI_MIN(1 + bytes / BYTES_PER_THREAD, RWI_MAX_THREADS);
    if (workers > 1)
        workers = RWI_MIN(workers, (size_t)(threads ? threads : rw_cpu_count()));
    batch all = {.jobs = jobs, .count = count, .jobs_per_task = 1 + count / (64 * workers)};
    for (size_t worker = 0; worker < workers; worker++)
        all.encoders[worker] = (rwi_encoder){.tokenizer = tokenizer, .flags = flags};
    rwi_parallel_for((count + all.jobs_per_task - 1) / all.jobs_per_task, (int)workers, run_task, &all);
    for (size_t worker = 0; worker < workers; worker++)
        rwi_encoder_release(&all.encoders[worker]);

    /* A message stays on the thread that failed, so the first failure is repeated on this one. */
    rw_status status = RW_OK;
    for (size_t i = 0; i < count; i++) {
        if (jobs[i].count != FAILED)
            continue;
        jobs[i].count = 0;
        if (status == RW_OK && (status = run_job_alone(tokenizer, flags, &jobs[i])) != RW_OK)
            rwi_record("text %zu of the batch: %s", i, rw_last_error());
    }
    return status;
}
