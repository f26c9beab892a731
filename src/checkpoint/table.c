#include "checkpoint/table.h"

#include "base/memory.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_keys(const void *left, const void *right)
{
    const rwi_table_key *a = left, *b = right;
    return a->bytes == b->bytes ? memcmp(a->data, b->data, a->bytes) : a->bytes < b->bytes ? -1 : 1;
}

rw_status rwi_table_add(rwi_table *table, const void *key, size_t bytes, size_t *number)
{
    if (rwi_table_find(table, key, bytes, number))
        return RW_OK;
    RWI_TRY(rwi_reserve(&table->keys, &table->capacity, table->count + 1, sizeof *table->keys));
    rwi_table_key *added = rwi_calloc(1, sizeof *added + bytes + 1);
    if (added)
        *added = (rwi_table_key){memcpy(added + 1, key, bytes), bytes, table->count};
    if (!added || !tsearch(added, &table->tree, compare_keys)) {
        free(added);
        return rwi_fail(RW_ERR_NOMEM, "out of memory for a table");
    }
    table->keys[ *number = table->count++] = *added;
    return RW_OK;
}

bool rwi_table_find(const rwi_table *table, const void *key, size_t bytes, size_t *number)
{
    rwi_table_key **found = tfind(&(rwi_table_key){(void *)key, bytes, 0}, &table->tree, compare_keys);
    *number = found ? (*found)->number : SIZE_MAX;
    return found != NULL;
}

void rwi_table_clear(rwi_table *table)
{
    tdestroy(table->tree, free);
    free(table->keys);
    *table = (rwi_table){0};
}
