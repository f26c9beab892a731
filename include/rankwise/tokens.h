/** @file
 *  Token files in Megatron's and llm.c's formats: making them from text or ids, and reading them as a data
 *  set of fixed-length samples. See docs/data.md. Nothing here is collective. */
#ifndef RANKWISE_TOKENS_H
#define RANKWISE_TOKENS_H

#include <rankwise/base.h>
#include <rankwise/text.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum rw_tokens_format {
    RW_TOKENS_MEGATRON = 0, /**< PREFIX.bin, with its index PREFIX.idx. */
    RW_TOKENS_LLMC = 1,     /**< PREFIX.bin alone, with a header. */
} rw_tokens_format;

/** A token file, mapped into memory. It never changes: threads may share it, and it survives fork().
 *  It keeps no file open, but takes two of the 65,530 mappings that Linux usually allows a process. */
typedef struct rw_tokens rw_tokens;

/** Whether `path` names a token file, sound or damaged, rather than text: a .bin or an .idx, a file with
 *  llm.c's header, or a prefix that is not itself a file. Reads nothing from a pipe. */
RW_API bool rw_tokens_probe(const char *path);

/** Opens a token file of either format by its prefix, its .bin or its .idx. RW_ERR_FORMAT if it is truncated
 *  or inconsistent. Release `*out` with rw_tokens_close(); it is NULL on failure. */
RW_API RW_NODISCARD rw_status rw_tokens_open(const char *path, rw_tokens **out);
RW_API void rw_tokens_close(rw_tokens *tokens);

/** The absolute path of its .bin. */
RW_API const char *rw_tokens_path(const rw_tokens *tokens);
RW_API rw_tokens_format rw_tokens_file_format(const rw_tokens *tokens);
RW_API uint64_t rw_tokens_count(const rw_tokens *tokens);

/** The ids as stored: rw_tokens_count() elements of rw_tokens_dtype(), read-only, valid until closed. */
RW_API const void *rw_tokens_data(const rw_tokens *tokens);
RW_API rw_dtype rw_tokens_dtype(const rw_tokens *tokens);

/** A hash of the count and the ids, the same in either format. It covers every id of a file of up to 2^23,
 *  and 256 evenly spaced stretches of a larger one, so it is always cheap. */
RW_API uint64_t rw_tokens_fingerprint(const rw_tokens *tokens);

/** Reads the whole file for its largest id, which is -1 if it is empty. RW_ERR_FORMAT for a negative id. */
RW_API RW_NODISCARD rw_status rw_tokens_max_id(const rw_tokens *tokens, int64_t *out);

/** An llm.c file is one document. */
RW_API uint64_t rw_tokens_document_count(const rw_tokens *tokens);

/** Document `index` is the `*count` tokens from `*first`. */
RW_API RW_NODISCARD rw_status rw_tokens_document(const rw_tokens *tokens, uint64_t index, uint64_t *first,
                                                 uint64_t *count);

/** Copies `count` ids from token `first` into `ids`, as `dtype`: RW_INT32 or RW_INT64. */
RW_API RW_NODISCARD rw_status rw_tokens_read(const rw_tokens *tokens, uint64_t first, size_t count,
                                             rw_dtype dtype, void *ids);

/** How many samples of `seq_length` the file holds: (tokens - 1) / seq_length, or 0 for a length of 0. */
RW_API uint64_t rw_tokens_sample_count(const rw_tokens *tokens, size_t seq_length);

/** Copies sample `index`: the `seq_length` + 1 ids from token index * seq_length, as RW_INT32 or RW_INT64.
 *  The inputs are all but the last, and the targets all but the first. Samples run across documents. */
RW_API RW_NODISCARD rw_status rw_tokens_sample(const rw_tokens *tokens, size_t seq_length, uint64_t index,
                                               rw_dtype dtype, void *ids);

typedef enum rw_corpus_format {
    RW_CORPUS_AUTO = 0,  /**< JSON Lines or RW_CORPUS_LINES, by each input's name, else its first lines. */
    RW_CORPUS_JSONL = 1, /**< Each line is a JSON object, whose `json_key` is a text or a list of them. */
    RW_CORPUS_LINES = 2, /**< Each line that is not blank is a document. */
    RW_CORPUS_WHOLE = 3, /**< Each input is one document, blank lines and all. */
} rw_corpus_format;

