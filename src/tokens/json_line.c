/* No rule of the grammar accepts the LF after the line, so that stops every scan. */
#include "tokens/json_line.h"

#include "base/memory.h"

#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#define MAX_DEPTH 200

typedef struct parser {
    char *line, *at, *end;
} parser;

/* The inside of a string, as written. */
typedef struct span {
    char *text;
    size_t bytes;
    bool has_escapes;
} span;

/* What the top level is searched for. */
typedef struct search {
    const char *key;
    span value;
    char *value_start;
    bool found;
    const char *first_key;
    size_t first_key_bytes;
} search;

static rw_status expected(const parser *json, const char *what)
{
    return rwi_fail(
        RW_ERR_FORMAT, "bad JSON: expected %s at byte %zu%s", what, (size_t)(json->at - json->line) + 1,
        json->at == json->end ? ", where the line ends; JSON Lines has one whole object on each line" : "");
}

static void skip_blanks(parser *json)
{
    while (*json->at == ' ' || *json->at == '\t' || *json->at == '\r')
        json->at++;
}

static bool accept(parser *json, char character)
{
    bool found = *json->at == character;
    json->at += found;
    return found;
}

static bool accept_after_blanks(parser *json, char character)
{
    skip_blanks(json);
    return accept(json, character);
}

/* -1 unless four hexadecimal digits follow. */
static int32_t hex_quad(const char *text)
{
    int32_t value = 0;
    for (int i = 0; i < 4; i++) {
        int letter = text[i] | 0x20;
        if (text[i] >= '0' && text[i] <= '9')
            value = value * 16 + (text[i] - '0');
        else if (letter >= 'a' && letter <= 'f')
            value = value * 16 + (letter - 'a' + 10);
        else
            return -1;
    }
    return value;
}

/* What a backslash and `letter` stand for, or 0. */
static char short_escape(char letter)
{
    static const char meanings[128] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                       ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
    return meanings[(uint8_t)letter < 128 ? (uint8_t)letter : 0];
}

