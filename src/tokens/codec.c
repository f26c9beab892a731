#include "tokens/codec.h"

#include "base/memory.h"

#include <string.h>
#include <strings.h>
#include <zstd_errors.h>

#define GZIP_WINDOW_BITS (16 + MAX_WBITS)
/* What zstd --long=31 writes. The library's own limit is 27. */
#define ZSTD_WINDOW_BITS 31

#define HAS_AT(offset, magic)                                                                                \
    (bytes >= (offset) + sizeof(magic) - 1 && memcmp(head + (offset), magic, sizeof(magic) - 1) == 0)

static void advance(rwi_flow *flow, size_t in_bytes_left, size_t out_bytes_left)
{
    flow->in += flow->in_bytes - in_bytes_left;
    flow->out += flow->out_bytes - out_bytes_left;
    flow->in_bytes = in_bytes_left;
    flow->out_bytes = out_bytes_left;
}

static rw_status out_of_memory(void)
{
    return rwi_fail(RW_ERR_NOMEM, "out of memory");
}

static rw_status damaged(const char *reason)
{
    return rwi_fail(RW_ERR_FORMAT, "it is damaged (%s)", reason);
}

static bool is_gzip(const uint8_t *head, size_t bytes)
{
    return HAS_AT(0, "\x1F\x8B");
}

static rw_status begin_gzip(rwi_decoder *decoder)
{
    z_stream *gzip = &decoder->gzip;
    int result = gzip->state ? inflateReset(gzip) : inflateInit2(gzip, GZIP_WINDOW_BITS);
    return result == Z_OK ? RW_OK : out_of_memory();
}

static rw_status decode_gzip(rwi_decoder *decoder, rwi_flow *flow, bool *member_ended)
{
    z_stream *gzip = &decoder->gzip;
    gzip->next_in = flow->in;
    gzip->avail_in = (uInt)flow->in_bytes;
    gzip->next_out = flow->out;
    gzip->avail_out = (uInt)flow->out_bytes;
    int result = inflate(gzip, Z_NO_FLUSH);
    advance(flow, gzip->avail_in, gzip->avail_out);
    *member_ended = result == Z_STREAM_END;
    if (result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR)
        return RW_OK;
    return result == Z_MEM_ERROR ? out_of_memory() : damaged(gzip->msg ? gzip->msg : zError(result));
}

static void release_gzip(rwi_decoder *decoder)
{
    inflateEnd(&decoder->gzip);
}

/* pzstd begins with a skippable frame, which may have any of sixteen signatures. */
static bool is_zstd(const uint8_t *head, size_t bytes)
{
    return HAS_AT(0, "\x28\xB5\x2F\xFD") || (HAS_AT(1, "\x2A\x4D\x18") && head[0] >> 4 == 5);
}

static rw_status begin_zstd(rwi_decoder *decoder)
{
    if (decoder->zstd)
        return RW_OK;
    if (!(decoder->zstd = ZSTD_createDCtx()))
        return out_of_memory();
    ZSTD_DCtx_setParameter(decoder->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_BITS);
    return RW_OK;
}

static rw_status decode_zstd(rwi_decoder *decoder, rwi_flow *flow, bool *member_ended)
{
    ZSTD_inBuffer in = {flow->in, flow->in_bytes, 0};
    ZSTD_outBuffer out = {flow->out, flow->out_bytes, 0};
    size_t result = ZSTD_decompressStream(decoder->zstd, &out, &in);
    advance(flow, in.size - in.pos, out.size - out.pos);
    *member_ended = result == 0;
    if (!ZSTD_isError(result))
        return RW_OK;
    if (ZSTD_getErrorCode(result) == ZSTD_error_dictionary_wrong)
        return rwi_fail(RW_ERR_FORMAT, "it needs a dictionary; unpack it with zstd -D DICTIONARY -dc");
    return ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation ? out_of_memory()
                                                                     : damaged(ZSTD_getErrorName(result));
}

static void release_zstd(rwi_decoder *decoder)
{
    ZSTD_freeDCtx(decoder->zstd);
}

static uint64_t memory_of_zstd(const rwi_decoder *decoder)
{
    return ZSTD_sizeof_DCtx(decoder->zstd);
}

static bool is_xz(const uint8_t *head, size_t bytes)
{
    return HAS_AT(0, "\xFD\x37zXZ\0");
}

static rw_status begin_xz(rwi_decoder *decoder)
{
    lzma_ret result = lzma_stream_decoder(&decoder->xz, UINT64_MAX, LZMA_TELL_UNSUPPORTED_CHECK);
    return result == LZMA_OK ? RW_OK : out_of_memory();
}

