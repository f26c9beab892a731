/* Which rank writes, and the checks that every rank makes whether it writes or not. */
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/printable.h"
#include "metrics/relay.h"

#include <rankwise/env.h>

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>

struct rw_tensorboard {
    rwi_queue *queue; /* NULL on a rank that does not write. */
    rwi_relay *relay; /* NULL unless it is a run's, on several ranks. */
    atomic_bool closed;
};

static rw_status decide_who_writes(const rw_tensorboard_options *options, bool *writes)
{
    *writes = true;
    if (options->writer_rank == RW_TENSORBOARD_THIS_RANK)
        return RW_OK;
    int rank, size;
    if (options->comm) {
        rank = rw_comm_rank(options->comm);
        size = rw_comm_size(options->comm);
    } else {
        rw_launch *launch;
        RWI_TRY(rw_launch_discover(NULL, &launch));
        rank = launch->rank;
        size = launch->world_size;
        rw_launch_destroy(launch);
    }
    int writer = options->writer_rank == RW_TENSORBOARD_LAST_RANK ? size - 1 : options->writer_rank;
    if (writer < 0 || writer >= size)
        return rwi_fail(RW_ERR_INVALID, "rank %d cannot write for TensorBoard; the ranks are 0 to %d", writer,
                        size - 1);
    *writes = rank == writer;
    if (!*writes)
        rwi_log(RW_LOG_INFO, "rank %d leaves TensorBoard to rank %d", rank, writer);
    return RW_OK;
}

rw_status rw_tensorboard_create(const char *directory, const rw_tensorboard_options *options,
                                rw_tensorboard **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(directory);
    rw_tensorboard_options opts = RW_TENSORBOARD_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&opts, sizeof opts, options));
    RWI_TRY(rwi_refuse_url(directory));
    if (!*directory)
        return rwi_fail(RW_ERR_INVALID,
                        "TensorBoard's directory is \"%s\"; give a path on a mounted file system", directory);
    if (opts.queue_size < 1)
        return rwi_fail(RW_ERR_INVALID, "TensorBoard's queue size is %d; give 1 or more", opts.queue_size);
    if (opts.flush_interval_ms < 0)
        return rwi_fail(RW_ERR_INVALID, "TensorBoard's flush interval is %" PRId64 " ms; give 0 or more",
                        opts.flush_interval_ms);
    bool writes;
    RWI_TRY(decide_who_writes(&opts, &writes));

    rw_tensorboard *board = rwi_calloc(1, sizeof *board);
    rw_status status = board ? RW_OK : RW_ERR_NOMEM;
    if (board && writes)
        status = rwi_queue_create(directory, (size_t)opts.queue_size, opts.flush_interval_ms, &board->queue);
    if (status == RW_OK)
        *out = board;
    else
        free(board);
    return status;
}

rw_status rwi_tensorboard_add_relay(rw_tensorboard *board, const char *directory, rwi_relay **out)
{
    RWI_TRY(rwi_relay_create(directory, board->queue, &board->relay));
    *out = board->relay;
    return RW_OK;
}

void rw_tensorboard_close(rw_tensorboard *board)
{
    if (!board)
        return;
    atomic_store(&board->closed, true);
    if (rwi_relay_spill(board->relay) != RW_OK)
        rwi_log(RW_LOG_WARNING, "this rank's last TensorBoard records are lost: %s", rw_last_error());
    if (board->queue)
        rwi_queue_close(board->queue);
}

void rw_tensorboard_destroy(rw_tensorboard *board)
{
    if (!board)
        return;
    rw_tensorboard_close(board);
    rwi_relay_destroy(board->relay);
    rwi_queue_destroy(board->queue);
    free(board);
}

const char *rw_tensorboard_path(const rw_tensorboard *board)
{
    return board && board->queue ? rwi_queue_path(board->queue) : NULL;
}

