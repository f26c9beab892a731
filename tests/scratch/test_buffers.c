#include "testing.h"

#include "base/memory.h"

#include <rankwise/scratch.h>

/* Hands out addresses that cannot be touched, as a device's allocator does. */
typedef struct device {
    uintptr_t next;
    size_t held, limit, skew;
} device;

static void *device_allocate(void *context, size_t bytes, size_t alignment)
{
    device *gpu = context;
    if (bytes == 0 || gpu->held + bytes > gpu->limit)
        return NULL;
    gpu->held += bytes;
    gpu->next += alignment;
    return (void *)(gpu->next + gpu->skew); // NOLINT(performance-no-int-to-ptr)
}

static void device_release(void *context, void *memory, size_t bytes)
{
    (void)memory;
    ((device *)context)->held -= bytes;
}

static rw_scratch *on_device(device *gpu)
{
    rw_allocator allocator = {gpu, device_allocate, device_release};
    rw_scratch_options options = {sizeof options, &allocator, 256};
    rw_scratch *scratch;
    assert_ok(rw_scratch_create(&options, &scratch));
    return scratch;
}

TEST(views_of_one_name_and_type_share_aligned_memory)
{
    rw_scratch *scratch;
    assert_ok(rw_scratch_create(NULL, &scratch));
    rw_scratch_view view;
    assert_ok(rw_scratch_get(scratch, "a", RW_FLOAT32, (int64_t[]){2, 3, 4}, 3, &view));
    assert_true(view.count == 24 && view.bytes == 96 && view.ndim == 3 && (uintptr_t)view.data % 64 == 0);
    assert_memory_equal(view.strides, ((int64_t[]){12, 4, 1}), 3 * sizeof(int64_t));
    memset(view.data, 7, view.bytes);

    void *smaller, *other_type, *other_name;
    assert_ok(rw_scratch_get_flat(scratch, "a", RW_FLOAT32, 5, &smaller));
    assert_ok(rw_scratch_get_flat(scratch, "a", RW_INT32, 5, &other_type));
    assert_ok(rw_scratch_get_flat(scratch, "b", RW_FLOAT32, 5, &other_name));
    assert_true(smaller == view.data && ((char *)smaller)[95] == 7);
    assert_true(other_type != smaller && other_name != smaller && other_name != other_type);

    assert_ok(rw_scratch_get(scratch, "empty", RW_BOOL, (int64_t[]){3, 0}, 2, &view));
    assert_true(view.data && view.count == 0 && view.bytes == 0);
    assert_ok(rw_scratch_get(scratch, "one", RW_FLOAT64, NULL, 0, &view));
    assert_true(view.count == 1 && view.bytes == 8);
    rw_scratch_destroy(scratch);
}

TEST(buffers_only_grow_and_the_statistics_match_the_allocator)
{
    device gpu = {.limit = 10000};
    rw_scratch *scratch = on_device(&gpu);
    const int64_t counts[] = {100, 10, 300, 300, 1};
    void *data;
    for (size_t i = 0; i < RWI_COUNT(counts); i++)
        assert_ok(rw_scratch_get_flat(scratch, "a", RW_BFLOAT16, counts[i], &data));
    rw_scratch_stats stats = rw_scratch_statistics(scratch);
    assert_true(stats.buffers == 1 && stats.bytes == 600 && gpu.held == 600 && stats.peak_bytes == 800);
    assert_true(stats.requests == 5 && stats.allocations == 2 && (uintptr_t)data % 256 == 0);
    const rw_scratch_buffer *buffer = rw_scratch_at(scratch, 0);
    assert_string_equal(buffer->name, "a");
    assert_true(buffer->dtype == RW_BFLOAT16 && buffer->bytes == 600 && !rw_scratch_at(scratch, 1));

    rw_scratch_clear(scratch);
    assert_true(gpu.held == 0 && rw_scratch_statistics(scratch).buffers == 0);
    assert_ok(rw_scratch_get_flat(scratch, "a", RW_BFLOAT16, 1, &data));
    rw_scratch_destroy(scratch);
    assert_int_equal(gpu.held, 0);
}

