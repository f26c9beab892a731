/* A list of owned strings. */
#ifndef RWI_OPTIONS_WORDS_H
#define RWI_OPTIONS_WORDS_H

#include <rankwise/base.h>

#define RWI_BLANKS " \t\r\n"

/* Once there is one, a NULL follows the last. */
typedef struct rwi_words {
    char **items;
    size_t count, capacity;
} rwi_words;

RW_NODISCARD rw_status rwi_words_add(rwi_words *words, const char *text, size_t length);
RW_NODISCARD rw_status rwi_words_append(rwi_words *words, const char *const *items, size_t count);

/* Adds the pieces between `separators`, without the blanks around them. Empty pieces are dropped. */
RW_NODISCARD rw_status rwi_words_split(rwi_words *words, const char *text, const char *separators);

/* Never NULL. */
const char *const *rwi_words_view(const rwi_words *words);
bool rwi_words_equal(const rwi_words *one, const rwi_words *other);
void rwi_words_clear(rwi_words *words);

#endif
