#include "testing.h"

#include <rankwise/data.h>

static const char *const SCHEDULES[] = {
    "micro=1 global=1",
    "micro=2 global=24",
    "micro=2 global=20 rampup=4,4,150",
    "micro=4 global=19 rampup=5,7,100 decrease",
    "micro=3 steps=0:3,10:30,11:6,200:21",
};

static rw_schedule *parse(const char *text)
{
    rw_schedule *schedule;
    assert_ok(rw_schedule_parse(text, &schedule));
    return schedule;
}

TEST(each_epoch_is_its_own_permutation)
{
    enum {
        SIZE = 37,
        COUNT = 5000
    };
    rw_key key = rw_key_from_seed(5);
    uint64_t start = (UINT64_C(1) << 40) + 3, indices[COUNT], expected;
    assert_ok(rw_sample_indices(key, SIZE, start, indices, COUNT));
    for (uint64_t position = start; position < start + COUNT; position++) {
        assert_ok(
            rw_permutation_read(rw_epoch_key(key, position / SIZE), SIZE, position % SIZE, &expected, 1));
        assert_int_equal(indices[position - start], expected);
    }
    assert_fails(rw_sample_indices(key, 0, 0, indices, 1), RW_ERR_INVALID, "0 samples");
    assert_fails(rw_sample_indices(key, 9, UINT64_MAX, indices, 2), RW_ERR_OVERFLOW, "position");
}

/* Steps through the schedule by hand beside one rank's sampler, and counts each position that it reads. */
static uint64_t follow_rank(const rw_schedule *schedule, const rw_sampler_options *options, int *reads)
{
    rw_sampler *sampler;
    rw_batch batch = {0};
    uint64_t consumed = options->start, indices[32], positions[32], expected[32];
    size_t count;
    assert_ok(rw_sampler_create(schedule, options, &sampler));
    for (; consumed < options->stop; consumed += (uint64_t)batch.batch_size) {
        int64_t stride;
        assert_ok(rw_schedule_deal(schedule, consumed, options->dp_rank, options->dp_size,
                                   options->round_robin, &batch, &stride));
        size_t micro = (size_t)batch.micro_batch_size;
        size_t wanted = (size_t)(batch.local_count * batch.micro_batch_size);
        assert_ok(rw_sampler_read(sampler, indices, positions, wanted, &count));
        assert_int_equal(count, wanted);
        for (size_t i = 0; i < count; i++) {
            uint64_t number = (uint64_t)batch.local_first + i / micro * (uint64_t)stride;
            if (options->round_robin)
                assert_int_equal(number % (uint64_t)options->dp_size, options->dp_rank);
            assert_int_equal(positions[i], consumed + number * micro + i % micro);
            assert_ok(rw_sample_indices(options->key, options->size, positions[i], &expected[i], 1));
            assert_int_equal(indices[i], options->shuffle ? expected[i] : positions[i] % options->size);
            reads[positions[i]]++;
        }
    }
    assert_int_equal(rw_sampler_remaining(sampler), 0);
    assert_ok(rw_sampler_read(sampler, indices, NULL, 32, &count));
    assert_int_equal(count, 0);
    rw_sampler_destroy(sampler);
    return consumed;
}

TEST(any_number_of_ranks_reads_each_position_once)
{
    rw_sampler_options options = RW_SAMPLER_OPTIONS_INIT;
    options.key = rw_key_from_seed(9);
    options.size = 53;
    options.stop = 400;
    for (size_t i = 0; i < 2 * (sizeof SCHEDULES / sizeof *SCHEDULES); i++) {
        rw_schedule *schedule = parse(SCHEDULES[i / 2]);
        options.round_robin = i % 2;
        for (options.dp_size = 1; options.dp_size <= 13; options.dp_size++) {
            int reads[500] = {0};
            uint64_t end = 0;
            options.shuffle = options.dp_size % 4 != 0;
            assert_ok(rw_schedule_advance(schedule, 0, (uint64_t)options.dp_size - 1, &options.start));
            for (options.dp_rank = 0; options.dp_rank < options.dp_size; options.dp_rank++)
                end = follow_rank(schedule, &options, reads);
            for (uint64_t position = 0; position < 500; position++)
                assert_int_equal(reads[position], position >= options.start && position < end);
        }
        rw_schedule_destroy(schedule);
    }
}

