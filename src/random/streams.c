/* Named streams: the set, its scopes, and registering with a framework. */
#include "random/streams.h"

#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_SEED 42

rw_status rw_streams_create(const rw_generator *generator, rw_streams **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    if (generator && !(generator->seed && generator->get_state && generator->set_state))
        return rwi_fail(RW_ERR_INVALID, "the generator lacks a callback; give seed, get_state and set_state");
    rw_streams *streams = rwi_calloc(1, sizeof *streams);
    if (!streams || !(streams->label = rwi_strdup(""))) {
        free(streams);
        return RW_ERR_NOMEM;
    }
    streams->seed = DEFAULT_SEED;
    if (generator)
        streams->generator = *generator;
    *out = streams;
    return RW_OK;
}

void rw_streams_destroy(rw_streams *streams)
{
    if (!streams)
        return;
    for (size_t i = 0; i < streams->count; i++) {
        free(streams->list[i].name);
        free(streams->list[i].label);
        free(streams->list[i].state.data);
    }
    free(streams->list);
    free(streams->scopes);
    free(streams->outside.data);
    free(streams->label);
    free(streams);
}

void rw_streams_enable(rw_streams *streams, bool enabled)
{
    streams->enabled = enabled;
}

bool rw_streams_enabled(const rw_streams *streams)
{
    return streams->enabled;
}

size_t rw_streams_count(const rw_streams *streams)
{
    return streams->count;
}

const char *rw_streams_name_at(const rw_streams *streams, size_t index)
{
    return index < streams->count ? streams->list[index].name : NULL;
}

const char *rw_streams_current(const rw_streams *streams)
{
    return streams->depth ? streams->list[streams->scopes[streams->depth - 1]].name : NULL;
}

static rwi_stream *lookup(const rw_streams *streams, const char *name)
{
    for (size_t i = 0; i < streams->count; i++)
        if (strcmp(streams->list[i].name, name) == 0)
            return &streams->list[i];
    return NULL;
}

static rw_status find(const rw_streams *streams, const char *name, rwi_stream **out)
{
    RWI_REQUIRE(streams);
    RWI_REQUIRE(name);
    *out = lookup(streams, name);
    if (!*out)
        return rwi_fail(RW_ERR_NOT_FOUND,
                        "there is no stream \"%s\"; get a name from a mesh, or add it first", name);
    return RW_OK;
}

rw_status rwi_streams_check_conflict(const rw_streams *streams, const char *name, rw_key key)
{
    uint64_t seed = rw_key_to_seed(key);
    for (size_t i = 0; i < streams->count; i++)
        if (rw_key_to_seed(streams->list[i].key) == seed && strcmp(streams->list[i].name, name) != 0)
            return rwi_fail(RW_ERR_MISMATCH,
                            "the streams \"%s\" and \"%s\" would share a seed; fold one's key",
                            streams->list[i].name, name);
    return RW_OK;
}

rw_status rwi_streams_insert(rw_streams *streams, const char *name, const char *label, rw_key key,
                             rwi_stream **out)
{
    *out = lookup(streams, name);
    if (*out && memcmp(&(*out)->key, &key, sizeof key) != 0)
        return rwi_fail(RW_ERR_MISMATCH, "the stream \"%s\" already has another key; choose a new name",
                        name);
    if (*out)
        return RW_OK;
    RWI_TRY(rwi_streams_check_conflict(streams, name, key));
    RWI_TRY(rwi_reserve(&streams->list, &streams->capacity, streams->count + 1, sizeof *streams->list));
    rwi_stream stream = {.name = rwi_strdup(name), .label = label ? rwi_strdup(label) : NULL, .key = key};
    if (!stream.name || (label && !stream.label)) {
        free(stream.name);
        free(stream.label);
        return RW_ERR_NOMEM;
    }
    *out = &streams->list[streams->count++];
    **out = stream;
    return RW_OK;
}

rw_status rw_streams_add(rw_streams *streams, const char *name, rw_key key)
{
    RWI_REQUIRE(streams);
    RWI_REQUIRE(name);
    rwi_stream *stream;
    return rwi_streams_insert(streams, name, NULL, key, &stream);
}

