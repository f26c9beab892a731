/* The tree sum against a plain recursive sum, for ranks that are threads or MPI processes. */
#ifndef SUM_CHECK_H
#define SUM_CHECK_H

#include <rankwise/comm.h>

/* Sums 1 to `most_leaves` leaves of `elements` floats, split evenly and at random, by each way of adding. */
rw_status check_tree_sums(rw_comm *comm, int most_leaves, size_t elements);

/* The forms are contiguous, round-robin or serial; whole, scattered or repeated; on the host or a device. */
#define SUM_FORMS 18

/* Sums each of `totals`, which end with 0, with one handle. */
rw_status check_dealt_sums(rw_comm *comm, const int *totals, size_t elements, int form);

#endif
