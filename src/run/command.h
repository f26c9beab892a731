/* Running a scheduler's command-line tool. */
#ifndef RWI_RUN_COMMAND_H
#define RWI_RUN_COMMAND_H

#include <rankwise/base.h>

typedef struct rwi_command_output {
    char text[512]; /* The start of its output, without the final newline. */
} rwi_command_output;

/* Finds `words[0]` on the PATH, with no shell. The list ends with NULL. A command that fails or passes the
 * deadline is an error, which quotes its standard error. */
RW_NODISCARD rw_status rwi_command_run(const char *const *words, int timeout_ms, rwi_command_output *output);

#endif
