#include "text/pieces.h"

#include "base/memory.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "keys and masks are little-endian");

#define COUNT_SHIFT 60
#define RECORD_BITS 19
#define RECORD_MASK ((1u << RECORD_BITS) - 1)
_Static_assert(RWI_LONG_RECORD_WORDS <= RECORD_MASK, "a slot holds a record's place");

typedef struct short_key {
    uint64_t low, high;
} short_key;

#define TOO_LONG (RWI_SHORT_PIECE_BYTES + 1)
#define LOW_BYTES(count) ((count) >= 8 ? UINT64_MAX : ((uint64_t)1 << 8 * ((count) % 8)) - 1)
#define SHAPE(bytes)                                                                                         \
    {                                                                                                        \
        LOW_BYTES(bytes), (bytes) > 8 ? LOW_BYTES((bytes) % 8) : 0, (uint64_t)(bytes) << 56                  \
    }

/* By length. A piece that is too long gets a key that is never stored, which saves a branch. */
static const struct key_shape {
    _Alignas(32) uint64_t low_mask;
    uint64_t high_mask, length;
} key_shapes[TOO_LONG + 1] = {
    SHAPE(0), SHAPE(1),  SHAPE(2),  SHAPE(3),  SHAPE(4),  SHAPE(5),  SHAPE(6),  SHAPE(7),  SHAPE(8),
    SHAPE(9), SHAPE(10), SHAPE(11), SHAPE(12), SHAPE(13), SHAPE(14), SHAPE(15), {0, 0, 1},
};

/* Reads 16 bytes, which a window's padding allows. */
static inline short_key make_key(const uint8_t *piece, size_t bytes)
{
    uint64_t low, high;
    memcpy(&low, piece, sizeof low);
    memcpy(&high, piece + 8, sizeof high);
    const struct key_shape *shape = &key_shapes[bytes];
    return (short_key){low & shape->low_mask, (high & shape->high_mask) | shape->length};
}

static inline rwi_short_bucket *find_bucket(rwi_short_bucket *buckets, short_key key)
{
    uint64_t hash = (key.low + key.high * 0xC2B2AE3D27D4EB4Fu) * 0x9E3779B97F4A7C15u;
    return &buckets[hash >> (64 - RWI_SHORT_BUCKET_BITS)];
}

static inline bool holds(const rwi_short_piece *place, short_key key)
{
    return ((place->key[0] ^ key.low) | (place->key[1] ^ key.high) << (64 - COUNT_SHIFT)) == 0;
}

static inline int32_t *copy_ids(const rwi_short_piece *place, int32_t *ids)
{
    size_t count = place->key[1] >> COUNT_SHIFT;
    memcpy(ids, place->ids, sizeof place->ids);
    if (__builtin_expect(count > RWI_SHORT_PIECE_IDS, 0)) {
        int32_t last = place->ids[RWI_SHORT_PIECE_IDS - 1];
        for (size_t i = RWI_SHORT_PIECE_IDS; i < RWI_MAX_COPIED_IDS; i++)
            ids[i] = last;
    }
    return ids + count;
}

static bool fits_short(const rwi_new_piece *piece)
{
    for (size_t i = RWI_SHORT_PIECE_IDS; i < piece->count; i++) {
        if (piece->ids[i] != piece->ids[i - 1])
            return false;
    }
    return true;
}

static void remember_short(rwi_short_bucket *bucket, short_key key, const int32_t *ids, size_t count)
{
    rwi_short_piece *place = &bucket->places[bucket->places[0].key[1] != 0];
    place->key[0] = key.low;
    place->key[1] = key.high | (uint64_t)count << COUNT_SHIFT;
    memcpy(place->ids, ids, sizeof place->ids);
}

static uint32_t slot_tag(uint64_t hash)
{
    return ((uint32_t)(hash >> 32) | 1) << RECORD_BITS;
}

