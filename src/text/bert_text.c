#include "text/bert_text.h"

#include "base/memory.h"
#include "text/utf8.h"

#include <stdlib.h>
#include <utf8proc.h>

#define CAPITAL_SIGMA 0x3A3
#define FINAL_SIGMA 0x3C2
#define CAPITAL_I_WITH_DOT 0x130
#define COMBINING_DOT_ABOVE 0x307

typedef struct range {
    int32_t first, last;
} range;

/* Hugging Face's tokenizers classifies by Unicode 8. These stretches hold the punctuation, marks and format
 * characters of later versions, and none that it knows. A test compares every code point. */
static const range after_unicode_8[] = {
    {0x05C8, 0x05C9},   {0x061D, 0x061D},   {0x07FD, 0x07FD},   {0x0890, 0x08E2},   {0x09FD, 0x09FE},
    {0x0A76, 0x0A76},   {0x0AFA, 0x0AFF},   {0x0B53, 0x0B55},   {0x0C04, 0x0C3C},   {0x0C77, 0x0C77},
    {0x0C84, 0x0C84},   {0x0D00, 0x0D00},   {0x0D3B, 0x0D3C},   {0x0D81, 0x0D81},   {0x0EBA, 0x0EBA},
    {0x0ECE, 0x0ECE},   {0x180F, 0x1886},   {0x1ABF, 0x1AF0},   {0x1B4E, 0x1B4F},   {0x1B7D, 0x1B7F},
    {0x1DF6, 0x1DFB},   {0x2E43, 0x2E63},   {0xA82C, 0xA82C},   {0xA8C5, 0xA8C5},   {0xA8FF, 0xA8FF},
    {0xA9BD, 0xA9BD},   {0x10D24, 0x10F89}, {0x11070, 0x11074}, {0x110C2, 0x110CD}, {0x111CF, 0x111CF},
    {0x1123E, 0x11241}, {0x1133B, 0x1133B}, {0x113BB, 0x1145E}, {0x11660, 0x1166C}, {0x116B9, 0x116B9},
    {0x1182F, 0x11FFF}, {0x12FF1, 0x1612F}, {0x16D6D, 0x16F4F}, {0x16FE2, 0x16FE4}, {0x1CF00, 0x1D128},
    {0x1D25B, 0x1D25C}, {0x1E000, 0x1E6F5}, {0x1E944, 0x1E95F},
};

/* It decomposes by Unicode 9. These stretches hold the marks that only later versions sort. */
static const range after_unicode_9[] = {
    {0x07FD, 0x07FD},   {0x0897, 0x08D3},   {0x09FE, 0x09FE},   {0x0C3C, 0x0C3C},   {0x0D3B, 0x0D3C},
    {0x0EBA, 0x0EBA},   {0x1715, 0x1715},   {0x1ABF, 0x1AFF},   {0x1DF6, 0x1DFA},   {0xA82C, 0xA82C},
    {0x10D24, 0x10F85}, {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x113CE, 0x113D0}, {0x1145E, 0x1145E},
    {0x11839, 0x11A99}, {0x11D42, 0x1612F}, {0x16FF0, 0x16FF1}, {0x1E08F, 0x1E6F5},
};

static int compare_to_range(const void *code, const void *element)
{
    const range *span = element;
    return (*(const int32_t *)code > span->last) - (*(const int32_t *)code < span->first);
}

#define IN_RANGES(code, ranges)                                                                              \
    (bsearch(&(code), ranges, RWI_COUNT(ranges), sizeof(range), compare_to_range) != NULL)

bool rwi_is_after_unicode_9(int32_t code)
{
    return IN_RANGES(code, after_unicode_9);
}

