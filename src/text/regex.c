#include "text/regex.h"

#include "base/memory.h"
#include "text/refusal.h"

#include <stdlib.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Enough to go back and forth several times over the longest piece. */
#define MAX_STEPS 200000000
#define FIRST_STACK_BYTES ((size_t)32 << 10)
#define MAX_STACK_BYTES ((size_t)64 << 20)
#define MESSAGE_BYTES 128

struct rwi_regex {
    pcre2_code *code;
};

struct rwi_regex_scratch {
    pcre2_match_data *match;
    pcre2_match_context *context;
    pcre2_jit_stack *stack; /* NULL where PCRE2 has no JIT. */
};

static const char *describe(int error, PCRE2_UCHAR message[MESSAGE_BYTES])
{
    pcre2_get_error_message(error, message, MESSAGE_BYTES);
    return (const char *)message;
}

static rw_status compile(const char *pattern, const char *translated, pcre2_code **out)
{
    int error;
    PCRE2_SIZE offset;
    PCRE2_UCHAR message[MESSAGE_BYTES];
    *out = pcre2_compile((PCRE2_SPTR)translated, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP, &error,
                         &offset, NULL);
    if (!*out && error == PCRE2_ERROR_HEAP_FAILED)
        return rwi_fail(RW_ERR_NOMEM, "out of memory for a pattern");
    if (!*out)
        return rwi_refuse("the pattern \"%.200s\", of which PCRE2 says \"%s\",", pattern,
                          describe(error, message));
    /* The engines differ in where they go on after an empty match. */
    uint32_t may_be_empty;
    pcre2_pattern_info(*out, PCRE2_INFO_MATCHEMPTY, &may_be_empty);
    if (may_be_empty)
        return rwi_refuse("the pattern \"%.200s\", which can match an empty text,", pattern);
    pcre2_jit_compile(*out, PCRE2_JIT_COMPLETE); /* Failure only costs speed. */
    return RW_OK;
}

rw_status rwi_regex_create(const char *pattern, rwi_dialect dialect, rwi_regex **out)
{
    char *translated;
    RWI_TRY(rwi_regex_translate(pattern, dialect, &translated));
    rwi_regex *regex = rwi_calloc(1, sizeof *regex);
    rw_status status = regex ? compile(pattern, translated, &regex->code) : RW_ERR_NOMEM;
    free(translated);
    if (status == RW_OK)
        *out = regex;
    else
        rwi_regex_destroy(regex);
    return status;
}

void rwi_regex_destroy(rwi_regex *regex)
{
    if (regex)
        pcre2_code_free(regex->code);
    free(regex);
}

static rw_status create_scratch(rwi_regex_scratch **out)
{
    rwi_regex_scratch *scratch = rwi_calloc(1, sizeof *scratch);
    if (!scratch)
        return RW_ERR_NOMEM;
    *scratch = (rwi_regex_scratch){pcre2_match_data_create(1, NULL), pcre2_match_context_create(NULL),
                                   pcre2_jit_stack_create(FIRST_STACK_BYTES, MAX_STACK_BYTES, NULL)};
    if (!scratch->match || !scratch->context) {
        rwi_regex_scratch_destroy(scratch);
        return rwi_fail(RW_ERR_NOMEM, "out of memory for matching a pattern");
    }
    pcre2_set_match_limit(scratch->context, MAX_STEPS);
    pcre2_set_heap_limit(scratch->context, MAX_STACK_BYTES >> 10);
    pcre2_jit_stack_assign(scratch->context, NULL, scratch->stack);
    *out = scratch;
    return RW_OK;
}

void rwi_regex_scratch_destroy(rwi_regex_scratch *scratch)
{
    if (!scratch)
        return;
    pcre2_match_data_free(scratch->match);
    pcre2_match_context_free(scratch->context);
    pcre2_jit_stack_free(scratch->stack);
    free(scratch);
}

rw_status rwi_regex_find(const rwi_regex *regex, rwi_regex_scratch **scratch, const uint8_t *text,
                         size_t bytes, size_t at, size_t *start, size_t *end)
{
    if (!*scratch)
        RWI_TRY(create_scratch(scratch));
    int found =
        pcre2_match(regex->code, text, bytes, at, PCRE2_NO_UTF_CHECK, (*scratch)->match, (*scratch)->context);
    PCRE2_UCHAR message[MESSAGE_BYTES];
    if (found < 0 && found != PCRE2_ERROR_NOMATCH)
        return rwi_fail(found == PCRE2_ERROR_NOMEMORY ? RW_ERR_NOMEM : RW_ERR_OVERFLOW,
                        "the tokenizer's pattern cannot split this text: %s", describe(found, message));
    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer((*scratch)->match);
    *start = found < 0 ? bytes : ends[0];
    *end = found < 0 ? bytes : ends[1];
    return RW_OK;
}
