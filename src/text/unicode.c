#include "text/unicode.h"

#include "text/utf8.h"

#include <pthread.h>
#include <utf8proc.h>

unsigned rwi_char_kind(int32_t code)
{
    if (rwi_is_white(code))
        return RWI_WHITE;
    utf8proc_category_t category = utf8proc_category(code);
    if (category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LT)
        return RWI_UPPER;
    if (category == UTF8PROC_CATEGORY_LL)
        return RWI_LOWER;
    if (category == UTF8PROC_CATEGORY_LM || category == UTF8PROC_CATEGORY_LO)
        return RWI_CASELESS;
    if (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME)
        return RWI_MARK;
    if (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO)
        return RWI_NUMBER;
    return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_SO ? RWI_SYMBOL : RWI_CONTROL;
}

static uint8_t kinds[RWI_TABLED_CHARS];

static void fill_kinds(void)
{
    for (int32_t code = 0; code < RWI_TABLED_CHARS; code++)
        kinds[code] = (uint8_t)rwi_char_kind(code);
}

const uint8_t *rwi_char_kinds(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_kinds);
    return kinds;
}

bool rwi_is_word_char(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    bool is_joiner = code == 0x200C || code == 0x200D;
    bool is_enclosed_letter = (code >= 0x24B6 && code <= 0x24E9) || (code >= 0x1F130 && code <= 0x1F149) ||
                              (code >= 0x1F150 && code <= 0x1F169) || (code >= 0x1F170 && code <= 0x1F189);
    return (rwi_char_kind(code) & (RWI_LETTER | RWI_MARK)) || category == UTF8PROC_CATEGORY_ND ||
           category == UTF8PROC_CATEGORY_NL || category == UTF8PROC_CATEGORY_PC || is_joiner ||
           is_enclosed_letter;
}
