#include "options/credentials.h"

#include "base/memory.h"
#include "base/secrets.h"
#include "options/table.h"

#include <string.h>

/* A resume must see every change to such an option, but for the password of a URL. */
static bool changes_results(const rw_option *row)
{
    return row->marks & RW_OPTION_CHANGES_RESULTS;
}

bool rwi_option_takes_as_secret(const rw_option *row, const char *text)
{
    return (row->marks & RW_OPTION_SECRET) ||
           (*text && !changes_results(row) && rwi_names_secret(row->name, SIZE_MAX, text));
}

bool rwi_option_is_secret_item(const rw_option *row, const rwi_words *items, size_t index)
{
    const char *text = items->items[index], *flag = index > 0 ? items->items[index - 1] : "";
    return rwi_option_takes_as_secret(row, text) ||
           (!changes_results(row) && strncmp(flag, "--", 2) == 0 && !strpbrk(flag, "= ") && *text &&
            *text != '-' && rwi_names_secret(flag, SIZE_MAX, text));
}

char *rwi_option_hide(const rw_option *row, const rwi_words *items, size_t index)
{
    return rwi_option_is_secret_item(row, items, index)
               ? rwi_strdup(RWI_HIDDEN)
               : rwi_hide_secrets(items->items[index], changes_results(row));
}

static void hide_each(char *text, const char *secret, size_t length)
{
    size_t mask = strlen(RWI_HIDDEN);
    while (length >= mask && (text = memmem(text, strlen(text), secret, length))) {
        memmove(text + mask, text + length, strlen(text + length) + 1);
        text = mempcpy(text, RWI_HIDDEN, mask);
    }
}

static void hide_item(const rw_option *row, const rwi_words *items, size_t index, char *text)
{
    const char *item = items->items[index];
    if (rwi_option_is_secret_item(row, items, index)) {
        /* One that was read from a file often ends in a newline, which a quotation spells or drops. */
        hide_each(text, item, strlen(item));
        hide_each(text, item, strcspn(item, "\r\n"));
    }
    for (size_t length; (item = rwi_find_secret(item, changes_results(row), &length)); item += length)
        hide_each(text, item, length);
}

void rwi_options_hide_in(const rw_options *options, char *text)
{
    for (size_t i = 0; i < options->count; i++) {
        const rwi_value *value = rwi_option_value(&options->entries[i]);
        for (size_t item = 0; value->hides && item < value->items.count; item++)
            hide_item(&options->entries[i].row, &value->items, item, text);
    }
}
