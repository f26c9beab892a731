/* Telling JSON Lines, a JSON array and plain text apart by the start of an input. */
#ifndef RWI_TOKENS_SNIFF_H
#define RWI_TOKENS_SNIFF_H

#include <rankwise/base.h>

typedef enum rwi_content {
    RWI_CONTENT_TEXT,
    RWI_CONTENT_JSON_LINES,
    RWI_CONTENT_JSON_ARRAY,
} rwi_content;

/* The name of an archive is that of what it holds. */
bool rwi_has_json_name(const char *path);

bool rwi_has_parquet_name(const char *path);
bool rwi_is_parquet(const char *head, size_t bytes);

/* Takes the input's name. */
#define RWI_IS_PARQUET                                                                                       \
    "%s is a Parquet file; Python's rankwise.tokens.tokenize() reads those, given the package's parquet "    \
    "extra"

/* Goes by the shapes of the lines, since some may be bad. Unless `is_all`, the last one is cut short. */
rwi_content rwi_sniff(const char *head, size_t bytes, bool is_all);

#endif
