/* Reading a launcher's variables, and keeping the evidence. */
#ifndef RWI_ENV_READER_H
#define RWI_ENV_READER_H

#include <rankwise/env.h>

/* An rw_launch with the storage behind it. */
typedef struct rwi_reader {
    rw_launch launch;
    const char *const *environment; /* Only during discovery. */
    rw_evidence *evidence;
    size_t evidence_capacity;
    char **strings;
    size_t string_count, string_capacity;
    bool out_of_memory; /* Checked once, at the end. */
} rwi_reader;

/* A number, and the variable that it came from. The variable is NULL if the number is RW_UNKNOWN. */
typedef struct rwi_fact {
    int value;
    const char *variable;
} rwi_fact;

/* NULL if the variable is unset or empty. */
const char *rwi_reader_get(const rwi_reader *reader, const char *name);

/* The first of a NULL-terminated list of variables that is set, or NULL. */
const char *rwi_reader_first(const rwi_reader *reader, const char *const *names);

/* A copy that lasts as long as the launch. */
const char *rwi_reader_keep(rwi_reader *reader, const char *text);

/* Records what was made of a variable, if it is set; a later note on it replaces this one.
 * `name` and `reason` are literals. */
void rwi_reader_note(rwi_reader *reader, const char *name, bool believed, const char *reason);

/* Reads and notes a number of at least `least`. `name` may be NULL or unset, which gives RW_UNKNOWN. */
RW_NODISCARD rw_status rwi_reader_number(rwi_reader *reader, const char *name, int least, const char *meaning,
                                         rwi_fact *out);

/* A decimal integer with an optional sign and surrounding white space. `name` is for the message. */
RW_NODISCARD rw_status rwi_env_parse_int(const char *name, const char *text, int64_t *out);

#endif
