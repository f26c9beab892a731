/* Writing a token file in constant memory. Nothing shows under its name until it is published. */
#ifndef RWI_TOKENS_WRITER_H
#define RWI_TOKENS_WRITER_H

#include <rankwise/tokens.h>

typedef struct rwi_token_writer rwi_token_writer;

RW_NODISCARD rw_status rwi_token_writer_create(const char *prefix, rw_tokens_format format,
                                               int32_t vocab_size, rwi_token_writer **out);

/* Removes whatever was not published. */
void rwi_token_writer_destroy(rwi_token_writer *writer);

/* Whether publishing would replace the file at `path`. */
bool rwi_token_writer_replaces(const rwi_token_writer *writer, const char *path);

/* Turns ids into the file's type, in place. The one call that any thread may make at any time. */
void rwi_token_writer_pack(const rwi_token_writer *writer, int32_t *ids, size_t count);

RW_NODISCARD rw_status rwi_token_writer_append(rwi_token_writer *writer, const void *packed, size_t count);

/* Notes the lengths of the next documents. By the end, they add up to what was appended. */
RW_NODISCARD rw_status rwi_token_writer_add_documents(rwi_token_writer *writer, const int32_t *lengths,
                                                      size_t count);

RW_NODISCARD rw_status rwi_token_writer_publish(rwi_token_writer *writer);

#endif
