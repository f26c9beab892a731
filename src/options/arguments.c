/* Values from a command line and from the environment. */
#include "base/log.h"
#include "base/memory.h"
#include "base/printable.h"
#include "base/secrets.h"
#include "options/credentials.h"
#include "options/table.h"

#include <string.h>
#include <unistd.h>

#define PREFIX "RANKWISE_"

static void warn_if_misspelt(const rw_options *options, const char *word, size_t skip, size_t length)
{
    const char *guess = rwi_options_suggest(options, word + skip, length - skip, false);
    if (guess)
        rwi_log(RW_LOG_WARNING, "%.*s is not an option of rankwise; did you mean %s?", (int)length, word,
                guess);
}

static rw_status read_variable(rwi_draft *draft, const char *name, const char *text)
{
    const char *option = name + strlen(PREFIX);
    if (rwi_option_name_is(option, SIZE_MAX, RWI_FILE_OPTION))
        return rwi_draft_read_file(draft, text);
    const rwi_spelling *spelling = rwi_options_lookup(draft->options, option, SIZE_MAX);
    if (!spelling) {
        warn_if_misspelt(draft->options, name, strlen(PREFIX), strlen(name));
        return RW_OK;
    }
    const rw_option *row = &draft->options->entries[spelling->entry].row;
    rwi_given given = {.source = RW_SOURCE_ENVIRONMENT, .origin = name, .negated = spelling->negated};
    rwi_value value, *earlier = &draft->values[spelling->entry];
    RWI_TRY(rwi_value_parse_text(row, given, text, &value));
    /* Variables have no order that could settle this. */
    if (earlier->source == RW_SOURCE_ENVIRONMENT && !rwi_words_equal(&earlier->items, &value.items)) {
        rwi_value_clear(&value);
        return rwi_fail(RW_ERR_INVALID, "%s and %s give %s different values; unset one", earlier->origin,
                        name, row->name);
    }
    rwi_value_offer(&value, earlier);
    return RW_OK;
}

static rw_status read_environment(rwi_draft *draft)
{
    for (char **variable = environ; variable && *variable; variable++) {
        const char *equals = strchr(*variable, '=');
        if (strncmp(*variable, PREFIX, strlen(PREFIX)) != 0 || !equals || !equals[1])
            continue;
        char name[sizeof PREFIX + RWI_OPTION_NAME_BYTES];
        snprintf(name, sizeof name, "%.*s", (int)(equals - *variable), *variable);
        RWI_TRY(read_variable(draft, name, equals + 1));
    }
    return RW_OK;
}

rw_status rw_options_read_environment(rw_options *options)
{
    RWI_REQUIRE(options);
    rwi_draft draft;
    RWI_TRY(rwi_draft_begin(options, &draft));
    return rwi_draft_finish(&draft, options, read_environment(&draft));
}

typedef struct command_line {
    rwi_draft draft;
    const char *const *words;
    size_t count, next;
    bool keep_unknown;
    rwi_words unknown;
    const rw_option *latest; /* The option of the latest flag. */
} command_line;

/* "-", "-1" and "-.5" are values. */
static bool is_flag(const char *word)
{
    return word[0] == '-' && !strchr("0123456789.", word[1]);
}

/* The text after the flag's "=", or else the next word, unless that is another flag. */
static rw_status take_value(command_line *line, const char *flag, const char **out)
{
    const char *equals = strchr(flag, '=');
    if (!equals && (line->next == line->count || is_flag(line->words[line->next])))
        return rwi_fail(RW_ERR_INVALID, "%s needs a value; write %s=VALUE for one that begins with a dash",
                        flag, flag);
    *out = equals ? equals + 1 : line->words[line->next++];
    return RW_OK;
}

static rw_status take_items(command_line *line, const char *flag, const rwi_spelling *spelling,
                            rwi_words *items)
{
    const rw_option *row = &line->draft.options->entries[spelling->entry].row;
    const rwi_value *earlier = &line->draft.values[spelling->entry];
    const rwi_words *typed = rwi_value_as_typed(earlier);
    if (row->type == RW_OPTION_TEXTS && row->count == 0 && earlier->source == RW_SOURCE_FLAG)
        RWI_TRY(rwi_words_append(items, rwi_words_view(typed), typed->count));

    bool attached = strchr(flag, '=');
    const char *text = "true";
    if (row->type != RW_OPTION_FLAG || attached)
        RWI_TRY(take_value(line, flag, &text));
    for (bool is_first = true;; is_first = false, text = line->words[line->next++]) {
        bool may_go_on = rwi_option_is_list(row) && !attached && line->next < line->count &&
                         !is_flag(line->words[line->next]);
        /* Among other words, 1,500 is not two items. It stays whole, and is refused. */
        if (row->type == RW_OPTION_INTEGERS && row->count == 0 && (may_go_on || !is_first) &&
            rwi_number_is_grouped(text))
            RWI_TRY(rwi_words_add(items, text, strlen(text)));
        else
            RWI_TRY(rwi_words_add_value(items, row, text));
        if (!may_go_on || (row->count > 0 && items->count >= (size_t)row->count))
            return RW_OK;
    }
}

