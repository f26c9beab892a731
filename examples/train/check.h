#ifndef TRAIN_CHECK_H
#define TRAIN_CHECK_H

#include <rankwise/base.h>

#include <stdio.h>

/* Passes a failure up. main() releases everything in one place, so nothing leaks on the way. */
#define TRY(call)                                                                                            \
    do {                                                                                                     \
        rw_status tried = (call);                                                                            \
        if (tried != RW_OK)                                                                                  \
            return tried;                                                                                    \
    } while (0)

/* Returns a failure of the program's own, which then travels as the library's do. */
#define FAIL(status, ...)                                                                                    \
    do {                                                                                                     \
        char message[1024];                                                                                  \
        snprintf(message, sizeof message, __VA_ARGS__);                                                      \
        rw_set_error(status, message);                                                                       \
        return status;                                                                                       \
    } while (0)

#endif
