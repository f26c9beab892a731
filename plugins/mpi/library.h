/* MPI's interface, for the rest of the plug-in.
 *
 * A plug-in is usually linked to MPI. One in a wheel cannot know which library a machine has, so it is built
 * with RW_MPI_LIBRARIES, the names to try, and reaches MPI through a table that is filled at run time. */
#ifndef RWI_MPI_LIBRARY_H
#define RWI_MPI_LIBRARY_H

#include <rankwise/base.h>

#include <mpi.h>

/* Comes before any use of MPI. */
rw_status rwi_mpi_load(const char **error);

#ifdef RW_MPI_LIBRARIES

/* clang-format off */
#define RWI_MPI_FUNCTIONS(X) \
    X(Cancel) X(Comm_free) X(Comm_idup) X(Comm_rank) X(Comm_set_errhandler) X(Comm_size) X(Error_string) \
    X(Finalize) X(Finalized) X(Ibarrier) X(Init_thread) X(Initialized) X(Iprobe) X(Irecv) X(Isend) X(Recv) \
    X(Request_free) X(Test)
/* clang-format on */

/* Open MPI's handles are the addresses of its variables, whereas MPICH's are numbers. */
#ifdef OPEN_MPI
#define RWI_MPI_HANDLES(X)                                                                                   \
    X(ompi_mpi_byte) X(ompi_mpi_comm_world) X(ompi_mpi_errors_return) X(ompi_request_null)
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) ((type)rwi_mpi.global)
#else
#define RWI_MPI_HANDLES(X)
#endif

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name to declare. */
#define RWI_MPI_FUNCTION_FIELD(name) __typeof__(MPI_##name) *name;
#define RWI_MPI_HANDLE_FIELD(name) void *name;
/* NOLINTEND(bugprone-macro-parentheses) */
typedef struct rwi_mpi_table {
    RWI_MPI_FUNCTIONS(RWI_MPI_FUNCTION_FIELD)
    RWI_MPI_HANDLES(RWI_MPI_HANDLE_FIELD)
} rwi_mpi_table;
extern rwi_mpi_table rwi_mpi;

#define MPI_Cancel rwi_mpi.Cancel
#define MPI_Comm_free rwi_mpi.Comm_free
#define MPI_Comm_idup rwi_mpi.Comm_idup
#define MPI_Comm_rank rwi_mpi.Comm_rank
#define MPI_Comm_set_errhandler rwi_mpi.Comm_set_errhandler
#define MPI_Comm_size rwi_mpi.Comm_size
#define MPI_Error_string rwi_mpi.Error_string
#define MPI_Finalize rwi_mpi.Finalize
#define MPI_Finalized rwi_mpi.Finalized
#define MPI_Ibarrier rwi_mpi.Ibarrier
#define MPI_Init_thread rwi_mpi.Init_thread
#define MPI_Initialized rwi_mpi.Initialized
#define MPI_Iprobe rwi_mpi.Iprobe
#define MPI_Irecv rwi_mpi.Irecv
#define MPI_Isend rwi_mpi.Isend
#define MPI_Recv rwi_mpi.Recv
#define MPI_Request_free rwi_mpi.Request_free
#define MPI_Test rwi_mpi.Test

#endif
#endif