static rw_status decode_xz(rwi_decoder *decoder, rwi_flow *flow, bool *member_ended)
{
    lzma_stream *xz = &decoder->xz;
    xz->next_in = flow->in;
    xz->avail_in = flow->in_bytes;
    xz->next_out = flow->out;
    xz->avail_out = flow->out_bytes;
    lzma_ret result = lzma_code(xz, LZMA_RUN);
    advance(flow, xz->avail_in, xz->avail_out);
    *member_ended = result == LZMA_STREAM_END;
    if (result == LZMA_OK || result == LZMA_STREAM_END || result == LZMA_BUF_ERROR)
        return RW_OK;
    if (result == LZMA_OPTIONS_ERROR || result == LZMA_UNSUPPORTED_CHECK)
        return rwi_fail(RW_ERR_FORMAT, "it has a filter or a checksum that liblzma %s lacks",
                        lzma_version_string());
    return result == LZMA_MEM_ERROR ? out_of_memory() : damaged("bad data or a wrong checksum");
}

static void release_xz(rwi_decoder *decoder)
{
    lzma_end(&decoder->xz);
}

static uint64_t memory_of_xz(const rwi_decoder *decoder)
{
    return lzma_memusage(&decoder->xz);
}

/* "BZh" could begin a text, so the mark of the first block, or of the end, must follow. */
static bool is_bzip2(const uint8_t *head, size_t bytes)
{
    return HAS_AT(0, "BZh") && (HAS_AT(4, "1AY&SY") || HAS_AT(4, "\x17\x72\x45\x38\x50\x90"));
}

static void release_bzip2(rwi_decoder *decoder)
{
    BZ2_bzDecompressEnd(&decoder->bzip2);
}

static rw_status begin_bzip2(rwi_decoder *decoder)
{
    release_bzip2(decoder);
    return BZ2_bzDecompressInit(&decoder->bzip2, 0, 0) == BZ_OK ? RW_OK : out_of_memory();
}

static rw_status decode_bzip2(rwi_decoder *decoder, rwi_flow *flow, bool *member_ended)
{
    bz_stream *bzip2 = &decoder->bzip2;
    bzip2->next_in = (char *)flow->in;
    bzip2->avail_in = (unsigned)flow->in_bytes;
    bzip2->next_out = (char *)flow->out;
    bzip2->avail_out = (unsigned)flow->out_bytes;
    int result = BZ2_bzDecompress(bzip2);
    advance(flow, bzip2->avail_in, bzip2->avail_out);
    *member_ended = result == BZ_STREAM_END;
    if (result == BZ_OK || result == BZ_STREAM_END)
        return RW_OK;
    return result == BZ_MEM_ERROR ? out_of_memory() : damaged("bad data or a wrong checksum");
}

static const rwi_codec codecs[] = {
    {"gzip", {".gz", ".gzip"}, true, is_gzip, begin_gzip, decode_gzip, release_gzip, NULL},
    {"zstd", {".zst", ".zstd"}, false, is_zstd, begin_zstd, decode_zstd, release_zstd, memory_of_zstd},
    {"xz", {".xz"}, true, is_xz, begin_xz, decode_xz, release_xz, memory_of_xz},
    {"bzip2", {".bz2", ".bzip2"}, false, is_bzip2, begin_bzip2, decode_bzip2, release_bzip2, NULL},
};

const rwi_codec *rwi_codec_of_content(const uint8_t *head, size_t bytes)
{
    for (const rwi_codec *codec = codecs; codec < codecs + RWI_COUNT(codecs); codec++) {
        if (codec->recognises(head, bytes))
            return codec;
    }
    return NULL;
}

bool rwi_name_ends_in(const char *path, size_t bytes, const char *ending)
{
    return bytes >= strlen(ending) && strncasecmp(path + bytes - strlen(ending), ending, strlen(ending)) == 0;
}

const rwi_codec *rwi_codec_of_name(const char *path)
{
    for (const rwi_codec *codec = codecs; codec < codecs + RWI_COUNT(codecs); codec++) {
        for (size_t i = 0; i < RWI_COUNT(codec->endings) && codec->endings[i]; i++) {
            if (rwi_name_ends_in(path, strlen(path), codec->endings[i]))
                return codec;
        }
    }
    return NULL;
}

size_t rwi_unpacked_name_bytes(const char *path)
{
    return rwi_codec_of_name(path) ? (size_t)(strrchr(path, '.') - path) : strlen(path);
}
