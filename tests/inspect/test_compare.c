/* Comparing ranks: made-up clusters, and threads as ranks. */
#include "inspect/exam.h"
#include "ranks.h"
#include "testing.h"

#define HEALTHY_RANKS 8

/* Two ranks a host, each with its own GPU and cores. */
static json_t *healthy_cluster(int size)
{
    json_t *ranks = json_array();
    for (int rank = 0; rank < size; rank++) {
        json_t *host = json_sprintf("node%d", rank / 2);
        json_array_append_new(ranks, json_pack("{sO so ss ss ss so s[ii] s[]}", "host", host, "machine", host,
                                               "version", "0.1.0", "driver", "570.86", "gpus", "2 x H100",
                                               "gpu", json_sprintf("0000:%d0:00.0", rank % 2), "cores",
                                               rank % 2 * 2, rank % 2 * 2 + 1, "findings"));
    }
    return ranks;
}

static void change(json_t *ranks, size_t rank, const char *key, json_t *value)
{
    assert_int_equal(json_object_set_new(json_array_get(ranks, rank), key, value), 0);
}

static rw_doctor_report *compare(json_t *ranks)
{
    rwi_exam *exam = rwi_exam_create();
    assert_non_null(exam);
    rwi_exam_section(exam, "ranks", "Ranks");
    rwi_compare_ranks(exam, ranks);
    json_decref(ranks);
    rw_doctor_report *report;
    assert_ok(rwi_exam_finish(exam, &report));
    return report;
}

TEST(a_healthy_cluster_has_no_findings)
{
    rw_doctor_report *report = compare(healthy_cluster(HEALTHY_RANKS));
    assert_int_equal(report->finding_count, 0);
    assert_non_null(strstr(report->page, "all 8, from 4 hosts"));
    rw_doctor_report_destroy(report);
}

TEST(ranks_that_differ_or_collide_are_named)
{
    json_t *ranks = healthy_cluster(HEALTHY_RANKS);
    change(ranks, 0, "version", json_string("0.0.9"));
    change(ranks, 2, "driver", json_string("535.1"));
    change(ranks, 3, "driver", json_string("535.1"));
    change(ranks, 7, "gpus", json_null());
    change(ranks, 5, "gpu", json_string("0000:00:00.0"));
    change(ranks, 1, "cores", json_pack("[i]", 1));
    change(ranks, 7, "cores", json_pack("[ii]", 1, 2));
    change(ranks, 6, "findings", json_pack("[{ss ss}]", "message", "a GPU is lost", "remedy", "reboot"));
    static const char *const expected[] = {
        "rankwise versions differ: 0.0.9 on rank 0 (node0), but 0.1.0 on ranks 1-7",
        "GPU drivers differ: 535.1 on ranks 2-3 (node1), but 570.86 on ranks 0-1, 4-7",
        "visible GPUs differ: none on rank 7 (node3), but 2 x H100 on ranks 0-6",
        "ranks 4-5 share a GPU: on node2, they have 0000:00:00.0",
        "ranks 0-1, 6-7 share cores: on node0, ranks 0-1 have the core of CPU 1",
        "on rank 6 (node3): a GPU is lost",
    };
    rw_doctor_report *report = compare(ranks);
    assert_int_equal(report->finding_count, sizeof expected / sizeof *expected);
    for (size_t i = 0; i < report->finding_count; i++) {
        assert_string_equal(report->findings[i].message, expected[i]);
        assert_non_null(strstr(report->page, report->findings[i].remedy));
    }
    rw_doctor_report_destroy(report);
}

TEST(thousands_of_different_ranks_still_fit_on_a_page)
{
    json_t *ranks = healthy_cluster(4096);
    for (int rank = 0; rank < 4096; rank++)
        change(ranks, (size_t)rank, "findings",
               json_pack("[{so ss}]", "message", json_sprintf("fault %d", rank), "remedy", "reboot"));
    rw_doctor_report *report = compare(ranks);
    assert_int_equal(report->finding_count, 17);
    assert_string_equal(report->findings[16].message, "other ranks have 4079 more findings");
    rw_doctor_report_destroy(report);
}

static rw_status examine(rw_comm *comm, void *absent_rank)
{
    if (rw_comm_rank(comm) == *(int *)absent_rank) {
        rw_comm_abandon(comm, "it has crashed");
        return RW_OK;
    }
    rw_doctor_options options = RW_DOCTOR_OPTIONS_INIT;
    options.comm = comm;
    rw_doctor_report *report;
    RWI_TRY(rw_doctor_examine(&options, &report));
    const char *expected = *(int *)absent_rank >= 0 ? "ERROR"
                           : rw_comm_rank(comm)     ? "to rank 0"
                                                    : "ranks 0-2 share cores";
    bool as_expected = strstr(report->page, expected) &&
                       report->is_covered_by_rank_0 == (*(int *)absent_rank < 0 && rw_comm_rank(comm) > 0);
    rw_doctor_report_destroy(report);
    rank_expect(as_expected);
    return RW_OK;
}

TEST(rank_0_reports_for_all_unless_one_does_not_answer)
{
    assert_ok(testing_run_ranks(3, examine, &(int){-1}, NULL));
    assert_ok(testing_run_ranks(3, examine, &(int){1}, NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_healthy_cluster_has_no_findings),
        cmocka_unit_test(ranks_that_differ_or_collide_are_named),
        cmocka_unit_test(thousands_of_different_ranks_still_fit_on_a_page),
        cmocka_unit_test(rank_0_reports_for_all_unless_one_does_not_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
