/* What the double's own files share. */
#ifndef TESTS_CUDA_INSIDE_H
#define TESTS_CUDA_INSIDE_H

#include "double.h"

#include <stdlib.h>
#include <string.h>

typedef struct operation {
    struct operation *next;
    enum {
        KERNEL,
        FILL,
        TO_HOST,
        TO_DEVICE,
        EVENT
    } kind;
    const struct simulated_kernel *kernel;
    unsigned blocks;
    rwi_cu_address address;
    void *host;
    size_t bytes;
    unsigned char value;
    rwi_cu_event event;
    _Alignas(16) unsigned char job[];
} operation;

struct CUgraph_st {
    operation *first, *last;
};

struct CUstream_st {
    rwi_cu_stream next;
    rwi_cu_context context;
    struct CUgraph_st queue, *capture;
    bool spoiled, blocking;
    double clock_ms;
};

struct CUctx_st {
    int device;
    unsigned long long id;
    struct CUstream_st legacy; /* The head of the list of its streams. */
};

typedef struct simulated_kernel {
    const char *name;
    size_t job_bytes;
    void (*run_thread)(const void *job);
} simulated_kernel;

const simulated_kernel *find_simulated_kernel(const char *name);
void simulate(const simulated_kernel *kernel, unsigned blocks, const void *job);

_Noreturn void undefined(const char *what);

/* Where the host keeps `bytes` at a device address, or NULL if no one allocation has them. */
void *backing_of(uint64_t address, size_t bytes);

rwi_cu_context current_context(void);

/* False, after spoiling every capture, if this thread may not make a call that captures cannot see. */
bool may_call_unsafely(void);
void note_capture(rwi_cu_stream stream, bool active);

rwi_cu_enum enqueue(rwi_cu_stream stream, operation work, const void *job);

/* Begins a call: takes the one lock until it returns, and makes the checks that all calls share. */
rwi_cu_enum begin_call(bool needs_context);
void end_call(const rwi_cu_enum *begun);
#define CALL(needs_context)                                                                                  \
    __attribute__((cleanup(end_call))) const rwi_cu_enum begun = begin_call(needs_context);                  \
    if (begun != RWI_CU_OK)                                                                                  \
    return begun

#endif
