/* GPT-2's pattern, 's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+, twice: a piece
 * at a time, and as arithmetic on the masks of a whole window. A byte that is not UTF-8 is a symbol. */
#include "text/bpe.h"
#include "text/utf8.h"

#include <utf8proc.h>

typedef enum char_class {
    LETTER,
    NUMBER,
    WHITE,
    SPACE,
    APOSTROPHE,
    SYMBOL
} char_class;

/* One of LETTER, NUMBER, WHITE and SYMBOL. */
static char_class classify(int32_t code)
{
    if (rwi_is_white(code))
        return WHITE;
    utf8proc_category_t category = utf8proc_category(code);
    if (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO)
        return LETTER;
    return category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO ? NUMBER : SYMBOL;
}

/* The length of the contraction that `text`, an apostrophe, begins, or 0. */
static size_t contraction_bytes(const uint8_t *text, size_t bytes)
{
    uint8_t first = bytes > 1 ? text[1] : 0, second = bytes > 2 ? text[2] : 0;
    if (first == 's' || first == 't' || first == 'm' || first == 'd')
        return 2;
    return ((first == 'r' || first == 'v') && second == 'e') || (first == 'l' && second == 'l') ? 3 : 0;
}

/* Stops once it is sure that the piece is past the limit. */
static size_t piece_bytes(const uint8_t *text, size_t bytes)
{
    if (text[0] == '\'' && contraction_bytes(text, bytes))
        return contraction_bytes(text, bytes);
    size_t at = text[0] == ' ' && bytes > 1 ? 1 : 0;
    rwi_char last = rwi_utf8_first(text + at, bytes - at);
    char_class run = classify(last.code);
    for (at += last.bytes; at < bytes && at <= RW_TOKENIZER_MAX_PIECE_BYTES + RWI_LOOKAHEAD_BYTES;) {
        rwi_char next = rwi_utf8_first(text + at, bytes - at);
        if (next.code != last.code && classify(next.code) != run)
            return run == WHITE && at > last.bytes ? at - last.bytes : at;
        last = next;
        at += next.bytes;
    }
    return at;
}

/* Gives every byte of a wide character that character's class. */
static void classify_wide(rwi_window *window, size_t block)
{
    rwi_scan_masks *masks = &window->masks[block];
    while (masks->wide) {
        size_t bit = (size_t)__builtin_ctzll(masks->wide), at = 64 * block + bit;
        rwi_char wide = rwi_utf8_wide_char(window->text + at, window->bytes - at);
        char_class class = classify(wide.code);
        uint64_t span = ((uint64_t)1 << wide.bytes) - 1;
        uint64_t here = span << bit, beyond = span >> 1 >> (63 - bit);
        masks[0].wide &= ~here;
        masks[1].wide &= ~beyond;
        if (class != SYMBOL) {
            masks[0].in_class[class] |= here;
            masks[1].in_class[class] |= beyond;
        }
    }
}

static void set_start(rwi_window *window, size_t at, bool value)
{
    uint64_t bit = (uint64_t)1 << at % 64;
    window->starts[at / 64] = (window->starts[at / 64] & ~bit) | (value ? bit : 0);
}

/* A bit for each byte that follows one of `class`. */
static inline uint64_t after(const rwi_scan_masks *here, const rwi_scan_masks *before, char_class class)
{
    return here->in_class[class] << 1 | before->in_class[class] >> 63;
}

/* A piece begins where the class changes, except after a space, and at the last character of whitespace that
 * something follows. */
static void mark_runs(rwi_window *window, size_t block)
{
    static const rwi_scan_masks nothing;
    const rwi_scan_masks *here = &window->masks[block], *before = block ? here - 1 : &nothing;
    uint64_t changes = 0;
    for (char_class class = LETTER; class <= WHITE; class ++)
        changes |= here->in_class[class] ^ after(here, before, class);
    uint64_t white = here->in_class[WHITE];
    uint64_t last_white = white & ~(white >> 1 | here[1].in_class[WHITE] << 63);
    window->starts[block] = (changes & ~after(here, before, SPACE)) | last_white;

    /* A wide character begins before its last byte. */
    for (uint64_t rest = last_white & ~here->in_class[SPACE]; rest; rest &= rest - 1) {
        size_t end = 64 * block + (size_t)__builtin_ctzll(rest) + 1;
        if (window->text[end - 1] >= 0x80) {
            set_start(window, end - 1, false);
            set_start(window, end - rwi_utf8_last(window->text, end).bytes, true);
        }
    }
}

static void mark_contractions(rwi_window *window, size_t block)
{
    for (uint64_t rest = window->masks[block].in_class[APOSTROPHE] & window->starts[block]; rest;
         rest &= rest - 1) {
        size_t at = 64 * block + (size_t)__builtin_ctzll(rest);
        size_t bytes = contraction_bytes(window->text + at, window->bytes - at);
        if (bytes) {
            set_start(window, at + 1, false);
            set_start(window, at + bytes, true);
        }
    }
}

static void mark_starts(rwi_window *window)
{
    window->masks[window->blocks] = (rwi_scan_masks){.in_class[WHITE] = UINT64_MAX};
    window->starts[window->blocks] = 0;
    for (size_t block = 0; block < window->blocks; block++)
        classify_wide(window, block);
    for (size_t block = 0; block < window->blocks; block++)
        mark_runs(window, block);
    window->starts[0] |= 1;
    for (size_t block = 0; block < window->blocks; block++)
        mark_contractions(window, block);
}

void rwi_bpe_init_splitter(rwi_model *model)
{
    for (uint8_t ascii = 0; ascii < 0x80; ascii++) {
        if (classify(ascii) != SYMBOL)
            rwi_scan_table_add(&model->classes, (int)classify(ascii), ascii);
    }
    rwi_scan_table_add(&model->classes, SPACE, ' ');
    rwi_scan_table_add(&model->classes, APOSTROPHE, '\'');
    model->mark_starts = mark_starts;
    model->piece_bytes = piece_bytes;
}
