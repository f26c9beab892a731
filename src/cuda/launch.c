#include "cuda/launch.h"

#include "base/memory.h"
#include "cuda/block.h"

#include <stdlib.h>

typedef struct rwi_loaded {
    struct rwi_loaded *next;
    const rwi_module *module;
    rwi_cu_module handle;
    rwi_cu_function kernels[]; /* Each is looked up when first launched, so the driver can load it lazily. */
} rwi_loaded;

rw_status rwi_module_require(const rwi_module *module)
{
    if (!module->images[0].code)
        return rwi_fail(RW_ERR_UNSUPPORTED,
                        "this build of rankwise has no GPU kernels; build it again with nvcc "
                        "on PATH, and without -DRW_CUDA=OFF");
    return RW_OK;
}

/* Machine code runs only on its own generation. PTX runs on any later one too. */
static bool suits(const rwi_image *image, int capability)
{
    return rwi_cuda.version >= image->oldest_driver && capability >= image->capability &&
           (image->is_ptx || capability / 10 == image->capability / 10);
}

static rw_status load_best_image(const rwi_module *module, int device, rwi_cu_module *handle)
{
    int capability;
    RWI_TRY(rwi_cuda_capability(device, &capability));
    rwi_cu_enum result = RWI_CU_NO_BINARY;
    for (const rwi_image *image = module->images; image->code; image++) {
        if (!suits(image, capability))
            continue;
        result = rwi_cuda.api.cuModuleLoadData(handle, image->code);
        if (result == RWI_CU_OK || result == RWI_CU_OUT_OF_MEMORY)
            break;
    }
    const char *remedy =
        result == RWI_CU_NO_BINARY     ? "the kernels need a GPU of sm_70 or later"
        : result == RWI_CU_PTX_TOO_NEW ? "the driver is too old for them, so update it"
        : result == RWI_CU_NO_JIT
            ? "the driver's PTX compiler, libnvidia-ptxjitcompiler, is missing, so install it"
            : NULL;
    if (!remedy)
        return rwi_cuda_status(result, "cuModuleLoadData");
    return rwi_fail(
        RW_ERR_UNSUPPORTED, "cannot load the kernels (%s) on sm_%d with a driver for CUDA %d.%d; %s",
        rw_cuda_kernels(), capability, rwi_cuda.version / 1000, rwi_cuda.version % 1000 / 10, remedy);
}

static rw_status find_module(rwi_context *context, const rwi_module *module, rwi_loaded **out)
{
    for (*out = context->modules; *out; *out = (*out)->next)
        if ((*out)->module == module)
            return RW_OK;
    rwi_loaded *loaded = rwi_calloc(1, sizeof *loaded + module->kernel_count * sizeof(rwi_cu_function));
    if (!loaded)
        return RW_ERR_NOMEM;
    rw_status status = load_best_image(module, context->device, &loaded->handle);
    if (status != RW_OK) {
        free(loaded);
        return status;
    }
    loaded->module = module;
    loaded->next = context->modules;
    *out = context->modules = loaded;
    return RW_OK;
}

static rw_status find_kernel(rwi_context *context, const rwi_module *module, size_t kernel,
                             rwi_cu_function *out)
{
    rwi_loaded *loaded;
    RWI_TRY(find_module(context, module, &loaded));
    *out = loaded->kernels[kernel];
    if (!*out)
        RWI_TRY(RWI_CU(cuModuleGetFunction, out, loaded->handle, module->kernel_names[kernel]));
    loaded->kernels[kernel] = *out;
    return RW_OK;
}

rw_status rwi_launch(const rwi_scope *scope, const rwi_module *module, size_t kernel, uint64_t threads,
                     unsigned max_blocks, void *job)
{
    rwi_cu_function function = NULL;
    pthread_mutex_lock(&scope->context->loading);
    rw_status status = find_kernel(scope->context, module, kernel, &function);
    pthread_mutex_unlock(&scope->context->loading);
    if (status != RW_OK)
        return status;
    unsigned blocks = (unsigned)RWI_MIN((threads - 1) / RWI_BLOCK_THREADS + 1, max_blocks);
    return RWI_CU(cuLaunchKernel, function, blocks, 1, 1, RWI_BLOCK_THREADS, 1, 1, 0, scope->stream, &job,
                  NULL);
}
