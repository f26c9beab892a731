#include "text/utf8.h"

#include "base/memory.h"
#include "text/refusal.h"

#include <string.h>
#include <utf8proc.h>

rwi_char rwi_utf8_wide_char(const uint8_t *text, size_t bytes)
{
    int32_t code;
    utf8proc_ssize_t width = utf8proc_iterate(text, (utf8proc_ssize_t)RWI_MIN(bytes, 4), &code);
    return width > 0 ? (rwi_char){code, (uint32_t)width} : (rwi_char){RWI_REPLACEMENT_CHARACTER, 1};
}

rwi_char rwi_utf8_last(const uint8_t *text, size_t bytes)
{
    size_t width = 1;
    while (width < RWI_MIN(bytes, 4) && (text[bytes - width] & 0xC0) == 0x80)
        width++;
    rwi_char last = rwi_utf8_first(text + bytes - width, width);
    return last.bytes == width ? last : (rwi_char){RWI_REPLACEMENT_CHARACTER, 1};
}

/* A NUL borrows when one is taken from it, which sets its top bit. */
static bool is_ascii_32(const char *text)
{
    uint64_t words[4], tops = 0;
    memcpy(words, text, sizeof words);
    for (size_t i = 0; i < RWI_COUNT(words); i++)
        tops |= words[i] | (words[i] - 0x0101010101010101u);
    return (tops & 0x8080808080808080u) == 0;
}

size_t rwi_utf8_valid_bytes(const char *text, size_t bytes)
{
    size_t at = 0;
    while (at < bytes) {
        while (bytes - at >= 32 && is_ascii_32(text + at))
            at += 32;
        for (size_t stop = RWI_MIN(at + 32, bytes); at < stop;) {
            rwi_char next = rwi_utf8_first((const uint8_t *)text + at, bytes - at);
            if (next.code == 0 || (next.code == RWI_REPLACEMENT_CHARACTER && next.bytes == 1))
                return at;
            at += next.bytes;
        }
    }
    return bytes;
}

size_t rwi_utf8_mark_bytes(const char *text, size_t bytes)
{
    return bytes >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
}

size_t rwi_leading_white_bytes(const uint8_t *text, size_t bytes)
{
    size_t at = 0;
    for (rwi_char next; at < bytes && rwi_is_white((next = rwi_utf8_first(text + at, bytes - at)).code);)
        at += next.bytes;
    return at;
}

size_t rwi_trailing_white_bytes(const uint8_t *text, size_t bytes)
{
    size_t end = bytes;
    for (rwi_char last; end > 0 && rwi_is_white((last = rwi_utf8_last(text, end)).code);)
        end -= last.bytes;
    return bytes - end;
}

#define USE_JSON "give the same model's tokenizer.json. Or, " RWI_OTHER_ROUTE

#define SIGNATURE(offset, magic, what, remedy)                                                               \
    {                                                                                                        \
        offset, sizeof(magic) - 1, magic, what, remedy                                                       \
    }

static const struct signature {
    size_t offset, bytes;
    const char *magic, *what, *remedy;
} signatures[] = {
    SIGNATURE(0, "\xFF\xFE\0\0", "UTF-32", "convert it with iconv -f UTF-32 -t UTF-8"),
    SIGNATURE(0, "\0\0\xFE\xFF", "UTF-32", "convert it with iconv -f UTF-32 -t UTF-8"),
    SIGNATURE(0, "\xFF\xFE", "UTF-16", "convert it with iconv -f UTF-16 -t UTF-8"),
    SIGNATURE(0, "\xFE\xFF", "UTF-16", "convert it with iconv -f UTF-16 -t UTF-8"),
    SIGNATURE(0, "\x1F\x8B", "compressed with gzip", "unpack it with gzip -dc"),
    SIGNATURE(0, "\x28\xB5\x2F\xFD", "compressed with zstd", "unpack it with zstd -dc"),
    SIGNATURE(0, "\xFD\x37zXZ\0", "compressed with xz", "unpack it with xz -dc"),
    SIGNATURE(4, "1AY&SY", "compressed with bzip2", "unpack it with bzip2 -dc"),
    SIGNATURE(0, "\x04\x22\x4D\x18", "compressed with lz4", "unpack it with lz4 -dc"),
    SIGNATURE(0, "PK\x03\x04", "a zip archive", "unpack it with unzip -p"),
    SIGNATURE(0, "7z\xBC\xAF\x27\x1C", "a 7z archive", "unpack it with 7z e -so"),
    SIGNATURE(257, "ustar\0", "a tar archive", "unpack it with tar -xOf"),
    SIGNATURE(257, "ustar  \0", "a tar archive", "unpack it with tar -xOf"),
    SIGNATURE(0, "PAR1\x15", "a Parquet file", "export it as JSON Lines"),
    SIGNATURE(2, "\n\x05<unk>\x15", "a SentencePiece model", USE_JSON),
    SIGNATURE(2, "\n\x05<pad>\x15", "a SentencePiece model", USE_JSON),
    SIGNATURE(0, "MMIDIDX\0", "the index of a token file", "name a text file"),
    SIGNATURE(0, "version https://git-lfs", "a Git LFS pointer", "fetch the file with git lfs pull"),
};

rw_status rwi_require_plain_text(const char *name, const char *head, size_t bytes)
{
    bytes = RWI_MIN(bytes, RWI_SIGNATURE_BYTES);
    for (const struct signature *known = signatures; known < signatures + RWI_COUNT(signatures); known++) {
        if (bytes >= known->offset + known->bytes &&
            memcmp(head + known->offset, known->magic, known->bytes) == 0)
            return rwi_fail(RW_ERR_FORMAT, "%s is %s, not UTF-8 text; %s", name, known->what, known->remedy);
    }
    return RW_OK;
}
