/* The content of a vocabulary's file, as lines or as JSON. */
#ifndef RWI_TEXT_SOURCE_H
#define RWI_TEXT_SOURCE_H

#include <rankwise/base.h>

#include <jansson.h>

/* How much of a file's text a message quotes, for "%.*s". */
#define RWI_SHOWN(bytes) ((bytes) < 80 ? (int)(bytes) : 80)

/* UTF-8 with no byte-order mark. */
typedef struct rwi_source {
    const char *name;
    const char *text;
    size_t bytes;
} rwi_source;

/* `source` points into `*content`, which the caller frees whatever the outcome. */
RW_NODISCARD rw_status rwi_read_source(const char *path, char **content, rwi_source *source);

typedef struct rwi_line_reader {
    rwi_source source;
    size_t at, number;
    const char *line; /* Without the blanks at its ends. */
    size_t bytes;
} rwi_line_reader;

static inline bool rwi_is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

/* Lines end in LF, CRLF or CR. */
bool rwi_next_line(rwi_line_reader *reader);

/* Puts the file and the line before the latest message. */
rw_status rwi_fail_at_line(rw_status status, const rwi_line_reader *reader);

RW_NODISCARD rw_status rwi_load_json(rwi_source source, size_t flags, json_t **out);
RW_NODISCARD rw_status rwi_load_json_object(rwi_source source, json_t **out);

static inline const char *rwi_json_text_or(const json_t *object, const char *key, const char *fallback)
{
    const char *value = json_string_value(json_object_get(object, key));
    return value ? value : fallback;
}

static inline bool rwi_json_flag_or(const json_t *object, const char *key, bool fallback)
{
    const json_t *value = json_object_get(object, key);
    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

#endif
