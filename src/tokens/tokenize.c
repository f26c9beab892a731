/* Text to a token file. Each worker reads the next chunk and encodes it. Chunks are written in turn, so the
 * output and the first error are those of one thread. A worker that is early parks its chunk for whoever
 * writes the one before, and goes on, so memory is two chunks a worker. The calling thread only watches,
 * which keeps it free to report progress and to stop the rest. */
#include <rankwise/tokens.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "tokens/corpus.h"
#include "tokens/writer.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define CHUNKS_PER_WORKER 2
#define PROGRESS_INTERVAL_NS 100000000
/* Keeps a line's ids within the index's 32-bit lengths. */
#define LARGEST_LINE_LIMIT ((size_t)1 << 30)

/* What only the worker whose turn it is may touch. */
typedef struct output {
    rwi_token_writer *writer;
    rw_tokenize_report totals;
    uint64_t lines_before; /* In the current input. */
    /* For RW_CORPUS_WHOLE: the text since the last cut, and the open document. */
    rwi_bytes uncut;
    bool document_is_open;
    uint64_t document_start;
} output;

typedef struct pipeline {
    const rw_tokenizer *tokenizer;
    rw_tokenize_options options;
    atomic_bool stop;
    output out;

    pthread_mutex_t read_lock;
    rwi_corpus corpus;
    rwi_chunk *chunks; /* Each worker's, which outlast it because another may still be writing them. */
    uint64_t chunks_read;

    pthread_mutex_t lock;
    /* Both by a chunk's number modulo their count, so a turn wakes only who waits for it. */
    pthread_cond_t turns[RWI_MAX_THREADS];
    const rwi_chunk *parked[CHUNKS_PER_WORKER * RWI_MAX_THREADS];
    pthread_cond_t finished;
    uint64_t chunks_written;
    bool is_finished;
    rw_tokenize_report report;
    rw_status status;
    char message[RWI_MESSAGE_BYTES];
} pipeline;

/* Keeps the first failure, with this thread's message, and stops everyone. */
static void abandon(pipeline *all, rw_status status)
{
    pthread_mutex_lock(&all->lock);
    if (all->status == RW_OK) {
        all->status = status;
        snprintf(all->message, sizeof all->message, "%s", rw_last_error());
    }
    atomic_store(&all->stop, true);
    for (size_t i = 0; i < RWI_COUNT(all->turns); i++)
        pthread_cond_broadcast(&all->turns[i]);
    pthread_mutex_unlock(&all->lock);
}

static rw_status report_bad_lines(pipeline *all, const rwi_chunk *chunk)
{
    uint64_t *skipped = &all->out.totals.skipped_lines;
    bool may_be_text = chunk->format == RW_CORPUS_JSONL && all->options.input_format == RW_CORPUS_AUTO &&
                       all->out.lines_before + chunk->line_count == 0 &&
                       strstr(chunk->bad_lines[0].reason, "bad JSON");
    for (uint64_t i = 0; i < chunk->bad_line_count && *skipped + i < RWI_LOGGED_BAD_LINES; i++) {
        const rwi_bad_line *bad = &chunk->bad_lines[i];
        rwi_record("%s, line %" PRIu64 ": %s", chunk->input_name, all->out.lines_before + bad->index + 1,
                   bad->reason);
        if (!all->options.skip_bad_lines)
            return rwi_fail(bad->status, "%s (--skip-bad-lines skips such lines%s)", rw_last_error(),
                            may_be_text ? ", and --input-format lines reads plain text" : "");
        rwi_log(RW_LOG_WARNING, "skipped %s", rw_last_error());
    }
    *skipped += chunk->bad_line_count;
    return RW_OK;
}

static rw_status write_ids(output *out, const void *packed, size_t count)
{
    out->totals.tokens += count;
    return rwi_token_writer_append(out->writer, packed, count);
}

static rw_status write_lengths(output *out, const int32_t *lengths, size_t count)
{
    out->totals.documents += count;
    return rwi_token_writer_add_documents(out->writer, lengths, count);
}

static rw_status fail_near(const pipeline *all, const rwi_chunk *chunk, rw_status status)
{
    return rwi_fail(status, "%s, at or before line %" PRIu64 ": %s", chunk->input_name,
                    all->out.lines_before + chunk->line_count, rw_last_error());
}

