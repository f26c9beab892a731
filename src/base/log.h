/* Messages for the user's log sink. */
#ifndef RWI_BASE_LOG_H
#define RWI_BASE_LOG_H

#include "base/error.h"

bool rwi_log_enabled(rw_log_level level);
void rwi_log(rw_log_level level, const char *format, ...) RWI_PRINTF(2);

#endif
