/* Splitting by any other pattern, through PCRE2. */
#ifndef RWI_TEXT_REGEX_H
#define RWI_TEXT_REGEX_H

#include <rankwise/base.h>

/* Whose engine a pattern was written for: Oniguruma, or Rust's fancy-regex. */
typedef enum rwi_dialect {
    RWI_DIALECT_TOKENIZERS,
    RWI_DIALECT_TIKTOKEN
} rwi_dialect;

/* The same pattern for PCRE2, to be freed. RW_ERR_UNSUPPORTED names a part that might mean something else. */
RW_NODISCARD rw_status rwi_regex_translate(const char *pattern, rwi_dialect dialect, char **out);

typedef struct rwi_regex rwi_regex;

RW_NODISCARD rw_status rwi_regex_create(const char *pattern, rwi_dialect dialect, rwi_regex **out);
void rwi_regex_destroy(rwi_regex *regex);

/* What one thread needs for matching. rwi_regex_find() makes it when it is first needed. */
typedef struct rwi_regex_scratch rwi_regex_scratch;
void rwi_regex_scratch_destroy(rwi_regex_scratch *scratch);

/* The first match from `at` on, which is never empty, in valid UTF-8. With none, both ends are `bytes`. */
RW_NODISCARD rw_status rwi_regex_find(const rwi_regex *regex, rwi_regex_scratch **scratch,
                                      const uint8_t *text, size_t bytes, size_t at, size_t *start,
                                      size_t *end);

#endif
