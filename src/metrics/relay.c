#include "metrics/relay.h"

#include "base/clock.h"
#include "base/memory.h"

#include <inttypes.h>
#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define DUE_NS 10000000000
#define DUE_BYTES ((size_t)1 << 20)
#define MAX_BYTES ((size_t)32 << 20)
#define MAX_TAGS 10000
#define SPILL_QUEUE_SIZE 1000

/* What precedes each held record. One that the writer has queued already has no bytes. */
typedef struct header {
    uint64_t step, tag, bytes;
} header;

struct rwi_relay {
    char *directory;
    rwi_queue *queue;
    pid_t owner;
    atomic_bool stepping, has_stepped;

    /* Never held during a call that may wait or log. */
    pthread_mutex_t lock;
    rwi_records held;
    int64_t due_ns;
    json_t
        *tags; /* On a rank that does not write: each tag that it has had, and whether it was ever heard. */
};

typedef struct entry {
    header head;
    const uint8_t *record;
    int rank;
} entry;

static bool next_entry(const void *data, size_t bytes, size_t *at, entry *out)
{
    if (*at >= bytes)
        return false;
    memcpy(&out->head, (const uint8_t *)data + *at, sizeof out->head);
    out->record = (const uint8_t *)data + *at + sizeof out->head;
    *at += sizeof out->head + out->head.bytes;
    return true;
}

static rw_status queue_entry(rwi_queue *queue, const entry *one)
{
    return one->head.bytes ? rwi_queue_push(queue, &(rwi_event){RWI_EVENT_ENCODED, .record = one->record})
                           : RW_OK;
}

typedef struct tag_key {
    char text[17];
} tag_key;

static tag_key key_of(uint64_t tag)
{
    tag_key key;
    snprintf(key.text, sizeof key.text, "%" PRIx64, tag);
    return key;
}

rw_status rwi_relay_create(const char *directory, rwi_queue *queue, rwi_relay **out)
{
    rwi_relay *relay = rwi_calloc(1, sizeof *relay);
    if (!relay)
        return RW_ERR_NOMEM;
    *relay = (rwi_relay){rwi_strdup(directory), queue, getpid(), .tags = json_object()};
    pthread_mutex_init(&relay->lock, NULL);
    if (!relay->directory || !relay->tags) {
        rwi_relay_destroy(relay);
        return rwi_fail(RW_ERR_NOMEM, "out of memory for TensorBoard's records");
    }
    *out = relay;
    return RW_OK;
}

bool rwi_relay_is_in_use(const rwi_relay *relay)
{
    return relay && relay->owner == getpid();
}

void rwi_relay_destroy(rwi_relay *relay)
{
    /* A child's copy may have been caught half changed, so it is left as it is. */
    if (!rwi_relay_is_in_use(relay))
        return;
    pthread_mutex_destroy(&relay->lock);
    json_decref(relay->tags);
    free(relay->held.data);
    free(relay->directory);
    free(relay);
}

/* With no `event` it only notes that the writer has had the tag at that step. */
static rw_status hold(rwi_relay *relay, header head, const rwi_event *event, bool *overflows)
{
    pthread_mutex_lock(&relay->lock);
    rwi_records *held = &relay->held;
    size_t start = held->bytes;
    rw_status status = rwi_reserve(&held->data, &held->capacity, start + sizeof head, 1);
    held->bytes += sizeof head;
    if (status == RW_OK && event)
        status = rwi_records_add(held, event);
    if (status == RW_OK) {
        head.bytes = held->bytes - start - sizeof head;
        memcpy(held->data + start, &head, sizeof head);
        if (start == 0)
            relay->due_ns = rwi_monotonic_ns() + DUE_NS;
        /* Learning early whose tag it is lets a crash keep its records, and keep them once. */
        if (held->bytes >= DUE_BYTES ||
            (!relay->queue && !json_object_get(relay->tags, key_of(head.tag).text)))
            relay->due_ns = 0;
    } else {
        held->bytes = start;
    }
    *overflows = held->bytes >= MAX_BYTES;
    pthread_mutex_unlock(&relay->lock);
    return status;
}

rw_status rwi_relay_add(rwi_relay *relay, const rwi_event *event)
{
    header head = {.step = event->step,
                   .tag = XXH3_64bits_withSeed(event->tag, strlen(event->tag), event->kind)};
    bool writes_now = relay->queue && !atomic_load(&relay->stepping), overflows;
    if (writes_now)
        RWI_TRY(rwi_queue_push(relay->queue, event));
    RWI_TRY(hold(relay, head, writes_now ? NULL : event, &overflows));
    return overflows ? rwi_relay_spill(relay) : RW_OK;
}

void rwi_relay_set_stepping(rwi_relay *relay, bool stepping)
{
    if (!relay)
        return;
    atomic_store(&relay->stepping, stepping);
    if (stepping)
        atomic_store(&relay->has_stepped, true);
}

static bool is_due_at(rwi_relay *relay, int64_t moment_ns)
{
    pthread_mutex_lock(&relay->lock);
    bool is_due = relay->held.bytes > 0 && moment_ns >= relay->due_ns;
    pthread_mutex_unlock(&relay->lock);
    return is_due;
}

