#include "bench.h"

#include <rankwise/digest.h>

#include <stdlib.h>
#include <xxhash.h>

#define BYTES ((size_t)64 << 20)

static rw_status run_digest(void *data)
{
    uint64_t digest;
    return rw_digest_array(RW_FLOAT32, data, BYTES / sizeof(float), &digest);
}

static rw_status run_xxh3(void *data)
{
    uint64_t hash = XXH3_64bits(data, BYTES);
    bench_keep(&hash);
    return RW_OK;
}

static rw_status run(void)
{
    float *data = malloc(BYTES);
    if (!data)
        return rw_set_error(RW_ERR_NOMEM, "out of memory");
    for (size_t i = 0; i < BYTES / sizeof *data; i++)
        data[i] = (float)i;
    rw_status status = bench_compare(&(bench_case){.title = "Digest of 64 MiB",
                                                   .ours = {"rw_digest_array", run_digest, data},
                                                   .peer = {"XXH3", run_xxh3, data},
                                                   .work = BYTES / 1e9,
                                                   .unit = "GB/s",
                                                   .show = BENCH_PLOT});
    free(data);
    return status;
}

const bench_suite bench_digest = {"digests beside XXH3", run};
