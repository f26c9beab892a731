#include "metrics/queue.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/parallel.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_QUEUED_BYTES ((size_t)8 << 20)
#define MAX_INTERVAL_MS ((int64_t)1 << 40)

typedef enum trouble_state {
    NO_TROUBLE,
    TROUBLE_UNTOLD,
    TROUBLE_TOLD
} trouble_state;

struct rwi_queue {
    size_t max_records;
    int64_t interval_ns;
    unsigned generation;
    pthread_t thread;

    /* The thread's alone, once it runs. */
    rwi_event_file file;
    rwi_records writing;

    pthread_mutex_t lock; /* Over everything below. */
    pthread_cond_t work, progress;
    rwi_records waiting;
    size_t waiting_count;
    int64_t deadline_ns;
    uint64_t flushes_asked, flushes_done;
    bool sync_asked, closing, closed;
    rw_tensorboard_stats stats;
    trouble_state trouble;
    char trouble_text[RWI_MESSAGE_BYTES / 2];
};

/* A forked child has no writer thread, and may have inherited a held lock, so it must keep out. */
static unsigned fork_generation;

static void count_fork(void)
{
    fork_generation++;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, count_fork);
}

static bool is_inherited(const rwi_queue *queue)
{
    return queue->generation != fork_generation;
}

static rw_status refuse_child(const rwi_queue *queue)
{
    return rwi_fail(RW_ERR_STATE,
                    "%s belongs to the process that this one was forked from; open a new writer",
                    queue->file.path);
}

static bool is_full(const rwi_queue *queue)
{
    return queue->waiting_count >= queue->max_records || queue->waiting.bytes >= MAX_QUEUED_BYTES;
}

/* Writing starts here, so that callers have the other half to fill meanwhile. */
static bool is_half_full(const rwi_queue *queue)
{
    return 2 * queue->waiting_count >= queue->max_records || 2 * queue->waiting.bytes >= MAX_QUEUED_BYTES;
}

static void wait_until_due(rwi_queue *queue)
{
    while (!queue->closing && queue->flushes_done == queue->flushes_asked && !is_half_full(queue)) {
        struct timespec deadline = {queue->deadline_ns / 1000000000, queue->deadline_ns % 1000000000};
        if (queue->waiting_count == 0)
            pthread_cond_wait(&queue->work, &queue->lock);
        else if (pthread_cond_timedwait(&queue->work, &queue->lock, &deadline) == ETIMEDOUT)
            return;
    }
}

static rw_status write_out(rwi_queue *queue, bool sync, bool last)
{
    rw_status status = rwi_event_file_append(&queue->file, &queue->writing);
    queue->writing.bytes = 0;
    rw_status synced = sync || last ? rwi_event_file_sync(&queue->file) : RW_OK;
    if (last)
        rwi_event_file_close(&queue->file);
    return status != RW_OK ? status : synced;
}

/* The thread takes no signals: they are the program's, and a file-size limit then fails a write quietly. */
static void *serve(void *context)
{
    rwi_queue *queue = context;
    pthread_mutex_lock(&queue->lock);
    while (!queue->closed) {
        wait_until_due(queue);
        rwi_records emptied = queue->writing;
        queue->writing = queue->waiting;
        queue->waiting = emptied;
        queue->waiting_count = 0;
        uint64_t flushes = queue->flushes_asked;
        bool sync = queue->sync_asked, last = queue->closing;
        queue->sync_asked = false;
        pthread_cond_broadcast(&queue->progress);

        pthread_mutex_unlock(&queue->lock);
        rw_status status = write_out(queue, sync, last);
        pthread_mutex_lock(&queue->lock);

        if (status != RW_OK && queue->trouble == NO_TROUBLE) {
            queue->trouble = TROUBLE_UNTOLD;
            snprintf(queue->trouble_text, sizeof queue->trouble_text, "%s", rw_last_error());
        }
        queue->stats = queue->file.stats;
        queue->flushes_done = flushes;
        queue->closed = last;
        pthread_cond_broadcast(&queue->progress);
    }
    pthread_mutex_unlock(&queue->lock);
    return NULL;
}

/* Callers give the warning, because a log sink may need a lock that they hold while waiting for the thread.
 */
static void unlock_and_warn(rwi_queue *queue)
{
    bool warn = queue->trouble == TROUBLE_UNTOLD;
    if (warn)
        queue->trouble = TROUBLE_TOLD;
    pthread_mutex_unlock(&queue->lock);
    if (warn)
        rwi_log(RW_LOG_WARNING, "%s; TensorBoard records are dropped until the disk takes them again",
                queue->trouble_text);
}

