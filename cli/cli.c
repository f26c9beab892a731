#include "cli.h"

#include <rankwise/options.h>

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

const char *cli_command_name = "";

#define LINE_BYTES 8192
#define MAX_FLAGS 32
#define FIRST_FLAG 256 /* Past the characters that getopt returns for a mistake. */

__attribute__((format(printf, 2, 0))) static void format_line(char line[LINE_BYTES], const char *format,
                                                              va_list args)
{
    char raw[LINE_BYTES];
    vsnprintf(raw, sizeof raw, format, args);
    rw_printable(raw, line, LINE_BYTES);
}

void cli_print_line(const char *format, ...)
{
    char line[LINE_BYTES];
    va_list args;
    va_start(args, format);
    format_line(line, format, args);
    va_end(args);
    puts(line);
}

/* One write, so that the messages of several ranks do not interleave. */
int cli_report(int exit_code, const char *format, ...)
{
    char message[LINE_BYTES];
    va_list args;
    va_start(args, format);
    format_line(message, format, args);
    va_end(args);
    if (exit_code == CLI_USAGE)
        fprintf(stderr, "rankwise %s: %s\nSee \"rankwise %s --help\".\n", cli_command_name, message,
                cli_command_name);
    else
        fprintf(stderr, "rankwise %s: %s\n", cli_command_name, message);
    return exit_code;
}

static bool take_choice(const cli_flag *flag)
{
    char known[128] = "";
    for (int64_t i = 0; flag->choices[i]; i++) {
        *flag->number = i;
        if (strcmp(optarg, flag->choices[i]) == 0)
            return true;
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s",
                 !i                     ? ""
                 : flag->choices[i + 1] ? ", "
                                        : " or ",
                 flag->choices[i]);
    }
    cli_usage("--%s is \"%s\"; give %s", flag->name, optarg, known);
    return false;
}

static bool take_number(const cli_flag *flag)
{
    char *end;
    errno = 0;
    *flag->number = strtoll(optarg, &end, 10);
    if (end != optarg && !*end && errno == 0 && *flag->number >= flag->min && *flag->number <= flag->max)
        return true;
    cli_usage("--%s is \"%s\"; give a whole number from %" PRId64 " to %" PRId64, flag->name, optarg,
              flag->min, flag->max);
    return false;
}

static bool take_paths(const cli_flag *flag, int argc, char **argv)
{
    cli_paths *paths = flag->paths;
    for (const char *path = optarg; flag->is_verbatim || cli_expand_path(&path); path = argv[optind++]) {
        paths->items[paths->count++] = path;
        if (optind == argc || (argv[optind][0] == '-' && argv[optind][1]))
            return true;
    }
    return false;
}

static bool take_value(const cli_flag *flag, int argc, char **argv)
{
    if (flag->number)
        return flag->choices ? take_choice(flag) : take_number(flag);
    if (flag->paths)
        return take_paths(flag, argc, argv);
    if (flag->on)
        *flag->on = true;
    else
        *(flag->path ? flag->path : flag->text) = optarg;
    return !flag->path || cli_expand_path(flag->path);
}

bool cli_parse(int argc, char **argv, const cli_flag *flags, bool takes_others)
{
    struct option options[2 * MAX_FLAGS + 1] = {0}, *next = options;
    for (int i = 0; i < MAX_FLAGS && flags[i].name; i++) {
        int has_value = flags[i].on ? no_argument : required_argument;
        *next++ = (struct option){flags[i].name, has_value, NULL, FIRST_FLAG + i};
        if (flags[i].alias)
            *next++ = (struct option){flags[i].alias, has_value, NULL, FIRST_FLAG + i};
    }
    for (int found; (found = getopt_long(argc, argv, ":", options, NULL)) != -1;) {
        if (found < FIRST_FLAG)
            cli_usage(found == ':' ? "%s needs a value" : "unknown option %s", argv[optind - 1]);
        if (found < FIRST_FLAG || !take_value(&flags[found - FIRST_FLAG], argc, argv))
            return false;
    }
    if (takes_others || optind == argc)
        return true;
    cli_usage("unexpected argument \"%s\"", argv[optind]);
    return false;
}

/* Listed only so that leak checkers can reach them. */
static struct kept_path {
    struct kept_path *older;
    char *text;
} * kept_paths;

bool cli_expand_path(const char **path)
{
    if (!*path)
        return true;
    struct kept_path *kept = calloc(1, sizeof *kept);
    if (!kept || rw_path_expand(*path, &kept->text) != RW_OK) {
        cli_usage("cannot use \"%s\": %s", *path, kept ? rw_last_error() : "out of memory");
        free(kept);
        return false;
    }
    kept->older = kept_paths;
    kept_paths = kept;
    *path = kept->text;
    return true;
}

const char *cli_run_directory(int argc, char **argv, const cli_flag *flags)
{
    if (!cli_parse(argc, argv, flags, true))
        return NULL;
    const char *path = argc - optind == 1 ? argv[optind] : NULL;
    if (!path)
        cli_usage("give one run directory");
    return cli_expand_path(&path) ? path : NULL;
}

/* JSON escapes only the controls below a space, and a terminal obeys others too. Past them, valid JSON has
 * characters only in strings, where an escape means the same. */
static void print_json_text(const char *json)
{
    while (*json) {
        int32_t c;
        ssize_t length = utf8proc_iterate((const uint8_t *)json, (ssize_t)strnlen(json, 4), &c);
        json += length > 0 ? length : 1;
        if (c > 0xFFFF)
            printf("\\u%04x\\u%04x", 0xD800 + ((c - 0x10000) >> 10), 0xDC00 + (c & 0x3FF));
        else if (c >= 0x7F)
            printf("\\u%04x", c);
        else
            putchar(c < 0 ? '?' : c);
    }
    putchar('\n');
}

void cli_print_report(bool as_json, const char *json, const char *page)
{
    if (as_json)
        print_json_text(json);
    else
        fputs(page, stdout);
}

int cli_print_json(json_t *value)
{
    char *text = value ? json_dumps(value, JSON_INDENT(2) | JSON_ENCODE_ANY) : NULL;
    json_decref(value);
    if (!text)
        return cli_fail("cannot build the JSON output: out of memory, or a value is not UTF-8");
    print_json_text(text);
    free(text);
    return CLI_OK;
}
