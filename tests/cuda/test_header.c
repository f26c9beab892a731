/* Our declarations of the driver against NVIDIA's own header. */
#include "extra_api.h"
#include "testing.h"

#ifdef HAVE_CUDA_H
#include <cuda.h>

#if CUDA_VERSION < 12000
#undef RWI_CU_OPTIONAL_FUNCTIONS
#define RWI_CU_OPTIONAL_FUNCTIONS(X)
#endif

#define TEXT(name) #name
#define EXPANDED(name) TEXT(name)

TEST(constants_have_the_headers_values)
{
#define SAME_VALUE(ours, theirs, value) assert_int_equal(ours, theirs);
    RWI_CU_CONSTANTS(SAME_VALUE)
    EXTRA_CONSTANTS(SAME_VALUE)
}

TEST(functions_have_the_headers_types)
{
#define SAME_TYPE(symbol, ...)                                                                               \
    if (!__builtin_types_compatible_p(__typeof__(symbol), rwi_cu_enum(__VA_ARGS__)))                         \
        fail_msg("%s is declared otherwise", #symbol);
    RWI_CU_FUNCTIONS(SAME_TYPE)
    RWI_CU_OPTIONAL_FUNCTIONS(SAME_TYPE)
    EXTRA_FUNCTIONS(SAME_TYPE)
    assert_false(__builtin_types_compatible_p(__typeof__(cuMemFree_v2), rwi_cu_enum(unsigned)));
}

/* One exception: from CUDA 12.8 the header points cuEventElapsedTime at a second version, which older drivers
 * lack. Newer ones export both. */
TEST(no_name_is_one_that_the_header_replaces)
{
#define SAME_NAME(symbol, ...)                                                                               \
    if (strcmp(#symbol, "cuEventElapsedTime") != 0)                                                          \
        assert_string_equal(#symbol, EXPANDED(symbol));
    RWI_CU_FUNCTIONS(SAME_NAME)
    RWI_CU_OPTIONAL_FUNCTIONS(SAME_NAME)
    EXTRA_FUNCTIONS(SAME_NAME)
}
#else
TEST(declarations_match_the_header)
{
    print_message("skipped: there is no cuda.h; install the CUDA toolkit\n");
    skip();
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
#ifdef HAVE_CUDA_H
        cmocka_unit_test(constants_have_the_headers_values),
        cmocka_unit_test(functions_have_the_headers_types),
        cmocka_unit_test(no_name_is_one_that_the_header_replaces),
#else
        cmocka_unit_test(declarations_match_the_header),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
