/* The paths and weights of --data, --data-path or --data-args-path. */
#include <rankwise/data_options.h>

#include "base/file.h"
#include "base/memory.h"
#include "options/number.h"
#include "options/words.h"
#include "text/utf8.h"

#include <float.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FORM "give paths alone, or a weight before every path, as in 0.7 web 0.3 code"

typedef struct owned_list {
    rw_data_list list;
    rw_data_path *paths;
    size_t capacity;
    rwi_words strings;
    bool awaits_path;
    double weight; /* For that path. */
} owned_list;

static bool names_data(const char *path)
{
    return access(path, F_OK) == 0 || rw_tokens_probe(path);
}

/* The dot of a final .bin or .idx, or NULL. */
static const char *suffix_of(const char *path)
{
    const char *dot = strrchr(path, '.');
    return dot && dot > path && dot[-1] != '/' && (!strcmp(dot, ".bin") || !strcmp(dot, ".idx")) ? dot : NULL;
}

/* Until the list is whole, a name is a slash and the path, less what two spellings of it may differ in. */
static rw_status add_path(owned_list *self, const char *path)
{
    const char *bare = path;
    while (strncmp(bare, "./", 2) == 0)
        bare += 2;
    const char *dot = suffix_of(bare);
    char name[PATH_MAX + 1];
    snprintf(name, sizeof name, "/%.*s", dot ? (int)(dot - bare) : PATH_MAX - 1, bare);
    RWI_TRY(rwi_words_add(&self->strings, path, strlen(path)));
    RWI_TRY(rwi_words_add(&self->strings, name, strlen(name)));
    RWI_TRY(rwi_reserve(&self->paths, &self->capacity, self->list.count + 1, sizeof *self->paths));
    char *const *added = self->strings.items + self->strings.count - 2;
    self->paths[self->list.count++] = (rw_data_path){added[0], added[1], self->weight};
    self->awaits_path = false;
    return RW_OK;
}

/* Also one that is miswritten, such as 70% or 0,7, so that it is not taken for a missing file. */
static bool looks_like_weight(const char *word)
{
    rwi_number unused;
    const char *bare = word + (*word == '-' || *word == '+');
    return rwi_number_parse(RW_OPTION_REAL, word, &unused) == RW_OK || strcasecmp(bare, "nan") == 0 ||
           strcasecmp(bare, "inf") == 0 ||
           (strpbrk(word, "0123456789") && !word[strspn(word, "0123456789.,%+-e")]);
}

static rw_status add_weight(owned_list *self, const char *word)
{
    rwi_number weight;
    if (rw_tokens_probe(word))
        return rwi_fail(RW_ERR_INVALID,
                        "%s may be a weight or a token file; write ./%s for the file, or %s.0 for the weight",
                        word, word, word);
    bool is_zero = strcspn(word, "123456789") >= strcspn(word, "eE");
    if (rwi_number_parse(RW_OPTION_REAL, word, &weight) != RW_OK || (*word == '-' && !is_zero) ||
        weight.real < 0)
        return rwi_fail(RW_ERR_INVALID,
                        "a weight cannot be %.200s; give a finite number of 0 or more, such as 0.7", word);
    if (self->awaits_path)
        return rwi_fail(RW_ERR_INVALID, "the weight %s follows another; " FORM, word);
    if (self->list.count > 0 && !self->list.has_weights)
        return rwi_fail(RW_ERR_INVALID, "%s has no weight before it, but %s follows; " FORM,
                        self->paths[0].path, word);
    self->list.has_weights = self->awaits_path = true;
    self->weight = weight.real > 0 || is_zero ? weight.real : DBL_MIN; /* It was too small for a double. */
    return RW_OK;
}

static rw_status add_word(owned_list *self, const char *word)
{
    if (looks_like_weight(word))
        return add_weight(self, word);
    if (!names_data(word))
        return rwi_fail(RW_ERR_NOT_FOUND,
                        "there is no file \"%.300s\", nor one with .bin after that name; " FORM, word);
    if (self->list.has_weights && !self->awaits_path)
        return rwi_fail(RW_ERR_INVALID, "%s has no weight before it; " FORM, word);
    return add_path(self, word);
}

