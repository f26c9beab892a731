/** @file
 *  Tokenizers: byte-level BPE, SentencePiece's BPE, WordPiece and the null tokenizer. See docs/data.md.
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

/** ### The tokenizers that are tested
 *
 *  - GPT-2, RoBERTa, Whisper, SmolLM2, GPT-NeoX and Pythia, DeepSeek, BERT: loaded from `tokenizer.json`,
 *    and compared with `tokenizers`.
 *  - Llama 3 and 4: loaded from Meta's `tokenizer.model`, or `tokenizer.json`, and compared with Meta's
 *    code; for Llama 3 also `tokenizers`, on the file that `transformers` converts.
 *  - cl100k, o200k, Qwen: loaded from a rank file, or `tokenizer.json`, and compared with tiktoken; the
 *    `tokenizer.json` of each only on a stand-in.
 *  - Tekken: loaded from `tekken.json`, and compared with tiktoken.
 *  - Mistral v1: loaded from `tokenizer.json`, and compared with `sentencepiece` and `tokenizers`, on a
 *    file converted from its `.model`.
 *  - Llama 2, Gemma, OLMo 2, Qwen 3.5, Nemotron: loaded from `tokenizer.json`, or Megatron's list, and
 *    compared with only a stand-in.
 *
 *  A stand-in has the family's pattern and settings over a small vocabulary that the test makes.
 *
 *  The two WordPieces differ. Megatron's own turns a word into `[UNK]` past 200 characters, keeps
 *  private-use characters, lowercases a capital sigma that ends a word to a final sigma, takes punctuation
 *  and accents from the installed Unicode, and appends `[BOS]` and `[EOS]` to the vocabulary. Hugging
 *  Face's has a limit of 100 characters, drops private-use characters, gives an ordinary sigma, follows
 *  Unicode 8, and appends nothing.
 *
 *  Character classes come from the installed utf8proc, or from PCRE2 for its patterns. A character newer
 *  than their Unicode version counts as unassigned, so its ids may differ from a peer's, or on another
 *  machine. A token file is free of that. NFC leaves the marks that came after Unicode 9 alone, as
 *  `tokenizers` does.
 */

/** ### The roles of special tokens
 *
 *  Beside a file named `tokenizer.json`, the `tokenizer_config.json` names the roles, as does the
 *  `special_tokens_map.json` of an older folder, and `eod` is its `eos_token`. For SmolLM2-Instruct that
 *  is `<|im_end|>`, and not `<|endoftext|>`. A role that no file names goes to the first of these
 *  spellings that the vocabulary has, added tokens first:
 *
 *  - eod: `<|endoftext|>`, `</s>`, `<|end_of_text|>`
 *  - bos: `[BOS]`, `<s>`, `<|endoftext|>`, `<|begin_of_text|>`
 *  - eos: `[EOS]`, `</s>`, `<|endoftext|>`, `<|end_of_text|>`
 *  - unk: `[UNK]`, `<unk>`
 *  - pad: `[PAD]`, `<pad>`
 *  - cls: `[CLS]`, `<cls>`, `<s>`
 *  - sep: `[SEP]`, `<sep>`, `</s>`
 *  - mask: `[MASK]`, `<mask>`
 */

