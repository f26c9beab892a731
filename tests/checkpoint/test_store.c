#include "fixture.h"

#include "base/file.h"
#include "checkpoint/checksum.h"
#include "checkpoint/process.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>

static char warnings[8192];

static void keep_warning(void *context, rw_log_level level, const char *message)
{
    (void)context;
    (void)level;
    size_t length = strlen(warnings);
    snprintf(warnings + length, sizeof warnings - length, "%s\n", message);
}

/* Each test has a directory of its own, in which the run directory is "run". */
static int enter_directory(void **state)
{
    (void)state;
    static int count;
    char name[16];
    snprintf(name, sizeof name, "%d", count++);
    warnings[0] = '\0';
    return mkdir(testing_path(name), 0777) || chdir(testing_path(name));
}

static bool has(const char *path)
{
    return access(path, F_OK) == 0;
}

static rw_tensor own_piece(rw_comm *comm, uint64_t step)
{
    int64_t each = 60 / rw_comm_size(comm), start = each * rw_comm_rank(comm);
    return make_tensor("model/w", RW_INT64, flat_shard(60, start, start + each), step);
}

typedef struct series {
    uint64_t first, last, keep_last, keep_every;
} series;

static rw_status save_series(rw_comm *comm, void *context)
{
    const series *wanted = context;
    rw_store_options options = RW_STORE_OPTIONS_INIT;
    options.keep_last = wanted->keep_last;
    options.keep_every = wanted->keep_every;
    rw_store *store;
    rw_status status = rw_store_open(comm, "run", &options, &store);
    for (uint64_t step = wanted->first; step <= wanted->last && status == RW_OK; step++) {
        rw_tensor tensor = own_piece(comm, step);
        status = save_step(store, step, &tensor, 1);
        drop_tensor(tensor);
    }
    rw_store_close(store);
    return status;
}

static void save(series wanted)
{
    assert_ok(testing_run_ranks(2, save_series, &wanted, NULL));
}

static const char *file_of(int step, const char *name)
{
    static char path[128];
    snprintf(path, sizeof path, "run/checkpoints/step-%09d/%s", step, name);
    return path;
}

/* A negative offset counts from the end. */
static void flip(const char *path, off_t offset, int bits)
{
    int fd = open(path, O_RDWR);
    offset += offset < 0 ? lseek(fd, 0, SEEK_END) : 0;
    unsigned char byte;
    assert_int_equal(pread(fd, &byte, 1, offset), 1);
    byte ^= (unsigned char)bits;
    assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
    close(fd);
}

static rw_status load_piece(void *comm, rw_checkpoint *checkpoint)
{
    rw_tensor tensor = own_piece(comm, rw_checkpoint_get_info(checkpoint)->step);
    rw_status status = read_and_compare(checkpoint, tensor);
    drop_tensor(tensor);
    return status;
}

typedef struct expectation {
    rw_store_loader load;
    uint64_t step;
} expectation;

static rw_status resume(rw_comm *comm, void *context)
{
    const expectation *expected = context;
    rw_store *store;
    rw_checkpoint *checkpoint;
    uint64_t newest = 0;
    RWI_TRY(rw_store_open(comm, "run", NULL, &store));
    rw_status status = rw_store_resume(store, expected->load, comm, &checkpoint);
    rw_store_newest_step(store, &newest);
    rw_store_close(store);
    RWI_TRY(status);
    rank_expect(rw_checkpoint_get_info(checkpoint)->step == expected->step && newest == expected->step);
    status = load_piece(comm, checkpoint);
    rw_checkpoint_close(checkpoint);
    return status;
}

TEST(damage_that_one_rank_meets_sends_all_back_and_is_moved_aside)
{
    save((series){1, 1, 0, 0});
    for (int round = 0; round < 2; round++) {
        save((series){2, 4, 0, 0});
        flip(file_of(4, "rank-00001.safetensors"), -1, 1);
        assert_int_equal(unlink(file_of(3, "rank-00000.safetensors")), 0);
        assert_int_equal(truncate(file_of(2, "manifest.json"), 0), 0);
        assert_ok(testing_run_ranks(3, resume, &(expectation){round ? load_piece : NULL, 1}, NULL));
        assert_string_equal(steps_in("run"), "1");
    }
    assert_true(has("run/checkpoints/damaged-step-000000004/rank-00001.safetensors"));
    assert_true(has("run/checkpoints/damaged-step-000000004.2/rank-00001.safetensors"));
    assert_non_null(strstr(warnings, "DAMAGED CHECKPOINT: cannot resume from step 4"));
    assert_non_null(strstr(warnings, "of \"model/w\", fail their checksum"));
}

