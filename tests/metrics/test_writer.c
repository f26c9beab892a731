/* The writer's own guarantees. tests/python/test_tensorboard.py has TensorBoard itself read the files. */
#include "ranks.h"
#include "testing.h"

#include "base/file.h"
#include "base/half.h"
#include "base/memory.h"
#include "metrics/event.h"

#include <rankwise/metrics.h>

#include <float.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static rw_tensorboard *open_board(const char *name, int queue_size, int64_t interval_ms)
{
    rw_tensorboard_options options = {sizeof options, RW_TENSORBOARD_THIS_RANK, queue_size, interval_ms,
                                      NULL};
    rw_tensorboard *board;
    assert_ok(rw_tensorboard_create(testing_path(name), &options, &board));
    return board;
}

/* Fails unless the file is whole records. */
static void count_records(const char *path, size_t *points, size_t *others)
{
    char *data;
    size_t bytes, at = 0;
    assert_ok(rwi_read_file(path, 1 << 28, &data, &bytes));
    for (*points = *others = 0; at < bytes; at += rwi_record_bytes((uint8_t *)data + at))
        ++*(rwi_record_is_point((uint8_t *)data + at) ? points : others);
    assert_int_equal(at, bytes);
    free(data);
}

TEST(a_scalar_has_the_bytes_that_pytorch_writes)
{
    rwi_records records = {0};
    assert_ok(rwi_records_add(&records, &(rwi_event){RWI_EVENT_SCALAR, 1.0, 1, "loss", .scalar = 0.5f}));
    char hex[128] = "";
    for (size_t i = 0; i < records.bytes; i++)
        snprintf(hex + 2 * i, 3, "%02x", records.data[i]);
    assert_string_equal(
        hex, "1a00000000000000129bd82d09000000000000f03f10012a0d0a0b0a046c6f7373150000003f27f95db1");
    free(records.data);
}

TEST(histograms_cope_with_extremes)
{
    rwi_histogram made;
    const double wide[] = {-DBL_MAX, NAN, -1, 0, INFINITY, DBL_MAX};
    assert_ok(rwi_histogram_make(wide, RW_FLOAT64, RWI_COUNT(wide), 2, &made));
    assert_true(made.count == 4 && made.edges[0] == 0 && made.counts[0] == 2 && made.counts[1] == 2);
    free(made.edges);

    const double narrow[] = {0, DBL_TRUE_MIN};
    assert_ok(rwi_histogram_make(narrow, RW_FLOAT64, 2, 3, &made));
    assert_true(made.counts[0] + made.counts[1] + made.counts[2] == 2);
    free(made.edges);

    const uint16_t same[] = {rwi_float_to_bfloat16(2.5f), rwi_float_to_bfloat16(2.5f)};
    assert_ok(rwi_histogram_make(same, RW_BFLOAT16, 2, 0, &made));
    assert_true(made.bins == 1 && made.min == 2.5 && made.counts[0] == 2 && made.sum_squares == 12.5);
    free(made.edges);
}

TEST(records_reach_the_file_in_time_without_another_call)
{
    rw_tensorboard *board = open_board("timed", 1000, 20);
    for (uint64_t step = 1; step <= 2; step++) {
        assert_ok(rw_tensorboard_scalar(board, "loss", 1, step));
        for (int wait = 0; wait < 60000 && rw_tensorboard_statistics(board).written < step; wait++)
            usleep(1000);
        size_t points, others;
        count_records(rw_tensorboard_path(board), &points, &others);
        assert_int_equal(points, step);
    }
    rw_tensorboard_destroy(board);
}

TEST(the_queue_is_bounded)
{
    rw_tensorboard *board = open_board("bounded", 10, INT64_MAX);
    for (uint64_t step = 1; step <= 500; step++) {
        assert_ok(rw_tensorboard_scalar(board, "loss", 1, step));
        assert_true(step - rw_tensorboard_statistics(board).written <= 20);
    }
    rw_tensorboard_destroy(board);
}

static void *add_many(void *board)
{
    for (uint64_t step = 0; step < 2000; step++)
        if (rw_tensorboard_scalar(board, "a", 1, step) || (step % 500 == 0 && rw_tensorboard_flush(board)))
            return board;
    return NULL;
}

TEST(threads_share_a_writer_and_lose_nothing)
{
    rw_tensorboard *board = open_board("shared", 50, 0);
    pthread_t threads[4];
    for (size_t i = 0; i < RWI_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, add_many, board), 0);
    for (size_t i = 0; i < RWI_COUNT(threads); i++) {
        void *failure;
        pthread_join(threads[i], &failure);
        assert_null(failure);
    }
    rw_tensorboard_close(board);
    rw_tensorboard_close(board);
    size_t points, others;
    count_records(rw_tensorboard_path(board), &points, &others);
    assert_int_equal(points, 8000);
    assert_fails(rw_tensorboard_scalar(board, "a", 1, 0), RW_ERR_STATE, "closed");
    assert_ok(rw_tensorboard_flush(board));
    rw_tensorboard_destroy(board);
}

static void count_warning(void *count, rw_log_level level, const char *message)
{
    (void)level;
    *(int *)count += strstr(message, "File too large") ? 1 : 100;
}

