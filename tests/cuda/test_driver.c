/* Drivers that are missing, old or broken, and forks. CUDA starts once in a process, so each case has its
 * own. */
#include "fixture.h"

#include <sys/wait.h>
#include <unistd.h>

/* Checks `condition` in a child, after `setup`. */
#define IN_CHILD(setup, condition)                                                                           \
    do {                                                                                                     \
        pid_t child = fork();                                                                                \
        if (child == 0) {                                                                                    \
            setup;                                                                                           \
            _exit((condition) ? 0 : 1);                                                                      \
        }                                                                                                    \
        int ended;                                                                                           \
        assert_int_equal(waitpid(child, &ended, 0), child);                                                  \
        assert_int_equal(ended, 0);                                                                          \
    } while (0)

static bool start_fails(rw_status status, const char *text)
{
    int count = 1;
    return testing_status_is(rw_cuda_device_count(&count), status, text) && count == 0;
}

static bool draw_is(rw_status status, const char *text)
{
    return testing_status_is(queue_uniform(gpu0, device_memory(0, 64), 64), status, text);
}

static bool loads(const char *image)
{
    return draw_is(RW_OK, "") && strcmp(cuda_double.loaded, image) == 0;
}

TEST(nothing_starts_before_a_gpu_call)
{
    float values[4];
    rw_timers *timers;
    assert_ok(rw_random_uniform(rw_key_from_seed(1), NULL, 0, 1, RW_FLOAT32, values, sizeof values, NULL));
    assert_ok(rw_timers_create(NULL, &timers));
    assert_ok(rw_timers_start(timers, "host"));
    rw_timers_destroy(timers);
    (void)rw_cuda_kernels();
    assert_false(cuda_double.initialized);
}

TEST(a_missing_or_unusable_driver_is_explained)
{
    const char *variable = "RANKWISE_CUDA_DRIVER";
    IN_CHILD(setenv(variable, testing_path("absent.so"), 1),
             start_fails(RW_ERR_UNSUPPORTED, "no CUDA driver can be loaded"));
    IN_CHILD(setenv(variable, "libm.so.6", 1), start_fails(RW_ERR_UNSUPPORTED, "libm.so.6 has no cuInit"));
    IN_CHILD(cuda_double.version = 10020, start_fails(RW_ERR_UNSUPPORTED, "CUDA 10.2, which is too old"));
    IN_CHILD(cuda_double.init_result = RWI_CU_NO_DEVICE, start_fails(RW_ERR_UNSUPPORTED, "sees no GPU"));
    IN_CHILD(cuda_double.device_count = 0, start_fails(RW_ERR_UNSUPPORTED, "sees no GPU"));
    IN_CHILD(cuda_double.init_result = RWI_CU_DRIVER_MISMATCH,
             start_fails(RW_ERR_UNSUPPORTED, "different versions"));
    IN_CHILD(cuda_double.init_result = 802, start_fails(RW_ERR_SYSTEM, "cuInit failed with CUDA error 802"));
    IN_CHILD(cuda_double.fail_call = 1,
             start_fails(RW_ERR_SYSTEM, "a planted failure") && device_memory(0, 1));
}

TEST(the_toolkits_stub_is_recognised)
{
#ifdef TOOLKIT_STUB
    IN_CHILD(setenv("RANKWISE_CUDA_DRIVER", TOOLKIT_STUB, 1),
             start_fails(RW_ERR_UNSUPPORTED, "the toolkit's stub"));
#else
    print_message("skipped: there is no CUDA toolkit\n");
    skip();
#endif
}

TEST(each_gpu_and_driver_gets_the_best_code_that_it_runs)
{
    need_kernels();
    if (!strstr(rw_cuda_kernels(), "sm_100 sm_90 sm_80 sm_75")) {
        print_message("skipped: this build does not have the default architectures\n");
        skip();
    }
    static const struct {
        int capability, version;
        const char *image;
    } cases[] = {{75, 13000, "sm_75"},      {86, 13000, "sm_80"},       {90, 13020, "sm_90"},
                 {103, 13000, "sm_100"},    {120, 13000, "compute_80"}, {70, 12020, "compute_70"},
                 {75, 11000, "compute_70"}, {90, 11080, "compute_80"}};
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++)
        IN_CHILD((cuda_double.capability = cases[i].capability, cuda_double.version = cases[i].version),
                 loads(cases[i].image));
    IN_CHILD(cuda_double.machine_code_result = RWI_CU_NO_BINARY, loads("compute_80"));
}

TEST(kernels_that_cannot_load_are_explained)
{
    need_kernels();
    IN_CHILD(cuda_double.capability = 61, draw_is(RW_ERR_UNSUPPORTED, "sm_70 or later"));
    IN_CHILD((cuda_double.version = 11000, cuda_double.capability = 70,
              cuda_double.ptx_result = RWI_CU_PTX_TOO_NEW),
             draw_is(RW_ERR_UNSUPPORTED, "driver is too old"));
    IN_CHILD((cuda_double.capability = 70, cuda_double.ptx_result = RWI_CU_NO_JIT),
             draw_is(RW_ERR_UNSUPPORTED, "PTX compiler"));
    IN_CHILD(cuda_double.machine_code_result = cuda_double.ptx_result = RWI_CU_OUT_OF_MEMORY,
             draw_is(RW_ERR_NOMEM, "out of memory"));
}

/* Last, since it starts CUDA in this process. */
TEST(a_forked_child_is_refused)
{
    assert_int_equal(cuInit(0), 0);
    IN_CHILD((void)0, start_fails(RW_ERR_STATE, "forked"));

    rw_allocator allocator;
    rw_timers *timers;
    assert_ok(rw_cuda_allocator(0, &allocator));
    assert_ok(rw_timers_create(NULL, &timers));
    assert_ok(rw_timers_use_cuda(timers, gpu0, RW_CUDA_EVENTS));
    assert_ok(rw_timers_start(timers, "step"));
    void *memory = allocator.allocate(allocator.context, 64, 16);
    IN_CHILD(allocator.release(allocator.context, memory, 64), start_fails(RW_ERR_STATE, "forked"));
    IN_CHILD((void)0, testing_status_is(rw_timers_stop(timers, "step"), RW_ERR_STATE, "forked"));
    IN_CHILD(rw_timers_destroy(timers), !allocator.allocate(allocator.context, 64, 16));
    assert_ok(rw_timers_stop(timers, "step"));
    rw_timers_destroy(timers);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_starts_before_a_gpu_call),
        cmocka_unit_test(a_missing_or_unusable_driver_is_explained),
        cmocka_unit_test(the_toolkits_stub_is_recognised),
        cmocka_unit_test(each_gpu_and_driver_gets_the_best_code_that_it_runs),
        cmocka_unit_test(kernels_that_cannot_load_are_explained),
        cmocka_unit_test(a_forked_child_is_refused),
    };
    unsetenv("RANKWISE_CUDA_DRIVER");
    testing_path("absent.so"); /* So that this process, and no child, owns the scratch directory. */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
