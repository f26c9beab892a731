/* The compression formats, each through its own library, which verifies its checksums. */
#ifndef RWI_TOKENS_CODEC_H
#define RWI_TOKENS_CODEC_H

#include <rankwise/base.h>

#include <bzlib.h>
#include <lzma.h>
#include <zlib.h>
#include <zstd.h>

/* It starts as all zeros. */
typedef union rwi_decoder {
    z_stream gzip;
    ZSTD_DCtx *zstd;
    lzma_stream xz;
    bz_stream bzip2;
} rwi_decoder;

/* The input that is left, and the room that is left for output. */
typedef struct rwi_flow {
    uint8_t *in, *out;
    size_t in_bytes, out_bytes;
} rwi_flow;

/* A file is one or more members, end to end. A failure's message gives the reason alone. */
typedef struct rwi_codec {
    const char *name;
    const char *endings[2];
    bool may_be_padded; /* Zeros may follow a member. */
    bool (*recognises)(const uint8_t *head, size_t bytes);
    rw_status (*begin_member)(rwi_decoder *decoder);
    /* Moves the flow on as far as it can. Running out of input is no failure. */
    rw_status (*decode)(rwi_decoder *decoder, rwi_flow *flow, bool *member_ended);
    void (*release)(rwi_decoder *decoder);
    /* NULL where the format bounds it at a few megabytes. */
    uint64_t (*memory_bytes)(const rwi_decoder *decoder);
} rwi_codec;

/* Both give NULL if there is none. */
const rwi_codec *rwi_codec_of_content(const uint8_t *head, size_t bytes);
const rwi_codec *rwi_codec_of_name(const char *path);

/* The length of a path without its ".gz", ".zst" or the like. */
size_t rwi_unpacked_name_bytes(const char *path);

/* Whether the first `bytes` of a path end so, in either case. */
bool rwi_name_ends_in(const char *path, size_t bytes, const char *ending);

#endif