static void release(rwi_queue *queue)
{
    rwi_event_file_release(&queue->file);
    pthread_cond_destroy(&queue->work);
    pthread_cond_destroy(&queue->progress);
    pthread_mutex_destroy(&queue->lock);
    free(queue->waiting.data);
    free(queue->writing.data);
    free(queue);
}

rw_status rwi_queue_create(const char *directory, size_t max_records, int64_t interval_ms, rwi_queue **out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    rwi_queue *queue = rwi_calloc(1, sizeof *queue);
    if (!queue)
        return RW_ERR_NOMEM;
    queue->max_records = max_records;
    queue->interval_ns = RWI_MIN(interval_ms, MAX_INTERVAL_MS) * 1000000;
    queue->generation = fork_generation;
    queue->flushes_asked = 1; /* For the file's first records. */

    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&queue->work, &monotonic);
    pthread_condattr_destroy(&monotonic);
    pthread_cond_init(&queue->progress, NULL);
    pthread_mutex_init(&queue->lock, NULL);

    rw_status status = rwi_event_file_open(&queue->file, directory);
    if (status == RW_OK && !rwi_start_thread(&queue->thread, serve, queue))
        status = rwi_fail_errno(RW_ERR_SYSTEM, "cannot start the TensorBoard writer's thread");
    if (status != RW_OK) {
        release(queue);
        return status;
    }
    *out = queue;
    return RW_OK;
}

void rwi_queue_close(rwi_queue *queue)
{
    if (is_inherited(queue))
        return;
    pthread_mutex_lock(&queue->lock);
    bool first = !queue->closing;
    queue->closing = true;
    pthread_cond_signal(&queue->work);
    while (!queue->closed)
        pthread_cond_wait(&queue->progress, &queue->lock);
    unlock_and_warn(queue);
    if (first)
        pthread_join(queue->thread, NULL);
}

void rwi_queue_destroy(rwi_queue *queue)
{
    /* A child's copy may have been caught half changed, so it is left as it is. */
    if (!queue || is_inherited(queue))
        return;
    rwi_queue_close(queue);
    release(queue);
}

rw_status rwi_queue_push(rwi_queue *queue, const rwi_event *event)
{
    if (is_inherited(queue))
        return refuse_child(queue);
    pthread_mutex_lock(&queue->lock);
    while (is_full(queue) && !queue->closing)
        pthread_cond_wait(&queue->progress, &queue->lock);
    bool was_half_full = is_half_full(queue);
    rw_status status = queue->closing ? rwi_fail(RW_ERR_STATE, "the TensorBoard writer is closed")
                                      : rwi_records_add(&queue->waiting, event);
    if (status == RW_OK) {
        bool first = queue->waiting_count++ == 0;
        if (first)
            queue->deadline_ns = rwi_monotonic_ns() + queue->interval_ns;
        if (first || is_half_full(queue) != was_half_full)
            pthread_cond_signal(&queue->work);
    }
    unlock_and_warn(queue);
    return status;
}

rw_status rwi_queue_flush(rwi_queue *queue, bool durably)
{
    if (is_inherited(queue))
        return refuse_child(queue);
    pthread_mutex_lock(&queue->lock);
    uint64_t ticket = ++queue->flushes_asked;
    queue->sync_asked |= durably;
    pthread_cond_signal(&queue->work);
    while (queue->flushes_done < ticket && !queue->closed)
        pthread_cond_wait(&queue->progress, &queue->lock);
    unlock_and_warn(queue);
    return RW_OK;
}

bool rwi_queue_is_full(rwi_queue *queue)
{
    if (is_inherited(queue))
        return false;
    pthread_mutex_lock(&queue->lock);
    bool full = is_full(queue);
    pthread_mutex_unlock(&queue->lock);
    return full;
}

rw_tensorboard_stats rwi_queue_stats(rwi_queue *queue)
{
    if (is_inherited(queue))
        return (rw_tensorboard_stats){0};
    pthread_mutex_lock(&queue->lock);
    rw_tensorboard_stats stats = queue->stats;
    pthread_mutex_unlock(&queue->lock);
    return stats;
}

const char *rwi_queue_path(const rwi_queue *queue)
{
    return queue->file.path;
}
