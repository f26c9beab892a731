/* The patterns that most byte-level tokenizers split by, written out by hand. */
#ifndef RWI_TEXT_SPLIT_H
#define RWI_TEXT_SPLIT_H

#include "text/window.h"

typedef enum rwi_pattern_shape {
    RWI_SHAPE_GPT2,     /* Runs of letters, numbers or symbols, each with the space before it. */
    RWI_SHAPE_LLAMA,    /* Letters take any one character before them, and newlines end a piece. */
    RWI_SHAPE_CASED,    /* The same, but a capital after small letters begins a piece. */
    RWI_SHAPE_DEEPSEEK, /* Much like Llama's, after numbers and CJK have been cut out. */
} rwi_pattern_shape;

typedef struct rwi_pattern {
    rwi_pattern_shape shape;
    int max_digits; /* 1 or 3. GPT-2's shape has 0 for any number, or 1 after a Digits stage. */
    bool contractions;
    bool marks_are_letters;
    bool keeps_final_white; /* Whitespace that ends the text is one piece, newlines or not. */
} rwi_pattern;

/* The first member of a model that splits by a pattern. */
typedef struct rwi_splitter {
    rwi_model model;
    rwi_pattern pattern;
    const uint8_t *kinds;
} rwi_splitter;

/* Sets all of the model but its encode_piece. */
void rwi_splitter_init(rwi_splitter *splitter, rwi_pattern pattern);

/* The model's piece_bytes, which defines the patterns. A byte that is not UTF-8 is a symbol. */
size_t rwi_split_piece_bytes(const rwi_model *model, const uint8_t *text, size_t bytes);

/* The length of the contraction, such as 'll, that begins `text`, or 0. */
size_t rwi_contraction_bytes(const uint8_t *text, size_t bytes, bool any_case);

#endif
