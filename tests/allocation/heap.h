/* The process's allocator, replaced, so that libyaml's, zlib's and libc's calls can fail too. */
#ifndef TESTS_ALLOCATION_HEAP_H
#define TESTS_ALLOCATION_HEAP_H

#include <stdbool.h>

/* A thread's role is its rank, or one of these. A new thread is a helper. */
enum {
    HEAP_HELPER = -1,
    HEAP_BYSTANDER = -2
};

/* Sets this thread's role, and returns the old one. */
int heap_set_role(int role);

/* Fails allocation `number`, from 1, of the threads in `role`; and with `onward`, every later one. */
void heap_doom(int role, long number, bool onward);

/* Stops failing, and returns whether the doomed allocation was reached. */
bool heap_reprieve(void);

/* Has the next attempt note where each allocation of the doomed role is asked for. */
void heap_start_survey(void);

/* Whether the survey saw an earlier allocation come by the same chain of calls. */
bool heap_is_repeat(long number);

/* Prints where the first refused allocation was asked for. */
void heap_print_refusal(void);

/* Blocks in use, give or take a constant. Always 0 under a sanitizer, which finds leaks itself. */
long heap_live_blocks(void);

#endif
