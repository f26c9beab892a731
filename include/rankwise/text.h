/** @file
 *  Tokenizers: byte-level BPE, SentencePiece's BPE, WordPiece and the null tokenizer. See docs/tokenizers.md.
 *
 *  A tokenizer never changes once created: any number of threads may use one at the same time, and it
 *  survives fork(). Nothing here is collective. */
#ifndef RANKWISE_TEXT_H
#define RANKWISE_TEXT_H

#include <rankwise/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The most ids that a BPE or WordPiece vocabulary may have. */
#define RW_TOKENIZER_MAX_VOCAB_SIZE 2000000

/** The longest piece (one run of letters, digits, symbols or spaces) that BPE encodes. */
#define RW_TOKENIZER_MAX_PIECE_BYTES 16777216

/** Stands for a token that the vocabulary lacks. */
#define RW_NO_TOKEN (-1)

typedef struct rw_tokenizer rw_tokenizer;

typedef struct rw_tokenizer_options {
    size_t struct_size;
    /** One of:
     *  - "GPT2BPETokenizer": `vocab_file` is a vocab.json, with `merge_file`;
     *  - "BertWordPieceLowerCase", "BertWordPieceCase": a vocab.txt, under Megatron's rules;
     *  - "HuggingFaceWordPieceLowerCase", "HuggingFaceWordPieceCase": the same, under Hugging Face's;
     *  - "HuggingFaceTokenizer": a tokenizer.json, or the folder that holds it;
     *  - "SentencePieceTokenizer", "GPTSentencePieceTokenizer", "Llama2Tokenizer": the same, of that kind;
     *  - "TikTokenizer": a file of ranks, in tiktoken's, Tekken's or Megatron's format;
     *  - "NullTokenizer": decimal ids between spaces, with `vocab_size`. */
    const char *type;
    const char *vocab_file;
    const char *merge_file;
    int32_t extra_ids; /**< Appends the special tokens <extra_id_0>, <extra_id_1> and so on. */
    /** The null tokenizer's size, whose last id ends a document. Also the size of a TikTokenizer that is read
     *  from Megatron's list, where 0 stands for 131072. Others ignore it. */
    int32_t vocab_size;

    /* The rest is for "TikTokenizer", and for what its file does not say. */
    /** How text is split: "v1", "v2", "gpt2", "cl100k", "o200k", "llama3", "llama4", "qwen", or a regular
     *  expression as tiktoken takes it. */
    const char *pattern;
    const char *special_tokens;  /**< Their spellings, in the order of their ids, with spaces between. */
    int32_t special_token_count; /**< How many ids come before Megatron's list; 0 stands for 1000. */
} rw_tokenizer_options;
#define RW_TOKENIZER_OPTIONS_INIT RW_INIT(rw_tokenizer_options)

/** Loads a tokenizer. Release `*out` with rw_tokenizer_destroy(); it is NULL on failure.
 *  RW_ERR_UNSUPPORTED names a kind of tokenizer that rankwise lacks. */
RW_API RW_NODISCARD rw_status rw_tokenizer_create(const rw_tokenizer_options *options, rw_tokenizer **out);
RW_API void rw_tokenizer_destroy(rw_tokenizer *tokenizer);

/** The whole tokenizer as bytes, for a process that cannot read its files. They belong to `tokenizer`. */
RW_API const void *rw_tokenizer_image(const rw_tokenizer *tokenizer, size_t *bytes);

/** The inverse of rw_tokenizer_image(). */
RW_API RW_NODISCARD rw_status rw_tokenizer_from_image(const void *image, size_t bytes, rw_tokenizer **out);

/** The type name that it was created with. */
RW_API const char *rw_tokenizer_type(const rw_tokenizer *tokenizer);

/** One more than the largest id, special and extra ids included. */
RW_API int32_t rw_tokenizer_vocab_size(const rw_tokenizer *tokenizer);

/** Rounds `vocab_size` up to a multiple of `divisible_by` (Megatron uses 128) times `tensor_parallel_size`.
 */
RW_API RW_NODISCARD rw_status rw_padded_vocab_size(int64_t vocab_size, int64_t divisible_by,
                                                   int tensor_parallel_size, int64_t *out);