TEST(a_run_with_only_damaged_steps_never_starts_afresh)
{
    save((series){1, 2, 0, 0});
    flip(file_of(1, "rank-00000.safetensors"), -1, 1);
    flip(file_of(2, "rank-00001.safetensors"), 20, 1);
    for (int start = 0; start < 2; start++)
        assert_fails(testing_run_ranks(3, resume, &(expectation){load_piece, 0}, NULL), RW_ERR_FORMAT,
                     "every step");
    assert_string_equal(steps_in("run"), "1 2");
}

TEST(a_step_that_has_lost_its_manifest_is_damaged_and_never_deleted)
{
    save((series){1, 3, 0, 0});
    assert_int_equal(unlink(file_of(1, "manifest.json")) || unlink(file_of(3, "manifest.json")), 0);
    rw_checkpoint *checkpoint;
    assert_fails(rw_checkpoint_open("run", RW_NEWEST_STEP, &checkpoint), RW_ERR_FORMAT,
                 "manifest.json is missing");
    assert_ok(testing_run_ranks(3, resume, &(expectation){load_piece, 2}, NULL));
    assert_non_null(strstr(warnings, "DAMAGED CHECKPOINT: cannot resume from step 3"));
    save((series){3, 3, 1, 0});
    assert_non_null(strstr(warnings, "DAMAGED CHECKPOINT: step 1 has lost its manifest.json"));
    assert_true(has("run/checkpoints/damaged-step-000000001/rank-00001.safetensors"));
    assert_true(has("run/checkpoints/damaged-step-000000003/rank-00001.safetensors"));
}

static void seal_again(const char *path)
{
    char *text;
    size_t bytes;
    assert_ok(rwi_read_file(path, 4096, &text, &bytes));
    char *seal = strstr(text, "\"checksum\"");
    rwi_checksum_spell(rwi_checksum(text, (size_t)(seal - text)), seal + strlen("\"checksum\": \""));
    assert_ok(rwi_publish_file(path, text, bytes));
    free(text);
}

TEST(a_newer_format_is_refused_and_stays)
{
    save((series){1, 2, 0, 0});
    flip(file_of(2, "manifest.json"), strlen("{\"format\": "), '1' ^ '2');
    seal_again(file_of(2, "manifest.json"));
    assert_fails(testing_run_ranks(2, resume, &(expectation){NULL, 0}, NULL), RW_ERR_UNSUPPORTED, "format 2");
    save((series){3, 3, 1, 0});
    assert_string_equal(steps_in("run"), "2 3");
}

static rw_status open_and_verify(void)
{
    rw_checkpoint *checkpoint;
    RWI_TRY(rw_checkpoint_open("run", 1, &checkpoint));
    rw_status status = rw_checkpoint_verify(checkpoint);
    rw_checkpoint_close(checkpoint);
    return status;
}

TEST(every_flipped_bit_and_every_truncation_is_found)
{
    save((series){1, 1, 0, 0});
    const char *names[] = {"manifest.json", "rank-00001.safetensors"};
    for (size_t i = 0; i < RWI_COUNT(names); i++) {
        const char *path = file_of(1, names[i]);
        char *data;
        size_t bytes;
        assert_ok(rwi_read_file(path, 4096, &data, &bytes));
        for (size_t bit = 0; bit < 8 * bytes; bit++) {
            flip(path, (off_t)bit / 8, 1 << bit % 8);
            assert_int_equal(open_and_verify(), RW_ERR_FORMAT);
            flip(path, (off_t)bit / 8, 1 << bit % 8);
        }
        for (size_t length = bytes; length-- > 0;) {
            assert_int_equal(truncate(path, (off_t)length), 0);
            assert_fails(open_and_verify(), RW_ERR_FORMAT, names[i]);
        }
        assert_ok(rwi_publish_file(path, data, bytes));
        free(data);
        assert_ok(open_and_verify());
    }
}

TEST(the_last_k_and_every_nth_are_kept)
{
    save((series){1, 10, 2, 4});
    assert_string_equal(steps_in("run"), "4 8 9 10");
    assert_string_equal(warnings, "");
}

