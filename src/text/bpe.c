/* Merging within one piece: the lowest-ranked adjacent pair first, and the leftmost of equals. */
#include "text/bpe.h"

#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

#define ID_BITS 21
#define RANK_BITS 22
#define NO_RANK ((1u << RANK_BITS) - 1)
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

static inline uint32_t pair_rank(const rwi_bpe *bpe, int32_t left, int32_t right)
{
    uint64_t key = pair_key(left, right);
    size_t hash = pair_hash(bpe, key);
    return bpe->pair_filter[hash / 8] >> hash % 8 & 1 ? *find_pair(bpe, key) & NO_RANK : NO_RANK;
}

static inline uint32_t byte_pair_rank(const rwi_bpe *bpe, const uint8_t *pair)
{
    return bpe->byte_pair_ranks[pair[0] << 8 | pair[1]];
}

/* A token stays at the place of its first byte. Its key is the rank of its pair with the next, then its
 * place, so the least key is the merge to make. */
static size_t merge_by_scanning(const rwi_bpe *bpe, const uint8_t *piece, uint32_t bytes, int32_t *ids)
{
    uint32_t keys[SCANNED_BYTES];
    uint8_t next[SCANNED_BYTES], previous[SCANNED_BYTES + 1];
    for (uint32_t at = 0; at < bytes; at++) {
        keys[at] = (at + 1 < bytes ? byte_pair_rank(bpe, piece + at) : NO_RANK) << PLACE_BITS | at;
        next[at] = (uint8_t)(at + 1);
        previous[at + 1] = (uint8_t)at;
    }
    for (;;) {
        uint32_t least = UINT32_MAX;
        for (uint32_t at = 0; at < bytes; at++)
            least = RWI_MIN(least, keys[at]);
        if (least >> PLACE_BITS >= NO_RANK)
            break;
        uint32_t at = least & SCANNED_BYTES, absorbed = next[at], after = next[absorbed];
        ids[at] = bpe->merged_ids[least >> PLACE_BITS];
        keys[absorbed] = UINT32_MAX;
        next[at] = (uint8_t)after;
        previous[after] = (uint8_t)at;
        keys[at] = (after < bytes ? pair_rank(bpe, ids[at], ids[after]) : NO_RANK) << PLACE_BITS | at;
        if (at > 0)
            keys[previous[at]] = pair_rank(bpe, ids[previous[at]], ids[at]) << PLACE_BITS | previous[at];
    }
    size_t count = 0;
    for (uint32_t at = 0; at < bytes; at = next[at])
        ids[count++] = ids[at];
    return count;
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
        tree.nodes[tree.leaves + at] =
            leaf_key(at + 1 < bytes ? byte_pair_rank(bpe, piece + at) : NO_RANK, at);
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

static rw_status encode_piece(const rwi_model *model, const uint8_t *piece, size_t bytes, int32_t **cursor)
{
    const rwi_bpe *bpe = (const rwi_bpe *)model;
    if (bytes > RW_TOKENIZER_MAX_PIECE_BYTES)
        return rwi_fail(RW_ERR_OVERFLOW,
                        "a run of letters, digits, symbols or spaces is longer than the limit of %d bytes; "
                        "break it up or leave it out",
                        RW_TOKENIZER_MAX_PIECE_BYTES);
    int32_t *ids = *cursor;
    for (size_t at = 0; at < bytes; at++) {
        ids[at] = bpe->byte_ids[piece[at]];
        if (ids[at] == RW_NO_TOKEN)
            return rwi_fail(
                RW_ERR_INVALID,
                "the vocabulary has no token for the byte 0x%02X; use one that holds all 256 bytes",
                piece[at]);
    }
    size_t count;
    if (bytes <= SCANNED_BYTES)
        count = merge_by_scanning(bpe, piece, (uint32_t)bytes, ids);
    else
        RWI_TRY(merge_by_tournament(bpe, piece, (uint32_t)bytes, ids, &count));
    *cursor += count;
    return RW_OK;
}

rw_status rwi_bpe_init(rwi_bpe *bpe, const rwi_vocab *vocab, size_t max_merges)
{
    if (max_merges >= NO_RANK)
        return rwi_fail(RW_ERR_OVERFLOW, "%zu merges are more than the limit of %u", max_merges, NO_RANK - 1);
    rwi_bpe_init_splitter(&bpe->model);
    bpe->model.encode_piece = encode_piece;
    for (int value = 0; value < 256; value++)
        bpe->byte_ids[value] = rwi_vocab_find(vocab, &(uint8_t){(uint8_t)value}, 1);

    for (bpe->pair_bits = 4; (size_t)1 << bpe->pair_bits < 2 * max_merges;)
        bpe->pair_bits++;
    bpe->pairs = rwi_calloc((size_t)1 << bpe->pair_bits, sizeof *bpe->pairs);
    bpe->pair_filter = rwi_calloc((size_t)1 << bpe->pair_bits, 1);
    bpe->byte_pair_ranks = rwi_calloc(1 << 16, sizeof *bpe->byte_pair_ranks);
    bpe->merged_ids = rwi_calloc(max_merges, sizeof *bpe->merged_ids);
    if (!bpe->pairs || !bpe->pair_filter || !bpe->byte_pair_ranks || !bpe->merged_ids)
        return RW_ERR_NOMEM;
    memset(bpe->pairs, 0xFF, sizeof *bpe->pairs << bpe->pair_bits);
    for (size_t pair = 0; pair < 1 << 16; pair++)
        bpe->byte_pair_ranks[pair] = NO_RANK;
    return RW_OK;
}

void rwi_bpe_add_merge(rwi_bpe *bpe, const rwi_vocab *vocab, int32_t left, int32_t right, int32_t merged)
{
    uint32_t rank = bpe->merge_count++;
    uint64_t key = pair_key(left, right);
    *find_pair(bpe, key) = key << RANK_BITS | rank;
    bpe->pair_filter[pair_hash(bpe, key) / 8] |= (uint8_t)(1 << pair_hash(bpe, key) % 8);
    bpe->merged_ids[rank] = merged;
    if (vocab->tokens[merged].bytes == 2) {
        const uint8_t *pair = (const uint8_t *)vocab->spellings + vocab->tokens[merged].offset;
        bpe->byte_pair_ranks[pair[0] << 8 | pair[1]] = rank;
    }
}

void rwi_bpe_clear(rwi_bpe *bpe)
{
    free(bpe->pairs);
    free(bpe->pair_filter);
    free(bpe->byte_pair_ranks);
    free(bpe->merged_ids);
}
