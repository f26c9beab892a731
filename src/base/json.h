/* Jansson's calls that go wrong when memory runs out, made safe. Jansson 2.14 then drops characters in
 * silence, both when it reads and when it writes, and reports other failed allocations as bad syntax. */
#ifndef RWI_BASE_JSON_H
#define RWI_BASE_JSON_H

#include <rankwise/base.h>

#include <jansson.h>

/* json_loadb(). RW_ERR_NOMEM has a message. RW_ERR_FORMAT has none, but fills `error`, which may be NULL. */
RW_NODISCARD rw_status rwi_json_parse(const char *text, size_t bytes, size_t flags, json_error_t *error,
                                      json_t **out);

/* json_unpack_ex(), with the same statuses. */
RW_NODISCARD rw_status rwi_json_unpack(json_t *value, json_error_t *error, const char *format, ...);

/* json_dumps(). NULL, with a message, for lack of memory, which a NULL `value` is taken for too. */
char *rwi_json_dump(const json_t *value, size_t flags);

/* Whether JSON can hold the text. */
bool rwi_is_utf8(const char *text);

#endif
