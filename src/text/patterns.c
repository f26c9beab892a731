#include "text/patterns.h"

#include "base/memory.h"

#include <string.h>

/* clang-format off */
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define WHITESPACE "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define CAPITAL "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define SMALL "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define LLAMA(digits) CONTRACTION "|" LEAD "\\p{L}+|" digits "|" SYMBOLS "[\\r\\n]*|" WHITESPACE
#define CASED(ending, digits) \
    LEAD CAPITAL "*" SMALL "+" ending "|" LEAD CAPITAL "+" SMALL "*" ending "|" digits "|" SYMBOLS "[\\r\\n/]*|" WHITESPACE

const char rwi_gpt2_regex[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+|" SYMBOLS "|\\s+(?!\\S)|\\s+";

static const struct known {
    const char *name, *regex;
    rwi_pattern pattern;
    bool only_tiktoken; /* In a tokenizer.json, the same text means something else. */
} known[] = {
    {"gpt2", rwi_gpt2_regex, .pattern = {.shape = RWI_SHAPE_GPT2}},
    {"r50k", "'(?:[sdmt]|ll|ve|re)| ?\\p{L}++| ?\\p{N}++|" SYMBOLS "+|\\s++$|\\s+(?!\\S)|\\s",
     .pattern = {.shape = RWI_SHAPE_GPT2}, .only_tiktoken = true},
    {"llama3", LLAMA("\\p{N}{1,3}"), .pattern = {RWI_SHAPE_LLAMA, 3, .contractions = true}},
    {NULL, "'(?i:[sdmt]|ll|ve|re)|" LEAD "+\\p{L}+|\\p{N}{1,3}|" SYMBOLS "+[\\r\\n]*|\\s*[\\r\\n]|\\s+(?!\\S)|\\s+",
     .pattern = {RWI_SHAPE_LLAMA, 3, .contractions = true}},
    {"cl100k", "'(?i:[sdmt]|ll|ve|re)|" LEAD "+\\p{L}++|\\p{N}{1,3}+|" SYMBOLS "+[\\r\\n]*+|\\s++$|\\s*[\\r\\n]|\\s+(?!\\S)|\\s",
     .pattern = {RWI_SHAPE_LLAMA, 3, .contractions = true, .keeps_final_white = true}, .only_tiktoken = true},
    {"qwen", LLAMA("\\p{N}"), .pattern = {RWI_SHAPE_LLAMA, 1, .contractions = true}},
    {NULL, CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" WHITESPACE,
     .pattern = {RWI_SHAPE_LLAMA, 1, .contractions = true, .marks_are_letters = true}},
    {"v1", LEAD "+\\p{L}+|\\p{N}|" SYMBOLS "+[\\r\\n]*|\\s*[\\r\\n]|\\s+(?!\\S)|\\s+",
     .pattern = {RWI_SHAPE_LLAMA, .max_digits = 1}},
    {"v2", CASED("", "\\p{N}"), .pattern = {RWI_SHAPE_CASED, .max_digits = 1}},
    {"o200k", CASED(CONTRACTION "?", "\\p{N}{1,3}"), .pattern = {RWI_SHAPE_CASED, 3, .contractions = true}},
    {"llama4", CASED(CONTRACTION "?", "\\p{N}{1,3}"), .pattern = {RWI_SHAPE_CASED, 3, .contractions = true}},
};

static const struct chain {
    size_t count;
    const char *regexes[3];
    rwi_pattern pattern;
} chains[] = {
    {2, {"\\p{N}", rwi_gpt2_regex}, {RWI_SHAPE_GPT2, .max_digits = 1}},
    {3, {"\\p{N}{1,3}", "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+",
         "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|"
         " ?[\\p{P}\\p{S}]+[\\r\\n]*|" WHITESPACE},
     {RWI_SHAPE_DEEPSEEK, .max_digits = 3}},
};
/* clang-format on */

/* Some files have \r and \n as the characters themselves. */
static bool is_same_regex(const char *given, const char *ours)
{
    for (; *given; given++) {
        const char *escape = *given == '\r' ? "\\r" : *given == '\n' ? "\\n" : NULL;
        if (escape ? strncmp(ours, escape, 2) != 0 : *given != *ours)
            return false;
        ours += escape ? 2 : 1;
    }
    return *ours == '\0';
}

const rwi_pattern *rwi_pattern_named(const char *name)
{
    for (size_t i = 0; i < RWI_COUNT(known); i++) {
        if (known[i].name && strcmp(name, known[i].name) == 0)
            return &known[i].pattern;
    }
    return NULL;
}

const rwi_pattern *rwi_pattern_matching(const char *regex, rwi_dialect dialect)
{
    for (size_t i = 0; i < RWI_COUNT(known); i++) {
        if ((dialect == RWI_DIALECT_TIKTOKEN || !known[i].only_tiktoken) &&
            is_same_regex(regex, known[i].regex))
            return &known[i].pattern;
    }
    return NULL;
}

const rwi_pattern *rwi_pattern_of_stages(const char *const *regexes, size_t count)
{
    for (const struct chain *chain = chains; chain < chains + RWI_COUNT(chains); chain++) {
        size_t same = 0;
        while (count == chain->count && same < count && is_same_regex(regexes[same], chain->regexes[same]))
            same++;
        if (same == chain->count)
            return &chain->pattern;
    }
    return count == 1 ? rwi_pattern_matching(regexes[0], RWI_DIALECT_TOKENIZERS) : NULL;
}
