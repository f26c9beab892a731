#include "env/reader.h"

#include "base/memory.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* Many training scripts export RANK=-1 or LOCAL_RANK=-1 to mean "not distributed". */
static bool means_unset(const char *name, const char *value)
{
    return !*value ||
           (strcmp(value, "-1") == 0 && (strcmp(name, "RANK") == 0 || strcmp(name, "LOCAL_RANK") == 0));
}

const char *rwi_reader_get(const rwi_reader *reader, const char *name)
{
    size_t length = strlen(name);
    for (const char *const *entry = reader->environment; entry && *entry; entry++) {
        if (**entry == *name && strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return means_unset(name, *entry + length + 1) ? NULL : *entry + length + 1;
    }
    return NULL;
}

const char *rwi_reader_first(const rwi_reader *reader, const char *const *names)
{
    while (*names && !rwi_reader_get(reader, *names))
        names++;
    return *names;
}

const char *rwi_reader_keep(rwi_reader *reader, const char *text)
{
    char *copy = rwi_strdup(text);
    if (!copy || rwi_reserve(&reader->strings, &reader->string_capacity, reader->string_count + 1,
                             sizeof *reader->strings) != RW_OK) {
        free(copy);
        reader->out_of_memory = true;
        return "";
    }
    reader->strings[reader->string_count++] = copy;
    return copy;
}

void rwi_reader_note(rwi_reader *reader, const char *name, bool believed, const char *reason)
{
    const char *value = name ? rwi_reader_get(reader, name) : NULL;
    if (!value)
        return;
    size_t index = 0, count = reader->launch.evidence_count;
    while (index < count && strcmp(reader->evidence[index].variable, name) != 0)
        index++;
    if (rwi_reserve(&reader->evidence, &reader->evidence_capacity, index + 1, sizeof(rw_evidence)) != RW_OK) {
        reader->out_of_memory = true;
        return;
    }
    reader->evidence[index] = (rw_evidence){name, rwi_reader_keep(reader, value), believed, reason};
    reader->launch.evidence = reader->evidence;
    reader->launch.evidence_count = RWI_MAX(count, index + 1);
}

rw_status rwi_reader_number(rwi_reader *reader, const char *name, int least, const char *meaning,
                            rwi_fact *out)
{
    *out = (rwi_fact){RW_UNKNOWN, NULL};
    const char *text = name ? rwi_reader_get(reader, name) : NULL;
    if (!text)
        return RW_OK;
    int64_t value;
    RWI_TRY(rwi_env_parse_int(name, text, &value));
    if (value < least || value > INT_MAX)
        return rwi_fail(RW_ERR_INVALID, "%s is %s, but a %s runs from %d to %d; correct it or unset it", name,
                        text, meaning, least, INT_MAX);
    rwi_reader_note(reader, name, true, meaning);
    *out = (rwi_fact){(int)value, name};
    return RW_OK;
}

void rw_launch_destroy(rw_launch *launch)
{
    rwi_reader *reader = (rwi_reader *)launch;
    if (!reader)
        return;
    for (size_t i = 0; i < reader->string_count; i++)
        free(reader->strings[i]);
    free(reader->strings);
    free(reader->evidence);
    free(reader);
}
