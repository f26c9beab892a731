/* Walking two traces side by side. */
#include "inspect/diff.h"

#include "base/memory.h"
#include "base/secrets.h"
#include "run/files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The run's options that decide which samples a step reads, or what they hold. */
static const char *const data_options[] = {"seed",
                                           "skip-steps",
                                           "micro-batch-size",
                                           "global-batch-size",
                                           "rampup-batch-size",
                                           "step-batch-size-schedule",
                                           "decrease-batch-size-if-needed",
                                           "seq-length",
                                           "tokenizer-type",
                                           "vocab-size",
                                           "vocab-extra-ids",
                                           "tiktoken-pattern",
                                           "tiktoken-special-tokens",
                                           "tiktoken-num-special-tokens"};

static json_t *note_of(const rwi_diff_side *side, const char *key)
{
    return json_object_get(side->line->notes, key);
}

static rw_status read_line(rwi_diff_side *side)
{
    if (side->reader) {
        RWI_TRY(rwi_trace_next(side->reader, &side->line));
        if (side->line)
            return RW_OK;
        rwi_trace_close(side->reader);
        side->reader = NULL;
        RWI_TRY(rwi_trace_read_tail(side->run_dir, side->last_step, &side->tail));
    }
    side->line = side->tail_read < side->tail.count ? &side->tail.lines[side->tail_read++] : NULL;
    return RW_OK;
}

static rw_status advance(rwi_diff_side *side)
{
    RWI_TRY(read_line(side));
    if (!side->line)
        return RW_OK;
    side->last_step = side->line->step;
    if (side->line_count++ == 0)
        side->first_step = side->line->step;
    if (note_of(side, "setup")) {
        json_decref(side->setup);
        side->setup = json_incref(note_of(side, "setup"));
    }
    if (!side->drift && (side->drift = json_incref(note_of(side, "drift"))))
        side->drift_step = side->line->step;
    json_t *changed = note_of(side, "hyperparameters");
    if (json_is_object(changed) && json_object_update(side->hyperparameters, changed) != 0)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for comparing the traces");
    return RW_OK;
}

static void add_name(rwi_diff_findings *found, json_t *names, const char *name)
{
    found->out_of_memory |= json_array_append_new(names, json_string(name)) != 0;
}

/* Lists the keys whose values differ, or that only one has, in the order of the first. */
static void add_differing_keys(rwi_diff_findings *found, json_t *one, json_t *other, json_t *names)
{
    const char *key;
    json_t *value;
    json_object_foreach(one, key, value)
    {
        if (!json_equal(value, json_object_get(other, key)))
            add_name(found, names, key);
    }
    json_object_foreach(other, key, value)
    {
        if (!json_object_get(one, key))
            add_name(found, names, key);
    }
}

/* A trace of 0.1 may hold a URL's password, which is neither a difference nor fit to print. */
static void hide_passwords(rwi_diff_findings *found, json_t *options)
{
    const char *name;
    json_t *value;
    json_object_foreach(options, name, value)
    {
        for (size_t i = 0; i < RWI_MAX(json_array_size(value), 1); i++) {
            json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
            if (!json_is_string(item))
                continue;
            char *hidden = rwi_hide_secrets(json_string_value(item), true);
            found->out_of_memory |= !hidden || json_string_set(item, hidden) != 0;
            free(hidden);
        }
    }
}

/* Release 0.1 had one order, and no option for it. */
static void assume_tree_order(rwi_diff_findings *found, json_t *options)
{
    if (json_is_object(options) && !json_object_get(options, "sum-order"))
        found->out_of_memory |= json_object_set_new(options, "sum-order", json_string("tree")) != 0;
}

static void compare_options(rwi_diff_findings *found)
{
    json_t *one = json_object_get(found->sides[0].setup, "options");
    json_t *other = json_object_get(found->sides[1].setup, "options");
    hide_passwords(found, one);
    hide_passwords(found, other);
    assume_tree_order(found, one);
    assume_tree_order(found, other);
    json_t *names = json_array();
    if (one && other)
        add_differing_keys(found, one, other, names);
    json_object_clear(found->options);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        json_t *values = json_pack("[O?, O?]", json_object_get(one, name), json_object_get(other, name));
        found->out_of_memory |= json_object_set_new(found->options, name, values) != 0;
    }
    json_decref(names);
}

/* Adds the names that both have and that differ, unless `differences` has them. A `step` follows the values.
 */
static void add_differences(rwi_diff_findings *found, json_t *one, const json_t *other, json_t *differences,
                            const uint64_t *step)
{
    const char *name;
    json_t *value;
    json_object_foreach(one, name, value)
    {
        json_t *theirs = json_object_get(other, name);
        if (!theirs || json_equal(value, theirs) || json_object_get(differences, name))
            continue;
        json_t *values = step ? json_pack("[O, O, I]", value, theirs, (json_int_t)*step)
                              : json_pack("[O, O]", value, theirs);
        found->out_of_memory |= json_object_set_new(differences, name, values) != 0;
    }
}