static bool recall_long(const rwi_long_cache *cache, const uint8_t *piece, size_t bytes, int32_t **cursor)
{
    uint64_t hash = XXH3_64bits(piece, bytes);
    uint32_t slot = cache->slots[hash % RWI_LONG_SLOTS];
    if ((slot & ~RECORD_MASK) != slot_tag(hash))
        return false;
    const uint32_t *record = &cache->records[slot & RECORD_MASK];
    size_t count = record[0] >> 16;
    if ((record[0] & 0xFFFF) != bytes || memcmp(record + 1 + count, piece, bytes) != 0)
        return false;
    memcpy(*cursor, record + 1, count * sizeof **cursor);
    *cursor += count;
    return true;
}

static void remember_long(rwi_workspace *workspace, const uint8_t *piece, size_t bytes, const int32_t *ids,
                          size_t count)
{
    rwi_long_cache *cache = workspace->long_cache;
    uint32_t words = (uint32_t)(1 + count + (bytes + 3) / 4);
    if (workspace->long_words_used + words > RWI_LONG_RECORD_WORDS) {
        memset(cache->slots, 0, sizeof cache->slots);
        workspace->long_words_used = 0;
    }
    uint32_t *record = &cache->records[workspace->long_words_used];
    record[0] = (uint32_t)(count << 16 | bytes);
    memcpy(record + 1, ids, count * sizeof *ids);
    memcpy(record + 1 + count, piece, bytes);
    uint64_t hash = XXH3_64bits(piece, bytes);
    cache->slots[hash % RWI_LONG_SLOTS] = slot_tag(hash) | workspace->long_words_used;
    workspace->long_words_used += words;
}

static rw_status encode_long(const rwi_model *model, rwi_workspace *workspace, const uint8_t *piece,
                             size_t bytes, int32_t **cursor)
{
    if (bytes > RWI_LONG_PIECE_BYTES)
        return model->encode_piece(model, piece, bytes, cursor);
    if (recall_long(workspace->long_cache, piece, bytes, cursor))
        return RW_OK;
    const int32_t *ids = *cursor;
    RWI_TRY(model->encode_piece(model, piece, bytes, cursor));
    remember_long(workspace, piece, bytes, ids, (size_t)(*cursor - ids));
    return RW_OK;
}

#define MAX_GAPS 128
#define FILTER_WORDS 8

/* The ids that closing the gaps moves should still be in the CPU's cache. */
#define MAX_IDS_BEHIND_A_GAP 16384

/* New short pieces wait here, so that the model gets several at once. The ids after them are written without
 * them, and are moved up later. */
typedef struct backlog {
    const rwi_model *model;
    rwi_workspace *workspace;
    size_t piece_count, gap_count;
    uint64_t filter[FILTER_WORDS]; /* A bit for each piece, by its bucket. */
    short_key keys[RWI_NEW_PIECES_AT_ONCE];
    rwi_new_piece pieces[RWI_NEW_PIECES_AT_ONCE];
    struct gap {
        int32_t *place;
        const rwi_new_piece *piece;
    } gaps[MAX_GAPS];
} backlog;

/* Leaves the large arrays as they are, since clearing them would cost a short text dearly. */
static void start_backlog(backlog *waiting, const rwi_model *model, rwi_workspace *workspace)
{
    waiting->model = model;
    waiting->workspace = workspace;
    waiting->piece_count = waiting->gap_count = 0;
    memset(waiting->filter, 0, sizeof waiting->filter);
}

static rw_status encode_new(backlog *waiting)
{
    const rwi_model *model = waiting->model;
    rwi_workspace *workspace = waiting->workspace;
    if (model->encode_together)
        model->encode_together(model, waiting->pieces, waiting->piece_count);
    for (size_t i = 0; i < waiting->piece_count; i++) {
        rwi_new_piece *piece = &waiting->pieces[i];
        if (!piece->is_encoded) {
            int32_t *end = piece->ids;
            RWI_TRY(model->encode_piece(model, piece->text, piece->bytes, &end));
            piece->count = (uint32_t)(end - piece->ids);
        }
        rwi_short_bucket *bucket = find_bucket(workspace->buckets, waiting->keys[i]);
        size_t index = (size_t)(bucket - workspace->buckets);
        if (fits_short(piece)) {
            remember_short(bucket, waiting->keys[i], piece->ids, piece->count);
        } else {
            remember_long(workspace, piece->text, piece->bytes, piece->ids, piece->count);
            workspace->has_spilled[index / 8] |= (uint8_t)(1 << index % 8);
        }
    }
    return RW_OK;
}

