/* Writing a token file in constant memory. Nothing shows under its name until it is published. */
#ifndef RWI_TOKENS_WRITER_H
#define RWI_TOKENS_WRITER_H

#include <rankwise/tokens.h>

typedef struct rwi_token_writer rwi_token_writer;

RW_NODISCARD rw_status rwi_token_writer_create(const char *prefix, rw_tokens_format format,
                                               int32_t vocab_size, rwi_token_writer **out);

/* Removes whatever was not published. */
void rwi_token_writer_destroy(rwi_token_writer *writer);

/* Fails if publishing would replace this input; "-" is standard input. */
RW_NODISCARD rw_status rwi_token_writer_spare(const rwi_token_writer *writer, const char *input);

/* The path of the .bin, and the size of a packed id. Neither ever changes. */
const char *rwi_token_writer_path(const rwi_token_writer *writer);
size_t rwi_token_writer_id_bytes(const rwi_token_writer *writer);

uint64_t rwi_token_writer_documents(const rwi_token_writer *writer);

/* Turns ids into the file's type, in place. Any thread may call it at any time. */
void rwi_token_writer_pack(const rwi_token_writer *writer, int32_t *ids, size_t count);

RW_NODISCARD rw_status rwi_token_writer_append(rwi_token_writer *writer, const void *packed, size_t count);

/* A sequence's length, with RWI_ENDS_DOCUMENT if it is the last of its document. A length of 0 is no
 * sequence, so the flag alone makes an empty document. */
typedef uint32_t rwi_entry;
#define RWI_ENDS_DOCUMENT 0x80000000u

/* Notes the next sequences. By the end, their lengths add up to what was appended. */
RW_NODISCARD rw_status rwi_token_writer_add_entries(rwi_token_writer *writer, const rwi_entry *entries,
                                                    size_t count);

RW_NODISCARD rw_status rwi_token_writer_publish(rwi_token_writer *writer);

#endif
