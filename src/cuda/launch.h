/* Loading a module's embedded kernels into a context, and launching them. */
#ifndef RWI_CUDA_LAUNCH_H
#define RWI_CUDA_LAUNCH_H

#include "cuda/scope.h"

#define RWI_MAX_GRID_BLOCKS 0x7FFFFFFFu

/* One compiled form of a kernel source. cmake/Cuda.cmake writes lists of these: the best first, and then one
 * with no code. */
typedef struct rwi_image {
    const unsigned char *code;
    bool is_ptx;
    int capability, oldest_driver; /* In the units of rw_cuda_device. */
} rwi_image;

typedef struct rwi_module {
    const rwi_image *images;
    const char *const *kernel_names;
    size_t kernel_count;
} rwi_module;

/* RW_ERR_UNSUPPORTED in a build without kernels. It comes before the driver is loaded. */
RW_NODISCARD rw_status rwi_module_require(const rwi_module *module);

/* Queues enough blocks for `threads`, up to `max_blocks`. Every kernel takes one structure, `job`, which is
 * copied now. The first launch in a context loads the module. */
RW_NODISCARD rw_status rwi_launch(const rwi_scope *scope, const rwi_module *module, size_t kernel,
                                  uint64_t threads, unsigned max_blocks, void *job);

#endif