static rw_status close_gaps(backlog *waiting, int32_t **cursor)
{
    if (waiting->gap_count == 0)
        return RW_OK;
    RWI_TRY(encode_new(waiting));
    size_t shift = 0;
    for (size_t i = 0; i < waiting->gap_count; i++)
        shift += waiting->gaps[i].piece->count;
    int32_t *end = *cursor;
    *cursor += shift;
    while (waiting->gap_count > 0) {
        const struct gap *gap = &waiting->gaps[--waiting->gap_count];
        memmove(gap->place + shift, gap->place, (size_t)(end - gap->place) * sizeof *end);
        shift -= gap->piece->count;
        memcpy(gap->place + shift, gap->piece->ids, gap->piece->count * sizeof *end);
        end = gap->place;
    }
    start_backlog(waiting, waiting->model, waiting->workspace);
    return RW_OK;
}

/* A new word tends to come again soon, so it may be waiting already. */
static rw_status leave_gap(backlog *waiting, short_key key, size_t bucket, size_t bytes, int32_t **cursor)
{
    uint64_t *word = &waiting->filter[bucket / 64 % FILTER_WORDS], bit = (uint64_t)1 << bucket % 64;
    size_t i = *word & bit ? 0 : waiting->piece_count;
    *word |= bit;
    while (i < waiting->piece_count &&
           ((waiting->keys[i].low ^ key.low) | (waiting->keys[i].high ^ key.high)))
        i++;
    if (i == waiting->piece_count) {
        waiting->keys[waiting->piece_count++] = key;
        waiting->pieces[i] = (rwi_new_piece){.bytes = (uint32_t)bytes};
        memcpy(waiting->pieces[i].text, &key, sizeof key);
    }
    waiting->gaps[waiting->gap_count++] = (struct gap){*cursor, &waiting->pieces[i]};
    bool is_full = waiting->piece_count == RWI_NEW_PIECES_AT_ONCE || waiting->gap_count == MAX_GAPS;
    return is_full ? close_gaps(waiting, cursor) : RW_OK;
}

/* Everything but a hit in a bucket's first place, kept out of line so that the usual path stays small. */
__attribute__((noinline)) static rw_status encode_rare(backlog *waiting, const uint8_t *piece, size_t bytes,
                                                       int32_t **cursor)
{
    rwi_workspace *workspace = waiting->workspace;
    if (bytes > RWI_SHORT_PIECE_BYTES)
        return encode_long(waiting->model, workspace, piece, bytes, cursor);
    short_key key = make_key(piece, bytes);
    rwi_short_bucket *bucket = find_bucket(workspace->buckets, key);
    if (holds(&bucket->places[1], key)) {
        *bucket = (rwi_short_bucket){{bucket->places[1], bucket->places[0]}};
        *cursor = copy_ids(&bucket->places[0], *cursor);
        return RW_OK;
    }
    size_t index = (size_t)(bucket - workspace->buckets);
    bool has_spilled = workspace->has_spilled[index / 8] >> index % 8 & 1;
    if (has_spilled && recall_long(workspace->long_cache, piece, bytes, cursor))
        return RW_OK;
    return leave_gap(waiting, key, index, bytes, cursor);
}

#define PIECES_AT_ONCE 128

/* Piece i runs from bounds[i] to bounds[i + 1]. The cache is larger than the CPU's, so a first pass asks for
 * every bucket and a second finds them there. */