TEST(an_idle_rank_skips_a_long_stage_at_once)
{
    rw_schedule *schedule = parse("micro=1 steps=0:1,1000000000000000:2");
    rw_sampler_options options = RW_SAMPLER_OPTIONS_INIT;
    options.size = 10;
    options.dp_rank = 1;
    options.dp_size = 2;
    rw_sampler *sampler;
    uint64_t index, position;
    size_t count;
    assert_ok(rw_sampler_create(schedule, &options, &sampler));
    assert_ok(rw_sampler_read(sampler, &index, &position, 1, &count));
    assert_int_equal(position, UINT64_C(1000000000000001));
    rw_sampler_destroy(sampler);

    options.dp_rank = 2;
    assert_fails(rw_sampler_create(schedule, &options, &sampler), RW_ERR_INVALID, "rank 2 of 2");
    assert_null(sampler);
    rw_schedule_destroy(schedule);
}

TEST(skipping_steps_equals_taking_them)
{
    for (size_t i = 0; i < sizeof SCHEDULES / sizeof *SCHEDULES; i++) {
        rw_schedule *schedule = parse(SCHEDULES[i]);
        assert_string_equal(rw_schedule_text(schedule), SCHEDULES[i]);
        uint64_t consumed = 0, found;
        int64_t largest = 0;
        for (uint64_t step = 0; step < 100; step++) {
            assert_ok(rw_schedule_advance(schedule, 0, step, &found));
            assert_int_equal(found, consumed);
            assert_ok(rw_schedule_count_steps(schedule, 0, consumed, &found));
            assert_int_equal(found, step);
            assert_ok(rw_schedule_count_steps(schedule, 0, consumed + 1, &found));
            assert_int_equal(found, step + 1);
            int64_t batch = rw_schedule_batch_size(schedule, consumed);
            largest = batch > largest ? batch : largest;
            consumed += (uint64_t)batch;
        }
        assert_true(rw_schedule_max_batch_size(schedule) >= largest);
        assert_fails(rw_schedule_advance(schedule, 0, UINT64_MAX, &found), RW_ERR_OVERFLOW, "take fewer");
        rw_schedule_destroy(schedule);
    }
}

TEST(microbatch_ranges_are_contiguous_and_level)
{
    const int64_t totals[] = {0, 1, 40, 16383, 16385, INT64_MAX};
    const int sizes[] = {1, 7, 16384};
    for (int trial = 0; trial < 6 * 3; trial++) {
        int64_t total = totals[trial / 3], next = 0, first, count;
        int size = sizes[trial % 3];
        for (int rank = 0; rank < size; rank++) {
            assert_ok(rw_microbatch_range(total, rank, size, &first, &count));
            assert_int_equal(first, next);
            assert_in_range(count - total / size, 0, 1);
            next += count;
        }
        assert_int_equal(next, total);
    }
}

TEST(damaged_schedules_are_refused)
{
    const char *damaged[] = {"",
                             "micro=2",
                             "micro=2 global=",
                             "micro=2 global=0",
                             "micro=2 global=4 ",
                             "micro=2 steps=",
                             "micro=2 global=8 rampup=2,2",
                             "micro=2 global=99999999999999999999"};
    rw_schedule *schedule;
    for (size_t i = 0; i < sizeof damaged / sizeof *damaged; i++)
        assert_fails(rw_schedule_parse(damaged[i], &schedule), RW_ERR_FORMAT, "not a schedule");

    const char *stages[] = {"0",    ":",     "0:",     ":2",         "0:2:2",        "0:K",    "0:_",
                            "-1:2", "0:nan", "0:0x10", "0:2 1e30:4", "0:2 10.000:4", "0:1.024"};
    rw_batch_options options = RW_BATCH_OPTIONS_INIT;
    options.micro_batch_size = 2;
    for (size_t i = 0; i < sizeof stages / sizeof *stages; i++) {
        options.step_schedule = stages[i];
        assert_fails(rw_schedule_create(&options, &schedule), RW_ERR_INVALID, "cannot read");
    }
    options.step_schedule = " , ";
    assert_fails(rw_schedule_create(&options, &schedule), RW_ERR_INVALID, "for the start");
    assert_null(schedule);
}