static rw_status add_expanded(owned_list *self, const char *start, size_t bytes)
{
    char word[PATH_MAX], *expanded;
    if (bytes >= sizeof word)
        return rwi_fail(RW_ERR_INVALID, "\"%.60s...\" is too long for a path", start);
    snprintf(word, sizeof word, "%.*s", (int)bytes, start);
    RWI_TRY(rw_path_expand(word, &expanded));
    rw_status status = add_word(self, expanded);
    free(expanded);
    return status;
}

static rw_status add_line(owned_list *self, const char *at, const char *end)
{
    while ((at += rwi_leading_white_bytes((const uint8_t *)at, (size_t)(end - at))) < end) {
        if (*at == '#') {
            at += strcspn(at, "\r\n");
            continue;
        }
        bool is_quoted = *at == '"' || *at == '\'';
        const char *stop = is_quoted ? memchr(at + 1, *at, (size_t)(end - at - 1)) : at;
        if (!stop)
            return rwi_fail(RW_ERR_FORMAT, "a quote is not closed");
        for (rwi_char c; !is_quoted && stop < end; stop += c.bytes) {
            c = rwi_utf8_first((const uint8_t *)stop, (size_t)(end - stop));
            if (rwi_is_white(c.code))
                break;
        }
        RWI_TRY(add_expanded(self, at + is_quoted, (size_t)(stop - at) - is_quoted));
        at = stop + is_quoted;
    }
    return RW_OK;
}

static rw_status add_text(owned_list *self, const char *path, const char *text, size_t bytes)
{
    RWI_TRY(rwi_require_plain_text(path, text, bytes));
    const char *end = text + bytes, *invalid = text + rwi_utf8_valid_bytes(text, bytes);
    for (size_t line = 1; text < end; line++) {
        /* Files that were joined may have a byte-order mark on any line. */
        text += rwi_utf8_mark_bytes(text, (size_t)(end - text));
        const char *stop = text + strcspn(text, "\r\n");
        rw_status status =
            invalid < end && invalid <= stop
                ? rwi_fail(RW_ERR_FORMAT, "the byte 0x%02X is not UTF-8 text; save the file as that",
                           (uint8_t)*invalid)
                : add_line(self, text, stop);
        if (status != RW_OK)
            return rwi_fail(status, "%s, line %zu: %s", path, line, rw_last_error());
        text = stop + (stop < end) + (strncmp(stop, "\r\n", 2) == 0);
    }
    return RW_OK;
}

static rw_status add_file(owned_list *self, const char *path)
{
    char *text;
    size_t bytes;
    rw_status status = rwi_read_file(path, RW_DATA_ARGS_MAX_BYTES, &text, &bytes);
    if (status != RW_OK)
        return status;
    status = add_text(self, path, text, bytes);
    free(text);
    return status;
}

static rw_status add_items(owned_list *self, const char *const *items, size_t count)
{
    /* Any text with such a suffix passes for a token file, but it may be a list that ends in one. */
    if (count == 1 && (suffix_of(items[0]) ? access(items[0], F_OK) == 0 : names_data(items[0])))
        return add_path(self, items[0]);
    if (count == 1)
        return add_line(self, items[0], strchr(items[0], '\0'));
    for (size_t i = 0; i < count; i++)
        RWI_TRY(add_word(self, items[i]));
    return RW_OK;
}

typedef struct ending {
    rw_data_path *path;
    const char *text;
    size_t length;
} ending;

static size_t shared_bytes(const ending *one, const ending *other)
{
    size_t shared = 0;
    while (shared < RWI_MIN(one->length, other->length) &&
           one->text[one->length - shared - 1] == other->text[other->length - shared - 1])
        shared++;
    return shared;
}

static int byte_before(const ending *self, size_t shared)
{
    return shared < self->length ? (uint8_t)self->text[self->length - shared - 1] : 0;
}

static int compare_backwards(const void *one, const void *other)
{
    size_t shared = shared_bytes(one, other);
    return byte_before(one, shared) - byte_before(other, shared);
}

/* A name keys its source's order, so it leaves out as much as it can of where the data happens to lie. Once
 * the names are sorted from their ends, no other ends more like one than its neighbours do. */
