/* Which files of a folder are its corpus. The rule goes by names alone, so that a user can tell from a
 * listing, and it refuses a folder where a guess could lose text or add some. */
#include <rankwise/tokens.h>

#include "base/log.h"
#include "base/memory.h"
#include "tokens/codec.h"
#include "tokens/sniff.h"

#include <dirent.h>
#include <fnmatch.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Each list is of patterns for a name, in either case, and ends in NULL. */

/* clang-format off */
/* Hidden files, the marks of Spark and macOS, and our own output. */
static const char *const never_read[] = {
    ".*", "_SUCCESS", "_temporary", "_metadata", "_common_metadata", "_started_*", "_committed_*", "__MACOSX",
    "__pycache__", "lost+found", "*.bin", "*.idx", "*.bin.tmp-*", "*.idx.tmp-*", NULL};

/* What describes a corpus, or tokenizes it. These go without a warning, so no pattern may fit a shard. */
static const char *const companions[] = {
    "readme", "readme[._-]*", "licen[cs]e", "licen[cs]e[._-]*", "copying", "notice", "notice.txt",
    "citation.*", "manifest", "manifest.txt", "manifest.json", "metadata.json", "state.json",
    "dataset_info.json", "dataset_infos.json", "dataset_dict.json",
    "checksums", "checksums.*", "md5sum*", "sha*sums", "sha*sums.txt", "*.md5", "*.sha256", "*.crc",
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.json", "vocab.txt",
    "merges.txt", NULL};

static const char *const unfinished[] = {
    "*.incomplete", "*.part", "*.partial", "*.crdownload", "*.aria2", "*.gstmp", NULL};

static const char *const unreadable[] = {
    "*.zip", "*.tar", "*.tar.*", "*.tgz", "*.7z", "*.lz4", "*.lzma", "*.br", "*.snappy", "*.arrow", NULL};
/* clang-format on */

typedef enum kind {
    KIND_RECORDS, /* JSON Lines or Parquet. */
    KIND_TEXT,
    KIND_UNSAID, /* As in "part-00000.gz". */
    KIND_OTHER,
    KIND_COUNT,
} kind;

typedef struct walk {
    rw_corpus_format format;
    rw_status (*visit)(void *context, const char *file);
    void *context;
    char *real_root;
    void *seen;        /* A tree of real paths. */
    void *taken_paths; /* Another, ordered by their names once unpacked. */
    size_t taken, left_out;
    char *first_taken[KIND_COUNT], *first_left_out;
} walk;

static bool matches(const char *name, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, name, FNM_CASEFOLD) != 0)
        patterns++;
    return *patterns;
}

static kind kind_of(const char *name)
{
    size_t bytes = rwi_unpacked_name_bytes(name);
    if (rwi_has_json_name(name) || rwi_has_parquet_name(name))
        return KIND_RECORDS;
    if (rwi_name_ends_in(name, bytes, ".txt") || rwi_name_ends_in(name, bytes, ".text"))
        return KIND_TEXT;
    /* What follows the dot in "train.00001-of-00512" is no extension. */
    const char *dot = memrchr(name, '.', bytes);
    return !dot || (dot[1] >= '0' && dot[1] <= '9') ? KIND_UNSAID : KIND_OTHER;
}

static rw_status remember(char **first, const char *path)
{
    return *first || (*first = rwi_strdup(path)) ? RW_OK : RW_ERR_NOMEM;
}

static rw_status leave_out(walk *all, const char *path)
{
    all->left_out++;
    return remember(&all->first_left_out, path);
}

