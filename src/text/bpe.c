/* Merging within one piece: the lowest-ranked adjacent pair first, and the leftmost of equals. */
#include "text/bpe.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

#define ID_BITS 21
#define RANK_BITS 22
#define NO_RANK ((1u << RANK_BITS) - 1)
#define BYTE_PAIRS 65536
#define VACANT UINT64_MAX
_Static_assert(RW_TOKENIZER_MAX_VOCAB_SIZE < (1 << ID_BITS) - 1, "two ids and a rank fit one slot");

/* Up to here, scanning all ranks for the lowest beats a heap. */
#define PLACE_BITS 7
#define SCANNED_BYTES ((1 << PLACE_BITS) - 1)

static inline uint64_t pair_key(int32_t left, int32_t right)
{
    return (uint64_t)left << ID_BITS | (uint64_t)right;
}

/* The pair's bit in the filter, and eight times the slot where its search begins. */
static inline size_t pair_hash(const rwi_bpe *bpe, uint64_t key)
{
    return key * 0x9E3779B97F4A7C15u >> (64 - 3 - bpe->pair_bits);
}

static inline uint64_t *find_pair(const rwi_bpe *bpe, uint64_t key)
{
    size_t mask = ((size_t)1 << bpe->pair_bits) - 1;
    size_t at = pair_hash(bpe, key) / 8;
    while (bpe->pairs[at] >> RANK_BITS != key && bpe->pairs[at] != VACANT)
        at = (at + 1) & mask;
    return &bpe->pairs[at];
}

static inline bool may_merge(const rwi_bpe *bpe, uint64_t key)
{
    size_t hash = pair_hash(bpe, key);
    return bpe->pair_filter[hash / 8] >> hash % 8 & 1;
}

static inline uint32_t pair_rank(const rwi_bpe *bpe, int32_t left, int32_t right)
{
    uint64_t key = pair_key(left, right);
    return may_merge(bpe, key) ? *find_pair(bpe, key) & NO_RANK : NO_RANK;
}

static inline void prefetch_pair(const rwi_bpe *bpe, uint64_t key)
{
    size_t slot = pair_hash(bpe, key) / 8;
    __builtin_prefetch(&bpe->pair_filter[slot]);
    __builtin_prefetch(&bpe->pairs[slot]);
}

/* The rank of the pair at `at`, before any merge. Where the ids are those of `piece`, a table has it. */
static inline uint32_t first_rank(const rwi_bpe *bpe, const uint8_t *piece, const int32_t *ids, uint32_t at,
                                  uint32_t count)
{
    if (at + 1 == count)
        return NO_RANK;
    return piece ? bpe->byte_pair_ranks[piece[at] << 8 | piece[at + 1]]
                 : pair_rank(bpe, ids[at], ids[at + 1]);
}

/* A token stays at the place of its first byte. Its key is the rank of its pair with the next, then its
 * place, so the least key is the merge to make. */
typedef struct scan {
    int32_t *ids;
    uint32_t bytes, least;
    int32_t keys[SCANNED_BYTES + 1]; /* Signed, because SSE2 compares only those. */
    uint8_t next[SCANNED_BYTES], previous[SCANNED_BYTES + 1];
} scan;

#define KEYS_AT_ONCE 16

static inline void start_scan(scan *state, const rwi_bpe *bpe, const uint8_t *piece, uint32_t bytes,
                              int32_t *ids)
{
    state->ids = ids;
    state->bytes = bytes;
    for (uint32_t at = 0; at < KEYS_AT_ONCE; at++)
        state->keys[bytes / KEYS_AT_ONCE * KEYS_AT_ONCE + at] = INT32_MAX;
    for (uint32_t at = 0; at < bytes; at++) {
        state->keys[at] = (int32_t)(first_rank(bpe, piece, ids, at, bytes) << PLACE_BITS | at);
        state->next[at] = (uint8_t)(at + 1);
        state->previous[at + 1] = (uint8_t)at;
    }
    state->previous[0] = 0;
}

