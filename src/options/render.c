/* The table and its values as text: --help, the reference page, a listing and JSON. */
#include "base/memory.h"
#include "base/printable.h"
#include "options/stream.h"
#include "options/table.h"

#include <stdlib.h>
#include <string.h>

#define HELP_COLUMN 34
#define HELP_WIDTH 100

static bool is_on_by_default(const rwi_option_entry *entry)
{
    return entry->row.type == RW_OPTION_FLAG && entry->fallback.number.integer;
}

static void print_usage(FILE *file, const rwi_option_entry *entry)
{
    static const char *const metavars[] = {
        [RW_OPTION_INTEGER] = "N",    [RW_OPTION_SEED] = "N",        [RW_OPTION_REAL] = "X",
        [RW_OPTION_TEXT] = "TEXT",    [RW_OPTION_CHOICE] = "CHOICE", [RW_OPTION_INTEGERS] = "N...",
        [RW_OPTION_TEXTS] = "TEXT..."};
    const rw_option *row = &entry->row;
    fprintf(file, "--%s%s", is_on_by_default(entry) ? "[no-]" : "", row->name);
    if (row->type != RW_OPTION_FLAG)
        fprintf(file, " %s", row->metavar ? row->metavar : metavars[row->type]);
}

/* `quote` goes around each word. */
static void print_names(FILE *file, const char *label, const char *names, const char *dashes,
                        const char *quote)
{
    if (!names || !*names)
        return;
    char between[16];
    snprintf(between, sizeof between, "%s, %s%s", quote, quote, dashes);
    fprintf(file, " %s %s%s", label, quote, dashes);
    rwi_print_joined(file, names, between);
    fprintf(file, "%s.", quote);
}

static void print_meaning(FILE *file, const rw_option *row, const char *quote)
{
    if (row->help && *row->help)
        fprintf(file, "%s%s", row->help, strchr(".?!", row->help[strlen(row->help) - 1]) ? "" : ".");
    print_names(file, "One of", row->choices, "", quote);
    if (row->min || row->max || row->above || row->below) {
        fputs(row->type == RW_OPTION_INTEGERS ? " Each must be " : " Must be ", file);
        rwi_option_print_bounds(file, row);
        fputc('.', file);
    }
    print_names(file, "Also", row->aliases, "--", quote);
    print_names(file, "Turned off by", row->negations, "--", quote);
    if (row->marks & RW_OPTION_CHANGES_RESULTS)
        fputs(" Changes results.", file);
    if (row->marks & RW_OPTION_PER_RANK)
        fputs(" May differ between ranks.", file);
}

static void print_default(FILE *file, const rwi_option_entry *entry)
{
    const rwi_words *items = rwi_value_as_typed(&entry->fallback);
    if (entry->row.type == RW_OPTION_FLAG)
        fputs(is_on_by_default(entry) ? "on" : "off", file);
    else if (items->count == 0 || !*items->items[0] || entry->fallback.hides)
        fputs(entry->fallback.json, file);
    else
        for (size_t i = 0; i < items->count; i++)
            fprintf(file, "%s%s", i ? " " : "", rwi_printable(items->items[i]).text);
}

/* The program's own words keep their lines and tabs. */
static void print_prose(FILE *file, const char *text, size_t length)
{
    for (size_t at = 0, bytes; at < length; at += bytes) {
        for (bytes = 1; bytes < 4 && (text[at + bytes] & 0xC0) == 0x80;)
            bytes++;
        char character[5] = "";
        memcpy(character, text + at, bytes);
        fputs(strchr("\n\t", text[at]) ? character : rwi_printable(character).text, file);
    }
}

static void print_wrapped(FILE *file, const char *text, size_t column)
{
    for (bool first = true; *(text += strspn(text, " \n")); first = false) {
        size_t length = strcspn(text, " \n");
        if (first ? column + 2 > HELP_COLUMN : column + 1 + length > HELP_WIDTH) {
            fputc('\n', file);
            column = 0;
        }
        int gap = column < HELP_COLUMN ? (int)(HELP_COLUMN - column) : 1;
        fprintf(file, "%*s", gap, "");
        print_prose(file, text, length);
        column += (size_t)gap + length;
        text += length;
    }
    fputc('\n', file);
}

static rw_status print_help_row(FILE *file, const rwi_option_entry *entry)
{
    rwi_stream meaning;
    RWI_TRY(rwi_stream_open(&meaning));
    print_meaning(meaning.file, &entry->row, "");
    if (entry->fallback.json && (entry->row.type != RW_OPTION_FLAG || is_on_by_default(entry))) {
        fputs(" Default: ", meaning.file);
        print_default(meaning.file, entry);
        fputc('.', meaning.file);
    } else if (!entry->fallback.json && (entry->row.marks & RW_OPTION_REQUIRED)) {
        fputs(" Required.", meaning.file);
    }
    char *text;
    RWI_TRY(rwi_stream_close(&meaning, RW_OK, &text));
    long start = ftell(file);
    fputs("  ", file);
    print_usage(file, entry);
    print_wrapped(file, text, (size_t)(ftell(file) - start));
    free(text);
    return RW_OK;
}

