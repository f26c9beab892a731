/* wordexp() would also split at spaces, drop quotes and match patterns, all of which change a path. */
#include "options/value.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/secrets.h"
#include "options/credentials.h"
#include "options/stream.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DIGITS "0123456789"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_" DIGITS
#define NAME_BYTES 256

static size_t name_length(const char *text)
{
    return strspn(text, DIGITS) > 0 ? 0 : strspn(text, NAME_CHARACTERS);
}

/* The length of the $NAME or ${NAME} at `text`, or 0. */
static size_t reference_length(const char *text)
{
    if (*text != '$')
        return 0;
    bool braced = text[1] == '{';
    size_t length = name_length(text + 1 + braced);
    if (length == 0 || (braced && text[2 + length] != '}'))
        return 0;
    return length + (braced ? 3 : 1);
}

static bool ends_in_path_word(const char *words)
{
    static const char *const endings[] = {"dir",  "dirs",  "directory", "folder", "folders",
                                          "path", "paths", "file",      "files",  "filename"};
    const char *last = words + strlen(words);
    while (last > words && !strchr("-_", last[-1]))
        last--;
    size_t length = strcspn(last, ".");
    for (size_t i = 0; i < RWI_COUNT(endings); i++)
        if (length == strlen(endings[i]) && strncasecmp(last, endings[i], length) == 0)
            return true;
    return false;
}

static bool looks_like_path(const char *text)
{
    size_t start = *text == '~' ? 1 : *text == '$' ? reference_length(text) : strspn(text, ".");
    return text[start] == '/' && !strpbrk(text, " \t\r\n");
}

bool rwi_option_takes_as_path(const rw_option *row, const char *text)
{
    /* A URL's password may hold any character, and no message may quote a part of it. */
    size_t length;
    if (rwi_find_secret(text, true, &length) || (row->metavar && strcmp(row->metavar, "TEXT") == 0))
        return false;
    if (row->metavar && ends_in_path_word(row->metavar))
        return true;
    /* Options such as ssh-key may name the file that holds the credential. */
    if (rwi_option_takes_as_secret(row, text))
        return strncmp(text, "~/", 2) == 0 || (reference_length(text) > 0 && looks_like_path(text));
    return ends_in_path_word(row->name) || looks_like_path(text);
}

/* `user` is empty for this one. */
static rw_status print_home(FILE *file, const char *user)
{
    const char *home = *user ? NULL : getenv("HOME");
    char buffer[4096];
    struct passwd account, *found = NULL;
    if (!home || !*home) {
        int failure = *user ? getpwnam_r(user, &account, buffer, sizeof buffer, &found)
                            : getpwuid_r(getuid(), &account, buffer, sizeof buffer, &found);
        if (failure || !found)
            return rwi_fail(RW_ERR_INVALID, "the home ~%s is unknown; %s", user,
                            *user ? "check the name, or write ./~ for a name that begins so" : "set HOME");
        home = found->pw_dir;
    }
    fputs(home, file);
    return RW_OK;
}

static rw_status print_variable(FILE *file, const char *reference)
{
    const char *start = reference + 1 + (reference[1] == '{');
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%.*s", (int)name_length(start), start);
    const char *value = getenv(name);
    if (!value || !*value)
        return rwi_fail(RW_ERR_INVALID,
                        "the variable %s is %s; export it, or create the path if the $ is part of its name",
                        name, value ? "empty" : "not set");
    fputs(value, file);
    return RW_OK;
}

static rw_status print_expanded(FILE *file, const char *path)
{
    if (*path == '~') {
        char user[NAME_BYTES];
        size_t length = strcspn(++path, "/");
        snprintf(user, sizeof user, "%.*s", (int)length, path);
        RWI_TRY(print_home(file, user));
        path += length;
    }
    while (*path) {
        size_t length = reference_length(path);
        if (length > 0)
            RWI_TRY(print_variable(file, path));
        else if ((*path == '$' && strspn(path + 1, "({$") > 0) || *path == '`')
            return rwi_fail(RW_ERR_INVALID, "only ~, $NAME and ${NAME} are expanded, and no command is run; "
                                            "put the rest in a variable");
        else
            fputc(*path, file);
        path += RWI_MAX(length, 1);
    }
    return RW_OK;
}

rw_status rw_path_expand(const char *path, char **out)
{
    RWI_REQUIRE(out);
    *out = NULL;
    RWI_REQUIRE(path);
    /* This keeps every name reachable, a path that was expanded once before among them. */
    struct stat found;
    if ((*path != '~' && !strpbrk(path, "$`")) || lstat(path, &found) == 0) {
        if (*path == '~' || reference_length(path) > 0)
            rwi_log(RW_LOG_WARNING, "./%s exists, so %s is not expanded; move it if it is not meant", path,
                    path);
        return (*out = rwi_strdup(path)) ? RW_OK : RW_ERR_NOMEM;
    }
    rwi_stream expanded;
    RWI_TRY(rwi_stream_open(&expanded));
    return rwi_stream_close(&expanded, print_expanded(expanded.file, path), out);
}