rw_status rw_streams_key(const rw_streams *streams, const char *name, rw_key *out)
{
    RWI_REQUIRE(out);
    rwi_stream *stream;
    RWI_TRY(find(streams, name, &stream));
    *out = stream->key;
    return RW_OK;
}

rw_status rw_streams_next_key(rw_streams *streams, const char *name, rw_key *out)
{
    RWI_REQUIRE(streams);
    RWI_REQUIRE(out);
    if (!name && streams->depth == 0)
        return rwi_fail(RW_ERR_STATE, "no stream is current; enter a scope, or name a stream");
    rwi_stream *stream;
    RWI_TRY(find(streams, name ? name : rw_streams_current(streams), &stream));
    *out = rw_key_fold(stream->key, stream->draws++);
    return RW_OK;
}

rw_status rwi_streams_require_no_scope(const rw_streams *streams, const char *action)
{
    if (streams->depth > 0)
        return rwi_fail(RW_ERR_STATE, "cannot %s inside the scope of \"%s\"; leave it first", action,
                        rw_streams_current(streams));
    return RW_OK;
}

static rwi_state *current_state(rw_streams *streams)
{
    return streams->depth ? &streams->list[streams->scopes[streams->depth - 1]].state : &streams->outside;
}

rw_status rwi_streams_capture(rw_streams *streams)
{
    if (!streams->generator.get_state)
        return RW_OK;
    const void *data = NULL;
    size_t bytes = 0;
    RWI_TRY(streams->generator.get_state(streams->generator.context, &data, &bytes));
    rwi_state copy = {rwi_calloc(bytes, 1), bytes};
    if (!copy.data)
        return RW_ERR_NOMEM;
    if (bytes > 0)
        memcpy(copy.data, data, bytes);
    free(current_state(streams)->data);
    *current_state(streams) = copy;
    return RW_OK;
}

static rw_status load_current(rw_streams *streams)
{
    const rw_generator *generator = &streams->generator;
    const rwi_state *state = current_state(streams);
    if (!generator->set_state)
        return RW_OK;
    if (state->data)
        return generator->set_state(generator->context, state->data, state->bytes);
    return generator->seed(generator->context, streams->list[streams->scopes[streams->depth - 1]].key);
}

/* Pops a scope and loads the outer state. An earlier failure, and its message, come before a new one. */
static rw_status pop_scope(rw_streams *streams, rw_status earlier)
{
    char message[RWI_MESSAGE_BYTES] = "";
    if (earlier != RW_OK)
        snprintf(message, sizeof message, "%s", rw_last_error());
    streams->depth--;
    rw_status status = load_current(streams);
    return earlier == RW_OK ? status : rw_set_error(earlier, message);
}

rw_status rw_streams_enter(rw_streams *streams, const char *name)
{
    rwi_stream *stream;
    RWI_TRY(find(streams, name, &stream));
    RWI_TRY(
        rwi_reserve(&streams->scopes, &streams->scope_capacity, streams->depth + 1, sizeof *streams->scopes));
    RWI_TRY(rwi_streams_capture(streams));
    streams->scopes[streams->depth++] = (size_t)(stream - streams->list);
    rw_status status = load_current(streams);
    return status == RW_OK ? RW_OK : pop_scope(streams, status);
}

rw_status rw_streams_leave(rw_streams *streams)
{
    RWI_REQUIRE(streams);
    if (streams->depth == 0)
        return rwi_fail(RW_ERR_STATE, "there is no scope to leave; pair each leave with an enter");
    return pop_scope(streams, rwi_streams_capture(streams));
}

rw_status rw_streams_register(rw_streams *streams, rw_stream_callback callback, void *context)
{
    RWI_REQUIRE(streams);
    RWI_REQUIRE(callback);
    for (size_t i = 0; streams->enabled && i < streams->count; i++) {
        if (!streams->list[i].registered)
            RWI_TRY(callback(context, streams->list[i].name, streams->list[i].key));
        streams->list[i].registered = true;
    }
    return RW_OK;
}
