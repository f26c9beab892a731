#include "testing.h"

#include "base/cpu_count.h"
#include "base/file.h"
#include "base/half.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/parallel.h"

#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void *fail_elsewhere(void *unused)
{
    rwi_record("another thread's failure");
    return unused;
}

TEST(errors_belong_to_their_thread_and_can_be_wrapped)
{
    rwi_record("inner");
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, fail_elsewhere, NULL), 0);
    pthread_join(thread, NULL);
    rwi_record("outer: %s", rw_last_error());
    assert_string_equal(rw_last_error(), "outer: inner");
}

TEST(options_of_older_and_newer_callers_are_laid_over_defaults)
{
    struct {
        size_t struct_size;
        int64_t first, second;
    } ours = {sizeof ours, 1, 2};
    int64_t older[] = {16, 7, 99}, newer[] = {32, 3, 4, 0}, unset[] = {0};

    assert_ok(rwi_copy_options(&ours, sizeof ours, older));
    assert_true(ours.struct_size == sizeof ours && ours.first == 7 && ours.second == 2);
    assert_ok(rwi_copy_options(&ours, sizeof ours, newer));
    assert_true(ours.first == 3 && ours.second == 4);
    newer[3] = 1;
    assert_fails(rwi_copy_options(&ours, sizeof ours, newer), RW_ERR_UNSUPPORTED, "upgrade");
    assert_fails(rwi_copy_options(&ours, sizeof ours, unset), RW_ERR_INVALID, "_INIT");
}

static void keep_message(void *context, rw_log_level level, const char *message)
{
    snprintf(context, 32, "%d %s", level, message);
}

TEST(the_sink_gets_only_the_levels_asked_for)
{
    char latest[32] = "";
    assert_false(rwi_log_enabled(RW_LOG_WARNING));
    rw_log_set_sink(RW_LOG_INFO, keep_message, latest);
    rwi_log(RW_LOG_INFO, "step %d", 3);
    rwi_log(RW_LOG_DEBUG, "detail");
    rw_log_set_sink(RW_LOG_OFF, NULL, NULL);
    assert_string_equal(latest, "2 step 3");
}

TEST(type_names_round_trip)
{
    for (rw_dtype dtype = RW_FLOAT32, parsed; dtype <= RW_FLOAT8_E5M2; dtype++) {
        assert_ok(rw_dtype_parse(rw_dtype_name(dtype), &parsed));
        assert_int_equal(parsed, dtype);
    }
    rw_dtype parsed;
    assert_int_equal(rw_dtype_size(RW_BFLOAT16), 2);
    assert_int_equal(rw_dtype_size((rw_dtype)99), 0);
    assert_fails(rw_dtype_parse("unknown", &parsed), RW_ERR_INVALID, "\"unknown\"");
}

static void check_rounding(float (*widen)(uint16_t), uint16_t (*narrow)(float), uint16_t infinity)
{
    for (uint16_t bits = 0; bits + 1 < infinity; bits++) {
        float low = widen(bits), middle = low + (widen(bits + 1) - low) / 2;
        assert_int_equal(narrow(low), bits);
        assert_int_equal(narrow(-low), bits | 0x8000);
        assert_int_equal(narrow(nextafterf(middle, 0)), bits);
        assert_int_equal(narrow(middle), bits + (bits & 1));
        assert_int_equal(narrow(nextafterf(middle, INFINITY)), bits + 1);
    }
    assert_int_equal(narrow(3.4e38f), infinity);
    assert_true(isinf(widen(infinity)) && isnan(widen(narrow(rwi_float_from_bits(0x7F800001)))));
}

TEST(every_16_bit_float_rounds_to_nearest_even)
{
    assert_true(rwi_float16_to_float(0x7BFF) == 65504 && rwi_float16_to_float(1) == 0x1p-24f);
    assert_true(rwi_bfloat16_to_float(0x3F80) == 1);
    check_rounding(rwi_float16_to_float, rwi_float_to_float16, 0x7C00);
    check_rounding(rwi_bfloat16_to_float, rwi_float_to_bfloat16, 0x7F80);
}

