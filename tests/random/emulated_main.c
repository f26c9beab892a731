/* Built for aarch64, and run under qemu-user by test_kernels.c. */
#include "answers.h"
#include "layouts.h"

int main(void)
{
    const rwi_kernel *kernel;
    if (rw_kernel_select("neon") != RW_OK || rwi_kernel_current(&kernel) != RW_OK)
        return 2;
    return !(kernel_gives_known_answers(kernel) && kernel_agrees_on_random_layouts(kernel));
}
