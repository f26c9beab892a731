/* The inside of a tokenizer. */
#ifndef RWI_TEXT_TOKENIZER_H
#define RWI_TEXT_TOKENIZER_H

#include "text/added.h"
#include "text/pieces.h"
#include "text/regex.h"
#include "text/sentencepiece.h"
#include "text/wordpiece.h"

#define RWI_ROLE_COUNT (RW_TOKEN_MASK + 1)
#define RWI_MAX_FRAME_IDS 4
#define RWI_MAX_STAGES 8

/* The ids that RW_ENCODE_ADD_SPECIAL puts on one side of a text. */
typedef struct rwi_frame {
    int32_t ids[RWI_MAX_FRAME_IDS];
    size_t count;
} rwi_frame;

/* Which of the texts between added tokens get a space put before them, unless they have one. */
typedef enum rwi_prefix_space {
    RWI_PREFIX_NEVER,
    RWI_PREFIX_FIRST_SEGMENT,
    RWI_PREFIX_EACH_SEGMENT,
} rwi_prefix_space;

typedef struct rwi_regex_stage {
    rwi_regex *regex;
    bool drops_gaps; /* Otherwise the text between two matches is a part too. */
} rwi_regex_stage;

/* All zeros joins the tokens' bytes. */
typedef struct rwi_decoder {
    bool joins_words;        /* A space goes before each token that lacks WordPiece's prefix, */
    bool cleans_up;          /* but not before some punctuation and contractions. */
    bool reads_signs;        /* SentencePiece's sign becomes a space, */
    bool drops_first_signs;  /* or nothing in the first token. */
    bool reads_bytes;        /* A token such as <0x0A> becomes its byte. */
    bool strips_first_space; /* Of the whole text. */
} rwi_decoder;

/* A text passes through raw added tokens, the normalizer, normalised added tokens, the prefix space, the
 * regular expressions and the model, in that order. */
struct rw_tokenizer {
    const char *type;
    char *image;
    size_t image_bytes;

    const rwi_model *model; /* One of the next three, or NULL for the null tokenizer. */
    rwi_bpe bpe;
    rwi_sentencepiece sentencepiece;
    rwi_wordpiece wordpiece;
    rwi_vocab vocab;
    int32_t vocab_size;

    rwi_added added;
    int32_t role_ids[RWI_ROLE_COUNT];
    int32_t extra_id_count;
    rwi_frame opening, closing;

    rwi_normalizer normalizer;
    rwi_prefix_space prefix_space;
    rwi_regex_stage stages[RWI_MAX_STAGES];
    size_t stage_count;
    bool model_takes_whole; /* The stages' parts are the pieces, and the model does not split them further. */
    rwi_decoder decoder;

    rwi_workspace_pool *workspaces;
};

static inline bool rwi_is_sentencepiece(const rw_tokenizer *tokenizer)
{
    return tokenizer->model == &tokenizer->sentencepiece.model;
}

/* Makes the model byte-level BPE. With NULL it takes whole what the regular expressions leave. */
void rwi_set_pattern(rw_tokenizer *tokenizer, const rwi_pattern *pattern);

/* At most RWI_MAX_STAGES times. */
RW_NODISCARD rw_status rwi_add_regex_stage(rw_tokenizer *tokenizer, const char *pattern, rwi_dialect dialect,
                                           bool drops_gaps);

RW_NODISCARD rw_status rwi_null_encode(const rw_tokenizer *tokenizer, const char *text, size_t bytes,
                                       int32_t **cursor);
RW_NODISCARD rw_status rwi_null_decode(const int32_t *ids, size_t count, int32_t omitted_id, char **text,
                                       size_t *bytes);

#endif
