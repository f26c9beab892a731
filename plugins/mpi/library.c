/* Opening the machine's MPI, for a plug-in that is not linked to one. */
#include "library.h"

#ifdef RW_MPI_LIBRARIES

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define LIBRARY_VARIABLE "RANKWISE_MPI_LIBRARY"

rwi_mpi_table rwi_mpi;

static char problem[1024];
static bool is_loaded;

static bool open_any_library(void)
{
    static const char *const usual[] = {RW_MPI_LIBRARIES};
    const char *chosen = getenv(LIBRARY_VARIABLE);
    bool is_chosen = chosen && *chosen;
    const char *const *names = is_chosen ? &chosen : usual;
    size_t count = is_chosen ? 1 : sizeof usual / sizeof *usual;

    int length = snprintf(problem, sizeof problem,
                          "cannot open MPI; load its module, add its folder to LD_LIBRARY_PATH, or name its "
                          "library in " LIBRARY_VARIABLE);
    for (size_t i = 0; i < count; i++) {
        /* Global, because MPI loads components of its own against it. It is never closed. */
        if (dlopen(names[i], RTLD_NOW | RTLD_GLOBAL))
            return true;
        length += snprintf(problem + length, sizeof problem - (size_t)length, " (%.200s)", dlerror());
    }
    return false;
}

/* The whole process is searched, as the linker would, so that a profiler's wrappers are used. It also makes
 * MPI a dependency of this plug-in, whose destructor must run first. */
static bool find(const char *name, void *slot)
{
    if ((*(void **)slot = dlsym(RTLD_DEFAULT, name)))
        return true;
    snprintf(problem, sizeof problem,
             "the MPI library lacks %s; name the one that belongs to the launcher in " LIBRARY_VARIABLE,
             name);
    return false;
}

#define AND_FIND_FUNCTION(name) &&find("MPI_" #name, (void *)&rwi_mpi.name)
#define AND_FIND_HANDLE(name) &&find(#name, (void *)&rwi_mpi.name)

rw_status rwi_mpi_load(const char **error)
{
    if (!is_loaded)
        is_loaded = open_any_library() RWI_MPI_HANDLES(AND_FIND_HANDLE) RWI_MPI_FUNCTIONS(AND_FIND_FUNCTION);
    *error = problem;
    return is_loaded ? RW_OK : RW_ERR_SYSTEM;
}

#else

rw_status rwi_mpi_load(const char **error)
{
    (void)error;
    return RW_OK;
}

#endif