/** How far rw_tokenize() has come. It only grows at the end. */
typedef struct rw_tokenize_report {
    size_t struct_size;
    uint64_t input_bytes;       /**< As stored, so before decompression. */
    uint64_t total_input_bytes; /**< 0 if an input is a pipe. */
    uint64_t documents;
    uint64_t tokens;
    uint64_t skipped_lines; /**< Bad lines, under `skip_bad_lines`. */
    uint64_t jsonl_inputs;  /**< Inputs read to their end as JSON Lines. */
    uint64_t text_inputs;   /**< Inputs read to their end as plain text. */
} rw_tokenize_report;
#define RW_TOKENIZE_REPORT_INIT RW_INIT(rw_tokenize_report)

#define RW_TOKENIZE_DEFAULT_MAX_LINE_BYTES 67108864

typedef struct rw_tokenize_options {
    size_t struct_size;
    rw_corpus_format input_format;
    rw_tokens_format output_format;
    const char *json_key;  /**< NULL stands for "text". Giving one makes RW_CORPUS_AUTO mean JSON Lines. */
    unsigned encode_flags; /**< RW_ENCODE_ flags, for each document. */
    int threads;           /**< 0 stands for rw_cpu_count(). The output does not depend on it. */
    size_t max_line_bytes; /**< 0 stands for RW_TOKENIZE_DEFAULT_MAX_LINE_BYTES. */
    bool skip_bad_lines;   /**< Counts bad lines, and logs the first few, where it would fail. */
    /** Optional. Runs on the calling thread about ten times a second; a failure abandons the work. */
    rw_status (*progress)(void *context, const rw_tokenize_report *report);
    void *progress_context;
} rw_tokenize_options;
#define RW_TOKENIZE_OPTIONS_INIT RW_INIT(rw_tokenize_options)

/** Streams UTF-8 text, plain or compressed with gzip, zstd, xz or bzip2, from the `inputs` into the token
 *  file `output_prefix`. An input is a file, a pipe, "-" for standard input, or a folder as rw_corpus_list()
 *  reads it. The output appears whole or not at all, and a failure leaves an older one as it was.
 *  `options` and `report` may be NULL. A bad line is named by its file and number. */
RW_API RW_NODISCARD rw_status rw_tokenize(const rw_tokenizer *tokenizer, const char *const *inputs,
                                          size_t input_count, const char *output_prefix,
                                          const rw_tokenize_options *options, rw_tokenize_report *report);

/** Calls `visit` with each file that the input `path` stands for, in order. Anything but a folder stands for
 *  itself. A folder stands for the corpus files in and below it, depth first and by the bytes of their names;
 *  a section below says which those are under each `format`. A failure of `visit` ends the call. */
RW_API RW_NODISCARD rw_status rw_corpus_list(const char *path, rw_corpus_format format,
                                             rw_status (*visit)(void *context, const char *file),
                                             void *context);

/** Valid UTF-8, which does not end in a NUL. */
typedef struct rw_corpus_text {
    const char *data;
    size_t bytes;
} rw_corpus_text;

/** Receives a document: one text, or any number from a list in JSON. They last until it returns. */
typedef rw_status (*rw_document_visitor)(void *context, const rw_corpus_text *texts, size_t count);

/** Reads the inputs as rw_tokenize() does, but on the calling thread, and hands each document to `visit`: the
 *  way to a tokenizer that rankwise lacks. A failure of `visit` ends the call. An archive may prove damaged
 *  after some of its documents have been visited. Under RW_CORPUS_WHOLE, `max_line_bytes` limits an input. */
RW_API RW_NODISCARD rw_status rw_corpus_scan(const char *const *inputs, size_t input_count,
                                             const rw_tokenize_options *options, rw_document_visitor visit,
                                             void *context, rw_tokenize_report *report);

/** Writes ids from anywhere as a token file, in constant memory. One thread may use it at a time. */
typedef struct rw_token_writer rw_token_writer;

/** Begins the token file `prefix`, for ids below `vocab_size`, which decides how wide they are stored.
 *  Release `*out` with rw_token_writer_destroy(); it is NULL on failure. */
RW_API RW_NODISCARD rw_status rw_token_writer_create(const char *prefix, rw_tokens_format format,
                                                     int32_t vocab_size, rw_token_writer **out);

/** Adds a document. An id outside the vocabulary is RW_ERR_INVALID, and adds nothing. After a failure to
 *  write, the writer can only be destroyed. */
RW_API RW_NODISCARD rw_status rw_token_writer_add(rw_token_writer *writer, const int32_t *ids, size_t count);