static rw_status encode_bounded(backlog *waiting, const uint8_t *text, const uint16_t *bounds, size_t pieces,
                                int32_t **cursor)
{
    short_key keys[PIECES_AT_ONCE];
    const rwi_short_piece *places[PIECES_AT_ONCE];
    rwi_short_bucket *buckets = waiting->workspace->buckets;
    size_t start = bounds[0];
#pragma GCC unroll 4
    for (size_t i = 0; i < pieces; i++) {
        size_t end = bounds[i + 1];
        keys[i] = make_key(text + start, RWI_MIN(end - start, TOO_LONG));
        start = end;
        places[i] = find_bucket(buckets, keys[i])->places;
        __builtin_prefetch(places[i]);
    }
    int32_t *ids = *cursor;
#pragma GCC unroll 4
    for (size_t i = 0; i < pieces; i++) {
        if (__builtin_expect(holds(places[i], keys[i]), 1)) {
            ids = copy_ids(places[i], ids);
            continue;
        }
        *cursor = ids;
        RWI_TRY(encode_rare(waiting, text + bounds[i], (size_t)bounds[i + 1] - bounds[i], cursor));
        ids = *cursor;
    }
    *cursor = ids;
    return RW_OK;
}

rw_status rwi_encode_pieces(const rwi_model *model, rwi_workspace *workspace, const uint8_t *text,
                            size_t bytes, int32_t **cursor)
{
    rwi_isa isa;
    RWI_TRY(rwi_isa_current(&isa));
    rwi_window window;
    uint16_t bounds[RWI_WINDOW_BOUNDS];
    backlog waiting;
    start_backlog(&waiting, model, workspace);
    while (bytes > 0) {
        size_t pieces = rwi_split_window(model, isa, text, bytes, &window, bounds);
        size_t done = pieces ? bounds[pieces] : model->piece_bytes(model, text, bytes);
        for (size_t first = 0; first < pieces; first += PIECES_AT_ONCE)
            RWI_TRY(encode_bounded(&waiting, window.text, bounds + first,
                                   RWI_MIN(pieces - first, PIECES_AT_ONCE), cursor));
        if (pieces == 0)
            RWI_TRY(model->encode_piece(model, text, done, cursor));
        text += done;
        bytes -= done;
        if (waiting.gap_count > 0 && *cursor - waiting.gaps[0].place > MAX_IDS_BEHIND_A_GAP)
            RWI_TRY(close_gaps(&waiting, cursor));
    }
    return close_gaps(&waiting, cursor);
}

rw_status rwi_encode_piece(const rwi_model *model, rwi_workspace *workspace, const uint8_t *piece,
                           size_t bytes, int32_t **cursor)
{
    if (bytes > RWI_SHORT_PIECE_BYTES)
        return encode_long(model, workspace, piece, bytes, cursor);
    uint8_t padded[RWI_SHORT_PIECE_BYTES + 1] = {0};
    memcpy(padded, piece, bytes);
    backlog waiting;
    start_backlog(&waiting, model, workspace);
    RWI_TRY(encode_bounded(&waiting, padded, (const uint16_t[]){0, (uint16_t)bytes}, 1, cursor));
    return close_gaps(&waiting, cursor);
}

void rwi_prime_cache(const rwi_model *model, rwi_workspace *workspace, const rwi_vocab *vocab)
{
    rwi_new_piece pieces[RWI_NEW_PIECES_AT_ONCE];
    size_t end = RWI_MIN(vocab->size, (size_t)1 << RWI_SHORT_BUCKET_BITS);
    for (size_t id = 0, count = 0; id < end; count = 0) {
        for (; id < end && count < RWI_NEW_PIECES_AT_ONCE; id++) {
            const rwi_token *token = &vocab->tokens[id];
            if (token->bytes == 0 || token->bytes > RWI_SHORT_PIECE_BYTES)
                continue;
            pieces[count] = (rwi_new_piece){.bytes = token->bytes};
            memcpy(pieces[count++].text, vocab->spellings + token->offset, token->bytes);
        }
        model->encode_together(model, pieces, count);
        for (const rwi_new_piece *piece = pieces; piece < pieces + count; piece++) {
            short_key key = make_key(piece->text, piece->bytes);
            if (piece->count == 1)
                remember_short(find_bucket(workspace->buckets, key), key, piece->ids, 1);
        }
    }
}
