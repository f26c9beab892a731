/* The patterns a piece at a time, for any text. patterns.c has them as regular expressions. */
#include "text/split.h"

#include "base/memory.h"
#include "text/unicode.h"
#include "text/utf8.h"

#include <rankwise/text.h>

/* A run that gets further is past the limit however it would end, so the rest is not read. */
#define HOPELESS_BYTES (RW_TOKENIZER_MAX_PIECE_BYTES + 4)

/* What an earlier stage has cut apart. To a pattern, the text ends where the zone changes. */
typedef enum zone {
    PLAIN = 0,
    NUMBERS = 1,
    CJK = 2
} zone;

typedef struct reader {
    const uint8_t *text, *kinds;
    size_t bytes;
    unsigned zones; /* Those that are cut out. */
    zone zone;      /* The piece's own. */
} reader;

typedef struct character {
    unsigned kind; /* 0 at the end. */
    uint32_t bytes;
} character;

static inline unsigned kind_of(const reader *in, int32_t code)
{
    return code < RWI_TABLED_CHARS ? in->kinds[code] : rwi_char_kind(code);
}

static inline zone zone_of(const reader *in, int32_t code)
{
    if (kind_of(in, code) == RWI_NUMBER)
        return NUMBERS;
    bool is_cjk = (code >= 0x4E00 && code <= 0x9FA5) || (code >= 0x3040 && code <= 0x30FF);
    return is_cjk && (in->zones & CJK) ? CJK : PLAIN;
}

static inline character peek(const reader *in, size_t at)
{
    if (at >= in->bytes)
        return (character){0, 0};
    rwi_char next = rwi_utf8_first(in->text + at, in->bytes - at);
    if (in->zones && zone_of(in, next.code) != in->zone)
        return (character){0, 0};
    return (character){kind_of(in, next.code), next.bytes};
}

/* The end of the run of these kinds that begins at `at`. */
static inline size_t skip(const reader *in, size_t at, unsigned kinds)
{
    for (character next; (next = peek(in, at)).kind & kinds;)
        at += next.bytes;
    return at;
}

static bool is_newline(uint8_t byte)
{
    return byte == '\n' || byte == '\r';
}

static bool is_ascii_letter(uint8_t byte)
{
    return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'z';
}

size_t rwi_contraction_bytes(const uint8_t *text, size_t bytes, bool any_case)
{
    if (bytes < 2 || text[0] != '\'')
        return 0;
    int fold = any_case ? 0x20 : 0, first = text[1] | fold, second = bytes > 2 ? text[2] | fold : 0;
    if (first == 's' || first == 't' || first == 'm' || first == 'd')
        return 2;
    bool is_long_s = any_case && bytes > 2 && text[1] == 0xC5 && text[2] == 0xBF; /* U+017F folds to s. */
    return ((first == 'r' || first == 'v') && second == 'e') || (first == 'l' && second == 'l') || is_long_s
               ? 3
               : 0;
}

static size_t digits(const reader *in, int most)
{
    size_t at = 0;
    for (character next; most-- > 0 && (next = peek(in, at)).kind == RWI_NUMBER;)
        at += next.bytes;
    return at;
}

/* \s*[\r\n]+|\s+(?!\S)|\s+, of which GPT-2 lacks the first. */
static size_t whitespace(const reader *in, const rwi_pattern *pattern)
{
    size_t end = skip(in, 0, RWI_WHITE);
    if (end > HOPELESS_BYTES || (end == in->bytes && pattern->keeps_final_white))
        return end;
    for (size_t at = pattern->shape == RWI_SHAPE_GPT2 ? 0 : end; at > 0; at--) {
        if (is_newline(in->text[at - 1]))
            return at;
    }
    size_t last_bytes = rwi_utf8_last(in->text, end).bytes;
    return peek(in, end).kind && end > last_bytes ? end - last_bytes : end;
}

/* A run of symbols, with the space before it and the newlines after it. 0 if there is none. */
static size_t symbols(const reader *in, unsigned kinds, bool takes_slashes)
{
    size_t start = in->text[0] == ' ', end = skip(in, start, kinds);
    if (end == start)
        return 0;
    while (peek(in, end).kind && (is_newline(in->text[end]) || (takes_slashes && in->text[end] == '/')))
        end++;
    return end;
}

/* Where a word would begin: after the first character, if that is of a kind that may lead one. */
static size_t word_start(const reader *in, character first, unsigned leading_kinds)
{
    return (first.kind & leading_kinds) && !is_newline(in->text[0]) ? first.bytes : 0;
}

