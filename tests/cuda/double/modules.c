/* Loading and launching. An image is read for what a driver would check, but what runs is the simulator. */
#include "inside.h"

#include "cuda/block.h"

#include <elf.h>
#include <stdio.h>

struct CUmod_st {
    rwi_cu_module next;
    unsigned long long context_id;
    const char *image;
    size_t bytes;
    bool is_ptx;
    rwi_cu_function functions;
};

struct CUfunc_st {
    rwi_cu_function next;
    rwi_cu_module module;
    const simulated_kernel *kernel;
};

static rwi_cu_module modules;

static rwi_cu_enum read_machine_code(rwi_cu_module module)
{
    const Elf64_Ehdr *header = (const void *)module->image;
    int target = (int)(header->e_flags >> (header->e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xFF);
    module->bytes = header->e_shoff;
    snprintf(cuda_double.loaded, sizeof cuda_double.loaded, "sm_%d", target);
    if (header->e_machine != EM_CUDA || cuda_double.version < TOOLKIT_MAJOR * 1000)
        undefined("machine code that is newer than the driver, or not a GPU's");
    if (target / 10 != cuda_double.capability / 10 || target > cuda_double.capability)
        return RWI_CU_NO_BINARY;
    return cuda_double.machine_code_result;
}

static long number_after(const char *text, const char *marker)
{
    const char *found = strstr(text, marker);
    if (!found)
        undefined("an image that is neither machine code nor PTX");
    return strtol(found + strlen(marker), NULL, 10);
}

static rwi_cu_enum read_ptx(rwi_cu_module module)
{
    long target = number_after(module->image, "\n.target sm_");
    module->bytes = strlen(module->image);
    snprintf(cuda_double.loaded, sizeof cuda_double.loaded, "compute_%ld", target);
    /* PTX 7 came with CUDA 11, and 9 with 13. */
    if (number_after(module->image, "\n.version ") + 4 > cuda_double.version / 1000)
        return RWI_CU_PTX_TOO_NEW;
    return target > cuda_double.capability ? RWI_CU_NO_BINARY : cuda_double.ptx_result;
}

rwi_cu_enum cuModuleLoadData(rwi_cu_module *out, const void *image)
{
    CALL(true);
    if (!may_call_unsafely())
        return EXTRA_CAPTURE_UNSUPPORTED;
    struct CUmod_st module = {modules, current_context()->id, image,
                              .is_ptx = memcmp(image, ELFMAG, SELFMAG) != 0};
    rwi_cu_enum result = module.is_ptx ? read_ptx(&module) : read_machine_code(&module);
    if (result == RWI_CU_OK) {
        *out = modules = memcpy(malloc(sizeof module), &module, sizeof module);
        cuda_double.loads++;
    }
    return result;
}

rwi_cu_enum cuModuleGetFunction(rwi_cu_function *out, rwi_cu_module module, const char *name)
{
    CALL(true);
    char marker[128];
    snprintf(marker, sizeof marker, module->is_ptx ? ".b8 %s_param_0[" : ".text.%s", name);
    const simulated_kernel *kernel = find_simulated_kernel(name);
    if (!kernel || !memmem(module->image, module->bytes, marker, strlen(marker) + !module->is_ptx))
        return EXTRA_NOT_FOUND;
    if (module->is_ptx && number_after(module->image, marker) != (long)kernel->job_bytes)
        undefined("nvcc and the C compiler lay out a kernel's job differently");
    *out = malloc(sizeof **out);
    **out = (struct CUfunc_st){module->functions, module, kernel};
    module->functions = *out;
    return RWI_CU_OK;
}

rwi_cu_enum cuLaunchKernel(rwi_cu_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                           unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                           rwi_cu_stream stream, void **parameters, void **extra)
{
    CALL(true);
    if (function->module->context_id != current_context()->id)
        return RWI_CU_INVALID_HANDLE;
    if (grid_x == 0 || grid_x > INT32_MAX || grid_y != 1 || grid_z != 1 || block_x != RWI_BLOCK_THREADS ||
        block_y != 1 || block_z != 1 || shared_bytes || !parameters || extra)
        return EXTRA_INVALID_VALUE;
    cuda_double.launches++;
    unsigned blocks =
        cuda_double.max_blocks && grid_x > cuda_double.max_blocks ? cuda_double.max_blocks : grid_x;
    return enqueue(stream, (operation){.kind = KERNEL, .kernel = function->kernel, .blocks = blocks},
                   parameters[0]);
}
