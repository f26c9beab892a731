#include "testing.h"

#include "base/file.h"
#include "base/memory.h"

#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

static char *scratch;
static pid_t scratch_owner;
static char **paths;
static size_t path_count, path_capacity;

bool testing_status_is(rw_status actual, rw_status expected, const char *text)
{
    if (actual == expected && (actual == RW_OK || strstr(rw_last_error(), text)))
        return true;
    print_error("expected status %d \"%s\", got %d \"%s\"\n", expected, text, actual,
                actual == RW_OK ? "" : rw_last_error());
    return false;
}

/* SplitMix64. */
uint64_t testing_random(uint64_t *seed)
{
    uint64_t mixed = *seed += 0x9E3779B97F4A7C15u;
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9u;
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EBu;
    return mixed ^ (mixed >> 31);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_scratch(void)
{
    if (getpid() == scratch_owner)
        nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *testing_path(const char *name)
{
    if (!scratch) {
        const char *parent = getenv("TMPDIR");
        scratch = rwi_format("%s/rankwise-test-XXXXXX", parent ? parent : "/tmp");
        assert_true(scratch && mkdtemp(scratch));
        scratch_owner = getpid();
        atexit(remove_scratch);
    }
    assert_ok(rwi_reserve(&paths, &path_capacity, path_count + 1, sizeof *paths));
    paths[path_count] = rwi_format("%s/%s", scratch, name);
    assert_non_null(paths[path_count]);
    return paths[path_count++];
}

const char *testing_write(const char *name, const char *text)
{
    const char *path = testing_path(name);
    char *parent = rwi_strdup(path);
    assert_non_null(parent);
    assert_ok(rwi_make_directories(dirname(parent)));
    free(parent);
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
    return path;
}