static void compare_platforms(rwi_diff_findings *found)
{
    json_object_clear(found->platform);
    add_differences(found, json_object_get(found->sides[0].setup, "platform"),
                    json_object_get(found->sides[1].setup, "platform"), found->platform, NULL);
}

/* Only fingerprints that were made by the same method can be compared. */
static const char *fingerprint_of(const rwi_diff_side *side, const rwi_diff_side *other)
{
    const char *former = "former_fingerprint";
    bool is_newer = json_object_get(side->setup, former) && !json_object_get(other->setup, former);
    return json_string_value(json_object_get(side->setup, is_newer ? former : "dataset_fingerprint"));
}

static bool data_sets_differ(const rwi_diff_findings *found)
{
    const char *prints[2];
    for (int i = 0; i < 2; i++) {
        prints[i] = fingerprint_of(&found->sides[i], &found->sides[1 - i]);
        if (!prints[i] || !prints[i][strspn(prints[i], "0")])
            return false;
    }
    return strcmp(prints[0], prints[1]) != 0;
}

/* Before the first update they explain only their own optimizer's tensors, as when a rate is one of those. */
static bool hyperparameters_explain_it(const rwi_diff_findings *found)
{
    const char *name = json_object_iter_key(json_object_iter(found->hyperparameters));
    if (!name || found->step == found->last_compared)
        return name != NULL;
    const char *tensor = json_string_value(json_array_get(found->tensors, 0));
    return tensor && strncmp(name, tensor, strcspn(name, "/") + 1) == 0;
}

static rw_diff_cause find_cause(const rwi_diff_findings *found, bool samples_differ)
{
    for (size_t i = 0; i < RWI_COUNT(data_options); i++) {
        if (json_object_get(found->options, data_options[i]))
            return RW_DIFF_OPTIONS;
    }
    if (samples_differ)
        return RW_DIFF_DATA;
    if (json_object_size(found->options))
        return RW_DIFF_OPTIONS;
    if (hyperparameters_explain_it(found))
        return RW_DIFF_HYPERPARAMETERS;
    return json_object_size(found->platform) ? RW_DIFF_PLATFORM : RW_DIFF_ARITHMETIC;
}

/* Called once `fields` has been filled for a step. */
static void part_if_any_differs(rwi_diff_findings *found, uint64_t step, bool samples_differ)
{
    if (found->cause != RW_DIFF_SAME || json_array_size(found->fields) == 0)
        return;
    found->step = step;
    found->cause = find_cause(found, samples_differ);
}

static void note_field(rwi_diff_findings *found, const char *name)
{
    if (found->cause == RW_DIFF_SAME)
        add_name(found, found->fields, name);
}

static void compare_tensors(rwi_diff_findings *found, const char *key, uint64_t step)
{
    json_t *one = note_of(&found->sides[0], key), *other = note_of(&found->sides[1], key);
    if (!one || !other || json_array_size(found->tensors) > 0)
        return;
    add_differing_keys(found, one, other, found->tensors);
    if (json_array_size(found->tensors) == 0)
        return;
    found->tensor_step = step;
    found->tensor_count =
        RWI_MAX(RWI_MAX(json_object_size(one), json_object_size(other)), json_array_size(found->tensors));
    note_field(found, key);
}

/* A tensor whose replicas differ has no digest, so its name is taken from the report. */
static void compare_drift(rwi_diff_findings *found, uint64_t step)
{
    const json_t *one = note_of(&found->sides[0], "drift"), *other = note_of(&found->sides[1], "drift");
    if (!one == !other)
        return;
    note_field(found, "replicas");
    const char *start = strchr(json_string_value(one ? one : other), '"');
    const char *end = start ? strstr(start + 1, "\" differ") : NULL;
    if (!end || json_array_size(found->tensors) > 0)
        return;
    found->tensor_step = step;
    found->out_of_memory |=
        json_array_append_new(found->tensors, json_stringn(start + 1, (size_t)(end - start - 1))) != 0;
}

static bool both_have(const rwi_trace_line *one, const rwi_trace_line *other, int digest)
{
    return one->sums.terms[digest] && other->sums.terms[digest];
}

static void compare_step(rwi_diff_findings *found)
{
    const rwi_trace_line *one = found->sides[0].line, *other = found->sides[1].line;
    if (found->cause == RW_DIFF_SAME &&
        (found->steps_compared == 0 || found->last_compared + 1 != one->step ||
         note_of(&found->sides[0], "setup") || note_of(&found->sides[1], "setup"))) {
        compare_options(found);
        compare_platforms(found);
    }
    found->steps_compared++;
    found->last_compared = one->step;

    if (found->cause == RW_DIFF_SAME)
        add_differences(found, found->sides[0].hyperparameters, found->sides[1].hyperparameters,
                        found->hyperparameters, &one->step);

    compare_tensors(found, "initial", one->step - 1);
    /* The size of a vocabulary, and so of a model, may come from the data. */
    part_if_any_differs(found, one->step - 1, data_sets_differ(found));

    /* Where the contents are not traced, the data set's fingerprint speaks for them. */
    bool samples_differ = !both_have(one, other, RWI_TRACE_CONTENTS) && data_sets_differ(found);
    if (one->samples != other->samples || one->skipped != other->skipped) {
        note_field(found, one->skipped != other->skipped ? "skipped" : "samples");
        samples_differ = true;
    }
    for (int digest = 0; digest < RWI_TRACE_DIGESTS; digest++) {
        if (!both_have(one, other, digest) || one->sums.digests[digest] == other->sums.digests[digest])
            continue;
        note_field(found, rwi_trace_digest_names[digest]);
        samples_differ |= digest <= RWI_TRACE_CONTENTS;
    }
    compare_tensors(found, "tensors", one->step);
    compare_drift(found, one->step);
    part_if_any_differs(found, one->step, samples_differ);
    /* Hyperparameters that have left the tensors equal explain nothing later. */
    if (found->cause == RW_DIFF_SAME && note_of(&found->sides[0], "tensors") &&
        note_of(&found->sides[1], "tensors"))
        json_object_clear(found->hyperparameters);
}