/** Likewise for a document of several sequences, such as sentences, which lie end to end in `ids`. */
RW_API RW_NODISCARD rw_status rw_token_writer_add_sequences(rw_token_writer *writer, const int32_t *ids,
                                                            const size_t *lengths, size_t sequence_count);

/** Makes the file appear, whole and durable, in place of any older one. A file with no ids is refused. */
RW_API RW_NODISCARD rw_status rw_token_writer_finish(rw_token_writer *writer);

/** Unless rw_token_writer_finish() has succeeded, this leaves nothing behind. */
RW_API void rw_token_writer_destroy(rw_token_writer *writer);

/** Reads a regular file of plain text into memory, as rw_tokenize() reads it under RW_CORPUS_WHOLE: it is
 *  unpacked, byte-order marks go, and every line ends in one LF. RW_ERR_FORMAT names UTF-16, a zip file, JSON
 *  and the like, and under `must_be_utf8` the first line that is not UTF-8. A NUL follows the `*bytes` of
 *  `*text`. Release it with rw_free(); it is NULL on failure. */
RW_API RW_NODISCARD rw_status rw_corpus_read(const char *path, bool must_be_utf8, char **text, size_t *bytes);

#ifdef __cplusplus
}
#endif

/** ### Reading a corpus
 *
 *  Under RW_CORPUS_AUTO, an input is JSON Lines if its name ends in `.jsonl`, `.ndjson` or `.json`, before
 *  any `.zst` or the like. So is a text that begins with `{"` or the line `{}`, or one where at least half
 *  of the lines in the first 512 KiB, blank ones aside, look like objects. Under RW_CORPUS_LINES a
 *  document keeps its LF, unless the end-of-document token is appended. Each text of a JSON list is
 *  encoded by itself, as a sequence.
 *
 *  A text with no ids makes no document, unless special tokens are both added and allowed. Each thread
 *  holds a few pieces of 512 KiB, or longer lines, so memory follows the longest line, however large the
 *  corpus or far an archive expands.
 *
 *  - A byte-order mark, CRLF, no final newline; blank lines, except under `whole`: the same as the clean
 *    file.
 *  - Lines that end in CR alone: the same, if the first 512 KiB have no LF; otherwise a lone CR is text.
 *  - UTF-16, UTF-32, lz4, zip, 7z, tar: refused by name, with a remedy; pipe it through that into `--input
 *    -`.
 *  - A JSON array, under `auto` or `jsonl`: refused, even with `--skip-bad-lines`; pipe it through `jq -c
 *    '.[]'`.
 *  - A compressed file that is truncated, even to nothing, or damaged: refused, even with
 *    `--skip-bad-lines`; only a cut exactly between two of its streams cannot be seen.
 *  - Invalid UTF-8 or a NUL byte, as in UTF-16 without its mark; bad JSON, a missing key, a value that is
 *    not a string or a list of them, half a surrogate pair: a bad line.
 *  - A line past `--max-line-bytes`, JSON nested over 200 deep, a BPE piece over 16 MiB: a bad line.
 *  - No text at all: refused.
 *
 *  A bad line stops the work, with its file and line number, unless `--skip-bad-lines` is given. Under
 *  `whole` a piece may span lines, so one past the limit always stops it. A document holds at most 2^31 -
 *  1 tokens, as does an llm.c file.
 *
 *  rw_corpus_read() also refuses a pipe, since every rank reads the whole text.
 *
 *  gzip, zstd, xz and bzip2 are recognised by their content, on a pipe too. A file may be several streams
 *  end to end, as `cat`, `pzstd` and `pbzip2` write them. Each format's own library verifies its
 *  checksums. They are optional in zstd and xz, and Python's `zstandard` leaves them out by default;
 *  without one, a flipped bit may pass as other text.
 *
 *  One thread at a time unpacks a file, and several files are unpacked at once, so a corpus in shards uses
 *  more cores than one large archive does. The ids of up to four files a thread may wait for their turn,
 *  in unnamed files beside the output. Leave room for them on that disk.
 *
 *  Unpacking also takes the window that the file was packed with: at most 8 MiB at the default levels, and
 *  up to 2 GiB after `zstd --long=31`. Files with windows over 128 MiB are unpacked one at a time.
 */

