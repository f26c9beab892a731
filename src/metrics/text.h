#ifndef RWI_METRICS_TEXT_H
#define RWI_METRICS_TEXT_H

#include <rankwise/base.h>

/* `what` is for the message, such as "a tag". */
RW_NODISCARD rw_status rwi_require_utf8(const char *what, const char *text);

/* Also refuses an empty one. A tag that is not UTF-8 would stop TensorBoard from reading its whole file. */
RW_NODISCARD rw_status rwi_require_label(const char *what, const char *text);

#endif
