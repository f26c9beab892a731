/* Which options hold credentials, and keeping those out of text that the options did not write. */
#ifndef RWI_OPTIONS_CREDENTIALS_H
#define RWI_OPTIONS_CREDENTIALS_H

#include <rankwise/options.h>

#include "options/words.h"

/* Whether all of `text`, given to `row`, is a credential. */
bool rwi_option_takes_as_secret(const rw_option *row, const char *text);

/* Likewise for one of a value's items, which may be arguments to pass on: "--hf-token", and then its value.
 */
bool rwi_option_is_secret_item(const rw_option *row, const rwi_words *items, size_t index);

/* What is saved and shown of one of a value's items, to free(). NULL, with a message, for lack of memory. */
char *rwi_option_hide(const rw_option *row, const rwi_words *items, size_t index);

/* Hides the options' credentials wherever `text`, such as an exception's, quotes them. It never grows. */
void rwi_options_hide_in(const rw_options *options, char *text);

#endif
