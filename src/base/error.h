/* Recording failures for rw_last_error(). */
#ifndef RWI_BASE_ERROR_H
#define RWI_BASE_ERROR_H

#include <rankwise/base.h>

#include <errno.h>

#define RWI_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Longer messages are cut. */
#define RWI_MESSAGE_BYTES 2048

/* The arguments may include rw_last_error(), to put context around an earlier failure. Keeps errno.
 * The message goes through rw_printable(), so it may quote any text, and cannot have several lines. */
void rwi_record(const char *format, ...) RWI_PRINTF(1);

/* Likewise, adding ": " and errno's text. */
void rwi_record_errno(const char *format, ...) RWI_PRINTF(1);

static inline rw_status rwi_status(rw_status status)
{
    return status;
}

/* Record a message and give `status`. Macros, so that static analysis can see which status comes back.
 * A system call that ran out of memory gives RW_ERR_NOMEM. */
#define rwi_fail(status, ...) (rwi_record(__VA_ARGS__), rwi_status(status))
#define rwi_fail_errno(status, ...)                                                                          \
    (rwi_record_errno(__VA_ARGS__), rwi_status(errno == ENOMEM ? RW_ERR_NOMEM : (status)))

/* Returns a failed status to the caller. Only for functions that have nothing to release. */
#define RWI_TRY(call)                                                                                        \
    do {                                                                                                     \
        rw_status rwi_tried = (call);                                                                        \
        if (rwi_tried != RW_OK)                                                                              \
            return rwi_tried;                                                                                \
    } while (0)

/* Returns RW_ERR_INVALID, naming the function and the argument, if a pointer is NULL. */
#define RWI_REQUIRE(pointer)                                                                                 \
    do {                                                                                                     \
        if (!(pointer))                                                                                      \
            return rwi_fail(RW_ERR_INVALID, "%s: %s is NULL", __func__, #pointer);                           \
    } while (0)

/* Lays a caller's options, which begin with struct_size and may be NULL, over the defaults in `target`. */
RW_NODISCARD rw_status rwi_copy_options(void *target, size_t target_size, const void *options);

#endif
