/* Barrier, broadcast and the gathers. */
#include "base/memory.h"
#include "comm/comm.h"

#include <stdlib.h>
#include <string.h>

static size_t block_offset(const size_t *offsets, size_t block_bytes, int64_t block)
{
    return offsets ? offsets[block] : (size_t)block * block_bytes;
}

/* Blocks `first` onward, which wrap round after the last rank's: hence two messages. */
static void describe_blocks(const rw_comm *comm, char *all, const size_t *offsets, size_t block_bytes,
                            int peer, int64_t first, int64_t count, rw_message messages[2])
{
    int64_t end = RWI_MIN(first + count, comm->size);
    size_t start = block_offset(offsets, block_bytes, first);
    messages[0] = (rw_message){peer, all + start, block_offset(offsets, block_bytes, end) - start};
    messages[1] = (rw_message){peer, all, block_offset(offsets, block_bytes, first + count - end)};
}

/* Bruck's all-gather: each round doubles the blocks that a rank holds, from its own upward. */
rw_status rwi_comm_share_blocks(rw_comm *comm, const char *what, void *all, const size_t *offsets,
                                size_t block_bytes)
{
    for (int64_t held = 1; held < comm->size; held *= 2) {
        int64_t count = RWI_MIN(held, comm->size - held);
        int below = (int)((comm->rank - held + comm->size) % comm->size);
        int above = (int)((comm->rank + held) % comm->size);
        rw_message sends[2], receives[2];
        describe_blocks(comm, all, offsets, block_bytes, below, comm->rank, count, sends);
        describe_blocks(comm, all, offsets, block_bytes, above, above, count, receives);
        RWI_TRY(rwi_comm_exchange(comm, what, sends, 2, receives, 2));
    }
    return RW_OK;
}

/* A binomial tree: each round doubles the ranks that hold the data. */
rw_status rwi_comm_spread(rw_comm *comm, const char *what, int root, void *data, size_t bytes)
{
    int64_t place = ((int64_t)comm->rank - root + comm->size) % comm->size;
    for (int64_t holders = 1; holders < comm->size; holders *= 2) {
        bool sends = place < holders && place + holders < comm->size;
        bool receives = place >= holders && place < 2 * holders;
        int64_t peer = sends ? comm->rank + holders : comm->rank - holders + comm->size;
        rw_message message = {(int)(peer % comm->size), data, bytes};
        RWI_TRY(rwi_comm_exchange(comm, what, &message, sends, &message, receives));
    }
    return RW_OK;
}

/* The same tree, run toward its root. */
rw_status rwi_comm_add_up(rw_comm *comm, const char *what, uint64_t *words, uint64_t *spare, size_t count)
{
    size_t bytes = count * sizeof *words;
    for (int64_t distance = 1; distance < comm->size; distance *= 2) {
        if (comm->rank & distance)
            return rwi_comm_exchange(comm, what, &(rw_message){(int)(comm->rank - distance), words, bytes}, 1,
                                     NULL, 0);
        if (comm->rank + distance >= comm->size)
            continue;
        RWI_TRY(rwi_comm_exchange(comm, what, NULL, 0,
                                  &(rw_message){(int)(comm->rank + distance), spare, bytes}, 1));
        for (size_t i = 0; i < count; i++)
            words[i] += spare[i];
    }
    return RW_OK;
}

static const char *or_default(const char *what)
{
    return what ? what : "a collective";
}

static rw_status check_buffer(const char *what, const void *data, size_t bytes)
{
    return data || bytes == 0 ? RW_OK : rwi_fail(RW_ERR_INVALID, "%s: a buffer is NULL", what);
}

static rw_status check_root(const rw_comm *comm, const char *what, int root)
{
    if (root < 0 || root >= comm->size)
        return rwi_fail(RW_ERR_INVALID, "%s: the root is %d, but ranks run from 0 to %d", what, root,
                        comm->size - 1);
    return RW_OK;
}

rw_status rw_comm_barrier(rw_comm *comm, const char *what)
{
    return rw_comm_agree(comm, what, RW_OK);
}

rw_status rw_comm_agree(rw_comm *comm, const char *what, rw_status local)
{
    RWI_REQUIRE(comm);
    return rwi_comm_call(comm, local, NULL, "%s", or_default(what));
}

rw_status rw_comm_any(rw_comm *comm, const char *what, uint8_t *flags)
{
    RWI_REQUIRE(comm);
    what = or_default(what);
    return rwi_comm_call(comm, check_buffer(what, flags, 1), flags, "%s", what);
}

rw_status rw_comm_broadcast(rw_comm *comm, const char *what, int root, void *data, size_t bytes)
{
    RWI_REQUIRE(comm);
    what = or_default(what);
    rw_status status = check_root(comm, what, root);
    if (status == RW_OK)
        status = check_buffer(what, data, bytes);
    RWI_TRY(
        rwi_comm_call(comm, status, NULL, "%s, a broadcast of %zu bytes from rank %d", what, bytes, root));
    return rwi_comm_spread(comm, what, root, data, bytes);
}

