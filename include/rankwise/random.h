/** @file
 *  Keys, and random tensors that are the same on every layout. docs/random.md is the guide.
 *
 *  Nothing here is collective, and keys and draws hold no state, so any thread may call them. */
#ifndef RANKWISE_RANDOM_H
#define RANKWISE_RANDOM_H

#include <rankwise/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The version of the stream, the folds and the distributions. Its results never change. */
#define RW_RANDOM_FORMAT 1

/** Names an endless stream of random bits. One key, one draw: two draws from a key read the same bits, so
 *  fold first. The words are (k0, k1, s0, s1), and may be saved and compared. */
typedef struct rw_key {
    uint32_t words[4];
} rw_key;

RW_API rw_key rw_key_from_seed(uint64_t seed);

/** A key that is independent of `key`, and of its other folds. */
RW_API rw_key rw_key_fold(rw_key key, uint64_t number);

/** Likewise for a UTF-8 name; NULL counts as "". Names that begin "rankwise." are the library's. */
RW_API rw_key rw_key_fold_name(rw_key key, const char *name);

/** rw_key_fold_name() for a name that has a length instead of a final NUL. */
RW_API rw_key rw_key_fold_bytes(rw_key key, const void *name, size_t bytes);

/** Copies `count` 32-bit words of the key's stream, from word `first` on. For seeds and other short reads;
 *  rw_random_bits() is faster in bulk. */
RW_API void rw_key_words(rw_key key, uint64_t first, uint32_t *words, size_t count);

/** The first 64 bits of the key's stream, as a seed for a generator that is not ours. */
RW_API uint64_t rw_key_to_seed(rw_key key);

#ifdef __cplusplus
}
#endif

#endif
