/* A build without nvcc. These lists are what it generates, and they take the place of the library's. */
#include "fixture.h"

#include "cuda/launch.h"

const rwi_image rwi_random_images[] = {{0}}, rwi_comm_images[] = {{0}};

TEST(a_call_that_needs_a_kernel_says_so_before_it_loads_the_driver)
{
    uint64_t memory[8];
    assert_fails(queue_uniform(gpu0, memory, sizeof memory), RW_ERR_UNSUPPORTED, "no GPU kernels");
    assert_fails(rw_cuda_key_fold(gpu0, NULL, 0, NULL), RW_ERR_UNSUPPORTED, "no GPU kernels");
    assert_fails(rw_cuda_digest_add(gpu0, NULL, RW_INT8, memory, memory), RW_ERR_UNSUPPORTED,
                 "no GPU kernels");
    assert_false(cuda_double.initialized);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_call_that_needs_a_kernel_says_so_before_it_loads_the_driver)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
