/* What one thread needs while it encodes: two caches of whole pieces. Both have a
 * fixed size and forget old pieces, so memory does not grow with the text seen. */
#ifndef RWI_TEXT_WORKSPACE_H
#define RWI_TEXT_WORKSPACE_H

#include "base/parallel.h"
#include "text/huge_pages.h"
#include "text/regex.h"

#include <rankwise/base.h>

#include <stdatomic.h>

#define RWI_SHORT_PIECE_IDS 4
/* What a copy from the short cache may write, whatever the count. */
#define RWI_MAX_COPIED_IDS 16
#define RWI_SHORT_BUCKET_BITS 16

/* The key is the piece, padded with zeros. The top byte of key[1] holds the piece's length in its low half
 * and the count of ids in its high half. Ids past the fourth repeat it, as those of an indentation do. */
typedef struct rwi_short_piece {
    uint64_t key[2];
    int32_t ids[RWI_SHORT_PIECE_IDS];
} rwi_short_piece;

/* One cache line. A newcomer takes the second place, and a hit there moves it to the first. */
typedef struct rwi_short_bucket {
    rwi_short_piece places[2];
} rwi_short_bucket;

#define RWI_LONG_PIECE_BYTES 255
#define RWI_LONG_SLOTS (1 << 16)
#define RWI_LONG_RECORD_WORDS (7 << 16)

/* Pieces with too many bytes or ids for the short cache. A record is a word with both counts, the ids, and
 * the bytes. When the records fill up, all are forgotten. */
typedef struct rwi_long_cache {
    uint32_t slots[RWI_LONG_SLOTS]; /* Some bits of the hash, above the record's place. */
    uint32_t records[RWI_LONG_RECORD_WORDS];
} rwi_long_cache;

typedef struct rwi_workspace {
    rwi_short_bucket *buckets;
    rwi_long_cache *long_cache;
    uint32_t long_words_used;
    rwi_huge_pages pages;
    rwi_regex_scratch *regex_scratch;
    /* A bit for each bucket, set once a piece of its own has gone to the long cache. */
    uint8_t has_spilled[(1 << RWI_SHORT_BUCKET_BITS) / 8];
} rwi_workspace;

/* Workspaces between calls. It takes no lock, so a fork() at any moment leaves the child's usable. */
typedef struct rwi_workspace_pool {
    _Atomic(rwi_workspace *) idle[RWI_MAX_THREADS];
} rwi_workspace_pool;

RW_NODISCARD rw_status rwi_workspace_take(rwi_workspace_pool *pool, rwi_workspace **out);

/* Accepts NULL. */
void rwi_workspace_return(rwi_workspace_pool *pool, rwi_workspace *workspace);
void rwi_workspace_pool_clear(rwi_workspace_pool *pool);

#endif
