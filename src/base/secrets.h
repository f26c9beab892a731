/* Telling credentials from other text, so that no program has to mark them. options.h has the rules. */
#ifndef RWI_BASE_SECRETS_H
#define RWI_BASE_SECRETS_H

#include <rankwise/base.h>

/* What stands in a credential's place. */
#define RWI_HIDDEN "***"

/* Whether a setting with this name, which ends at `length` or a NUL, and this value is a credential. */
bool rwi_names_secret(const char *name, size_t length, const char *value);

/* The first credential inside `text` and its length, or NULL: a URL's password, the value of a pair such as
 * password=VALUE, or a token with a known prefix. With `urls_only` it must be part of a URL. */
const char *rwi_find_secret(const char *text, bool urls_only, size_t *length);

/* A copy of `text` with RWI_HIDDEN for each of those, to free(). NULL, with a message, for lack of memory. */
char *rwi_hide_secrets(const char *text, bool urls_only);

#endif
