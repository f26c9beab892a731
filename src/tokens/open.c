/* Finding, mapping and checking a token file. */
#include "tokens/format.h"

#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define SUFFIX_BYTES 4
#define REMEDY "; copy or make the token file again"

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

static bool is_non_directory(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && !S_ISDIR(info.st_mode);
}

static bool has_suffix(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && (strcmp(dot, ".bin") == 0 || strcmp(dot, ".idx") == 0);
}

static bool is_prefix(const char *path)
{
    char *bin = rwi_format("%s.bin", path), *index = rwi_format("%s.idx", path);
    bool found = bin && index && (exists(bin) || exists(index));
    free(bin);
    free(index);
    return found;
}

static bool has_llmc_magic(const char *path)
{
    struct stat info;
    int fd = stat(path, &info) == 0 && S_ISREG(info.st_mode) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    int32_t magic = 0;
    bool found = pread(fd, &magic, sizeof magic, 0) == sizeof magic &&
                 (magic == RWI_LLMC_UINT16_MAGIC || magic == RWI_LLMC_UINT32_MAGIC);
    close(fd);
    return found;
}

bool rw_tokens_probe(const char *path)
{
    return path && (has_suffix(path) || (is_non_directory(path) ? has_llmc_magic(path) : is_prefix(path)));
}

static rw_status map_file(const char *path, rwi_mapping *mapping)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return rwi_fail_errno(errno == ENOENT ? RW_ERR_NOT_FOUND : RW_ERR_IO, "cannot open the token file %s",
                              path);
    struct stat info;
    rw_status status = RW_OK;
    *mapping = (rwi_mapping){"", 0};
    if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode)) {
        status = rwi_fail(RW_ERR_IO, "%s is not a regular file, so it cannot be mapped", path);
    } else if (info.st_size > 0) {
        void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_SHARED, fd, 0);
        if (data == MAP_FAILED && errno == ENOMEM)
            status =
                rwi_fail(RW_ERR_NOMEM,
                         "cannot map %s: this process is out of mappings or of address space; each token "
                         "file takes two mappings, so merge files, or raise vm.max_map_count or ulimit -v",
                         path);
        else if (data == MAP_FAILED)
            status = rwi_fail_errno(RW_ERR_IO, "cannot map %s", path);
        else
            *mapping = (rwi_mapping){data, (size_t)info.st_size};
    }
    close(fd);
    return status;
}

static rw_status check_size(const char *path, size_t bytes, uint64_t expected, const char *source)
{
    if (bytes == expected)
        return RW_OK;
    return rwi_fail(RW_ERR_FORMAT, "%s is %s: it has %zu bytes, and %s calls for %" PRIu64 REMEDY, path,
                    bytes < expected ? "truncated" : "inconsistent", bytes, source, expected);
}

static rw_status open_llmc(rw_tokens *tokens)
{
    rwi_llmc_header header;
    if (tokens->bin.bytes < sizeof header)
        return check_size(tokens->path, tokens->bin.bytes, sizeof header, "llm.c's header alone");
    memcpy(&header, tokens->bin.data, sizeof header);
    bool is_narrow = header.magic == RWI_LLMC_UINT16_MAGIC;
    if (header.version != (is_narrow ? RWI_LLMC_UINT16_VERSION : RWI_LLMC_UINT32_VERSION) || header.count < 0)
        return rwi_fail(RW_ERR_FORMAT,
                        "%s has an llm.c header with version %d and %d tokens, which is not valid" REMEDY,
                        tokens->path, header.version, header.count);
    tokens->format = RW_TOKENS_LLMC;
    tokens->dtype = is_narrow ? RW_UINT16 : RW_UINT32;
    tokens->ids = tokens->bin.data + sizeof header;
    tokens->count = (uint64_t)header.count;
    tokens->documents = 1;
    return check_size(tokens->path, tokens->bin.bytes,
                      sizeof header + tokens->count * rw_dtype_size(tokens->dtype), "its header");
}

static rw_status read_index_header(rw_tokens *tokens, const char *path)
{
    static const rw_dtype dtypes[] = {[1] = RW_UINT8, [2] = RW_INT8,
                                      [3] = RW_INT16, [RWI_INDEX_INT32] = RW_INT32,
                                      [5] = RW_INT64, [RWI_INDEX_UINT16] = RW_UINT16};
    rwi_index_header header;
    size_t bytes = tokens->index.bytes;
    if (memcmp(tokens->index.data, RWI_INDEX_MAGIC, RWI_MIN(bytes, sizeof header.magic)) != 0)
        return rwi_fail(RW_ERR_FORMAT, "%s is not a Megatron index: it does not begin with MMIDIDX", path);
    if (bytes < sizeof header)
        return check_size(path, bytes, sizeof header, "the header alone");
    memcpy(&header, tokens->index.data, sizeof header);
    if (header.version != 1)
        return rwi_fail(RW_ERR_FORMAT, "%s has version %" PRIu64 ", and only version 1 is known", path,
                        header.version);
    if (header.dtype_code >= RWI_COUNT(dtypes) || !dtypes[header.dtype_code])
        return rwi_fail(RW_ERR_FORMAT, "%s has the dtype code %d, which is not a type of token ids", path,
                        header.dtype_code);
    if (header.sequences > UINT64_MAX / 32 || header.bounds > UINT64_MAX / 32 || header.bounds == 0)
        return rwi_fail(RW_ERR_FORMAT,
                        "%s is inconsistent: it claims %" PRIu64 " sequences and %" PRIu64
                        " document bounds" REMEDY,
                        path, header.sequences, header.bounds);

    uint64_t expected = sizeof header + 12 * header.sequences + 8 * header.bounds;
    if (bytes != expected + header.sequences) /* A multimodal index ends in a byte for each sequence. */
        RWI_TRY(check_size(path, bytes, expected, "its header"));
    tokens->format = RW_TOKENS_MEGATRON;
    tokens->dtype = dtypes[header.dtype_code];
    tokens->sequences = header.sequences;
    tokens->documents = header.bounds - 1;
    tokens->offsets = tokens->index.data + sizeof header + 4 * header.sequences;
    tokens->bounds = tokens->offsets + 8 * header.sequences;
    return RW_OK;
}

