/* What the splitting patterns ask of a character. */
#ifndef RWI_TEXT_UNICODE_H
#define RWI_TEXT_UNICODE_H

#include <rankwise/base.h>

/* A character is of exactly one kind. They are bits, so that a pattern's class is a mask. */
enum {
    RWI_UPPER = 1,    /* Lu and Lt. */
    RWI_LOWER = 2,    /* Ll. */
    RWI_CASELESS = 4, /* Lm and Lo. */
    RWI_MARK = 8,
    RWI_NUMBER = 16,
    RWI_WHITE = 32,
    RWI_SYMBOL = 64,   /* Punctuation too. */
    RWI_CONTROL = 128, /* Also format, private and unassigned characters. */
    RWI_LETTER = RWI_UPPER | RWI_LOWER | RWI_CASELESS,
};

#define RWI_TABLED_CHARS 0x10000

unsigned rwi_char_kind(int32_t code);

/* rwi_char_kind() of the first RWI_TABLED_CHARS characters. */
const uint8_t *rwi_char_kinds(void);

/* Whether it is a \w, in the sense of Unicode's regular expressions. */
bool rwi_is_word_char(int32_t code);

#endif
