#include "text/vocab.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static rwi_vocab_slot *find_slot(const rwi_vocab *vocab, uint32_t hash, const void *spelling, size_t bytes)
{
    for (size_t at = hash;; at++) {
        rwi_vocab_slot *slot = &vocab->slots[at & (vocab->slot_count - 1)];
        if (slot->id_plus_one == 0)
            return slot;
        if (slot->hash != hash)
            continue;
        const rwi_token *token = &vocab->tokens[slot->id_plus_one - 1];
        if (token->bytes == bytes && memcmp(vocab->spellings + token->offset, spelling, bytes) == 0)
            return slot;
    }
}

/* Most searches fail. The filter tells so from an eighth of the memory, by a branch that is predictable. */
static uint8_t filter_bit(uint32_t hash)
{
    return (uint8_t)(1 << (hash >> 29));
}

static rw_status grow_slots(rwi_vocab *vocab)
{
    size_t count = RWI_MAX(vocab->slot_count * 2, 64);
    rwi_vocab_slot *slots = rwi_calloc(count, sizeof *slots + 1);
    if (!slots)
        return RW_ERR_NOMEM;
    vocab->filter = (uint8_t *)(slots + count);
    for (size_t i = 0; i < vocab->slot_count; i++) {
        if (vocab->slots[i].id_plus_one == 0)
            continue;
        size_t at = vocab->slots[i].hash & (count - 1);
        vocab->filter[at] |= filter_bit(vocab->slots[i].hash);
        while (slots[at].id_plus_one != 0)
            at = (at + 1) & (count - 1);
        slots[at] = vocab->slots[i];
    }
    free(vocab->slots);
    vocab->slots = slots;
    vocab->slot_count = count;
    return RW_OK;
}

rw_status rwi_vocab_set_unlisted(rwi_vocab *vocab, int64_t id, const char *spelling, size_t bytes)
{
    if (id < 0 || id >= RW_TOKENIZER_MAX_VOCAB_SIZE)
        return rwi_fail(id < 0 ? RW_ERR_FORMAT : RW_ERR_OVERFLOW, "id %" PRId64 " is outside 0 to %d", id,
                        RW_TOKENIZER_MAX_VOCAB_SIZE - 1);
    if (rwi_vocab_token(vocab, id))
        return rwi_fail(RW_ERR_FORMAT, "id %" PRId64 " is given to two tokens", id);
    size_t size = RWI_MAX(vocab->size, (size_t)id + 1);
    RWI_TRY(rwi_reserve(&vocab->tokens, &vocab->token_capacity, size, sizeof *vocab->tokens));
    RWI_TRY(rwi_reserve(&vocab->spellings, &vocab->spelling_capacity, vocab->spelling_bytes + bytes + 1, 1));

    memset(vocab->tokens + vocab->size, 0, (size - vocab->size) * sizeof *vocab->tokens);
    vocab->size = size;
    vocab->tokens[id] = (rwi_token){(uint32_t)vocab->spelling_bytes, (uint32_t)bytes, .present = true};
    memcpy(vocab->spellings + vocab->spelling_bytes, spelling, bytes);
    vocab->spelling_bytes += bytes;
    return RW_OK;
}

rw_status rwi_vocab_set(rwi_vocab *vocab, int64_t id, const char *spelling, size_t bytes)
{
    if (vocab->slots_used >= vocab->slot_count / 2)
        RWI_TRY(grow_slots(vocab));
    RWI_TRY(rwi_vocab_set_unlisted(vocab, id, spelling, bytes));
    vocab->longest_bytes = RWI_MAX(vocab->longest_bytes, bytes);
    uint32_t hash = (uint32_t)XXH3_64bits(spelling, bytes);
    rwi_vocab_slot *slot = find_slot(vocab, hash, spelling, bytes);
    vocab->slots_used += slot->id_plus_one == 0;
    *slot = (rwi_vocab_slot){hash, (int32_t)id + 1};
    vocab->filter[hash & (vocab->slot_count - 1)] |= filter_bit(hash);
    return RW_OK;
}

int32_t rwi_vocab_find(const rwi_vocab *vocab, const void *spelling, size_t bytes)
{
    if (vocab->slot_count == 0 || bytes > vocab->longest_bytes)
        return RW_NO_TOKEN;
    uint32_t hash = (uint32_t)XXH3_64bits(spelling, bytes);
    if (!(vocab->filter[hash & (vocab->slot_count - 1)] & filter_bit(hash)))
        return RW_NO_TOKEN;
    return find_slot(vocab, hash, spelling, bytes)->id_plus_one - 1;
}

void rwi_vocab_clear(rwi_vocab *vocab)
{
    free(vocab->tokens);
    free(vocab->spellings);
    free(vocab->slots);
    *vocab = (rwi_vocab){0};
}
