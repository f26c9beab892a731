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

/* Prints a line on standard output. It goes through rw_printable(), as the messages below do, so these are
 * how a command shows a name, a path or a variable. */
void cli_print_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Prints one message on standard error, and returns `exit_code`. */
int cli_report(int exit_code, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define cli_warn(...) cli_report(CLI_OK, __VA_ARGS__)
#define cli_fail(...) cli_report(CLI_FAILED, __VA_ARGS__)
#define cli_usage(...) cli_report(CLI_USAGE, __VA_ARGS__)
#define cli_fail_library() cli_fail("%s", rw_last_error())

typedef struct cli_paths {
    const char **items; /* With room for every argument. */
    size_t count;
} cli_paths;

/* One --flag, and where its value goes. A flag that is not given leaves that as it was. The library's options
 * would not do here: they split lists at commas, and refuse a file name that is not UTF-8. */
typedef struct cli_flag {
    const char *name, *alias;
    bool *on;
    const char **text, **path; /* A path goes through cli_expand_path(). */
    cli_paths *paths;          /* It also takes the words after the value, up to the next flag. */
    bool is_verbatim;          /* Those words are no paths, and are not expanded. */
    int64_t *number, min, max;
    const char *const *choices; /* These end in NULL, and make `number` an index. */
} cli_flag;

/* Reads the flags of a table that ends in {0}, and leaves the other arguments from `optind` on; without
 * `takes_others` there must be none. Returns false after reporting what is wrong. */
bool cli_parse(int argc, char **argv, const cli_flag *flags, bool takes_others);

/* Replaces `*path`, unless it is NULL, with its rw_path_expand(), or reports it and returns false. A shell
 * leaves the ~ in --flag=~/x alone. The text lasts until the command exits. */
bool cli_expand_path(const char **path);

/* Reads the flags, and returns the one other argument as a path, or NULL after reporting what is wrong. */
const char *cli_run_directory(int argc, char **argv, const cli_flag *flags);

/* Prints one of the two forms of a report of the library's, which has made the page printable. */
void cli_print_report(bool as_json, const char *json, const char *page);

/* Prints and releases `value`. NULL counts as out of memory. Returns the exit code. */
int cli_print_json(json_t *value);

/* null for RW_UNKNOWN. */
json_t *cli_json_number(int value);

json_t *cli_json_numbers(const int *numbers, int count);
json_t *cli_json_shape(const int64_t *shape, int ndim);

/* null for NULL. Variables may hold any bytes: in text that is not UTF-8, all but ASCII become ?. */
json_t *cli_json_text(const char *text);

/* Takes `item`. Without memory the list is released and becomes NULL, which cli_print_json() reports. */
void cli_json_append(json_t **list, json_t *item);

#endif
