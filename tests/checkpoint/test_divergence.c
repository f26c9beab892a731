/* Retention and the status of a run whose tensors turn NaN or infinite. */
#include "device.h"

#include <rankwise/job.h>

#include "base/file.h"
#include "base/half.h"
#include "checkpoint/nonfinite.h"
#include "checkpoint/store.h"

#include <math.h>

static void add_value(rwi_nonfinite *counts, double value)
{
    counts->nan += isnan(value) != 0;
    counts->plus_inf += value == INFINITY;
    counts->minus_inf += value == -INFINITY;
}

static double decode(rw_dtype dtype, uint64_t bits)
{
    double wide;
    memcpy(&wide, &bits, sizeof wide);
    switch (dtype) {
    case RW_FLOAT64:
        return wide;
    case RW_FLOAT32:
        return rwi_float_from_bits((uint32_t)bits);
    case RW_BFLOAT16:
        return rwi_bfloat16_to_float((uint16_t)bits);
    case RW_FLOAT16:
        return rwi_float16_to_float((uint16_t)bits);
    case RW_FLOAT8_E5M2:
        return rwi_float16_to_float((uint16_t)(bits << 8));
    case RW_FLOAT8_E4M3:
        return bits == 0x7F || bits == 0xFF ? NAN : 0;
    default:
        return 0;
    }
}

/* Each value of the top 16 bits, over low bits of 0 and 1, at each place in a word and in the tail. */
TEST(every_kind_of_value_is_counted_in_every_type)
{
    const rw_dtype dtypes[] = {RW_FLOAT64,     RW_FLOAT32,     RW_FLOAT16, RW_BFLOAT16,
                               RW_FLOAT8_E5M2, RW_FLOAT8_E4M3, RW_INT32};
    for (size_t d = 0; d < RWI_COUNT(dtypes); d++) {
        size_t size = rw_dtype_size(dtypes[d]), top_bits = RWI_MIN(8 * size, 16);
        for (uint64_t pattern = 0; pattern < (uint64_t)2 << top_bits; pattern++) {
            uint64_t bits = pattern / 2 << (8 * size - top_bits) | pattern % 2;
            for (size_t place = 0; place < 11; place++) {
                char data[1 + 11 * 8] = {0};
                memcpy(data + 1 + place * size, &bits, size);
                rwi_nonfinite found = {0}, expected = {0};
                rwi_nonfinite_count(dtypes[d], data + 1, 11 * size, &found);
                add_value(&expected, decode(dtypes[d], bits));
                if (memcmp(&found, &expected, sizeof found) != 0)
                    fail_msg("%s %" PRIx64 " is miscounted", rw_dtype_name(dtypes[d]), bits);
            }
        }
    }
}

/* Longer than a staging buffer on each of two ranks, and no multiple of a word. */
#define LENGTH 140002

/* A story has a letter for each step from 1: what the last element of the weights is, which lies in the last
 * rank's shard. It is finite at '.', NaN at 'n' and infinite at 'i'. At 'N' all the weights are NaN. At 'l'
 * and 'L' a loss is NaN, with finite weights and with NaN. */
typedef struct story {
    const char *run_dir, *steps;
    uint64_t keep_last, keep_every;
    bool notes_start, staged;
} story;

typedef struct toy {
    float weights[LENGTH], mask[2 * 9], best, placeholder[3], loss;
    rw_tensor tensors[6];
} toy;

static void pose(toy *self, rw_comm *comm, char letter, uint64_t step)
{
    int64_t local = rw_shard_local_count(self->tensors[0].shard);
    for (int64_t i = 0; i < local; i++)
        self->weights[i] = letter == 'N' ? NAN : 1;
    if (rw_comm_rank(comm) == rw_comm_size(comm) - 1 && strchr("niL", letter))
        self->weights[local - 1] = letter == 'i' ? INFINITY : NAN;
    for (size_t i = 0; i < RWI_COUNT(self->mask); i++)
        self->mask[i] = i <= step ? -INFINITY : 0;
    self->best = step % 3 == 2 ? 1 : INFINITY;
    self->placeholder[0] = self->placeholder[1] = self->placeholder[2] = NAN;
    self->loss = letter == 'l' || letter == 'L' ? NAN : 0;
}