static rw_status cannot_open(const char *path)
{
    return rwi_fail_errno(errno == ENOENT ? RW_ERR_NOT_FOUND : RW_ERR_IO, "cannot open %s", path);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* False for what links have led to before, and for a folder above the corpus. */
static rw_status check_is_new(walk *all, const char *path, bool *is_new)
{
    char *real = realpath(path, NULL);
    if (!real)
        return cannot_open(path);
    size_t bytes = strlen(real);
    bool is_above = strncmp(real, all->real_root, bytes) == 0 &&
                    (all->real_root[bytes] == '/' || (bytes == 1 && all->real_root[1]));
    char **found = tsearch(real, &all->seen, compare_paths);
    *is_new = found && *found == real && !is_above;
    if (!found || *found != real)
        free(real);
    return found ? RW_OK : rwi_fail(RW_ERR_NOMEM, "out of memory to list %s", path);
}

static int compare_unpacked_names(const void *a, const void *b)
{
    size_t a_bytes = rwi_unpacked_name_bytes(a), b_bytes = rwi_unpacked_name_bytes(b);
    return a_bytes == b_bytes ? memcmp(a, b, a_bytes) : a_bytes < b_bytes ? -1 : 1;
}

/* zstd keeps its input when it packs or unpacks, so a folder may well hold the same text twice. */
static rw_status refuse_twin(walk *all, const char *path)
{
    char *copy = rwi_strdup(path);
    char **found = copy ? tsearch(copy, &all->taken_paths, compare_unpacked_names) : NULL;
    if (found && *found == copy)
        return RW_OK;
    free(copy);
    if (!found)
        return rwi_fail(RW_ERR_NOMEM, "out of memory to list %s", path);
    return rwi_fail(RW_ERR_INVALID,
                    "%s and %s seem to be the same text; move one away, or name the files to read", *found,
                    path);
}

static bool is_wanted(rw_corpus_format format, kind found)
{
    if (found == KIND_OTHER)
        return format == RW_CORPUS_LINES || format == RW_CORPUS_WHOLE;
    return found != KIND_TEXT || format != RW_CORPUS_JSONL;
}

static rw_status consider_file(walk *all, const char *path, const char *name)
{
    /* A shard may be called license-0001.jsonl.zst. */
    bool is_shard = kind_of(name) == KIND_RECORDS && !rwi_name_ends_in(name, strlen(name), ".json");
    if (!is_shard && matches(name, companions))
        return RW_OK;
    if (matches(name, unfinished))
        return rwi_fail(RW_ERR_INVALID, "%s is an unfinished download; finish it, or name the files to read",
                        path);
    if (matches(name, unreadable))
        return rwi_fail(
            RW_ERR_FORMAT,
            "%s is in a format that rankwise does not read; unpack it, name the files to read, or give its "
            "texts to Python's rankwise.tokens.tokenize()",
            path);
    kind found = kind_of(name);
    bool is_new = false;
    if (is_wanted(all->format, found))
        RWI_TRY(check_is_new(all, path, &is_new));
    if (!is_new)
        return leave_out(all, path);
    RWI_TRY(refuse_twin(all, path));
    RWI_TRY(remember(&all->first_taken[found == KIND_UNSAID && !rwi_codec_of_name(name) ? KIND_TEXT : found],
                     path));
    all->taken++;
    return all->visit(all->context, path);
}

static rw_status walk_folder(walk *all, const char *path);

/* A broken link counts as a file, and so fails if its name is that of a shard. */
static rw_status consider(walk *all, const char *path, const char *name)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return errno == ENOENT || errno == ELOOP ? consider_file(all, path, name) : cannot_open(path);
    if (S_ISDIR(info.st_mode))
        return walk_folder(all, path);
    return S_ISREG(info.st_mode) ? consider_file(all, path, name) : leave_out(all, path);
}

static int may_be_read(const struct dirent *entry)
{
    return !matches(entry->d_name, never_read);
}

/* Not alphasort(), whose order follows the locale. */
static int compare_names(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static rw_status walk_folder(walk *all, const char *path)
{
    bool is_new = false;
    RWI_TRY(check_is_new(all, path, &is_new));
    if (!is_new)
        return leave_out(all, path);
    struct dirent **entries;
    int count = scandir(path, &entries, may_be_read, compare_names);
    if (count < 0)
        return cannot_open(path);
    const char *slash = path[strlen(path) - 1] == '/' ? "" : "/";
    rw_status status = RW_OK;
    for (int i = 0; i < count; free(entries[i++])) {
        if (status != RW_OK)
            continue;
        char *inner = rwi_format("%s%s%s", path, slash, entries[i]->d_name);
        status = inner ? consider(all, inner, entries[i]->d_name) : RW_ERR_NOMEM;
        free(inner);
    }
    free(entries);
    return status;
}

static rw_status judge(const walk *all, const char *path)
{
    const char *records = all->first_taken[KIND_RECORDS], *text = all->first_taken[KIND_TEXT];
    if (all->taken == 0 && all->left_out > 0)
        return rwi_fail(
            RW_ERR_NOT_FOUND,
            "the folder %s holds no JSON Lines or .txt files; --input-format lines or whole reads "
            "others too, such as %s",
            path, all->first_left_out);
    if (all->taken == 0)
        return rwi_fail(RW_ERR_NOT_FOUND, "the folder %s holds no corpus files", path);
    if (all->format == RW_CORPUS_AUTO && records && text)
        return rwi_fail(
            RW_ERR_INVALID,
            "the folder %s holds both %s and %s, which may be no part of the corpus; name the files to "
            "read, or leave out .txt files with --input-format jsonl",
            path, records, text);
    if (all->left_out > 0)
        rwi_log(RW_LOG_WARNING,
                "left out %s%s: not named as a corpus file is, or read already through a link",
                all->first_left_out, all->left_out > 1 ? ", and others like it" : "");
    return RW_OK;
}

rw_status rw_corpus_list(const char *path, rw_corpus_format format,
                         rw_status (*visit)(void *context, const char *file), void *context)
{
    RWI_REQUIRE(path);
    RWI_REQUIRE(visit);
    if ((unsigned)format > RW_CORPUS_WHOLE)
        return rwi_fail(RW_ERR_INVALID, "the input format %d is unknown", (int)format);
    struct stat info = {0};
    if (strcmp(path, "-") != 0 && stat(path, &info) != 0)
        return cannot_open(path);
    if (!S_ISDIR(info.st_mode))
        return visit(context, path);

    walk all = {.format = format, .visit = visit, .context = context, .real_root = realpath(path, NULL)};
    rw_status status = all.real_root ? walk_folder(&all, path) : cannot_open(path);
    if (status == RW_OK)
        status = judge(&all, path);
    tdestroy(all.seen, free);
    tdestroy(all.taken_paths, free);
    for (size_t i = 0; i < KIND_COUNT; i++)
        free(all.first_taken[i]);
    free(all.first_left_out);
    free(all.real_root);
    return status;
}
