/* A warm step allocates nothing, as counted by standing in for the C library's allocator. */
#include "testing.h"

#include "base/error.h"

#include <rankwise/metrics.h>
#include <rankwise/scratch.h>

#include <malloc.h>
#include <stdatomic.h>
#include <stdio.h>

#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) &&                 \
    !defined(__clang_analyzer__)
#define CAN_COUNT true

static atomic_long allocations;

void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *memory, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);

RW_API void *malloc(size_t bytes)
{
    allocations++;
    return __libc_malloc(bytes);
}

RW_API void *calloc(size_t count, size_t size)
{
    allocations++;
    return __libc_calloc(count, size);
}

RW_API void *realloc(void *memory, size_t bytes)
{
    allocations++;
    return __libc_realloc(memory, bytes);
}

RW_API int posix_memalign(void **out, size_t alignment, size_t bytes)
{
    allocations++;
    *out = __libc_memalign(alignment, bytes);
    return !*out;
}

static size_t heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}
#else
#define CAN_COUNT false
static atomic_long allocations;
#define heap_bytes() ((size_t)0)
#endif

typedef struct services {
    rw_comm *comm;
    rw_timers *timers;
    rw_timer *step;
    rw_scratch *scratch;
    rw_tensorboard *board;
} services;

static int set_up(void **state)
{
    static services run;
    assert_ok(rw_comm_create_single(&run.comm));
    rw_timers_options timing = RW_TIMERS_OPTIONS_INIT;
    timing.comm = run.comm;
    assert_ok(rw_timers_create(&timing, &run.timers));
    assert_ok(rw_timers_get(run.timers, "step", 0, &run.step));
    assert_ok(rw_scratch_create(NULL, &run.scratch));
    rw_tensorboard_options writing = RW_TENSORBOARD_OPTIONS_INIT;
    writing.comm = run.comm;
    assert_ok(rw_tensorboard_create(testing_path("board"), &writing, &run.board));
    *state = &run;
    return 0;
}

static int tear_down(void **state)
{
    services *run = *state;
    rw_tensorboard_destroy(run->board);
    rw_scratch_destroy(run->scratch);
    rw_timers_destroy(run->timers);
    rw_comm_destroy(run->comm);
    return 0;
}

static rw_status take_step(const services *run, int64_t step)
{
    RWI_TRY(rw_timer_start(run->step));
    RWI_TRY(rw_timers_start(run->timers, "forward"));
    rw_scratch_view view;
    RWI_TRY(rw_scratch_get(run->scratch, "logits", RW_FLOAT32, (int64_t[]){1 + step % 64, 128}, 2, &view));
    RWI_TRY(rw_timers_stop(run->timers, "forward"));
    if (step % 100 == 0) {
        const char *line;
        rw_timer_selection all = {sizeof all, .normalizer = 1e9, .reset = true};
        RWI_TRY(rw_timers_line(run->timers, &all, &line));
    }
    return rw_timer_stop(run->step);
}

static void skip_unless_countable(void)
{
    if (!CAN_COUNT) {
        printf("skipped: counting allocations needs glibc's own allocator\n");
        skip();
    }
}

TEST(a_million_warm_steps_allocate_nothing)
{
    skip_unless_countable();
    long cold = allocations;
    for (int64_t step = 0; step < 64; step++)
        assert_ok(take_step(*state, step));
    assert_ok(rw_tensorboard_flush(((services *)*state)->board));
    long warm = allocations;
    assert_true(warm >= cold + 64);
    rw_status status = RW_OK;
    for (int64_t step = 0; step < 1000000 && status == RW_OK; step++)
        status = take_step(*state, step);
    assert_int_equal(allocations, warm);
    assert_ok(status);
}

static rw_status take_logged_step(const services *run, int64_t step)
{
    RWI_TRY(take_step(run, step));
    if (step % 10 == 0)
        RWI_TRY(rw_timers_write(run->timers, NULL, run->board, (uint64_t)step));
    if (step % 100 != 0)
        return RW_OK;
    rw_timer_report *report;
    RWI_TRY(rw_timers_report(run->timers, NULL, &report));
    rw_timer_report_destroy(report);
    return RW_OK;
}

TEST(memory_is_flat_over_a_million_steps_with_reports_and_tensorboard)
{
    skip_unless_countable();
    size_t warm = 0;
    rw_status status = RW_OK;
    for (int64_t step = 0; step < 1000000 && status == RW_OK; step++) {
        status = take_logged_step(*state, step);
        if (step == 10000)
            warm = heap_bytes();
    }
    assert_ok(status);
    /* The queue's two buffers may still double once each. The smallest leak in each report would be 317 kB.
     */
    assert_in_range(heap_bytes(), 1, warm + 150000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_million_warm_steps_allocate_nothing),
        cmocka_unit_test(memory_is_flat_over_a_million_steps_with_reports_and_tensorboard),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