/* The sequences must tile the .bin in order, and the documents the sequences. */
static rw_status check_index(rw_tokens *tokens, const char *path)
{
    size_t id_bytes = rw_dtype_size(tokens->dtype);
    uint64_t end = 0;
    for (uint64_t i = 0; i < tokens->sequences; i++) {
        int32_t length;
        memcpy(&length, tokens->index.data + sizeof(rwi_index_header) + i * sizeof length, sizeof length);
        if (length < 0 || rwi_index_entry(tokens->offsets, i) != end ||
            !rwi_add_fits(end, (uint64_t)length * id_bytes, &end))
            return rwi_fail(RW_ERR_FORMAT,
                            "%s is inconsistent: sequence %" PRIu64
                            " has a negative length, or does not begin where "
                            "the one before ends" REMEDY,
                            path, i);
    }
    for (uint64_t i = 0, previous = 0; i <= tokens->documents; i++) {
        uint64_t bound = rwi_index_entry(tokens->bounds, i);
        if (bound < previous || (i == 0 && bound != 0) ||
            (i == tokens->documents && bound != tokens->sequences))
            return rwi_fail(RW_ERR_FORMAT,
                            "%s is inconsistent: its document bounds do not rise from 0 to %" PRIu64
                            " (see entry %" PRIu64 ")" REMEDY,
                            path, tokens->sequences, i);
        previous = bound;
    }
    tokens->ids = tokens->bin.data;
    tokens->count = end / id_bytes;
    return check_size(tokens->path, tokens->bin.bytes, end, "its index");
}

static rw_status open_files(rw_tokens *tokens, const char *index_path)
{
    RWI_TRY(map_file(tokens->path, &tokens->bin));
    bool has_index = exists(index_path);
    if (has_llmc_magic(tokens->path)) {
        /* Bare tokens may spell the magic number by chance. */
        rw_status status = open_llmc(tokens);
        if (status == RW_OK || !has_index)
            return status;
    }
    if (!has_index)
        return rwi_fail(RW_ERR_FORMAT,
                        "%s is not a whole token file: it has no llm.c header, and there is no %s",
                        tokens->path, index_path);
    RWI_TRY(map_file(index_path, &tokens->index));
    RWI_TRY(read_index_header(tokens, index_path));
    return check_index(tokens, index_path);
}

/* Links stay as they are, since the index is found beside the name and not beside its target. */
static rw_status note_absolute_path(rw_tokens *tokens)
{
    char directory[PATH_MAX];
    bool is_joined = *tokens->path != '/' && getcwd(directory, sizeof directory);
    tokens->absolute_path =
        is_joined ? rwi_format("%s/%s", directory, tokens->path) : rwi_strdup(tokens->path);
    return tokens->absolute_path ? RW_OK : RW_ERR_NOMEM;
}

rw_status rw_tokens_open(const char *path, rw_tokens **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(path);
    bool names_prefix = !has_suffix(path) || (!exists(path) && is_prefix(path));
    bool stands_alone = names_prefix && has_llmc_magic(path);
    if (names_prefix && !stands_alone && !is_prefix(path) && is_non_directory(path))
        return rwi_fail(RW_ERR_FORMAT, "%s is not a token file; make one from text with rankwise tokenize",
                        path);
    int prefix_bytes = (int)strlen(path) - (names_prefix ? 0 : SUFFIX_BYTES);

    rw_tokens *tokens = rwi_calloc(1, sizeof *tokens);
    if (!tokens)
        return RW_ERR_NOMEM;
    tokens->path = rwi_format("%.*s%s", prefix_bytes, path, stands_alone ? "" : ".bin");
    char *index_path = rwi_format("%.*s.idx", prefix_bytes, path);
    rw_status status = tokens->path && index_path ? open_files(tokens, index_path) : RW_ERR_NOMEM;
    free(index_path);
    if (status == RW_OK)
        status = note_absolute_path(tokens);
    if (status == RW_OK)
        *out = tokens;
    else
        rw_tokens_close(tokens);
    return status;
}

static void unmap(rwi_mapping mapping)
{
    if (mapping.bytes > 0)
        munmap((void *)mapping.data, mapping.bytes);
}

void rw_tokens_close(rw_tokens *tokens)
{
    if (!tokens)
        return;
    unmap(tokens->bin);
    unmap(tokens->index);
    free(tokens->path);
    free(tokens->absolute_path);
    free(tokens);
}
