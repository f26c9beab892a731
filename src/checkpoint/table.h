/* Numbers distinct byte strings in the order that they first come. A zeroed table is empty. */
#ifndef RWI_CHECKPOINT_TABLE_H
#define RWI_CHECKPOINT_TABLE_H

#include <rankwise/base.h>

typedef struct rwi_table_key {
    void *data; /* The table's own copy, which never moves. A NUL follows it. */
    size_t bytes;
    uint64_t hash;
} rwi_table_key;

typedef struct rwi_table {
    rwi_table_key *keys;
    size_t count, capacity;
    size_t *slots; /* A key's number plus one, or 0. */
    size_t slot_count;
} rwi_table;

/* A new key's number is the count before the call. */
RW_NODISCARD rw_status rwi_table_add(rwi_table *table, const void *key, size_t bytes, size_t *number);
bool rwi_table_find(const rwi_table *table, const void *key, size_t bytes, size_t *number);
void rwi_table_clear(rwi_table *table);

#endif
