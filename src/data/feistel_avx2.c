#include "data/feistel.h"

void rwi_feistel_pass_avx2(const rwi_feistel *network, uint64_t *values, size_t count)
{
    rwi_feistel_pass(network, values, count);
}
