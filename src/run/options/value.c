#include "run/options/value.h"

#include "base/memory.h"
#include "run/options/stream.h"

#include <rankwise/env.h>

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define BLANKS " \t\r\n"

rw_status rwi_words_add(rwi_words *words, const char *text, size_t length)
{
    RWI_TRY(rwi_reserve(&words->items, &words->capacity, words->count + 2, sizeof *words->items));
    char *copy = words->items[words->count] = rwi_calloc(length + 1, 1);
    if (!copy)
        return RW_ERR_NOMEM;
    memcpy(copy, text, length);
    words->items[++words->count] = NULL;
    return RW_OK;
}

rw_status rwi_words_split(rwi_words *words, const char *text, const char *separators)
{
    while (text && *(text += strspn(text, BLANKS))) {
        size_t piece = strcspn(text, separators), length = piece;
        while (length > 0 && strchr(BLANKS, text[length - 1]))
            length--;
        if (length > 0)
            RWI_TRY(rwi_words_add(words, text, length));
        text += piece + (text[piece] != '\0');
    }
    return RW_OK;
}

rw_status rwi_words_add_value(rwi_words *words, const rw_option *row, const char *text)
{
    if (!rwi_option_is_list(row))
        return rwi_words_add(words, text, strlen(text));
    return rwi_words_split(words, text, row->type == RW_OPTION_INTEGERS ? "," BLANKS : ",");
}

const char *const *rwi_words_view(const rwi_words *words)
{
    static const char *const none[] = {NULL};
    return words->count > 0 ? (const char *const *)words->items : none;
}

void rwi_words_clear(rwi_words *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->items[i]);
    free(words->items);
    *words = (rwi_words){0};
}

void rwi_print_joined(FILE *file, const char *words, const char *between)
{
    for (const char *gap = ""; *(words += strspn(words, " ")); gap = between) {
        size_t length = strcspn(words, " ");
        fprintf(file, "%s%.*s", gap, (int)length, words);
        words += length;
    }
}

/* The word of `words` that `text` spells in any case, or NULL. */
static const char *find_word(const char *words, const char *text)
{
    while (*(words += strspn(words, " "))) {
        size_t length = strcspn(words, " ");
        if (length == strlen(text) && strncasecmp(words, text, length) == 0)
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
        return rwi_words_add(&value->items, choice, strlen(text));
    rwi_stream choices;
    RWI_TRY(rwi_stream_open(&choices));
    rwi_print_joined(choices.file, row->choices, ", ");
    return rwi_stream_complain(&choices, RW_ERR_INVALID, "choose one of ", "");
}

/* Steps over one character. Negative for bytes that are not UTF-8. */
static int32_t next_character(const char **text)
{
    int32_t character;
    ssize_t length = utf8proc_iterate((const uint8_t *)*text, (ssize_t)strnlen(*text, 4), &character);
    *text += RWI_MAX(length, 1);
    return character;
}

static rw_status add_text(const char *text, rwi_value *value)
{
    for (const char *rest = text; *rest;)
        if (next_character(&rest) < 0)
            return rwi_fail(RW_ERR_INVALID, "it must be UTF-8");
    return rwi_words_add(&value->items, text, strlen(text));
}

static rw_status add_item(const rw_option *row, const char *text, bool negated, rwi_value *value)
{
    switch (row->type) {
    case RW_OPTION_FLAG:
        return add_truth(text, negated, value);
    case RW_OPTION_CHOICE:
        return add_choice(row, text, value);
    case RW_OPTION_TEXT:
    case RW_OPTION_TEXTS:
        return add_text(text, value);
    default:
        return add_number(row, text, value);
    }
}

/* Escapes more than JSON asks, because a YAML reader refuses some characters and folds others. */
static void print_quoted(FILE *file, const char *text)
{
    fputc('"', file);
    while (*text) {
        const char *start = text;
        int32_t c = next_character(&text);
        bool control = c < 0x20 || (c >= 0x7F && c <= 0x9F);
        if (control || c == 0x2028 || c == 0x2029 || c == 0xFEFF || c == 0xFFFE || c == 0xFFFF)
            fprintf(file, "\\u%04x", (unsigned)c);
        else
            fprintf(file, "%s%.*s", c == '"' || c == '\\' ? "\\" : "", (int)(text - start), start);
    }
    fputc('"', file);
}

static rw_status render_json(const rw_option *row, rwi_value *value)
{
    bool quoted = row->type == RW_OPTION_TEXT || row->type == RW_OPTION_TEXTS ||
                  row->type == RW_OPTION_CHOICE ||
                  (row->type == RW_OPTION_SEED && value->number.seed > INT64_MAX);
    rwi_stream json;
    RWI_TRY(rwi_stream_open(&json));
    fputs(rwi_option_is_list(row) ? "[" : "", json.file);
    for (size_t i = 0; i < value->items.count; i++) {
        fputs(i ? ", " : "", json.file);
        if (quoted)
            print_quoted(json.file, value->items.items[i]);
        else
            fputs(value->items.items[i], json.file);
    }
    fputs(rwi_option_is_list(row) ? "]" : "", json.file);
    return rwi_stream_close(&json, &value->json);
}

static rw_status fill(const rw_option *row, rwi_given given, rwi_value *value)
{
    /* Code and flags name the option themselves, so only other origins need saying. */
    bool placed = given.source != RW_SOURCE_CODE && given.source != RW_SOURCE_FLAG;
    const char *place = placed ? given.origin : "", *gap = placed ? ": " : "";
    const char *name = given.source == RW_SOURCE_FLAG ? given.origin : row->name;

    size_t wanted = rwi_option_is_list(row) ? (size_t)row->count : 1;
    if (wanted != 0 && given.count != wanted)
        return rwi_fail(RW_ERR_INVALID, "%s%s%s takes %zu value%s%s%s, not %zu", place, gap, name, wanted,
                        wanted == 1 ? "" : "s", row->metavar ? ", " : "", row->metavar ? row->metavar : "",
                        given.count);
    value->source = given.source;
    value->origin = rwi_strdup(given.origin);
    if (!value->origin)
        return RW_ERR_NOMEM;
    if (row->type == RW_OPTION_INTEGERS) {
        value->integers = rwi_calloc(given.count, sizeof *value->integers);
        if (!value->integers)
            return RW_ERR_NOMEM;
    }
    for (size_t i = 0; i < given.count; i++) {
        rw_status status = add_item(row, given.items[i], given.negated, value);
        if (status != RW_OK)
            return rwi_fail(status, "%s%s%s cannot be \"%.200s\"; %s", place, gap, name, given.items[i],
                            rw_last_error());
    }
    return render_json(row, value);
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
    rwi_given given = {value->source, value->origin, false, rwi_words_view(&value->items),
                       value->items.count};
    return value->source == RW_SOURCE_UNSET ? RW_OK : rwi_value_parse(row, given, out);
}

void rwi_value_clear(rwi_value *value)
{
    rwi_words_clear(&value->items);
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
