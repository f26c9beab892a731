#include "base/error.h"
#include "base/isa.h"
#include "comm/kernels/add.h"
#include "comm/kernels/hash.h"
#include "comm/kernels/kernels.h"

static uint64_t digest(const void *data, size_t element_bytes, uint64_t first_index, size_t elements)
{
    return RWI_HASH_BY_WIDTH(rwi_hash_run, data, element_bytes, first_index, elements);
}

const rwi_comm_kernels rwi_comm_kernels_portable = {add_any, add_narrow, digest};

rw_status rwi_comm_kernels_current(const rwi_comm_kernels **out)
{
    rwi_isa isa;
    RWI_TRY(rwi_isa_current(&isa));
    *out = &rwi_comm_kernels_portable;
#if defined(__x86_64__)
    if (isa != RWI_ISA_PORTABLE)
        *out = &rwi_comm_kernels_avx2;
#endif
    return RW_OK;
}
