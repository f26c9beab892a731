#include "cli.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

const char *cli_command_name = "";

/* One write, so that the messages of several ranks do not interleave. */
__attribute__((format(printf, 2, 0))) static int report(int exit_code, const char *format, va_list args)
{
    char message[4096];
    vsnprintf(message, sizeof message, format, args);
    if (exit_code == CLI_USAGE)
        fprintf(stderr, "rankwise %s: %s\nSee \"rankwise %s --help\".\n", cli_command_name, message,
                cli_command_name);
    else
        fprintf(stderr, "rankwise %s: %s\n", cli_command_name, message);
    return exit_code;
}

int cli_fail(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int exit_code = report(CLI_FAILED, format, args);
    va_end(args);
    return exit_code;
}

int cli_usage(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int exit_code = report(CLI_USAGE, format, args);
    va_end(args);
    return exit_code;
}

int cli_fail_library(void)
{
    return cli_fail("%s", rw_last_error());
}

int cli_next_option(int argc, char **argv, const struct option *options)
{
    int found = getopt_long(argc, argv, ":", options, NULL);
    if (found == ':')
        cli_usage("%s needs a value", argv[optind - 1]);
    else if (found == '?')
        cli_usage("unknown option %s", argv[optind - 1]);
    return found == ':' ? '?' : found;
}

bool cli_parse_integer(const char *option, const char *text, int64_t min, int64_t max, int64_t *out)
{
    char *end;
    errno = 0;
    *out = strtoll(text, &end, 10);
    if (end != text && !*end && errno == 0 && *out >= min && *out <= max)
        return true;
    cli_usage("%s is \"%s\"; give a whole number from %" PRId64 " to %" PRId64, option, text, min, max);
    return false;
}

int cli_print_json(json_t *value)
{
    char *text = value ? json_dumps(value, JSON_INDENT(2) | JSON_ENCODE_ANY) : NULL;
    json_decref(value);
    if (!text)
        return cli_fail("cannot build the JSON output: out of memory, or a value is not UTF-8");
    puts(text);
    free(text);
    return CLI_OK;
}
