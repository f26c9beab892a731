/* Counting the chunks in their order: their lines, their bytes, and what a bad line leads to. */
#ifndef RWI_TOKENS_TALLY_H
#define RWI_TOKENS_TALLY_H

#include "tokens/chunk.h"

/* Set `options` and `totals`, and zero the rest. */
typedef struct rwi_tally {
    const rw_tokenize_options *options;
    rw_tokenize_report totals;
    uint64_t lines_before; /* In the current input. */

    /* Damage to an archive shows as a bad line long before the checksum that proves it. So that line's
     * failure is held back for some chunks, which are of no further use, in case the archive fails too. */
    unsigned doubted_chunks;
    char held_failure[RWI_MESSAGE_BYTES];
} rwi_tally;

/* Fails at a bad line, or logs it as skipped. Use the chunk only if `doubted_chunks` is then 0. */
RW_NODISCARD rw_status rwi_tally_check(rwi_tally *tally, const rwi_chunk *chunk);

void rwi_tally_advance(rwi_tally *tally, const rwi_chunk *chunk);

/* Puts the chunk's place before the last failure's message. */
rw_status rwi_tally_fail_near(const rwi_tally *tally, const rwi_chunk *chunk, rw_status status);

#endif
