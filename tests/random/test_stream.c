/* Keys and the stream against Random123 itself, on every kernel that this CPU runs. */
#include "testing.h"

#include <rankwise/random.h>

#include <stdio.h>

#if __has_include(<Random123/philox.h>)
#include <Random123/philox.h>
#define HAVE_RANDOM123 1
#endif

#ifdef HAVE_RANDOM123
static const char *const kernels[] = {"portable", "avx2", "avx512", "neon"};

static void on_each_kernel(void (*check)(void))
{
    for (size_t i = 0; i < sizeof kernels / sizeof kernels[0]; i++)
        if (rw_kernel_select(kernels[i]) == RW_OK)
            check();
}

static rw_shard *flat_range(int64_t first, int64_t count)
{
    rw_shard *shard;
    assert_ok(
        rw_shard_create_flat((int64_t[]){INT64_MAX}, 1, (rw_range){first, first + count}, NULL, &shard));
    return shard;
}

static void check_against_random123(void)
{
    enum {
        BLOCKS = 700
    };
    uint64_t seed = 1;
    for (int trial = 0; trial < 50; trial++) {
        rw_key key = rw_key_fold(rw_key_from_seed(0), testing_random(&seed));
        /* Each range crosses a carry into the counter's high word. */
        uint64_t first = (((testing_random(&seed) >> 36) + 1) << 32) - testing_random(&seed) % BLOCKS;
        rw_shard *shard = flat_range((int64_t)first * 4, BLOCKS * 4);
        uint32_t words[BLOCKS][4];
        assert_ok(rw_random_bits(key, shard, RW_UINT32, words, sizeof words, NULL));
        for (uint64_t block = first; block < first + BLOCKS; block++) {
            philox4x32_ctr_t counter = {
                {(uint32_t)block, (uint32_t)(block >> 32), key.words[2], key.words[3]}};
            philox4x32_ctr_t expected =
                philox4x32(counter, ((philox4x32_key_t){{key.words[0], key.words[1]}}));
            assert_memory_equal(words[block - first], expected.v, 16);
        }
        rw_shard_destroy(shard);
    }
}
#endif

TEST(the_stream_is_random123s_across_counter_carries)
{
#ifdef HAVE_RANDOM123
    on_each_kernel(check_against_random123);
#else
    puts("skipped: Random123 is not installed (librandom123-dev)");
    skip();
#endif
}

TEST(a_name_is_folded_by_its_bytes)
{
    rw_key key = rw_key_from_seed(42), named = rw_key_fold_name(key, "1"),
           unnamed = rw_key_fold_name(key, NULL);
    assert_memory_equal(named.words, ((uint32_t[]){0x514519eb, 0x92ce409f, 0xecdaf388, 0xda4a4db0}),
                        sizeof named);
    assert_memory_equal(unnamed.words, ((uint32_t[]){0x6771e64d, 0xecb7260b, 0x7bd8f15f, 0x6238321a}),
                        sizeof unnamed);
    assert_int_equal(rw_key_to_seed(key), 0x77f5493b9ceaf053);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_stream_is_random123s_across_counter_carries),
        cmocka_unit_test(a_name_is_folded_by_its_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
