/* Streams, events and graphs. No stream waits for another. */
#include "inside.h"

struct CUevent_st {
    rwi_cu_context context;
    rwi_cu_stream stream; /* NULL until it is recorded. */
    bool queued, destroyed;
    double at_ms;
};

/* NULL for a stream of another context. */
static rwi_cu_stream resolve(rwi_cu_stream stream)
{
    if (!stream)
        return &current_context()->legacy;
    return stream->context == current_context() ? stream : NULL;
}

static void run_first(rwi_cu_stream stream)
{
    operation *work = stream->queue.first;
    stream->queue.first = work->next;
    if (work->kind == KERNEL) {
        simulate(work->kernel, work->blocks, work->job);
        stream->clock_ms += DOUBLE_KERNEL_MS;
    } else if (work->kind == EVENT) {
        work->event->queued = false;
        work->event->at_ms = stream->clock_ms;
        if (work->event->destroyed)
            free(work->event);
    } else {
        void *device = backing_of(work->address, work->bytes);
        if (!device)
            undefined("a copy's memory was freed before it ran");
        if (work->kind == FILL)
            memset(device, work->value, work->bytes);
        else
            memcpy(work->kind == TO_HOST ? work->host : device, work->kind == TO_HOST ? device : work->host,
                   work->bytes);
    }
    free(work);
}

static rwi_cu_enum drain(rwi_cu_stream stream)
{
    if (stream->capture) {
        stream->spoiled = true;
        return EXTRA_CAPTURE_UNSUPPORTED;
    }
    while (stream->queue.first)
        run_first(stream);
    return RWI_CU_OK;
}

rwi_cu_enum enqueue(rwi_cu_stream stream, operation work, const void *job)
{
    if (!(stream = resolve(stream)))
        return RWI_CU_INVALID_HANDLE;
    size_t job_bytes = job ? work.kernel->job_bytes : 0;
    operation *added = malloc(sizeof work + job_bytes);
    *added = work;
    added->next = NULL;
    if (job)
        memcpy(added->job, job, job_bytes);
    struct CUgraph_st *list = stream->capture ? stream->capture : &stream->queue;
    *(list->first ? &list->last->next : &list->first) = added;
    list->last = added;
    return cuda_double.eager && !stream->capture ? drain(stream) : RWI_CU_OK;
}

rwi_cu_enum cuStreamCreate(rwi_cu_stream *stream, unsigned flags)
{
    CALL(true);
    if (flags != EXTRA_NON_BLOCKING && flags != EXTRA_BLOCKING)
        return EXTRA_INVALID_VALUE;
    rwi_cu_stream head = resolve(NULL);
    *stream = malloc(sizeof **stream);
    **stream = (struct CUstream_st){
        .next = head->next, .context = head->context, .blocking = flags == EXTRA_BLOCKING};
    head->next = *stream;
    return RWI_CU_OK;
}

rwi_cu_enum cuStreamSynchronize(rwi_cu_stream stream)
{
    CALL(true);
    cuda_double.waits++;
    return resolve(stream) ? drain(resolve(stream)) : RWI_CU_INVALID_HANDLE;
}

rwi_cu_enum cuCtxSynchronize(void)
{
    CALL(true);
    cuda_double.waits++;
    rwi_cu_enum result = RWI_CU_OK;
    for (rwi_cu_stream stream = resolve(NULL); stream && result == RWI_CU_OK; stream = stream->next)
        result = drain(stream);
    return result;
}

rwi_cu_enum cuEventCreate(rwi_cu_event *event, unsigned flags)
{
    CALL(true);
    if (flags != RWI_CU_EVENT_DEFAULT)
        return EXTRA_INVALID_VALUE;
    *event = malloc(sizeof **event);
    **event = (struct CUevent_st){.context = current_context()};
    cuda_double.live_events++;
    return RWI_CU_OK;
}

rwi_cu_enum cuEventDestroy_v2(rwi_cu_event event)
{
    CALL(true);
    event->destroyed = true;
    if (!event->queued)
        free(event);
    cuda_double.live_events--;
    return RWI_CU_OK;
}

static void forget_record(rwi_cu_event event)
{
    struct CUgraph_st *queue = &event->stream->queue;
    queue->last = NULL;
    for (operation **link = &queue->first, *work; (work = *link);) {
        if (work->event == event) {
            *link = work->next;
            free(work);
        } else {
            queue->last = work;
            link = &work->next;
        }
    }
}