/* A merge is these three steps. The first is false if none is left. */
static inline bool choose_merge(scan *state, const rwi_bpe *bpe)
{
    int32_t least = INT32_MAX;
    for (const int32_t *keys = state->keys; keys < state->keys + state->bytes; keys += KEYS_AT_ONCE) {
        for (int at = 0; at < KEYS_AT_ONCE; at++)
            least = RWI_MIN(least, keys[at]);
    }
    state->least = (uint32_t)least;
    if (state->least >> PLACE_BITS >= NO_RANK)
        return false;
    __builtin_prefetch(&bpe->merged_ids[state->least >> PLACE_BITS]);
    return true;
}

static inline void make_merge(scan *state, const rwi_bpe *bpe)
{
    int32_t *ids = state->ids;
    uint32_t at = state->least & SCANNED_BYTES, absorbed = state->next[at], after = state->next[absorbed];
    ids[at] = bpe->merged_ids[state->least >> PLACE_BITS];
    state->keys[absorbed] = INT32_MAX;
    state->next[at] = (uint8_t)after;
    state->previous[after] = (uint8_t)at;
    prefetch_pair(bpe, pair_key(ids[state->previous[at]], ids[at]));
    prefetch_pair(bpe, pair_key(ids[at], ids[after < state->bytes ? after : at]));
}

static inline void rank_new_pairs(scan *state, const rwi_bpe *bpe)
{
    const int32_t *ids = state->ids;
    uint32_t at = state->least & SCANNED_BYTES, before = state->previous[at], after = state->next[at];
    state->keys[before] = (int32_t)(pair_rank(bpe, ids[before], ids[at]) << PLACE_BITS | before);
    state->keys[at] =
        (int32_t)((after < state->bytes ? pair_rank(bpe, ids[at], ids[after]) : NO_RANK) << PLACE_BITS | at);
}

static inline uint32_t finish_scan(const scan *state)
{
    uint32_t count = 0;
    for (uint32_t at = 0; at < state->bytes; at = state->next[at])
        state->ids[count++] = state->ids[at];
    return count;
}

static size_t merge_by_scanning(const rwi_bpe *bpe, const uint8_t *piece, uint32_t bytes, int32_t *ids)
{
    scan state;
    start_scan(&state, bpe, piece, bytes, ids);
    while (choose_merge(&state, bpe)) {
        make_merge(&state, bpe);
        rank_new_pairs(&state, bpe);
    }
    return finish_scan(&state);
}

/* The same keys as the leaves of a tournament tree, whose root is the least. */
typedef struct tournament {
    uint64_t *nodes;
    size_t leaves;
} tournament;

static inline uint64_t leaf_key(uint32_t rank, uint32_t at)
{
    return (uint64_t)rank << 32 | at;
}

static void set_rank(tournament *tree, uint32_t at, uint32_t rank)
{
    size_t node = tree->leaves + at;
    uint64_t least = leaf_key(rank, at);
    for (; node > 0 && tree->nodes[node] != least; node /= 2) {
        tree->nodes[node] = least;
        least = RWI_MIN(least, tree->nodes[node ^ 1]);
    }
}

static rw_status merge_by_tournament(const rwi_bpe *bpe, const uint8_t *piece, uint32_t bytes, int32_t *ids,
                                     size_t *count)
{
    /* One block: the tree, then the links forward and backward. */
    tournament tree = {rwi_calloc(3 * (size_t)bytes + 1, sizeof *tree.nodes), bytes};
    if (!tree.nodes)
        return RW_ERR_NOMEM;
    uint32_t *next = (uint32_t *)(tree.nodes + 2 * tree.leaves), *previous = next + bytes;
    for (uint32_t at = 0; at < bytes; at++) {
        tree.nodes[tree.leaves + at] = leaf_key(first_rank(bpe, piece, ids, at, bytes), at);
        next[at] = at + 1;
        previous[at + 1] = at;
    }
    for (size_t node = tree.leaves - 1; node > 0; node--)
        tree.nodes[node] = RWI_MIN(tree.nodes[2 * node], tree.nodes[2 * node + 1]);

    while (tree.nodes[1] >> 32 != NO_RANK) {
        uint32_t at = (uint32_t)tree.nodes[1], absorbed = next[at], after = next[absorbed];
        ids[at] = bpe->merged_ids[tree.nodes[1] >> 32];
        next[at] = after;
        previous[after] = at;
        set_rank(&tree, absorbed, NO_RANK);
        if (at > 0)
            set_rank(&tree, previous[at], pair_rank(bpe, ids[previous[at]], ids[at]));
        set_rank(&tree, at, after < bytes ? pair_rank(bpe, ids[at], ids[after]) : NO_RANK);
    }
    *count = 0;
    for (uint32_t at = 0; at < bytes; at = next[at])
        ids[(*count)++] = ids[at];
    free(tree.nodes);
    return RW_OK;
}

