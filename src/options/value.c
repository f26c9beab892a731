#include "options/value.h"

#include "base/memory.h"
#include "base/printable.h"
#include "base/secrets.h"
#include "options/credentials.h"
#include "options/stream.h"

#include <rankwise/env.h>

#include <stdlib.h>
#include <string.h>

/* In "1,500 2,500" the commas do not part the items, so each word stays whole, and is refused. */
static rw_status split_integers(rwi_words *words, const char *text)
{
    rwi_words spaced = {0};
    rw_status status = rwi_words_split(&spaced, text, RWI_BLANKS);
    for (size_t i = 0; i < spaced.count && status == RW_OK; i++) {
        bool whole = spaced.count > 1 && rwi_number_is_grouped(spaced.items[i]);
        status = rwi_words_split(words, spaced.items[i], whole ? "" : ",");
    }
    rwi_words_clear(&spaced);
    return status;
}

rw_status rwi_words_add_value(rwi_words *words, const rw_option *row, const char *text)
{
    if (!rwi_option_is_list(row))
        return rwi_words_add(words, text, strlen(text));
    return row->type == RW_OPTION_INTEGERS ? split_integers(words, text) : rwi_words_split(words, text, ",");
}

void rwi_print_joined(FILE *file, const char *words, const char *between)
{
    for (const char *gap = ""; *(words += strspn(words, " ")); gap = between) {
        size_t length = strcspn(words, " ");
        fprintf(file, "%s%.*s", gap, (int)length, words);
        words += length;
    }
}

/* The word of `words` that `text` spells, in any case and with any blanks around it, or NULL. */
static const char *find_word(const char *words, const char *text)
{
    text += strspn(text, RWI_BLANKS);
    while (*(words += strspn(words, " "))) {
        size_t length = strcspn(words, " ");
        if (strncasecmp(words, text, length) == 0 && !text[length + strspn(text + length, RWI_BLANKS)])
            return words;
        words += length;
    }
    return NULL;
}

bool rwi_option_print_bounds(FILE *file, const rw_option *row)
{
    const char *bounds[][2] = {
        {"at least", row->min}, {"above", row->above}, {"at most", row->max}, {"below", row->below}};
    bool printed = false;
    for (size_t i = 0; i < RWI_COUNT(bounds); i++) {
        if (bounds[i][1]) {
            fprintf(file, "%s%s %s", printed ? " and " : "", bounds[i][0], bounds[i][1]);
            printed = true;
        }
    }
    return printed;
}

static bool within_bounds(const rw_option *row, rwi_number number)
{
    const struct {
        const char *text;
        int least, most; /* What the comparison with it may give. */
    } bounds[] = {{row->min, 0, 1}, {row->above, 1, 1}, {row->max, -1, 0}, {row->below, -1, -1}};
    for (size_t i = 0; i < RWI_COUNT(bounds); i++) {
        rwi_number bound;
        if (!bounds[i].text || rwi_number_parse(row->type, bounds[i].text, &bound) != RW_OK)
            continue;
        int order = rwi_number_compare(row->type, number, bound);
        if (order < bounds[i].least || order > bounds[i].most)
            return false;
    }
    return true;
}

static rw_status add_number(const rw_option *row, const char *text, rwi_value *value)
{
    RWI_TRY(rwi_number_parse(row->type, text, &value->number));
    if (!within_bounds(row, value->number)) {
        rwi_stream bounds;
        RWI_TRY(rwi_stream_open(&bounds));
        rwi_option_print_bounds(bounds.file, row);
        return rwi_stream_complain(&bounds, RW_ERR_INVALID, "it must be ", "");
    }
    if (value->integers)
        value->integers[value->items.count] = value->number.integer;
    char canonical[RWI_NUMBER_BYTES];
    rwi_number_print(row->type, value->number, canonical);
    return rwi_words_add(&value->items, canonical, strlen(canonical));
}

static rw_status add_truth(const char *text, bool negated, rwi_value *value)
{
    bool on;
    if (rw_bool_parse(text, &on) != RW_OK)
        return rwi_fail(RW_ERR_INVALID, "give true or false");
    value->number.integer = on != negated;
    const char *canonical = on != negated ? "true" : "false";
    return rwi_words_add(&value->items, canonical, strlen(canonical));
}

