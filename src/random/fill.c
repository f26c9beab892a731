#include "random/fill.h"

#include "base/memory.h"
#include "base/parallel.h"
#include "mesh/cursor.h"
#include "random/batch.h"
#include "random/cuda/fill.h"
#include "random/view.h"

#include <inttypes.h>

/* What a thread takes at a time: whole batches of every width, and small enough to balance well. */
#define TASK_ELEMENTS ((int64_t)RWI_BATCH_BLOCKS * 256)

/* Unasked, a thread starts only for work that takes several times longer than starting it. */
#define AUTOMATIC_THREAD_ELEMENTS (INT64_C(1) << 19)

typedef struct fill {
    const rwi_kernel *kernel;
    const rwi_draw *draw;
    rw_key key;
    const rw_shard *shard; /* NULL for a whole vector. */
    int64_t count;
    rwi_place start;
    rwi_view in, out;
    const uint64_t *row_ids;
    int64_t local_row_length, global_row_length;
} fill;

/* Adds one run, cut wherever a buffer's row or a keyed row ends. */
static void add_cut_run(const fill *job, rwi_batch *batch, int64_t *keyed_row, int64_t first, int64_t offset,
                        int64_t length)
{
    for (int64_t end = offset + length, count; offset < end; offset += count, first += count) {
        count = end - offset;
        int64_t element = first;
        if (job->row_ids) {
            int64_t row = offset / job->local_row_length;
            count = RWI_MIN(count, (row + 1) * job->local_row_length - offset);
            element = first % job->global_row_length;
            if (row != *keyed_row) {
                rwi_batch_flush(batch);
                batch->key = rw_key_fold(job->key, job->row_ids[row]);
                *keyed_row = row;
            }
        }
        unsigned char *out = job->start.out + rwi_view_locate(&job->out, offset, &count);
        const unsigned char *in = out;
        if (job->start.in != job->start.out)
            in = job->start.in + rwi_view_locate(&job->in, offset, &count);
        rwi_batch_add(batch, (uint64_t)element, (uint64_t)count, (rwi_place){in, out});
    }
}

static bool is_contiguous(const rwi_view *view, const rwi_draw *draw)
{
    return view->ndim == 1 && view->steps[0] == (ptrdiff_t)draw->element_bytes;
}

static void add_runs(const fill *job, rwi_batch *batch, int64_t *keyed_row, rwi_runs runs)
{
    if (!job->row_ids && is_contiguous(&job->out, job->draw) && is_contiguous(&job->in, job->draw)) {
        size_t skip = (size_t)runs.offset * job->draw->element_bytes;
        rwi_batch_add_runs(batch, (uint64_t)runs.first, (uint64_t)runs.length, (uint64_t)runs.stride,
                           (uint64_t)runs.count, (rwi_place){job->start.in + skip, job->start.out + skip});
        return;
    }
    for (int64_t i = 0; i < runs.count; i++)
        add_cut_run(job, batch, keyed_row, runs.first + i * runs.stride, runs.offset + i * runs.length,
                    runs.length);
}

static void fill_range(const fill *job, int64_t begin, int64_t end)
{
    rwi_batch batch;
    rwi_batch_start(&batch, job->kernel, job->draw, job->key, rwi_view_inner_step(&job->in),
                    rwi_view_inner_step(&job->out));
    int64_t keyed_row = -1;
    rwi_runs runs = {.first = begin, .length = end - begin, .count = 1, .offset = begin};
    if (job->shard) {
        rwi_cursor cursor;
        rwi_cursor_start(&cursor, job->shard, begin, end);
        while (rwi_cursor_next(&cursor, &runs))
            add_runs(job, &batch, &keyed_row, runs);
    } else {
        add_runs(job, &batch, &keyed_row, runs);
    }
    rwi_batch_flush(&batch);
}

static void fill_task(void *context, size_t task, int worker)
{
    (void)worker;
    const fill *job = context;
    int64_t begin = (int64_t)task * TASK_ELEMENTS;
    fill_range(job, begin, begin + RWI_MIN(job->count - begin, TASK_ELEMENTS));
}

static rw_status describe_rows(fill *job, const rw_random_options *options)
{
    if (!options->row_ids && options->row_count == 0)
        return RW_OK;
    if (!options->row_ids || !job->shard || rw_shard_is_flat(job->shard))
        return rwi_fail(RW_ERR_INVALID, "a row-keyed draw needs row_ids, and a shard that is not flat");
    int ndim = rw_shard_local_ndim(job->shard);
    if (options->row_dims < 0 || options->row_dims > ndim)
        return rwi_fail(RW_ERR_INVALID,
                        "row_dims is %d, but the tensor has %d dimensions; give no more than that",
                        options->row_dims, ndim);
    /* These can wrap only in an empty tensor, where they are not used. */
    uint64_t rows = 1, local_length = 1, global_length = 1;
    for (int dim = 0; dim < ndim; dim++) {
        *(dim < options->row_dims ? &rows : &local_length) *= (uint64_t)rw_shard_local_shape(job->shard)[dim];
        global_length *= dim < options->row_dims ? 1 : (uint64_t)rw_shard_global_shape(job->shard)[dim];
    }
    if (rows != options->row_count)
        return rwi_fail(RW_ERR_INVALID, "there are %zu row ids for %" PRIu64 " local rows; give one for each",
                        options->row_count, rows);
    job->row_ids = options->row_ids;
    job->local_row_length = (int64_t)local_length;
    job->global_row_length = (int64_t)global_length;
    return RW_OK;
}

