#include "text/rank_files.h"

#include "base/memory.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define HEAD_RANKS 1000

/* clang-format off */
static const rwi_special_run gpt2[] = {{"<|endoftext|>", .id = 50256}, {0}};

static const rwi_special_run cl100k[] = {
    {"<|endoftext|> <|fim_prefix|> <|fim_middle|> <|fim_suffix|>", .id = 100257},
    {"<|endofprompt|>", .id = 100276},
    {0}};

static const rwi_special_run o200k[] = {{"<|endoftext|>", .id = 199999}, {"<|endofprompt|>", .id = 200018}, {0}};

static const rwi_special_run llama3[] = {
    {.names = "<|begin_of_text|> <|end_of_text|> <|reserved_special_token_0|> <|reserved_special_token_1|> "
              "<|finetune_right_pad_id|> <|step_id|> <|start_header_id|> <|end_header_id|> <|eom_id|> <|eot_id|> "
              "<|python_tag|> <|image|>"},
    {"<|reserved_special_token_", .first = 2, .end = 246},
    {0}};

static const rwi_special_run llama4[] = {
    {.names = "<|begin_of_text|> <|end_of_text|> <|fim_prefix|> <|fim_middle|> <|fim_suffix|> <|header_start|> "
              "<|header_end|> <|eom|> <|eot|> <|step|>"},
    {"<|text_post_train_reserved_special_token_", .end = 6},
    {.names = "<|python_start|> <|python_end|> <|finetune_right_pad|>"},
    {"<|text_post_train_reserved_special_token_", .first = 8, .end = 69},
    {.names = "<|image_start|> <|image_end|>"},
    {"<|vision_reserved_special_token_", .end = 2},
    {.names = "<|tile_x_separator|> <|tile_y_separator|>"},
    {"<|vision_reserved_special_token_", .first = 2, .end = 6},
    {.names = "<|image|> <|vision_reserved_special_token_6|> <|patch|>"},
    {"<|vision_reserved_special_token_", .first = 7, .end = 1048},
    {"<|reasoning_reserved_special_token_", .end = 8},
    {.names = "<|reasoning_thinking_start|> <|reasoning_thinking_end|>"},
    {"<|reserved_special_token_", .end = 904},
    {0}};

static const rwi_special_run qwen[] = {
    {.names = "<|endoftext|> <|im_start|> <|im_end|>"}, {"<|extra_", .end = 205}, {0}};
/* clang-format on */

static const rwi_rank_file known[] = {
    {"gpt2", 50256, 0xA4FFC0B92E2D1AD0u, 0x2050188AB75C2F81u, gpt2, false}, /* r50k_base */
    {"gpt2", 50280, 0xA4FFC0B92E2D1AD0u, 0x34DB5FD43F316CAFu, gpt2, false}, /* p50k_base */
    {"cl100k", 100256, 0x6FA8D27112F70922u, 0x235E11C8236ADE48u, cl100k, false},
    {"llama3", 128000, 0x6FA8D27112F70922u, 0x0FCF1FC59D821E2Cu, llama3, false},
    {"qwen", 151643, 0x0F3F4302A05A3251u, 0x9FC9248C6431EBAAu, qwen, true},
    {"o200k", 199998, 0x93064C231AFB5A3Eu, 0x1CBFC6DFEF59CD9Fu, o200k, false},
    {"llama4", 200000, 0x6C878A78EA6D17B1u, 0xDB5A4E70E0418710u, llama4, false},
};

/* Each token is hashed with its rank. Their sum does not depend on how the file orders or ends its lines. */
static uint64_t hash_ranks(const rwi_vocab *vocab, size_t end)
{
    uint64_t sum = 0;
    for (size_t id = 0; id < RWI_MIN(end, vocab->size); id++) {
        const rwi_token *token = &vocab->tokens[id];
        sum += token->present ? XXH3_64bits_withSeed(vocab->spellings + token->offset, token->bytes, id) : 0;
    }
    return sum;
}

rw_status rwi_recognize_rank_file(const rwi_vocab *vocab, const char *pattern, const rwi_rank_file **out)
{
    uint64_t head_hash = hash_ranks(vocab, HEAD_RANKS), hash = hash_ranks(vocab, SIZE_MAX);
    const rwi_rank_file *longer = NULL;
    for (*out = known; *out < known + RWI_COUNT(known); ++*out) {
        if ((*out)->hash == hash)
            return RW_OK;
        if (!longer && (*out)->head_hash == head_hash && (*out)->rank_count > vocab->slots_used &&
            (!pattern || strcmp(pattern, (*out)->pattern) == 0))
            longer = *out;
    }
    *out = NULL;
    if (longer)
        return rwi_fail(
            RW_ERR_FORMAT,
            "it begins like the file of %s, but has %zu ranks of %zu, so it seems cut short; fetch it "
            "again, or if it is meant so, give --tiktoken-pattern as a regular expression",
            longer->pattern, vocab->slots_used, longer->rank_count);
    return pattern
               ? RW_OK
               : rwi_fail(RW_ERR_INVALID, "a rank file does not say how text is split, and this is none that "
                                          "rankwise knows; " RWI_PATTERN_CHOICE);
}
