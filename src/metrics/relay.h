/* The TensorBoard records of a run's ranks, on their way to the one rank that writes. Thread-safe.
 *
 * Ranks hold their records and exchange them now and then, so that a step sends nothing. Of the ranks that
 * have a tag at a step, the last is heard. While steps run the writer holds its own too, because TensorBoard
 * cuts a curve back when its steps arrive out of order. */
#ifndef RWI_METRICS_RELAY_H
#define RWI_METRICS_RELAY_H

#include "metrics/queue.h"

#include <rankwise/comm.h>

typedef struct rwi_relay rwi_relay;

/* `queue` is the writer's, and NULL on other ranks. It must outlive the relay. */
RW_NODISCARD rw_status rwi_relay_create(const char *directory, rwi_queue *queue, rwi_relay **out);
void rwi_relay_destroy(rwi_relay *relay);

/* False in a forked child, and for NULL. */
bool rwi_relay_is_in_use(const rwi_relay *relay);

RW_NODISCARD rw_status rwi_relay_add(rwi_relay *relay, const rwi_event *event);
void rwi_relay_set_stepping(rwi_relay *relay, bool stepping);

/* Has the writer queue what it holds, without waiting for the other ranks. */
RW_NODISCARD rw_status rwi_relay_release(rwi_relay *relay);

/* For when there will be no exchange. A rank that does not write puts the records that may be its alone in an
 * event file of its own. */
RW_NODISCARD rw_status rwi_relay_spill(rwi_relay *relay);

bool rwi_relay_holds_any(rwi_relay *relay);

/* Whether this rank wants an exchange. */
bool rwi_relay_is_due(rwi_relay *relay);

/* Empties the relay into `*held`, whose data is for free(). Returns a hash of its tags and steps. */
uint64_t rwi_relay_take(rwi_relay *relay, rwi_records *held);

/* Takes what the ranks have held, where that of a rank with the same hash as a later one may be left out. */
RW_NODISCARD rw_status rwi_relay_merge(rwi_relay *relay, const rwi_records *own, const rw_blob *by_rank,
                                       int rank, int size);

/* tensorboard.c. Gives the board a relay, which belongs to it. */
RW_NODISCARD rw_status rwi_tensorboard_add_relay(rw_tensorboard *board, const char *directory,
                                                 rwi_relay **out);

#endif
