/* Truth values, integers and choices. */
#include "env/reader.h"

#include "base/memory.h"

#include <rankwise/env.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define TRUTH_REMEDY "use 1, true, yes or on, or else 0, false, no or off"

static bool read_truth(const char *text, bool *out)
{
    static const char *const words[][2] = {{"0", "1"}, {"false", "true"}, {"f", "t"},
                                           {"n", "y"}, {"no", "yes"},     {"off", "on"}};
    for (size_t i = 0; i < RWI_COUNT(words); i++) {
        for (int truth = 0; truth < 2; truth++) {
            if (strcasecmp(text, words[i][truth]) == 0) {
                *out = truth;
                return true;
            }
        }
    }
    return false;
}

rw_status rw_bool_parse(const char *text, bool *out)
{
    RWI_REQUIRE(text);
    RWI_REQUIRE(out);
    if (!read_truth(text, out))
        return rwi_fail(RW_ERR_INVALID, "\"%s\" is not a truth value; " TRUTH_REMEDY, text);
    return RW_OK;
}

rw_status rw_env_flag(const char *name, bool fallback, bool *out)
{
    RWI_REQUIRE(name);
    RWI_REQUIRE(out);
    const char *text = getenv(name);
    *out = fallback;
    if (text && !read_truth(text, out))
        return rwi_fail(RW_ERR_INVALID, "%s is \"%s\", not a truth value; " TRUTH_REMEDY, name, text);
    return RW_OK;
}

rw_status rwi_env_parse_int(const char *name, const char *text, int64_t *out)
{
    char *end;
    errno = 0;
    *out = strtoll(text, &end, 10);
    if (end == text || end[strspn(end, " \t\n\v\f\r")])
        return rwi_fail(RW_ERR_INVALID, "%s is \"%.200s\"; set it to a whole number, or unset it", name,
                        text);
    if (errno == ERANGE)
        return rwi_fail(RW_ERR_INVALID, "%s is %.200s, which does not fit in 64 bits; correct it", name,
                        text);
    return RW_OK;
}

rw_status rw_env_int(const char *const *names, size_t count, int64_t fallback, int64_t *out)
{
    RWI_REQUIRE(out);
    *out = fallback;
    for (size_t i = 0; i < count; i++) {
        RWI_REQUIRE(names && names[i]);
        const char *text = getenv(names[i]);
        int64_t value = -1;
        if (text)
            RWI_TRY(rwi_env_parse_int(names[i], text, &value));
        if (value >= 0) {
            *out = value;
            break;
        }
    }
    return RW_OK;
}

rw_status rw_env_choice(const char *name, const char *fallback, const char *const *choices, size_t count,
                        const char **out)
{
    RWI_REQUIRE(name);
    RWI_REQUIRE(out);
    const char *text = getenv(name);
    *out = text ? text : fallback;
    if (!text || count == 0)
        return RW_OK;

    char listed[RWI_MESSAGE_BYTES / 2] = "";
    for (size_t i = 0; i < count; i++) {
        RWI_REQUIRE(choices && choices[i]);
        if (strcmp(text, choices[i]) == 0)
            return RW_OK;
        size_t used = strlen(listed);
        snprintf(listed + used, sizeof listed - used, "%s%s", i ? ", " : "", choices[i]);
    }
    *out = fallback;
    return rwi_fail(RW_ERR_INVALID, "%s is \"%.200s\"; choose one of: %s", name, text, listed);
}
