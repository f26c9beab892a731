/* The unit of work: some whole lines of one input, and the ids that they become. */
#ifndef RWI_TOKENS_CHUNK_H
#define RWI_TOKENS_CHUNK_H

#include "base/error.h"
#include "text/encode.h"
#include "tokens/json_line.h"
#include "tokens/writer.h"

typedef struct rwi_bytes {
    char *data;
    size_t count, capacity;
} rwi_bytes;

RW_NODISCARD rw_status rwi_bytes_append(rwi_bytes *bytes, const char *data, size_t count);

/* Narrows a line, which its LF follows, to leave out a byte-order mark and final CRs. An LF still follows. */
void rwi_clean_line(char **line, size_t *bytes);

/* Takes the byte, and its place in the line. */
#define RWI_INVALID_UTF8                                                                                     \
    "invalid UTF-8 (0x%02X) at byte %zu; convert the file with iconv if it has another encoding"

#define RWI_LOGGED_BAD_LINES 10

typedef struct rwi_bad_line {
    uint64_t index; /* Among the chunk's lines. */
    rw_status status;
    char reason[256];
} rwi_bad_line;

/* All zeros is an empty chunk. Its buffers serve again for the next. */
typedef struct rwi_chunk {
    /* What is read. */
    const char *input_name;
    rw_corpus_format format; /* Never RW_CORPUS_AUTO. */
    rwi_bytes text;          /* Each line ends in LF. */
    bool is_overlong;        /* It stands for one line past the limit, and has no text. */
    bool ends_input;
    const char *compression; /* As rwi_input_compression() gives it. */
    uint64_t input_bytes;    /* Read for this chunk, as stored. */

    /* What is parsed. */
    rwi_texts texts; /* Of the current line. */
    uint64_t line_count, bad_line_count;
    rwi_bad_line bad_lines[RWI_LOGGED_BAD_LINES];

    /* What is encoded. Of the text, only what `ids` do not cover is then left. */
    int32_t *ids;
    rwi_entry *entries;
    size_t id_count, id_capacity, entry_count, entry_capacity;

    /* For RW_CORPUS_WHOLE, `ids` belong at this place in the text. What lies around joins its neighbours. */
    bool has_cuts;
    size_t cut;

    /* A failure waits here for its turn, which may come on another thread. */
    bool was_read;
    rw_status status;
    char failure[RWI_MESSAGE_BYTES];

    struct rwi_chunk *next_spare;
} rwi_chunk;

/* Hands each line's document to `visit`; under RW_CORPUS_WHOLE it only cleans the text. A bad line is noted
 * in the chunk, and ends it unless such lines are to be skipped. A failure of `visit` makes its line a bad
 * one, unless it is RW_ERR_NOMEM or RW_ERR_STATE. */
RW_NODISCARD rw_status rwi_chunk_parse(rwi_chunk *chunk, const rw_tokenize_options *options,
                                       rw_document_visitor visit, void *context);

/* Parses and encodes. */
RW_NODISCARD rw_status rwi_chunk_encode(rwi_chunk *chunk, rwi_encoder *encoder,
                                        const rw_tokenize_options *options);

/* Keeps a status, with this thread's message. */
void rwi_chunk_note_outcome(rwi_chunk *chunk, rw_status status);

void rwi_chunk_clear(rwi_chunk *chunk);

#endif
