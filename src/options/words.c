#include "options/words.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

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
    while (text && *(text += strspn(text, RWI_BLANKS))) {
        size_t piece = strcspn(text, separators), length = piece;
        while (length > 0 && strchr(RWI_BLANKS, text[length - 1]))
            length--;
        if (length > 0)
            RWI_TRY(rwi_words_add(words, text, length));
        text += piece + (text[piece] != '\0');
    }
    return RW_OK;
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

rw_status rwi_words_append(rwi_words *words, const char *const *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        RWI_TRY(rwi_words_add(words, items[i], strlen(items[i])));
    return RW_OK;
}

bool rwi_words_equal(const rwi_words *one, const rwi_words *other)
{
    bool equal = one->count == other->count;
    for (size_t i = 0; equal && i < one->count; i++)
        equal = strcmp(one->items[i], other->items[i]) == 0;
    return equal;
}
