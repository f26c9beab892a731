#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* No options structure will come near this; a larger struct_size is uninitialised memory. */
#define MAX_OPTIONS_BYTES 4096

static _Thread_local char last_error[RWI_MESSAGE_BYTES];

const char *rw_version(void)
{
    return RW_VERSION_STRING;
}

const char *rw_last_error(void)
{
    return last_error;
}

rw_status rw_set_error(rw_status status, const char *message)
{
    return rwi_fail(status, "%s", message ? message : "");
}

__attribute__((format(printf, 2, 0))) static void record(bool with_errno, const char *format, va_list args)
{
    int saved_errno = errno;
    char message[RWI_MESSAGE_BYTES];
    vsnprintf(message, sizeof message, format, args);
    if (with_errno) {
        char text[128];
        size_t length = strlen(message);
        snprintf(message + length, sizeof message - length, ": %s",
                 strerror_r(saved_errno, text, sizeof text));
    }
    rw_printable(message, last_error, sizeof last_error);
    errno = saved_errno;
}

void rwi_record(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    record(false, format, args);
    va_end(args);
}

void rwi_record_errno(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    record(true, format, args);
    va_end(args);
}

rw_status rwi_copy_options(void *target, size_t target_size, const void *options)
{
    if (!options)
        return RW_OK;
    size_t given;
    memcpy(&given, options, sizeof given);
    if (given < sizeof given || given > MAX_OPTIONS_BYTES)
        return rwi_fail(RW_ERR_INVALID, "options have struct_size %zu; start them from their _INIT macro",
                        given);

    const unsigned char *bytes = options;
    for (size_t i = target_size; i < given; i++) {
        if (bytes[i] != 0)
            return rwi_fail(RW_ERR_UNSUPPORTED, "options set a field that rankwise %s lacks; upgrade it",
                            RW_VERSION_STRING);
    }
    size_t shared = given < target_size ? given : target_size;
    memcpy((char *)target + sizeof given, bytes + sizeof given, shared - sizeof given);
    return RW_OK;
}
