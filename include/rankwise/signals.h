/** @file
 *  Catching signals, so that all ranks can stop at the same step. A run does this by itself; these are for
 *  programs that keep their own loop, in place of Megatron-LM's distributed signal handler. */
#ifndef RANKWISE_SIGNALS_H
#define RANKWISE_SIGNALS_H

#include <rankwise/comm.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct rw_signals rw_signals;

/** Reads "SIGTERM", "term" or "15". Refuses signals that cannot be caught, or that report a crash. */
RW_API RW_NODISCARD rw_status rw_signal_parse(const char *name, int *number);

/** "SIGTERM" and the like, or "a signal". */
RW_API const char *rw_signal_name(int number);

/** From now on these signals are only noted, however often they come, and interrupted system calls restart.
 *  Handles may overlap, and be destroyed in any order. In a forked child, a signal from its parent has its
 *  earlier effect. Thread-safe. */
RW_API RW_NODISCARD rw_status rw_signals_create(const int *numbers, size_t count, rw_signals **out);

/** Restores the earlier handler of each signal that no other handle still catches, unless the program has
 *  installed another since. */
RW_API void rw_signals_destroy(rw_signals *signals);

/** One of the signals that this process has received since the handle was made, or 0. */
RW_API int rw_signals_received(const rw_signals *signals);

/** Whether any rank has received one, in one 8-byte all-reduce. Collective. */
RW_API RW_NODISCARD rw_status rw_signals_any(const rw_signals *signals, rw_comm *comm, bool *any);

/** Writes every rank's rw_signals_received(). Collective. */
RW_API RW_NODISCARD rw_status rw_signals_gather(const rw_signals *signals, rw_comm *comm, int *by_rank);

#ifdef __cplusplus
}
#endif

#endif