static rw_status read_option(command_line *line, const char *flag, const rwi_spelling *spelling)
{
    char origin[RWI_OPTION_NAME_BYTES + 2];
    snprintf(origin, sizeof origin, "%.*s", (int)strcspn(flag, "="), flag);
    line->latest = &line->draft.options->entries[spelling->entry].row;
    rwi_words items = {0};
    rwi_value value;
    rw_status status = take_items(line, flag, spelling, &items);
    rwi_given given = {RW_SOURCE_FLAG, origin, spelling->negated, rwi_words_view(&items),
                       .count = items.count};
    if (status == RW_OK)
        status = rwi_value_parse(line->latest, given, &value);
    if (status == RW_OK)
        rwi_value_offer(&value, &line->draft.values[spelling->entry]);
    rwi_words_clear(&items);
    return status;
}

static rw_status read_other_word(command_line *line, const char *word)
{
    if (line->keep_unknown)
        return rwi_words_add(&line->unknown, word, strlen(word));
    /* It may be a credential that a stray space has parted from its flag. */
    bool hides = line->latest && rwi_option_takes_as_secret(line->latest, word);
    return rwi_fail(RW_ERR_INVALID,
                    "unexpected argument \"%.200s\"%s%s; write --NAME VALUE, or --NAME=false for a flag",
                    hides ? RWI_HIDDEN : rwi_printable(word).text, hides ? " after --" : "",
                    hides ? line->latest->name : "");
}

static rw_status read_flag(command_line *line, const char *flag)
{
    const rw_options *options = line->draft.options;
    size_t length = strcspn(flag, "=");
    if (rwi_option_name_is(flag, length, RWI_FILE_OPTION)) {
        const char *path;
        RWI_TRY(take_value(line, flag, &path));
        return rwi_draft_read_file(&line->draft, path);
    }
    const rwi_spelling *spelling = rwi_options_lookup(options, flag, length);
    if (spelling)
        return read_option(line, flag, spelling);
    if (line->keep_unknown) {
        warn_if_misspelt(options, flag, 0, length);
        return read_other_word(line, flag);
    }
    const char *unused;
    if (rwi_option_name_is(flag, length, RWI_LAUNCHER_OPTION))
        return take_value(line, flag, &unused);
    const char *guess = rwi_options_suggest(options, flag, length, true);
    int shown = rwi_option_name_quotable(flag);
    if (strpbrk(flag, RWI_BLANKS) == flag + shown)
        return rwi_fail(RW_ERR_INVALID,
                        "%.*s and its value are one argument; part them, or join them with =", shown, flag);
    if (guess)
        return rwi_fail(RW_ERR_INVALID, "unknown option %.*s; did you mean --%s?", shown, flag, guess);
    return rwi_fail(RW_ERR_INVALID, "unknown option %.*s; --help lists the options", shown, flag);
}

static rw_status read_command_line(command_line *line)
{
    bool flags_ended = false;
    while (line->next < line->count) {
        const char *word = line->words[line->next++];
        if (!flags_ended && strcmp(word, "--") == 0) {
            flags_ended = true;
            /* The parser that gets the kept words needs to know too. */
            if (line->keep_unknown)
                RWI_TRY(read_other_word(line, word));
        } else {
            RWI_TRY(!flags_ended && is_flag(word) ? read_flag(line, word) : read_other_word(line, word));
        }
    }
    return RW_OK;
}

static bool asks_for_help(const char *const *arguments, size_t count)
{
    for (size_t i = 0; i < count && strcmp(arguments[i], "--") != 0; i++)
        if (strcmp(arguments[i], "--help") == 0 || strcmp(arguments[i], "-h") == 0)
            return true;
    return false;
}

rw_status rw_options_parse(rw_options *options, const char *const *arguments, size_t count, unsigned mode)
{
    RWI_REQUIRE(options);
    for (size_t i = 0; i < count; i++)
        if (!arguments || !arguments[i])
            return rwi_fail(RW_ERR_INVALID, "rw_options_parse: argument %zu of %zu is NULL", i, count);
    options->wants_help = asks_for_help(arguments, count);
    if (options->wants_help)
        return RW_OK;

    command_line line = {.words = arguments, .count = count, .keep_unknown = mode & RW_PARSE_KEEP_UNKNOWN};
    RWI_TRY(rwi_draft_begin(options, &line.draft));
    rw_status status = mode & RW_PARSE_NO_ENVIRONMENT ? RW_OK : read_environment(&line.draft);
    if (status == RW_OK)
        status = read_command_line(&line);
    if (status == RW_OK) {
        rwi_words_clear(&options->unknown);
        options->unknown = line.unknown;
    } else {
        rwi_words_clear(&line.unknown);
    }
    return rwi_draft_finish(&line.draft, options, status);
}

bool rw_options_wants_help(const rw_options *options)
{
    return options && options->wants_help;
}

const char *const *rw_options_unknown(const rw_options *options, size_t *count)
{
    static const rwi_words none;
    const rwi_words *unknown = options ? &options->unknown : &none;
    if (count)
        *count = unknown->count;
    return rwi_words_view(unknown);
}
