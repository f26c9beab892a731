#include "text/added.h"

#include "base/memory.h"
#include "text/unicode.h"
#include "text/utf8.h"

#include <stdlib.h>
#include <string.h>

/* The classes of a pass's `openings`. */
enum {
    FIRST,
    SECOND,
    WHOLE, /* A token of one byte. */
    OPENING_CLASSES
};

static void note_opening(rwi_added_pass *pass, const uint8_t *spelling, size_t bytes)
{
    bool is_first_token = pass->openings.class_count == 0;
    pass->only_first_byte = is_first_token || pass->only_first_byte == spelling[0] ? spelling[0] : -1;
    pass->openings.class_count = OPENING_CLASSES;
    if (spelling[0] < 0x80)
        rwi_scan_table_add(&pass->openings, bytes == 1 ? WHOLE : FIRST, spelling[0]);
    pass->has_wide_first |= spelling[0] >= 0x80;
    if (bytes > 1) {
        if (spelling[1] < 0x80)
            rwi_scan_table_add(&pass->openings, SECOND, spelling[1]);
        pass->has_wide_second |= spelling[1] >= 0x80;
        pass->is_second_byte[spelling[1]] = true;
    }
    uint8_t *longest = &pass->longest_by_first_byte[spelling[0]];
    *longest = RWI_MAX(*longest, (uint8_t)bytes);
    pass->has_length[bytes] = true;
}

static void note_reach(rwi_added *added, const uint8_t *spelling, size_t bytes, rwi_added_token token)
{
    added->is_last_byte[spelling[bytes - 1]] = true;
    added->any_spans_whitespace |= token.strip_right || (token.single_word && spelling[0] <= ' ');
    added->any_spans_line_end |= token.strip_left;
    for (size_t i = 1; i < bytes; i++) {
        added->any_spans_whitespace |= spelling[i] <= ' ' && !rwi_is_white(rwi_utf8_last(spelling, i).code);
        added->any_spans_line_end |= spelling[i - 1] == '\n' && spelling[i] > ' ';
    }
}

static rw_status add_to_pass(rwi_added *added, size_t index, const uint8_t *spelling, size_t bytes)
{
    rwi_added_token token = added->tokens[index];
    if (bytes == 0 || bytes > RWI_MAX_ADDED_BYTES)
        return rwi_fail(RW_ERR_OVERFLOW, "added token %d has %zu bytes; the limits are 1 and %d", token.id,
                        bytes, RWI_MAX_ADDED_BYTES);
    rwi_added_pass *pass = token.normalized ? &added->normalized : &added->raw;
    RWI_TRY(rwi_vocab_set(&pass->spellings, (int64_t)index, (const char *)spelling, bytes));
    pass->any_ordinary |= !token.special;
    note_opening(pass, spelling, bytes);
    note_reach(added, spelling, bytes, token);
    return RW_OK;
}

rw_status rwi_added_insert(rwi_added *added, const rwi_normalizer *normalizer, const char *content,
                           size_t bytes, rwi_added_token token)
{
    size_t index = added->contents.size;
    RWI_TRY(rwi_reserve(&added->tokens, &added->capacity, index + 1, sizeof *added->tokens));
    RWI_TRY(rwi_vocab_set(&added->contents, (int64_t)index, content, bytes));
    added->tokens[index] = token;
    rwi_normalized spelling = {(const uint8_t *)content, bytes, NULL};
    rw_status status = token.normalized ? rwi_normalize(normalizer, spelling.text, bytes, &spelling) : RW_OK;
    if (token.normalized)
        added->normalized.spaces_are_signs = normalizer->form == RWI_FORM_SPACES;
    if (status == RW_OK)
        status = add_to_pass(added, index, spelling.text, spelling.bytes);
    free(spelling.copy);
    return status;
}

int32_t rwi_added_find(const rwi_added *added, const char *content, size_t bytes)
{
    int32_t index = rwi_vocab_find(&added->contents, content, bytes);
    return index == RW_NO_TOKEN ? RW_NO_TOKEN : added->tokens[index].id;
}