static rw_status add_choice(const rw_option *row, const char *text, rwi_value *value)
{
    const char *choice = find_word(row->choices, text);
    if (choice)
        return rwi_words_add(&value->items, choice, strcspn(choice, " "));
    rwi_stream choices;
    RWI_TRY(rwi_stream_open(&choices));
    rwi_print_joined(choices.file, row->choices, ", ");
    return rwi_stream_complain(&choices, RW_ERR_INVALID, "choose one of ", "");
}

static rw_status add_text(const char *text, rwi_value *value)
{
    if (!rwi_is_utf8(text))
        return rwi_fail(RW_ERR_INVALID, "it must be UTF-8");
    return rwi_words_add(&value->items, text, strlen(text));
}

static rw_status add_path(const char *text, rwi_value *value)
{
    char *path;
    RWI_TRY(rw_path_expand(text, &path));
    rw_status status = add_text(path, value);
    free(path);
    return status;
}

static bool holds_text(const rw_option *row)
{
    return row->type == RW_OPTION_TEXT || row->type == RW_OPTION_TEXTS;
}

static rw_status add_item(const rw_option *row, rwi_given given, size_t index, rwi_value *value)
{
    const char *text = given.items[index];
    if (row->type == RW_OPTION_FLAG)
        return add_truth(text, given.negated, value);
    if (row->type == RW_OPTION_CHOICE)
        return add_choice(row, text, value);
    if (holds_text(row))
        return !given.verbatim && rwi_option_takes_as_path(row, text) ? add_path(text, value)
                                                                      : add_text(text, value);
    if (index > 0)
        RWI_TRY(rwi_number_check_neighbours(given.items[index - 1], text));
    return add_number(row, text, value);
}

/* Escapes more than JSON asks, because a YAML reader refuses some characters and folds others. */
static bool print_quoted(FILE *file, const char *text)
{
    bool printed = fputc('"', file) >= 0;
    uint32_t c;
    for (size_t length; *text && (length = rwi_decode_character(text, &c)); text += length) {
        if (rwi_steers_terminal(c) || c == 0xFEFF || c == 0xFFFE || c == 0xFFFF)
            printed &= fprintf(file, "\\u%04x", (unsigned)c) > 0;
        else
            printed &= fprintf(file, "%s%.*s", c == '"' || c == '\\' ? "\\" : "", (int)length, text) > 0;
    }
    return printed && fputc('"', file) >= 0;
}

static bool print_hiding(FILE *file, const rw_option *row, size_t index, rwi_value *value)
{
    const char *text = value->items.items[index];
    char *shown = rwi_option_hide(row, &value->items, index);
    if (!shown)
        return false;
    value->hides |= strcmp(shown, text) != 0;
    value->hides_all &= strcmp(shown, text) != 0 && strcmp(shown, RWI_HIDDEN) == 0;
    bool printed = print_quoted(file, shown);
    free(shown);
    return printed;
}

static rw_status render_json(const rw_option *row, rwi_value *value)
{
    bool quoted =
        row->type == RW_OPTION_CHOICE || (row->type == RW_OPTION_SEED && value->number.seed > INT64_MAX);
    value->hides_all = holds_text(row) && value->items.count > 0;
    rwi_stream json;
    RWI_TRY(rwi_stream_open(&json));
    bool printed = fputs(rwi_option_is_list(row) ? "[" : "", json.file) >= 0;
    for (size_t i = 0; i < value->items.count && printed; i++) {
        const char *item = value->items.items[i];
        printed =
            fputs(i ? ", " : "", json.file) >= 0 && (holds_text(row) ? print_hiding(json.file, row, i, value)
                                                     : quoted        ? print_quoted(json.file, item)
                                                                     : fputs(item, json.file) >= 0);
    }
    printed &= fputs(rwi_option_is_list(row) ? "]" : "", json.file) >= 0;
    RWI_TRY(rwi_stream_close(&json, RW_OK, &value->json));
    return printed ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for a value");
}

/* Code and flags name the option themselves, so only other origins need saying. */
static rw_status name_in_failure(const rw_option *row, rwi_given given, rw_status status)
{
    if (given.source == RW_SOURCE_FLAG)
        return rwi_fail(status, "%s %s", given.origin, rw_last_error());
    if (given.source == RW_SOURCE_CODE)
        return rwi_fail(status, "%s %s", row->name, rw_last_error());
    return rwi_fail(status, "%s: %s %s", given.origin, row->name, rw_last_error());
}

