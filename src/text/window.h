/* Finding where pieces begin, a window of text at a time. */
#ifndef RWI_TEXT_WINDOW_H
#define RWI_TEXT_WINDOW_H

#include "text/scan.h"

/* A window begins where a piece does. */
#define RWI_WINDOW_BLOCKS 32
#define RWI_WINDOW_BYTES ((size_t)64 * RWI_WINDOW_BLOCKS)

typedef struct rwi_window {
    /* Followed by tabs, and by a whole block of them: whitespace ends a piece as the text's end does. */
    uint8_t text[RWI_WINDOW_BYTES + 128];
    size_t bytes, blocks;
    rwi_scan_masks masks[RWI_WINDOW_BLOCKS + 1];
    /* Each has a bit for each byte. */
    uint64_t starts[RWI_WINDOW_BLOCKS + 1];  /* It begins a piece. */
    uint64_t anchors[RWI_WINDOW_BLOCKS + 1]; /* It does so whatever lies further off on either side. */
    uint64_t doubts[RWI_WINDOW_BLOCKS + 1];  /* The starts between the anchors around it may be wrong. */
} rwi_window;

#define RWI_SHORT_PIECE_BYTES 15
#define RWI_NEW_PIECES_AT_ONCE 32

/* A short piece that no cache holds. */
typedef struct rwi_new_piece {
    uint8_t text[RWI_SHORT_PIECE_BYTES + 1];
    int32_t ids[RWI_SHORT_PIECE_BYTES + 1];
    uint32_t bytes, count;
    bool is_encoded;
} rwi_new_piece;

/* The first member of a model, which its functions receive. */
typedef struct rwi_model rwi_model;
struct rwi_model {
    rwi_scan_table classes;
    /* Fills `starts`, `anchors` and `doubts` from the text and its masks. */
    void (*mark_starts)(const rwi_model *model, rwi_window *window);
    /* The length of the piece that begins `text`. It settles doubts, and must then stop at every anchor. */
    size_t (*piece_bytes)(const rwi_model *model, const uint8_t *text, size_t bytes);
    /* Writes at most `bytes` ids at `*cursor`, and moves it on. */
    rw_status (*encode_piece)(const rwi_model *model, const uint8_t *piece, size_t bytes, int32_t **cursor);
    /* May be NULL. Encodes several pieces faster than one by one, and may leave any of them to encode_piece.
     */
    void (*encode_together)(const rwi_model *model, rwi_new_piece *pieces, size_t count);
};

#define RWI_WINDOW_BOUNDS (RWI_WINDOW_BYTES + RWI_PLACES_AT_ONCE)

/* Returns how many whole pieces begin `text`, and lists one more bound than that. It finds none if the first
 * outgrows the window. */
size_t rwi_split_window(const rwi_model *model, rwi_isa isa, const uint8_t *text, size_t bytes,
                        rwi_window *window, uint16_t *bounds);

#endif
