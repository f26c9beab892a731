/* The unit of work: some whole lines of one input, and the ids that they become. */
#ifndef RWI_TOKENS_CHUNK_H
#define RWI_TOKENS_CHUNK_H

#include "text/encode.h"

#include <rankwise/tokens.h>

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
    uint64_t input_bytes; /* Of all inputs so far. */

    /* What is encoded. */
    int32_t *ids, *lengths;
    size_t id_count, id_capacity, document_count, length_capacity;
    uint64_t line_count, bad_line_count;
    rwi_bad_line bad_lines[RWI_LOGGED_BAD_LINES];

    /* For RW_CORPUS_WHOLE, `ids` cover the text between these. What lies outside joins its neighbours. */
    bool has_cuts;
    size_t first_cut, last_cut;
} rwi_chunk;

/* A bad line is noted in the chunk, and ends it unless such lines are to be skipped. */
RW_NODISCARD rw_status rwi_chunk_encode(rwi_chunk *chunk, rwi_encoder *encoder,
                                        const rw_tokenize_options *options);

void rwi_chunk_clear(rwi_chunk *chunk);

#endif
