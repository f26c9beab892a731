/* The known answers. They need no test framework, so that they also run under an emulator. */
#ifndef TESTS_RANDOM_ANSWERS_H
#define TESTS_RANDOM_ANSWERS_H

#include "random/kernel.h"

/* Checks Random123's published answers, stream.tsv and distributions.tsv. Prints what differs. */
bool kernel_gives_known_answers(const rwi_kernel *kernel);

#endif