/* Returns the first failure instead of asserting, because the limit also stops a test's output. */
static rw_status write_while_full(rw_tensorboard *board)
{
    for (uint64_t step = 0; step < 6; step++) {
        RWI_TRY(step == 3 ? rw_tensorboard_rewind(board, 2) : rw_tensorboard_scalar(board, "a", 1, step));
        if (step >= 2)
            RWI_TRY(rw_tensorboard_flush(board));
    }
    return RW_OK;
}

TEST(a_disk_that_fills_at_any_byte_warns_once_and_the_file_recovers)
{
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    for (rlim_t limit = 0; limit < 270; limit += 1 + limit / 130 * 6) {
        int warnings = 0;
        rw_log_set_sink(RW_LOG_WARNING, count_warning, &warnings);
        const char *directory = testing_path("full");
        rw_tensorboard_options options = {sizeof options, RW_TENSORBOARD_THIS_RANK, 100, INT64_MAX, NULL};
        rw_tensorboard *board;
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit, usual.rlim_max});
        rw_status status = rw_tensorboard_create(directory, &options, &board);
        if (status == RW_OK)
            status = write_while_full(board);
        setrlimit(RLIMIT_FSIZE, &usual);
        assert_ok(status);
        assert_ok(rw_tensorboard_scalar(board, "a", 1, 9));
        assert_ok(rw_tensorboard_flush(board));

        size_t points, others;
        count_records(rw_tensorboard_path(board), &points, &others);
        rw_tensorboard_stats stats = rw_tensorboard_statistics(board);
        assert_true(warnings == 1 && others == 4 && stats.dropped >= 1);
        assert_true(points == stats.written && points + stats.dropped == 6);
        unlink(rw_tensorboard_path(board));
        rw_tensorboard_destroy(board);
    }
    rw_log_set_sink(RW_LOG_OFF, NULL, NULL);
}

TEST(a_new_file_sorts_after_one_from_a_clock_that_is_ahead)
{
    const char *older = testing_write("skew/events.out.tfevents.9000000000.zzz.1.0", "");
    rw_tensorboard *board = open_board("skew", 10, 10);
    assert_true(strcmp(rw_tensorboard_path(board), older) > 0);
    rw_tensorboard_destroy(board);
}

static rw_status write_from_every_rank(rw_comm *comm, void *directory)
{
    rw_tensorboard_options options = RW_TENSORBOARD_OPTIONS_INIT;
    options.comm = comm;
    rw_tensorboard *board;
    RWI_TRY(rw_tensorboard_create(directory, &options, &board));
    bool writes = rw_tensorboard_path(board);
    rw_status good = rw_tensorboard_text(board, "a", "b", 0), bad = rw_tensorboard_text(board, "", "b", 0);
    rw_tensorboard_destroy(board);
    rank_expect(writes == (rw_comm_rank(comm) == 2) && good == RW_OK && bad == RW_ERR_INVALID);
    return RW_OK;
}

TEST(the_last_rank_writes_and_all_ranks_check)
{
    assert_ok(testing_run_ranks(3, write_from_every_rank, (char *)testing_path("ranks"), NULL));
}

TEST(bad_arguments_are_named)
{
    rw_tensorboard *board;
    rw_tensorboard_options options = {sizeof options, RW_TENSORBOARD_THIS_RANK, 1, 0, NULL};
    assert_fails(rw_tensorboard_create(testing_write("file", ""), &options, &board), RW_ERR_IO,
                 "Not a directory");
    assert_fails(rw_tensorboard_create("s3://bucket", &options, &board), RW_ERR_INVALID,
                 "mounted file system");
    options.queue_size = 0;
    assert_fails(rw_tensorboard_create(testing_path("x"), &options, &board), RW_ERR_INVALID,
                 "queue size is 0");
    assert_null(board);

    board = open_board("bad", 10, 10);
    assert_fails(rw_tensorboard_scalar(board, "a\xFF", 1, 0), RW_ERR_INVALID, "0xFF at byte 1");
    assert_fails(rw_tensorboard_scalar(board, "a", 1, UINT64_MAX), RW_ERR_INVALID, "2^63 - 1");
    assert_fails(rw_tensorboard_text(board, "a", NULL, 0), RW_ERR_INVALID, "NULL");
    assert_fails(rw_tensorboard_histogram(board, "a", RW_FLOAT8_E4M3, "x", 1, 0, 0), RW_ERR_INVALID,
                 "float32");
    assert_fails(rw_tensorboard_histogram(board, "a", RW_INT8, "x", 1, -1, 0), RW_ERR_INVALID, "-1 bins");
    rw_tensorboard_destroy(board);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_scalar_has_the_bytes_that_pytorch_writes),
        cmocka_unit_test(histograms_cope_with_extremes),
        cmocka_unit_test(records_reach_the_file_in_time_without_another_call),
        cmocka_unit_test(the_queue_is_bounded),
        cmocka_unit_test(threads_share_a_writer_and_lose_nothing),
        cmocka_unit_test(a_disk_that_fills_at_any_byte_warns_once_and_the_file_recovers),
        cmocka_unit_test(a_new_file_sorts_after_one_from_a_clock_that_is_ahead),
        cmocka_unit_test(the_last_rank_writes_and_all_ranks_check),
        cmocka_unit_test(bad_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
