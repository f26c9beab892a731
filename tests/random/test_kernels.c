/* Every kernel gives the known answers, and with any thread count the same bits on every layout. */
#include "testing.h"

#include "answers.h"
#include "layouts.h"

#include <stdio.h>

extern const rwi_kernel avx512_through_simde;

static void check(const rwi_kernel *kernel)
{
    assert_true(kernel_gives_known_answers(kernel));
    assert_true(kernel_agrees_on_random_layouts(kernel));
}

static void check_native(const char *name)
{
    if (rw_kernel_select(name) != RW_OK) {
        printf("skipped: this CPU cannot run the %s kernel; scripts/bootstrap --tests installs stand-ins\n",
               name);
        skip();
    }
    const rwi_kernel *kernel;
    assert_ok(rwi_kernel_current(&kernel));
    check(kernel);
}

TEST(the_portable_kernel_agrees)
{
    check_native("portable");
}

#ifdef __x86_64__
TEST(the_avx2_kernel_agrees)
{
    check_native("avx2");
}

TEST(the_avx512_kernel_agrees)
{
#ifdef HAVE_SIMDE
    if (rw_kernel_select("avx512") != RW_OK && rw_kernel_select("avx2") == RW_OK) {
        puts("this CPU lacks AVX-512, so SIMDe stands in for it");
        check(&avx512_through_simde);
        return;
    }
#endif
    check_native("avx512");
}
#endif

TEST(the_neon_kernel_agrees)
{
#ifdef EMULATED_NEON
    assert_int_equal(system(EMULATED_NEON), 0); /* NOLINT(cert-env33-c) */
#else
    check_native("neon");
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_portable_kernel_agrees),
#ifdef __x86_64__
        cmocka_unit_test(the_avx2_kernel_agrees),
        cmocka_unit_test(the_avx512_kernel_agrees),
#endif
        cmocka_unit_test(the_neon_kernel_agrees),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
