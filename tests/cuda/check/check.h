/* rankwise-gpu-check: the GPU against the CPU. The same checks run on a real driver and on its double, and
 * need no test framework, so that they build on a bare machine. */
#ifndef TESTS_CUDA_CHECK_H
#define TESTS_CUDA_CHECK_H

#include <rankwise/rankwise.h>

#include "../extra_api.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

extern struct driver {
    RWI_CU_FUNCTIONS(RWI_CU_MEMBER)
    EXTRA_FUNCTIONS(RWI_CU_MEMBER)
} driver;

typedef struct gpu {
    rw_cuda_stream stream, other_stream;
    rw_allocator allocator;
    bool quick;
} gpu;

/* Ends the program, with the latest message and `check_case`. */
_Noreturn void check_failed(const char *file, int line, const char *what);
extern char check_case[256];

#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == 0)

/* Seeded, and unrelated to the library's generator. */
uint64_t next_random(uint64_t *seed);
unsigned char *random_bytes(uint64_t *seed, size_t bytes);

void *upload(const gpu *on, const void *host, size_t bytes);
void release(const gpu *on, void *device);

/* A new, empty one under TMPDIR. The path lasts until the next call. */
const char *make_directory(void);
void remove_directory(const char *path);

/* Any form of shard, some of them far into a tensor of nearly 2^63 elements. */
rw_shard *random_shard(uint64_t *seed);

void check_draws_on_random_layouts(const gpu *on);
void check_large_draws(const gpu *on);
void check_graph_replays(const gpu *on);
void check_digests(const gpu *on);
void check_checkpoints(const gpu *on);
void check_resumed_run(const gpu *on);
void check_scratch(const gpu *on);
void check_timers(const gpu *on);
void check_host_pointers(const gpu *on);

#endif
