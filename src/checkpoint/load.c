/* Filling a caller's tensors, in host memory or through a stage. */
#include "base/memory.h"
#include "checkpoint/inventory.h"
#include "checkpoint/parts.h"
#include "checkpoint/read_plan.h"

#include <stdlib.h>
#include <string.h>

typedef struct loading {
    rw_checkpoint *checkpoint;
    const rw_tensor *tensors;
    rwi_stage stage;
    rwi_read_plan plan;
} loading;

static rw_status check_request(const rw_checkpoint *checkpoint, const rw_tensor *tensor, size_t index)
{
    RWI_TRY(rwi_tensor_check(tensor, index));
    const char *step = checkpoint->directory.text;
    const rw_saved_tensor *saved = rw_checkpoint_find_tensor(checkpoint, tensor->name);
    if (!saved)
        return rwi_fail(RW_ERR_NOT_FOUND,
                        "%s has no tensor \"%s\"; `rankwise checkpoint list --tensors` shows those it has",
                        step, tensor->name);
    const int64_t *shape = rw_shard_global_shape(tensor->shard);
    int ndim = rw_shard_global_ndim(tensor->shard);
    if (saved->dtype != tensor->dtype || saved->ndim != ndim ||
        memcmp(saved->shape, shape, (size_t)ndim * sizeof *shape) != 0)
        return rwi_fail(
            RW_ERR_MISMATCH,
            "the tensor \"%s\" is %s %s in %s, but %s %s here; load it into the model that saved it",
            tensor->name, rw_dtype_name(saved->dtype), rwi_describe_shape(saved->shape, saved->ndim).text,
            step, rw_dtype_name(tensor->dtype), rwi_describe_shape(shape, ndim).text);
    return RW_OK;
}

/* A piece at a time, since the tensors of a group mostly have a piece in one file. */
static rw_status fill_on_host(const loading *job, const rwi_read_group *group)
{
    const rwi_read_request *requests = job->plan.requests;
    for (size_t piece = 0; piece < group->piece_count; piece++) {
        for (size_t i = group->first; i != RWI_END_OF_CHAIN; i = requests[i].next) {
            if (!rwi_stage_holds(&job->stage, &job->tensors[i]))
                RWI_TRY(rwi_read_piece(job->checkpoint, requests[i].tensor, group->pieces[piece],
                                       group->region, job->tensors[i].data));
        }
    }
    return RW_OK;
}

/* Each bufferful is put together on the host, so the copies are few and long whatever layout was saved. */
static rw_status fill_on_device(const loading *job, const rwi_read_group *group, size_t request)
{
    const rw_tensor *tensor = &job->tensors[request];
    size_t size = rw_dtype_size(tensor->dtype);
    for (int64_t offset = 0, count = 0; offset < group->region->elements; offset += count) {
        rwi_region *window;
        RWI_TRY(rwi_region_window(group->region, offset, (int64_t)(job->stage.bytes / size), &window));
        count = window->elements;
        rw_status status = RW_OK;
        for (size_t piece = 0; piece < group->piece_count && status == RW_OK; piece++)
            status = rwi_read_piece(job->checkpoint, job->plan.requests[request].tensor, group->pieces[piece],
                                    window, job->stage.buffer);
        free(window);
        /* Concluded first, so that no failure of the caller's can pass for damage. */
        RWI_TRY(rwi_read_conclude(job->checkpoint, status));
        RWI_TRY(rwi_stage_deliver(&job->stage, tensor, (size_t)offset * size, (size_t)count * size));
    }
    return RW_OK;
}

static rw_status fill(loading *job, size_t count, const rw_staging *staging)
{
    RWI_TRY(rwi_stage_open(staging, false, &job->stage));
    RWI_TRY(rwi_read_plan_make(&job->checkpoint->manifest, job->tensors, count, &job->plan));
    const rwi_read_group *end = job->plan.groups + job->plan.group_count;
    rw_status status = RW_OK;
    for (const rwi_read_group *group = job->plan.groups; group < end && status == RW_OK; group++)
        status = fill_on_host(job, group);
    RWI_TRY(rwi_read_conclude(job->checkpoint, status));
    for (const rwi_read_group *group = job->plan.groups; group < end; group++) {
        for (size_t i = group->first; i != RWI_END_OF_CHAIN; i = job->plan.requests[i].next) {
            if (rwi_stage_holds(&job->stage, &job->tensors[i]))
                RWI_TRY(fill_on_device(job, group, i));
        }
    }
    return RW_OK;
}

rw_status rw_checkpoint_read_staged(rw_checkpoint *checkpoint, const rw_tensor *tensors, size_t count,
                                    const rw_staging *staging)
{
    RWI_REQUIRE(checkpoint);
    if (count > 0)
        RWI_REQUIRE(tensors);
    for (size_t i = 0; i < count; i++)
        RWI_TRY(check_request(checkpoint, &tensors[i], i));
    loading job = {.checkpoint = checkpoint, .tensors = tensors};
    rw_status status = fill(&job, count, staging);
    rwi_read_plan_clear(&job.plan);
    rwi_stage_close(&job.stage);
    return status;
}

rw_status rw_checkpoint_read(rw_checkpoint *checkpoint, const rw_tensor *tensors, size_t count)
{
    return rw_checkpoint_read_staged(checkpoint, tensors, count, NULL);
}
