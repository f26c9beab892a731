/* One string from one line of JSON Lines.
 *
 * Jansson reads every other JSON file here. For a corpus it would take several times as long as the tokenizer
 * does, and it refuses the NaNs and long integers that Python's json writes into other fields. */
#ifndef RWI_TOKENS_JSON_LINE_H
#define RWI_TOKENS_JSON_LINE_H

#include <rankwise/base.h>

/* Checks that the line, valid UTF-8 that a LF follows, is one JSON object. Unescapes, in place, the string
 * under the last `key` at its top level. */
RW_NODISCARD rw_status rwi_json_line_string(char *line, size_t bytes, const char *key, char **text,
                                            size_t *text_bytes);

#endif
