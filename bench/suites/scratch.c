#include "bench.h"

#include <rankwise/scratch.h>

#include <stdlib.h>

#define PAGE_BYTES 4096

typedef struct request {
    rw_scratch *scratch;
    size_t bytes;
} request;

/* A fresh buffer's real cost is in the first touch of each page. */
static void touch(char *memory, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += PAGE_BYTES)
        memory[at] = 1;
    bench_keep(memory);
}

static rw_status from_scratch(void *context)
{
    const request *wanted = context;
    void *memory;
    rw_status status =
        rw_scratch_get_flat(wanted->scratch, "buffer", RW_UINT8, (int64_t)wanted->bytes, &memory);
    if (status == RW_OK)
        touch(memory, wanted->bytes);
    return status;
}

static rw_status from_heap(void *context)
{
    const request *wanted = context;
    void *memory = aligned_alloc(64, wanted->bytes);
    if (!memory)
        return rw_set_error(RW_ERR_NOMEM, "out of memory");
    touch(memory, wanted->bytes);
    free(memory);
    return RW_OK;
}

static rw_status compare(const char *title, request wanted)
{
    return bench_compare(&(bench_case){.title = title,
                                       .ours = {"rankwise", from_scratch, &wanted},
                                       .peer = {"aligned_alloc", from_heap, &wanted}});
}

static rw_status run(void)
{
    rw_scratch *scratch;
    rw_status status = rw_scratch_create(NULL, &scratch);
    if (status == RW_OK)
        status = compare("Scratch of 4 KiB, touched", (request){scratch, PAGE_BYTES});
    if (status == RW_OK)
        status = compare("Scratch of 64 MiB, touched", (request){scratch, (size_t)64 << 20});
    rw_scratch_destroy(scratch);
    return status;
}

const bench_suite bench_scratch = {"a warm scratch buffer, against the C heap", run};
