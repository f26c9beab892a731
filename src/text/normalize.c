#include "text/normalize.h"

#include "base/memory.h"
#include "text/unicode.h"
#include "text/utf8.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define MAX_PARTS 4 /* Of a canonical decomposition. */
#define NFC_OPTIONS (UTF8PROC_COMPOSE | UTF8PROC_STABLE)

typedef struct ordered_char {
    int32_t code;
    int mark_order;
    size_t place;
} ordered_char;

/* Builds the copy. Characters wait in `pending` until their marks can be sorted. */
typedef struct builder {
    uint8_t *text;
    size_t bytes, capacity;
    ordered_char *pending;
    size_t pending_count, pending_capacity;
    int32_t *codes;
    size_t code_capacity;
} builder;

static rw_status append(builder *out, const void *text, size_t bytes)
{
    RWI_TRY(rwi_reserve(&out->text, &out->capacity, out->bytes + bytes + 1, 1));
    memcpy(out->text + out->bytes, text, bytes);
    out->bytes += bytes;
    return RW_OK;
}

static rw_status hold(builder *out, int32_t code, int mark_order)
{
    RWI_TRY(rwi_reserve(&out->pending, &out->pending_capacity, out->pending_count + 1, sizeof *out->pending));
    out->pending[out->pending_count] = (ordered_char){code, mark_order, out->pending_count};
    out->pending_count++;
    return RW_OK;
}

static int compare_marks(const void *first, const void *second)
{
    const ordered_char *a = first, *b = second;
    return a->mark_order != b->mark_order ? a->mark_order - b->mark_order : a->place < b->place ? -1 : 1;
}

/* utf8proc would sort the marks too, but in quadratic time. A negative code is left out. */
static rw_status flush(builder *out, bool composes)
{
    size_t pending = out->pending_count, count = 0;
    if (pending == 0)
        return RW_OK;
    for (size_t start = 0, end = 0; start < pending; start = ++end) {
        while (end < pending && out->pending[end].mark_order)
            end++;
        if (end - start > 1)
            qsort(out->pending + start, end - start, sizeof *out->pending, compare_marks);
    }
    RWI_TRY(rwi_reserve(&out->codes, &out->code_capacity, pending + 1, sizeof *out->codes));
    for (size_t i = 0; i < pending; i++) {
        if (out->pending[i].code >= 0)
            out->codes[count++] = out->pending[i].code;
    }
    out->pending_count = 0;
    utf8proc_ssize_t bytes =
        utf8proc_reencode(out->codes, (utf8proc_ssize_t)count, composes ? NFC_OPTIONS : 0);
    return append(out, out->codes, (size_t)bytes);
}

static size_t decompose(int32_t code, int32_t parts[MAX_PARTS])
{
    return (size_t)utf8proc_decompose_char(code, parts, MAX_PARTS, UTF8PROC_DECOMPOSE, NULL);
}

/* Whether NFC changes the character even when it stands alone, or may move it. */
static bool is_restless(int32_t code)
{
    int32_t parts[MAX_PARTS];
    utf8proc_ssize_t count =
        utf8proc_normalize_utf32(parts, (utf8proc_ssize_t)decompose(code, parts), NFC_OPTIONS);
    return count != 1 || parts[0] != code || utf8proc_get_property(code)->combining_class != 0;
}

static bool unstable[RWI_TABLED_CHARS];

static void fill_unstable(void)
{
    for (int32_t code = 0; code < RWI_TABLED_CHARS; code++) {
        int32_t parts[MAX_PARTS];
        unstable[code] |= is_restless(code) && !rwi_is_after_unicode_9(code);
        for (size_t i = decompose(code, parts); i > 1; i--) {
            if (parts[i - 1] < RWI_TABLED_CHARS)
                unstable[parts[i - 1]] = true;
        }
    }
}

/* A stable character is its own NFC, and joins nothing before it. */
static bool is_stable(int32_t code)
{
    if (code < RWI_TABLED_CHARS)
        return !unstable[code];
    return rwi_is_after_unicode_9(code) || (rwi_char_kind(code) != RWI_MARK && !is_restless(code));
}

static size_t stable_bytes(const uint8_t *text, size_t bytes)
{
    size_t at = 0;
    while (at < bytes) {
        uint64_t words[2];
        if (text[at] < 0x80 && bytes - at >= sizeof words) {
            memcpy(words, text + at, sizeof words);
            if (((words[0] | words[1]) & 0x8080808080808080u) == 0) {
                at += sizeof words;
                continue;
            }
        }
        rwi_char next = rwi_utf8_first(text + at, bytes - at);
        if (!is_stable(next.code))
            break;
        at += next.bytes;
    }
    return at;
}