static size_t gpt2_piece(const reader *in, const rwi_pattern *pattern)
{
    size_t contraction = rwi_contraction_bytes(in->text, in->bytes, false), start = in->text[0] == ' ';
    if (contraction)
        return contraction;
    unsigned kind = peek(in, start).kind;
    if (kind == 0 || kind == RWI_WHITE)
        return whitespace(in, pattern);
    if (kind == RWI_NUMBER)
        return skip(in, start, RWI_NUMBER);
    return skip(in, start, kind & RWI_LETTER ? RWI_LETTER : RWI_MARK | RWI_SYMBOL | RWI_CONTROL);
}

static size_t llama_piece(const reader *in, const rwi_pattern *pattern, character first)
{
    size_t end = pattern->contractions ? rwi_contraction_bytes(in->text, in->bytes, true) : 0;
    if (end)
        return end;
    unsigned letters = RWI_LETTER | (pattern->marks_are_letters ? RWI_MARK : 0);
    size_t start = word_start(in, first, ~letters);
    if ((end = skip(in, start, letters)) > start)
        return end;
    end = symbols(in, (RWI_MARK | RWI_SYMBOL | RWI_CONTROL) & ~letters, false);
    return end ? end : whitespace(in, pattern);
}

/* U*w+|U+w*, where caseless letters and marks are both U and w. */
static size_t cased_word_end(const reader *in, size_t at)
{
    const unsigned either = RWI_CASELESS | RWI_MARK;
    size_t either_end = 0;
    character next;
    while ((next = peek(in, at)).kind & (RWI_UPPER | either)) {
        at += next.bytes;
        either_end = next.kind & either ? at : either_end;
    }
    if (next.kind == RWI_LOWER)
        return skip(in, at, RWI_LOWER | either);
    return either_end && at <= HOPELESS_BYTES ? either_end : at;
}

static size_t cased_piece(const reader *in, const rwi_pattern *pattern, character first)
{
    size_t start = word_start(in, first, RWI_WHITE | RWI_SYMBOL | RWI_CONTROL),
           end = cased_word_end(in, start);
    if (end > start)
        return end +
               (pattern->contractions ? rwi_contraction_bytes(in->text + end, in->bytes - end, true) : 0);
    end = symbols(in, RWI_MARK | RWI_SYMBOL | RWI_CONTROL, true);
    return end ? end : whitespace(in, pattern);
}

static size_t deepseek_piece(const reader *in, const rwi_pattern *pattern, character first)
{
    const unsigned letters = RWI_LETTER | RWI_MARK;
    size_t end = 1;
    while (first.kind == RWI_SYMBOL && in->text[0] < 0x80 && end < in->bytes &&
           is_ascii_letter(in->text[end]))
        end++;
    if (end > 1)
        return end;
    size_t start = word_start(in, first, RWI_WHITE | RWI_CONTROL);
    if ((end = skip(in, start, letters)) > start || (end = symbols(in, RWI_SYMBOL, false)) > 0)
        return end;
    if (first.kind == RWI_WHITE)
        return whitespace(in, pattern);
    /* Nothing matches control characters, but for one that leads a word. The gap is a piece. */
    end = skip(in, 0, RWI_CONTROL);
    return peek(in, end).kind & letters ? end - rwi_utf8_last(in->text, end).bytes : end;
}

size_t rwi_split_piece_bytes(const rwi_model *model, const uint8_t *text, size_t bytes)
{
    const rwi_splitter *splitter = (const rwi_splitter *)model;
    const rwi_pattern *pattern = &splitter->pattern;
    reader in = {text, splitter->kinds, RWI_MIN(bytes, HOPELESS_BYTES + 4), 0, PLAIN};
    character first = peek(&in, 0);
    if (first.kind == RWI_NUMBER && pattern->max_digits)
        return digits(&in, pattern->max_digits);
    switch (pattern->shape) {
    case RWI_SHAPE_GPT2:
        in.zones = pattern->max_digits ? NUMBERS : 0;
        return gpt2_piece(&in, pattern);
    case RWI_SHAPE_LLAMA:
        return llama_piece(&in, pattern, first);
    case RWI_SHAPE_CASED:
        return cased_piece(&in, pattern, first);
    default:
        in.zones = NUMBERS | CJK;
        in.zone = zone_of(&in, rwi_utf8_first(text, bytes).code);
        return deepseek_piece(&in, pattern, first);
    }
}
