/* comm_scenario NAME: one rank of a test under a real launcher. Prints its rank, and "ok" or the failure. */
#include "sum_check.h"
#include "testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static rw_status play(const char *name, rw_comm *comm)
{
    int rank = rw_comm_rank(comm);
    char data[16] = "";
    if (strcmp(name, "sums") == 0) {
        rw_status status = check_tree_sums(comm, 40, 1500);
        return status == RW_OK ? check_tree_sums(comm, 3, 600001) : status;
    }
    if (strcmp(name, "sizes") == 0)
        return rw_comm_broadcast(comm, "the seed", 0, data, rank == 1 ? 16 : 8);
    if (strcmp(name, "abandon") == 0 && rank == 2)
        rw_comm_abandon(comm, "the loss is NaN");
    if (strcmp(name, "stall") == 0 && rank == 1)
        sleep(600);
    return rw_comm_barrier(comm, "step 7");
}

static void say_goodbye(void)
{
    puts("exit handlers ran");
}

int main(int argc, char **argv)
{
    atexit(say_goodbye);
    rw_comm *comm = NULL;
    rw_status status = RW_OK;
    /* The first round shows that MPI survives the closing of a communicator. */
    for (int round = 0; round < 2 && status == RW_OK; round++) {
        rw_comm_destroy(comm);
        status = rw_comm_create(NULL, &comm);
    }
    if (status == RW_OK)
        status = play(argc > 1 ? argv[1] : "", comm);
    printf("rank %d of %d on %s: %s\n", comm ? rw_comm_rank(comm) : -1, comm ? rw_comm_size(comm) : -1,
           comm ? rw_comm_name(comm) : "nothing", status == RW_OK ? "ok" : rw_last_error());
    fflush(stdout);
    bool lingers = argc > 1 && strcmp(argv[1], "linger") == 0 && comm && rw_comm_rank(comm) == 1;
    rw_comm_destroy(comm);
    if (lingers)
        sleep(600);
    return status != RW_OK;
}
