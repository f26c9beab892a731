/* Any worker does whichever job is free: writing the next chunk, or else reading and encoding one.
 *
 * An input can be read by only one worker at a time, and unpacking it is slow. So a worker that finds an
 * archive taken goes on to the next input. The chunks of that one are early: a few wait in memory, and the
 * rest in a spool, so memory does not follow the size of a file. Workers always prefer the earliest input,
 * which keeps the spools as small as the speed of unpacking allows.
 *
 * The calling thread only watches, which keeps it free to report progress and to stop the rest. */
#include "tokens/pipeline.h"

#include "base/memory.h"
#include "base/parallel.h"
#include "tokens/corpus.h"
#include "tokens/spool.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define UNWRITTEN_CHUNKS_PER_WORKER 2
#define LANES_PER_WORKER 4
/* A lane has two descriptors, and a process often has only 1,024. */
#define MAX_LANES 256
/* The largest windows, of zstd --long=31, are 2 GiB: too much to have one for each worker. */
#define MAX_OVERLAPPED_WINDOW_BYTES ((uint64_t)160 << 20)
#define PROGRESS_INTERVAL_NS 100000000

/* A chunk's place in its input's queue, from when its reading begins until it is written. */
typedef struct ticket {
    struct ticket *next;
    rwi_chunk *chunk; /* NULL while it is in the spool. */
    uint64_t spool_offset;
    bool is_ready, is_early_in_memory;
} ticket;

/* One input on its way. All zeros is one that has not begun. */
typedef struct lane {
    rwi_corpus corpus;
    bool is_being_read, is_read;
    bool is_exclusive; /* No later input is read until this one has been. */
    ticket *first, *last;
    size_t unwritten;
    bool has_spool;
    int spool;
    uint64_t spool_bytes;
} lane;

typedef struct pipeline {
    const rwi_request *request;
    const rw_tokenizer *tokenizer;
    size_t workers, lane_count;
    atomic_bool stop;
    rwi_token_output *out; /* For the worker that has set `is_writing`. */

    pthread_mutex_t lock; /* Guards all that follows, but for the corpus of a lane that is being read. */
    pthread_cond_t has_job, finished;
    lane *lanes;   /* By an input's number modulo their count. */
    size_t oldest; /* The input that is being written. */
    size_t early_in_memory;
    rwi_chunk *spare_chunks;
    bool is_writing, is_finished;
    rw_tokenize_report report;
    rw_status status;
    char message[RWI_MESSAGE_BYTES];
} pipeline;

/* Up to work(), functions are called with the lock held, and some give it up for a while. */

/* Keeps the first failure, with this thread's message, and stops everyone. */
static void abandon(pipeline *all, rw_status status)
{
    if (all->status == RW_OK) {
        all->status = status;
        snprintf(all->message, sizeof all->message, "%s", rw_last_error());
    }
    atomic_store(&all->stop, true);
    pthread_cond_broadcast(&all->has_job);
}

/* Each worker that takes a job wakes one more, so that idle ones do not all wake for every chunk. */
static void unlock_and_wake(pipeline *all)
{
    pthread_mutex_unlock(&all->lock);
    pthread_cond_signal(&all->has_job);
}

static lane *lane_of(const pipeline *all, size_t input)
{
    return &all->lanes[input % all->lane_count];
}

static rw_status take_spare_chunk(pipeline *all, ticket *place)
{
    place->chunk = all->spare_chunks ? all->spare_chunks : rwi_calloc(1, sizeof *place->chunk);
    if (!place->chunk)
        return RW_ERR_NOMEM;
    all->spare_chunks = place->chunk->next_spare;
    return RW_OK;
}

static void return_chunk(pipeline *all, ticket *place)
{
    if (place->chunk) {
        place->chunk->next_spare = all->spare_chunks;
        all->spare_chunks = place->chunk;
    }
    place->chunk = NULL;
}

static void drop_first_ticket(pipeline *all, lane *input)
{
    ticket *place = input->first;
    input->first = place->next;
    input->unwritten--;
    all->early_in_memory -= place->is_early_in_memory;
    return_chunk(all, place);
    free(place);
}

