/* Reading from an open token file. */
#include "tokens/format.h"

#include "base/memory.h"

#include <inttypes.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define BLOCK_IDS 1024
#define FINGERPRINT_WHOLE_IDS ((uint64_t)1 << 23)
#define FINGERPRINT_STRETCHES 256

const char *rw_tokens_path(const rw_tokens *tokens)
{
    return tokens->absolute_path;
}

rw_tokens_format rw_tokens_file_format(const rw_tokens *tokens)
{
    return tokens->format;
}

uint64_t rw_tokens_count(const rw_tokens *tokens)
{
    return tokens->count;
}

const void *rw_tokens_data(const rw_tokens *tokens)
{
    return tokens->ids;
}

rw_dtype rw_tokens_dtype(const rw_tokens *tokens)
{
    return tokens->dtype;
}

uint64_t rw_tokens_document_count(const rw_tokens *tokens)
{
    return tokens->documents;
}

#define WIDEN(type)                                                                                          \
    for (size_t i = 0; i < count; i++)                                                                       \
    out[i] = (int64_t)((const type *)tokens->ids)[first + i]

static void widen(const rw_tokens *restrict tokens, uint64_t first, size_t count, int64_t *restrict out)
{
    if (tokens->dtype == RW_UINT16)
        WIDEN(uint16_t);
    else if (tokens->dtype == RW_INT32)
        WIDEN(int32_t);
    else if (tokens->dtype == RW_UINT32)
        WIDEN(uint32_t);
    else if (tokens->dtype == RW_INT64)
        WIDEN(int64_t);
    else if (tokens->dtype == RW_INT16)
        WIDEN(int16_t);
    else if (tokens->dtype == RW_INT8)
        WIDEN(int8_t);
    else
        WIDEN(uint8_t);
}

/* Returns how many ids the block holds. */
static size_t read_block(const rw_tokens *tokens, uint64_t first, uint64_t end, int64_t block[BLOCK_IDS])
{
    size_t count = RWI_MIN(end - first, BLOCK_IDS);
    widen(tokens, first, count, block);
    return count;
}

static uint64_t hash_ids(const rw_tokens *tokens)
{
    bool is_whole = tokens->count <= FINGERPRINT_WHOLE_IDS;
    uint64_t blocks = is_whole ? (tokens->count + BLOCK_IDS - 1) / BLOCK_IDS : FINGERPRINT_STRETCHES;
    uint64_t stride = is_whole ? BLOCK_IDS : (tokens->count - BLOCK_IDS) / (blocks - 1);
    uint64_t hash = XXH3_64bits(&tokens->count, sizeof tokens->count);
    for (uint64_t i = 0; i < blocks; i++) {
        int64_t block[BLOCK_IDS];
        uint64_t first = !is_whole && i == blocks - 1 ? tokens->count - BLOCK_IDS : i * stride;
        hash = XXH3_64bits_withSeed(block, read_block(tokens, first, tokens->count, block) * sizeof *block,
                                    hash);
    }
    return hash;
}

/* Each part of a split asks, and the answer takes hundreds of reads. Threads that race store the same. */
uint64_t rw_tokens_fingerprint(const rw_tokens *tokens)
{
    if (tokens->fingerprint == 0)
        ((rw_tokens *)tokens)->fingerprint = hash_ids(tokens);
    return tokens->fingerprint;
}

static rw_status bad_id(const rw_tokens *tokens, rw_status status, uint64_t at, int64_t id, const char *why)
{
    return rwi_fail(status, "token %" PRIu64 " of %s is %" PRId64 ", which %s", at, tokens->path, id, why);
}

rw_status rw_tokens_max_id(const rw_tokens *tokens, int64_t *out)
{
    RWI_REQUIRE(tokens);
    RWI_REQUIRE(out);
    int64_t largest = -1;
    for (uint64_t first = 0; first < tokens->count; first += BLOCK_IDS) {
        int64_t block[BLOCK_IDS];
        size_t count = read_block(tokens, first, tokens->count, block);
        for (size_t i = 0; i < count; i++) {
            if (largest >= 0 && (uint64_t)block[i] <= (uint64_t)largest)
                continue;
            if (block[i] < 0)
                return bad_id(tokens, RW_ERR_FORMAT, first + i, block[i], "is not an id");
            largest = block[i];
        }
    }
    *out = largest;
    return RW_OK;
}

uint64_t rwi_document_start(const rw_tokens *tokens, uint64_t index)
{
    if (tokens->format == RW_TOKENS_LLMC)
        return index == 0 ? 0 : tokens->count;
    uint64_t sequence = rwi_index_entry(tokens->bounds, index);
    if (sequence >= tokens->sequences)
        return tokens->count;
    return rwi_index_entry(tokens->offsets, sequence) / rw_dtype_size(tokens->dtype);
}

rw_status rw_tokens_document(const rw_tokens *tokens, uint64_t index, uint64_t *first, uint64_t *count)
{
    RWI_REQUIRE(tokens);
    RWI_REQUIRE(first);
    RWI_REQUIRE(count);
    if (index >= tokens->documents)
        return rwi_fail(RW_ERR_INVALID, "there is no document %" PRIu64 ": %s holds %" PRIu64, index,
                        tokens->path, tokens->documents);
    *first = rwi_document_start(tokens, index);
    *count = rwi_document_start(tokens, index + 1) - *first;
    return RW_OK;
}

static rw_status read_int32(const rw_tokens *tokens, uint64_t first, size_t count, int32_t *ids)
{
    for (size_t done = 0; done < count; done += BLOCK_IDS) {
        int64_t block[BLOCK_IDS];
        size_t taken = read_block(tokens, first + done, first + count, block);
        for (size_t i = 0; i < taken; i++) {
            ids[done + i] = (int32_t)block[i];
            if (ids[done + i] != block[i])
                return bad_id(tokens, RW_ERR_OVERFLOW, first + done + i, block[i], "needs int64");
        }
    }
    return RW_OK;
}

rw_status rw_tokens_read(const rw_tokens *tokens, uint64_t first, size_t count, rw_dtype dtype, void *ids)
{
    RWI_REQUIRE(tokens);
    if (count > 0)
        RWI_REQUIRE(ids);
    if (first > tokens->count || count > tokens->count - first)
        return rwi_fail(RW_ERR_INVALID, "cannot read %zu tokens from token %" PRIu64 ": %s holds %" PRIu64,
                        count, first, tokens->path, tokens->count);
    if (dtype == RW_INT32)
        return read_int32(tokens, first, count, ids);
    if (dtype != RW_INT64)
        return rwi_fail(RW_ERR_INVALID, "cannot read ids as %s; ask for int32 or int64",
                        rw_dtype_name(dtype));
    widen(tokens, first, count, ids);
    return RW_OK;
}

uint64_t rw_tokens_sample_count(const rw_tokens *tokens, size_t seq_length)
{
    return seq_length > 0 && tokens->count > 0 ? (tokens->count - 1) / seq_length : 0;
}

rw_status rw_tokens_sample(const rw_tokens *tokens, size_t seq_length, uint64_t index, rw_dtype dtype,
                           void *ids)
{
    RWI_REQUIRE(tokens);
    uint64_t samples = rw_tokens_sample_count(tokens, seq_length);
    if (index >= samples)
        return rwi_fail(RW_ERR_INVALID, "there is no sample %" PRIu64 ": %s holds %" PRIu64 " of length %zu",
                        index, tokens->path, samples, seq_length);
    return rw_tokens_read(tokens, index * seq_length, seq_length + 1, dtype, ids);
}
