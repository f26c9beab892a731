/* What BERT's text clean-up asks of a character, where Megatron and Hugging Face each have an answer. */
#ifndef RWI_TEXT_BERT_TEXT_H
#define RWI_TEXT_BERT_TEXT_H

#include <rankwise/base.h>

typedef struct rwi_bert_rules {
    bool megatron; /* Otherwise Hugging Face's. */
    bool drop_controls, isolate_ideographs, lowercase, strip_accents;
} rwi_bert_rules;

bool rwi_bert_drops(const rwi_bert_rules *rules, int32_t code);
bool rwi_bert_isolates(const rwi_bert_rules *rules, int32_t code);
bool rwi_bert_is_punctuation(const rwi_bert_rules *rules, int32_t code);

/* Whether Python's str.lower() looks through the character when it decides on a final sigma. */
bool rwi_is_case_ignorable(int32_t code);

/* Whether Hugging Face's normalizers, whose tables are older than ours, neither move nor join the character.
 */
bool rwi_is_after_unicode_9(int32_t code);

typedef struct rwi_bert_char {
    int32_t code;   /* -1 for a stripped accent. */
    int mark_order; /* The canonical combining class, where marks are to be sorted; otherwise 0. */
} rwi_bert_char;

#define RWI_BERT_MAX_EXPANSION 16

/* Lowercases and decomposes the character at text[at], and returns how many it became. */
size_t rwi_bert_normalize(const rwi_bert_rules *rules, const uint8_t *text, size_t bytes, size_t at,
                          rwi_bert_char out[RWI_BERT_MAX_EXPANSION]);

#endif