TEST(a_failed_growth_keeps_the_buffer)
{
    device gpu = {.limit = 1000};
    rw_scratch *scratch = on_device(&gpu);
    void *before, *after;
    assert_ok(rw_scratch_get_flat(scratch, "a", RW_UINT8, 600, &before));
    assert_fails(rw_scratch_get_flat(scratch, "a", RW_UINT8, 700, &after), RW_ERR_NOMEM,
                 "700 bytes of the scratch buffer \"a\"");
    assert_null(after);
    assert_fails(rw_scratch_get_flat(scratch, "b", RW_UINT8, 700, &after), RW_ERR_NOMEM, "\"b\"");
    gpu.skew = 8;
    assert_fails(rw_scratch_get_flat(scratch, "c", RW_UINT8, 1, &after), RW_ERR_INVALID,
                 "not aligned to 256");
    assert_ok(rw_scratch_get_flat(scratch, "a", RW_UINT8, 600, &after));
    assert_true(after == before && gpu.held == 600 && rw_scratch_statistics(scratch).buffers == 1);
    rw_scratch_destroy(scratch);
}

TEST(a_retained_block_outlives_growth_and_its_set)
{
    device gpu = {.limit = 1000};
    rw_scratch *scratch = on_device(&gpu);
    rw_scratch_view old, grown;
    assert_ok(rw_scratch_get(scratch, "a", RW_UINT8, (int64_t[]){100}, 1, &old));
    rw_scratch_block_retain(old.block);
    assert_ok(rw_scratch_get(scratch, "a", RW_UINT8, (int64_t[]){200}, 1, &grown));
    assert_true(gpu.held == 300 && rw_scratch_statistics(scratch).bytes == 200);
    rw_scratch_destroy(scratch);
    assert_int_equal(gpu.held, 100);
    rw_scratch_block_release(old.block);
    assert_int_equal(gpu.held, 0);
}

TEST(bad_requests_are_named)
{
    rw_scratch *scratch;
    rw_scratch_options options = {sizeof options, .alignment = 48};
    assert_fails(rw_scratch_create(&options, &scratch), RW_ERR_INVALID, "48; give a power of two");
    assert_ok(rw_scratch_create(NULL, &scratch));
    rw_scratch_view view;
    assert_fails(rw_scratch_get(scratch, "a", RW_INT8, (int64_t[]){2, -1}, 2, &view), RW_ERR_INVALID,
                 "size -1 in dimension 1");
    assert_fails(rw_scratch_get(scratch, "a", RW_INT8, (int64_t[]){1LL << 32, 1LL << 32}, 2, &view),
                 RW_ERR_OVERFLOW, "overflows");
    assert_fails(rw_scratch_get(scratch, "a", RW_INT64, (int64_t[]){1LL << 61}, 1, &view), RW_ERR_OVERFLOW,
                 "overflow");
    assert_fails(rw_scratch_get(scratch, "a", RW_INT8, (int64_t[17]){0}, 17, &view), RW_ERR_INVALID,
                 "0 to 16");
    assert_fails(rw_scratch_get(scratch, "a", 0, NULL, 0, &view), RW_ERR_INVALID, "rw_dtype");
    assert_int_equal(rw_scratch_statistics(scratch).buffers, 0);
    rw_scratch_destroy(scratch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(views_of_one_name_and_type_share_aligned_memory),
        cmocka_unit_test(buffers_only_grow_and_the_statistics_match_the_allocator),
        cmocka_unit_test(a_failed_growth_keeps_the_buffer),
        cmocka_unit_test(a_retained_block_outlives_growth_and_its_set),
        cmocka_unit_test(bad_requests_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