TEST(a_ramp_of_very_many_sizes_is_refused_unless_it_leaps_over_them)
{
    rw_schedule *schedule;
    assert_fails(rw_schedule_parse("micro=1 global=2000000001 rampup=1,1,4000000000000000000", &schedule),
                 RW_ERR_OVERFLOW, "2000000000 increments");

    assert_ok(rw_schedule_parse("micro=1 global=2000000001 rampup=1,1,500000000000", &schedule));
    uint64_t stop = 600000000000, counted, steps = 0;
    for (uint64_t position = 0; position < stop; steps++)
        position += (uint64_t)rw_schedule_batch_size(schedule, position);
    assert_ok(rw_schedule_count_steps(schedule, 0, stop, &counted));
    assert_int_equal(counted, steps);
    rw_schedule_destroy(schedule);
}

/* tests/python/test_schedule.py checks every recorded result. */
TEST(a_failed_update_changes_nothing)
{
    rw_batch_options options = RW_BATCH_OPTIONS_INIT;
    options.micro_batch_size = 2;
    options.global_batch_size = 64;
    options.rampup_start = options.rampup_increment = 16;
    options.rampup_samples = 300;
    rw_batch_calculator *calculator;
    assert_ok(rw_batch_calculator_create(&options, 16, &calculator));
    assert_ok(rw_batch_calculator_update(calculator, 100, true));
    assert_fails(rw_batch_calculator_update(calculator, 200, true), RW_ERR_INVALID, "multiple of 32");
    assert_int_equal(rw_batch_calculator_global_batch_size(calculator), 32);
    assert_ok(rw_batch_calculator_update(calculator, INT64_MIN, false));
    assert_ok(rw_batch_calculator_update(calculator, INT64_MAX, true));
    assert_int_equal(rw_batch_calculator_microbatch_count(calculator), 2);
    rw_batch_calculator_destroy(calculator);
}

static int ascending(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

TEST(no_worker_seed_repeats_in_a_large_job_or_the_next_seed)
{
    enum {
        RANKS = 1024,
        WORKERS = 16,
        EPOCHS = 100
    };
    size_t count = 0, repeats = 0;
    uint64_t *seeds = calloc((size_t)RANKS * WORKERS * (EPOCHS + 1), sizeof *seeds);
    assert_non_null(seeds);
    for (uint64_t epoch = 0; epoch <= EPOCHS; epoch++)
        for (int rank = 0; rank < RANKS; rank++)
            for (int worker = 0; worker < WORKERS; worker++)
                assert_ok(rw_worker_seed(42 + epoch / EPOCHS, epoch % EPOCHS, rank, worker, &seeds[count++]));
    qsort(seeds, count, sizeof *seeds, ascending);
    for (size_t i = 1; i < count; i++)
        repeats += seeds[i] == seeds[i - 1];
    assert_int_equal(repeats, 0);
    assert_fails(rw_worker_seed(42, 0, -1, 0, seeds), RW_ERR_INVALID, "rank -1");
    free(seeds);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_epoch_is_its_own_permutation),
        cmocka_unit_test(any_number_of_ranks_reads_each_position_once),
        cmocka_unit_test(an_idle_rank_skips_a_long_stage_at_once),
        cmocka_unit_test(skipping_steps_equals_taking_them),
        cmocka_unit_test(microbatch_ranges_are_contiguous_and_level),
        cmocka_unit_test(damaged_schedules_are_refused),
        cmocka_unit_test(a_ramp_of_very_many_sizes_is_refused_unless_it_leaps_over_them),
        cmocka_unit_test(a_failed_update_changes_nothing),
        cmocka_unit_test(no_worker_seed_repeats_in_a_large_job_or_the_next_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
