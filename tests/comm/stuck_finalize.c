/* Preloaded, it stands for an MPI that hangs as it ends. */
#include <unistd.h>

__attribute__((visibility("default"))) int MPI_Finalize(void);

int MPI_Finalize(void)
{
    for (;;)
        pause();
}