/* Judges by two bytes. What it cannot see, it lets through. */
static uint64_t scan_block(const rwi_added_search *search, size_t start)
{
    if (search->bytes - start < 64)
        return ((uint64_t)1 << (search->bytes - start)) - 1;
    const rwi_added_pass *pass = search->pass;
    rwi_scan_masks masks;
    rwi_scan(search->isa, &pass->openings, search->text + start, 1, &masks);
    uint64_t first = masks.in_class[FIRST] | (pass->has_wide_first ? masks.wide : 0);
    uint64_t second = masks.in_class[SECOND] | (pass->has_wide_second ? masks.wide : 0);
    return masks.in_class[WHOLE] | (first & (second >> 1 | (uint64_t)1 << 63));
}

/* The next place where a token may begin, or the text's length. */
static size_t next_candidate(rwi_added_search *search)
{
    for (;;) {
        while (search->candidates) {
            size_t at = search->scanned - 64 + (size_t)__builtin_ctzll(search->candidates);
            search->candidates &= search->candidates - 1;
            if (at >= search->at)
                return at;
        }
        if (search->scanned < search->bytes && search->pass->only_first_byte >= 0) {
            const uint8_t *next = memchr(search->text + search->scanned, search->pass->only_first_byte,
                                         search->bytes - search->scanned);
            search->scanned = next ? (size_t)(next - search->text) : search->bytes;
        }
        if (search->scanned >= search->bytes)
            return search->bytes;
        search->candidates = scan_block(search, search->scanned);
        search->scanned += 64;
    }
}

/* The longest token at `start`, or NULL. Moves the search past it. */
static const rwi_added_token *token_at(rwi_added_search *search, size_t start)
{
    const rwi_added_pass *pass = search->pass;
    const uint8_t *text = search->text + start;
    size_t length = RWI_MIN(pass->longest_by_first_byte[*text], search->bytes - start);
    if (length > 1 && !pass->is_second_byte[text[1]])
        length = 1;
    for (; length > 0; length--) {
        int32_t index = pass->has_length[length] ? rwi_vocab_find(&pass->spellings, text, length) : -1;
        if (index >= 0) {
            search->at = start + length;
            return &search->added->tokens[index];
        }
    }
    return NULL;
}

static bool touches_a_word(const rwi_added_search *search, size_t start, size_t end)
{
    return (start > 0 && rwi_is_word_char(rwi_utf8_last(search->text, start).code)) ||
           (end < search->bytes &&
            rwi_is_word_char(rwi_utf8_first(search->text + end, search->bytes - end).code));
}

static bool is_swallowed(const rwi_added_pass *pass, rwi_char next)
{
    return rwi_is_white(next.code) && !(next.code == ' ' && pass->spaces_are_signs);
}

static size_t white_start(const rwi_added_search *search, size_t at)
{
    const uint8_t *text = search->text + search->taken;
    size_t bytes = at > search->taken ? at - search->taken : 0;
    for (rwi_char last; bytes > 0 && is_swallowed(search->pass, last = rwi_utf8_last(text, bytes));)
        bytes -= last.bytes;
    return search->taken + bytes;
}

static size_t white_end(const rwi_added_search *search, size_t at)
{
    for (rwi_char next;
         at < search->bytes &&
         is_swallowed(search->pass, next = rwi_utf8_first(search->text + at, search->bytes - at));)
        at += next.bytes;
    return at;
}

/* As in tokenizers, a match that is passed over still hides those that overlap it. Swallowed whitespace is
 * still searched, but not for a token that strips to its left, of which nothing would remain. */
rwi_added_match rwi_added_next(rwi_added_search *search)
{
    size_t taken = search->taken;
    bool may_match =
        search->pass->any_ordinary || (search->allow_special && search->pass->spellings.size > 0);
    for (size_t start; may_match && (start = next_candidate(search)) < search->bytes;) {
        const rwi_added_token *token = token_at(search, start);
        size_t end = search->at;
        if (!token || (token->special && !search->allow_special) ||
            (token->single_word && touches_a_word(search, start, end)))
            continue;
        if (token->strip_left && end <= taken)
            continue;
        size_t bytes = (token->strip_left ? white_start(search, start) : RWI_MAX(start, taken)) - taken;
        if (token->strip_right && end > search->white_end)
            search->white_end = white_end(search, end);
        search->taken = token->strip_right ? search->white_end : end;
        return (rwi_added_match){taken, bytes, token->id};
    }
    return (rwi_added_match){taken, search->bytes - taken, RW_NO_TOKEN};
}

void rwi_added_clear(rwi_added *added)
{
    rwi_vocab_clear(&added->contents);
    rwi_vocab_clear(&added->raw.spellings);
    rwi_vocab_clear(&added->normalized.spellings);
    free(added->tokens);
}
