#include <rankwise/env.h>

#include <link.h>
#include <string.h>

/* What follows a library's name in its file's: a version, or the hash that wheel builders insert. */
static bool ends_name(const char *rest, const char *name)
{
    if (strstr(name, ".so"))
        return !*rest || *rest == '.';
    if (*rest == '-' && strspn(rest + 1, "0123456789abcdef") == 8)
        rest += 9;
    return *rest == '.';
}

static bool begins_with_name(const char *file, const char *name)
{
    size_t length = strlen(name);
    return strncmp(file, name, length) == 0 && ends_name(file + length, name);
}

static int match_library(struct dl_phdr_info *library, size_t size, void *context)
{
    (void)size;
    const char *name = *(const char **)context;
    const char *slash = strrchr(library->dlpi_name, '/');
    const char *file = slash ? slash + 1 : library->dlpi_name;
    return begins_with_name(file, name) || (strncmp(file, "lib", 3) == 0 && begins_with_name(file + 3, name));
}

bool rw_library_is_loaded(const char *name)
{
    return name && *name && dl_iterate_phdr(match_library, &name) != 0;
}