static rw_status add_items(const rw_option *row, rwi_given given, rwi_value *value)
{
    for (size_t i = 0; i < given.count; i++) {
        rw_status status = add_item(row, given, i, value);
        if (status == RW_OK)
            continue;
        /* Credentials are hidden before the cut, which could leave one past recognising. */
        const char *text = rwi_option_takes_as_secret(row, given.items[i]) ? RWI_HIDDEN : given.items[i];
        rwi_record("cannot be \"%.200s\"; %s", rwi_printable(text).text, rw_last_error());
        return name_in_failure(row, given, status);
    }
    return RW_OK;
}

/* A default may name a variable that only those who rely on it need to set. */
static rw_status put_off_failure(const rw_option *row, rwi_given given, rwi_value *value)
{
    value->problem = rwi_strdup(rw_last_error());
    rwi_words_clear(&value->items);
    given.verbatim = true;
    return value->problem ? add_items(row, given, value) : RW_ERR_NOMEM;
}

static rw_status keep_as_typed(rwi_given given, rwi_value *value)
{
    bool changed = false;
    for (size_t i = 0; i < given.count; i++)
        changed |= strcmp(given.items[i], value->items.items[i]) != 0;
    return changed ? rwi_words_append(&value->typed, given.items, given.count) : RW_OK;
}

static rw_status fill(const rw_option *row, rwi_given given, rwi_value *value)
{
    size_t wanted = rwi_option_is_list(row) ? (size_t)row->count : 1;
    if (wanted != 0 && given.count != wanted) {
        rwi_record("takes %zu value%s%s%s, not %zu", wanted, wanted == 1 ? "" : "s", row->metavar ? ", " : "",
                   row->metavar ? row->metavar : "", given.count);
        return name_in_failure(row, given, RW_ERR_INVALID);
    }
    value->source = given.source;
    value->origin = rwi_strdup(given.origin);
    if (!value->origin)
        return RW_ERR_NOMEM;
    if (row->type == RW_OPTION_INTEGERS) {
        value->integers = rwi_calloc(given.count, sizeof *value->integers);
        if (!value->integers)
            return RW_ERR_NOMEM;
    }
    rw_status status = add_items(row, given, value);
    if (status == RW_ERR_INVALID && holds_text(row) && given.source == RW_SOURCE_DEFAULT)
        status = put_off_failure(row, given, value);
    if (status == RW_OK && holds_text(row))
        status = keep_as_typed(given, value);
    return status == RW_OK ? render_json(row, value) : status;
}

rw_status rwi_value_parse(const rw_option *row, rwi_given given, rwi_value *out)
{
    *out = (rwi_value){0};
    rw_status status = fill(row, given, out);
    if (status != RW_OK)
        rwi_value_clear(out);
    return status;
}

rw_status rwi_value_parse_text(const rw_option *row, rwi_given given, const char *text, rwi_value *out)
{
    *out = (rwi_value){0};
    rwi_words words = {0};
    rw_status status = rwi_words_add_value(&words, row, text);
    given.items = rwi_words_view(&words);
    given.count = words.count;
    if (status == RW_OK)
        status = rwi_value_parse(row, given, out);
    rwi_words_clear(&words);
    return status;
}

rw_status rwi_value_copy(const rw_option *row, const rwi_value *value, rwi_value *out)
{
    *out = (rwi_value){0};
    if (value->source == RW_SOURCE_UNSET)
        return RW_OK;
    rwi_given given = {value->source,      value->origin,   false, rwi_words_view(&value->items),
                       value->items.count, .verbatim = true};
    RWI_TRY(rwi_value_parse(row, given, out));
    rw_status status = rwi_words_append(&out->typed, rwi_words_view(&value->typed), value->typed.count);
    if (status == RW_OK && value->problem && !(out->problem = rwi_strdup(value->problem)))
        status = RW_ERR_NOMEM;
    if (status != RW_OK)
        rwi_value_clear(out);
    return status;
}

void rwi_value_clear(rwi_value *value)
{
    rwi_words_clear(&value->items);
    rwi_words_clear(&value->typed);
    free(value->problem);
    free(value->origin);
    free(value->integers);
    free(value->json);
    *value = (rwi_value){0};
}

void rwi_value_move(rwi_value *value, rwi_value *target)
{
    rwi_value_clear(target);
    *target = *value;
    *value = (rwi_value){0};
}
