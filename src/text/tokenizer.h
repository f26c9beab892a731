/* The inside of a tokenizer. */
#ifndef RWI_TEXT_TOKENIZER_H
#define RWI_TEXT_TOKENIZER_H

#include "text/added.h"
#include "text/bpe.h"
#include "text/wordpiece.h"

#define RWI_ROLE_COUNT (RW_TOKEN_MASK + 1)
#define RWI_MAX_FRAME_IDS 4

/* The ids that RW_ENCODE_ADD_SPECIAL puts on one side of a text. */
typedef struct rwi_frame {
    int32_t ids[RWI_MAX_FRAME_IDS];
    size_t count;
} rwi_frame;

struct rw_tokenizer {
    const char *type;
    char *image;
    size_t image_bytes;

    const rwi_model *model; /* One of the next two, or NULL for the null tokenizer. */
    rwi_bpe bpe;
    rwi_wordpiece wordpiece;
    rwi_vocab vocab;
    int32_t vocab_size;

    rwi_added added;
    int32_t role_ids[RWI_ROLE_COUNT];
    int32_t extra_id_count;
    rwi_frame opening, closing;
    bool add_prefix_space;

    rwi_workspace_pool *workspaces;
};

RW_NODISCARD rw_status rwi_null_encode(const rw_tokenizer *tokenizer, const char *text, size_t bytes,
                                       int32_t **cursor);
RW_NODISCARD rw_status rwi_null_decode(const int32_t *ids, size_t count, int32_t omitted_id, char **text,
                                       size_t *bytes);

#endif
