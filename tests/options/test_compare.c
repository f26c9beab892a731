#include "fixture.h"
#include "ranks.h"

static const char stored[] = "{\"micro-batch-size\": 4, \"seed\": 7, \"train-iters\": 10, \"lr\": null,\n"
                             " \"another-programs\": [1, 2]}";

TEST(a_resume_names_each_change_of_results)
{
    assert_ok(parse(*state, "--micro-batch-size=4e0", "--seed=0x7", "--train-iters=20"));
    assert_ok(rw_options_compare(*state, stored, "options.json", NULL, 0));

    assert_ok(parse(*state, "--micro-batch-size=2"));
    assert_ok(rw_options_set(*state, "seed", NULL));
    assert_fails(rw_options_compare(*state, stored, "options.json", NULL, 0), RW_ERR_MISMATCH,
                 "differ from options.json: micro-batch-size was 4, and is now 2 (--micro-batch-size);"
                 " seed was 7, and is now 1234 (default). "
                 "Restore them, or accept other results with --allow-change micro-batch-size seed");
    assert_fails(rw_options_compare(*state, stored, "options.json", WORDS("micro_batch_size")),
                 RW_ERR_MISMATCH, "--allow-change seed");
    assert_ok(rw_options_compare(*state, stored, "options.json", WORDS("seed", "--micro-batch-size")));
    assert_fails(rw_options_compare(*state, stored, "options.json", WORDS("sead")), RW_ERR_INVALID,
                 "did you mean \"seed\"");
}

TEST(an_absent_option_had_its_default_and_a_null_one_had_none)
{
    assert_ok(rw_options_compare(*state, "{}", "old", NULL, 0));
    assert_fails(rw_options_compare(*state, "{\"seed\": null}", "old", NULL, 0), RW_ERR_MISMATCH,
                 "was unset");
    assert_fails(rw_options_compare(*state, "", "old", NULL, 0), RW_ERR_FORMAT, "old is empty");
    assert_fails(rw_options_compare(*state, "{\"seed\": 12", "old", NULL, 0), RW_ERR_FORMAT, "old:");
}

TEST(every_real_equals_its_stored_form)
{
    const char *reals[] = {"-0", "0.1", "3", "1e16", "1e300", "5e-324"};
    const rw_option rate[] = {{"rate", RW_OPTION_REAL, .marks = RW_OPTION_CHANGES_RESULTS}};
    assert_ok(RW_OPTIONS_DECLARE(*state, rate));
    for (size_t i = 0; i < RWI_COUNT(reals); i++) {
        char *json;
        assert_ok(rw_options_set(*state, "rate", reals[i]));
        assert_ok(rw_options_to_json(*state, &json));
        assert_ok(rw_options_compare(*state, json, "itself", NULL, 0));
        rw_free(json);
    }
}

TEST(a_stored_value_is_inherited_only_over_a_default)
{
    assert_ok(parse(*state, "--train-iters=20"));
    const char *names[] = {"seed", "train-iters", "lr"};
    for (size_t i = 0; i < RWI_COUNT(names); i++)
        assert_ok(rw_options_inherit(*state, stored, "options.json", names[i]));
    assert_value(*state, "seed", "7");
    assert_string_equal(rw_options_origin(*state, "seed"), "options.json");
    assert_value(*state, "train-iters", "20");
    assert_value(*state, "lr", "0.0003");
    assert_value(*state, "micro-batch-size", "null");
}

static rw_status prepare(rw_options *options, int rank, bool disagree)
{
    RWI_TRY(rank % 2 ? parse(options, "--lr=1e4", "--log-straggler")
                     : rw_options_set(options, "lr", "10_000"));
    if (disagree && (rank == 3 || rank == 5))
        RWI_TRY(parse(options, "--seed=9"));
    const rw_option extra[] = {{.name = "extra", .type = RW_OPTION_FLAG}};
    return disagree && rank == 1 ? RW_OPTIONS_DECLARE(options, extra) : RW_OK;
}

static rw_status agree(rw_comm *comm, void *disagree)
{
    void *options;
    rw_status status = make_options(&options) ? RW_ERR_NOMEM : prepare(options, rw_comm_rank(comm), disagree);
    if (status == RW_OK)
        status = rw_options_agree(options, comm);
    rw_options_destroy(options);
    return status;
}

TEST(ranks_agree_on_values_whatever_their_spelling_or_source)
{
    assert_ok(testing_run_ranks(6, agree, NULL, NULL));
    assert_ok(testing_run_ranks(1, agree, NULL, NULL));
}

TEST(every_rank_learns_which_ranks_disagree)
{
    static testing_outcome outcomes[6];
    assert_fails(testing_run_ranks(6, agree, outcomes, outcomes), RW_ERR_MISMATCH,
                 "the ranks disagree on their options:"
                 " seed is 1234 on ranks 0-2, 4 (default); 9 on ranks 3, 5 (--seed)."
                 " extra is not an option on ranks 0, 2-5; false on rank 1 (default). Give");
    for (int rank = 1; rank < 6; rank++)
        assert_string_equal(outcomes[rank].error, outcomes[0].error);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_OPTIONS(a_resume_names_each_change_of_results),
        WITH_OPTIONS(an_absent_option_had_its_default_and_a_null_one_had_none),
        WITH_OPTIONS(every_real_equals_its_stored_form),
        WITH_OPTIONS(a_stored_value_is_inherited_only_over_a_default),
        cmocka_unit_test(ranks_agree_on_values_whatever_their_spelling_or_source),
        cmocka_unit_test(every_rank_learns_which_ranks_disagree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