static rw_status print_markdown_row(FILE *file, const rwi_option_entry *entry)
{
    /* The cells are parted by a character that no text holds, so that the bars in them can be escaped. */
    rwi_stream cells;
    RWI_TRY(rwi_stream_open(&cells));
    fputc('`', cells.file);
    print_usage(cells.file, entry);
    fprintf(cells.file, "`%c", 0);
    if (entry->fallback.json) {
        fputc('`', cells.file);
        print_default(cells.file, entry);
        fputc('`', cells.file);
    } else {
        fputs(entry->row.marks & RW_OPTION_REQUIRED ? "required" : "unset", cells.file);
    }
    fputc(0, cells.file);
    print_meaning(cells.file, &entry->row, "`");
    char *text;
    RWI_TRY(rwi_stream_close(&cells, RW_OK, &text));
    fputs("| ", file);
    for (size_t i = 0; i < cells.bytes; i++) {
        if (text[i] == '\0' || text[i] == '|')
            fputs(text[i] ? "\\|" : " | ", file);
        else
            fputc(text[i] == '\n' ? ' ' : text[i], file);
    }
    fputs(" |\n", file);
    free(text);
    return RW_OK;
}

typedef struct layout {
    const char *before_group, *after_group;
    rw_status (*print_row)(FILE *file, const rwi_option_entry *entry);
} layout;

static bool same_group(const rw_options *options, size_t a, size_t b)
{
    return strcmp(options->entries[a].row.group, options->entries[b].row.group) == 0;
}

/* A group gathers its rows from every table, where it first appears. */
static rw_status print_groups(FILE *file, const rw_options *options, layout style)
{
    for (size_t i = 0; i < options->count; i++) {
        size_t first = 0;
        while (!same_group(options, first, i))
            first++;
        if (first < i)
            continue;
        fprintf(file, "%s%s%s%s", ftell(file) > 0 ? "\n" : "", style.before_group,
                options->entries[i].row.group, style.after_group);
        for (size_t member = i; member < options->count; member++)
            if (same_group(options, member, i))
                RWI_TRY(style.print_row(file, &options->entries[member]));
    }
    return RW_OK;
}

static rw_status print_help(FILE *file, const rw_options *options, const char *heading)
{
    static const rwi_option_entry file_option = {
        .row = {.name = RWI_FILE_OPTION,
                .type = RW_OPTION_TEXT,
                .metavar = "FILE",
                .help =
                    "Read options from a YAML or JSON file. Each option is also a variable, RANKWISE_NAME. "
                    "Flags override variables, which override files"}};
    static const rwi_option_entry help_option = {
        .row = {.name = "help", .type = RW_OPTION_FLAG, .help = "Show this text"}};
    if (heading && *heading) {
        print_prose(file, heading, strlen(heading));
        fputs(heading[strlen(heading) - 1] == '\n' ? "" : "\n", file);
    }
    RWI_TRY(print_groups(file, options, (layout){"", ":\n", print_help_row}));
    fputs("\nGiving options:\n", file);
    RWI_TRY(print_help_row(file, &file_option));
    return print_help_row(file, &help_option);
}

static rw_status print_markdown(FILE *file, const rw_options *options, const char *unused)
{
    (void)unused;
    return print_groups(
        file, options,
        (layout){"## ", "\n\n| Option | Default | Meaning |\n|---|---|---|\n", print_markdown_row});
}

static rw_status print_values(FILE *file, const rw_options *options, const char *unused)
{
    (void)unused;
    size_t width = 0;
    for (size_t i = 0; i < options->count; i++)
        width = RWI_MAX(width, strlen(options->entries[i].row.name));
    for (size_t i = 0; i < options->count; i++) {
        const rwi_value *value = rwi_option_value(&options->entries[i]);
        if (value->json)
            fprintf(file, "%-*s  %s  (%s)\n", (int)width, options->entries[i].row.name, value->json,
                    rwi_printable(value->origin).text);
    }
    return RW_OK;
}

/* Null would read back as the default, so a credential that replaces one is left as stars, which are refused.
 */
static bool is_saved_as_null(const rwi_option_entry *entry)
{
    const rwi_value *value = rwi_option_value(entry);
    const rwi_words *usual = &entry->fallback.items;
    return !value->json ||
           (value->hides_all && (value == &entry->fallback || usual->count == 0 || !*usual->items[0]));
}

static rw_status print_json(FILE *file, const rw_options *options, const char *unused)
{
    (void)unused;
    bool printed = fputc('{', file) >= 0;
    for (size_t i = 0; i < options->count; i++) {
        const rwi_value *value = rwi_option_value(&options->entries[i]);
        printed &= fprintf(file, "%s\n  \"%s\": %s", i ? "," : "", options->entries[i].row.name,
                           is_saved_as_null(&options->entries[i]) ? "null" : value->json) > 0;
    }
    return printed && fputs("\n}\n", file) >= 0 ? RW_OK
                                                : rwi_fail(RW_ERR_NOMEM, "out of memory for the options");
}

static rw_status render(const rw_options *options,
                        rw_status (*print)(FILE *, const rw_options *, const char *), const char *heading,
                        char **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(options);
    rwi_stream stream;
    RWI_TRY(rwi_stream_open(&stream));
    return rwi_stream_close(&stream, print(stream.file, options, heading), out);
}

rw_status rw_options_help(const rw_options *options, const char *heading, char **out)
{
    return render(options, print_help, heading, out);
}

rw_status rw_options_markdown(const rw_options *options, char **out)
{
    return render(options, print_markdown, NULL, out);
}

rw_status rw_options_describe(const rw_options *options, char **out)
{
    return render(options, print_values, NULL, out);
}

rw_status rw_options_to_json(const rw_options *options, char **out)
{
    return render(options, print_json, NULL, out);
}
