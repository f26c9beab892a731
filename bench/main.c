/* rankwise-bench [SUITE...]: measures rankwise beside its peers, in the same run. */
#include "bench.h"

#include <stdio.h>
#include <string.h>

#define ENTRY(name) extern const bench_suite bench_##name;
#include "suites.inc"
#undef ENTRY

static const struct entry {
    const char *name;
    const bench_suite *suite;
} entries[] = {
#define ENTRY(name) {#name, &bench_##name},
#include "suites.inc"
    {NULL, NULL},
};

static const struct entry *find(const char *name)
{
    for (const struct entry *entry = entries; entry->name; entry++) {
        if (strcmp(name, entry->name) == 0)
            return entry;
    }
    return NULL;
}

static bool run(const struct entry *entry)
{
    if (entry->suite->run() == RW_OK)
        return true;
    fprintf(stderr, "rankwise-bench %s: %s\n", entry->name, rw_last_error());
    return false;
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (find(argv[i]))
            continue;
        bool asked = strcmp(argv[i], "--help") == 0;
        FILE *stream = asked ? stdout : stderr;
        fputs("usage: rankwise-bench [SUITE...]\nWith none named, every suite runs.\n\n", stream);
        for (const struct entry *entry = entries; entry->name; entry++)
            fprintf(stream, "  %-14s%s\n", entry->name, entry->suite->summary);
        return asked ? 0 : 2;
    }

    bool passed = true;
    for (int i = 1; i < argc; i++)
        passed &= run(find(argv[i]));
    for (const struct entry *entry = entries; argc == 1 && entry->name; entry++)
        passed &= run(entry);
    return passed ? 0 : 1;
}
