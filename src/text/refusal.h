/* How a tokenizer that rankwise does not follow is refused. */
#ifndef RWI_TEXT_REFUSAL_H
#define RWI_TEXT_REFUSAL_H

#include "base/error.h"

#define RWI_OTHER_ROUTE "in Python, rw.tokenize makes a token file with any tokenizer object"

/* The message begins with the setting, which the arguments name. */
#define rwi_refuse(format, ...)                                                                              \
    rwi_fail(RW_ERR_UNSUPPORTED, format " is not supported; " RWI_OTHER_ROUTE, __VA_ARGS__)

#endif
