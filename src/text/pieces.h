/* The loop that BPE and WordPiece share. Both cut text into pieces whose ids depend on nothing around them,
 * so most pieces are looked up and only new ones are worked out. */
#ifndef RWI_TEXT_PIECES_H
#define RWI_TEXT_PIECES_H

#include "text/vocab.h"
#include "text/window.h"
#include "text/workspace.h"

/* Writes ids at `*cursor`, where there is room for `bytes` + RWI_MAX_COPIED_IDS, and moves it on. */
RW_NODISCARD rw_status rwi_encode_pieces(const rwi_model *model, rwi_workspace *workspace,
                                         const uint8_t *text, size_t bytes, int32_t **cursor);

/* The same, for a text that is one piece. */
RW_NODISCARD rw_status rwi_encode_piece(const rwi_model *model, rwi_workspace *workspace,
                                        const uint8_t *piece, size_t bytes, int32_t **cursor);

/* Puts the first tokens of a byte-level vocabulary into an empty cache. */
void rwi_prime_cache(const rwi_model *model, rwi_workspace *workspace, const rwi_vocab *vocab);

#endif
