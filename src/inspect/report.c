#include "base/memory.h"
#include "base/printable.h"
#include "inspect/exam.h"
#include "run/files.h"

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

json_t *rwi_json_text(const char *text)
{
    return text && *text ? rwi_json_message(text) : json_null();
}

json_t *rwi_json_known(int number)
{
    return number == RW_UNKNOWN ? json_null() : json_integer(number);
}

rwi_exam *rwi_exam_create(void)
{
    rwi_exam *exam = rwi_calloc(1, sizeof *exam);
    if (!exam)
        return NULL;
    exam->root = json_pack("{ss}", "version", rw_version());
    exam->findings = json_array();
    exam->page = open_memstream(&exam->page_text, &exam->page_bytes);
    if (!exam->root || !exam->findings || !exam->page) {
        rw_doctor_report_destroy(&exam->report);
        rwi_record("out of memory for a report");
        return NULL;
    }
    fprintf(exam->page, "rankwise %s\n", rw_version());
    return exam;
}

void rwi_exam_section(rwi_exam *exam, const char *key, const char *title)
{
    exam->section = key;
    fprintf(exam->page, "\n%s\n", title);
    rwi_exam_facts(exam, json_null());
}

void rwi_exam_facts(rwi_exam *exam, json_t *facts)
{
    exam->out_of_memory |= json_object_set_new(exam->root, exam->section, facts) != 0;
}

void rwi_exam_append(rwi_exam *exam, json_t *list, json_t *item)
{
    exam->out_of_memory |= json_array_append_new(list, item) != 0;
}

void rwi_exam_line(rwi_exam *exam, const char *label, const char *format, ...)
{
    char line[RWI_MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    fprintf(exam->page, "  %-13s %s\n", rwi_printable(label).text, rwi_printable(line).text);
}

static void add_finding(rwi_exam *exam, const char *severity, const char *message, const char *remedy)
{
    rwi_exam_line(exam, severity[0] == 'e' ? "ERROR" : "WARNING", "%s", message);
    rwi_exam_line(exam, "  remedy", "%s", remedy);
    json_t *finding = json_pack("{ss ss so so}", "section", exam->section, "severity", severity, "message",
                                rwi_json_text(message), "remedy", rwi_json_text(remedy));
    rwi_exam_append(exam, exam->findings, finding);
}

void rwi_exam_warn(rwi_exam *exam, const char *remedy, const char *format, ...)
{
    char message[RWI_MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    add_finding(exam, "warning", message, remedy);
}

void rwi_exam_failure(rwi_exam *exam, const char *remedy)
{
    char message[RWI_MESSAGE_BYTES];
    snprintf(message, sizeof message, "%s", rw_last_error());
    char *split = strstr(message, "; ");
    if (split && split[2]) {
        *split = '\0';
        remedy = split + 2;
    }
    add_finding(exam, "error", message, remedy);
}

const char *rwi_text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "none";
}

static rw_finding *list_findings(const json_t *findings)
{
    rw_finding *list = rwi_calloc(json_array_size(findings), sizeof *list);
    for (size_t i = 0; list && i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        list[i] = (rw_finding){rwi_text_at(finding, "section"), rwi_text_at(finding, "message"),
                               rwi_text_at(finding, "remedy"),
                               strcmp(rwi_text_at(finding, "severity"), "error") == 0};
    }
    return list;
}

rw_status rwi_exam_finish(rwi_exam *exam, rw_doctor_report **out)
{
    rw_doctor_report *report = &exam->report;
    size_t count = report->finding_count = json_array_size(exam->findings);
    if (count == 0)
        fputs("\nNo problems found.\n", exam->page);
    else
        fprintf(exam->page, "\n%zu problem%s found.\n", count, count == 1 ? "" : "s");
    exam->out_of_memory |= fclose(exam->page) != 0 || !exam->page_text ||
                           json_object_set(exam->root, "warnings", exam->findings) != 0;
    exam->page = NULL;
    report->page = exam->page_text;
    report->json = json_dumps(exam->root, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    report->findings = list_findings(exam->findings);
    if (exam->out_of_memory || !report->json || !report->findings) {
        rw_doctor_report_destroy(report);
        return rwi_fail(RW_ERR_NOMEM, "out of memory while writing the report");
    }
    *out = report;
    return RW_OK;
}

void rw_doctor_report_destroy(rw_doctor_report *report)
{
    rwi_exam *exam = (rwi_exam *)report;
    if (!exam)
        return;
    if (exam->page)
        fclose(exam->page);
    free(exam->page_text);
    free((char *)report->json);
    free((rw_finding *)report->findings);
    json_decref(exam->findings);
    json_decref(exam->root);
    rw_topology_destroy(exam->topology);
    rw_launch_destroy(exam->launch);
    free(exam);
}