static rw_status start_side(rwi_diff_side *side)
{
    rw_status status = rwi_trace_open(rwi_run_file(side->run_dir, RWI_TRACE_FILE).text, &side->reader);
    if (status != RW_OK)
        return rwi_fail(status, "%s; name the --run-dir of a run that has taken a step", rw_last_error());
    RWI_TRY(advance(side));
    return side->line ? RW_OK
                      : rwi_fail(RW_ERR_NOT_FOUND, "the trace of %s has no step yet; try again later",
                                 side->run_dir);
}

static rw_status walk(rwi_diff_findings *found)
{
    rwi_diff_side *one = &found->sides[0], *other = &found->sides[1];
    RWI_TRY(start_side(one));
    RWI_TRY(start_side(other));
    while (one->line || other->line) {
        uint64_t step = one->line ? one->line->step : UINT64_MAX;
        uint64_t other_step = other->line ? other->line->step : UINT64_MAX;
        if (one->line && other->line && step == other_step)
            compare_step(found);
        if (step <= other_step)
            RWI_TRY(advance(one));
        if (other_step <= step)
            RWI_TRY(advance(other));
    }
    if (found->steps_compared > 0)
        return RW_OK;
    return rwi_fail(RW_ERR_MISMATCH,
                    "the runs have no step in common: %s has traced steps %" PRIu64 " to %" PRIu64
                    ", and %s steps %" PRIu64 " to %" PRIu64,
                    one->run_dir, one->first_step, one->last_step, other->run_dir, other->first_step,
                    other->last_step);
}

static rw_status publish(const rwi_diff_findings *found, rw_diff **out)
{
    const char *tensor = json_string_value(json_array_get(found->tensors, 0));
    rw_diff *diff = rwi_calloc(1, sizeof *diff);
    if (diff)
        *diff = (rw_diff){.page = rwi_diff_page(found),
                          .json = rwi_diff_json(found),
                          .cause = found->cause,
                          .step = found->step,
                          .tensor = tensor ? rwi_strdup(tensor) : NULL,
                          .tensor_step = found->tensor_step,
                          .steps_compared = found->steps_compared};
    if (found->out_of_memory || !diff || !diff->page || !diff->json || (tensor && !diff->tensor)) {
        rw_diff_destroy(diff);
        return rwi_fail(RW_ERR_NOMEM, "out of memory for comparing the traces");
    }
    *out = diff;
    return RW_OK;
}

rw_status rw_diff_runs(const char *one, const char *other, rw_diff **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(one);
    RWI_REQUIRE(other);
    rwi_diff_findings found = {.sides = {{.run_dir = one, .hyperparameters = json_object()},
                                         {.run_dir = other, .hyperparameters = json_object()}},
                               .fields = json_array(),
                               .options = json_object(),
                               .platform = json_object(),
                               .hyperparameters = json_object(),
                               .tensors = json_array()};
    rw_status status = walk(&found);
    if (status == RW_OK)
        status = publish(&found, out);
    for (int i = 0; i < 2; i++) {
        rwi_trace_close(found.sides[i].reader);
        rwi_trace_release_tail(&found.sides[i].tail);
        json_decref(found.sides[i].setup);
        json_decref(found.sides[i].hyperparameters);
        json_decref(found.sides[i].drift);
    }
    json_decref(found.fields);
    json_decref(found.options);
    json_decref(found.platform);
    json_decref(found.hyperparameters);
    json_decref(found.tensors);
    return status;
}

void rw_diff_destroy(rw_diff *diff)
{
    if (!diff)
        return;
    free((char *)diff->page);
    free((char *)diff->json);
    free((char *)diff->tensor);
    free(diff);
}

rw_status rw_trace_rewind(const char *directory, uint64_t step, bool *is_empty)
{
    RWI_REQUIRE(directory);
    RWI_REQUIRE(is_empty);
    return rwi_trace_cut(rwi_run_file(directory, RWI_TRACE_FILE).text, step, is_empty);
}

rw_status rw_trace_append(const char *directory, const char *json, bool durably)
{
    RWI_REQUIRE(directory);
    RWI_REQUIRE(json);
    return rwi_trace_append_json(rwi_run_file(directory, RWI_TRACE_FILE).text, json, durably);
}
