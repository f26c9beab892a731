/* The model has no pattern: a whole text is one word to it. But the text falls apart, with the same ids,
 * between any two characters that no merge joins, and those parts are what the cache holds. */
#include "text/sentencepiece.h"

#include "base/memory.h"
#include "text/normalize.h"
#include "text/refusal.h"
#include "text/utf8.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    SPACE,
    HOLDS_SPACE, /* Some merge joins it to a space that follows. */
    LONER,       /* No merge joins it to anything, as with Llama's digits and newlines. */
    CLASS_COUNT
};

static bool joins(const rwi_sentencepiece *model, uint8_t last, uint8_t first)
{
    return model->joins[last][first / 64] >> first % 64 & 1;
}

static uint8_t last_byte(const uint8_t *text, size_t bytes)
{
    return rwi_utf8_last(text, bytes).code == RWI_SPACE_SIGN_CODE ? ' ' : text[bytes - 1];
}

static uint8_t first_byte(const uint8_t *text, size_t bytes)
{
    return rwi_utf8_first(text, bytes).code == RWI_SPACE_SIGN_CODE ? ' ' : text[0];
}

int rwi_fallback_byte(const char *token, size_t bytes)
{
    bool has_form = bytes == 6 && memcmp(token, "<0x", 3) == 0 && token[5] == '>';
    return has_form && isxdigit((uint8_t)token[3]) && isxdigit((uint8_t)token[4])
               ? (int)strtol(token + 3, NULL, 16)
               : -1;
}

rw_status rwi_sentencepiece_note_merge(rwi_sentencepiece *model, const char *left, size_t left_bytes,
                                       const char *right, size_t right_bytes)
{
    if (rwi_fallback_byte(left, left_bytes) >= 0 || rwi_fallback_byte(right, right_bytes) >= 0)
        return rwi_refuse("a merge of the byte token \"%.6s\"",
                          rwi_fallback_byte(left, left_bytes) >= 0 ? left : right);
    uint8_t first = first_byte((const uint8_t *)right, right_bytes);
    if (first != ' ' || !model->splits_at_spaces)
        model->joins[last_byte((const uint8_t *)left, left_bytes)][first / 64] |= (uint64_t)1 << first % 64;
    return RW_OK;
}

bool rwi_sentencepiece_ends_before_space(const rwi_sentencepiece *model, const uint8_t *text, size_t bytes)
{
    return !joins(model, last_byte(text, bytes), ' ');
}

static size_t piece_bytes(const rwi_model *base, const uint8_t *text, size_t bytes)
{
    const rwi_sentencepiece *model = (const rwi_sentencepiece *)base;
    size_t at = 0;
    for (uint8_t last = 0; at < bytes && at <= RW_TOKENIZER_MAX_PIECE_BYTES;) {
        rwi_char next = rwi_utf8_first(text + at, bytes - at);
        if (at > 0 && !joins(model, last, next.code == RWI_SPACE_SIGN_CODE ? ' ' : text[at]))
            break;
        at += next.bytes;
        last = next.code == RWI_SPACE_SIGN_CODE ? ' ' : text[at - 1];
    }
    return at;
}

static void mark_starts(const rwi_model *model, rwi_window *window)
{
    (void)model;
    uint64_t holds_before = 0, loner_before = 0;
    for (size_t block = 0; block < window->blocks; block++) {
        const rwi_scan_masks *masks = &window->masks[block];
        uint64_t holds = masks->in_class[HOLDS_SPACE] | masks->wide, loner = masks->in_class[LONER];
        uint64_t free_spaces = masks->in_class[SPACE] & ~(holds << 1 | holds_before >> 63);
        window->starts[block] = window->anchors[block] =
            free_spaces | loner | loner << 1 | loner_before >> 63;
        window->doubts[block] = masks->wide;
        holds_before = holds;
        loner_before = loner;
    }
}

static rw_status encode_piece(const rwi_model *base, const uint8_t *piece, size_t bytes, int32_t **cursor)
{
    const rwi_sentencepiece *model = (const rwi_sentencepiece *)base;
    RWI_TRY(rwi_bpe_check_piece(bytes));
    int32_t *ids = *cursor;
    size_t count = 0;
    for (size_t at = 0, width; at < bytes; at += width) {
        width = rwi_utf8_first(piece + at, bytes - at).bytes;
        int32_t id = piece[at] == ' ' ? model->space_id
                     : width == 1     ? model->bpe->byte_ids[piece[at]]
                                      : rwi_vocab_find(model->bpe->vocab, piece + at, width);
        if (id != RW_NO_TOKEN)
            ids[count++] = id;
        for (size_t i = 0; id == RW_NO_TOKEN && i < width; i++)
            ids[count++] = model->fallback_ids[piece[at + i]];
    }
    RWI_TRY(rwi_bpe_merge(model->bpe, ids, &count));
    *cursor += count;
    return RW_OK;
}

static bool is_loner(const rwi_sentencepiece *model, uint8_t byte)
{
    for (int other = 0; other < 256; other++) {
        if (joins(model, byte, (uint8_t)other) || joins(model, (uint8_t)other, byte))
            return false;
    }
    return true;
}

rw_status rwi_sentencepiece_init(rwi_sentencepiece *model, const rwi_bpe *bpe)
{
    model->bpe = bpe;
    model->space_id = rwi_vocab_find(bpe->vocab, RWI_SPACE_SIGN, RWI_SPACE_SIGN_BYTES);
    if (model->space_id == RW_NO_TOKEN)
        return rwi_refuse("byte_fallback without the token \"%s\"", RWI_SPACE_SIGN);
    for (int byte = 0; byte < 256; byte++) {
        char token[sizeof "<0x00>"];
        snprintf(token, sizeof token, "<0x%02X>", (uint8_t)byte);
        model->fallback_ids[byte] = rwi_vocab_find(bpe->vocab, token, strlen(token));
        if (model->fallback_ids[byte] == RW_NO_TOKEN && bpe->byte_ids[byte] == RW_NO_TOKEN)
            return rwi_refuse("byte_fallback without the token \"%s\"", token);
    }
    model->model = (rwi_model){{.class_count = CLASS_COUNT}, mark_starts, piece_bytes, encode_piece, NULL};
    rwi_scan_table_add(&model->model.classes, SPACE, ' ');
    for (uint8_t ascii = 0; ascii < 0x80; ascii++) {
        if (joins(model, ascii, ' '))
            rwi_scan_table_add(&model->model.classes, HOLDS_SPACE, ascii);
        if (is_loner(model, ascii))
            rwi_scan_table_add(&model->model.classes, LONER, ascii);
    }
    return RW_OK;
}