typedef enum rw_special_token {
    RW_TOKEN_EOD = 0, /**< Ends a document. */
    RW_TOKEN_BOS = 1,
    RW_TOKEN_EOS = 2,
    RW_TOKEN_UNK = 3,
    RW_TOKEN_PAD = 4,
    RW_TOKEN_CLS = 5,
    RW_TOKEN_SEP = 6,
    RW_TOKEN_MASK = 7,
} rw_special_token;

/** The id that plays `role`, or RW_NO_TOKEN. */
RW_API int32_t rw_tokenizer_special_id(const rw_tokenizer *tokenizer, rw_special_token role);

/** The id of <extra_id_INDEX>, or RW_NO_TOKEN if `index` is not below the options' `extra_ids`. */
RW_API int32_t rw_tokenizer_extra_id(const rw_tokenizer *tokenizer, int32_t index);

/** The id of the token made of these bytes, or RW_NO_TOKEN. A byte-level token is the text that it stands
 *  for, as in " world"; any other is spelled as in its file, as in "##ing". */
RW_API int32_t rw_tokenizer_find(const rw_tokenizer *tokenizer, const char *token, size_t bytes);

/** The inverse of rw_tokenizer_find(), or NULL if there is no such token. The bytes belong to `tokenizer`,
 *  and do not end in a NUL. The null tokenizer has no tokens. */
RW_API const char *rw_tokenizer_token(const rw_tokenizer *tokenizer, int32_t id, size_t *bytes);

/** Flags for encoding, to be or-ed together. With none, no special id is added or recognised. */
enum {
    RW_ENCODE_ALLOW_SPECIAL = 1, /**< A special token spelled out in the text becomes its id. */
    RW_ENCODE_ADD_SPECIAL = 2,   /**< Frames the ids as the model expects, as in [CLS] ... [SEP]. */
    RW_ENCODE_APPEND_EOD = 4,    /**< Ends with RW_TOKEN_EOD's id; an error if there is none. */
};

/** How many ids a buffer must hold to encode any text of `bytes`: a few more than `bytes`, or than
 *  three times that where NFC may lengthen the text. */
RW_API size_t rw_tokenizer_capacity(const rw_tokenizer *tokenizer, size_t bytes);

/** Encodes UTF-8 text into `ids`, which holds `capacity` ids, at least rw_tokenizer_capacity(). Ids past
 *  `*count` may be overwritten too. BPE keeps bytes that are not UTF-8, and WordPiece drops them. */
RW_API RW_NODISCARD rw_status rw_tokenizer_encode(const rw_tokenizer *tokenizer, const char *text,
                                                  size_t bytes, unsigned flags, int32_t *ids, size_t capacity,
                                                  size_t *count);

/** One text of a batch, and where its ids go. */
typedef struct rw_encode_job {
    const char *text;
    size_t bytes;
    int32_t *ids;
    size_t capacity;
    size_t count; /**< Set by the call. */
} rw_encode_job;

/** rw_tokenizer_encode() for each job, on `threads` threads; 0 stands for rw_cpu_count(). A failure names
 *  the first text that failed. */
RW_API RW_NODISCARD rw_status rw_tokenizer_encode_batch(const rw_tokenizer *tokenizer, rw_encode_job *jobs,
                                                        size_t count, unsigned flags, int threads);

/** Flags for decoding. */
enum {
    RW_DECODE_SKIP_SPECIAL = 1, /**< Leaves special tokens out. */
};

/** Turns ids into text, which ends in a NUL that `*bytes` does not count; `bytes` may be NULL. Release
 *  `*text` with rw_free(). Byte-level BPE gives back the bytes that it encoded, so a slice of ids may end
 *  inside a character. The 8192 ids after the vocabulary, which a padded model can sample, give nothing. */
RW_API RW_NODISCARD rw_status rw_tokenizer_decode(const rw_tokenizer *tokenizer, const int32_t *ids,
                                                  size_t count, unsigned flags, char **text, size_t *bytes);

#ifdef __cplusplus
}
#endif

#endif
