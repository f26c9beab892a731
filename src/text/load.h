/* Filling a tokenizer from the content of its files. */
#ifndef RWI_TEXT_LOAD_H
#define RWI_TEXT_LOAD_H

#include "text/source.h"
#include "text/tokenizer.h"

RW_NODISCARD rw_status rwi_load_gpt2(rw_tokenizer *tokenizer, rwi_source vocab, rwi_source merges);
RW_NODISCARD rw_status rwi_load_wordpiece(rw_tokenizer *tokenizer, rwi_source vocab, bool megatron,
                                          bool lowercase);
RW_NODISCARD rw_status rwi_load_hugging_face(rw_tokenizer *tokenizer, rwi_source source);
RW_NODISCARD rw_status rwi_load_ranks(rw_tokenizer *tokenizer, rwi_source source, const json_t *settings);

/* Each reads what stands around one kind of model in a tokenizer.json. */
RW_NODISCARD rw_status rwi_load_byte_level_stages(rw_tokenizer *tokenizer, const json_t *root);
RW_NODISCARD rw_status rwi_load_sentencepiece_stages(rw_tokenizer *tokenizer, const json_t *root);
RW_NODISCARD rw_status rwi_load_wordpiece_stages(rw_tokenizer *tokenizer, const json_t *root);
bool rwi_has_byte_level_stage(const json_t *root);

/* What the loaders share. None names the file in its messages. */
RW_NODISCARD rw_status rwi_load_vocab_object(rwi_vocab *vocab, json_t *object, bool byte_level);

/* Both halves are spelled as in the files. */
RW_NODISCARD rw_status rwi_load_merge(rw_tokenizer *tokenizer, const char *left, size_t left_bytes,
                                      const char *right, size_t right_bytes);

/* Makes a token special. If the vocabulary lacks it, it gets `id`, or the next id for RW_NO_TOKEN. */
RW_NODISCARD rw_status rwi_add_special(rw_tokenizer *tokenizer, const char *spelling, int32_t id);

/* Copies eos_token and its like into `names`, from the files that lie beside a tokenizer.json. */
RW_NODISCARD rw_status rwi_read_role_names(const char *vocab_path, json_t *names);

/* By `names`, which may be NULL, and else by the usual spellings. */
RW_NODISCARD rw_status rwi_assign_roles(rw_tokenizer *tokenizer, bool lists_special, const json_t *names);

#endif
