#include "inspect/exam.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_TIMEOUT_MS 60000

/* A record that cannot be read, as from a very different version, stays empty and so is named as differing.
 */
static void compare_answers(rwi_exam *exam, const rw_blob *answers, int count)
{
    json_t *ranks = json_array();
    for (int rank = 0; rank < count; rank++) {
        json_t *record = json_loadb(answers[rank].data, answers[rank].bytes, 0, NULL);
        rwi_exam_append(exam, ranks, record ? record : json_object());
    }
    rwi_compare_ranks(exam, ranks);
    json_decref(ranks);
}

static rw_status ask_ranks(rwi_exam *exam, rw_comm *comm)
{
    json_t *record = rwi_describe_rank(exam);
    char *text = json_dumps(record, JSON_COMPACT);
    json_decref(record);
    exam->out_of_memory |= !text;

    rw_blob *answers = NULL;
    rw_status status =
        rw_comm_gather(comm, "comparing the ranks", 0, text ? text : "", text ? strlen(text) : 0, &answers);
    if (status == RW_OK && rw_comm_rank(comm) == 0) {
        compare_answers(exam, answers, rw_comm_size(comm));
    } else if (status == RW_OK) {
        rwi_exam_line(exam, "answered", "to rank 0, whose report compares them");
        exam->report.is_covered_by_rank_0 = true;
    }
    exam->out_of_memory |= status == RW_ERR_NOMEM;
    rw_free(answers);
    free(text);
    return status;
}

static void check_ranks(rwi_exam *exam, const rw_doctor_options *options)
{
    if (!options->comm && (!exam->launch || exam->launch->world_size == 1))
        return;
    rwi_exam_section(exam, "ranks", "Ranks");
    rw_comm *joined = NULL;
    rw_comm_options joining = RW_COMM_OPTIONS_INIT;
    joining.timeout_ms = options->timeout_ms ? options->timeout_ms : DEFAULT_TIMEOUT_MS;
    rw_status status = options->comm ? RW_OK : rw_comm_create(&joining, &joined);
    if (status == RW_ERR_UNSUPPORTED)
        rwi_exam_line(exam, "not compared", "%s", rw_last_error());
    else if (status != RW_OK || ask_ranks(exam, joined ? joined : options->comm) != RW_OK)
        rwi_exam_failure(exam, "check that every rank started, and that the nodes can reach each other");
    rw_comm_destroy(joined);
}

rw_status rw_doctor_examine(const rw_doctor_options *options, rw_doctor_report **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    rw_doctor_options opts = RW_DOCTOR_OPTIONS_INIT;
    RWI_TRY(rwi_copy_options(&opts, sizeof opts, options));
    if (opts.timeout_ms < 0)
        return rwi_fail(RW_ERR_INVALID, "the timeout is %lld ms; give a positive one",
                        (long long)opts.timeout_ms);
    rwi_exam *exam = rwi_exam_create();
    if (!exam)
        return RW_ERR_NOMEM;

    rwi_check_launcher(exam);
    rwi_check_hardware(exam, opts.gpus);
    rwi_check_plugins(exam);
    rwi_check_shared_memory(exam);
    if (!opts.local_only)
        check_ranks(exam, &opts);
    return rwi_exam_finish(exam, out);
}
