/* The key paths of the data order. They are frozen. */
#include "base/error.h"

#include <rankwise/data.h>

rw_key rw_epoch_key(rw_key key, uint64_t epoch)
{
    return rw_key_fold(rw_key_fold_name(key, "rankwise.epoch"), epoch);
}

rw_key rw_sample_key(rw_key key, uint64_t position)
{
    return rw_key_fold(rw_key_fold_name(key, "rankwise.sample"), position);
}

rw_key rw_microbatch_key(rw_key key, uint64_t position)
{
    return rw_key_fold(rw_key_fold_name(key, "rankwise.microbatch"), position);
}

rw_status rw_worker_key(rw_key key, uint64_t epoch, int rank, int worker, rw_key *out)
{
    RWI_REQUIRE(out);
    if (rank < 0 || worker < 0)
        return rwi_fail(RW_ERR_INVALID, "there is no worker %d on rank %d; both count from 0", worker, rank);
    rw_key workers = rw_key_fold_name(key, "rankwise.worker");
    *out = rw_key_fold(rw_key_fold(rw_key_fold(workers, epoch), (uint64_t)rank), (uint64_t)worker);
    return RW_OK;
}

rw_status rw_worker_seed(uint64_t seed, uint64_t epoch, int rank, int worker, uint64_t *out)
{
    RWI_REQUIRE(out);
    rw_key key;
    RWI_TRY(rw_worker_key(rw_key_from_seed(seed), epoch, rank, worker, &key));
    *out = rw_key_to_seed(key);
    return RW_OK;
}
