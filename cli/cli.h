/* What the commands share. Each commands/NAME.c defines `const cli_command cli_NAME`. */
#ifndef CLI_H
#define CLI_H

#include <rankwise/base.h>

#include <getopt.h>
#include <jansson.h>

enum {
    CLI_OK = 0,
    CLI_FAILED = 1,
    CLI_USAGE = 2,
};

typedef struct cli_command {
    const char *summary; /* One line for `rankwise --help`. */
    const char *help;    /* The page that `rankwise NAME --help` prints. */
    /* argv[0] is the command's name. Returns the exit code. */
    int (*run)(int argc, char **argv);
} cli_command;

/* The running command's name, for messages. */
extern const char *cli_command_name;

/* Print one message on standard error, and return CLI_FAILED and CLI_USAGE. */
int cli_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
int cli_usage(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* cli_fail() with the library's message. */
int cli_fail_library(void);

/* getopt_long() over long options alone. Returns '?' after it has reported a bad one. */
int cli_next_option(int argc, char **argv, const struct option *options);

/* Reads an option's value as a whole number within bounds, or reports it and returns false. */
bool cli_parse_integer(const char *option, const char *text, int64_t min, int64_t max, int64_t *out);

/* Prints and releases `value`. NULL counts as out of memory. Returns the exit code. */
int cli_print_json(json_t *value);

#endif