static rw_status merge(const rwi_bpe *bpe, const uint8_t *piece, int32_t *ids, size_t *count)
{
    if (*count > SCANNED_BYTES)
        return merge_by_tournament(bpe, piece, (uint32_t)*count, ids, count);
    *count = merge_by_scanning(bpe, piece, (uint32_t)*count, ids);
    return RW_OK;
}

rw_status rwi_bpe_merge(const rwi_bpe *bpe, int32_t *ids, size_t *count)
{
    return merge(bpe, NULL, ids, count);
}

rw_status rwi_bpe_check_piece(size_t bytes)
{
    if (bytes <= RW_TOKENIZER_MAX_PIECE_BYTES)
        return RW_OK;
    return rwi_fail(
        RW_ERR_OVERFLOW,
        "a run of letters, digits, symbols or spaces is longer than the limit of %d bytes; break it "
        "up or leave it out",
        RW_TOKENIZER_MAX_PIECE_BYTES);
}

/* Deals with the ids of a piece's bytes that are RW_NO_TOKEN. */
static rw_status mend_missing(const rwi_bpe *bpe, const uint8_t *piece, int32_t *ids, size_t *count)
{
    size_t kept = 0;
    for (size_t at = 0; at < *count; at++) {
        bool begins_run = at == 0 || bpe->byte_ids[piece[at - 1]] != RW_NO_TOKEN;
        if (ids[at] != RW_NO_TOKEN)
            ids[kept++] = ids[at];
        else if (bpe->missing_byte == RWI_MISSING_FAILS)
            return rwi_fail(
                RW_ERR_INVALID,
                "the vocabulary has no token for the byte 0x%02X; use one that holds all 256 bytes",
                piece[at]);
        else if (bpe->missing_byte == RWI_MISSING_IS_UNKNOWN ||
                 (bpe->missing_byte == RWI_MISSING_RUN_IS_UNKNOWN && begins_run))
            ids[kept++] = bpe->unknown_id;
    }
    *count = kept;
    return RW_OK;
}

/* False if a byte has no token. */
static bool spell_bytes(const rwi_bpe *bpe, const uint8_t *piece, size_t bytes, int32_t *ids)
{
    int32_t signs = 0;
    for (size_t at = 0; at < bytes; at++)
        signs |= ids[at] = bpe->byte_ids[piece[at]];
    return signs >= 0;
}

/* Under ignore_merges, writes the id of a piece that is a token. */
static bool take_whole(const rwi_bpe *bpe, const uint8_t *piece, size_t bytes, int32_t *ids)
{
    int32_t id = bpe->ignore_merges ? rwi_vocab_find(bpe->vocab, piece, bytes) : RW_NO_TOKEN;
    if (id == RW_NO_TOKEN || bpe->vocab->tokens[id].literal)
        return false;
    *ids = id;
    return true;
}

/* A spelling's bit in `unmerged`. Zeros after it make no difference. */
static inline size_t head_hash(const uint8_t *spelling, size_t bytes)
{
    uint64_t head = 0;
    memcpy(&head, spelling, RWI_MIN(bytes, sizeof head));
    return head * 0x9E3779B97F4A7C15u >> (64 - RWI_UNMERGED_BITS);
}

/* A scan of a new piece, whose places count from 1. EDGE stands on either side, and merges with nothing. */
typedef struct short_scan {
    float keys[KEYS_AT_ONCE]; /* The bits of keys, since SSE2 finds the least of floats in far fewer steps. */
    int32_t ids[KEYS_AT_ONCE + 1];
    uint32_t places; /* A bit for each that holds a token or an edge. */
    uint32_t least, before;
    uint64_t new_pairs[2];
} short_scan;

