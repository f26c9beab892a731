#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void rw_free(void *memory)
{
    free(memory);
}

void *rwi_calloc(size_t count, size_t size)
{
    void *memory = calloc(RWI_MAX(count, 1), RWI_MAX(size, 1));
    if (!memory)
        rwi_record("out of memory for %zu items of %zu bytes", count, size);
    return memory;
}

char *rwi_strdup(const char *text)
{
    size_t bytes = strlen(text) + 1;
    char *copy = rwi_calloc(bytes, 1);
    return copy ? memcpy(copy, text, bytes) : NULL;
}

char *rwi_format(const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    if (length >= 0)
        return text;
    rwi_record("out of memory for a string");
    return NULL;
}

rw_status rwi_reserve(void *array, size_t *capacity, size_t count, size_t item_size)
{
    if (count <= *capacity)
        return RW_OK;
    size_t doubled = *capacity <= SIZE_MAX / 2 ? *capacity * 2 : count;
    size_t wanted = RWI_MAX(RWI_MAX(count, doubled), 8);
    size_t bytes;
    if (!rwi_mul_fits(wanted, item_size, &bytes))
        return rwi_fail(RW_ERR_OVERFLOW, "%zu items of %zu bytes overflow a size", count, item_size);

    void *items;
    memcpy(&items, array, sizeof items);
    items = realloc(items, bytes);
    if (!items)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for %zu items of %zu bytes", count, item_size);
    memcpy(array, &items, sizeof items);
    *capacity = wanted;
    return RW_OK;
}

static void *heap_allocate(void *context, size_t bytes, size_t alignment)
{
    (void)context;
    void *memory;
    return posix_memalign(&memory, RWI_MAX(alignment, sizeof(void *)), bytes) == 0 ? memory : NULL;
}

static void heap_release(void *context, void *memory, size_t bytes)
{
    (void)context;
    (void)bytes;
    free(memory);
}

rw_allocator rwi_allocator_or_heap(const rw_allocator *allocator)
{
    return allocator ? *allocator : (rw_allocator){.allocate = heap_allocate, .release = heap_release};
}