static rw_status write_uncut(pipeline *all, const rwi_chunk *chunk, rwi_encoder *encoder, bool closes)
{
    output *out = &all->out;
    int32_t *ids = rwi_calloc(rw_tokenizer_capacity(all->tokenizer, out->uncut.count), sizeof *ids),
            *cursor = ids;
    if (!ids)
        return RW_ERR_NOMEM;
    if (!out->document_is_open) {
        rwi_encode_opening(encoder, &cursor);
        out->document_start = out->totals.tokens;
    }
    rw_status status = rwi_encode_text(encoder, out->uncut.data, out->uncut.count, &cursor);
    if (closes)
        rwi_encode_closing(encoder, &cursor);
    rwi_token_writer_pack(out->writer, ids, (size_t)(cursor - ids));
    status = status == RW_OK ? write_ids(out, ids, (size_t)(cursor - ids)) : fail_near(all, chunk, status);
    free(ids);
    out->uncut.count = 0;
    out->document_is_open = !closes;
    return status;
}

static rw_status write_part_of_whole(pipeline *all, const rwi_chunk *chunk, rwi_encoder *encoder)
{
    output *out = &all->out;
    const rwi_bytes *text = &chunk->text;
    if (chunk->has_cuts) {
        RWI_TRY(rwi_bytes_append(&out->uncut, text->data, chunk->first_cut));
        RWI_TRY(write_uncut(all, chunk, encoder, false));
        RWI_TRY(write_ids(out, chunk->ids, chunk->id_count));
    }
    size_t rest = chunk->has_cuts ? chunk->last_cut : 0;
    RWI_TRY(rwi_bytes_append(&out->uncut, text->data + rest, text->count - rest));
    if (!chunk->has_cuts && out->uncut.count - text->count > all->options.max_line_bytes)
        return fail_near(all, chunk,
                         rwi_fail(RW_ERR_OVERFLOW,
                                  "more than %zu bytes have no break between words; raise --max-line-bytes",
                                  all->options.max_line_bytes));
    bool closes = chunk->ends_input && (out->document_is_open || out->uncut.count > 0);
    if (closes)
        RWI_TRY(write_uncut(all, chunk, encoder, true));
    uint64_t length = closes || out->document_is_open ? out->totals.tokens - out->document_start : 0;
    if (length > INT32_MAX)
        return rwi_fail(RW_ERR_OVERFLOW, "%s has more than the %d tokens that a document may have; split it",
                        chunk->input_name, INT32_MAX);
    return closes && length > 0 ? write_lengths(out, &(int32_t){(int32_t)length}, 1) : RW_OK;
}

static rw_status write_chunk(pipeline *all, const rwi_chunk *chunk, rwi_encoder *encoder)
{
    output *out = &all->out;
    RWI_TRY(report_bad_lines(all, chunk));
    if (chunk->format == RW_CORPUS_WHOLE) {
        RWI_TRY(write_part_of_whole(all, chunk, encoder));
    } else {
        RWI_TRY(write_ids(out, chunk->ids, chunk->id_count));
        RWI_TRY(write_lengths(out, chunk->lengths, chunk->document_count));
    }
    out->lines_before = chunk->ends_input ? 0 : out->lines_before + chunk->line_count;
    out->totals.input_bytes = chunk->input_bytes;
    out->totals.jsonl_inputs += chunk->ends_input && chunk->format == RW_CORPUS_JSONL;
    out->totals.text_inputs += chunk->ends_input && chunk->format != RW_CORPUS_JSONL;
    return RW_OK;
}

/* False if there is nothing left. A failure takes its turn like a chunk. */
static bool read_chunk(pipeline *all, rwi_chunk *chunk, uint64_t *number, rw_status *status)
{
    pthread_mutex_lock(&all->read_lock);
    bool found = all->corpus.paths_left > 0 && !atomic_load(&all->stop);
    if (found) {
        *number = all->chunks_read++;
        *status = rwi_corpus_next(&all->corpus, chunk);
        if (*status != RW_OK)
            all->corpus.paths_left = 0;
    }
    pthread_mutex_unlock(&all->read_lock);
    return found;
}

/* Waits until the chunks before `number` are written. False if the work is abandoned first. */
static bool await_turn(pipeline *all, uint64_t number)
{
    pthread_mutex_lock(&all->lock);
    while (all->chunks_written < number && all->status == RW_OK)
        pthread_cond_wait(&all->turns[number % RWI_COUNT(all->turns)], &all->lock);
    bool is_ours = all->status == RW_OK;
    pthread_mutex_unlock(&all->lock);
    return is_ours;
}

/* False if it is the chunk's turn already. */
static bool park(pipeline *all, const rwi_chunk *chunk, uint64_t number)
{
    pthread_mutex_lock(&all->lock);
    bool is_early = all->chunks_written < number;
    if (is_early)
        all->parked[number % RWI_COUNT(all->parked)] = chunk;
    pthread_mutex_unlock(&all->lock);
    return is_early;
}