#define EDGE ((1 << ID_BITS) - 1)
/* With this bit, a key is a normal float, and floats are in the order of their keys. */
#define KEY_MARK (1u << 30)
_Static_assert(RWI_SHORT_PIECE_BYTES < KEYS_AT_ONCE && RANK_BITS + PLACE_BITS < 30, "a key fits");

static inline void set_key(short_scan *state, uint32_t at, uint32_t rank)
{
    memcpy(&state->keys[at], &(uint32_t){KEY_MARK + (rank << PLACE_BITS) + at}, sizeof *state->keys);
}

/* False if a byte has no token. */
static inline bool start_short_scan(short_scan *state, const rwi_bpe *bpe, const rwi_new_piece *piece)
{
    uint32_t bytes = piece->bytes;
    for (uint32_t at = 0; at < KEYS_AT_ONCE; at++)
        set_key(state, at, NO_RANK);
    int32_t signs = state->ids[1] = bpe->byte_ids[piece->text[0]];
    for (uint32_t at = 1; at < bytes; at++) {
        signs |= state->ids[at + 1] = bpe->byte_ids[piece->text[at]];
        set_key(state, at, bpe->byte_pair_ranks[piece->text[at - 1] << 8 | piece->text[at]]);
    }
    state->ids[0] = state->ids[bytes + 1] = EDGE;
    state->places = (4u << bytes) - 1;
    return signs >= 0;
}

static inline bool choose_short_merge(short_scan *state, const rwi_bpe *bpe)
{
    const float *keys = state->keys;
    float lanes[4];
    for (int at = 0; at < 4; at++) {
        float low = RWI_MIN(keys[at], keys[at + 4]), high = RWI_MIN(keys[at + 8], keys[at + 12]);
        lanes[at] = RWI_MIN(low, high);
    }
    float low = RWI_MIN(lanes[0], lanes[1]), high = RWI_MIN(lanes[2], lanes[3]);
    memcpy(&state->least, &(float){RWI_MIN(low, high)}, sizeof state->least);
    state->least -= KEY_MARK;
    uint32_t rank = state->least >> PLACE_BITS;
    __builtin_prefetch(&bpe->merged_ids[rank < NO_RANK ? rank : 0]);
    return rank < NO_RANK;
}

static inline void make_short_merge(short_scan *state, const rwi_bpe *bpe)
{
    uint32_t at = state->least & SCANNED_BYTES, later = state->places >> at >> 1;
    uint32_t absorbed = at + 1 + (uint32_t)__builtin_ctz(later);
    uint32_t after = at + 1 + (uint32_t)__builtin_ctz(later & (later - 1));
    state->before = 31 - (uint32_t)__builtin_clz(state->places & ((1u << at) - 1));
    state->places ^= 1u << absorbed;
    set_key(state, absorbed, NO_RANK);
    int32_t id = state->ids[at] = bpe->merged_ids[state->least >> PLACE_BITS];
    prefetch_pair(bpe, state->new_pairs[0] = pair_key(state->ids[state->before], id));
    prefetch_pair(bpe, state->new_pairs[1] = pair_key(id, state->ids[after]));
}

/* Each step of a merge waits for memory, since new pieces are too rare to keep the tables in the CPU's cache.
 * So all the pieces take each step in turn, and their waits overlap. */
static void merge_together(const rwi_bpe *restrict bpe, short_scan **active, size_t count)
{
    while (count > 0) {
        size_t kept = 0;
        for (size_t i = 0; i < count; i++) {
            active[kept] = active[i];
            kept += choose_short_merge(active[i], bpe);
        }
        count = kept;
        for (size_t i = 0; i < count; i++)
            make_short_merge(active[i], bpe);

        /* The filter's answer cannot be predicted, so it fills a list and decides no branch. */
        uint8_t likely[2 * RWI_NEW_PIECES_AT_ONCE];
        size_t likely_count = 0;
        for (size_t i = 0; i < count; i++) {
            short_scan *state = active[i];
            set_key(state, state->before, NO_RANK);
            set_key(state, state->least & SCANNED_BYTES, NO_RANK);
            for (size_t side = 0; side < 2; side++) {
                likely[likely_count] = (uint8_t)(2 * i + side);
                likely_count += may_merge(bpe, state->new_pairs[side]);
            }
        }
        for (size_t i = 0; i < likely_count; i++) {
            short_scan *state = active[likely[i] / 2];
            const uint32_t places[] = {state->before, state->least & SCANNED_BYTES};
            set_key(state, places[likely[i] % 2], *find_pair(bpe, state->new_pairs[likely[i] % 2]) & NO_RANK);
        }
    }
}

