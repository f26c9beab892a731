#include "random/philox.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <string.h>

rw_key rw_key_from_seed(uint64_t seed)
{
    return (rw_key){{(uint32_t)seed, (uint32_t)(seed >> 32), 0, 0}};
}

rw_key rw_key_fold(rw_key key, uint64_t number)
{
    return rwi_fold(key, number, RWI_FOLD_NUMBER_TAG);
}

rw_key rw_key_fold_bytes(rw_key key, const void *name, size_t bytes)
{
    return rwi_fold(key, name ? XXH3_64bits(name, bytes) : XXH3_64bits("", 0), RWI_FOLD_NAME_TAG);
}

rw_key rw_key_fold_name(rw_key key, const char *name)
{
    return rw_key_fold_bytes(key, name, name ? strlen(name) : 0);
}

void rw_key_words(rw_key key, uint64_t first, uint32_t *words, size_t count)
{
    size_t skip = first % 4;
    for (uint64_t index = first / 4; count > 0; index++, skip = 0) {
        rwi_block block = rwi_philox(key, index);
        for (; skip < 4 && count > 0; skip++, count--)
            *words++ = block.words[skip];
    }
}

uint64_t rw_key_to_seed(rw_key key)
{
    rwi_block block = rwi_philox(key, 0);
    return block.words[0] | (uint64_t)block.words[1] << 32;
}