TEST(a_damaged_step_is_neither_counted_nor_deleted)
{
    save((series){1, 2, 0, 0});
    assert_int_equal(truncate(file_of(2, "rank-00001.safetensors"), 9), 0);
    save((series){3, 3, 2, 0});
    assert_string_equal(steps_in("run"), "1 2 3");
    save((series){4, 4, 2, 0});
    assert_string_equal(steps_in("run"), "3 4");
    assert_true(has("run/checkpoints/damaged-step-000000002/manifest.json"));
}

TEST(retention_spares_files_that_no_save_wrote)
{
    save((series){1, 2, 0, 0});
    assert_int_equal(rename("run/checkpoints/step-000000001", "elsewhere"), 0);
    assert_int_equal(symlink("../../elsewhere", "run/checkpoints/step-000000001"), 0);
    assert_ok(rwi_publish_file(file_of(2, "notes.txt"), "", 0));
    save((series){3, 4, 1, 0});
    assert_string_equal(steps_in("run"), "4");
    assert_true(has("elsewhere/manifest.json") && has(file_of(2, "notes.txt")));
}

TEST(a_step_is_never_overwritten)
{
    save((series){5, 5, 0, 0});
    for (uint64_t step = 4; step <= 5; step++)
        assert_fails(testing_run_ranks(2, save_series, &(series){step, step, 1, 0}, NULL), RW_ERR_STATE,
                     "already has step 5");
    assert_ok(testing_run_ranks(1, resume, &(expectation){NULL, 5}, NULL));
}

TEST(a_step_removed_under_a_reader_is_not_called_damaged)
{
    save((series){1, 1, 0, 0});
    rw_checkpoint *checkpoint;
    assert_ok(rw_checkpoint_open("run", 1, &checkpoint));
    save((series){2, 2, 1, 0});
    assert_fails(rw_checkpoint_verify(checkpoint), RW_ERR_NOT_FOUND, "was removed");
    rw_checkpoint_close(checkpoint);
}

TEST(bad_directories_and_metadata_are_named)
{
    rw_store *store;
    assert_ok(rwi_publish_file("file", "", 0));
    assert_fails(rw_store_open(NULL, "file/run", NULL, &store), RW_ERR_IO, "file");
    assert_fails(rw_store_open(NULL, "", NULL, &store), RW_ERR_INVALID, "empty");
    assert_ok(rw_store_open(NULL, "run", NULL, &store));
    rw_checkpoint_info info = RW_CHECKPOINT_INFO_INIT;
    info.metadata = "{oops";
    assert_fails(rw_store_save(store, &info, NULL, 0), RW_ERR_INVALID, "not JSON");
    info.metadata = " [18446744073709551615, 0.10]";
    assert_int_equal(chdir("run"), 0);
    assert_ok(rw_store_save(store, &info, NULL, 0));
    rw_store_close(store);
    rw_checkpoint *checkpoint;
    assert_ok(rw_checkpoint_open(".", 0, &checkpoint));
    assert_string_equal(rw_checkpoint_get_info(checkpoint)->metadata, info.metadata);
    rw_checkpoint_close(checkpoint);
}

TEST(what_no_reader_would_take_is_not_saved)
{
    rw_store *store;
    assert_ok(rw_store_open(NULL, "run", NULL, &store));
    size_t length = 100000000 / 2; /* A header spells each name twice. */
    char *text = calloc(length + 1, 1);
    assert_non_null(text);
    rw_checkpoint_info info = RW_CHECKPOINT_INFO_INIT;
    info.metadata = text;
    memset((char *)memset(text, '[', 2049) + 2049, ']', 2049);
    assert_fails(rw_store_save(store, &info, NULL, 0), RW_ERR_INVALID, "depth");
    text[0] = text[2 * 2049 - 1] = ' ';
    assert_ok(rw_store_save(store, &info, NULL, 0));

    rw_tensor tensor = make_tensor(memset(text, 'n', length), RW_INT8, flat_shard(1, 0, 1), 0);
    assert_fails(save_step(store, 1, &tensor, 1), RW_ERR_OVERFLOW, "past that format's limit");
    assert_fails(save_step(store, (uint64_t)1 << 63, NULL, 0), RW_ERR_OVERFLOW, "below 2^63");
    assert_string_equal(steps_in("run"), "0");
    drop_tensor(tensor);
    free(text);
    rw_store_close(store);
}

