/* NAME=value lines that a POSIX shell reads as text. */
#include "base/log.h"
#include "base/memory.h"

#include <rankwise/env.h>

#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_" DIGITS

static bool is_name(const char *name)
{
    return *name && !strchr(DIGITS, *name) && !name[strspn(name, NAME_CHARACTERS)];
}

static bool needs_quotes(const char *value)
{
    for (const char *at = value; *at; at++) {
        if ((unsigned char)*at < 0x80 && !strchr(NAME_CHARACTERS "@%+=:,./-^", *at))
            return true;
    }
    return !*value;
}

static char *quote(const char *value)
{
    /* A single quote takes four characters: close, escape, reopen. */
    char *quoted = rwi_calloc(strlen(value) + 1, 4);
    if (!quoted)
        return NULL;
    char *end = quoted;
    *end++ = '\'';
    for (const char *at = value; *at; at++) {
        if (*at == '\'')
            end = stpcpy(end, "'\\'");
        *end++ = *at;
    }
    *end = '\'';
    return quoted;
}

static rw_status check_style(rw_env_style style)
{
    if (style != RW_ENV_PLAIN && style != RW_ENV_QUOTED && style != RW_ENV_EXPORT)
        return rwi_fail(RW_ERR_INVALID, "%d is not an rw_env_style", (int)style);
    return RW_OK;
}

rw_status rw_env_format_line(rw_variable variable, rw_env_style style, char **line)
{
    RWI_REQUIRE(line);
    *line = NULL;
    RWI_REQUIRE(variable.name);
    RWI_REQUIRE(variable.value);
    RWI_TRY(check_style(style));
    if (!is_name(variable.name))
        return rwi_fail(RW_ERR_INVALID,
                        "\"%s\" cannot name a shell variable; use letters, digits and _, and no digit first",
                        variable.name);

    char *quoted = NULL;
    if (needs_quotes(variable.value)) {
        /* The message leaves the value out, since it may be a secret. */
        if (style == RW_ENV_PLAIN)
            return rwi_fail(RW_ERR_INVALID, "the value of %s %s; ask for quoting to keep it", variable.name,
                            *variable.value ? "has characters that a shell would interpret" : "is empty");
        quoted = quote(variable.value);
        if (!quoted)
            return RW_ERR_NOMEM;
    }
    *line = rwi_format("%s%s=%s\n", style == RW_ENV_EXPORT ? "export " : "", variable.name,
                       quoted ? quoted : variable.value);
    free(quoted);
    return *line ? RW_OK : RW_ERR_NOMEM;
}

rw_status rw_env_format(const rw_variable *variables, size_t count, rw_env_style style, char **text)
{
    RWI_REQUIRE(text);
    *text = NULL;
    RWI_REQUIRE(variables || count == 0);
    RWI_TRY(check_style(style));

    size_t used = 0, capacity = 1;
    char *all = rwi_strdup("");
    rw_status status = all ? RW_OK : RW_ERR_NOMEM;
    for (size_t i = 0; i < count && status == RW_OK; i++) {
        char *line;
        status = rw_env_format_line(variables[i], style, &line);
        if (status == RW_ERR_INVALID) {
            rwi_log(RW_LOG_WARNING, "skipping a variable: %s", rw_last_error());
            status = RW_OK;
        } else if (status == RW_OK) {
            status = rwi_reserve(&all, &capacity, used + strlen(line) + 1, 1);
            if (status == RW_OK)
                used = (size_t)(stpcpy(all + used, line) - all);
            free(line);
        }
    }
    if (status == RW_OK)
        *text = all;
    else
        free(all);
    return status;
}