static rw_status write_next(pipeline *all, rwi_encoder *encoder)
{
    lane *input = lane_of(all, all->oldest);
    ticket *place = input->first;
    const rwi_token_writer *writer = all->out->writer;
    bool is_spooled = !place->chunk;
    if (is_spooled)
        RWI_TRY(take_spare_chunk(all, place));
    all->is_writing = true;
    unlock_and_wake(all);

    rw_status status = is_spooled
                           ? rwi_spool_get(input->spool, rwi_token_writer_path(writer), place->spool_offset,
                                           place->chunk, rwi_token_writer_id_bytes(writer))
                           : RW_OK;
    if (status == RW_OK)
        status = rwi_token_output_write(all->out, place->chunk, encoder);
    bool is_done = status == RW_OK && place->chunk->ends_input;
    if (is_done && input->has_spool)
        close(input->spool);

    pthread_mutex_lock(&all->lock);
    all->is_writing = false;
    all->report = all->out->tally.totals;
    drop_first_ticket(all, input);
    if (is_done) {
        rwi_corpus_clear(&input->corpus);
        *input = (lane){0};
        all->oldest++;
    }
    return status;
}

/* The earliest input from which a chunk may be read now. */
static bool choose_input(const pipeline *all, size_t *number)
{
    size_t end = RWI_MIN(all->oldest + all->lane_count, all->request->count);
    for (*number = all->oldest; *number < end; ++*number) {
        const lane *input = lane_of(all, *number);
        bool is_early = *number > all->oldest;
        if (input->is_read)
            continue;
        if (is_early && !all->request->sources[*number].is_regular)
            return false;
        bool may_run_ahead = is_early && !input->is_exclusive;
        if (!input->is_being_read &&
            (may_run_ahead || input->unwritten < UNWRITTEN_CHUNKS_PER_WORKER * all->workers))
            return true;
        if (input->is_exclusive)
            return false;
    }
    return false;
}

static rw_status move_to_spool(pipeline *all, lane *input, ticket *place)
{
    const char *output = rwi_token_writer_path(all->out->writer);
    size_t id_bytes = rwi_token_writer_id_bytes(all->out->writer);
    if (!input->has_spool) {
        RWI_TRY(rwi_spool_open(output, &input->spool));
        input->has_spool = true;
    }
    place->spool_offset = input->spool_bytes;
    input->spool_bytes += rwi_spooled_bytes(place->chunk, id_bytes);
    pthread_mutex_unlock(&all->lock);
    rw_status status = rwi_spool_put(input->spool, output, place->spool_offset, place->chunk, id_bytes);
    pthread_mutex_lock(&all->lock);
    return_chunk(all, place);
    return status;
}

static rw_status refuse_if_stopped(void *context)
{
    pipeline *all = context;
    return atomic_load(&all->stop) ? rwi_fail(RW_ERR_STATE, "the work is abandoned") : RW_OK;
}

/* The chunk carries any failure, which then takes its turn. */
static void read_chunk(pipeline *all, size_t number, rwi_chunk *chunk)
{
    lane *input = lane_of(all, number);
    if (!input->corpus.path)
        input->corpus = (rwi_corpus){.path = all->request->sources[number].path,
                                     .options = &all->request->options,
                                     .consent = {refuse_if_stopped, all}};
    input->is_being_read = true;
    unlock_and_wake(all);
    rwi_chunk_note_outcome(chunk, rwi_corpus_next(&input->corpus, chunk));
    chunk->was_read = chunk->status == RW_OK;
    pthread_mutex_lock(&all->lock);
    input->is_being_read = false;
    input->is_read = !chunk->was_read || chunk->ends_input;
    /* Plain input comes faster than a spool would give it back. */
    input->is_exclusive =
        !input->is_read &&
        (!chunk->compression || rwi_input_window_bytes(input->corpus.stream) > MAX_OVERLAPPED_WINDOW_BYTES);
}

static rw_status produce_chunk(pipeline *all, size_t number, rwi_encoder *encoder)
{
    lane *input = lane_of(all, number);
    ticket *place = rwi_calloc(1, sizeof *place);
    if (!place)
        return RW_ERR_NOMEM;
    *(input->first ? &input->last->next : &input->first) = place;
    input->last = place;
    input->unwritten++;
    RWI_TRY(take_spare_chunk(all, place));
    rwi_chunk *chunk = place->chunk;
    read_chunk(all, number, chunk);

    unlock_and_wake(all);
    if (chunk->was_read)
        rwi_chunk_note_outcome(chunk, rwi_chunk_encode(chunk, encoder, &all->request->options));
    if (chunk->status == RW_OK)
        rwi_token_writer_pack(all->out->writer, chunk->ids, chunk->id_count);
    pthread_mutex_lock(&all->lock);

    if (number > all->oldest && chunk->status == RW_OK) {
        place->is_early_in_memory = all->early_in_memory < all->workers;
        all->early_in_memory += place->is_early_in_memory;
        if (!place->is_early_in_memory)
            RWI_TRY(move_to_spool(all, input, place));
    }
    place->is_ready = true;
    return RW_OK;
}

