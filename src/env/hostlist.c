/* Slurm's host lists: names separated by commas, each with any number of [ranges]. */
#include "base/memory.h"

#include <rankwise/env.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_HOST_BYTES 255
#define MAX_DIGITS 18
#define SEPARATORS ", \t\r\n"

typedef struct expansion {
    const char *list;
    char host[MAX_HOST_BYTES + 1]; /* The name being built. */
    char *names;                   /* Finished names, each with its NUL. */
    size_t used, capacity, count;
} expansion;

static rw_status malformed(const expansion *state, const char *fault)
{
    return rwi_fail(RW_ERR_INVALID, "the host list \"%.200s\" %s; write it like \"node[01-04,07]\"",
                    state->list, fault);
}

static rw_status emit(expansion *state, size_t length)
{
    if (state->count == RW_HOSTLIST_MAX_HOSTS)
        return rwi_fail(RW_ERR_OVERFLOW, "the host list \"%.200s\" expands past the limit of %d hosts",
                        state->list, RW_HOSTLIST_MAX_HOSTS);
    RWI_TRY(rwi_reserve(&state->names, &state->capacity, state->used + length + 1, 1));
    memcpy(state->names + state->used, state->host, length);
    state->names[state->used + length] = '\0';
    state->used += length + 1;
    state->count++;
    return RW_OK;
}

static rw_status append(expansion *state, size_t *length, const char *text, size_t bytes)
{
    if (bytes > MAX_HOST_BYTES - *length)
        return malformed(state, "has a name longer than 255 bytes");
    memcpy(state->host + *length, text, bytes);
    *length += bytes;
    return RW_OK;
}

static rw_status read_number(const expansion *state, const char **at, uint64_t *value, int *width)
{
    size_t digits = strspn(*at, "0123456789");
    if (digits == 0 || digits > MAX_DIGITS)
        return malformed(state, "has a range that is not made of numbers of 1 to 18 digits");
    *value = strtoull(*at, NULL, 10);
    *width = (int)digits;
    *at += digits;
    return RW_OK;
}

/* Reads "7" or "01-04", and leaves `*at` on the comma or the bracket after it. */
static rw_status read_range(const expansion *state, const char **at, uint64_t *first, uint64_t *last,
                            int *width)
{
    RWI_TRY(read_number(state, at, first, width));
    *last = *first;
    if (**at == '-') {
        int last_width;
        ++*at;
        RWI_TRY(read_number(state, at, last, &last_width));
    }
    if (**at != ',' && **at != ']')
        return malformed(state, "has a range that is not closed by a comma or ]");
    return *last < *first ? malformed(state, "has a range that runs backwards") : RW_OK;
}

/* Emits every name that continues the first `length` bytes of state->host with the pattern at `at`.
 * Each level adds a digit at least, so the name's limit bounds the recursion. */
static rw_status expand(expansion *state, size_t length, const char *at, const char **end)
{
    size_t literal = strcspn(at, "[]" SEPARATORS);
    RWI_TRY(append(state, &length, at, literal));
    at += literal;
    if (*at == ']')
        return malformed(state, "has a ] without its [");
    if (*at != '[') {
        *end = at;
        return emit(state, length);
    }
    const char *close = strchr(at, ']');
    if (!close)
        return malformed(state, "has a [ without its ]");
    do {
        uint64_t first, last;
        int width;
        at++;
        RWI_TRY(read_range(state, &at, &first, &last, &width));
        for (uint64_t number = first; number <= last; number++) {
            char digits[32];
            size_t longer = length;
            int bytes = snprintf(digits, sizeof digits, "%0*" PRIu64, RWI_MIN(width, MAX_DIGITS), number);
            RWI_TRY(append(state, &longer, digits, (size_t)bytes));
            RWI_TRY(expand(state, longer, close + 1, end));
        }
    } while (at != close);
    return RW_OK;
}

static rw_status pack(const expansion *state, char ***hosts)
{
    if (state->count == 0)
        return malformed(state, "names no host");
    char **table = rwi_calloc(1, state->count * sizeof *table + state->used);
    if (!table)
        return RW_ERR_NOMEM;
    char *name = memcpy(table + state->count, state->names, state->used);
    for (size_t i = 0; i < state->count; i++, name += strlen(name) + 1)
        table[i] = name;
    *hosts = table;
    return RW_OK;
}

rw_status rw_hostlist_expand(const char *list, char ***hosts, size_t *count)
{
    RWI_REQUIRE(hosts);
    RWI_REQUIRE(count);
    *hosts = NULL;
    *count = 0;
    RWI_REQUIRE(list);

    expansion state = {.list = list};
    rw_status status = RW_OK;
    for (const char *at = list + strspn(list, SEPARATORS); *at && status == RW_OK;
         at += strspn(at, SEPARATORS))
        status = expand(&state, 0, at, &at);
    if (status == RW_OK)
        status = pack(&state, hosts);
    if (status == RW_OK)
        *count = state.count;
    free(state.names);
    return status;
}