static void encode_together(const rwi_model *model, rwi_new_piece *pieces, size_t count)
{
    const rwi_bpe *bpe = (const rwi_bpe *)model;
    short_scan states[RWI_NEW_PIECES_AT_ONCE], *active[RWI_NEW_PIECES_AT_ONCE];
    size_t active_count = 0;
    for (size_t i = 0; i < count; i++) {
        rwi_new_piece *piece = &pieces[i];
        piece->is_encoded = start_short_scan(&states[i], bpe, piece);
        if (piece->is_encoded)
            active[active_count++] = &states[i];
    }
    merge_together(bpe, active, active_count);
    for (size_t i = 0; i < count; i++) {
        rwi_new_piece *piece = &pieces[i];
        uint32_t found = 0, rest = piece->is_encoded ? states[i].places & ((2u << piece->bytes) - 2) : 0;
        for (; rest; rest &= rest - 1)
            piece->ids[found++] = states[i].ids[__builtin_ctz(rest)];
        size_t hash = head_hash(piece->text, sizeof piece->text);
        bool may_be_token = bpe->ignore_merges &&
                            (!bpe->knows_unmerged || bpe->unmerged[hash / 8] >> hash % 8 & 1) && found > 1;
        piece->count = may_be_token && take_whole(bpe, piece->text, piece->bytes, piece->ids) ? 1 : found;
    }
}

static rw_status encode_piece(const rwi_model *model, const uint8_t *piece, size_t bytes, int32_t **cursor)
{
    const rwi_bpe *bpe = (const rwi_bpe *)model;
    RWI_TRY(rwi_bpe_check_piece(bytes));
    int32_t *ids = *cursor;
    if (take_whole(bpe, piece, bytes, ids)) {
        ++*cursor;
        return RW_OK;
    }
    bool is_spelled = spell_bytes(bpe, piece, bytes, ids);
    size_t count = bytes;
    if (!is_spelled)
        RWI_TRY(mend_missing(bpe, piece, ids, &count));
    RWI_TRY(merge(bpe, is_spelled ? piece : NULL, ids, &count));
    *cursor += count;
    return RW_OK;
}

static rw_status make_tables(rwi_bpe *bpe, size_t max_merges, size_t rank_count)
{
    for (bpe->pair_bits = 4; (size_t)1 << bpe->pair_bits < 2 * max_merges;)
        bpe->pair_bits++;
    size_t slots = (size_t)1 << bpe->pair_bits;
    RWI_TRY(rwi_huge_pages_map(&bpe->pages, slots * (sizeof *bpe->pairs + 1) +
                                                (BYTE_PAIRS + rank_count) * sizeof(uint32_t)));
    bpe->pairs = memset(bpe->pages.data, 0xFF, slots * sizeof *bpe->pairs);
    bpe->byte_pair_ranks = (uint32_t *)(bpe->pairs + slots);
    bpe->merged_ids = (int32_t *)(bpe->byte_pair_ranks + BYTE_PAIRS);
    bpe->pair_filter = (uint8_t *)(bpe->merged_ids + rank_count);
    for (size_t pair = 0; pair < BYTE_PAIRS; pair++)
        bpe->byte_pair_ranks[pair] = NO_RANK;
    bpe->merge_count = 0;
    return RW_OK;
}