static rw_status hold_decomposed(builder *out, int32_t code)
{
    int32_t parts[MAX_PARTS];
    for (size_t i = 0, count = decompose(code, parts); i < count; i++)
        RWI_TRY(hold(out, parts[i], utf8proc_get_property(parts[i])->combining_class));
    return RW_OK;
}

/* Only each run of unstable characters, with the character before it, is worked on. */
static rw_status to_nfc(const uint8_t *text, size_t bytes, builder *out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_unstable);
    for (size_t done = 0; done < bytes;) {
        size_t at = done + stable_bytes(text + done, bytes - done);
        if (at == bytes)
            return done ? append(out, text + done, bytes - done) : RW_OK;
        rwi_char base = at > done ? rwi_utf8_last(text + done, at - done) : (rwi_char){0, 0};
        bool takes_base =
            at > done && base.code != RWI_REPLACEMENT_CHARACTER && !rwi_is_after_unicode_9(base.code);
        RWI_TRY(append(out, text + done, at - done - (takes_base ? base.bytes : 0)));
        if (takes_base)
            RWI_TRY(hold_decomposed(out, base.code));
        for (rwi_char next; at < bytes && !is_stable((next = rwi_utf8_first(text + at, bytes - at)).code);) {
            RWI_TRY(hold_decomposed(out, next.code));
            at += next.bytes;
        }
        RWI_TRY(flush(out, true));
        done = at;
    }
    return RW_OK;
}

static rw_status to_spaces(const uint8_t *text, size_t bytes, bool prepends, builder *out)
{
    const uint8_t *end = text + bytes;
    if (prepends && bytes > 0)
        RWI_TRY(append(out, " ", 1));
    for (const uint8_t *sign;
         (sign = memmem(text, (size_t)(end - text), RWI_SPACE_SIGN, RWI_SPACE_SIGN_BYTES));) {
        RWI_TRY(append(out, text, (size_t)(sign - text)));
        RWI_TRY(append(out, " ", 1));
        text = sign + RWI_SPACE_SIGN_BYTES;
    }
    return out->text ? append(out, text, (size_t)(end - text)) : RW_OK;
}

static rw_status to_bert(const rwi_bert_rules *rules, const uint8_t *text, size_t bytes, builder *out)
{
    RWI_TRY(append(out, "", 0));
    rwi_char raw;
    for (size_t at = 0; at < bytes; at += raw.bytes) {
        raw = rwi_utf8_first(text + at, bytes - at);
        if ((raw.code == RWI_REPLACEMENT_CHARACTER && raw.bytes == 1) || rwi_bert_drops(rules, raw.code))
            continue;
        if (rules->drop_controls && rwi_is_white(raw.code)) {
            RWI_TRY(flush(out, false));
            RWI_TRY(append(out, " ", 1));
            continue;
        }
        bool stands_alone = rwi_bert_isolates(rules, raw.code);
        if (stands_alone)
            RWI_TRY(hold(out, ' ', 0));
        rwi_bert_char parts[RWI_BERT_MAX_EXPANSION];
        for (size_t i = 0, count = rwi_bert_normalize(rules, text, bytes, at, parts); i < count; i++)
            RWI_TRY(hold(out, parts[i].code, parts[i].mark_order));
        if (stands_alone)
            RWI_TRY(hold(out, ' ', 0));
    }
    return flush(out, false);
}

rw_status rwi_normalize(const rwi_normalizer *normalizer, const uint8_t *text, size_t bytes,
                        rwi_normalized *out)
{
    builder built = {0};
    rw_status status = RW_OK;
    if (normalizer->form == RWI_FORM_NFC)
        status = to_nfc(text, bytes, &built);
    else if (normalizer->form == RWI_FORM_SPACES)
        status = to_spaces(text, bytes, normalizer->prepends_space, &built);
    else if (normalizer->form == RWI_FORM_BERT)
        status = to_bert(&normalizer->rules, text, bytes, &built);
    free(built.pending);
    free(built.codes);
    *out = built.text ? (rwi_normalized){built.text, built.bytes, built.text}
                      : (rwi_normalized){text, bytes, NULL};
    return status;
}
