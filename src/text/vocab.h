/* Byte strings by id, and ids by byte string. All zeros is an empty vocabulary. */
#ifndef RWI_TEXT_VOCAB_H
#define RWI_TEXT_VOCAB_H

#include <rankwise/text.h>

typedef struct rwi_token {
    uint32_t offset, bytes;
    bool present; /* Ids may leave gaps. */
    bool special;
    bool literal; /* Its file spells it as text, and not byte by byte. */
} rwi_token;

/* The hash spares most failed searches a look at the token. */
typedef struct rwi_vocab_slot {
    uint32_t hash;
    int32_t id_plus_one;
} rwi_vocab_slot;

typedef struct rwi_vocab {
    rwi_token *tokens;
    size_t size, token_capacity;
    char *spellings;
    size_t spelling_bytes, spelling_capacity;
    rwi_vocab_slot *slots;
    uint8_t *filter; /* For each slot, a bit for each hash that begins its search there. */
    size_t slot_count, slots_used;
    size_t longest_bytes;
} rwi_vocab;

/* Fails if `id` is taken or out of range. Of two ids with one spelling, rwi_vocab_find() gives the later. */
RW_NODISCARD rw_status rwi_vocab_set(rwi_vocab *vocab, int64_t id, const char *spelling, size_t bytes);

/* The same, for a token that is not the model's own: rwi_vocab_find() will not give it. */
RW_NODISCARD rw_status rwi_vocab_set_unlisted(rwi_vocab *vocab, int64_t id, const char *spelling,
                                              size_t bytes);

/* RW_NO_TOKEN if there is none. */
int32_t rwi_vocab_find(const rwi_vocab *vocab, const void *spelling, size_t bytes);

/* NULL if there is none. */
static inline const rwi_token *rwi_vocab_token(const rwi_vocab *vocab, int64_t id)
{
    return id >= 0 && (size_t)id < vocab->size && vocab->tokens[id].present ? &vocab->tokens[id] : NULL;
}

void rwi_vocab_clear(rwi_vocab *vocab);

#endif
