/* A piece here ends at ASCII whitespace, which it includes, or at ASCII punctuation. It may hold several
 * words: only a piece that is not in the cache is normalised and split for good. */
#include "text/wordpiece.h"

#include "base/memory.h"
#include "text/utf8.h"

#include <string.h>
#include <utf8proc.h>

enum {
    BLANK,
    PUNCTUATION,
    CLASS_COUNT
};

typedef struct word {
    const rwi_wordpiece *wordpiece;
    int32_t *ids;
    size_t length;    /* Goes on counting past the limit. */
    size_t sort_from; /* Marks do not move before this character. */
    rwi_bert_char chars[RWI_MAX_WORD_CHARS];
} word;

/* Greedy longest matches. The prefix is written over what has been matched already, or before `text`. */
static bool match_tokens(word *current, uint8_t *text, size_t bytes)
{
    const rwi_wordpiece *wordpiece = current->wordpiece;
    int32_t *ids = current->ids;
    for (size_t at = 0, prefix_bytes = 0; at < bytes; prefix_bytes = strlen(wordpiece->prefix)) {
        uint8_t *spelling = text + at - prefix_bytes;
        memcpy(spelling, wordpiece->prefix, prefix_bytes);
        size_t take = RWI_MIN(bytes - at, wordpiece->vocab->longest_bytes);
        for (*ids = RW_NO_TOKEN; take > 0; take--) {
            bool ends_a_char = at + take == bytes || (text[at + take] & 0xC0) != 0x80;
            if (ends_a_char && (*ids = rwi_vocab_find(wordpiece->vocab, spelling, prefix_bytes + take)) >= 0)
                break;
        }
        if (take == 0)
            return false;
        at += take;
        ids++;
    }
    current->ids = ids;
    return true;
}

static void finish_word(word *current)
{
    uint8_t buffer[RWI_MAX_PREFIX_BYTES + 4 * RWI_MAX_WORD_CHARS];
    uint8_t *text = buffer + RWI_MAX_PREFIX_BYTES;
    size_t bytes = 0;
    bool fits = current->length <= current->wordpiece->max_word_chars;
    for (size_t i = 0; fits && i < current->length; i++) {
        if (current->chars[i].code < 0x80)
            text[bytes++] = (uint8_t)current->chars[i].code;
        else
            bytes += (size_t)utf8proc_encode_char(current->chars[i].code, text + bytes);
    }
    if (!fits || !match_tokens(current, text, bytes))
        *current->ids++ = current->wordpiece->unknown_id;
    current->length = current->sort_from = 0;
}

static inline void append_char(word *current, rwi_bert_char next)
{
    size_t at = current->length++;
    if (at >= current->wordpiece->max_word_chars)
        return;
    for (; next.mark_order && at > current->sort_from && current->chars[at - 1].mark_order > next.mark_order;
         at--)
        current->chars[at] = current->chars[at - 1];
    current->chars[at] = next;
}

static void add_normalized(word *current, rwi_bert_char next)
{
    if (next.code < 0) {
        if (next.mark_order == 0)
            current->sort_from = current->length;
    } else if (rwi_bert_is_punctuation(&current->wordpiece->rules, next.code)) {
        finish_word(current);
        append_char(current, next);
        finish_word(current);
    } else {
        append_char(current, next);
    }
}

/* Returns the width of the character at piece[at]. */
static size_t add_raw(word *current, const uint8_t *piece, size_t bytes, size_t at)
{
    const rwi_bert_rules *rules = &current->wordpiece->rules;
    rwi_char raw = rwi_utf8_first(piece + at, bytes - at);
    bool is_invalid = raw.code == RWI_REPLACEMENT_CHARACTER && raw.bytes == 1;
    if (is_invalid || (raw.code != ' ' && rwi_bert_drops(rules, raw.code)))
        return raw.bytes;
    if (rwi_is_white(raw.code)) {
        finish_word(current);
        return raw.bytes;
    }
    bool stands_alone = rwi_bert_isolates(rules, raw.code);
    if (stands_alone)
        finish_word(current);
    rwi_bert_char normalized[RWI_BERT_MAX_EXPANSION];
    size_t count = rwi_bert_normalize(rules, piece, bytes, at, normalized);
    for (size_t i = 0; i < count; i++)
        add_normalized(current, normalized[i]);
    if (stands_alone)
        finish_word(current);
    return raw.bytes;
}

static rw_status encode_piece(const rwi_model *model, const uint8_t *piece, size_t bytes, int32_t **cursor)
{
    word current;
    current.wordpiece = (const rwi_wordpiece *)model;
    current.ids = *cursor;
    current.length = current.sort_from = 0;
    for (size_t at = 0; at < bytes;) {
        uint8_t plain = piece[at] < 0x80 ? current.wordpiece->plain_ascii[piece[at]] : 0;
        if (plain)
            append_char(&current, (rwi_bert_char){plain, 0});
        at += plain ? 1 : add_raw(&current, piece, bytes, at);
    }
    finish_word(&current);
    *cursor = current.ids;
    return RW_OK;
}

/* Vertical tabs and form feeds are not among these: as control characters, they vanish from inside words. */
static bool is_blank(uint8_t byte)
{
    return byte == ' ' || byte == '\t' || byte == '\n' || byte == '\r';
}

static size_t piece_bytes(const rwi_model *model, const uint8_t *text, size_t bytes)
{
    const uint8_t *classes = model->classes.by_byte;
    size_t at = classes[text[0]] >> PUNCTUATION & 1;
    while (at < bytes && !classes[text[at]] && !classes[text[0]])
        at++;
    while (at < bytes && is_blank(text[at]))
        at++;
    return at;
}

static void mark_starts(const rwi_model *model, rwi_window *window)
{
    (void)model;
    uint64_t carried = 0;
    for (size_t block = 0; block < window->blocks; block++) {
        uint64_t blank = window->masks[block].in_class[BLANK];
        uint64_t punctuation = window->masks[block].in_class[PUNCTUATION];
        window->starts[block] = window->anchors[block] =
            punctuation | (~blank & ((blank | punctuation) << 1 | carried));
        window->doubts[block] = 0;
        carried = (blank | punctuation) >> 63;
    }
}

void rwi_wordpiece_init(rwi_wordpiece *wordpiece)
{
    const rwi_bert_rules *rules = &wordpiece->rules;
    bool forms_final_sigma = rules->megatron && rules->lowercase;
    for (uint8_t ascii = 0; ascii < 0x80; ascii++) {
        if (is_blank(ascii)) {
            rwi_scan_table_add(&wordpiece->model.classes, BLANK, ascii);
        } else if (rwi_bert_is_punctuation(rules, ascii)) {
            /* A sigma's form depends on what lies beyond some punctuation, so no piece may end there. */
            if (!forms_final_sigma || !rwi_is_case_ignorable(ascii))
                rwi_scan_table_add(&wordpiece->model.classes, PUNCTUATION, ascii);
        } else if (ascii > ' ' && ascii < 0x7F) {
            wordpiece->plain_ascii[ascii] = rules->lowercase ? (uint8_t)utf8proc_tolower(ascii) : ascii;
        }
    }
    wordpiece->model.classes.class_count = CLASS_COUNT;
    wordpiece->model.mark_starts = mark_starts;
    wordpiece->model.piece_bytes = piece_bytes;
    wordpiece->model.encode_piece = encode_piece;
}