/** ### Vocabulary files
 *
 *  Files are UTF-8. A byte-order mark, CRLF, blanks around a line and a missing final newline change
 *  nothing. UTF-16, a compressed file, a Git LFS pointer and SentencePiece's `.model` are refused by name,
 *  and any other invalid or NUL byte by its line.
 *
 *  - **`merges.txt`** may lack its `#version` line, and may have blank lines. It is refused as cut short
 *    if the vocabulary has an ordinary token that joins two others, and that no merge makes.
 *  - **`vocab.txt`** gives ids by line number. So a blank line before the last token takes an id, with a
 *    warning.
 *
 *  In a `tokenizer.json`, only `truncation` and `padding` are ignored. Whatever else this list lacks is
 *  refused by name, such as Unigram, WordLevel, `dropout` and NFKC.
 *
 *  - Model: for byte-level BPE, `ignore_merges`, `unk_token`, `fuse_unk`; for SentencePiece's BPE,
 *    `byte_fallback`; for WordPiece, `unk_token`, the prefix, the longest word.
 *  - Normalizer: for byte-level BPE, `NFC`; for SentencePiece's BPE, `Prepend` and `Replace`, for
 *    `U+2581`; for WordPiece, `BertNormalizer`.
 *  - Pre-tokenizer: for byte-level BPE, any `Digits` and `Split` stages, then `ByteLevel`; for
 *    SentencePiece's BPE, `Metaspace`, or Gemma's `Split`; for WordPiece, `BertPreTokenizer`.
 *  - Decoder: for byte-level BPE, `ByteLevel`; for SentencePiece's BPE, `Replace` or `Metaspace`,
 *    `ByteFallback`, `Fuse`, `Strip`; for WordPiece, `WordPiece`, with `cleanup`.
 *
 *  These rules also hold:
 *
 *  - **A `Split`** has a regular expression, and is `Isolated`, or `Removed` and inverted.
 *  - **The post-processor** is `ByteLevel`, BERT's, RoBERTa's or a template. Only one may add tokens.
 *  - **Added tokens** follow `special`, `lstrip`, `rstrip`, `single_word` and `normalized`. As in
 *    `tokenizers`, those that the model lacks take the next ids, whatever ids the file lists. A file is
 *    refused if such an id is already taken.
 *  - **A byte that has no token** vanishes, as in `tokenizers`, unless there is an `unk_token`. SmolLM2
 *    lacks 21 bytes.
 *  - **Decoding** differs from `tokenizers` only where that would not give the text back. A file with no
 *    decoder gets its model's usual one, an added token with an accent is not read as byte-level spelling,
 *    and one that the model has too is not normalised.
 */

/** ### Files of ranks, and their patterns
 *
 *  "TikTokenizer" reads three formats:
 *
 *  - Lines of base64 and a rank: a `.tiktoken`, or Llama 3's or 4's `tokenizer.model`. The pattern is a
 *    known file's own; any other needs `--tiktoken-pattern`. The special tokens are a known file's own, or
 *    `--tiktoken-special-tokens`; they follow the ranks.
 *  - `tekken.json`, which has its own pattern and special tokens.
 *  - Megatron's JSON list. The pattern is `v2`, or `--tiktoken-pattern`. The special tokens are Megatron's
 *    seven, or `--tiktoken-special-tokens`; they begin the first `--tiktoken-num-special-tokens` (1,000)
 *    of `--vocab-size` (131,072) ids.
 *
 *  The known files are r50k, p50k, cl100k, o200k, Llama 3's, Llama 4's and Qwen's, which also gets NFC.
 *  They are recognised by content, under any name, and one that is cut short is refused. Llama's special
 *  tokens are spelled as in `llama-models` 0.3.0.
 *
 *  The patterns of the families above have code of their own. Any other goes through PCRE2, which is
 *  several times slower, and takes as long as the pattern makes it backtrack. With `--input-format whole`,
 *  a file must then fit in `--max-line-bytes`. A pattern is refused where PCRE2 might read it differently
 *  from the engine that it was written for:
 *
 *  - Followed: classes, ranges, `.`, `$`, `\s`, `\d`, general categories and scripts. Refused: nested
 *    classes, `&&`, `^`, `\w`, `\b` and other escapes.
 *  - Followed: greedy, lazy and possessive repeats. Refused: `{,n}`; in a `tokenizer.json`, `{n,m}+` and
 *    `{n}?`.
 *  - Followed: groups, atomic groups, lookahead and lookbehind. Refused: back-references, and a pattern
 *    that can match an empty text.
 *  - Followed: `(?i:...)` around ASCII. Refused: other flags; inside it, properties and pairs such as
 *    `ss`.
 */

/** ### How encoding is fast
 *
 *  Text is classified 64 bytes at a time into bit masks (with AVX2 where there is one, and by table
 *  elsewhere), and the pieces follow from arithmetic on those. Words with other than ASCII are split a
 *  character at a time.
 *
 *  A piece's ids come from a cache, so only new pieces are merged or matched. Byte-level BPE merges 32 of
 *  those at a time, so that their waits for memory overlap, and it fills the first thread's cache with its
 *  first 65,536 tokens as it loads. The cache takes 6 MiB for each thread that encodes at once, and never
 *  grows. Text whose words do not repeat gains nothing from it, and is many times slower than prose.
 *
 *  A piece takes O(n log n) time, and 24 bytes for each of its bytes.
 */

#endif
