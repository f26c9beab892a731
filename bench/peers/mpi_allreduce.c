/* The tree sum's peer, built for each MPI and loaded beside the plug-in that has started it. */
#include <rankwise/base.h>

#include <mpi.h>

static bool allreduce(const float *mine, float *sum, int elements)
{
    return MPI_Allreduce(mine, sum, elements, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD) == MPI_SUCCESS;
}

RW_API bool (*const bench_allreduce)(const float *mine, float *sum, int elements) = allreduce;