static rw_status check(rw_tensorboard *board, uint64_t step)
{
    if (!board)
        return rwi_fail(RW_ERR_INVALID, "the TensorBoard writer is NULL");
    if (atomic_load(&board->closed))
        return rwi_fail(RW_ERR_STATE, "the TensorBoard writer is closed");
    if (step > INT64_MAX)
        return rwi_fail(RW_ERR_INVALID, "step %" PRIu64 " is past TensorBoard's limit of 2^63 - 1", step);
    return RW_OK;
}

static rw_status submit(rw_tensorboard *board, const rwi_event *event)
{
    if (event->kind != RWI_EVENT_START && rwi_relay_is_in_use(board->relay))
        return rwi_relay_add(board->relay, event);
    return board->queue ? rwi_queue_push(board->queue, event) : RW_OK;
}

rw_status rw_tensorboard_rewind(rw_tensorboard *board, uint64_t step)
{
    RWI_TRY(check(board, step));
    RWI_TRY(rwi_relay_release(board->relay));
    /* Twice: the Python loader ignores a run's first START, and another program may have begun this run. */
    rwi_event start = {.kind = RWI_EVENT_START, .wall_time_s = rwi_unix_time_s(), .step = step};
    RWI_TRY(submit(board, &start));
    return submit(board, &start);
}

rw_status rw_tensorboard_scalar_at(rw_tensorboard *board, const char *tag, double value, uint64_t step,
                                   double wall_time_s)
{
    RWI_TRY(check(board, step));
    RWI_TRY(rwi_require_label("a tag", tag));
    if (!isfinite(wall_time_s))
        return rwi_fail(RW_ERR_INVALID, "the time of \"%s\" is %g; give seconds since 1970", tag,
                        wall_time_s);
    return submit(board, &(rwi_event){RWI_EVENT_SCALAR, wall_time_s, step, tag, .scalar = (float)value});
}

rw_status rw_tensorboard_scalar(rw_tensorboard *board, const char *tag, double value, uint64_t step)
{
    return rw_tensorboard_scalar_at(board, tag, value, step, rwi_unix_time_s());
}

rw_status rw_tensorboard_histogram(rw_tensorboard *board, const char *tag, rw_dtype dtype, const void *values,
                                   size_t count, int bins, uint64_t step)
{
    RWI_TRY(check(board, step));
    RWI_TRY(rwi_require_label("a tag", tag));
    RWI_TRY(rwi_histogram_check(values, dtype, count, bins));
    if (!board->queue && !board->relay)
        return RW_OK;
    rwi_histogram histogram;
    RWI_TRY(rwi_histogram_make(values, dtype, count, bins, &histogram));
    rw_status status = submit(
        board, &(rwi_event){RWI_EVENT_HISTOGRAM, rwi_unix_time_s(), step, tag, .histogram = &histogram});
    free(histogram.edges);
    return status;
}

rw_status rw_tensorboard_text(rw_tensorboard *board, const char *tag, const char *text, uint64_t step)
{
    RWI_TRY(check(board, step));
    RWI_TRY(rwi_require_label("a tag", tag));
    RWI_TRY(rwi_require_utf8("the text", text));
    return submit(board, &(rwi_event){RWI_EVENT_TEXT, rwi_unix_time_s(), step, tag, .text = text});
}

rw_status rw_tensorboard_flush(rw_tensorboard *board)
{
    RWI_REQUIRE(board);
    RWI_TRY(rwi_relay_release(board->relay));
    return board->queue ? rwi_queue_flush(board->queue, false) : RW_OK;
}

rw_status rw_tensorboard_sync(rw_tensorboard *board)
{
    RWI_REQUIRE(board);
    RWI_TRY(rwi_relay_release(board->relay));
    return board->queue ? rwi_queue_flush(board->queue, true) : RW_OK;
}

bool rw_tensorboard_is_full(rw_tensorboard *board)
{
    return board && board->queue && rwi_queue_is_full(board->queue);
}

rw_tensorboard_stats rw_tensorboard_statistics(rw_tensorboard *board)
{
    return board && board->queue ? rwi_queue_stats(board->queue) : (rw_tensorboard_stats){0};
}
