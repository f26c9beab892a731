/** @file
 *  The whole of rankwise. Each of these headers can also be included alone. */
#ifndef RANKWISE_RANKWISE_H
#define RANKWISE_RANKWISE_H

#include <rankwise/base.h>

#endif
