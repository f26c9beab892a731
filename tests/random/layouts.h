/* Seeded random draws on random layouts. It needs no test framework, so that it also runs under an emulator. */
#ifndef TESTS_RANDOM_LAYOUTS_H
#define TESTS_RANDOM_LAYOUTS_H

#include "random/kernel.h"

/* Compares each element of each fill with the portable transform of that element's block alone, and checks that
 * nothing else is written. The same values must come on every machine. Prints what differs. */
bool kernel_agrees_on_random_layouts(const rwi_kernel *kernel);

#endif
