/* tests/python/test_data.py holds the permutation to its definition and its known answers. */
#include "testing.h"

#include <rankwise/data.h>

#include <math.h>

static void assert_bijection(uint64_t size)
{
    uint64_t values[4096], repeats = 0;
    uint8_t *seen = calloc(size / 8 + 1, 1);
    assert_non_null(seen);
    for (uint64_t first = 0; first < size; first += 4096) {
        size_t count = size - first < 4096 ? size - first : 4096;
        assert_ok(rw_permutation_read(rw_key_from_seed(size), size, first, values, count));
        for (size_t i = 0; i < count; i++) {
            if (values[i] >= size)
                fail_msg("%zu is outside %zu", (size_t)values[i], (size_t)size);
            repeats += seen[values[i] / 8] >> values[i] % 8 & 1;
            seen[values[i] / 8] |= (uint8_t)(1 << values[i] % 8);
        }
    }
    assert_int_equal(repeats, 0);
    free(seen);
}

TEST(every_size_up_to_5000_is_a_bijection)
{
    for (uint64_t size = 0; size <= 5000; size++)
        assert_bijection(size);
}

TEST(awkward_large_sizes_are_bijections)
{
    const uint64_t sizes[] = {65535, 65536, 65537, 999983, (1 << 21) + 1, (1 << 23) - 1, (1 << 24) + 1};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        assert_bijection(sizes[i]);
}

/* Too large to list: an inverse that brings every sampled entry back shows that no two of them meet. */
TEST(every_width_is_inverted_and_every_kernel_agrees)
{
    enum {
        COUNT = 601
    };
    const char *kernels[] = {"avx2", "avx512", "neon"};
    uint64_t seed = 3, entries[COUNT], values[COUNT], again[COUNT], entry;
    for (int trial = 0; trial < 3 * 62 + 1; trial++) {
        uint64_t size = (UINT64_C(2) << trial / 3) - 1 + (uint64_t)(trial % 3);
        for (int i = 0; i < COUNT; i++)
            values[i] = entries[i] = i == 0 ? size - 1 : testing_random(&seed) % size;
        assert_ok(rw_kernel_select("portable"));
        assert_ok(rw_permutation_apply(rw_key_from_seed(7), size, values, COUNT));
        for (int i = 0; i < COUNT; i++) {
            assert_ok(rw_permutation_find(rw_key_from_seed(7), size, values[i], &entry));
            assert_int_equal(entry, entries[i]);
        }
        for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++) {
            if (rw_kernel_select(kernels[i]) != RW_OK)
                continue;
            memcpy(again, entries, sizeof again);
            assert_ok(rw_permutation_apply(rw_key_from_seed(7), size, again, COUNT));
            assert_memory_equal(again, values, sizeof values);
        }
    }
    assert_ok(rw_kernel_select(NULL));
}

/* Pearson's statistic over the cells of a table, as standard deviations from its mean under a true shuffle.
 * `expected` is each cell's mean and `chance` its probability in one draw. */
static double deviation(const uint32_t *table, size_t size, bool skip_diagonal, double expected,
                        double chance)
{
    double sum = 0, cells = 0;
    for (size_t cell = 0; cell < size * size; cell++) {
        if (skip_diagonal && cell / size == cell % size)
            continue;
        sum += (table[cell] - expected) * (table[cell] - expected) / (expected * (1 - chance));
        cells++;
    }
    /* Rows and columns have fixed totals, which widens the statistic by up to this factor. */
    double widening = (double)size / (double)(size - 1);
    return (sum - cells) / (sqrt(2 * cells) * widening);
}

