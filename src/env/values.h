#ifndef RWI_ENV_VALUES_H
#define RWI_ENV_VALUES_H

#include <rankwise/base.h>

/* A decimal integer with an optional sign and surrounding white space. `name` is for the message. */
RW_NODISCARD rw_status rwi_env_parse_int(const char *name, const char *text, int64_t *out);

#endif