static rw_status open_for(rw_comm *comm, const char *run_dir, int64_t lease_ms, rw_store **out)
{
    rw_store_options options = RW_STORE_OPTIONS_INIT;
    options.lease_ms = lease_ms;
    return rw_store_open(comm, run_dir, &options, out);
}

static rw_status open_own_directory(rw_comm *comm, void *paths)
{
    rw_store *store;
    rw_status status = open_for(comm, ((const char **)paths)[rw_comm_rank(comm)], 600, &store);
    rw_store_close(store);
    return status;
}

TEST(ranks_must_see_one_directory_by_whatever_name)
{
    assert_int_equal(symlink("run", "alias"), 0);
    assert_ok(testing_run_ranks(2, open_own_directory, (const char *[]){"run", "alias/"}, NULL));
    assert_fails(testing_run_ranks(3, open_own_directory, (const char *[]){"run", "run", "local"}, NULL),
                 RW_ERR_MISMATCH, "shared file system");
    assert_false(has("local"));
    rw_lease_holder holder;
    assert_ok(rw_store_holder("run", &holder));
    assert_false(holder.held);
}

TEST(a_live_holder_keeps_the_directory)
{
    rw_store *first, *second;
    assert_ok(open_for(NULL, "run", 8000, &first));
    assert_fails(rw_store_open(NULL, "run", NULL, &second), RW_ERR_STATE, "in use by process");
    rw_lease_holder holder;
    assert_ok(rw_store_holder("run", &holder));
    assert_true(holder.held && holder.pid == getpid());
    assert_ok(save_step(first, 1, NULL, 0));
    rw_store_close(first);
    assert_ok(rw_store_open(NULL, "run", NULL, &second));
    rw_store_close(second);
}

static void backdate_lease(void)
{
    struct timespec long_ago[2] = {{.tv_sec = time(NULL) - 600}, {.tv_sec = time(NULL) - 600}};
    assert_int_equal(utimensat(AT_FDCWD, "run/lease/000000001.json", long_ago, 0), 0);
}

TEST(one_old_heartbeat_does_not_make_a_live_holder_dead)
{
    rw_store *first, *second;
    rw_lease_holder holder;
    assert_ok(open_for(NULL, "run", 8000, &first));
    backdate_lease();
    assert_ok(rw_store_holder("run", &holder));
    assert_true(holder.held);
    backdate_lease();
    assert_fails(rw_store_open(NULL, "run", NULL, &second), RW_ERR_STATE, "in use by process");
    assert_ok(save_step(first, 1, NULL, 0));
    rw_store_close(first);
}