TEST(a_failed_reserve_keeps_the_array)
{
    int *items = NULL;
    size_t capacity = 0;
    assert_ok(rwi_reserve(&items, &capacity, 3, sizeof *items));
    items[2] = 5;
    assert_fails(rwi_reserve(&items, &capacity, SIZE_MAX / 2, sizeof *items), RW_ERR_OVERFLOW, "overflow");
    assert_int_equal(items[2], 5);
    free(items);
}

TEST(a_published_file_reads_back_within_its_limit)
{
    assert_ok(rwi_make_directories(testing_path("a/b//c/")));
    const char *path = testing_path("a/b/c/file");
    assert_ok(rwi_publish_file(path, "an older text", 13));
    assert_ok(rwi_publish_file(path, "newer", 5));

    char *text;
    size_t bytes;
    assert_ok(rwi_read_file(path, 5, &text, &bytes));
    assert_string_equal(text, "newer");
    free(text);
    assert_fails(rwi_read_file(path, 4, &text, &bytes), RW_ERR_OVERFLOW, "4 bytes");
    assert_fails(rwi_read_file(testing_path("absent"), 9, &text, &bytes), RW_ERR_NOT_FOUND, "absent");
    assert_fails(rwi_make_directories(testing_path("a/b/c/file/d")), RW_ERR_IO, "Not a directory");

    char buffer[8];
    int fd = open(path, O_RDONLY);
    assert_fails(rwi_read_at(fd, path, buffer, 4, 2), RW_ERR_FORMAT, "truncated");
    close(fd);
}

TEST(the_tightest_quota_of_either_cgroup_version_counts)
{
    testing_write("v2/job/cpu.max", "250000 100000\n");
    testing_write("v2/job/task/cpu.max", "max 100000\n");
    assert_true(rwi_cpu_quota_under(testing_write("in-v2", "0::/job/task\n"), testing_path("v2")) == 2.5);
    assert_true(rwi_cpu_quota_under(testing_write("in-root", "0::/\n"), testing_path("v2")) == 0);

    testing_write("v1/cpu/cpu.cfs_quota_us", "50000\n");
    testing_write("v1/cpu/cpu.cfs_period_us", "100000\n");
    const char *membership = testing_write("in-v1", "5:cpuset:/x\n4:cpu,cpuacct:/hidden/group\n");
    assert_true(rwi_cpu_quota_under(membership, testing_path("v1")) == 0.5);
}

static void mark_task(void *context, size_t task, int worker)
{
    ((int *)context)[task] += worker >= 0 && worker < 4 ? 1 : 100;
}

TEST(parallel_for_runs_each_task_once)
{
    int marks[1000] = {0};
    rwi_parallel_for(RWI_COUNT(marks), 4, mark_task, marks);
    for (size_t i = 0; i < RWI_COUNT(marks); i++)
        assert_int_equal(marks[i], 1);
}

TEST(a_kernel_is_chosen_by_name_or_refused)
{
    const char *name;
    assert_ok(rw_kernel_select("portable"));
    assert_fails(rw_kernel_select("mmx"), RW_ERR_INVALID, "mmx");
    assert_ok(rw_kernel_current(&name));
    assert_string_equal(name, "portable");
    setenv("RANKWISE_KERNEL", "sse", 1);
    assert_fails(rw_kernel_select(NULL), RW_ERR_INVALID, "RANKWISE_KERNEL");
    unsetenv("RANKWISE_KERNEL");
}

int main(void)
{
    unsetenv("RANKWISE_LOG");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_belong_to_their_thread_and_can_be_wrapped),
        cmocka_unit_test(options_of_older_and_newer_callers_are_laid_over_defaults),
        cmocka_unit_test(the_sink_gets_only_the_levels_asked_for),
        cmocka_unit_test(type_names_round_trip),
        cmocka_unit_test(every_16_bit_float_rounds_to_nearest_even),
        cmocka_unit_test(a_failed_reserve_keeps_the_array),
        cmocka_unit_test(a_published_file_reads_back_within_its_limit),
        cmocka_unit_test(the_tightest_quota_of_either_cgroup_version_counts),
        cmocka_unit_test(parallel_for_runs_each_task_once),
        cmocka_unit_test(a_kernel_is_chosen_by_name_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
