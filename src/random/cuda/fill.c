#include "random/cuda/fill.h"

#include "base/memory.h"
#include "cuda/launch.h"
#include "cuda/memory.h"
#include "random/cuda/jobs.h"

_Static_assert(sizeof(rwi_draw_job) <= 4096, "a kernel's parameters are limited to 4 KiB");

#define NAME(name, ...) #name,
#define FORM(name, distribution, dtype, bytes, stream_bytes, chunk) {distribution, dtype, bytes, chunk},

static const struct form {
    rwi_distribution distribution;
    rw_dtype dtype;
    size_t bytes;
    int chunk;
} forms[] = {RWI_DRAW_KERNELS(FORM)};

#define FOLD_KERNEL RWI_COUNT(forms)

extern const rwi_image rwi_random_images[];
static const char *const names[] = {RWI_DRAW_KERNELS(NAME) "rwi_fold_key"};
static const rwi_module module = {rwi_random_images, names, RWI_COUNT(names)};

typedef struct launch {
    rwi_scope scope;
    size_t kernel;
    rwi_draw_job job;
} launch;

static rw_status find_kernel(const rwi_draw *draw, size_t *kernel)
{
    for (*kernel = 0; *kernel < RWI_COUNT(forms); ++*kernel) {
        const struct form *form = &forms[*kernel];
        if (form->distribution == draw->distribution && form->bytes == draw->element_bytes &&
            (!form->dtype || form->dtype == draw->dtype))
            return RW_OK;
    }
    return rwi_fail(RW_ERR_UNSUPPORTED, "no GPU kernel makes this draw in %s", rw_dtype_name(draw->dtype));
}

static rw_status check_buffer(const rwi_scope *scope, const char *role, rwi_cuda_buffer buffer,
                              size_t element_bytes)
{
    return rwi_cuda_check_memory(scope, role, buffer.first + buffer.view->lowest, buffer.view->span,
                                 element_bytes);
}

static rw_status check_key(const rwi_scope *scope, const char *role, const rw_key *key)
{
    return rwi_cuda_check_memory(scope, role, key, sizeof *key, _Alignof(rw_key));
}

static rw_status check_memory(const rwi_scope *scope, const rwi_draw *draw, rwi_cuda_buffer in,
                              rwi_cuda_buffer out, const rw_random_options *options)
{
    RWI_TRY(check_buffer(scope, "output", out, draw->element_bytes));
    if (in.first != out.first)
        RWI_TRY(check_buffer(scope, "input", in, draw->element_bytes));
    if (options->row_ids)
        RWI_TRY(rwi_cuda_check_memory(scope, "list of row ids", options->row_ids,
                                      options->row_count * sizeof(uint64_t), sizeof(uint64_t)));
    return options->device_key ? check_key(scope, "device key", options->device_key) : RW_OK;
}

static rw_status launch_box(void *context)
{
    launch *self = context;
    return rwi_launch(&self->scope, &module, self->kernel, self->job.box.threads, RWI_MAX_GRID_BLOCKS,
                      &self->job);
}

rw_status rwi_fill_cuda(const rwi_draw *draw, rw_key key, const rw_shard *shard, int64_t count,
                        rwi_cuda_buffer in, rwi_cuda_buffer out, const rw_random_options *options)
{
    RWI_TRY(rwi_module_require(&module));
    launch self = {.job = {.out = (uintptr_t)out.first,
                           .in = (uintptr_t)in.first,
                           .row_ids = (uintptr_t)options->row_ids,
                           .device_key = (uintptr_t)options->device_key,
                           .key = key,
                           .draw = *draw}};
    RWI_TRY(find_kernel(draw, &self.kernel));
    rwi_box_request request = {
        .shard = shard,
        .count = count,
        .out_strides = options->strides,
        .in_strides = draw->distribution == RWI_DROPOUT ? options->input_strides : options->strides,
        .row_dims = options->row_ids ? options->row_dims : 0,
        .chunk = forms[self.kernel].chunk,
    };
    RWI_TRY(rwi_scope_enter(*options->cuda, &self.scope));
    rw_status status = check_memory(&self.scope, draw, in, out, options);
    if (status == RW_OK)
        status = rwi_for_each_box(&request, &self.job.box, launch_box, &self);
    return rwi_scope_leave(&self.scope, status);
}

static rw_status launch_fold(const rwi_scope *scope, const rw_key *key, uint64_t number, rw_key *out)
{
    RWI_TRY(check_key(scope, "key", key));
    RWI_TRY(check_key(scope, "folded key", out));
    rwi_fold_job job = {(uintptr_t)key, (uintptr_t)out, number};
    return rwi_launch(scope, &module, FOLD_KERNEL, 1, 1, &job);
}

rw_status rw_cuda_key_fold(rw_cuda_stream stream, const rw_key *key, uint64_t number, rw_key *out)
{
    RWI_TRY(rwi_module_require(&module));
    rwi_scope scope;
    RWI_TRY(rwi_scope_enter(stream, &scope));
    return rwi_scope_leave(&scope, launch_fold(&scope, key, number, out));
}
