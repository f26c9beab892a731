/* The inside of a set of named streams. */
#ifndef RWI_RANDOM_STREAMS_H
#define RWI_RANDOM_STREAMS_H

#include <rankwise/random.h>

/* A generator's state. `data` is NULL until there is one. */
typedef struct rwi_state {
    unsigned char *data;
    size_t bytes;
} rwi_state;

typedef struct rwi_stream {
    char *name;
    char *label; /* What it was seeded under, or NULL if it was added by hand. */
    rw_key key;
    uint64_t draws;
    rwi_state state;
    bool registered;
} rwi_stream;

struct rw_streams {
    rw_generator generator; /* All NULL if there is none. */
    bool enabled;
    uint64_t seed;
    char *label;
    rwi_stream *list;
    size_t count, capacity;
    size_t *scopes; /* Indices into `list`, outermost first. */
    size_t depth, scope_capacity;
    rwi_state outside; /* The generator's own state, while a scope is open. */
};

/* Fails if a stream of another name has the same seed. */
RW_NODISCARD rw_status rwi_streams_check_conflict(const rw_streams *streams, const char *name, rw_key key);

/* Adds a stream, or finds it if it exists with this key. */
RW_NODISCARD rw_status rwi_streams_insert(rw_streams *streams, const char *name, const char *label,
                                          rw_key key, rwi_stream **out);

/* Copies the generator's state to the current stream, or to `outside`. */
RW_NODISCARD rw_status rwi_streams_capture(rw_streams *streams);

RW_NODISCARD rw_status rwi_streams_require_no_scope(const rw_streams *streams, const char *action);

#endif
