#include "checkpoint/snapshot.h"

#include "base/memory.h"
#include "base/parallel.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define LINE_BYTES 64
#define TASK_BYTES ((size_t)2 << 20)

static size_t bytes_of(const rw_tensor *tensor, rw_range share)
{
    return (size_t)(share.stop - share.start) * rw_dtype_size(tensor->dtype);
}

static size_t whole_lines(size_t bytes)
{
    return (bytes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
}

void rwi_snapshot_clear(rwi_snapshot *snapshot)
{
    /* A forked child has not inherited the buffer, and may have something else at its address. */
    if (snapshot->owner == getpid() && snapshot->pinned)
        rw_cuda_staging_destroy(snapshot->pinned);
    else if (snapshot->owner == getpid())
        munmap(snapshot->buffer, snapshot->bytes);
    *snapshot = (rwi_snapshot){0};
}

static rw_status map_buffer(size_t bytes, char **buffer)
{
    void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return rwi_fail_errno(RW_ERR_NOMEM, "out of memory");
    /* If a loader's workers shared these pages, the next save would make a second copy of each. */
    madvise(mapped, bytes, MADV_DONTFORK);
    madvise(mapped, bytes, MADV_HUGEPAGE);
    *buffer = mapped;
    return RW_OK;
}

static rw_status make_room(rwi_snapshot *snapshot, size_t bytes, const rw_cuda_stream *cuda)
{
    bytes = RWI_MAX(bytes, RW_STAGING_MIN_BYTES);
    if (bytes <= snapshot->bytes)
        return RW_OK;
    rwi_snapshot_clear(snapshot);
    rwi_snapshot made = {.bytes = bytes, .owner = getpid()};
    rw_status status =
        cuda ? rw_cuda_staging_create(*cuda, bytes, &made.pinned) : map_buffer(bytes, &made.buffer);
    if (status != RW_OK)
        return rwi_fail(status, "no room for a copy of %zu bytes of the state (%s); leave out --async-save",
                        bytes, rw_last_error());
    if (made.pinned)
        made.buffer = made.pinned->buffer;
    *snapshot = made;
    return RW_OK;
}

typedef struct copying {
    char *to; /* At the start of a cache line. */
    const char *from;
    size_t bytes;
} copying;

/* memcpy() bypasses the cache only for a block that is larger than it, and otherwise reads each line that it
 * is about to overwrite. The blocks here are small, but there are many. */
static void copy_part(void *context, size_t task, int worker)
{
    (void)worker;
    const copying *job = context;
    size_t at = task * TASK_BYTES, end = RWI_MIN(at + TASK_BYTES, job->bytes);
#ifdef __SSE2__
    for (; at + LINE_BYTES <= end; at += LINE_BYTES) {
        for (size_t i = at; i < at + LINE_BYTES; i += sizeof(__m128i))
            _mm_stream_si128((void *)(job->to + i), _mm_loadu_si128((const void *)(job->from + i)));
    }
    _mm_sfence();
#endif
    memcpy(job->to + at, job->from + at, end - at);
}

static rw_status copy_share(rwi_snapshot_source source, const rw_tensor *tensor, rw_range share, char *to)
{
    size_t bytes = bytes_of(tensor, share);
    if (bytes == 0)
        return RW_OK;
    const char *from = (const char *)tensor->data + (size_t)share.start * rw_dtype_size(tensor->dtype);
    if (!source.cuda || !rwi_stage_holds(source.stage, tensor)) {
        rwi_parallel_for((bytes + TASK_BYTES - 1) / TASK_BYTES, source.threads, copy_part,
                         &(copying){to, from, bytes});
        return RW_OK;
    }
    rw_status status = rw_cuda_to_host(*source.cuda, from, to, bytes);
    return status == RW_OK
               ? RW_OK
               : rwi_fail(status, "cannot copy \"%s\" from its device: %s", tensor->name, rw_last_error());
}

rw_status rwi_snapshot_take(rwi_snapshot *snapshot, rwi_snapshot_source source, rw_tensor *tensors,
                            const rw_range *shares, size_t count)
{
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += whole_lines(bytes_of(&tensors[i], shares[i]));
    RWI_TRY(make_room(snapshot, bytes, source.cuda));
    char *to = snapshot->buffer;
    for (size_t i = 0; i < count; i++) {
        RWI_TRY(copy_share(source, &tensors[i], shares[i], to));
        tensors[i].data = to;
        to += whole_lines(bytes_of(&tensors[i], shares[i]));
    }
    return RW_OK;
}
