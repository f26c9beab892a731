/* A fuzz target takes one input, gives it to a parser, and uses whatever comes out. It aborts on a broken
 * promise. corpus/NAME/ holds target NAME's seeds, and every input that has ever found a fault. */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include "base/memory.h"

#include <rankwise/rankwise.h>

#include <stdlib.h>
#include <string.h>

/* A copy of some bytes, with a NUL after them. It lasts until the target returns. */
typedef struct fuzz_text {
    char *data;
    size_t bytes;
} fuzz_text;

#define FUZZ_TARGETS(each)                                                                                   \
    each(launcher) each(hostlist) each(variable) each(cgroup) each(devices) each(topology) each(squeue)      \
        each(mesh) each(schedule) each(flags) each(options_file) each(streams) each(vocab_json)              \
            each(vocab_txt) each(tokenizer_json) each(ranks) each(pattern) each(tokenizer_image)             \
                each(encode) each(json_line) each(corpus) each(token_file) each(manifest) each(rank_file)    \
                    each(lease) each(run_record) each(trace) each(status) each(data_list) each(run_data)

/* Returns whether the parser accepted the input. */
#define FUZZ_TARGET(name) bool fuzz_##name(fuzz_text input)
#define FUZZ_DECLARE(name) FUZZ_TARGET(name);
FUZZ_TARGETS(FUZZ_DECLARE)

typedef struct fuzz_target {
    const char *name;
    bool (*run)(fuzz_text input);
} fuzz_target;

/* The last has no name. */
extern const fuzz_target fuzz_targets[];

bool fuzz_run(const fuzz_target *target, const void *data, size_t bytes);

/* Takes the input's next part, up to a line of "--". */
fuzz_text fuzz_part(fuzz_text *input);

/* The text's lines, and then NULL. */
char **fuzz_lines(fuzz_text text, size_t *count);

/* A path in the scratch directory, whose parents are made. It lasts until the target returns. */
const char *fuzz_path(const char *name);
const char *fuzz_write(const char *name, fuzz_text content);

/* Zeroed memory that lasts until the target returns. */
void *fuzz_allocate(size_t bytes);

/* Whether it is RW_OK. A refusal must have a message of its own, and may not blame memory. */
bool fuzz_accepts(rw_status status);

void fuzz_broken(const char *file, int line, const char *promise) __attribute__((noreturn));
#define fuzz_expect(promise) ((promise) ? (void)0 : fuzz_broken(__FILE__, __LINE__, #promise))

#endif
