/* Asynchronous saves, tags, frozen tensors and sharded exports. */
#include "small_run.h"

#include "base/file.h"

static const char *run_dir, *saved_dir, *exported, *index_path;

static rw_status train_one_step(rw_comm *comm)
{
    return small_tuning_run(comm, saved_dir, "1");
}

static int set_up(void **state)
{
    (void)state;
    run_dir = testing_path("run");
    saved_dir = testing_path("saved");
    exported = testing_path("model.safetensors");
    index_path = testing_path("model.safetensors.index.json");
    run_undisturbed((scenario){.attempt = train_one_step, .ranks = 1});
    return 0;
}

static void restore_first_step(void)
{
    copy_tree(saved_dir, run_dir);
}

static rw_status train_on(rw_comm *comm)
{
    return small_tuning_run(comm, run_dir, "3");
}

static rw_status check_steps_and_tag(rw_status outcome)
{
    RWI_TRY(small_run_check_steps(run_dir, outcome == RW_OK ? 3 : 1, 3));
    rw_checkpoint *best;
    RWI_TRY(rw_checkpoint_open_tagged(run_dir, "best", &best));
    uint64_t step = rw_checkpoint_get_info(best)->step;
    bool has_base = rw_checkpoint_find_tensor(best, "model/base");
    rw_checkpoint_close(best);
    rank_expect(!has_base && (step == 3 || (step == 1 && outcome != RW_OK)));
    return RW_OK;
}

TEST(a_resume_that_saves_behind_its_steps)
{
    fail_each_allocation((scenario){train_on, 2, restore_first_step, check_steps_and_tag, .is_long = true});
}

static rw_status export_the_best(rw_comm *unused)
{
    (void)unused;
    size_t count;
    MAKE(rw_tag, tags, rw_checkpoint_list_tags(saved_dir, &tags, &count), rw_free);
    observe(tags, count * sizeof *tags);
    MAKE(rw_checkpoint, best, rw_checkpoint_open_tagged(saved_dir, "best", &best), rw_checkpoint_close);
    MAKE(char, frozen, rw_checkpoint_frozen(best, &frozen), rw_free);
    observe_text(frozen);
    rw_export_options options = {sizeof options, .max_shard_bytes = 1, .adapter = "long"};
    RWI_TRY(rw_checkpoint_export(best, exported, &options));
    MAKE(char, index, rwi_read_file(index_path, 1 << 20, &index, NULL), free);
    observe_text(index);
    return RW_OK;
}

TEST(an_adapters_export_in_shards)
{
    fail_each_allocation((scenario){.attempt = export_the_best});
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_resume_that_saves_behind_its_steps),
                                       cmocka_unit_test(an_adapters_export_in_shards)};
    return cmocka_run_group_tests(tests, set_up, NULL);
}
