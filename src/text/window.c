#include "text/window.h"

#include "base/memory.h"

#include <string.h>

static inline bool has_bit(const uint64_t *bits, size_t at)
{
    return bits[at / 64] >> at % 64 & 1;
}

/* There is always one, since the window begins with one. */
static size_t anchor_up_to(const rwi_window *window, size_t at)
{
    size_t block = at / 64;
    uint64_t anchors = window->anchors[block] & UINT64_MAX >> (63 - at % 64);
    while (!anchors)
        anchors = window->anchors[--block];
    return 64 * block + 63 - (size_t)__builtin_clzll(anchors);
}

static void clear_bits(uint64_t *bits, size_t start, size_t end)
{
    uint64_t kept = ~(UINT64_MAX << start % 64);
    for (size_t block = start / 64; block < end / 64; block++, kept = 0)
        bits[block] &= kept;
    bits[end / 64] &= kept | UINT64_MAX << end % 64;
}

/* Splits a piece at a time from an anchor to the first anchor after `doubt`, and returns that. If a piece
 * would pass `*end`, that moves back to where the piece begins. */
static size_t split_again(const rwi_model *model, const uint8_t *text, size_t bytes, rwi_window *window,
                          size_t doubt, size_t *end)
{
    size_t at = anchor_up_to(window, doubt);
    while (at < *end && (at <= doubt || !has_bit(window->anchors, at))) {
        size_t next = at + model->piece_bytes(model, text + at, bytes - at);
        if (next > *end) {
            *end = at;
            break;
        }
        clear_bits(window->starts, at, next);
        window->starts[at / 64] |= (uint64_t)1 << at % 64;
        at = next;
    }
    return at;
}

/* Returns where the last piece ends that fits before `end`. */
static size_t settle_doubts(const rwi_model *model, const uint8_t *text, size_t bytes, rwi_window *window,
                            size_t end)
{
    for (size_t at = 0; at < end;) {
        uint64_t doubts = window->doubts[at / 64] >> at % 64;
        at += doubts ? (size_t)__builtin_ctzll(doubts) : 64 - at % 64;
        if (doubts && at < end)
            at = split_again(model, text, bytes, window, at, &end);
    }
    return end;
}

size_t rwi_split_window(const rwi_model *model, rwi_isa isa, const uint8_t *text, size_t bytes,
                        rwi_window *window, uint16_t *bounds)
{
    window->bytes = RWI_MIN(bytes, RWI_WINDOW_BYTES);
    window->blocks = (window->bytes + 63) / 64;
    memcpy(window->text, text, window->bytes);
    memset(window->text + window->bytes, '\t', 128);
    rwi_scan(isa, &model->classes, window->text, window->blocks + 1, window->masks);
    window->starts[window->blocks] = 0;
    model->mark_starts(model, window);
    window->starts[0] |= 1;
    window->anchors[0] |= 1;

    /* What follows the last anchor may depend on the text beyond, so it waits for the next window. */
    size_t end = window->bytes == bytes ? bytes : anchor_up_to(window, window->bytes - 1);
    if (end == 0) {
        window->doubts[0] |= 1;
        end = window->bytes;
    }
    end = settle_doubts(model, text, bytes, window, end);
    clear_bits(window->starts, end, 64 * window->blocks);
    size_t count = rwi_list_bits(isa, window->starts, window->blocks, bounds);
    bounds[count] = (uint16_t)end;
    return count;
}
