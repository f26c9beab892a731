/* The size of job that these tests simulate, and the figures that the public headers quote. */
#ifndef TESTS_SCALE_SCALE_H
#define TESTS_SCALE_SCALE_H

#include "simulation.h"
#include "testing.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>

/* Under a sanitizer, the fewest that still give the tree sum three stages. */
#ifdef TEST_SANITIZED
#define RANKS 2048
#define LOG_RANKS 11
#else
#define RANKS 16384
#define LOG_RANKS 14
#endif

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)

static inline void print_traffic(const char *what, int ranks, traffic most)
{
    print_message("%s on %d ranks, at most: %" PRIu64 " exchanges, %" PRIu64 " peers, %" PRIu64
                  " messages and %" PRIu64 " bytes out, %" PRIu64 " and %" PRIu64 " in, %" PRIu64
                  " bytes of buffers\n",
                  what, ranks, most.exchanges, most.peers, most.sent_messages, most.sent_bytes,
                  most.received_messages, most.received_bytes, most.buffer_bytes);
}

#endif