/* Returns the next chunk if it is parked, and so is the caller's to write. */
static const rwi_chunk *end_turn(pipeline *all)
{
    pthread_mutex_lock(&all->lock);
    all->report = all->out.totals;
    const rwi_chunk **place = &all->parked[++all->chunks_written % RWI_COUNT(all->parked)], *next = *place;
    *place = NULL;
    pthread_cond_broadcast(&all->turns[all->chunks_written % RWI_COUNT(all->turns)]);
    pthread_mutex_unlock(&all->lock);
    return next;
}

static void write_in_turn(pipeline *all, const rwi_chunk *chunk, rwi_encoder *encoder)
{
    for (; chunk; chunk = end_turn(all)) {
        rw_status status = write_chunk(all, chunk, encoder);
        if (status != RW_OK) {
            abandon(all, status);
            return;
        }
    }
}

static void work(void *context, size_t task, int worker)
{
    (void)worker;
    pipeline *all = context;
    rwi_encoder encoder = {all->tokenizer, all->options.encode_flags, NULL};
    uint64_t free_at[CHUNKS_PER_WORKER] = {0}, number;
    rw_status status;
    for (size_t slot = 0; await_turn(all, free_at[slot]);) {
        rwi_chunk *chunk = &all->chunks[CHUNKS_PER_WORKER * task + slot];
        if (!read_chunk(all, chunk, &number, &status))
            break;
        bool was_read = status == RW_OK;
        if (!was_read || (status = rwi_chunk_encode(chunk, &encoder, &all->options)) != RW_OK) {
            /* The message is this thread's, so a failure waits for its turn here. */
            if (await_turn(all, number))
                abandon(all, was_read ? fail_near(all, chunk, status) : status);
            break;
        }
        rwi_token_writer_pack(all->out.writer, chunk->ids, chunk->id_count);
        if (park(all, chunk, number)) {
            free_at[slot] = number + 1;
            slot = (slot + 1) % CHUNKS_PER_WORKER;
        } else {
            write_in_turn(all, chunk, &encoder);
        }
    }
    rwi_encoder_release(&encoder);
}

static void *run_workers(void *context)
{
    pipeline *all = context;
    rwi_parallel_for((size_t)all->options.threads, all->options.threads, work, all);
    pthread_mutex_lock(&all->lock);
    all->is_finished = true;
    pthread_cond_signal(&all->finished);
    pthread_mutex_unlock(&all->lock);
    return NULL;
}

/* The last call of `progress` comes after the work, so a request to stop is never missed. */
static void watch(pipeline *all)
{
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

        if (!all->options.progress || atomic_load(&all->stop))
            continue;
        rw_status status = all->options.progress(all->options.progress_context, &report);
        if (status != RW_OK)
            abandon(all, status);
    }
}

static rw_status run_pipeline(pipeline *all)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&all->finished, &monotonic);
    pthread_condattr_destroy(&monotonic);
    for (size_t i = 0; i < RWI_COUNT(all->turns); i++)
        pthread_cond_init(&all->turns[i], NULL);

    pthread_t first_worker;
    int error = rwi_start_thread(&first_worker, run_workers, all) ? 0 : errno;
    if (error == 0) {
        watch(all);
        pthread_join(first_worker, NULL);
    }

    for (size_t i = 0; i < RWI_COUNT(all->turns); i++)
        pthread_cond_destroy(&all->turns[i]);
    pthread_cond_destroy(&all->finished);
    errno = error;
    if (error != 0)
        return rwi_fail_errno(RW_ERR_SYSTEM, "cannot start a thread");
    return all->status == RW_OK ? RW_OK : rwi_fail(all->status, "%s", all->message);
}

/* A mistake in the last input should not surface after hours spent on the others. */
static rw_status survey_inputs(pipeline *all)
{
    uint64_t total_bytes = 0;
    bool all_sizes_known = true;
    for (size_t i = 0; i < all->corpus.paths_left; i++) {
        const char *path = all->corpus.paths[i];
        if (!path)
            return rwi_fail(RW_ERR_INVALID, "rw_tokenize: input %zu is NULL", i);
        const char *name = rwi_input_name(path);
        struct stat info;
        if (name != path ? fstat(STDIN_FILENO, &info) != 0
                         : stat(path, &info) != 0 || access(path, R_OK) != 0)
            return rwi_fail_errno(errno == ENOENT ? RW_ERR_NOT_FOUND : RW_ERR_IO, "cannot open %s", name);
        if (S_ISDIR(info.st_mode))
            return rwi_fail(RW_ERR_INVALID, "%s is a folder; name the files in it", name);
        if (rwi_token_writer_replaces(all->out.writer, name != path ? "/dev/stdin" : path))
            return rwi_fail(RW_ERR_INVALID, "the output would replace the input %s; choose another prefix",
                            name);
        total_bytes += (uint64_t)info.st_size;
        all_sizes_known &= S_ISREG(info.st_mode);
    }
    all->out.totals.total_input_bytes = all_sizes_known ? total_bytes : 0;
    all->report = all->out.totals;
    return RW_OK;
}

