/* One option's value: checked against its declaration, and kept in a canonical form. */
#ifndef RWI_OPTIONS_VALUE_H
#define RWI_OPTIONS_VALUE_H

#include "options/number.h"
#include "options/words.h"

#include <stdio.h>

/* Adds the items that one string gives `row`: itself, or its pieces for a list. */
RW_NODISCARD rw_status rwi_words_add_value(rwi_words *words, const rw_option *row, const char *text);

/* All zero is unset. */
typedef struct rwi_value {
    rw_option_source source;
    char *origin;
    rwi_words items;   /* Canonical text: "true", "10000", a choice as declared. */
    rwi_number number; /* Of a flag or a number. */
    int64_t *integers; /* Of a list of integers. */
    rwi_words typed;   /* The items as they were given, if a path among them was expanded. */
    char *problem;     /* Why a default cannot be used. It is no error until it is needed. */
    char *json;        /* What is saved and shown. The same for equal values, and for rotated credentials. */
    bool hides;        /* The JSON leaves out a credential. */
    bool hides_all;    /* Nothing else is left in it. */
} rwi_value;

/* A value as someone gave it. */
typedef struct rwi_given {
    rw_option_source source;
    const char *origin;
    bool negated; /* Under a name that turns a flag off. */
    const char *const *items;
    size_t count;
    bool verbatim; /* Its paths have been expanded already. */
} rwi_given;

static inline bool rwi_option_is_list(const rw_option *row)
{
    return row->type == RW_OPTION_INTEGERS || row->type == RW_OPTION_TEXTS;
}

static inline const rwi_words *rwi_value_as_typed(const rwi_value *value)
{
    return value->typed.count > 0 ? &value->typed : &value->items;
}

static inline const char *rwi_value_origin(const rwi_value *value)
{
    return value->origin ? value->origin : "unset";
}

/* These leave `*out` unset on failure. */
RW_NODISCARD rw_status rwi_value_parse(const rw_option *row, rwi_given given, rwi_value *out);
RW_NODISCARD rw_status rwi_value_copy(const rw_option *row, const rwi_value *value, rwi_value *out);

/* Takes the items from one string instead. */
RW_NODISCARD rw_status rwi_value_parse_text(const rw_option *row, rwi_given given, const char *text,
                                            rwi_value *out);

void rwi_value_clear(rwi_value *value);

/* Clears `target` and moves `value` there. */
void rwi_value_move(rwi_value *value, rwi_value *target);

/* Prints "at least 1 and below 10", or nothing, and says whether it printed. */
bool rwi_option_print_bounds(FILE *file, const rw_option *row);

/* Prints the space-separated `words` with `between` in place of the spaces. */
void rwi_print_joined(FILE *file, const char *words, const char *between);

/* Whether `text`, given to `row`, is a path: by the row's metavar or name, or else by how the text begins. */
bool rwi_option_takes_as_path(const rw_option *row, const char *text);

#endif