/* The next quote, backslash or control character, found eight bytes at a time. */
static char *skip_plain(char *at, const char *end)
{
    const uint64_t ones = 0x0101010101010101u;
    for (; end - at >= 8; at += 8) {
        uint64_t word;
        memcpy(&word, at, sizeof word);
        uint64_t borrows = ((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones) | (word - ones * ' ');
        uint64_t found = borrows & ~word & ones * 0x80;
        if (found)
            return at + __builtin_ctzll(found) / 8;
    }
    while (*at != '"' && *at != '\\' && (uint8_t)*at >= ' ')
        at++;
    return at;
}

static rw_status parse_string(parser *json, span *out)
{
    if (!accept_after_blanks(json, '"'))
        return expected(json, "a string in double quotes");
    *out = (span){.text = json->at};
    while (*(json->at = skip_plain(json->at, json->end)) == '\\') {
        out->has_escapes = true;
        bool is_unicode = json->at[1] == 'u';
        if (is_unicode ? hex_quad(json->at + 2) < 0 : !short_escape(json->at[1]))
            return expected(json, "a valid escape");
        json->at += is_unicode ? 6 : 2;
    }
    out->bytes = (size_t)(json->at - out->text);
    if (accept(json, '"'))
        return RW_OK;
    return expected(json,
                    json->at == json->end ? "a closing quote" : "an escape in place of a control character");
}

/* Half a surrogate pair is not text. */
static rw_status unescape(span *string)
{
    const char *in = string->text, *end = in + string->bytes;
    char *out = string->text;
    while (string->has_escapes && in < end) {
        if (*in != '\\') {
            const char *escape = memchr(in, '\\', (size_t)(end - in));
            size_t plain = (size_t)((escape ? escape : end) - in);
            memmove(out, in, plain);
            out += plain;
            in += plain;
        } else if (in[1] != 'u') {
            *out++ = short_escape(in[1]);
            in += 2;
        } else {
            int32_t code = hex_quad(in + 2);
            in += 6;
            int32_t low = in[0] == '\\' && in[1] == 'u' ? hex_quad(in + 2) : 0;
            if ((code & 0xFC00) == 0xD800 && (low & 0xFC00) == 0xDC00) {
                code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
                in += 6;
            } else if ((code & 0xF800) == 0xD800) {
                return rwi_fail(RW_ERR_FORMAT, "invalid Unicode: \\u%04x is half of a surrogate pair",
                                (unsigned)code);
            }
            out += utf8proc_encode_char(code, (uint8_t *)out);
        }
    }
    if (string->has_escapes)
        string->bytes = (size_t)(out - string->text);
    return RW_OK;
}

static bool accept_digits(parser *json)
{
    const char *start = json->at;
    while (*json->at >= '0' && *json->at <= '9')
        json->at++;
    return json->at > start;
}

static rw_status parse_scalar(parser *json)
{
    static const char *const words[] = {"true", "false", "null", "NaN", "Infinity", "-Infinity"};
    for (size_t i = 0; i < RWI_COUNT(words); i++) {
        size_t bytes = strlen(words[i]);
        if ((size_t)(json->end - json->at) >= bytes && memcmp(json->at, words[i], bytes) == 0) {
            json->at += bytes;
            return RW_OK;
        }
    }
    accept(json, '-');
    if (!accept(json, '0') && !accept_digits(json))
        return expected(json, "a value");
    if (accept(json, '.') && !accept_digits(json))
        return expected(json, "a digit");
    if (!accept(json, 'e') && !accept(json, 'E'))
        return RW_OK;
    if (!accept(json, '+'))
        accept(json, '-');
    return accept_digits(json) ? RW_OK : expected(json, "a digit");
}

static rw_status parse_members(parser *json, int depth, search *wanted);

static rw_status parse_value(parser *json, int depth, span *string)
{
    bool is_object = accept_after_blanks(json, '{');
    /* `depth` leaves out the line's own object, and what opens here. */
    if (depth + 2 > MAX_DEPTH && (is_object || *json->at == '['))
        return rwi_fail(RW_ERR_OVERFLOW, "the JSON is nested deeper than the limit of %d", MAX_DEPTH);
    if (is_object)
        return parse_members(json, depth + 1, NULL);
    if (!accept(json, '['))
        return *json->at == '"' ? parse_string(json, string) : parse_scalar(json);
    if (accept_after_blanks(json, ']'))
        return RW_OK;
    do
        RWI_TRY(parse_value(json, depth + 1, &(span){0}));
    while (accept_after_blanks(json, ','));
    return accept(json, ']') ? RW_OK : expected(json, "',' or ']'");
}

static void consider_member(search *wanted, span key, span value, char *value_start)
{
    if (unescape(&key) != RW_OK)
        return;
    if (!wanted->first_key && value.text) {
        wanted->first_key = key.text;
        wanted->first_key_bytes = key.bytes;
    }
    if (key.bytes == strlen(wanted->key) && memcmp(key.text, wanted->key, key.bytes) == 0) {
        wanted->found = true;
        wanted->value = value;
        wanted->value_start = value_start;
    }
}

/* From just inside an object to just past it. */
static rw_status parse_members(parser *json, int depth, search *wanted)
{
    if (accept_after_blanks(json, '}'))
        return RW_OK;
    do {
        span key, value = {0};
        RWI_TRY(parse_string(json, &key));
        if (!accept_after_blanks(json, ':'))
            return expected(json, "':'");
        char *value_start = json->at;
        RWI_TRY(parse_value(json, depth, &value));
        if (wanted)
            consider_member(wanted, key, value, value_start);
    } while (accept_after_blanks(json, ','));
    return accept(json, '}') ? RW_OK : expected(json, "',' or '}'");
}

static rw_status add_text(rwi_texts *texts, span string)
{
    RWI_TRY(unescape(&string));
    RWI_TRY(rwi_reserve(&texts->items, &texts->capacity, texts->count + 1, sizeof *texts->items));
    texts->items[texts->count++] = (rw_corpus_text){string.text, string.bytes};
    return RW_OK;
}

static rw_status not_text(const char *key)
{
    return rwi_fail(RW_ERR_FORMAT, "the key \"%.60s\" does not hold a string, or a list of strings", key);
}

/* Goes over a value again, which is known to be good JSON. */
static rw_status add_list(parser *json, const char *key, rwi_texts *texts)
{
    if (!accept_after_blanks(json, '['))
        return not_text(key);
    while (!accept_after_blanks(json, ']')) {
        span string;
        if (parse_string(json, &string) != RW_OK)
            return not_text(key);
        RWI_TRY(add_text(texts, string));
        accept_after_blanks(json, ',');
    }
    return RW_OK;
}

rw_status rwi_json_line_texts(char *line, size_t bytes, const char *key, rwi_texts *texts)
{
    texts->count = 0;
    parser json = {line, line, line + bytes};
    search wanted = {.key = key};
    if (!accept_after_blanks(&json, '{'))
        return rwi_fail(RW_ERR_FORMAT, "bad JSON: the line is %s; JSON Lines has one object on each line",
                        *json.at == '[' ? "an array" : "not an object");
    RWI_TRY(parse_members(&json, 0, &wanted));
    skip_blanks(&json);
    if (json.at != json.end)
        return expected(&json, "the end of the line");
    if (!wanted.found && wanted.first_key)
        return rwi_fail(RW_ERR_FORMAT,
                        "the key \"%.60s\" is missing; --json-key chooses another, such as \"%.*s\"", key,
                        (int)RWI_MIN(wanted.first_key_bytes, 60), wanted.first_key);
    if (!wanted.found)
        return rwi_fail(RW_ERR_FORMAT, "the key \"%.60s\" is missing", key);
    json.at = wanted.value_start;
    return wanted.value.text ? add_text(texts, wanted.value) : add_list(&json, key, texts);
}