static rw_status resolve_options(const rw_tokenize_options *given, rw_tokenize_options *options)
{
    RWI_TRY(rwi_copy_options(options, sizeof *options, given));
    if ((unsigned)options->input_format > RW_CORPUS_WHOLE ||
        (unsigned)options->output_format > RW_TOKENS_LLMC)
        return rwi_fail(RW_ERR_INVALID, "the input format %d or the output format %d is unknown",
                        (int)options->input_format, (int)options->output_format);
    if (options->threads < 0)
        return rwi_fail(RW_ERR_INVALID, "threads is %d; give a count, or 0 for every core", options->threads);
    if (options->max_line_bytes > LARGEST_LINE_LIMIT)
        return rwi_fail(RW_ERR_INVALID, "the line limit is %zu bytes; give at most %zu",
                        options->max_line_bytes, LARGEST_LINE_LIMIT);
    if (options->json_key && options->input_format == RW_CORPUS_AUTO)
        options->input_format = RW_CORPUS_JSONL;
    if (options->json_key && options->input_format != RW_CORPUS_JSONL)
        return rwi_fail(RW_ERR_INVALID, "the JSON key \"%s\" is given for input that is not JSON Lines",
                        options->json_key);
    if (!options->json_key)
        options->json_key = "text";
    if (options->max_line_bytes == 0)
        options->max_line_bytes = RW_TOKENIZE_DEFAULT_MAX_LINE_BYTES;
    options->threads = RWI_MIN(options->threads ? options->threads : rw_cpu_count(), RWI_MAX_THREADS);
    return RW_OK;
}

static rw_status tokenize(pipeline *all, const char *output_prefix)
{
    const char *first_name = rwi_input_name(all->corpus.paths[0] ? all->corpus.paths[0] : "");
    bool has_several = all->corpus.paths_left > 1;
    RWI_TRY(rwi_token_writer_create(output_prefix, all->options.output_format,
                                    rw_tokenizer_vocab_size(all->tokenizer), &all->out.writer));
    RWI_TRY(survey_inputs(all));
    if (!(all->chunks = rwi_calloc(CHUNKS_PER_WORKER * (size_t)all->options.threads, sizeof *all->chunks)))
        return RW_ERR_NOMEM;
    RWI_TRY(run_pipeline(all));
    if (all->report.tokens == 0)
        return rwi_fail(RW_ERR_FORMAT,
                        "there is no text in %s%s (%" PRIu64 " bad lines skipped), so nothing is written",
                        first_name, has_several ? " or the other inputs" : "", all->report.skipped_lines);
    return rwi_token_writer_publish(all->out.writer);
}

rw_status rw_tokenize(const rw_tokenizer *tokenizer, const char *const *inputs, size_t input_count,
                      const char *output_prefix, const rw_tokenize_options *options,
                      rw_tokenize_report *report)
{
    RWI_REQUIRE(tokenizer);
    RWI_REQUIRE(output_prefix);
    if (!inputs || input_count == 0)
        return rwi_fail(RW_ERR_INVALID, "there are no inputs to tokenize");
    if (report && report->struct_size < sizeof report->struct_size)
        return rwi_fail(RW_ERR_INVALID,
                        "the report has struct_size %zu; start it from RW_TOKENIZE_REPORT_INIT",
                        report->struct_size);
    pipeline all = {.tokenizer = tokenizer,
                    .options = RW_TOKENIZE_OPTIONS_INIT,
                    .out.totals = RW_TOKENIZE_REPORT_INIT,
                    .read_lock = PTHREAD_MUTEX_INITIALIZER,
                    .lock = PTHREAD_MUTEX_INITIALIZER};
    RWI_TRY(resolve_options(options, &all.options));
    RWI_TRY(rwi_encode_check_flags(tokenizer, all.options.encode_flags));
    all.corpus =
        (rwi_corpus){.paths = inputs, .paths_left = input_count, .options = &all.options, .stop = &all.stop};

    rw_status status = tokenize(&all, output_prefix);
    rwi_token_writer_destroy(all.out.writer);
    rwi_corpus_clear(&all.corpus);
    for (int i = 0; all.chunks && i < CHUNKS_PER_WORKER * all.options.threads; i++)
        rwi_chunk_clear(&all.chunks[i]);
    free(all.chunks);
    free(all.out.uncut.data);
    if (report) {
        all.report.struct_size = report->struct_size;
        memcpy(report, &all.report, RWI_MIN(report->struct_size, sizeof *report));
    }
    return status;
}