static rw_status shorten_names(ending *names, size_t count)
{
    qsort(names, count, sizeof *names, compare_backwards);
    for (size_t i = 0, with_previous = 0; i < count; i++) {
        const ending *name = &names[i];
        if (i + 1 < count && compare_backwards(name, name + 1) == 0)
            return rwi_fail(RW_ERR_INVALID, "%s is listed twice; list it once, with the whole of its weight",
                            name->text + 1);
        size_t with_next = i + 1 < count ? shared_bytes(name, name + 1) : 0;
        const char *slash = memrchr(name->text, '/', name->length - RWI_MAX(with_previous, with_next));
        name->path->name = (slash ? slash : name->text) + 1;
        with_previous = with_next;
    }
    return RW_OK;
}

static rw_status name_sources(const owned_list *self)
{
    ending *names = rwi_calloc(self->list.count, sizeof *names);
    if (!names)
        return RW_ERR_NOMEM;
    for (size_t i = 0; i < self->list.count; i++)
        names[i] = (ending){&self->paths[i], self->paths[i].name, strlen(self->paths[i].name)};
    rw_status status = shorten_names(names, self->list.count);
    free(names);
    return status;
}

static rw_status check_whole(const owned_list *self)
{
    if (self->awaits_path)
        return rwi_fail(RW_ERR_INVALID, "the list ends in a weight; " FORM);
    if (self->list.count == 0)
        return rwi_fail(RW_ERR_INVALID, "the list is empty; " FORM);
    bool has_share = !self->list.has_weights;
    for (size_t i = 0; i < self->list.count; i++)
        has_share |= self->paths[i].weight > 0;
    return has_share ? name_sources(self)
                     : rwi_fail(RW_ERR_INVALID, "all the weights are 0; make at least one positive");
}

static rw_status choose_option(const rw_options *options, const char **out)
{
    static const char *const names[] = {"data", "data-path", "data-args-path"};
    const char *rival = NULL;
    rw_option_source strongest = RW_SOURCE_UNSET;
    for (size_t i = 0; i < RWI_COUNT(names); i++) {
        rw_option_source source = rw_options_source(options, names[i]);
        if (source != RW_SOURCE_UNSET && source >= strongest) {
            rival = source == strongest ? *out : NULL;
            strongest = source;
            *out = names[i];
        }
    }
    if (!*out)
        return rwi_fail(RW_ERR_INVALID, "no data is named; give --data, --data-path or --data-args-path");
    return rival ? rwi_fail(RW_ERR_INVALID, "--%s and --%s are both given; keep one", rival, *out) : RW_OK;
}

static rw_status read_option(owned_list *self, const rw_options *options, const char *name)
{
    if (strcmp(name, "data-path") == 0) {
        const char *const *items = NULL;
        size_t count = 0;
        RWI_TRY(rw_options_texts(options, name, &items, &count));
        RWI_TRY(add_items(self, items, count));
    } else {
        const char *path = "";
        RWI_TRY(rw_options_text(options, name, &path));
        RWI_TRY(strcmp(name, "data") == 0 ? add_path(self, path) : add_file(self, path));
    }
    return check_whole(self);
}

static rw_status read_options(owned_list *self, const rw_options *options)
{
    const char *name = NULL, *split = "1";
    if (rw_options_source(options, "split"))
        RWI_TRY(rw_options_text(options, "split", &split));
    RWI_TRY(rw_split_parse(split, self->list.split));
    RWI_TRY(choose_option(options, &name));
    rw_status status = read_option(self, options, name);
    return status == RW_OK ? RW_OK : rwi_fail(status, "--%s: %s", name, rw_last_error());
}

rw_status rw_data_list_create(const rw_options *options, rw_data_list **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(options);
    owned_list *self = rwi_calloc(1, sizeof *self);
    if (!self)
        return RW_ERR_NOMEM;
    rw_status status = read_options(self, options);
    self->list.paths = self->paths;
    if (status == RW_OK)
        *out = &self->list;
    else
        rw_data_list_destroy(&self->list);
    return status;
}

void rw_data_list_destroy(rw_data_list *list)
{
    owned_list *self = (owned_list *)list;
    if (!self)
        return;
    rwi_words_clear(&self->strings);
    free(self->paths);
    free(self);
}
