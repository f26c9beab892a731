#include "checkpoint/checksum.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static const char hexadecimal[16] = {'0', '1', '2', '3', '4', '5', '6', '7',
                                     '8', '9', 'a', 'b', 'c', 'd', 'e', 'f'};

uint64_t rwi_checksum(const void *data, size_t bytes)
{
    return XXH3_64bits(data, bytes);
}

void rwi_checksum_spell(uint64_t checksum, char *digits)
{
    for (int i = RWI_CHECKSUM_DIGITS - 1; i >= 0; i--, checksum >>= 4)
        digits[i] = hexadecimal[checksum & 15];
}

bool rwi_checksum_parse(const char *digits, uint64_t *checksum)
{
    *checksum = 0;
    for (int i = 0; i < RWI_CHECKSUM_DIGITS; i++) {
        const char *digit = memchr(hexadecimal, digits[i], sizeof hexadecimal);
        if (!digit)
            return false;
        *checksum = *checksum << 4 | (uint64_t)(digit - hexadecimal);
    }
    return true;
}