rwi_cu_enum cuEventRecord(rwi_cu_event event, rwi_cu_stream stream)
{
    CALL(true);
    if (!resolve(stream) || event->context != current_context())
        return RWI_CU_INVALID_HANDLE;
    if (resolve(stream)->capture)
        undefined("an event that is recorded in a capture can never be read");
    if (event->queued)
        forget_record(event);
    event->stream = resolve(stream);
    event->queued = true;
    return enqueue(stream, (operation){.kind = EVENT, .event = event}, NULL);
}

rwi_cu_enum cuEventQuery(rwi_cu_event event)
{
    CALL(true);
    return !may_call_unsafely() ? EXTRA_CAPTURE_UNSUPPORTED : event->queued ? RWI_CU_NOT_READY : RWI_CU_OK;
}

rwi_cu_enum cuEventSynchronize(rwi_cu_event event)
{
    CALL(true);
    if (!may_call_unsafely())
        return EXTRA_CAPTURE_UNSUPPORTED;
    cuda_double.waits++;
    while (event->queued) /* NOLINT(clang-analyzer-unix.Malloc): only a destroyed event is freed. */
        run_first(event->stream);
    return RWI_CU_OK;
}

rwi_cu_enum cuEventElapsedTime(float *ms, rwi_cu_event start, rwi_cu_event stop)
{
    CALL(true);
    if (!start->stream || !stop->stream)
        return RWI_CU_INVALID_HANDLE;
    *ms = (float)(stop->at_ms - start->at_ms);
    return start->queued || stop->queued ? RWI_CU_NOT_READY : RWI_CU_OK;
}

rwi_cu_enum cuStreamIsCapturing(rwi_cu_stream stream, rwi_cu_enum *state)
{
    CALL(true);
    for (rwi_cu_stream other = resolve(NULL); !stream && other; other = other->next)
        if (other->blocking && other->capture)
            return RWI_CU_CAPTURE_IMPLICIT;
    if (!(stream = resolve(stream)))
        return RWI_CU_INVALID_HANDLE;
    *state = stream->capture ? 1u + stream->spoiled : RWI_CU_NOT_CAPTURING;
    return RWI_CU_OK;
}

rwi_cu_enum cuStreamBeginCapture_v2(rwi_cu_stream stream, rwi_cu_enum mode)
{
    CALL(true);
    if (!stream || mode != EXTRA_CAPTURE_GLOBAL)
        return EXTRA_CAPTURE_UNSUPPORTED;
    stream->capture = calloc(1, sizeof *stream->capture);
    stream->spoiled = false;
    note_capture(stream, true);
    return RWI_CU_OK;
}

rwi_cu_enum cuStreamEndCapture(rwi_cu_stream stream, extra_graph *graph)
{
    CALL(true);
    *graph = stream->capture;
    stream->capture = NULL;
    note_capture(stream, false);
    return stream->spoiled ? EXTRA_CAPTURE_INVALIDATED : RWI_CU_OK;
}

/* An executable graph is the graph itself, so destroy that last. */
rwi_cu_enum cuGraphInstantiateWithFlags(extra_graph_exec *executable, extra_graph graph,
                                        unsigned long long flags)
{
    *executable = (extra_graph_exec)graph;
    return flags ? EXTRA_INVALID_VALUE : RWI_CU_OK;
}

rwi_cu_enum cuGraphLaunch(extra_graph_exec executable, rwi_cu_stream stream)
{
    CALL(true);
    rwi_cu_enum result = RWI_CU_OK;
    for (const operation *work = ((extra_graph)executable)->first; work && result == RWI_CU_OK;
         work = work->next)
        result = enqueue(stream, *work, work->kind == KERNEL ? work->job : NULL);
    return result;
}

rwi_cu_enum cuGraphExecDestroy(extra_graph_exec executable)
{
    return executable ? RWI_CU_OK : EXTRA_INVALID_VALUE;
}

rwi_cu_enum cuGraphDestroy(extra_graph graph)
{
    for (operation *work = graph->first, *next; work; work = next) {
        next = work->next;
        free(work);
    }
    free(graph);
    return RWI_CU_OK;
}