static rw_status tell(rw_comm *comm, rw_store *store, const story *told, toy *self)
{
    fake_device device = {0};
    rw_staging staging = staging_for(&device);
    rw_checkpoint_info info = RW_CHECKPOINT_INFO_INIT;
    rw_store_newest_step(store, &info.step);
    pose(self, comm, '.', 0);
    if (told->notes_start)
        RWI_TRY(rwi_store_note_start(store, self->tensors, RWI_COUNT(self->tensors), &staging, true));
    while (told->steps[info.step]) {
        pose(self, comm, told->steps[info.step], info.step + 1);
        info.step++;
        RWI_TRY(rw_store_save_staged(store, &info, self->tensors, RWI_COUNT(self->tensors), &staging));
    }
    return RW_OK;
}

static rw_status run_rank(rw_comm *comm, void *context)
{
    const story *told = context;
    rw_store_options options = RW_STORE_OPTIONS_INIT;
    options.keep_last = told->keep_last;
    options.keep_every = told->keep_every;
    rw_store *store;
    RWI_TRY(rw_store_open(comm, told->run_dir, &options, &store));
    toy *self = calloc(1, sizeof *self);
    if (!self)
        abort();
    int64_t each = LENGTH / rw_comm_size(comm), start = each * rw_comm_rank(comm);
    void *weights = told->staged ? across(self->weights) : (void *)self->weights;
    const rw_tensor tensors[] = {
        {"w", RW_FLOAT32, flat_shard(LENGTH, start, start + each), weights},
        {"tied", RW_FLOAT32, flat_shard(LENGTH, start, start + each), weights},
        {"mask", RW_FLOAT32, flat_shard(18, 0, 18), self->mask},
        {"best", RW_FLOAT32, flat_shard(1, 0, 1), &self->best},
        {"placeholder", RW_FLOAT32, flat_shard(3, 0, 3), self->placeholder},
        {"loss", RW_FLOAT32, flat_shard(1, 0, 1), &self->loss},
    };
    memcpy(self->tensors, tensors, sizeof tensors);
    rw_status status = tell(comm, store, told, self);
    for (size_t i = 0; i < RWI_COUNT(tensors); i++)
        rw_shard_destroy((rw_shard *)tensors[i].shard);
    free(self);
    rw_store_close(store);
    return status;
}

static void play(int ranks, story told)
{
    assert_ok(testing_run_ranks(ranks, run_rank, &told, NULL));
}

#define IN_THE_WEIGHTS " in \"w\" and 1 other tensor"

static void expect(const char *run_dir, const char *kept, const char *diverged, uint64_t last_finite_step)
{
    assert_string_equal(steps_in(run_dir), kept);
    rw_job_status *status;
    assert_ok(rw_job_status_read(run_dir, &status));
    assert_string_equal(status->diverged ? status->diverged : "", diverged);
    assert_int_equal(status->last_finite_step, last_finite_step);
    assert_int_equal(strstr(status->page, "diverged") != NULL, *diverged != '\0');
    rw_job_status_destroy(status);
}

TEST(masks_and_placeholders_keep_nothing_and_raise_no_alarm)
{
    play(2, (story){"sound", ".......", .keep_last = 2});
    expect("sound", "6 7", "", 0);
}

TEST(the_last_finite_step_is_kept_across_restarts_and_layouts)
{
    play(2, (story){"staged", "...nn", .keep_last = 1, .staged = true});
    expect("staged", "3 5", "NaN" IN_THE_WEIGHTS, 3);
    play(1, (story){"staged", "...nnNN", .keep_last = 2});
    expect("staged", "3 6 7", "NaN" IN_THE_WEIGHTS, 3);
    play(2, (story){"staged", "...nnNN.", .keep_last = 1});
    expect("staged", "8", "", 0);
}

