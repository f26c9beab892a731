/* rw_options_compare() and rw_options_inherit(), for stored options that have been parsed already. */
#ifndef RWI_OPTIONS_STORED_H
#define RWI_OPTIONS_STORED_H

#include <rankwise/options.h>

#include <jansson.h>

RW_NODISCARD rw_status rwi_options_compare(const rw_options *options, json_t *stored, const char *where,
                                           const char *const *allowed, size_t allowed_count);
RW_NODISCARD rw_status rwi_options_inherit(rw_options *options, json_t *stored, const char *where,
                                           const char *name);

#endif
