/* Runs each fuzz target on its corpus, whole and cut short, with any compiler. */
#include "fuzz.h"
#include "testing.h"

#include "base/file.h"

#include <glob.h>
#include <stdio.h>

#define CUTS 16

/* hwloc leaks the object that it was reading when a file turns out to be cut short. */
/* NOLINTBEGIN(bugprone-reserved-identifier): LeakSanitizer chooses the name. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:hwloc_alloc_setup_object";
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void replay(void **state)
{
    const fuzz_target *target = *state;
    char pattern[4096];
    snprintf(pattern, sizeof pattern, "%s/%s/*", FUZZ_CORPUS, target->name);
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *data;
        size_t bytes;
        assert_ok(rwi_read_file(found.gl_pathv[i], 1 << 20, &data, &bytes));
        /* A seed that is refused would leave most of the parser unreached. */
        if (!fuzz_run(target, data, bytes) && strncmp(basename(found.gl_pathv[i]), "fault-", 6) != 0)
            fail_msg("%s is refused", found.gl_pathv[i]);
        for (size_t cut = 0; cut < CUTS; cut++)
            fuzz_run(target, data, bytes * cut / CUTS);
        free(data);
    }
    globfree(&found);
}

int main(void)
{
#define COUNT(name) +1 /* NOLINT(bugprone-macro-parentheses) */
    struct CMUnitTest tests[0 FUZZ_TARGETS(COUNT)];
    for (size_t i = 0; i < RWI_COUNT(tests); i++)
        tests[i] =
            (struct CMUnitTest){fuzz_targets[i].name, replay, .initial_state = (void *)&fuzz_targets[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