static bool views_overlap(const fill *job)
{
    uintptr_t in = (uintptr_t)job->start.in + (uintptr_t)job->in.lowest;
    uintptr_t out = (uintptr_t)job->start.out + (uintptr_t)job->out.lowest;
    return in < out + job->out.span && out < in + job->in.span;
}

static rw_status describe_buffers(fill *job, rwi_buffers buffers, const rw_random_options *options)
{
    const int64_t *shape = job->shard ? rw_shard_local_shape(job->shard) : &job->count;
    int ndim = job->shard ? rw_shard_local_ndim(job->shard) : 1;
    bool has_input = job->draw->distribution == RWI_DROPOUT;
    if (!buffers.out || (has_input && !buffers.in))
        return rwi_fail(RW_ERR_INVALID, "the %s is NULL; give memory for %" PRId64 " elements",
                        buffers.out ? "input" : "output", job->count);
    job->start = (rwi_place){has_input ? buffers.in : buffers.out, buffers.out};

    rw_dtype dtype = job->draw->dtype;
    RWI_TRY(rwi_view_describe("output", shape, ndim, options->strides, dtype, buffers.out_bytes, &job->out));
    if (!rwi_view_is_writable(&job->out, job->draw->element_bytes))
        return rwi_fail(RW_ERR_INVALID, "the output's strides make its elements overlap, as in an expanded "
                                        "tensor; give it memory of its own");
    if (!has_input) {
        job->in = job->out;
        return RW_OK;
    }
    RWI_TRY(
        rwi_view_describe("input", shape, ndim, options->input_strides, dtype, buffers.in_bytes, &job->in));
    bool in_place = job->start.in == job->start.out && rwi_view_equal(&job->in, &job->out);
    if (!in_place && views_overlap(job))
        return rwi_fail(RW_ERR_INVALID, "dropout's input and output overlap; make them separate, or the same "
                                        "with the same strides");
    return RW_OK;
}

static rw_status count_elements(fill *job, size_t out_bytes, const rw_random_options *options)
{
    size_t element_bytes = job->draw->element_bytes;
    if (job->shard) {
        job->count = rw_shard_local_count(job->shard);
        return RW_OK;
    }
    if (options->strides || options->input_strides)
        return rwi_fail(RW_ERR_INVALID,
                        "strides need a shape; give a shard, such as rw_shard_create_whole()'s");
    if (out_bytes % element_bytes != 0 || out_bytes > PTRDIFF_MAX)
        return rwi_fail(RW_ERR_INVALID,
                        "the output's %zu bytes are not a vector of %s; give a multiple of %zu", out_bytes,
                        rw_dtype_name(job->draw->dtype), element_bytes);
    job->count = (int64_t)(out_bytes / element_bytes);
    return RW_OK;
}

static int choose_threads(int asked, int64_t count)
{
    int64_t useful = count / AUTOMATIC_THREAD_ELEMENTS;
    if (asked > 0 || useful < 2)
        return RWI_MAX(asked, 1);
    int cpus = rw_cpu_count();
    return (int)RWI_MIN(useful, cpus);
}

rw_status rwi_fill(const rwi_kernel *kernel, const rwi_draw *draw, rw_key key, const rw_shard *shard,
                   rwi_buffers buffers, const rw_random_options *options)
{
    rw_random_options chosen = RW_RANDOM_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&chosen, sizeof chosen, options));
    if (chosen.threads < 0)
        return rwi_fail(RW_ERR_INVALID, "threads is %d; give a count, or 0 to let the size decide",
                        chosen.threads);

    if (chosen.device_key && !chosen.cuda)
        return rwi_fail(RW_ERR_INVALID, "a device_key is for a draw on a GPU; set the option cuda too");

    fill job = {.kernel = kernel, .draw = draw, .key = key, .shard = shard};
    RWI_TRY(count_elements(&job, buffers.out_bytes, &chosen));
    RWI_TRY(describe_rows(&job, &chosen));
    if (job.count == 0)
        return RW_OK;
    RWI_TRY(describe_buffers(&job, buffers, &chosen));
    if (chosen.cuda)
        return rwi_fill_cuda(draw, key, shard, job.count, (rwi_cuda_buffer){job.start.in, &job.in},
                             (rwi_cuda_buffer){job.start.out, &job.out}, &chosen);

    int threads = choose_threads(chosen.threads, job.count);
    if (threads == 1)
        fill_range(&job, 0, job.count);
    else
        rwi_parallel_for((size_t)((job.count - 1) / TASK_ELEMENTS + 1), threads, fill_task, &job);
    return RW_OK;
}