/* Starts a process that takes the lease and stops. If continued, it exits 0 only if its save is refused. */
static pid_t start_frozen_holder(int64_t lease_ms)
{
    pid_t child = fork();
    if (child == 0) {
        rw_store *store;
        if (open_for(NULL, "run", lease_ms, &store) != RW_OK)
            _exit(2);
        raise(SIGSTOP);
        bool refused =
            save_step(store, 9, NULL, 0) == RW_ERR_STATE && strstr(rw_last_error(), "lost its lease");
        rw_store_close(store);
        _exit(!refused);
    }
    int status;
    assert_true(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    return child;
}

TEST(a_dead_holder_is_replaced_without_a_wait)
{
    for (int reaped = 0; reaped < 2; reaped++) {
        pid_t child = start_frozen_holder(3600000);
        kill(child, SIGKILL);
        siginfo_t ending;
        assert_int_equal(waitid(P_PID, (id_t)child, &ending, WEXITED | (reaped ? 0 : WNOWAIT)), 0);
        rw_store *store;
        assert_ok(rw_store_open(NULL, "run", NULL, &store));
        rw_store_close(store);
        waitpid(child, NULL, 0);
    }
    assert_string_equal(warnings, "");
}

TEST(a_silent_holder_is_waited_out_and_then_cannot_save)
{
    pid_t child = start_frozen_holder(300);
    rw_lease_holder holder;
    backdate_lease();
    assert_ok(rw_store_holder("run", &holder));
    assert_false(holder.held);
    rw_store *store;
    assert_ok(rw_store_open(NULL, "run", NULL, &store));
    kill(child, SIGCONT);
    int status;
    assert_true(waitpid(child, &status, 0) == child && status == 0);
    assert_ok(save_step(store, 1, NULL, 0));
    rw_store_close(store);
    assert_string_equal(steps_in("run"), "1");
}

/* A save warns of a leftover that it cannot remove. That comes after its first check of the lease. */
static void steal_lease(void *context, rw_log_level level, const char *message)
{
    (void)level;
    (void)message;
    *(rw_status *)context = rwi_publish_file("run/lease/000000099.json", "", 0);
}

TEST(the_lease_is_checked_again_just_before_the_commit)
{
    rw_store *store;
    assert_ok(rw_store_open(NULL, "run", NULL, &store));
    assert_ok(rwi_make_directories(file_of(1, "rank-00000.safetensors")));
    assert_ok(rwi_publish_file(file_of(1, "unfinished"), "", 0));
    rw_status stolen = RW_ERR_STATE;
    rw_log_set_sink(RW_LOG_WARNING, steal_lease, &stolen);
    rw_status status = save_step(store, 2, NULL, 0);
    rw_log_set_sink(RW_LOG_WARNING, keep_warning, NULL);
    assert_fails(status, RW_ERR_STATE, "lost its lease");
    assert_ok(stolen);
    assert_string_equal(steps_in("run"), "");
    rw_store_close(store);
}

TEST(only_this_hosts_processes_can_be_proved_gone)
{
    rwi_process self = rwi_process_self(), reused = self;
    assert_false(rwi_process_is_gone(&self));
    reused.started--;
    assert_true(rwi_process_is_gone(&reused));
    rwi_process other_host = reused, other_container = reused;
    other_host.host[0] ^= 1;
    other_container.pid_space[0] ^= 1;
    assert_false(rwi_process_is_gone(&other_host) || rwi_process_is_gone(&other_container));
}

static rw_status contend(rw_comm *comm, void *context)
{
    (void)context;
    rw_store *store;
    rw_status status = open_for(NULL, "run", 8000, &store);
    char won = status == RW_OK ? 'w' : '-', all[7] = "";
    status = rw_comm_allgather(comm, "the winners", &won, 1, all);
    rw_store_close(store);
    rank_expect(strchr(all, 'w') && strchr(all, 'w') == strrchr(all, 'w'));
    return status;
}

TEST(one_of_many_contenders_takes_over_an_expired_lease)
{
    assert_ok(rwi_make_directories("run/lease"));
    assert_ok(rwi_publish_file("run/lease/000000001.json", "torn", 4));
    backdate_lease();
    rw_log_set_sink(RW_LOG_OFF, NULL, NULL);
    assert_ok(testing_run_ranks(6, contend, NULL, NULL));
    rw_log_set_sink(RW_LOG_WARNING, keep_warning, NULL);
}

#define CASE(test) cmocka_unit_test_setup(test, enter_directory)

int main(void)
{
    rw_log_set_sink(RW_LOG_WARNING, keep_warning, NULL);
    const struct CMUnitTest tests[] = {
        CASE(damage_that_one_rank_meets_sends_all_back_and_is_moved_aside),
        CASE(a_run_with_only_damaged_steps_never_starts_afresh),
        CASE(a_step_that_has_lost_its_manifest_is_damaged_and_never_deleted),
        CASE(a_newer_format_is_refused_and_stays),
        CASE(every_flipped_bit_and_every_truncation_is_found),
        CASE(the_last_k_and_every_nth_are_kept),
        CASE(a_damaged_step_is_neither_counted_nor_deleted),
        CASE(retention_spares_files_that_no_save_wrote),
        CASE(a_step_is_never_overwritten),
        CASE(a_step_removed_under_a_reader_is_not_called_damaged),
        CASE(bad_directories_and_metadata_are_named),
        CASE(what_no_reader_would_take_is_not_saved),
        CASE(ranks_must_see_one_directory_by_whatever_name),
        CASE(a_live_holder_keeps_the_directory),
        CASE(one_old_heartbeat_does_not_make_a_live_holder_dead),
        CASE(a_dead_holder_is_replaced_without_a_wait),
        CASE(a_silent_holder_is_waited_out_and_then_cannot_save),
        CASE(the_lease_is_checked_again_just_before_the_commit),
        CASE(only_this_hosts_processes_can_be_proved_gone),
        CASE(one_of_many_contenders_takes_over_an_expired_lease),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
