/* Keys and the stream against known answers and Random123, on every kernel that this CPU runs. */
#include "testing.h"

#include "random/kernel.h"

#include <stdio.h>

#if __has_include(<Random123/philox.h>)
#include <Random123/philox.h>
#define HAVE_RANDOM123 1
#endif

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

/* The paths hold no escapes, so this much JSON is enough. */
static rw_key fold_path(rw_key key, char *path)
{
    while (*path) {
        if (*path == '"') {
            size_t length = strcspn(++path, "\"");
            key = rw_key_fold_bytes(key, path, length);
            path += length + 1;
        } else if (*path >= '0' && *path <= '9') {
            key = rw_key_fold(key, strtoull(path, &path, 10));
        } else {
            path++;
        }
    }
    return key;
}

static void assert_words(const void *actual, char *expected, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t word;
        memcpy(&word, (const char *)actual + i * sizeof word, sizeof word);
        assert_int_equal(word, strtoul(expected, &expected, 16));
    }
}

static void check_row(char *line)
{
    enum {
        SEED,
        PATH,
        KEY,
        FIRST,
        BITS,
        UNIFORM,
        KEEP,
        COLUMNS
    };
    char *column[COLUMNS];
    for (int i = 0; i < COLUMNS; i++) {
        column[i] = strsep(&line, "\t");
        assert_non_null(column[i]);
    }
    rw_key key = fold_path(rw_key_from_seed(strtoull(column[SEED], NULL, 10)), column[PATH]);
    assert_words(key.words, column[KEY], 4);

    int64_t first = strtoll(column[FIRST], NULL, 10);
    rw_shard *shard = flat_range(first, 8);
    uint32_t words[8];
    rw_key_words(key, (uint64_t)first, words, 8);
    assert_words(words, column[BITS], 8);
    memset(words, 0, sizeof words);
    assert_ok(rw_random_bits(key, shard, RW_UINT32, words, sizeof words, NULL));
    assert_words(words, column[BITS], 8);
    assert_ok(rw_random_uniform(key, shard, 0, 1, RW_FLOAT32, words, sizeof words, NULL));
    assert_words(words, column[UNIFORM], 8);

    float x[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    assert_ok(rw_random_dropout(key, shard, 0.3, RW_FLOAT32, x, sizeof x, x, sizeof x, NULL));
    for (int i = 0; i < 8; i++)
        assert_true(x[i] == (column[KEEP][i] == '1' ? (float)(1 / (1 - 0.3)) : 0));
    rw_shard_destroy(shard);
}

static void check_table(void)
{
    FILE *table = fopen(TEST_VECTORS "/stream.tsv", "r");
    assert_non_null(table);
    int rows = 0;
    for (char line[512]; fgets(line, sizeof line, table);) {
        if (line[0] >= '0' && line[0] <= '9') {
            check_row(line);
            rows++;
        }
    }
    fclose(table);
    assert_int_equal(rows, 44);
}

TEST(the_known_answers_hold)
{
    on_each_kernel(check_table);
}

/* Philox4x32-10's rows of Random123's kat_vectors: the counter, the key and the result. */
static const uint32_t published[3][10] = {
    {0, 0, 0, 0, 0, 0, 0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8},
    {~0u, ~0u, ~0u, ~0u, ~0u, ~0u, 0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd},
    {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344, 0xa4093822, 0x299f31d0, 0xd16cfe09, 0x94fdcceb,
     0x5001e420, 0x24126ea1},
};

static void check_published_answers(const rwi_kernel *kernel)
{
    for (int i = 0; i < 3; i++) {
        const uint32_t *row = published[i];
        uint32_t low[RWI_SPARE_BLOCKS] = {row[0]}, words[RWI_SPARE_BLOCKS * 4];
        kernel->philox((rw_key){{row[4], row[5], row[2], row[3]}}, row[1], low, 1, (unsigned char *)words);
        assert_memory_equal(words, row + 6, 16);
    }
}

TEST(random123s_published_answers_hold)
{
    for (size_t i = 0; i < sizeof kernels / sizeof kernels[0]; i++) {
        const rwi_kernel *kernel;
        if (rw_kernel_select(kernels[i]) != RW_OK)
            continue;
        assert_ok(rwi_kernel_current(&kernel));
        check_published_answers(kernel);
    }
}

#ifdef HAVE_RANDOM123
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
    assert_words(named.words, "514519eb 92ce409f ecdaf388 da4a4db0", 4);
    assert_words(unnamed.words, "6771e64d ecb7260b 7bd8f15f 6238321a", 4);
    assert_int_equal(rw_key_to_seed(key), 0x77f5493b9ceaf053);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_known_answers_hold),
        cmocka_unit_test(random123s_published_answers_hold),
        cmocka_unit_test(the_stream_is_random123s_across_counter_carries),
        cmocka_unit_test(a_name_is_folded_by_its_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
