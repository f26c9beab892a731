/* A chunk: the few neighbouring elements that one thread holds in registers, each in the low bits of a word.
 * `count` and `bytes` are constants in every use, so the loops unroll and the tests of them vanish. */
#ifndef RWI_CUDA_CHUNK_H
#define RWI_CUDA_CHUNK_H

#include "cuda/device.h"

#define RWI_VECTOR_BYTES 16
#define RWI_MAX_CHUNK 16

/* One run of elements in memory. */
typedef struct rwi_row {
    uint64_t address;
    int64_t step; /* In bytes. */
    int64_t length;
} rwi_row;

/* Element `index` of little-endian words. */
RWI_DEVICE uint64_t rwi_unpack(const uint32_t *words, int index, int bytes)
{
    if (bytes == 8)
        return words[2 * index] | (uint64_t)words[2 * index + 1] << 32;
    return words[index * bytes / 4] >> (index * bytes % 4 * 8) & 0xFFFFFFFFu >> (32 - 8 * bytes);
}

/* Word `index` of the elements, laid end to end. */
RWI_DEVICE uint32_t rwi_pack(const uint64_t *elements, int index, int bytes)
{
    if (bytes == 8)
        return (uint32_t)(elements[index / 2] >> (index % 2 * 32));
    uint32_t word = 0;
    RWI_UNROLLED
    for (int i = 0; i < 4 / bytes; i++)
        word |= ((uint32_t)elements[index * 4 / bytes + i] & 0xFFFFFFFFu >> (32 - 8 * bytes))
                << (8 * bytes * i);
    return word;
}

RWI_DEVICE uint64_t rwi_row_address(rwi_row row, int64_t index)
{
    return row.address + (uint64_t)index * (uint64_t)row.step;
}

RWI_DEVICE bool rwi_row_has(rwi_row row, int64_t index)
{
    return (uint64_t)index < (uint64_t)row.length;
}

RWI_DEVICE bool rwi_is_whole_vectors(rwi_row row, int64_t first, int count, int bytes)
{
    return count * bytes % RWI_VECTOR_BYTES == 0 && row.step == bytes && first >= 0 &&
           first <= row.length - count &&
           (row.address + (uint64_t)first * (uint64_t)bytes) % RWI_VECTOR_BYTES == 0;
}

/* Reads elements `first` on. The chunk may hang over either end of the row, and is 0 there. */
RWI_DEVICE void rwi_load_chunk(rwi_row row, int64_t first, int count, int bytes, uint64_t *elements)
{
    if (rwi_is_whole_vectors(row, first, count, bytes)) {
        const int per_vector = RWI_VECTOR_BYTES / bytes;
        RWI_UNROLLED
        for (int at = 0; at < count; at += per_vector) {
            uint4 vector =
                __ldca(&RWI_AT(const uint4, row.address + (uint64_t)(first + at) * (uint64_t)bytes));
            const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
            RWI_UNROLLED
            for (int i = 0; i < per_vector; i++)
                elements[at + i] = rwi_unpack(words, i, bytes);
        }
        return;
    }
    RWI_UNROLLED
    for (int i = 0; i < count; i++) {
        uint64_t address = rwi_row_address(row, first + i);
        elements[i] = !rwi_row_has(row, first + i) ? 0
                      : bytes == 1                 ? RWI_AT(const uint8_t, address)
                      : bytes == 2                 ? RWI_AT(const uint16_t, address)
                      : bytes == 4                 ? RWI_AT(const uint32_t, address)
                                                   : RWI_AT(const uint64_t, address);
    }
}

RWI_DEVICE void rwi_store_chunk(rwi_row row, int64_t first, int count, int bytes, const uint64_t *elements)
{
    if (rwi_is_whole_vectors(row, first, count, bytes)) {
        RWI_UNROLLED
        for (int word = 0; word < count * bytes / 4; word += 4) {
            uint4 vector = {rwi_pack(elements, word, bytes), rwi_pack(elements, word + 1, bytes),
                            rwi_pack(elements, word + 2, bytes), rwi_pack(elements, word + 3, bytes)};
            /* nvcc splits a plain assignment into four stores when the words came from floats. */
            __stwb(&RWI_AT(uint4, row.address + (uint64_t)first * (uint64_t)bytes + 4 * (uint64_t)word),
                   vector);
        }
        return;
    }
    RWI_UNROLLED
    for (int i = 0; i < count; i++) {
        uint64_t address = rwi_row_address(row, first + i);
        if (!rwi_row_has(row, first + i))
            continue;
        if (bytes == 1)
            RWI_AT(uint8_t, address) = (uint8_t)elements[i];
        else if (bytes == 2)
            RWI_AT(uint16_t, address) = (uint16_t)elements[i];
        else if (bytes == 4)
            RWI_AT(uint32_t, address) = (uint32_t)elements[i];
        else
            RWI_AT(uint64_t, address) = elements[i];
    }
}

#endif
