/* The canonical text of a schedule. Checkpoints hold it, so its forms are frozen:
 *
 *     micro=M global=G
 *     micro=M global=G rampup=START,INCREMENT,SAMPLES[ decrease]
 *     micro=M steps=0:BATCH,SAMPLES:BATCH...
 */
#include "base/memory.h"
#include "data/schedule.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *format_stages(const rwi_batch_rule *rule)
{
    size_t capacity = (rule->stage_count + 1) * sizeof ",9223372036854775807:2147483647";
    char *text = rwi_calloc(capacity, 1);
    if (!text)
        return NULL;
    size_t used = (size_t)snprintf(text, capacity, "micro=%" PRId64 " steps=", rule->micro);
    for (size_t i = 0; i < rule->stage_count; i++)
        used += (size_t)snprintf(text + used, capacity - used, "%s%" PRId64 ":%" PRId64, i ? "," : "",
                                 rule->stages[i].threshold, rule->stages[i].batch);
    return text;
}

char *rwi_schedule_format(const rwi_batch_rule *rule)
{
    if (rule->stages)
        return format_stages(rule);
    if (rule->rampup_samples == 0)
        return rwi_format("micro=%" PRId64 " global=%" PRId64, rule->micro, rule->global);
    return rwi_format("micro=%" PRId64 " global=%" PRId64 " rampup=%" PRId64 ",%" PRId64 ",%" PRId64 "%s",
                      rule->micro, rule->global, rule->rampup_start, rule->rampup_increment,
                      rule->rampup_samples, rule->decrease ? " decrease" : "");
}

static bool skip(const char **text, const char *word)
{
    size_t length = strlen(word);
    if (strncmp(*text, word, length) != 0)
        return false;
    *text += length;
    return true;
}

/* Reads a label and the positive number after it. */
static bool read_field(const char **text, const char *label, int64_t *out)
{
    if (!skip(text, label) || **text < '1' || **text > '9')
        return false;
    char *end;
    errno = 0;
    *out = strtoll(*text, &end, 10);
    *text = end;
    return errno == 0;
}

static bool read_options(const char *text, rw_batch_options *options)
{
    if (!read_field(&text, "micro=", &options->micro_batch_size))
        return false;
    if (skip(&text, " steps=")) {
        options->step_schedule = text;
        return *text != '\0';
    }
    if (!read_field(&text, " global=", &options->global_batch_size))
        return false;
    if (*text && !(read_field(&text, " rampup=", &options->rampup_start) &&
                   read_field(&text, ",", &options->rampup_increment) &&
                   read_field(&text, ",", &options->rampup_samples)))
        return false;
    options->decrease_if_needed = skip(&text, " decrease");
    return *text == '\0';
}

rw_status rw_schedule_parse(const char *text, rw_schedule **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(text);
    rw_batch_options options = RW_BATCH_OPTIONS_INIT;
    if (!read_options(text, &options))
        return rwi_fail(RW_ERR_FORMAT,
                        "\"%.200s\" is not a schedule; the text of one looks like \"micro=2 global=24\"",
                        text);
    return rw_schedule_create(&options, out);
}
