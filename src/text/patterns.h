/* Recognising the regular expressions that split.h has by hand. */
#ifndef RWI_TEXT_PATTERNS_H
#define RWI_TEXT_PATTERNS_H

#include "text/regex.h"
#include "text/split.h"

#define RWI_GPT2_PATTERN ((rwi_pattern){.shape = RWI_SHAPE_GPT2})

/* NULL if there is none. */
const rwi_pattern *rwi_pattern_named(const char *name);
const rwi_pattern *rwi_pattern_matching(const char *regex, rwi_dialect dialect);

/* The pattern that splits as these stages of a tokenizer.json do in turn, or NULL. */
const rwi_pattern *rwi_pattern_of_stages(const char *const *regexes, size_t count);

extern const char rwi_gpt2_regex[];

#endif
