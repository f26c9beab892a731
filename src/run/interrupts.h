/* Ctrl-C and a hang-up. Unlike a scheduler's signals they come from a person, so a run holds them back only
 * while it can turn them into a save, and a second Ctrl-C has its usual effect. */
#ifndef RWI_RUN_INTERRUPTS_H
#define RWI_RUN_INTERRUPTS_H

#include <stdatomic.h>
#include <stdbool.h>

/* One run's view of them. It starts as zeros. */
typedef struct rwi_interrupts {
    atomic_bool listening;
    atomic_uint before[2]; /* The process's counts when it began to listen. */
    atomic_int kept;       /* What it had received when it last stopped listening. */
} rwi_interrupts;

/* Leaves alone a signal that is ignored or that has a handler, except SIGINT's with `overrides_handler`. */
void rwi_interrupts_listen(rwi_interrupts *self, bool overrides_handler);
void rwi_interrupts_release(rwi_interrupts *self);

/* SIGINT, or else SIGHUP, or else 0. */
int rwi_interrupts_received(const rwi_interrupts *self);

/* Counts the ranks' stop as this process's first Ctrl-C, whose own copy may still be on its way. */
void rwi_interrupts_share(const rwi_interrupts *self);

/* signals.c. Whether an rw_signals catches it. */
bool rwi_signal_is_caught(int number);

#endif
