/* Seeded random draws on random layouts. It needs no test framework, so that it also runs under an emulator.
 */
#ifndef TESTS_RANDOM_LAYOUTS_H
#define TESTS_RANDOM_LAYOUTS_H

#include "random/kernel.h"

/* Checks that each element of each fill is the portable transform of that element's block alone, and that
 * nothing else is written. All kernels on all machines must reach one digest. Prints what differs. */
bool kernel_agrees_on_random_layouts(const rwi_kernel *kernel);

#endif