static rw_status place_own_block(const rw_comm *comm, const char *what, const void *mine, size_t bytes,
                                 void *all)
{
    size_t total;
    if (!rwi_mul_fits(bytes, (size_t)comm->size, &total))
        return rwi_fail(RW_ERR_OVERFLOW, "%s: %zu bytes from each of %d ranks overflow a size", what, bytes,
                        comm->size);
    if (bytes == 0)
        return RW_OK;
    RWI_TRY(check_buffer(what, mine, bytes));
    RWI_TRY(check_buffer(what, all, bytes));
    memmove((char *)all + (size_t)comm->rank * bytes, mine, bytes);
    return RW_OK;
}

rw_status rw_comm_allgather(rw_comm *comm, const char *what, const void *mine, size_t bytes, void *all)
{
    RWI_REQUIRE(comm);
    what = or_default(what);
    rw_status status = place_own_block(comm, what, mine, bytes, all);
    RWI_TRY(rwi_comm_call(comm, status, NULL, "%s, an all-gather of %zu bytes", what, bytes));
    return bytes ? rwi_comm_share_blocks(comm, what, all, NULL, bytes) : RW_OK;
}

/* Turns each rank's length into its offset, and allocates the table of blobs with their bytes behind it. */
static rw_status lay_out_blobs(const rw_comm *comm, const char *what, size_t *offsets, rw_blob **out)
{
    size_t count = (size_t)comm->size, total = count * sizeof **out;
    for (size_t rank = 0; rank < count; rank++) {
        if (!rwi_add_fits(total, offsets[rank], &total) || !rwi_add_fits(total, 1, &total))
            return rwi_fail(RW_ERR_OVERFLOW, "%s: the gathered bytes overflow a size", what);
    }
    rw_blob *blobs = *out = rwi_calloc(total, 1);
    if (!blobs)
        return RW_ERR_NOMEM;
    size_t offset = 0;
    for (size_t rank = 0; rank < count; rank++) {
        blobs[rank] = (rw_blob){(char *)(blobs + count) + offset, offsets[rank]};
        offsets[rank] = offset;
        offset += blobs[rank].bytes + 1;
    }
    offsets[count] = offset;
    return RW_OK;
}

static rw_status receive_blobs(rw_comm *comm, const char *what, const rw_blob *blobs)
{
    rw_message *receives = rwi_calloc((size_t)comm->size, sizeof *receives);
    if (!receives)
        return rwi_comm_break(comm, RW_ERR_NOMEM);
    for (int rank = 0; rank < comm->size; rank++) {
        if (rank != comm->rank)
            receives[rank] = (rw_message){rank, (void *)blobs[rank].data, blobs[rank].bytes};
    }
    rw_status status = rwi_comm_exchange(comm, what, NULL, 0, receives, (size_t)comm->size);
    free(receives);
    return status;
}

static rw_status gather_blobs(rw_comm *comm, const char *what, int root, const void *mine, size_t bytes,
                              size_t *offsets, rw_blob **blobs)
{
    offsets[comm->rank] = bytes;
    RWI_TRY(rwi_comm_share_blocks(comm, what, offsets, NULL, sizeof *offsets));
    bool receives = root == RW_EVERY_RANK || root == comm->rank;
    RWI_TRY(rw_comm_agree(comm, what, receives ? lay_out_blobs(comm, what, offsets, blobs) : RW_OK));
    if (!*blobs)
        return rwi_comm_exchange(comm, what, &(rw_message){root, (void *)mine, bytes}, 1, NULL, 0);
    if (mine)
        memcpy((void *)(*blobs)[comm->rank].data, mine, bytes);
    if (root == RW_EVERY_RANK)
        return rwi_comm_share_blocks(comm, what, *blobs + comm->size, offsets, 0);
    return receive_blobs(comm, what, *blobs);
}

rw_status rw_comm_gather(rw_comm *comm, const char *what, int root, const void *mine, size_t bytes,
                         rw_blob **blobs)
{
    RWI_REQUIRE(comm);
    RWI_REQUIRE(blobs);
    *blobs = NULL;
    what = or_default(what);
    size_t *offsets = rwi_calloc((size_t)comm->size + 1, sizeof *offsets);
    rw_status status = offsets ? check_buffer(what, mine, bytes) : RW_ERR_NOMEM;
    if (status == RW_OK && root != RW_EVERY_RANK)
        status = check_root(comm, what, root);
    status = root == RW_EVERY_RANK ? rwi_comm_call(comm, status, NULL, "%s, a gather to every rank", what)
                                   : rwi_comm_call(comm, status, NULL, "%s, a gather to rank %d", what, root);
    if (status == RW_OK && offsets)
        status = gather_blobs(comm, what, root, mine, bytes, offsets, blobs);
    free(offsets);
    if (status != RW_OK) {
        free(*blobs);
        *blobs = NULL;
    }
    return status;
}