bool rwi_relay_holds_any(rwi_relay *relay)
{
    return is_due_at(relay, INT64_MAX);
}

bool rwi_relay_is_due(rwi_relay *relay)
{
    return relay && is_due_at(relay, rwi_monotonic_ns());
}

uint64_t rwi_relay_take(rwi_relay *relay, rwi_records *held)
{
    pthread_mutex_lock(&relay->lock);
    *held = relay->held;
    relay->held = (rwi_records){0};
    pthread_mutex_unlock(&relay->lock);
    uint64_t hash = 0;
    entry one;
    for (size_t at = 0; next_entry(held->data, held->bytes, &at, &one);)
        hash += XXH3_64bits_withSeed(&one.head.step, sizeof one.head.step, one.head.tag);
    return hash;
}

rw_status rwi_relay_release(rwi_relay *relay)
{
    if (!rwi_relay_is_in_use(relay) || !relay->queue)
        return RW_OK;
    rwi_records held;
    rwi_relay_take(relay, &held);
    rw_status status = RW_OK;
    entry one;
    for (size_t at = 0; status == RW_OK && next_entry(held.data, held.bytes, &at, &one);) {
        status = queue_entry(relay->queue, &one);
        if (status == RW_OK)
            status = hold(relay, one.head, NULL, &(bool){false});
    }
    free(held.data);
    return status;
}

static bool is_left_to_others(rwi_relay *relay, uint64_t tag)
{
    pthread_mutex_lock(&relay->lock);
    bool is_left = json_is_false(json_object_get(relay->tags, key_of(tag).text));
    pthread_mutex_unlock(&relay->lock);
    return is_left;
}

rw_status rwi_relay_spill(rwi_relay *relay)
{
    if (!rwi_relay_is_in_use(relay))
        return RW_OK;
    rwi_records held;
    rwi_relay_take(relay, &held);
    /* A program that keeps its own loop never has an exchange, and expects one writer. */
    size_t bytes = atomic_load(&relay->has_stepped) ? held.bytes : 0;
    rwi_queue *queue = relay->queue;
    rw_status status = RW_OK;
    entry one;
    for (size_t at = 0; status == RW_OK && next_entry(held.data, bytes, &at, &one);) {
        if (is_left_to_others(relay, one.head.tag))
            continue;
        if (!queue)
            status = rwi_queue_create(relay->directory, SPILL_QUEUE_SIZE, DUE_NS / 1000000, &queue);
        if (status == RW_OK)
            status = queue_entry(queue, &one);
    }
    if (queue != relay->queue)
        rwi_queue_destroy(queue);
    free(held.data);
    return status;
}

/* By step and tag, then the last rank first, and then as they were made. */
static int compare_entries(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    if (a->head.step != b->head.step)
        return a->head.step < b->head.step ? -1 : 1;
    if (a->head.tag != b->head.tag)
        return a->head.tag < b->head.tag ? -1 : 1;
    return a->rank != b->rank ? b->rank - a->rank : (a->record > b->record) - (a->record < b->record);
}

static rw_status learn_tag(rwi_relay *relay, uint64_t tag, bool is_heard)
{
    pthread_mutex_lock(&relay->lock);
    if (json_object_size(relay->tags) >= MAX_TAGS)
        json_object_clear(relay->tags);
    tag_key key = key_of(tag);
    bool failed = (is_heard || !json_object_get(relay->tags, key.text)) &&
                  json_object_set_new_nocheck(relay->tags, key.text, json_boolean(is_heard)) != 0;
    pthread_mutex_unlock(&relay->lock);
    return failed ? rwi_fail(RW_ERR_NOMEM, "out of memory for TensorBoard's tags") : RW_OK;
}

rw_status rwi_relay_merge(rwi_relay *relay, const rwi_records *own, const rw_blob *by_rank, int rank,
                          int size)
{
    entry *entries = NULL;
    size_t count = 0, capacity = 0;
    rw_status status = RW_OK;
    for (entry one = {0}; one.rank < size; one.rank++) {
        const rw_blob *blob = &by_rank[one.rank];
        for (size_t at = 0; status == RW_OK && next_entry(blob->data, blob->bytes, &at, &one);) {
            status = rwi_reserve(&entries, &capacity, count + 1, sizeof *entries);
            if (status == RW_OK)
                entries[count++] = one;
        }
    }
    if (count > 0)
        qsort(entries, count, sizeof *entries, compare_entries);
    for (size_t i = 0, first = 0; i < count && status == RW_OK; i++) {
        const entry *one = &entries[i];
        if (one->head.step != entries[first].head.step || one->head.tag != entries[first].head.tag)
            first = i;
        if (one->rank == entries[first].rank && (relay->queue || one->rank == rank))
            status = relay->queue ? queue_entry(relay->queue, one) : learn_tag(relay, one->head.tag, true);
    }
    free(entries);
    entry one;
    for (size_t at = 0; status == RW_OK && !relay->queue && next_entry(own->data, own->bytes, &at, &one);)
        status = learn_tag(relay, one.head.tag, false);
    return status;
}
