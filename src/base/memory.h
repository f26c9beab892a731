/* Checked sizes, and allocation that records its own failure. */
#ifndef RWI_BASE_MEMORY_H
#define RWI_BASE_MEMORY_H

#include "base/error.h"

#define RWI_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define RWI_MIN(a, b) ((a) < (b) ? (a) : (b))
#define RWI_MAX(a, b) ((a) > (b) ? (a) : (b))

/* True if the exact result fits in *out, whatever its integer type. */
#define rwi_add_fits(a, b, out) (!__builtin_add_overflow(a, b, out))
#define rwi_mul_fits(a, b, out) (!__builtin_mul_overflow(a, b, out))

/* These return NULL only on failure, even for a count of 0, and have then recorded a message: return
 * RW_ERR_NOMEM. Release the result with free(). */
void *rwi_calloc(size_t count, size_t size);
char *rwi_strdup(const char *text);
char *rwi_format(const char *format, ...) RWI_PRINTF(1);

/* Makes room for `count` items in the heap array whose address is `array`, growing it by doubling.
 * On failure the array is as it was. */
RW_NODISCARD rw_status rwi_reserve(void *array, size_t *capacity, size_t count, size_t item_size);

/* The caller's allocator, or one over the C heap for NULL. */
rw_allocator rwi_allocator_or_heap(const rw_allocator *allocator);

#endif
