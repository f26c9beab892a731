/* Gathering what most ranks have in common, without sending it from each. */
#include "run/run.h"

#include "base/memory.h"

#include <stdlib.h>

rw_status rwi_gather_distinct(rw_comm *comm, const char *what, int root, rw_status local, rwi_offer own,
                              rwi_distinct *out)
{
    int rank = rw_comm_rank(comm), size = rw_comm_size(comm);
    *out = (rwi_distinct){.kinds = local == RW_OK ? rwi_calloc((size_t)size, sizeof *out->kinds) : NULL};
    RWI_TRY(rw_comm_agree(comm, what, local == RW_OK && !out->kinds ? RW_ERR_NOMEM : local));
    RWI_TRY(rw_comm_allgather(comm, what, &own.kind, sizeof own.kind, out->kinds));
    for (int later = rank + 1; out->kinds && later < size; later++) {
        if (out->kinds[later] == own.kind)
            own.bytes = 0;
    }
    return rw_comm_gather(comm, what, root, own.data, own.bytes, &out->blobs);
}

void rwi_distinct_release(rwi_distinct *self)
{
    free(self->blobs);
    free(self->kinds);
}
