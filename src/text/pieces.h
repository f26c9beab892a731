/* The loop that BPE and WordPiece share. Both cut text into pieces whose ids depend on nothing around them,
 * so most pieces are looked up and only new ones are worked out. */
#ifndef RWI_TEXT_PIECES_H
#define RWI_TEXT_PIECES_H

#include "text/scan.h"
#include "text/workspace.h"

/* Text is split a window at a time. A window begins where a piece does. */
#define RWI_WINDOW_BLOCKS 32
#define RWI_WINDOW_BYTES ((size_t)64 * RWI_WINDOW_BLOCKS)

/* No splitter looks further ahead than this. */
#define RWI_LOOKAHEAD_BYTES 8

typedef struct rwi_window {
    /* Followed by tabs up to the end of the last block: whitespace ends a piece as the text's end does. */
    uint8_t text[RWI_WINDOW_BYTES + 64];
    size_t bytes, blocks;
    rwi_scan_masks masks[RWI_WINDOW_BLOCKS + 1];
    uint64_t starts[RWI_WINDOW_BLOCKS + 1]; /* A bit for each byte that begins a piece. */
} rwi_window;

/* The first member of a model, which its functions receive. */
typedef struct rwi_model rwi_model;
struct rwi_model {
    rwi_scan_table classes;
    /* Fills `starts` from the text and its masks. */
    void (*mark_starts)(rwi_window *window);
    /* The length of the piece that begins `text`, for one that outgrows a window. */
    size_t (*piece_bytes)(const uint8_t *text, size_t bytes);
    /* Writes at most `bytes` ids at `*cursor`, and moves it on. */
    rw_status (*encode_piece)(const rwi_model *model, const uint8_t *piece, size_t bytes, int32_t **cursor);
};

/* Writes ids at `*cursor`, where there is room for `bytes` + RWI_SHORT_PIECE_IDS, and moves it on. */
RW_NODISCARD rw_status rwi_encode_pieces(const rwi_model *model, rwi_workspace *workspace,
                                         const uint8_t *text, size_t bytes, int32_t **cursor);

#endif
