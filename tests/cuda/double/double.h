/* A test double of the CUDA driver, built as libcuda.so.1. It runs the kernels' own source on the host.
 *
 * It is as awkward as the real one may be. Work runs only when something waits for it. Device addresses fault
 * on the host. A free waits for nothing. What the driver would refuse gets the driver's error, and what would
 * be undefined on a GPU, such as a misaligned or stray access, aborts. */
#ifndef TESTS_CUDA_DOUBLE_H
#define TESTS_CUDA_DOUBLE_H

#include "../extra_api.h"

#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(default)

#define DECLARE(symbol, ...) rwi_cu_enum symbol(__VA_ARGS__);
RWI_CU_FUNCTIONS(DECLARE)
RWI_CU_OPTIONAL_FUNCTIONS(DECLARE)
EXTRA_FUNCTIONS(DECLARE)

/* Every kernel takes this long, by the events' clock. */
#define DOUBLE_KERNEL_MS 2

extern struct double_state {
    /* For a test to set. */
    int version, capability, device_count;
    rwi_cu_enum init_result, machine_code_result, ptx_result;
    size_t memory_bytes;
    unsigned max_blocks; /* If not 0, larger grids shrink to this, so that threads must stride. */
    long fail_call;      /* If not 0, it counts calls down, and the one that reaches 0 fails. */
    bool eager;          /* Runs work as it is queued. */
    /* For a test to read. */
    bool initialized;
    long loads, launches, waits, allocations, live_allocations, live_events, vector_accesses, scalar_accesses;
    char loaded[32]; /* The latest image, such as "sm_90". */
} cuda_double;

/* A context that is not the primary one. Renewing it is a destruction and a creation at the same address. */
rwi_cu_context double_new_context(int device);
void double_renew_context(rwi_cu_context context);

/* Makes host memory pass for device 0's, until it is disowned, so that CPU tensors can stand for CUDA ones.
 */
void double_adopt(void *memory, size_t bytes);
void double_disown(void *memory);

#pragma GCC visibility pop

#endif
