/* Saving and restoring named streams. Numbers are little-endian bytes in hexadecimal, like the states,
 * because JSON readers lose the low bits of large integers. */
#include "base/memory.h"
#include "random/streams.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static const char digits[] = "0123456789abcdef";

static json_t *to_hex(const void *data, size_t bytes)
{
    if (!data)
        return json_null();
    char *text = rwi_calloc(bytes, 2);
    if (!text)
        return NULL;
    for (size_t i = 0; i < bytes; i++) {
        text[2 * i] = digits[((const unsigned char *)data)[i] >> 4];
        text[2 * i + 1] = digits[((const unsigned char *)data)[i] & 15];
    }
    json_t *string = json_stringn(text, 2 * bytes);
    free(text);
    return string;
}

static rw_status from_hex(const char *field, const char *text, void *data, size_t bytes)
{
    if (!text || strlen(text) != 2 * bytes || strspn(text, digits) != 2 * bytes)
        return rwi_fail(RW_ERR_FORMAT, "\"%s\" is not %zu hexadecimal bytes", field, bytes);
    for (size_t i = 0; i < bytes; i++)
        ((unsigned char *)data)[i] = (unsigned char)((strchr(digits, text[2 * i]) - digits) << 4 |
                                                     (strchr(digits, text[2 * i + 1]) - digits));
    return RW_OK;
}

static json_t *describe(const rw_streams *streams)
{
    json_t *list = json_array();
    for (size_t i = 0; i < streams->count; i++) {
        const rwi_stream *stream = &streams->list[i];
        json_t *entry = json_pack("{s:s, s:s?, s:o, s:o, s:o}", "name", stream->name, "label", stream->label,
                                  "key", to_hex(&stream->key, sizeof stream->key), "draws",
                                  to_hex(&stream->draws, sizeof stream->draws), "state",
                                  to_hex(stream->state.data, stream->state.bytes));
        if (json_array_append_new(list, entry) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return json_pack("{s:i, s:b, s:o, s:s, s:o}", "format", RW_RANDOM_FORMAT, "enabled", streams->enabled,
                     "seed", to_hex(&streams->seed, sizeof streams->seed), "label", streams->label, "streams",
                     list);
}

rw_status rw_streams_save(rw_streams *streams, char **json)
{
    RWI_REQUIRE(json);
    *json = NULL;
    RWI_REQUIRE(streams);
    if (streams->depth > 0)
        RWI_TRY(rwi_streams_capture(streams));
    errno = 0;
    json_t *root = describe(streams);
    if (!root && errno != ENOMEM)
        return rwi_fail(RW_ERR_INVALID, "cannot write the streams as JSON; names and labels must be UTF-8");
    *json = json_dumps(root, JSON_COMPACT);
    json_decref(root);
    return *json ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory for the streams' JSON");
}

static rw_status read_stream(rw_streams *streams, json_t *entry)
{
    const char *name, *key_text, *draws;
    json_t *label, *state;
    json_error_t error;
    if (json_unpack_ex(entry, &error, 0, "{s:s, s:o, s:s, s:s, s:o}", "name", &name, "label", &label, "key",
                       &key_text, "draws", &draws, "state", &state) != 0)
        return rwi_fail(RW_ERR_FORMAT, "%s", error.text);
    if (!json_is_null(label) && !json_is_string(label))
        return rwi_fail(RW_ERR_FORMAT, "the label of \"%s\" is not text", name);
    rw_key key;
    rwi_stream *stream;
    size_t count = streams->count;
    RWI_TRY(from_hex("key", key_text, &key, sizeof key));
    RWI_TRY(rwi_streams_insert(streams, name, json_string_value(label), key, &stream));
    if (streams->count == count)
        return rwi_fail(RW_ERR_FORMAT, "\"%s\" is listed twice", name);
    RWI_TRY(from_hex("draws", draws, &stream->draws, sizeof stream->draws));
    if (json_is_null(state))
        return RW_OK;
    stream->state.bytes = json_string_length(state) / 2;
    stream->state.data = rwi_calloc(stream->state.bytes, 1);
    if (!stream->state.data)
        return RW_ERR_NOMEM;
    return from_hex("state", json_string_value(state), stream->state.data, stream->state.bytes);
}

static rw_status read_streams(rw_streams *streams, json_t *root)
{
    json_int_t format;
    int enabled;
    const char *seed_text, *label;
    json_t *list;
    json_error_t error;
    if (json_unpack(root, "{s:I}", "format", &format) == 0 && format != RW_RANDOM_FORMAT)
        return rwi_fail(RW_ERR_FORMAT, "they have format %lld, and this version reads %d", format,
                        RW_RANDOM_FORMAT);
    if (json_unpack_ex(root, &error, 0, "{s:I, s:b, s:s, s:s, s:o}", "format", &format, "enabled", &enabled,
                       "seed", &seed_text, "label", &label, "streams", &list) != 0)
        return rwi_fail(RW_ERR_FORMAT, "%s", error.text);
    if (!json_is_array(list))
        return rwi_fail(RW_ERR_FORMAT, "\"streams\" is not a list");
    uint64_t seed;
    RWI_TRY(from_hex("seed", seed_text, &seed, sizeof seed));
    RWI_TRY(rw_streams_seed(streams, seed, label));
    streams->enabled = enabled;
    for (size_t i = 0; i < json_array_size(list); i++)
        RWI_TRY(read_stream(streams, json_array_get(list, i)));
    return RW_OK;
}

rw_status rw_streams_restore(rw_streams *streams, const char *json)
{
    RWI_REQUIRE(streams);
    RWI_REQUIRE(json);
    RWI_TRY(rwi_streams_require_no_scope(streams, "restore the streams"));
    rw_streams *fresh;
    RWI_TRY(rw_streams_create(streams->generator.seed ? &streams->generator : NULL, &fresh));
    const char *byte_order_mark = "\xEF\xBB\xBF";
    json_error_t error;
    json += strncmp(json, byte_order_mark, 3) ? 0 : 3;
    json_t *root = json_loads(json, JSON_REJECT_DUPLICATES, &error);
    rw_status status = root ? read_streams(fresh, root) : rwi_fail(RW_ERR_FORMAT, "%s", error.text);
    if (status == RW_OK) {
        rw_streams old = *streams;
        *streams = *fresh;
        *fresh = old;
    }
    json_decref(root);
    rw_streams_destroy(fresh);
    if (status != RW_OK && status != RW_ERR_NOMEM)
        return rwi_fail(status, "cannot restore the streams: %s; give the text that saving them made",
                        rw_last_error());
    return status;
}