static void work(void *context, size_t task, int worker)
{
    (void)task;
    (void)worker;
    pipeline *all = context;
    rwi_encoder encoder = {.tokenizer = all->tokenizer, .flags = all->request->options.encode_flags};
    pthread_mutex_lock(&all->lock);
    while (all->status == RW_OK && all->oldest < all->request->count) {
        const ticket *next = lane_of(all, all->oldest)->first;
        rw_status status = RW_OK;
        size_t input;
        if (next && next->is_ready && !all->is_writing)
            status = write_next(all, &encoder);
        else if (choose_input(all, &input))
            status = produce_chunk(all, input, &encoder);
        else
            pthread_cond_wait(&all->has_job, &all->lock);
        if (status != RW_OK)
            abandon(all, status);
    }
    unlock_and_wake(all);
    rwi_encoder_release(&encoder);
}

static void *run_workers(void *context)
{
    pipeline *all = context;
    rwi_parallel_for(all->workers, (int)all->workers, work, all);
    pthread_mutex_lock(&all->lock);
    all->is_finished = true;
    pthread_cond_signal(&all->finished);
    pthread_mutex_unlock(&all->lock);
    return NULL;
}

/* The last call of `progress` comes after the work, so a request to stop is never missed. */
static void watch(pipeline *all)
{
    const rw_tokenize_options *options = &all->request->options;
    for (bool is_finished = false; !is_finished;) {
        struct timespec due;
        clock_gettime(CLOCK_MONOTONIC, &due);
        due.tv_sec += (due.tv_nsec + PROGRESS_INTERVAL_NS) / 1000000000;
        due.tv_nsec = (due.tv_nsec + PROGRESS_INTERVAL_NS) % 1000000000;
        pthread_mutex_lock(&all->lock);
        while (!all->is_finished && pthread_cond_timedwait(&all->finished, &all->lock, &due) == 0)
            continue;
        is_finished = all->is_finished;
        rw_tokenize_report report = all->report;
        pthread_mutex_unlock(&all->lock);

        if (!options->progress || atomic_load(&all->stop))
            continue;
        rw_status status = options->progress(options->progress_context, &report);
        if (status == RW_OK)
            continue;
        pthread_mutex_lock(&all->lock);
        abandon(all, status);
        pthread_mutex_unlock(&all->lock);
    }
}

static void release(pipeline *all)
{
    for (lane *input = all->lanes; input < all->lanes + all->lane_count; input++) {
        while (input->first)
            drop_first_ticket(all, input);
        if (input->has_spool)
            close(input->spool);
        rwi_corpus_clear(&input->corpus);
    }
    for (rwi_chunk *chunk; (chunk = all->spare_chunks); free(chunk)) {
        all->spare_chunks = chunk->next_spare;
        rwi_chunk_clear(chunk);
    }
    free(all->lanes);
    pthread_cond_destroy(&all->has_job);
    pthread_cond_destroy(&all->finished);
}

rw_status rwi_pipeline_run(const rwi_request *request, const rw_tokenizer *tokenizer, rwi_token_output *out)
{
    size_t workers = (size_t)request->options.threads;
    pipeline all = {.request = request,
                    .tokenizer = tokenizer,
                    .workers = workers,
                    .lane_count = RWI_MIN(LANES_PER_WORKER * workers, MAX_LANES),
                    .out = out,
                    .lock = PTHREAD_MUTEX_INITIALIZER,
                    .has_job = PTHREAD_COND_INITIALIZER,
                    .report = out->tally.totals};
    if (!(all.lanes = rwi_calloc(all.lane_count, sizeof *all.lanes)))
        return RW_ERR_NOMEM;
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&all.finished, &monotonic);
    pthread_condattr_destroy(&monotonic);

    pthread_t first_worker;
    if (rwi_start_thread(&first_worker, run_workers, &all)) {
        watch(&all);
        pthread_join(first_worker, NULL);
    } else {
        abandon(&all, rwi_fail_errno(RW_ERR_SYSTEM, "cannot start a thread"));
    }
    release(&all);
    return all.status == RW_OK ? RW_OK : rwi_fail(all.status, "%s", all.message);
}