TEST(an_infinity_is_not_finite)
{
    play(2, (story){"overflow", "...ii", .keep_last = 1, .keep_every = 2});
    expect("overflow", "2 3 4 5", "infinity" IN_THE_WEIGHTS, 3);
}

TEST(a_tensor_that_stays_nan_does_not_leave_the_others_unprotected)
{
    play(1, (story){"twice", ".lllLLL", .keep_last = 1});
    expect("twice", "1 4 7", "NaN in \"w\" and 2 other tensors", 1);
}

TEST(the_first_save_is_judged_by_the_start)
{
    play(2, (story){"early", "nn", .keep_last = 1, .notes_start = true, .staged = true});
    expect("early", "2", "NaN" IN_THE_WEIGHTS, 0);
    play(2, (story){"calm", "..", .keep_last = 1, .notes_start = true});
    expect("calm", "2", "", 0);
    play(1, (story){"unknown-start", "N", .keep_last = 1});
    expect("unknown-start", "1", "NaN in \"w\" and 2 other tensors", 0);
}

TEST(the_step_before_takes_the_place_of_a_damaged_last_finite_one)
{
    play(1, (story){"damaged", "...", .keep_last = 2});
    assert_int_equal(truncate("damaged/checkpoints/step-000000003/rank-00000.safetensors", 9), 0);
    play(1, (story){"damaged", "...nnn", .keep_last = 1});
    assert_string_equal(steps_in("damaged"), "2 3 6");
}

/* Leaves the manifests as 0.1 wrote them. */
static void remove_counts(const char *run_dir, uint64_t last_step)
{
    for (uint64_t step = 1; step <= last_step; step++) {
        rwi_path directory = rwi_step_path(run_dir, step);
        char *text;
        size_t bytes;
        rwi_manifest manifest = {0};
        assert_ok(rwi_manifest_load(directory.text, &text, &bytes));
        assert_ok(rwi_manifest_parse(directory.text, text, bytes, &manifest));
        free(text);
        manifest.has_counts = false;
        assert_ok(rwi_manifest_format(&manifest, &text, &bytes));
        assert_null(strstr(text, "finite"));
        assert_ok(rwi_publish_file(rwi_path_join(directory.text, RWI_MANIFEST_NAME).text, text, bytes));
        free(text);
        rwi_manifest_clear(&manifest);
    }
}

TEST(steps_without_counts_are_judged_by_their_data)
{
    play(2, (story){"old", "...nN", .keep_last = 0});
    remove_counts("old", 5);
    expect("old", "1 2 3 4 5", "NaN" IN_THE_WEIGHTS, 3);
    play(1, (story){"old", "...nNNN", .keep_last = 1});
    expect("old", "3 7", "NaN" IN_THE_WEIGHTS, 3);

    play(2, (story){"old-and-sound", "...", .keep_last = 0});
    remove_counts("old-and-sound", 3);
    expect("old-and-sound", "1 2 3", "", 0);
    play(1, (story){"old-and-sound", "....", .keep_last = 1});
    expect("old-and-sound", "4", "", 0);
}

int main(void)
{
    rw_log_set_sink(RW_LOG_OFF, NULL, NULL);
    if (chdir(testing_path(".")) != 0)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_value_is_counted_in_every_type),
        cmocka_unit_test(masks_and_placeholders_keep_nothing_and_raise_no_alarm),
        cmocka_unit_test(the_last_finite_step_is_kept_across_restarts_and_layouts),
        cmocka_unit_test(an_infinity_is_not_finite),
        cmocka_unit_test(a_tensor_that_stays_nan_does_not_leave_the_others_unprotected),
        cmocka_unit_test(the_first_save_is_judged_by_the_start),
        cmocka_unit_test(the_step_before_takes_the_place_of_a_damaged_last_finite_one),
        cmocka_unit_test(steps_without_counts_are_judged_by_their_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
