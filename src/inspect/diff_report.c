/* A comparison of two traces, for people and for programs. */
#include "inspect/diff.h"

#include "base/memory.h"
#include "base/printable.h"
#include "run/files.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A model may have a learning rate for each of hundreds of layers. */
#define MAX_SETTINGS_NAMED 8

static const struct {
    const char *name, *meaning;
} causes[] = {
    [RW_DIFF_DATA] = {"data", "the runs read different samples"},
    [RW_DIFF_OPTIONS] = {"options", "options that change results differ"},
    [RW_DIFF_ARITHMETIC] = {"arithmetic", "the same options and samples gave different numbers"},
    [RW_DIFF_HYPERPARAMETERS] = {"hyperparameters", "the optimizers' settings differ"},
    [RW_DIFF_PLATFORM] = {"platform", "the hardware, the libraries or their settings differ"},
};

static const char *field_words(const char *field)
{
    static const char *const words[][2] = {{"initial", "the tensors before the first step"},
                                           {"samples", "samples consumed"},
                                           {"skipped", "whether the step is skipped"},
                                           {"indices", "sample indices"},
                                           {"contents", "sample contents"}};
    for (size_t i = 0; i < RWI_COUNT(words); i++) {
        if (strcmp(field, words[i][0]) == 0)
            return words[i][1];
    }
    return field;
}

static uint64_t missing_steps(const rwi_diff_side *side)
{
    return side->last_step - side->first_step + 1 - side->line_count;
}

static bool print_value(FILE *page, const json_t *value)
{
    if (json_is_null(value))
        return fputs("unset", page) >= 0;
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    bool printed = text && fputs(rwi_printable(text).text, page) >= 0;
    free(text);
    return printed;
}

/* Nothing has been computed before the first step, so the usual words for arithmetic would mislead. */
static const char *cause_words(const rwi_diff_findings *found)
{
    if (found->cause == RW_DIFF_ARITHMETIC && found->step == 0)
        return "the runs began with different tensors; seed the generators before building the model";
    return causes[found->cause].meaning;
}

static void print_parting(FILE *page, const rwi_diff_findings *found)
{
    fprintf(page, "different: the runs part at step %" PRIu64 "\n", found->step);
    fprintf(page, "  cause:   %s (%s)\n  differs: ", causes[found->cause].name, cause_words(found));
    for (size_t i = 0; i < json_array_size(found->fields); i++)
        fprintf(page, "%s%s", i ? ", " : "",
                rwi_printable(field_words(json_string_value(json_array_get(found->fields, i)))).text);
    if (json_array_size(found->tensors) == 0) {
        fputs("\n  tensor:  none is known to differ; tensors are traced at saves and any --trace-interval\n",
              page);
        return;
    }
    fprintf(page, "\n  tensor:  %s is the first known to differ, at step %" PRIu64,
            rwi_printable(json_string_value(json_array_get(found->tensors, 0))).text, found->tensor_step);
    if (found->tensor_count)
        fprintf(page, " (%zu of %" PRIu64 " do)", json_array_size(found->tensors), found->tensor_count);
    fputc('\n', page);
}

static bool print_differences(FILE *page, const rwi_diff_findings *found, const char *label,
                              json_t *differences, size_t most)
{
    const char *name;
    json_t *values;
    size_t printed = 0;
    json_object_foreach(differences, name, values)
    {
        if (printed++ == most) {
            fprintf(page, "  %-8s and %zu more\n", label, json_object_size(differences) - most);
            break;
        }
        fprintf(page, "  %-8s %s is ", label, rwi_printable(name).text);
        for (size_t i = 0; i < 2; i++) {
            if (!print_value(page, json_array_get(values, i)))
                return false;
            fprintf(page, " in %s%s", rwi_printable(found->sides[i].run_dir).text, i ? "" : ", but ");
        }
        if (json_array_size(values) > 2)
            fprintf(page, ", at step %lld", json_integer_value(json_array_get(values, 2)));
        fputc('\n', page);
    }
    return true;
}

static void print_side(FILE *page, const rwi_diff_findings *found, const rwi_diff_side *side)
{
    if (side->drift)
        fprintf(page, "  drift:   in %s at step %" PRIu64 ", %s\n", rwi_printable(side->run_dir).text,
                side->drift_step, rwi_printable(json_string_value(side->drift)).text);
    if (side->line_count == found->steps_compared && !missing_steps(side))
        return;
    fprintf(page, "  note:    %s has steps %" PRIu64 " to %" PRIu64, rwi_printable(side->run_dir).text,
            side->first_step, side->last_step);
    if (missing_steps(side))
        fprintf(page, ", but for %" PRIu64 " that are missing", missing_steps(side));
    fputc('\n', page);
}

char *rwi_diff_page(const rwi_diff_findings *found)
{
    char *text = NULL;
    size_t bytes;
    FILE *page = open_memstream(&text, &bytes);
    if (!page)
        return NULL;
    if (found->cause == RW_DIFF_SAME)
        fprintf(page,
                "same: no difference in the %" PRIu64 " step%s that both have, up to step %" PRIu64 "\n",
                found->steps_compared, found->steps_compared == 1 ? "" : "s", found->last_compared);
    else
        print_parting(page, found);
    bool failed = !print_differences(page, found, "option:", found->options, SIZE_MAX) ||
                  !print_differences(page, found, "setting:", found->hyperparameters, MAX_SETTINGS_NAMED) ||
                  !print_differences(page, found, "ran on:", found->platform, SIZE_MAX);
    print_side(page, found, &found->sides[0]);
    print_side(page, found, &found->sides[1]);
    if (fclose(page) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}

static json_t *step_or_null(bool known, uint64_t step)
{
    return known ? json_integer((json_int_t)step) : json_null();
}

static json_t *describe_side(const rwi_diff_side *side)
{
    return json_pack("{s:o, s:I, s:I, s:I, s:O?, s:o}", "run_dir", rwi_json_message(side->run_dir),
                     "first_step", (json_int_t)side->first_step, "last_step", (json_int_t)side->last_step,
                     "missing_steps", (json_int_t)missing_steps(side), "drift", side->drift, "drift_step",
                     step_or_null(side->drift != NULL, side->drift_step));
}

char *rwi_diff_json(const rwi_diff_findings *found)
{
    bool same = found->cause == RW_DIFF_SAME;
    json_t *object = json_pack(
        "{s:b, s:I, s:o, s:s?, s:O, s:O, s:O, s:o, s:[o, o], s:O, s:O}", "same", same, "steps_compared",
        (json_int_t)found->steps_compared, "step", step_or_null(!same, found->step), "cause",
        causes[found->cause].name, "differs", found->fields, "options", found->options, "tensors",
        found->tensors, "tensor_step", step_or_null(json_array_size(found->tensors) > 0, found->tensor_step),
        "runs", describe_side(&found->sides[0]), describe_side(&found->sides[1]), "hyperparameters",
        found->hyperparameters, "platform", found->platform);
    char *text = json_dumps(object, JSON_INDENT(2));
    json_decref(object);
    return text;
}
