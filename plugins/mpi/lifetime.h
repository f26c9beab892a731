/* Starting MPI, and ending it as the process exits, each within a deadline. */
#ifndef RWI_MPI_LIFETIME_H
#define RWI_MPI_LIFETIME_H

#include <rankwise/base.h>

/* Does nothing if MPI is up, and then leaves its end to whoever started it. */
rw_status rwi_mpi_start(int64_t timeout_ms, const char **error);

/* A channel is unsettled until all ranks have closed it together. While one is, MPI is not finalised. */
void rwi_mpi_unsettle(void);

/* At exit, this rank will wait `timeout_ms` for the others to exit too. */
void rwi_mpi_settle(int64_t timeout_ms);

/* A wait for another rank has failed, so this one's exit may have the launcher kill ranks that are at work.
 */
void rwi_mpi_note_parting(void);

#endif