rw_status rwi_bpe_init(rwi_bpe *bpe, const rwi_vocab *vocab, size_t max_merges)
{
    if (max_merges >= NO_RANK)
        return rwi_fail(RW_ERR_OVERFLOW, "%zu merges are more than the limit of %u", max_merges, NO_RANK - 1);
    bpe->vocab = vocab;
    bpe->splitter.model.encode_piece = encode_piece;
    bpe->splitter.model.encode_together = encode_together;
    for (int value = 0; value < 256; value++)
        bpe->byte_ids[value] = rwi_vocab_find(vocab, &(uint8_t){(uint8_t)value}, 1);
    return make_tables(bpe, max_merges, max_merges);
}

void rwi_bpe_add_merge(rwi_bpe *bpe, uint32_t rank, int32_t left, int32_t right, int32_t merged)
{
    const rwi_vocab *vocab = bpe->vocab;
    bpe->merge_count++;
    uint64_t key = pair_key(left, right);
    *find_pair(bpe, key) = key << RANK_BITS | rank;
    bpe->pair_filter[pair_hash(bpe, key) / 8] |= (uint8_t)(1 << pair_hash(bpe, key) % 8);
    bpe->merged_ids[rank] = merged;
    if (vocab->tokens[merged].bytes == 2) {
        const uint8_t *pair = (const uint8_t *)vocab->spellings + vocab->tokens[merged].offset;
        bpe->byte_pair_ranks[pair[0] << 8 | pair[1]] = rank;
    }
}

static int compare_keys(const void *first, const void *second)
{
    uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

/* Many pairs may spell one token, but it only ever comes about as it does from its own bytes. Until that last
 * merge, only shorter tokens take part. The merge ranks as it does in `all`, or without that, as the token's
 * id. */
static rw_status add_last_merges(rwi_bpe *bpe, const rwi_bpe *all)
{
    const rwi_vocab *vocab = bpe->vocab;
    uint64_t *by_length = rwi_calloc(vocab->size, sizeof *by_length);
    int32_t *ids = rwi_calloc(vocab->longest_bytes, sizeof *ids);
    rw_status status = by_length && ids ? RW_OK : RW_ERR_NOMEM;
    if (status == RW_OK) {
        for (size_t id = 0; id < vocab->size; id++)
            by_length[id] = (uint64_t)vocab->tokens[id].bytes << 32 | id;
        qsort(by_length, vocab->size, sizeof *by_length, compare_keys);
    }
    for (size_t i = 0; status == RW_OK && i < vocab->size; i++) {
        uint32_t id = (uint32_t)by_length[i];
        const rwi_token *token = &vocab->tokens[id];
        const uint8_t *piece = (const uint8_t *)vocab->spellings + token->offset;
        size_t count = token->bytes;
        uint32_t rank = NO_RANK;
        if (!token->special && count <= RW_TOKENIZER_MAX_PIECE_BYTES && spell_bytes(bpe, piece, count, ids)) {
            status = merge(bpe, piece, ids, &count);
            rank = count != 2 ? NO_RANK : all ? pair_rank(all, ids[0], ids[1]) : id;
        }
        size_t hash = head_hash(piece, token->bytes);
        bpe->unmerged[hash / 8] |= (uint8_t)((rank == NO_RANK) << hash % 8);
        if (rank != NO_RANK)
            rwi_bpe_add_merge(bpe, rank, ids[0], ids[1], all ? all->merged_ids[rank] : (int32_t)id);
    }
    bpe->knows_unmerged = true;
    free(by_length);
    free(ids);
    return status;
}

rw_status rwi_bpe_init_from_ranks(rwi_bpe *bpe, const rwi_vocab *vocab)
{
    RWI_TRY(rwi_bpe_init(bpe, vocab, vocab->size));
    bpe->ignore_merges = true;
    return add_last_merges(bpe, NULL);
}

rw_status rwi_bpe_prune(rwi_bpe *bpe)
{
    /* The unknown token stands in a piece without being spelled there. */
    if (bpe->merge_count <= bpe->vocab->size || bpe->unknown_id != RW_NO_TOKEN)
        return RW_OK;
    rwi_bpe all = *bpe;
    RWI_TRY(make_tables(bpe, bpe->vocab->size, all.merge_count));
    rw_status status = add_last_merges(bpe, &all);
    rwi_bpe_clear(&all);
    return status;
}

void rwi_bpe_clear(rwi_bpe *bpe)
{
    rwi_huge_pages_unmap(&bpe->pages);
}
