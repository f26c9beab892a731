#include "cli.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define ENTRY(name) extern const cli_command cli_##name;
#include "commands.inc"
#undef ENTRY

static const struct entry {
    const char *name;
    const cli_command *command;
} entries[] = {
#define ENTRY(name) {#name, &cli_##name},
#include "commands.inc"
    {NULL, NULL},
};

static bool is_help(const char *argument)
{
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static void print_overview(FILE *stream)
{
    fputs("usage: rankwise COMMAND [OPTIONS]\n\n", stream);
    for (const struct entry *entry = entries; entry->name; entry++)
        fprintf(stream, "  %-12s%s\n", entry->name, entry->command->summary);
    fputs("\n\"rankwise COMMAND --help\" describes one. \"rankwise --version\" prints the version.\n",
          stream);
}

/* Our options end at "--", and exec's also at the program that it runs, which gets all that follows. */
static bool ends_options(const struct entry *entry, const char *previous, const char *word)
{
    bool is_program = entry->command == &cli_exec && word[0] != '-' && strcmp(previous, "--strategy") != 0;
    return is_program || strcmp(word, "--") == 0;
}

static int run_command(const struct entry *entry, int argc, char **argv)
{
    for (int i = 1; i < argc && !ends_options(entry, argv[i - 1], argv[i]); i++) {
        if (is_help(argv[i])) {
            fputs(entry->command->help, stdout);
            return CLI_OK;
        }
    }
    cli_command_name = entry->name;
    rw_log_set_sink(RW_LOG_WARNING, NULL, NULL);
    return entry->command->run(argc, argv);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return CLI_USAGE;
    }
    if (is_help(argv[1])) {
        print_overview(stdout);
        return CLI_OK;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("rankwise %s\n", rw_version());
        return CLI_OK;
    }
    for (const struct entry *entry = entries; entry->name; entry++) {
        if (strcmp(argv[1], entry->name) == 0)
            return run_command(entry, argc - 1, argv + 1);
    }
    char name[256];
    rw_printable(argv[1], name, sizeof name);
    fprintf(stderr, "rankwise: unknown command \"%s\"\n\n", name);
    print_overview(stderr);
    return CLI_USAGE;
}

int main(int argc, char **argv)
{
    int exit_code = dispatch(argc, argv);
    if ((fflush(stdout) != 0 || ferror(stdout)) && exit_code == CLI_OK)
        return cli_fail("cannot write the output: %s", strerror(errno));
    return exit_code;
}
