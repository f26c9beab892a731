/* The patterns as arithmetic on the masks of a whole window. It covers ordinary ASCII, and leaves whatever is
 * rare or awkward in doubt, for split.c to settle. */
#include "text/split.h"

#include "text/unicode.h"

/* A shape uses the first so many. */
enum {
    LETTER,
    DIGIT,
    WHITE,
    SPACE,
    ODD, /* The apostrophe, or for DeepSeek the control characters. */
    NEWLINE,
    UPPER,
    SLASH
};

/* The bytes that follow one of a set, given the set in this block and in the one before. */
static inline uint64_t after(uint64_t here, uint64_t before)
{
    return here << 1 | before >> 63;
}

#define AFTER(class) after(here->in_class[class], before->in_class[class])
#define BEFORE(class) (here->in_class[class] >> 1 | here[1].in_class[class] << 63)

static const rwi_scan_masks nothing;

/* Under every pattern, a piece begins at a space that follows anything but whitespace. */
static inline uint64_t anchors(const rwi_scan_masks *here, const rwi_scan_masks *before)
{
    return here->in_class[SPACE] & ~AFTER(WHITE) & ~after(here->wide, before->wide);
}

static void set_start(rwi_window *window, size_t at, bool value)
{
    uint64_t bit = (uint64_t)1 << at % 64;
    window->starts[at / 64] = (window->starts[at / 64] & ~bit) | (value ? bit : 0);
}

static void mark_contractions(rwi_window *window, bool any_case)
{
    for (size_t block = 0; block < window->blocks; block++) {
        for (uint64_t rest = window->masks[block].in_class[ODD] & window->starts[block]; rest;
             rest &= rest - 1) {
            size_t at = 64 * block + (size_t)__builtin_ctzll(rest);
            size_t bytes = rwi_contraction_bytes(window->text + at, window->bytes - at, any_case);
            if (bytes) {
                set_start(window, at + 1, false);
                set_start(window, at + bytes, true);
            }
        }
    }
}

/* A piece begins where the class changes, except after a space, and at the last character of whitespace that
 * something follows. */
static void mark_gpt2(const rwi_model *model, rwi_window *window)
{
    uint64_t digits_stand_alone = ((const rwi_splitter *)model)->pattern.max_digits ? UINT64_MAX : 0;
    for (size_t block = 0; block < window->blocks; block++) {
        const rwi_scan_masks *here = &window->masks[block], *before = block ? here - 1 : &nothing;
        uint64_t changes = (here->in_class[LETTER] ^ AFTER(LETTER)) | (here->in_class[DIGIT] ^ AFTER(DIGIT)) |
                           (here->in_class[WHITE] ^ AFTER(WHITE));
        uint64_t last_white = here->in_class[WHITE] & ~BEFORE(WHITE) & ~(BEFORE(DIGIT) & digits_stand_alone);
        window->starts[block] = (changes & ~AFTER(SPACE)) | last_white |
                                (here->in_class[DIGIT] & digits_stand_alone) | (block == 0);
        window->anchors[block] = anchors(here, before);
        window->doubts[block] = here->wide;
    }
    mark_contractions(window, false);
}

/* The bytes that are the fourth or later of a run. */
static inline uint64_t past_three(uint64_t here, uint64_t before)
{
    return here & (here << 1 | before >> 63) & (here << 2 | before >> 62) & (here << 3 | before >> 61);
}

/* Llama's shape, and the two that differ little from it. */
static void mark_llama(const rwi_model *model, rwi_window *window)
{
    const rwi_pattern pattern = ((const rwi_splitter *)model)->pattern;
    uint64_t symbol_before = 0, first_symbol_before = 0;
    for (size_t block = 0; block < window->blocks; block++) {
        const rwi_scan_masks *here = &window->masks[block], *before = block ? here - 1 : &nothing;
        uint64_t letter = here->in_class[LETTER], digit = here->in_class[DIGIT],
                 white = here->in_class[WHITE];
        uint64_t newline = here->in_class[NEWLINE], blank = white & ~newline;
        uint64_t symbol = ~(letter | digit | white), after_symbol = after(symbol, symbol_before);

        /* A word takes along the blank before it, or a symbol that no space has claimed. */
        uint64_t first_symbol = symbol & ~after_symbol & ~AFTER(SPACE);
        uint64_t is_led = (AFTER(WHITE) & ~AFTER(NEWLINE)) | after(first_symbol, first_symbol_before);
        uint64_t starts = first_symbol | (letter & ~AFTER(LETTER) & ~is_led);
        starts |= pattern.max_digits == 1 ? digit : digit & ~AFTER(DIGIT);
        starts |= (white & ~AFTER(WHITE) & ~(newline & after_symbol)) | (blank & AFTER(NEWLINE));
        uint64_t last_blank = blank & ~BEFORE(WHITE);

        uint64_t doubts = here->wide | (blank & BEFORE(NEWLINE));
        if (pattern.max_digits == 3)
            doubts |= past_three(digit, before->in_class[DIGIT]);
        if (pattern.shape == RWI_SHAPE_CASED) {
            starts |= here->in_class[UPPER] & AFTER(LETTER) & ~AFTER(UPPER);
            doubts |= (here->in_class[ODD] & AFTER(LETTER)) | (here->in_class[SLASH] & AFTER(NEWLINE));
        } else if (pattern.shape == RWI_SHAPE_DEEPSEEK) {
            last_blank &= ~BEFORE(DIGIT);
            doubts |= here->in_class[ODD];
        }
        window->starts[block] = starts | last_blank;
        window->anchors[block] = anchors(here, before);
        window->doubts[block] = doubts;
        symbol_before = symbol;
        first_symbol_before = first_symbol;
    }
    if (pattern.shape == RWI_SHAPE_LLAMA && pattern.contractions)
        mark_contractions(window, true);
    if (pattern.keeps_final_white)
        window->doubts[window->blocks - 1] |= (uint64_t)1 << (window->bytes - 1) % 64;
}

void rwi_splitter_init(rwi_splitter *splitter, rwi_pattern pattern)
{
    bool is_gpt2 = pattern.shape == RWI_SHAPE_GPT2;
    splitter->pattern = pattern;
    splitter->kinds = rwi_char_kinds();
    splitter->model.mark_starts = is_gpt2 ? mark_gpt2 : mark_llama;
    splitter->model.piece_bytes = rwi_split_piece_bytes;
    rwi_scan_table *table = &splitter->model.classes;
    *table = (rwi_scan_table){.class_count = 1 + (is_gpt2                            ? ODD
                                                  : pattern.shape == RWI_SHAPE_CASED ? SLASH
                                                                                     : NEWLINE)};
    for (uint8_t ascii = 0; ascii < 0x80; ascii++) {
        unsigned kind = splitter->kinds[ascii];
        const bool is_in[RWI_SCAN_CLASSES] = {
            [LETTER] = kind & RWI_LETTER,
            [DIGIT] = kind == RWI_NUMBER,
            [WHITE] = kind == RWI_WHITE,
            [SPACE] = ascii == ' ',
            [ODD] = pattern.shape == RWI_SHAPE_DEEPSEEK ? kind == RWI_CONTROL : ascii == '\'',
            [NEWLINE] = ascii == '\n' || ascii == '\r',
            [UPPER] = kind == RWI_UPPER,
            [SLASH] = ascii == '/',
        };
        for (int class = 0; class < table->class_count; class ++) {
            if (is_in[class])
                rwi_scan_table_add(table, class, ascii);
        }
    }
}
