#include "fuzz.h"

#include "testing.h"

#include "base/file.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#define SEPARATOR "\n--\n"

#define LIST(name) {#name, fuzz_##name},
const fuzz_target fuzz_targets[] = {FUZZ_TARGETS(LIST){NULL, NULL}};

static void **blocks;
static size_t block_count, block_capacity;

/* Nothing here outlives the process, so nothing need wait for the disk. */
int fsync(int fd)
{
    (void)fd;
    return 0;
}

void fuzz_broken(const char *file, int line, const char *promise)
{
    fprintf(stderr, "%s:%d: expected %s; the last error is: %s\n", file, line, promise, rw_last_error());
    abort();
}

void *fuzz_allocate(size_t bytes)
{
    void *block = rwi_calloc(bytes, 1);
    fuzz_expect(block && rwi_reserve(&blocks, &block_capacity, block_count + 1, sizeof *blocks) == RW_OK);
    return blocks[block_count++] = block;
}

static fuzz_text copy(const void *data, size_t bytes)
{
    return (fuzz_text){memcpy(fuzz_allocate(bytes + 1), bytes ? data : "", bytes), bytes};
}

bool fuzz_run(const fuzz_target *target, const void *data, size_t bytes)
{
    rw_set_error(RW_OK, "");
    bool accepted = target->run(copy(data, bytes));
    while (block_count > 0)
        free(blocks[--block_count]);
    return accepted;
}

fuzz_text fuzz_part(fuzz_text *input)
{
    char *end = memmem(input->data, input->bytes, SEPARATOR, strlen(SEPARATOR));
    fuzz_text part = copy(input->data, end ? (size_t)(end - input->data) : input->bytes);
    size_t taken = part.bytes + (end ? strlen(SEPARATOR) : 0);
    *input = (fuzz_text){input->data + taken, input->bytes - taken};
    return part;
}

char **fuzz_lines(fuzz_text text, size_t *count)
{
    char **lines = fuzz_allocate((text.bytes + 1) * sizeof *lines), *rest = text.data;
    for (*count = 0; rest && *rest; ++*count) {
        const char *line = strsep(&rest, "\n");
        lines[*count] = copy(line, strlen(line)).data;
    }
    return lines;
}

const char *fuzz_path(const char *name)
{
    static const char *scratch;
    if (!scratch)
        scratch = testing_path("fuzz");
    char *path = fuzz_allocate(strlen(scratch) + strlen(name) + 2);
    sprintf(path, "%s/%s", scratch, name);
    char *parent = dirname(copy(path, strlen(path)).data);
    fuzz_expect(access(parent, F_OK) == 0 || rwi_make_directories(parent) == RW_OK);
    return path;
}

const char *fuzz_write(const char *name, fuzz_text content)
{
    const char *path = fuzz_path(name);
    unlink(path); /* ext4 sends a file that is cut and written again to the disk at once. */
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    fuzz_expect(fd >= 0 && rwi_write_all(fd, path, content.data, content.bytes) == RW_OK);
    close(fd);
    return path;
}

bool fuzz_accepts(rw_status status)
{
    if (status == RW_OK)
        return true;
    fuzz_expect(*rw_last_error());
    /* Text that matches its checksum is never called damaged, and only we can make such a text wrong. */
    fuzz_expect(status != RW_ERR_NOMEM || strstr(rw_last_error(), "matches its checksum"));
    rw_set_error(RW_OK, "");
    return false;
}
