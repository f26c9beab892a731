#include "checkpoint/table.h"

#include "base/memory.h"
#include "checkpoint/checksum.h"

#include <stdlib.h>
#include <string.h>

/* The slot that holds the key, or else the empty one where it belongs. */
static size_t *probe(const rwi_table *table, const void *key, size_t bytes, uint64_t hash)
{
    for (size_t at = hash;; at++) {
        size_t *slot = &table->slots[at & (table->slot_count - 1)];
        if (*slot == 0)
            return slot;
        const rwi_table_key *held = &table->keys[*slot - 1];
        if (held->hash == hash && held->bytes == bytes && memcmp(held->data, key, bytes) == 0)
            return slot;
    }
}

static rw_status grow(rwi_table *table)
{
    size_t slot_count = RWI_MAX(table->slot_count * 2, 16);
    size_t *slots = rwi_calloc(slot_count, sizeof *slots);
    if (!slots)
        return RW_ERR_NOMEM;
    free(table->slots);
    table->slots = slots;
    table->slot_count = slot_count;
    for (size_t i = 0; i < table->count; i++)
        *probe(table, table->keys[i].data, table->keys[i].bytes, table->keys[i].hash) = i + 1;
    return RW_OK;
}

rw_status rwi_table_add(rwi_table *table, const void *key, size_t bytes, size_t *number)
{
    if (table->count >= table->slot_count / 2)
        RWI_TRY(grow(table));
    uint64_t hash = rwi_checksum(key, bytes);
    size_t *slot = probe(table, key, bytes, hash);
    if (*slot == 0) {
        RWI_TRY(rwi_reserve(&table->keys, &table->capacity, table->count + 1, sizeof *table->keys));
        void *copy = rwi_calloc(bytes + 1, 1);
        if (!copy)
            return RW_ERR_NOMEM;
        table->keys[table->count] = (rwi_table_key){memcpy(copy, key, bytes), bytes, hash};
        *slot = ++table->count;
    }
    *number = *slot - 1;
    return RW_OK;
}

bool rwi_table_find(const rwi_table *table, const void *key, size_t bytes, size_t *number)
{
    size_t slot = table->count ? *probe(table, key, bytes, rwi_checksum(key, bytes)) : 0;
    *number = slot - 1;
    return slot != 0;
}

void rwi_table_clear(rwi_table *table)
{
    for (size_t i = 0; i < table->count; i++)
        free(table->keys[i].data);
    free(table->keys);
    free(table->slots);
    *table = (rwi_table){0};
}
