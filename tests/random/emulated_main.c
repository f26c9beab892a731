/* Built for aarch64, and run under qemu-user by test_kernels.c. */
#include "answers.h"
#include "layouts.h"
#include "random/cuda/fill.h"

/* This program is built without the GPU's modules. */
rw_status rwi_fill_cuda(const rwi_draw *draw, rw_key key, const rw_shard *shard, int64_t count,
                        rwi_cuda_buffer in, rwi_cuda_buffer out, const rw_random_options *options)
{
    (void)draw, (void)key, (void)shard, (void)count, (void)in, (void)out, (void)options;
    return RW_ERR_UNSUPPORTED;
}

int main(void)
{
    const rwi_kernel *kernel;
    if (rw_kernel_select("neon") != RW_OK || rwi_kernel_current(&kernel) != RW_OK)
        return 2;
    return !(kernel_gives_known_answers(kernel) && kernel_agrees_on_random_layouts(kernel));
}
