/* The two layouts on disk, and an open token file. docs/formats.md describes the layouts. */
#ifndef RWI_TOKENS_FORMAT_H
#define RWI_TOKENS_FORMAT_H

#include <rankwise/tokens.h>

#include <string.h>

#define RWI_INDEX_MAGIC "MMIDIDX\0"

/* Then come `sequences` int32 lengths, as many int64 byte offsets, and `bounds` int64 sequence numbers. */
typedef struct __attribute__((packed)) rwi_index_header {
    char magic[sizeof RWI_INDEX_MAGIC];
    uint64_t version;
    uint8_t dtype_code;
    uint64_t sequences, bounds;
} rwi_index_header;

enum {
    RWI_INDEX_INT32 = 4,
    RWI_INDEX_UINT16 = 8
};

typedef struct rwi_llmc_header {
    int32_t magic, version, count, unused[253];
} rwi_llmc_header;

enum {
    RWI_LLMC_UINT16_MAGIC = 20240520,
    RWI_LLMC_UINT16_VERSION = 1,
    RWI_LLMC_UINT32_MAGIC = 20240801,
    RWI_LLMC_UINT32_VERSION = 7,
};

typedef struct rwi_mapping {
    const char *data;
    size_t bytes;
} rwi_mapping;

struct rw_tokens {
    char *path, *absolute_path;   /* Of the .bin. */
    _Atomic uint64_t fingerprint; /* 0 until it is first asked for. */
    rwi_mapping bin, index;
    rw_tokens_format format;
    rw_dtype dtype;
    const void *ids;
    uint64_t count, sequences, documents;
    const char *offsets, *bounds; /* In the index, and not aligned. */
};

static inline uint64_t rwi_index_entry(const char *array, uint64_t index)
{
    uint64_t value;
    memcpy(&value, array + index * sizeof value, sizeof value);
    return value;
}

/* The first token of a document, or the count of tokens for the number after the last. */
uint64_t rwi_document_start(const rw_tokens *tokens, uint64_t index);

#endif