/** ### Which files of a folder are read
 *
 *  A folder is read with all below it, depth first, and each level in the order of the bytes of its names.
 *  So `part-10` comes before `part-9`, in every locale. Names alone decide which files are the corpus, in
 *  upper or lower case:
 *
 *  - `*.jsonl`, `*.ndjson`, `*.json`, `*.txt`, `*.text`, or no extension, as in `wiki_00` and
 *    `train.00001-of-00512`; each perhaps with `.gz`, `.zst`, `.zstd`, `.xz` or `.bz2`: read; under
 *    `jsonl`, text files are left out with a warning.
 *  - `*.parquet`: read by Python, and refused by the command.
 *  - Hidden files and folders, such as `.cache` and `.git`; `_SUCCESS`, `__MACOSX` and their like; `*.bin`
 *    and `*.idx`, so the output may lie in the folder: left out.
 *  - `README*`, `LICENSE*`, lists of checksums, `manifest.json`, `metadata.json`, `state.json`,
 *    `dataset_info.json`, and a tokenizer's files: left out.
 *  - `*.part`, `*.incomplete` and other unfinished downloads; `*.zip`, `*.tar`, `*.arrow` and other
 *    containers: refused, since text would be missing.
 *  - Any other, such as `download.py`: left out with a warning; read under `lines` and `whole`.
 *
 *  Links are followed, and a file that several lead to is read once, at its first place. A broken link to
 *  a shard is an error. Under `auto`, a folder is refused if it mixes JSON Lines with text files, which
 *  are often notes or lists of URLs. It is always refused if it holds one name in two forms, such as
 *  `a.jsonl.zst` beside `a.jsonl` or `a.jsonl.gz`. A file that you name yourself is always read.
 */

/** ### Writing and mapping token files
 *
 *  **The output appears whole or not at all.** It is written with no name, synced and then renamed, and a
 *  failure or a signal leaves an older file as it was. Two cases leave something behind after SIGKILL or a
 *  power loss:
 *
 *  - During the final renames, the prefix may have no index, and is refused. The older files are then
 *    `P.*.tmp-*.old`.
 *  - On a file system without `O_TMPFILE`, such as NFS, the drafts are `P.*.tmp-*`. Delete them.
 *
 *  Opening a token file checks the whole index against the size of the `.bin`. Neither format has a
 *  checksum of the ids.
 *
 *  Readers map the file into memory, so do not make it again while a job reads it: write the new one under
 *  another prefix. On one host the old file lasts until its readers close it, but a network file system
 *  such as NFS may drop it at once for readers on other hosts, who then die of SIGBUS. Truncating a file
 *  in place does that on any host.
 */

/** ### Making the files that Megatron-LM makes
 *
 *  With `--add-special --allow-special` and "HuggingFaceTokenizer" or "GPT2BPETokenizer", the `.bin` and
 *  the `.idx` are those that Megatron-LM's `tools/preprocess_data.py` writes, as of August 2026. That
 *  script frames every text and recognises special tokens by default. It also keeps empty texts, so with
 *  both flags rankwise does too: as their frame, or as a document of no tokens. For Megatron's other
 *  types:
 *
 *  - For its BERT types, give both flags and the "HuggingFaceWordPiece" type, whose rules Megatron now
 *    uses. Megatron's `--append-eod` adds a second `[SEP]`, and is refused here. Its cased type has
 *    `--vocab-extra-ids 100`.
 *  - For "TikTokenizer", give `--allow-special`.
 *  - For the three SentencePiece types, give neither flag. Megatron reads the `.model`, and rankwise the
 *    `tokenizer.json`. One that has a `Metaspace` stage puts no space before a text that begins with one.
 *  - "SFTTokenizer" and the multimodal types are refused.
 *
 *  Megatron loads a folder through `AutoTokenizer`, and rankwise follows its `tokenizer.json`. The two
 *  differ where `transformers` overrides that file: version 5.27 drops SmolLM2's `Digits` step, which
 *  changes some ids beside digits. To follow `transformers` even then, give its object to Python's
 *  `tokenize`.
 *
 *  `rankwise tokenize` adds no `_text_document` to the prefix. It takes these flags of that script:
 *
 *  - `--workers`, `--tokenizer-model`, `--json-keys` with one key: the same as `--threads`, `--vocab-file`
 *    and `--json-key`.
 *  - `--log-interval`: accepted, and has no effect.
 *  - `--partitions`: accepted if it is 1, or with `--keep-sequential-samples`; otherwise Megatron reorders
 *    the documents.
 *  - `--split-sentences`: refused; give each document as a JSON list of its sentences.
 */

#endif