static void assert_uniform(size_t size, int keys)
{
    uint32_t *positions = calloc(2 * size * size, sizeof *positions), *pairs = positions + size * size;
    uint64_t values[600];
    assert_non_null(positions);
    for (int key = 0; key < keys; key++) {
        assert_ok(rw_permutation_read(rw_key_from_seed((uint64_t)key), size, 0, values, size));
        for (size_t i = 0; i < size; i++) {
            positions[i * size + values[i]]++;
            if (i > 0)
                pairs[values[i - 1] * size + values[i]]++;
        }
    }
    double chance = 1.0 / (double)size;
    double by_position = deviation(positions, size, false, keys * chance, chance);
    double by_pair = deviation(pairs, size, true, keys * chance, chance);
    print_message("size %3zu: positions %+.2f, adjacent pairs %+.2f\n", size, by_position, by_pair);
    assert_true(fabs(by_position) < 4.5 && fabs(by_pair) < 4.5);
    free(positions);
}

TEST(positions_and_adjacent_pairs_are_uniform)
{
    const size_t sizes[] = {2, 3, 4, 5, 7, 8, 16, 17, 33, 100, 255, 256, 257, 512};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        assert_uniform(sizes[i], 20000);
}

TEST(every_order_of_five_is_equally_likely)
{
    enum {
        KEYS = 48000,
        ORDERS = 120
    };
    int counts[5 * 5 * 5 * 5] = {0}, orders = 0;
    for (uint64_t key = 0; key < KEYS; key++) {
        uint64_t values[4];
        assert_ok(rw_permutation_read(rw_key_from_seed(key), 5, 0, values, 4));
        counts[((values[0] * 5 + values[1]) * 5 + values[2]) * 5 + values[3]]++;
    }
    double sum = 0, expected = (double)KEYS / ORDERS;
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        orders += counts[i] > 0;
        sum += counts[i] ? (counts[i] - expected) * (counts[i] - expected) / expected : 0;
    }
    assert_int_equal(orders, ORDERS);
    assert_true(fabs(sum - (ORDERS - 1)) < 4.5 * sqrt(2 * (ORDERS - 1)));
}

/* A network that exclusive-ors would give only even permutations of a power of two. */
TEST(odd_permutations_are_as_likely_as_even_ones)
{
    int odd = 0;
    for (uint64_t key = 0; key < 2000; key++) {
        uint64_t values[256];
        int swaps = 0;
        assert_ok(rw_permutation_read(rw_key_from_seed(key), 256, 0, values, 256));
        for (uint64_t i = 0; i < 256; i++) {
            for (; values[i] != i; swaps++) {
                uint64_t home = values[i];
                values[i] = values[home];
                values[home] = home;
            }
        }
        odd += swaps % 2;
    }
    assert_in_range(odd, 900, 1100);
}

TEST(bad_entries_leave_the_output_alone)
{
    uint64_t values[] = {3, 10}, entry = 77;
    assert_fails(rw_permutation_apply(rw_key_from_seed(1), 10, values, 2), RW_ERR_INVALID, "10 is outside");
    assert_fails(rw_permutation_read(rw_key_from_seed(1), 10, 9, values, 2), RW_ERR_INVALID, "from entry 9");
    assert_fails(rw_permutation_read(rw_key_from_seed(1), 10, UINT64_MAX, values, 2), RW_ERR_INVALID,
                 "has 10");
    assert_fails(rw_permutation_read(rw_key_from_seed(1), RW_MAX_SAMPLES + 1, 0, values, 2), RW_ERR_OVERFLOW,
                 "2^63");
    assert_fails(rw_permutation_find(rw_key_from_seed(1), 0, 0, &entry), RW_ERR_INVALID, "of 0 items");
    assert_true(values[0] == 3 && values[1] == 10 && entry == 77);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_size_up_to_5000_is_a_bijection),
        cmocka_unit_test(awkward_large_sizes_are_bijections),
        cmocka_unit_test(every_width_is_inverted_and_every_kernel_agrees),
        cmocka_unit_test(positions_and_adjacent_pairs_are_uniform),
        cmocka_unit_test(every_order_of_five_is_equally_likely),
        cmocka_unit_test(odd_permutations_are_as_likely_as_even_ones),
        cmocka_unit_test(bad_entries_leave_the_output_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