static bool is_punctuation(utf8proc_category_t category)
{
    return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

static utf8proc_category_t category_under(const rwi_bert_rules *rules, int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    if (rules->megatron || code < after_unicode_8[0].first)
        return category;
    if (code == 0x166D || code == 0x111C9)
        return UTF8PROC_CATEGORY_PO;
    if (code == 0x1734 || code == 0x1171E)
        return UTF8PROC_CATEGORY_MN;
    bool matters =
        is_punctuation(category) || category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_CF;
    return matters && IN_RANGES(code, after_unicode_8) ? UTF8PROC_CATEGORY_CN : category;
}

bool rwi_bert_drops(const rwi_bert_rules *rules, int32_t code)
{
    if (!rules->drop_controls || code == '\t' || code == '\n' || code == '\r')
        return false;
    utf8proc_category_t category = category_under(rules, code);
    return code == RWI_REPLACEMENT_CHARACTER || category == UTF8PROC_CATEGORY_CC ||
           category == UTF8PROC_CATEGORY_CF || (category == UTF8PROC_CATEGORY_CO && !rules->megatron);
}

bool rwi_bert_isolates(const rwi_bert_rules *rules, int32_t code)
{
    static const range ideographs[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                       {0x20000, 0x2A6DF}, {0x2A700, 0x2CEAF}, {0x2F800, 0x2FA1F}};
    if (!rules->isolate_ideographs || code < ideographs[0].first)
        return false;
    bool hugging_face_gap = code >= 0x2B820 && code <= 0x2B91F;
    return IN_RANGES(code, ideographs) && (rules->megatron || !hugging_face_gap);
}

bool rwi_bert_is_punctuation(const rwi_bert_rules *rules, int32_t code)
{
    if (code >= 0x80)
        return is_punctuation(category_under(rules, code));
    return (code >= '!' && code <= '/') || (code >= ':' && code <= '@') || (code >= '[' && code <= '`') ||
           (code >= '{' && code <= '~');
}

bool rwi_is_case_ignorable(int32_t code)
{
    static const range inside_words[] = {
        {0x27, 0x27},     {0x2E, 0x2E},     {0x3A, 0x3A},     {0xB7, 0xB7},
        {0x387, 0x387},   {0x55F, 0x55F},   {0x5F4, 0x5F4},   {0x2018, 0x2019},
        {0x2024, 0x2024}, {0x2027, 0x2027}, {0xFE13, 0xFE13}, {0xFE52, 0xFE52},
        {0xFE55, 0xFE55}, {0xFF07, 0xFF07}, {0xFF0E, 0xFF0E}, {0xFF1A, 0xFF1A}};
    utf8proc_category_t category = utf8proc_category(code);
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
           category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
           category == UTF8PROC_CATEGORY_SK || IN_RANGES(code, inside_words);
}

static bool is_cased(int32_t code)
{
    static const range others[] = {{0xAA, 0xAA},      {0xBA, 0xBA},       {0x2160, 0x217F},
                                   {0x24B6, 0x24E9},  {0x1F130, 0x1F149}, {0x1F150, 0x1F169},
                                   {0x1F170, 0x1F189}};
    utf8proc_category_t category = utf8proc_category(code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT) || IN_RANGES(code, others);
}

/* Whether the first (or last) character of the text that has a say in a sigma's form is cased. */
static bool neighbour_is_cased(const rwi_bert_rules *rules, const uint8_t *text, size_t bytes, bool last)
{
    while (bytes > 0) {
        rwi_char near = last ? rwi_utf8_last(text, bytes) : rwi_utf8_first(text, bytes);
        if (!rwi_is_case_ignorable(near.code) && !rwi_bert_drops(rules, near.code))
            return is_cased(near.code);
        text += last ? 0 : near.bytes;
        bytes -= near.bytes;
    }
    return false;
}

/* Appends the character's canonical decomposition, with its accents marked as stripped. */
static size_t decompose(const rwi_bert_rules *rules, int32_t code, rwi_bert_char *out)
{
    int32_t parts[RWI_BERT_MAX_EXPANSION / 2] = {code};
    utf8proc_ssize_t count = 1;
    if (rules->megatron || code != 0x11938) /* Newer than Hugging Face's decompositions. */
        count = utf8proc_decompose_char(code, parts, RWI_COUNT(parts), UTF8PROC_DECOMPOSE, NULL);
    for (utf8proc_ssize_t i = 0; i < count; i++) {
        out[i].code = category_under(rules, parts[i]) == UTF8PROC_CATEGORY_MN ? -1 : parts[i];
        out[i].mark_order = utf8proc_get_property(parts[i])->combining_class;
        if (out[i].mark_order && !rules->megatron && rwi_is_after_unicode_9(parts[i]))
            out[i].mark_order = 0;
    }
    return (size_t)RWI_MAX(count, 0);
}

/* Megatron lowercases before it decomposes and Hugging Face after; for no character does the order matter. */
size_t rwi_bert_normalize(const rwi_bert_rules *rules, const uint8_t *text, size_t bytes, size_t at,
                          rwi_bert_char out[RWI_BERT_MAX_EXPANSION])
{
    rwi_char raw = rwi_utf8_first(text + at, bytes - at);
    size_t end = at + raw.bytes, count = 0;
    int32_t cased[2] = {raw.code, -1};
    if (rules->lowercase) {
        cased[0] = utf8proc_tolower(raw.code);
        if (raw.code == CAPITAL_I_WITH_DOT)
            cased[1] = COMBINING_DOT_ABOVE;
        if (raw.code == CAPITAL_SIGMA && rules->megatron && neighbour_is_cased(rules, text, at, true) &&
            !neighbour_is_cased(rules, text + end, bytes - end, false))
            cased[0] = FINAL_SIGMA;
    }
    for (size_t i = 0; i < RWI_COUNT(cased) && cased[i] >= 0; i++) {
        if (rules->strip_accents)
            count += decompose(rules, cased[i], out + count);
        else
            out[count++] = (rwi_bert_char){cased[i], 0};
    }
    return count;
}
